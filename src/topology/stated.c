/* The link between two ranks, by their places and by the rules that are stated. */
#include <stdlib.h>

#include "base/status.h"
#include "base/util.h"
#include "topology/fabric_parts.h"

static allfold_status allocate(fabric *self) {
    self->stated = calloc(1, sizeof(stated) + (size_t)self->size * sizeof(site));
    return self->stated ? ALLFOLD_OK : error_no_memory();
}

static void seat_ranks(const fabric *self) {
    site *sites = self->stated->sites;
    const int *hosts = self->groups[ALLFOLD_LEVEL_HOST];
    for (int rank = 0; rank < self->size; rank++) {
        site *lowest = &sites[hosts[rank]];
        sites[rank].host = hosts[rank] == rank ? self->stated->hosts++ : lowest->host;
        sites[rank].seat = lowest->seats++;
    }
    for (int rank = 0; rank < self->size; rank++)
        sites[rank].seats = sites[hosts[rank]].seats;
}

static void mark_end(const fabric *self, int rule, int side) {
    const link_end *end = &self->stated->rules[rule].ends[side];
    bool plain = !end->hosts && end->last >= 0;
    for (int rank = end->first; rank < (plain ? end->last + 1 : self->size); rank++) {
        site *own = &self->stated->sites[rank];
        if (!end->hosts || (own->host >= end->first && own->host <= end->last))
            own->ends[side] |= (rule_set)1 << rule;
    }
}

allfold_status fabric_state(fabric *self, const links *rules) {
    if (rules->rule_count == 0)
        return ALLFOLD_OK;
    TRY(links_check(rules, self->size, self->group_counts[ALLFOLD_LEVEL_HOST]));
    TRY(allocate(self));
    stated *made = self->stated;
    seat_ranks(self);
    made->rule_count = rules->rule_count;
    for (int rule = 0; rule < rules->rule_count; rule++) {
        made->rules[rule] = rules->rules[rule];
        made->far_ranks |= (rule_set)(made->rules[rule].scope == SCOPE_FAR_RANKS) << rule;
        made->far_hosts |= (rule_set)(made->rules[rule].scope == SCOPE_FAR_HOSTS) << rule;
        mark_end(self, rule, 0);
        mark_end(self, rule, 1);
    }
    return ALLFOLD_OK;
}

allfold_status fabric_inherit(fabric *self, const fabric *whole, const int *ranks) {
    rule_set ends[2] = {0, 0};
    for (int i = 0; whole->stated && i < 2 * self->size; i++)
        ends[i % 2] |= whole->stated->sites[ranks ? ranks[i / 2] : i / 2].ends[i % 2];
    if (!whole->stated || !(ends[0] & ends[1]))
        return self->wiring ? allocate(self) : ALLFOLD_OK;
    TRY(allocate(self));
    *self->stated = *whole->stated;
    for (int rank = 0; rank < self->size; rank++)
        self->stated->sites[rank] = whole->stated->sites[ranks ? ranks[rank] : rank];
    return ALLFOLD_OK;
}

allfold_status fabric_state_slow(fabric *self, const slow_links *slow) {
    if (slow->count > 0 && !self->stated) {
        TRY(allocate(self));
        seat_ranks(self);
    }
    const int *hosts = self->groups[ALLFOLD_LEVEL_HOST];
    stated *made = self->stated;
    for (int i = 0; i < slow->count && made->rule_count < LINKS_MOST_RULES; i++) {
        const slow_link *link = &slow->of[i];
        uint64_t usual = (uint64_t)fabric_link_between(self, link->a, link->b).bandwidth;
        uint64_t rate = MAX(usual * (uint64_t)link->share / SLOW_WHOLE, 1);
        int rule = made->rule_count++;
        made->rules[rule] = (link_rule){.bandwidth = (double)rate, .latency = -1};
        for (int rank = 0; rank < self->size; rank++) {
            made->sites[rank].ends[0] |= (rule_set)(hosts[rank] == link->a) << rule;
            made->sites[rank].ends[1] |= (rule_set)(hosts[rank] == link->b) << rule;
        }
    }
    return ALLFOLD_OK;
}

