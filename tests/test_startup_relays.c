/* Start-up of more ranks than wait at the rendezvous, so that some wait behind others. */
#include <signal.h>

#include "control/startup/lobby.h"
#include "control/startup/table.h"
#include "startup_helpers.h"
#include "support/cluster.h"

enum { SIZE = FRONT_SEATS + 6, LAST = SIZE - 1, MOST_DESCRIPTORS = 128 };

/* Words of the board. */
enum { SEATED, ENDED };

static bool leads_to_rendezvous(int fd) {
    struct sockaddr_in name = {0};
    socklen_t length = sizeof name;
    return getpeername(fd, (struct sockaddr *)&name, &length) == 0 && port_of(fd) &&
           ntohs(name.sin_port) == meeting_port();
}

/* A rank listens once it has been admitted, and leaves the rendezvous once a relay has it. */
static int note_seat(void *rank) {
    bool listens = false, is_in_front = false;
    loop_lock();
    for (int fd = 0; fd < MOST_DESCRIPTORS && ranks_board->words[SEATED] == *(int *)rank; fd++) {
        listens |= is_listening(fd) && port_of(fd) && port_of(fd) != meeting_port();
        is_in_front |= leads_to_rendezvous(fd);
    }
    loop_unlock();
    if (listens && (*(int *)rank < FRONT_SEATS || !is_in_front))
        ranks_board->words[SEATED]++;
    return 0;
}

/* Makes the ranks come one after another, so that each has the seat of its number. */
static void queue_up(int rank) {
    static int own;
    static allfold_waiter waiter = {sizeof waiter, note_seat, &own, 2000};
    own = rank;
    ranks_await(SEATED, rank);
    allfold_waiter_set(&waiter);
}

static int count_descriptors_of(int rank) {
    text folder = {0};
    text_add(&folder, "/proc/%d/fd", ranks_board->pids[rank]);
    return count_entries(folder.chars);
}

static int crowd;

static void count_while_waiting(int rank) {
    int before = count_descriptors_of(rank);
    queue_up(rank);
    for (int other = 0; rank == crowd - 1 && other < rank; other++) {
        int held = count_descriptors_of(other) - before;
        CHECK_THAT(held <= (other == 0 ? 2 : 1) * FRONT_SEATS + 10, "rank %d holds %d", other,
                   held);
    }
    join_and_sum(rank);
}

TEST(no_rank_holds_a_descriptor_for_each_that_waits) {
    crowd = TEST_SANITIZED ? SIZE : 48;
    ranks_per_host = 4;
    ranks_run(crowd, count_while_waiting);
}

TEST(the_table_passes_through_two_rows_of_relays) {
    if (TEST_SANITIZED)
        test_skip("so many ranks take too long under a sanitizer");
    ranks_per_host = 4;
    ranks_run(FRONT_SEATS + FRONT_SEATS * HALF_ROW + 8, join_and_sum);
}

TEST(every_seat_has_two_earlier_relays_with_room_for_it) {
    static const int sizes[] = {FRONT_SEATS + 1, 145, 1000, MAX_RANKS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        int *behind = calloc(sizes[i], sizeof *behind);
        CHECK(behind);
        for (int seat = FRONT_SEATS; seat < sizes[i]; seat++) {
            CHECK(lobby_relay_of(seat, 0) != lobby_relay_of(seat, 1));
            for (int which = 0; which < RELAYS; which++) {
                int relay = lobby_relay_of(seat, which);
                CHECK(relay < seat && lobby_is_relay(relay, sizes[i]));
                CHECK(++behind[relay] <= FRONT_SEATS);
            }
        }
        free(behind);
    }
}

/* ---- Errors reach the ranks behind relays, and come from them ---- */

static int victim;

/* A relay is stopped meanwhile, and the rank whose time is up first waits behind it. */
static void last_stays_away(int rank) {
    int log = capture_log();
    setenv("ALLFOLD_TIMEOUT", rank == LAST - 1 ? "1200ms" : "200s", 1);
    queue_up(rank);
    if (rank == LAST) {
        kill(ranks_board->pids[HALF_ROW], SIGSTOP);
        ranks_await(ENDED, SIZE - 2);
        kill(ranks_board->pids[HALF_ROW], SIGCONT);
        return;
    }
    check_refusal(NULL, ALLFOLD_ERR_TIMEOUT, "rank 21 never came");
    if (rank == LAST - 1)
        check_warning(log, "rank 21 never came");
    ranks_board->words[ENDED]++;
}

