/* allfold_comm_admit and allfold_comm_join: who gets in, with what numbers, and who is refused. */
#include <malloc.h>

#include "control/join/applicant.h"
#include "join_helpers.h"
#include "support/checked.h"
#include "support/cluster.h"

enum { WORD_READY, WORD_DONE, WORD_ID };

static void lose_rank_0(allfold_comm *comm, int rank, int members) {
    meet_at(WORD_READY, members);
    if (rank == 0)
        ranks_kill(0);
    CHECK_STATUS(allfold_barrier(comm, NULL), ALLFOLD_ERR_PEER_LOST);
}

/* Newcomers have to be there already for this to return. */
static void share_state(allfold_comm *comm, const allfold_heal_report *report, void *state) {
    if (report->old_ranks[report->size - 1] == -1)
        CHECK_OK(allfold_broadcast(comm, state, state, 1, ALLFOLD_I32, 0, NULL));
}

static void replace_rank_0(int rank) {
    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    allfold_comm *comm = NULL, *part = NULL;
    int state = rank;
    if (rank < 3) {
        comm = start_member(3);
        CHECK_OK(allfold_comm_on_recovery(comm, share_state, &state, NULL));
        CHECK_OK(allfold_comm_split(comm, rank > 0, 0, &part));
        lose_rank_0(comm, rank, 3);
        CHECK_STATUS(allfold_comm_admit(comm, NULL, NULL), ALLFOLD_ERR_PEER_LOST);
        CHECK_OK(allfold_comm_heal(comm, NULL));
        allfold_admission terms = between(2, 2);
        CHECK_OK(allfold_comm_admit(comm, &terms, &report));
        CHECK(report.rank == rank - 1 && report.old_rank == rank - 1);
    } else {
        comm = start_newcomer(NULL, &report);
        CHECK(report.rank >= 2 && report.old_rank == -1 && report.own_last_call == 0);
        share_state(comm, &report, &state);
    }
    CHECK(state == 1 && report.size == 4 && report.old_size == 2 && report.lost_count == 0);
    CHECK(report.epoch == 2 && report.last_call > 0 && report.rank == allfold_comm_rank(comm));
    CHECK(memcmp(report.old_ranks, (int[]){0, 1, -1, -1}, 4 * sizeof(int)) == 0);
    checked_run(comm, 100000, NULL, true, false);
    if (rank >= 3) /* process 3 is on the host of process 2 */
        CHECK_CONTAINS(allfold_comm_transport(comm, 1), rank == 3 ? "shm" : "tcp");
    allfold_comm_destroy(comm);
    if (part)
        check_sum(part);
    allfold_comm_destroy(part);
}

TEST(newcomers_get_the_last_ranks_when_rank_0_is_dead_and_old_parts_go_on) {
    ranks_per_host = 2;
    ranks_run(5, replace_rank_0);
}

static void poll_past_a_death(int rank) {
    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    allfold_admission terms = between(0, 1);
    allfold_comm *comm = NULL;
    int present = 0;
    setenv("ALLFOLD_ON_FAILURE", "survive", 1);
    if (rank < 3) {
        comm = start_member(3);
        CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
        meet_at(WORD_READY, 3);
        if (rank == 0)
            ranks_kill(0);
        CHECK_OK(allfold_comm_admit(comm, &terms, &report));
        CHECK(report.epoch == 0 && report.size == 3 && report.rank == rank);
        meet_at(WORD_DONE, 2);
        CHECK_OK(allfold_comm_admit(comm, NULL, &report));
    } else {
        ranks_await(WORD_DONE, 2);
        capture_log();
        comm = start_newcomer(NULL, &report);
    }
    CHECK(report.rank == rank - 1 && report.size == 3 && report.old_size == 3 && report.epoch == 1);
    CHECK(report.lost_count == 1 && report.lost[0] == 0);
    CHECK(memcmp(report.old_ranks, (int[]){1, 2, -1}, 3 * sizeof(int)) == 0);
    check_sum(comm);
    meet_at(WORD_ID, 3);
    if (rank == 1)
        ranks_kill(1);
    CHECK_OK(find_present(comm, rank, &present));
    CHECK(present == 12);
    allfold_comm_destroy(comm);
}

TEST(in_survive_mode_a_poll_outlives_the_keeper_and_an_admission_renumbers) {
    ranks_run(4, poll_past_a_death);
}

static void count_join(const allfold_event *event, void *count) {
    *(atomic_int *)count += event->kind == ALLFOLD_EVENT_JOINED;
}

static allfold_unique_id *posted_id;