static bool is_far(int a, int b, int count) {
    return abs(a - b) > 1 && abs(a - b) < count - 1;
}

static const link_rule *find_rule(const stated *self, int from, int to) {
    if (!self || from == to)
        return NULL;
    const site *a = &self->sites[from], *b = &self->sites[to];
    rule_set matches = (a->ends[0] & b->ends[1]) | (a->ends[1] & b->ends[0]);
    if (a->host != b->host || !is_far(a->seat, b->seat, a->seats))
        matches &= ~self->far_ranks;
    if (!is_far(a->host, b->host, self->hosts))
        matches &= ~self->far_hosts;
    if (matches >> 64)
        return &self->rules[127 - __builtin_clzll((uint64_t)(matches >> 64))];
    return matches ? &self->rules[63 - __builtin_clzll((uint64_t)matches)] : NULL;
}

static fabric_link usual_link(const fabric *self, int from, int to) {
    int level = fabric_meeting_level(self, from, to);
    if (self->memory_groups[from] == self->memory_groups[to])
        return self->tiers[level == ALLFOLD_LEVEL_SOCKET ? TIER_SOCKET : TIER_HOST];
    fabric_link link = self->tiers[TIER_NETWORK];
    if (level == FABRIC_LEVELS) {
        link.latency += self->tiers[TIER_UPLINK].latency;
        link.bandwidth = MIN(link.bandwidth, self->tiers[TIER_UPLINK].bandwidth);
    }
    return link;
}

static bool is_wired(const fabric *self, int from, int to) {
    return self->wiring && from != to && self->memory_groups[from] == self->memory_groups[to];
}

static bool is_stated(const fabric *self, int from, int to) {
    return is_wired(self, from, to) || find_rule(self->stated, from, to);
}

fabric_link fabric_link_between(const fabric *self, int from, int to) {
    fabric_link link = usual_link(self, from, to);
    if (is_wired(self, from, to))
        link.bandwidth = WIRING_UNIT * self->wiring[from].rates[self->wiring[to].place];
    const link_rule *rule = find_rule(self->stated, from, to);
    if (rule) {
        link.bandwidth = rule->bandwidth;
        link.latency = rule->latency < 0 ? link.latency : rule->latency;
    }
    return link;
}

/* Nanoseconds for a mebibyte. Each term is rounded alone, so that all processors agree whether or
 * not they fuse a multiplication and an addition. The low bits break ties by distance. */
static uint64_t cost_of(fabric_link link, int level) {
    if (link.bandwidth == 0)
        return GRAPH_NO_LINK;
    uint64_t time = (uint64_t)(link.latency * 1e9) + (uint64_t)(1e9 * (double)MIB / link.bandwidth);
    return (time + 1) << 2 | (uint64_t)level;
}

static uint64_t cost(const void *context, int a, int b) {
    return cost_of(fabric_link_between(context, a, b), fabric_meeting_level(context, a, b));
}

static uint64_t usual_cost(const fabric *self, int a, int b) {
    return cost_of(usual_link(self, a, b), fabric_meeting_level(self, a, b));
}

static bool is_doubtful(const void *context, int a, int b) {
    const fabric *self = context;
    return is_stated(self, a, b) && cost(self, a, b) > usual_cost(self, a, b);
}

graph fabric_graph(const fabric *self) {
    return (graph){self->size, self, cost, is_doubtful, NULL};
}

bool fabric_is_weak(const fabric *self, int from, int to) {
    if (!is_stated(self, from, to))
        return false;
    uint64_t own = cost(self, from, to);
    return own > 2 * usual_cost(self, from, to) &&
           own > self->stated->bearable[fabric_meeting_level(self, from, to)];
}

int fabric_via(const fabric *self, int from, int to) {
    graph joined = fabric_graph(self);
    return self->detours && fabric_is_weak(self, from, to) ? graph_via(&joined, from, to) : -1;
}