TEST(a_time_out_names_the_missing_rank_past_a_stopped_relay) {
    ranks_run(SIZE, last_stays_away);
}

static void one_dies_waiting(int rank) {
    text name = {0};
    text_add(&name, victim == 0 ? "rank %d" : "rank %d (", victim);
    queue_up(rank);
    if (rank == LAST)
        ranks_kill(victim);
    else
        check_refusal(NULL, ALLFOLD_ERR_PEER_LOST, name.chars);
}

TEST(a_death_is_named_wherever_the_rank_waits) {
    static const int victims[] = {0, HALF_ROW, FRONT_SEATS + 1};
    for (size_t i = 0; i < COUNT_OF(victims); i++) {
        victim = victims[i];
        ranks_run(SIZE, one_dies_waiting);
    }
}

static void one_differs(int rank) {
    if (rank == FRONT_SEATS + 1)
        setenv("ALLFOLD_REPRODUCIBLE", "1", 1);
    queue_up(rank);
    check_refusal(NULL, ALLFOLD_ERR_MISMATCH, "rank 17 (");
    CHECK_ERROR_HAS("21 have ALLFOLD_REPRODUCIBLE=0");
}

TEST(a_differing_setting_is_told_to_all) {
    ranks_run(SIZE, one_differs);
}

static void two_claim_one_rank(int rank) {
    SET_ENV("ALLFOLD_SIZE", "%d", SIZE - 1);
    SET_ENV("ALLFOLD_RANK", "%d", rank < LAST - 1 ? rank : rank - 1);
    queue_up(rank);
    check_refusal(NULL, ALLFOLD_ERR_MISMATCH, "two processes claim to be rank 19");
}

TEST(a_rank_that_comes_twice_is_told_to_all) {
    ranks_run(SIZE, two_claim_one_rank);
}

/* ---- Networks ---- */

static void queue_and_sum(int rank) {
    queue_up(rank);
    join_and_sum(rank);
}

/* Both relays of the ranks of host 2 are on hosts 0 and 1, which come to the rendezvous by rail 0.
 */
TEST(a_relay_is_reached_by_another_of_its_addresses) {
    cluster_start("--hosts 3 --rails 2");
    cluster_ask("cut 1 2 rail 0");
    ranks_per_host = HALF_ROW;
    ranks_run(SIZE, queue_and_sum);
}

/* ---- The table ---- */

enum { ROWS = 100 };

static void take_row(void *entries, table_row row) {
    ((table_entry *)entries)[row.rank] = *row.entry;
}

TEST(a_table_arrives_whole_and_says_once_what_ranks_share) {
    static table_entry sent[ROWS], got[ROWS];
    table_row rows[ROWS];
    uint64_t seed = 3;
    for (int rank = 0; rank < ROWS; rank++) {
        sent[rank].member = (member){.host = hash_mix(rank % 10), .pid = 4000 + rank};
        snprintf(sent[rank].member.name, sizeof sent->member.name, "node-%d", rank % 10);
        sent[rank].locator.local_name = test_random(&seed);
        rows[rank] = (table_row){rank, &sent[rank]};
    }
    uint8_t *packed = malloc(table_limit(ROWS));
    CHECK(packed);
    frame table = {FRAME_TABLE, (uint32_t)table_pack(rows, ROWS, packed), packed};
    CHECK(table.length < sizeof sent / 10);
    CHECK(table_unpack(&table, ROWS, take_row, got));
    CHECK(memcmp((uint8_t *)sent, (uint8_t *)got, sizeof sent) == 0);
    CHECK(!table_unpack(&table, ROWS - 1, take_row, got));
    while (table.length-- > 0)
        CHECK(!table_unpack(&table, ROWS, take_row, got));
    free(packed);
}
