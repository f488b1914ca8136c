/* Makes a fabric: groups its ranks, and keeps the rings that are worth having. */
#include "topology/fabric.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "base/util.h"
#include "reduce/fp_mode.h"
#include "topology/fabric_parts.h"
#include "topology/machine/machine.h"

/* ---- Groups ---- */

/* Finds the lowest rank with each key, by open addressing. */
typedef struct registry {
    size_t mask;
    struct entry {
        uint64_t key;
        int within, after; /* the group that holds this one; one more than the lowest rank */
    } * entries;
} registry;

static allfold_status registry_open(registry *self, int size) {
    size_t capacity = 2;
    while (capacity < (size_t)size * 3 / 2 + 1)
        capacity *= 2;
    *self = (registry){capacity - 1, calloc(capacity, sizeof *self->entries)};
    return self->entries ? ALLFOLD_OK : error_no_memory();
}

static struct entry *registry_find(const registry *self, uint64_t key, int within) {
    size_t at = hash_mix(key + ((uint64_t)within << 32)) & self->mask;
    while (self->entries[at].after &&
           (self->entries[at].key != key || self->entries[at].within != within))
        at = (at + 1) & self->mask;
    self->entries[at].key = key;
    self->entries[at].within = within;
    return &self->entries[at];
}

static int registry_lowest(const registry *self, uint64_t key, int within, int rank) {
    struct entry *found = registry_find(self, key, within);
    found->after = found->after ? found->after : rank + 1;
    return found->after - 1;
}

/* Groups nest whatever the places say: a host is on the switch of its lowest rank. */
static allfold_status group_by(const fabric *self, const place *places, int key, int *groups) {
    const int *hosts = self->groups[ALLFOLD_LEVEL_HOST];
    registry seen;
    TRY(registry_open(&seen, self->size));
    for (int rank = 0; rank < self->size; rank++) {
        int speaker = key == ALLFOLD_LEVEL_SWITCH ? hosts[rank] : rank;
        int within = key == ALLFOLD_LEVEL_SOCKET || key == PLACE_MEMORY ? hosts[rank] : 0;
        groups[rank] = registry_lowest(&seen, places[speaker].of[key], within, rank);
    }
    free(seen.entries);
    return ALLFOLD_OK;
}

static allfold_status group(const place *places, int size, fabric **made) {
    fabric *self = *made =
        calloc(1, sizeof *self + sizeof(slow_notes) + FABRIC_ROWS * (size_t)size * sizeof(int));
    if (!self)
        return error_no_memory();
    self->notes = (slow_notes *)(self + 1);
    pthread_mutex_init(&self->notes->lock, NULL);
    int *row = (int *)(self->notes + 1);
    self->size = size;
    self->memory_groups = row;
    self->tree_parents = row += size;
    for (int level = 0; level < FABRIC_LEVELS; level++)
        self->groups[level] = row += size;
    for (int ring = 0; ring < FABRIC_MOST_RINGS; ring++) {
        self->rings[ring] = row += size;
        self->ring_positions[ring] = row += size;
    }
    TRY(group_by(self, places, ALLFOLD_LEVEL_HOST, self->groups[ALLFOLD_LEVEL_HOST]));
    TRY(group_by(self, places, ALLFOLD_LEVEL_SOCKET, self->groups[ALLFOLD_LEVEL_SOCKET]));
    TRY(group_by(self, places, ALLFOLD_LEVEL_SWITCH, self->groups[ALLFOLD_LEVEL_SWITCH]));
    TRY(group_by(self, places, PLACE_MEMORY, self->memory_groups));
    for (int rank = 0; rank < size; rank++) {
        for (int level = 0; level < FABRIC_LEVELS; level++)
            self->group_counts[level] += self->groups[level][rank] == rank;
        self->networked |= self->memory_groups[rank] != 0;
    }
    return ALLFOLD_OK;
}

/* ---- Rings ---- */

static int count_uses(const void *context, int a, int b) {
    const fabric *self = context;
    int uses = 0;
    for (int ring = 0; ring < self->ring_count; ring++) {
        int gap = abs(self->ring_positions[ring][a] - self->ring_positions[ring][b]);
        uses += gap == 1 || gap == self->size - 1;
    }
    return uses;
}

