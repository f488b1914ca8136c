/* The table of ranks, and the addresses in its rows. */
#include "control/startup/table.h"

#include "control/connect/rails.h"
#include "control/job_state.h"
#include "fuzz.h"

enum { RANKS = 5 };

static void keep(void *entries, table_row row) {
    REQUIRE(row.rank >= 0 && row.rank < RANKS);
    memcpy((table_entry *)entries + row.rank, row.entry, sizeof *row.entry);
}

/* The caller frees its bytes, which have no more room than the limit. */
static frame pack(const table_entry *entries) {
    table_row rows[RANKS];
    uint8_t *bytes = malloc(table_limit(RANKS));
    REQUIRE(bytes);
    for (int rank = 0; rank < RANKS; rank++)
        rows[rank] = (table_row){rank, &entries[rank]};
    return (frame){FRAME_TABLE, (uint32_t)table_pack(rows, RANKS, bytes), bytes};
}

static void sow(void) {
    static table_entry entries[RANKS];
    for (int rank = 0; rank < RANKS; rank++)
        entries[rank].member = (member){.host = rank % 2, .pid = rank, .name = "node"};
    frame seed = pack(entries);
    fuzz_seed(seed.bytes, seed.length);
    free((void *)seed.bytes);
}

/* One that is accepted reads the same after it has been packed again. */
TARGET(table, sow, 3000) {
    table_entry read[RANKS], again[RANKS];
    if (!table_unpack(&(frame){FRAME_TABLE, (uint32_t)given.length, given.bytes}, RANKS, keep,
                      read))
        return;
    frame packed = pack(read);
    REQUIRE(table_unpack(&packed, RANKS, keep, again) &&
            memcmp((const char *)read, (const char *)again, sizeof read) == 0);
    free((void *)packed.bytes);
}

static void sow_locators(void) {
    locator rows[2] = {{.stack = 1, .port = 9}, {.stack = 2, .port = 9}};
    for (uint8_t host = 0; host < 2; host++) {
        outlet_list list = {.count = 4};
        for (int nic = 0; nic < list.count; nic++)
            list.of[nic] = (outlet){.at.bytes = {[10] = 0xff, 0xff, 10, 0, nic, 1 + host},
                                    .prefix = 120,
                                    .kind = OUTLET_ORDINARY,
                                    .nic = nic,
                                    .grade = 80};
        locator_pack(&rows[host], &list);
    }
    fuzz_seed(rows, sizeof rows);
}

static void check_candidates(candidate_list found, const outlet_list *theirs) {
    for (const candidate *each = found.of; each < found.of + found.count; each++)
        REQUIRE(each->outlet < theirs->count && each->rail < MOST_PATHS);
}

/* Two ranks must find the same rails, whatever their rows say. */
TARGET(locators, sow_locators, 2000) {
    static endpoint ends[2];
    static overlay own = {.size = 2, .endpoints = ends};
    input_take(&given, &ends[0].locator, sizeof(locator));
    input_take(&given, &ends[1].locator, sizeof(locator));
    outlet_list mine = locator_unpack(&ends[0].locator), theirs = locator_unpack(&ends[1].locator);
    rail_list there = rails_pair(&mine, &theirs, true), back = rails_pair(&theirs, &mine, false);
    REQUIRE(there.count == back.count && there.count <= MOST_PATHS);
    for (int i = 0; i < there.count; i++)
        REQUIRE(there.of[i].mine == back.of[i].theirs && there.of[i].theirs == back.of[i].mine);
    own.bearings.own = mine;
    check_candidates(rails_list_for_row(&own, &ends[1].locator), &theirs);
    check_candidates(rails_list_candidates(&own, 1, -1), &theirs);
    for (int only = 0; only < there.count && !locator_is_near(&own, 1); only++)
        check_candidates(rails_list_candidates(&own, 1, only), &theirs);
}