static void grow_from_one(int rank) {
    allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
    allfold_admission terms = between(0, 8);
    allfold_unique_id id;
    allfold_comm *comm = NULL;
    atomic_int joins = 0;
    terms.unique_id = &id;
    unsetenv("ALLFOLD_ADDR");
    unsetenv("ALLFOLD_TOKEN");
    if (rank == 0) {
        comm = start_member(1);
        CHECK_OK(allfold_comm_subscribe(comm, count_join, &joins, NULL));
        CHECK_OK(allfold_comm_admit(comm, &terms, &report));
        CHECK(report.epoch == 0 && report.size == 1 && report.old_ranks[0] == 0);
        uint64_t calls = report.last_call;
        CHECK_OK(allfold_comm_admit(comm, &terms, &report));
        CHECK(report.last_call == calls + 1);
        *posted_id = id;
        ranks_board->words[WORD_ID] = 1;
    } else {
        allfold_config config = ALLFOLD_CONFIG_INIT;
        config.unique_id = posted_id;
        ranks_await(WORD_ID, 1);
        comm = start_newcomer(&config, &report);
    }
    while (report.size < 4) {
        clock_sleep(5 * MILLISECOND);
        CHECK_OK(allfold_comm_admit(comm, &terms, &report));
        CHECK(report.size <= 2 * report.old_size && memcmp(&id, posted_id, sizeof id) == 0);
    }
    check_sum(comm);
    while (rank == 0 && joins < (int)report.epoch)
        clock_sleep(MILLISECOND);
    terms.most = 0;
    CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    allfold_comm *late = NULL;
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.unique_id = posted_id;
    CHECK_STATUS(allfold_comm_join(&config, &late, NULL), ALLFOLD_ERR_PEER_LOST);
    CHECK_ERROR_HAS("nobody serves the unique id");
    allfold_comm_destroy(comm);
}