/* A further ring must be as fast as the first, and at least half of its links must be new. */
static bool is_worth_having(const fabric *self, const int *ring) {
    graph joined = fabric_graph(self);
    int shared = count_uses(self, ring[0], ring[self->size - 1]) > 0;
    for (int at = 1; at < self->size; at++)
        shared += count_uses(self, ring[at - 1], ring[at]) > 0;
    if (self->size < 4 || 2 * shared > self->size)
        return false;
    if (!self->stated)
        return true;
    uint64_t worst = graph_worst_hop(&joined, ring);
    return worst < GRAPH_NO_LINK && worst <= graph_worst_hop(&joined, self->rings[0]);
}

static allfold_status choose_rings(fabric *self) {
    graph joined = fabric_graph(self);
    joined.wear = count_uses;
    while (self->ring_count < FABRIC_MOST_RINGS) {
        int *ring = self->rings[self->ring_count];
        if (self->stated)
            TRY(graph_improve_ring(&joined, ring));
        if (self->ring_count > 0 && !is_worth_having(self, ring))
            break;
        graph_turn_ring(ring, self->size);
        for (int at = 0; at < self->size; at++)
            self->ring_positions[self->ring_count][ring[at]] = at;
        self->ring_count++;
    }
    return ALLFOLD_OK;
}

/* ---- Making ---- */

static allfold_status join(fabric *self) {
    TRY(fabric_arrange(self));
    TRY(choose_rings(self));
    if (!self->stated)
        return ALLFOLD_OK;
    graph joined = fabric_graph(self);
    TRY(graph_improve_tree(&joined, self->rings[0], self->tree_parents));
    return fabric_classify(self);
}

static allfold_status finish(fabric *self, allfold_status status, fabric **made) {
    status = status == ALLFOLD_OK ? join(self) : status;
    if (status == ALLFOLD_OK)
        *made = self;
    else
        fabric_destroy(self);
    return status;
}

allfold_status fabric_from_places(const place *places, int size, const links *rules,
                                  fabric **made) {
    fabric *self = NULL;
    allfold_status status = group(places, size, &self);
    if (status == ALLFOLD_OK) {
        links_fill_tiers(rules, self->tiers);
        status = fabric_state(self, rules);
    }
    return finish(self, status, made);
}

static allfold_status copy_wiring(fabric *self, const wiring *rows, const int *ranks) {
    if (!rows)
        return ALLFOLD_OK;
    if (!(self->wiring = malloc((size_t)self->size * sizeof *rows)))
        return error_no_memory();
    for (int rank = 0; rank < self->size; rank++)
        self->wiring[rank] = rows[ranks ? ranks[rank] : rank];
    return ALLFOLD_OK;
}

allfold_status fabric_of_gpus(const fabric *hosts, const place *places, bool shares_gpus,
                              const fabric_link tiers[FABRIC_TIERS], const wiring *rows,
                              fabric **made) {
    fabric *self = NULL;
    allfold_status status = group(places, hosts->size, &self);
    if (status == ALLFOLD_OK) {
        memcpy(self->tiers, tiers, sizeof self->tiers);
        self->on_gpus = true;
        self->shares_gpus = shares_gpus;
        status = copy_wiring(self, rows, NULL);
    }
    return finish(self, status == ALLFOLD_OK ? fabric_inherit(self, hosts, NULL) : status, made);
}

/* All but rings, tree and shapes. `ranks` is NULL for all. Destroy `*made` after a failure too. */
static allfold_status take_ranks(const fabric *whole, const int *ranks, int count, fabric **made) {
    place *places = calloc((size_t)count, sizeof *places);
    if (!places)
        return error_no_memory();
    for (int i = 0; i < count; i++) {
        int rank = ranks ? ranks[i] : i;
        for (int level = 0; level < FABRIC_LEVELS; level++)
            places[i].of[level] = (uint64_t)whole->groups[level][rank];
        places[i].of[PLACE_MEMORY] = (uint64_t)whole->memory_groups[rank];
    }
    allfold_status status = group(places, count, made);
    free(places);
    TRY(status);
    fabric *self = *made;
    memcpy(self->tiers, whole->tiers, sizeof self->tiers);
    memcpy(self->processor, whole->processor, sizeof self->processor);
    self->crowded = whole->crowded;
    self->service = whole->service;
    self->on_gpus = whole->on_gpus;
    self->shares_gpus = whole->shares_gpus;
    TRY(copy_wiring(self, whole->wiring, ranks));
    return fabric_inherit(self, whole, ranks);
}

