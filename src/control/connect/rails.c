/* Which NICs join two ranks, and in which order a rank's addresses are worth trying. */
#include "control/connect/rails.h"

#include "base/util.h"
#include "control/job_state.h"

/* A network of a sixteenth of the speed is for management, and would add more delay than bytes. */
enum { NEGLIGIBLE_GRADES = 4 * GRADES_A_DOUBLING };

/* An address that both hosts have is that of a bridge inside each. */
static bool may_carry(const outlet *self, const outlet_list *other, uint64_t taken) {
    return self->kind == OUTLET_ORDINARY && !(taken >> self->nic & 1) &&
           !outlet_find(other, &self->at);
}

static rail join(const outlet_list *low, int i, const outlet_list *high, int k) {
    const outlet *a = &low->of[i], *b = &high->of[k];
    return (rail){(uint8_t)i, (uint8_t)k, MIN(a->grade, b->grade),
                  address_common_bits(&a->at, &b->at) < MAX(a->prefix, b->prefix)};
}

/* NICs on one subnet belong together. Of routed ones, those with the likest addresses do. Among
 * equals the first goes with the first, which is how rails are usually wired. */
static int rate_match(const rail *way, const outlet *a, const outlet *b) {
    int likeness = way->is_routed ? address_common_bits(&a->at, &b->at) : 0;
    return !way->is_routed << 24 | way->grade << 16 | likeness << 8 | (UINT8_MAX - a->nic - b->nic);
}

static bool find_match(const outlet_list *low, const outlet_list *high, const uint64_t taken[2],
                       rail *best) {
    int highest = -1;
    for (int i = 0; i < low->count; i++) {
        const outlet *a = &low->of[i];
        for (int k = may_carry(a, high, taken[0]) ? 0 : high->count; k < high->count; k++) {
            const outlet *b = &high->of[k];
            rail way = join(low, i, high, k);
            int rating = rate_match(&way, a, b);
            if (rating > highest && address_is_ipv4(&a->at) == address_is_ipv4(&b->at) &&
                may_carry(b, low, taken[1])) {
                highest = rating;
                *best = way;
            }
        }
    }
    return highest >= 0;
}

/* Of equally fast ones, that which has led to the rendezvous is known to lead somewhere. */
static int rate_rail(const rail *way) {
    return way->grade << 2 | !way->is_routed << 1 | (way->mine == 0 || way->theirs == 0);
}

static void insert(rail_list *list, rail added) {
    int place = list->count++;
    for (; place > 0 && rate_rail(&list->of[place - 1]) < rate_rail(&added); place--)
        list->of[place] = list->of[place - 1];
    list->of[place] = added;
}

/* A routed rail may be no more than a guess, so it makes no other negligible. */
static void drop_negligible(rail_list *list) {
    int fastest = 0, kept = 0;
    for (int i = 0; i < list->count && kept < MOST_PATHS; i++) {
        rail way = list->of[i];
        if (way.grade == 0 || way.grade + NEGLIGIBLE_GRADES > fastest)
            list->of[kept++] = way;
        if (!way.is_routed)
            fastest = MAX(fastest, way.grade);
    }
    list->count = kept;
}

rail_list rails_pair(const outlet_list *mine, const outlet_list *theirs, bool is_lower) {
    const outlet_list *low = is_lower ? mine : theirs, *high = is_lower ? theirs : mine;
    rail_list list = {0};
    uint64_t taken[2] = {0};
    for (rail next = {0}; find_match(low, high, taken, &next);) {
        taken[0] |= UINT64_C(1) << low->of[next.mine].nic;
        taken[1] |= UINT64_C(1) << high->of[next.theirs].nic;
        insert(&list, is_lower ? next : (rail){next.theirs, next.mine, next.grade, next.is_routed});
    }
    drop_negligible(&list);
    return list;
}

/* From the rows as they are in the table, which both ends have. */
static rail_list find_rails(const overlay *owner, int origin, outlet_list *mine) {
    if (locator_is_near(owner, origin))
        return (rail_list){0};
    outlet_list theirs = locator_unpack(locator_of(owner, origin));
    *mine = locator_unpack(locator_of(owner, owner->rank));
    return rails_pair(mine, &theirs, owner->rank < origin);
}