TEST(a_job_of_one_rank_polls_and_at_most_doubles_by_a_unique_id) {
    posted_id =
        mmap(NULL, sizeof *posted_id, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(posted_id != MAP_FAILED);
    ranks_run(4, grow_from_one);
}

static void grow_a_part(int rank) {
    allfold_comm *whole = rank < 3 ? start_member(3) : NULL, *part = NULL;
    int present = 0;
    if (whole)
        CHECK_OK(allfold_comm_split(whole, rank > 0 ? 0 : ALLFOLD_NO_COLOR, -rank, &part));
    if (part)
        CHECK_OK(allfold_comm_admit(part, NULL, NULL));
    else if (!whole)
        part = start_newcomer(NULL, NULL);
    if (part) {
        CHECK_OK(find_present(part, rank, &present));
        CHECK(present == 14 && allfold_comm_rank(part) == (rank == 3 ? 2 : 2 - rank));
    }
    if (whole)
        check_sum(whole);
    allfold_comm_destroy(whole);
    allfold_comm_destroy(part);
}

TEST(a_part_grows_and_its_parent_does_not) {
    ranks_run(4, grow_a_part);
}

enum { WARM_CYCLES = 3, CYCLES = WARM_CYCLES + (TEST_SANITIZED ? 2 : 6) };

/* The sanitizers have an allocator of their own, and one of them looks for leaks. */
static size_t measure_heap(void) {
    return TEST_SANITIZED ? 0 : mallinfo2().uordblks + mallinfo2().hblkhd;
}

/* Connections are still closing when a call returns. */
static void await_no_more_than(int descriptors, size_t heap) {
    int64_t until = clock_now() + 30 * SECOND;
    while (count_entries("/proc/self/fd") > descriptors || measure_heap() > heap) {
        CHECK_THAT(clock_now() < until, "%d descriptors and %zu bytes, not %d and %zu",
                   count_entries("/proc/self/fd"), measure_heap(), descriptors, heap);
        clock_sleep(MILLISECOND);
    }
}

static void come_and_go(int rank) {
    int descriptors = 0;
    allfold_comm *comm = rank < 2 ? start_member(2) : NULL;
    size_t heap = 0;
    for (int cycle = 0; cycle < CYCLES; cycle++) {
        allfold_heal_report report = ALLFOLD_HEAL_REPORT_INIT;
        if (rank < 2)
            CHECK_OK(allfold_comm_admit(comm, NULL, &report));
        else
            comm = start_newcomer(NULL, &report);
        CHECK(report.size == 3 && report.epoch == 2 * (uint64_t)cycle + 1);
        check_sum(comm);
        meet_at(WORD_READY, 3 * (cycle + 1));
        if (rank < 2)
            CHECK_OK(allfold_comm_heal(comm, NULL));
        else
            allfold_comm_destroy(comm);
        if (cycle < WARM_CYCLES) {
            descriptors = MAX(descriptors, count_entries("/proc/self/fd"));
            heap = MAX(heap, measure_heap());
        }
    }
    /* A newcomer may be at the door, and the allocator keeps small blocks for each thread. */
    await_no_more_than(descriptors + 1, heap + 64 * KIB);
    meet_at(WORD_DONE, 3);
    if (rank < 2)
        allfold_comm_destroy(comm);
}

TEST(joining_again_and_again_takes_no_more_memory_or_descriptors) {
    ranks_per_host = 2;
    ranks_run(3, come_and_go);
}

static void check_turned_away(const char *given, allfold_status status, const char *part) {
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_comm *comm = NULL;
    config.settings = (const char *[]){given, NULL};
    CHECK_STATUS(allfold_comm_join(&config, &comm, NULL), status);
    CHECK_ERROR_HAS(part);
    CHECK(!comm);
}

static void knock_as_another_version(void) {
    static settings values;
    application who = {.protocol = PROTOCOL_VERSION + 1, .library = 9 << 20, .host = "a\nb"};
    applicant *way = NULL;
    summons place;
    CHECK_OK(settings_load(&values, NULL));
    CHECK_OK(applicant_open(&values, NULL, &who, &way));
    CHECK_STATUS(applicant_await_summons(way, &place), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("(a?b, pid 0) has allfold 9.0.0");
    applicant_close(way);
}

TEST(an_id_travels_without_its_secret) {
    static settings values;
    allfold_unique_id id, heard;
    auth_digest key = {{1}}, other = {{2}}, inner, seen;
    veiled_id first, second;
    address_list places;
    CHECK_OK(settings_load(&values, NULL));
    CHECK_OK(unique_id_describe(&values, 1, &id));
    CHECK_OK(unique_id_read(&id, &inner, &places));
    CHECK_OK(unique_id_veil(&key, &id, &first));
    CHECK_OK(unique_id_veil(&key, &id, &second));
    CHECK(memcmp(&first.id, &second.id, sizeof id) != 0);
    CHECK_OK(unique_id_read(&first.id, &seen, &places));
    CHECK(!auth_equal(&seen, &inner));
    CHECK_OK(unique_id_unveil(&other, &first, &heard));
    CHECK(memcmp(&heard, &id, sizeof id) != 0);
    CHECK_OK(unique_id_unveil(&key, &first, &heard));
    CHECK(memcmp(&heard, &id, sizeof id) == 0);
}

/* A newcomer's start-up can fail although the members have taken it in. */
static void be_summoned_twice(int rank) {
    static settings values;
    static const admittance word = {.old_size = 1, .members = 1, .kept = {1}};
    application who = {.protocol = PROTOCOL_VERSION};
    allfold_unique_id id;
    CHECK_OK(settings_load(&values, NULL));
    if (rank == 0) {
        venue place;
        door *entrance = NULL;
        CHECK_OK(door_locate(&values, NULL, &place));
        CHECK_OK(door_open(&values, &place, &who, &entrance));
        for (int round = 0; round < 2; round++) {
            for (int count = 0; count == 0;) {
                CHECK_OK(door_await(entrance, 1, 1, SECOND, &count));
                CHECK_OK(count ? door_reserve(entrance, &values, &count, &id) : ALLFOLD_OK);
            }
            CHECK_OK(door_summon(entrance, &id, 1));
            ranks_await(WORD_READY, round + 1);
            door_release(entrance, round == 0 ? &word : NULL);
        }
        door_close(entrance);
        return;
    }
    applicant *way = NULL;
    CHECK_OK(applicant_open(&values, NULL, &who, &way));
    for (int round = 0; round < 2; round++) {
        summons place;
        admittance heard;
        CHECK_OK(applicant_await_summons(way, &place));
        ranks_board->words[WORD_READY]++;
        CHECK_STATUS(applicant_await_admittance(way, &heard),
                     round == 0 ? ALLFOLD_OK : ALLFOLD_ERR_PEER_LOST);
    }
    applicant_close(way);
}

TEST(an_admittance_counts_only_for_the_summons_that_it_follows) {
    ranks_run(2, be_summoned_twice);
}

static void be_refused(int rank) {
    if (rank == 2) {
        capture_log();
        check_turned_away("timeout=50ms", ALLFOLD_ERR_TIMEOUT, "no job admits newcomers at");
        ranks_board->words[WORD_READY] = 1;
        ranks_await(WORD_READY, 2);
        check_turned_away("token=wrong", ALLFOLD_ERR_DENIED, "has another secret");
        knock_as_another_version();
        check_turned_away("links=0-1=1Gbit", ALLFOLD_ERR_MISMATCH, "differs from the job in");
        check_turned_away("algo=ring", ALLFOLD_ERR_MISMATCH,
                          "has ALLFOLD_ALGO=ring, and the job has ALLFOLD_ALGO unset");
        ranks_board->words[WORD_DONE] = 1;
        return;
    }
    ranks_await(WORD_READY, 1);
    allfold_comm *comm = start_member(2);
    allfold_admission terms = between(0, 1);
    CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    ranks_board->words[WORD_READY] = 2;
    ranks_await(WORD_DONE, 1);
    terms.least = 1;
    terms.timeout_ms = 20;
    CHECK_STATUS(allfold_comm_admit(comm, &terms, NULL), ALLFOLD_ERR_TIMEOUT);
    CHECK_ERROR_HAS("0 of 1 newcomers came within 0.02 s; a newcomer (");
    CHECK_ERROR_HAS("ALLFOLD_ALGO=ring");
    terms.most = 1 + rank;
    CHECK_STATUS(allfold_comm_admit(comm, &terms, NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("the ranks differ");
    check_sum(comm);
    allfold_comm_destroy(comm);
}

TEST(another_secret_version_or_setting_is_refused_and_costs_the_members_nothing) {
    ranks_run(3, be_refused);
}

static void check_terms(allfold_comm *comm, allfold_admission terms, allfold_status status,
                        const char *part) {
    CHECK_STATUS(allfold_comm_admit(comm, &terms, NULL), status);
    CHECK_ERROR_HAS(part);
    check_sum(comm);
}

static void pass_bad_terms(int rank) {
    allfold_comm *first = start_member(1 + rank), *comm = NULL;
    allfold_admission terms = between(0, 1);
    CHECK_OK(allfold_comm_dup(first, &comm));
    CHECK_OK(allfold_comm_admit(first, &terms, NULL));
    check_terms(comm, terms, ALLFOLD_ERR_SYSTEM, "cannot listen for newcomers at 127.0.0.1:");
    allfold_comm_destroy(first);
    CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    check_terms(comm, between(2, 1), ALLFOLD_ERR_ARGUMENT, "least is 2 and most is 1");
    check_terms(comm, between(9000, 9000), ALLFOLD_ERR_UNSUPPORTED, "at most 8192 ranks");
    check_terms(comm, (allfold_admission){0}, ALLFOLD_ERR_ARGUMENT, "ALLFOLD_ADMISSION_INIT");
    terms.addr = "no port";
    check_terms(comm, terms, ALLFOLD_ERR_ARGUMENT, "host:port");
    terms.unique_id = &(allfold_unique_id){0};
    check_terms(comm, terms, ALLFOLD_ERR_ARGUMENT, "stands in for addr and token");
    allfold_comm_destroy(comm);
    unsetenv("ALLFOLD_ADDR");
    comm = start_member(1);
    check_terms(comm, between(1, 1), ALLFOLD_ERR_ARGUMENT, "nowhere to meet");
    allfold_comm_destroy(comm);
    check_turned_away(NULL, ALLFOLD_ERR_ARGUMENT, "nowhere to meet");
}

TEST(bad_terms_and_a_taken_port_leave_the_communicator_as_it_was) {
    ranks_run(1, pass_bad_terms);
}

static void replace_a_host(int rank) {
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_admission terms = between(1, 1);
    allfold_comm *comm = NULL;
    int present = 0;
    config.addr = "host2:29500";
    config.token = "another secret";
    if (rank < 3) {
        comm = start_member(3);
        lose_rank_0(comm, rank, 3);
        CHECK_OK(allfold_comm_heal(comm, NULL));
        check_terms(comm, terms, ALLFOLD_ERR_ARGUMENT, "no rank is on the host of host0:");
        terms.addr = config.addr;
        terms.token = config.token;
        CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    } else {
        comm = start_newcomer(&config, NULL);
    }
    CHECK_OK(find_present(comm, rank, &present));
    CHECK(present == 14 && allfold_comm_rank(comm) == rank - 1);
    checked_run(comm, 100000, NULL, true, false);
    allfold_comm_destroy(comm);
}

TEST(a_new_host_joins_at_the_address_of_any_member) {
    cluster_start("--hosts 4");
    ranks_run(4, replace_a_host);
}