allfold_status fabric_subset(const fabric *whole, const int *ranks, int count, fabric **made) {
    fabric *self = NULL;
    allfold_status status = take_ranks(whole, ranks, count, &self);
    if (status == ALLFOLD_OK)
        slow_inherit(self, whole, ranks);
    return finish(self, status, made);
}

/* Any thread may get here, and its rounding mode must not part this rank from the others. */
allfold_status fabric_slowed(const fabric *whole, const slow_links *slow, fabric **made) {
    fabric *self = NULL;
    fp_mode mode = fp_mode_get();
    fp_mode_set(FP_MODE_DEFAULT);
    allfold_status status = take_ranks(whole, NULL, whole->size, &self);
    status = finish(self, status == ALLFOLD_OK ? fabric_state_slow(self, slow) : status, made);
    fp_mode_set(mode);
    return status;
}

static allfold_status find_crowding(const member *members, int size, bool *crowded) {
    registry seen;
    TRY(registry_open(&seen, size));
    int *next = malloc((size_t)size * sizeof(int));
    for (int rank = size - 1; next && rank >= 0; rank--) {
        struct entry *later = registry_find(&seen, members[rank].machine, 0);
        next[rank] = later->after ? later->after - 1 : size;
        later->after = rank + 1;
    }
    for (size_t at = 0; next && at <= seen.mask && !*crowded; at++)
        if (seen.entries[at].after)
            *crowded = member_is_crowded_from(members, next, size, seen.entries[at].after - 1);
    allfold_status status = next ? ALLFOLD_OK : error_no_memory();
    free(next);
    free(seen.entries);
    return status;
}

static void name_processor(fabric *self, const member *members) {
    const int most = sizeof members->processor;
    bool mixed = false;
    for (int rank = 1; rank < self->size; rank++)
        mixed |= strncmp(members[rank].processor, members->processor, most) != 0;
    snprintf(self->processor, sizeof self->processor, "%.*s%s", most, members->processor,
             mixed ? " and others" : "");
}

static allfold_status parse_setting(const settings *values, links *parsed) {
    return links_parse(values->of[SETTING_LINKS].text, "ALLFOLD_LINKS", NULL, NULL, parsed);
}

allfold_status fabric_check_settings(const settings *values, uint64_t *hash) {
    links parsed;
    TRY(parse_setting(values, &parsed));
    const char *file = values->of[SETTING_TOPOLOGY_FILE].text;
    int socket = 0;
    /* The file may differ between hosts, so only what it says of each rank is exchanged. */
    allfold_status status = file[0] ? machine_find_socket(file, NULL, &socket) : ALLFOLD_OK;
    if (status != ALLFOLD_OK)
        return error_set(status, "ALLFOLD_TOPOLOGY_FILE: %s", allfold_last_error());
    *hash = links_hash(&parsed);
    return ALLFOLD_OK;
}

allfold_status fabric_create(const member *members, int size, const settings *values,
                             fabric **made) {
    links parsed;
    bool crowded = false;
    TRY(parse_setting(values, &parsed));
    TRY(find_crowding(members, size, &crowded));
    place *places = malloc((size_t)size * sizeof *places);
    if (!places)
        return error_no_memory();
    for (int rank = 0; rank < size; rank++) {
        const member *own = &members[rank];
        uint64_t memory = member_shares_memory(own, own) ? 0 : (uint64_t)rank + 1;
        places[rank] = (place){{own->socket, own->host, own->network_switch, memory}};
    }
    allfold_status status = fabric_from_places(places, size, &parsed, made);
    free(places);
    TRY(status);
    (*made)->crowded = crowded;
    (*made)->service = service_read_terms(values);
    links_rate_service(&parsed, &(*made)->service);
    name_processor(*made, members);
    return ALLFOLD_OK;
}

void fabric_destroy(fabric *self) {
    if (!self)
        return;
    free(self->stated);
    free(self->wiring);
    free(self);
}

void allfold_private_fabric_destroy(fabric *self) {
    fabric_destroy(self);
}