int overlay_count_rails(const overlay *self, int origin) {
    outlet_list mine;
    int count = find_rails(self, origin, &mine).count;
    return MAX(count, 1);
}

/* ---- Candidates ---- */

typedef struct listing {
    const bearings *here;
    outlet_list mine, theirs;
    rail_list rails;
    candidate_list found;
} listing;

static void add(listing *self, int index, const outlet *from, uint32_t scope) {
    candidate next = {.to = self->theirs.of[index].at, .from = from};
    next.to.scope = scope;
    next.outlet = (uint8_t)(outlet_find(&self->theirs, &next.to) - self->theirs.of);
    for (int i = 0; i < self->rails.count; i++)
        if (address_equal(&self->theirs.of[self->rails.of[i].theirs].at, &next.to))
            next.rail = (uint8_t)i;
    for (int i = 0; i < self->found.count; i++) {
        const candidate *old = &self->found.of[i];
        if (old->outlet == next.outlet && old->from == from && old->to.scope == scope)
            return;
    }
    if (self->found.count < (int)COUNT_OF(self->found.of))
        self->found.of[self->found.count++] = next;
}

static bool has_other_nic(const outlet_list *list, int place) {
    for (int i = 0; i < list->count; i++)
        if (list->of[i].kind == OUTLET_ORDINARY && list->of[i].nic != list->of[place].nic)
            return true;
    return false;
}

/* Even a single rail is steered where the kernel might take a NIC that it left out. */
static void add_rail(listing *self, int number) {
    const rail *way = &self->rails.of[number];
    bool has_choice = self->here->is_filtered || has_other_nic(&self->mine, way->mine) ||
                      has_other_nic(&self->theirs, way->theirs);
    add(self, way->theirs,
        has_choice ? outlet_find(&self->here->own, &self->mine.of[way->mine].at) : NULL, 0);
}

/* A link-local IPv6 address may lie behind any of this host's interfaces. */
static void add_plain(listing *self, int index) {
    const address *to = &self->theirs.of[index].at;
    if (!address_needs_scope(to)) {
        add(self, index, NULL, 0);
        return;
    }
    for (int i = 0; i < self->here->own.count; i++)
        if (self->here->own.of[i].at.scope != 0)
            add(self, index, NULL, self->here->own.of[i].at.scope);
}

/* Every host has link-local addresses, but only one that met the others by them relies on them. */
static void add_the_rest(listing *self) {
    const outlet_list *own = &self->here->own;
    bool is_on_link =
        address_is_link_local(&own->of[0].at) || address_is_link_local(&self->theirs.of[0].at);
    for (int i = 1; i < self->theirs.count; i++) {
        const outlet *other = &self->theirs.of[i];
        if (!outlet_find(own, &other->at) && (other->kind != OUTLET_LINK_LOCAL || is_on_link))
            add_plain(self, i);
    }
}

/* The safe way comes third, so that a row of dead rails does not hold it up. */
candidate_list rails_list_candidates(const overlay *owner, int origin, int only) {
    enum { AHEAD_OF_SAFE = 2 };
    listing self = {.here = &owner->bearings, .theirs = locator_view(owner, origin)};
    self.rails = find_rails(owner, origin, &self.mine);
    if (only >= 0) {
        add_rail(&self, only);
        return self.found;
    }
    for (int i = 0; i < MIN(self.rails.count, AHEAD_OF_SAFE); i++)
        add_rail(&self, i);
    if (self.theirs.count > 0)
        add_plain(&self, 0);
    for (int i = AHEAD_OF_SAFE; i < self.rails.count; i++)
        add_rail(&self, i);
    if (!locator_is_near(owner, origin))
        add_the_rest(&self);
    return self.found;
}

candidate_list rails_list_for_row(const overlay *owner, const locator *row) {
    listing self = {.here = &owner->bearings, .theirs = locator_view_row(owner, row)};
    if (self.theirs.count > 0)
        add_plain(&self, 0);
    if (row->stack != locator_of(owner, owner->rank)->stack)
        add_the_rest(&self);
    return self.found;
}
