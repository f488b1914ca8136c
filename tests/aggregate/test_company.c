/* Real jobs that meet another job's lock at the service, or take in a newcomer. */
#include "aggregate/tree.h"

enum { LARGE = 20000 };

static test_service trees[2];

/* ---- Locks ---- */

static fake *join_with_lock(const test_service *service, agg_lock lock) {
    fake *rival = fake_group(7, 1, 1);
    rival->hello.wishes.lock = (uint8_t)lock;
    rival->hello.wishes.locks_at_start = true;
    fake_join(rival, service);
    return rival;
}

static void await_bar(allfold_comm *comm) {
    while (probe_service(comm))
        clock_sleep(MILLISECOND);
}

static void is_barred_and_let_in(int rank) {
    capture_log();
    allfold_comm *comm = join_placed(rank);
    await_service(comm);
    fake *rival = rank == 0 ? join_with_lock(trees, AGG_LOCK_EXCLUSIVE) : NULL;
    await_bar(comm);
    int before = results;
    checked_run(comm, 10, NULL, false, true);
    CHECK(results > before);
    if (rival)
        fake_close(rival);
    await_service(comm);
    CHECK(stood_in == 0);
    allfold_comm_destroy(comm);
}

TEST(large_calls_go_round_an_exclusive_lock_at_the_root_for_as_long_as_it_is_held) {
    test_service children[2];
    trees[0] = plant(children, 2);
    use_tiny_fragments();
    run_placed("0123", is_barred_and_let_in);
}

/* The rival asks for the second tree, as a job would that holds the first and wants both. */
static void holds_one_of_two(int rank) {
    capture_log();
    allfold_comm *comm = join_placed(rank);
    CHECK(!probe_service(comm));
    if (rank == 0) {
        fake *rival = join_with_lock(&trees[1], AGG_LOCK_EXCLUSIVE);
        while (!rival->grant.may_stream)
            fake_expect(rival, AGG_GRANT);
    }
    CHECK_OK(allfold_barrier(comm, NULL));
    allfold_comm_destroy(comm);
}

TEST(a_job_that_is_barred_at_one_tree_gives_up_its_exclusive_lock_at_another) {
    test_service children[2];
    trees[0] = serve();
    trees[1] = plant(children, 2);
    join_with_lock(trees, AGG_LOCK_EXCLUSIVE);
    SET_ENV("ALLFOLD_AGG", "%s,%s", trees[0].address, trees[1].address);
    setenv("ALLFOLD_AGG_LOCK", "exclusive", 1);
    setenv("ALLFOLD_AGG_LOCK_AT_START", "1", 1);
    run_placed("0123", holds_one_of_two);
}

static int meeting_ports[3];

static void takes_turns(int rank) {
    static const char *const locks[] = {"batch", "batch", "shared"};
    int job = rank / 2;
    allfold_comm *comm = NULL;
    take_place(rank);
    SET_ENV("ALLFOLD_RANK", "%d", rank % 2);
    SET_ENV("ALLFOLD_ADDR", "127.0.0.1:%d", meeting_ports[job]);
    setenv("ALLFOLD_SIZE", "2", 1);
    setenv("ALLFOLD_AGG_LOCK", locks[job], 1);
    CHECK_OK(allfold_comm_create(NULL, &comm));
    ranks_board->words[0]++;
    ranks_await(0, (int64_t)strlen(placing));
    for (int i = 0; i < 4; i++) {
        int before = results;
        checked_run(comm, LARGE, NULL, false, i % 2);
        CHECK(results > before && stood_in == 0);
    }
    allfold_comm_destroy(comm);
}

TEST(jobs_with_batch_locks_and_without_take_turns_on_two_trees) {
    trees[0] = serve();
    trees[1] = serve();
    for (size_t i = 0; i < COUNT_OF(meeting_ports); i++)
        meeting_ports[i] = hold_port();
    SET_ENV("ALLFOLD_AGG", "%s,%s", trees[0].address, trees[1].address);
    setenv("ALLFOLD_AGG_LOCK_BATCH", "2", 1);
    use_tiny_fragments();
    run_placed("010101", takes_turns);
}

/* ---- Newcomers ---- */

static void grows(int rank) {
    allfold_comm *comm = NULL;
    take_place(rank);
    if (rank < 3) {
        allfold_admission terms = ALLFOLD_ADMISSION_INIT;
        setenv("ALLFOLD_SIZE", "3", 1);
        CHECK_OK(allfold_comm_create(NULL, &comm));
        CHECK_OK(allfold_barrier(comm, NULL));
        CHECK(rank > 0 || results > 0);
        ranks_board->words[0]++;
        terms.least = terms.most = 2;
        CHECK_OK(allfold_comm_admit(comm, &terms, NULL));
    } else {
        ranks_await(0, 3);
        CHECK_OK(allfold_comm_join(NULL, &comm, NULL));
    }
    CHECK(allfold_comm_size(comm) == 5);
    await_service(comm);
    int before = results;
    checked_run(comm, LARGE, NULL, false, true);
    CHECK(results > before && stood_in == 0);
    if (rank == 0)
        AWAIT_REPORT(trees, report.job_count == 1 && report.jobs->ranks == 5);
    CHECK_OK(allfold_barrier(comm, NULL));
    allfold_comm_destroy(comm);
}

TEST(newcomers_use_the_service_as_part_of_the_same_job) {
    test_service children[2];
    trees[0] = plant(children, 2);
    use_tiny_fragments();
    run_placed("01234", grows);
    AWAIT_REPORT(trees, report.job_count == 0);
}

/* ---- Groups ---- */

static uint64_t groups;

static void talks_in_groups(int rank) {
    allfold_comm *comm = join_placed(rank);
    int before = results;
    checked_run(comm, LARGE, NULL, false, true);
    CHECK((results > before) == ((uint64_t)rank % 3 < groups) && stood_in == 0);
    if (rank == 0)
        AWAIT_REPORT(trees, report.job_count == 1 && report.jobs->groups.used == groups);
    CHECK_OK(allfold_barrier(comm, NULL));
    allfold_comm_destroy(comm);
}

TEST(the_setting_of_groups_bounds_how_many_ranks_of_a_host_talk_to_the_service) {
    static const char *const settings[] = {"1", "2", "auto"};
    trees[0] = serve();
    use_tiny_fragments();
    for (groups = 1; groups <= COUNT_OF(settings); groups++) {
        setenv("ALLFOLD_AGG_GROUPS", settings[groups - 1], 1);
        run_placed("000111", talks_in_groups);
        AWAIT_REPORT(trees, report.job_count == 0);
    }
}
