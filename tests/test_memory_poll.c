/* How ranks find out whether a communicator mixes host and CUDA memory. That is the control plane's
 * work, so a rank needs no GPU to take part as one that has. */
#include "comm/comm.h"
#include "startup_helpers.h"

static struct {
    uint32_t hosts; /* a bit for each rank that passes host memory */
    int odd_rank;
} cast;

static bool is_host(int rank) {
    return cast.hosts >> rank & 1;
}

/* A broadcast of integers, recorded as one on CUDA memory is before the memory poll. */
static task record(allfold_comm *comm, int *values, size_t count, int root) {
    task work = {.signature = {.count = count,
                               .sequence = watch_next_sequence(comm->history),
                               .root = (uint16_t)root,
                               .collective = ALLFOLD_BROADCAST,
                               .dtype = ALLFOLD_I32,
                               .op = ALLFOLD_SUM},
                 .send = comm->rank == root ? values : NULL,
                 .count = count,
                 .timeout = comm->timeout,
                 .dtype = ALLFOLD_I32,
                 .op = ALLFOLD_SUM};
    work.recv = values;
    watch_record(comm->history, &work.signature);
    return work;
}

static allfold_status hold(allfold_comm *comm, const task *first, bool *is_mixed) {
    return job_memory_poll(comm->job, &first->signature, first->timeout, is_mixed);
}

/* As the mirror and the kernel would sign it. */
static allfold_status run_signed(allfold_comm *comm, task *work, bool is_mixed) {
    work->signature.memory = is_mixed ? ALLFOLD_HOST : ALLFOLD_CUDA;
    return engine_run(comm->engine, work);
}

static allfold_status broadcast(allfold_comm *comm, int *values, size_t count, int root,
                                bool *is_mixed) {
    if (is_host(comm->rank))
        return allfold_broadcast(comm, values, values, count, ALLFOLD_I32, root, NULL);
    task work = record(comm, values, count, root);
    TRY(hold(comm, &work, is_mixed));
    return run_signed(comm, &work, *is_mixed);
}

static void check_broadcast(allfold_comm *comm, int root) {
    int value = comm->rank == root ? 41 : 0;
    bool is_mixed = is_host(comm->rank);
    CHECK_OK(broadcast(comm, &value, 1, root, &is_mixed));
    CHECK(value == 41 && is_mixed == (cast.hosts != 0));
}

/* The later sum would differ if the kind of memory counted in the chain of calls. */
static void memory_poll_in_parts_too(allfold_comm *comm, int rank, int size) {
    allfold_comm *copy = NULL;
    (void)rank;
    check_sum(comm);
    check_broadcast(comm, size - 1);
    check_sum(comm);
    CHECK_OK(allfold_comm_dup(comm, &copy));
    check_broadcast(copy, 0);
    allfold_comm_destroy(copy);
}

TEST(all_ranks_get_one_answer) {
    static const struct {
        int size;
        uint32_t hosts;
    } jobs[] = {{1, 0}, {2, 0}, {2, 1}, {3, 0}, {7, 0}, {7, 1 << 3}, {8, 0}, {8, 0xdf}, {5, 0x15}};
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        cast.hosts = jobs[i].hosts;
        ranks_run_comm(jobs[i].size, memory_poll_in_parts_too);
    }
}

/* The root's call ends before any other has begun, and its goodbye has forgotten it. */
static void let_root_go_ahead(int rank) {
    enum { CALLS = 10 };
    allfold_comm *comm = join_with(NULL);
    bool leaves = cast.odd_rank == 0;
    if (rank != 0)
        ranks_await(0, 1);
    for (int i = 0; i < CALLS; i++)
        check_broadcast(comm, 0);
    if (rank == 0 && leaves)
        allfold_comm_destroy(comm);
    ranks_board->words[0] = 1;
    meet_at(1, 4);
    if (rank != 0 || !leaves)
        allfold_comm_destroy(comm);
}

TEST(a_host_rank_answers_when_it_is_past_the_call_or_has_left) {
    cast.hosts = 1;
    for (cast.odd_rank = 0; cast.odd_rank < 2; cast.odd_rank++)
        ranks_run(4, let_root_go_ahead);
}

/* Rank 0's first call on CUDA memory is the second of rank 1, which comes late. */
static void start_in_different_calls(allfold_comm *comm, int rank, int size) {
    (void)size;
    for (int call = 0; call < 2; call++) {
        cast.hosts = call == 0 ? 2 : 1;
        if (rank == 0 && call == 0)
            clock_sleep(20 * MILLISECOND);
        check_broadcast(comm, 1);
    }
}

TEST(the_earliest_call_on_cuda_memory_decides) {
    ranks_run_comm(2, start_in_different_calls);
}

static void check_verdict(allfold_comm *comm, allfold_status status, allfold_status expected,
                          const char *part) {
    for (int i = 0; status == ALLFOLD_OK && i < 5000; i++) {
        clock_sleep(MILLISECOND);
        status = allfold_comm_status(comm);
    }
    CHECK_STATUS(status, expected);
    CHECK_ERROR_HAS(part);
}

static void pass_another_count(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    int values[2] = {0};
    bool is_mixed = false;
    check_verdict(comm, broadcast(comm, values, rank == 2 ? 2 : 1, 0, &is_mixed),
                  ALLFOLD_ERR_MISMATCH, "broadcast #1: rank 2 (");
    CHECK_ERROR_HAS("passed 2 x i32, ranks 0,1,3 passed 1 x i32");
    CHECK(!strstr(allfold_last_error(), "memory"));
    allfold_comm_destroy(comm);
}

TEST(calls_that_differ_in_more_than_memory_are_a_mismatch) {
    static const uint32_t hosts[] = {0, 1 << 2, 1 << 0 | 1 << 3};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        cast.hosts = hosts[i];
        ranks_run(4, pass_another_count);
    }
}

/* As in a group, the others record both calls before the memory poll. */
static void mix_in_the_second_call(int rank) {
    capture_log();
    allfold_comm *comm = join_with(NULL);
    int value = 0;
    bool is_mixed = true;
    task first = record(comm, &value, 1, 0),
         second = rank == 1 ? first : record(comm, &value, 1, 0);
    CHECK_OK(hold(comm, &first, &is_mixed));
    CHECK(!is_mixed);
    CHECK_OK(run_signed(comm, &first, false));
    check_verdict(comm,
                  rank == 1 ? allfold_broadcast(comm, &value, &value, 1, ALLFOLD_I32, 0, NULL)
                            : run_signed(comm, &second, false),
                  ALLFOLD_ERR_MISMATCH, "in host memory, ranks 0,2 passed 1 x i32 in CUDA memory");
    CHECK_ERROR_HAS("first collective on CUDA memory");
    allfold_comm_destroy(comm);
}

TEST(mixing_later_is_a_mismatch_that_says_how_to_mix) {
    ranks_run(3, mix_in_the_second_call);
}

typedef enum misdeed { STAYS_AWAY, DIES, ABORTS, LEAVES, MISDEEDS } misdeed;
static misdeed committed;

static void misbehave(allfold_comm *comm) {
    ranks_await(0, 4);
    if (committed == DIES)
        ranks_kill(2);
    else if (committed == ABORTS)
        allfold_comm_abort(comm);
    if (committed != LEAVES)
        ranks_await(1, 4);
}

static void wait_for_rank_2(int rank) {
    static const struct {
        allfold_status status;
        const char *part;
    } verdicts[] = {[STAYS_AWAY] = {ALLFOLD_ERR_TIMEOUT, "never made the call"},
                    [DIES] = {ALLFOLD_ERR_PEER_LOST, "died"},
                    [ABORTS] = {ALLFOLD_ERR_ABORTED, "abort"},
                    [LEAVES] = {ALLFOLD_ERR_PEER_LOST, "destroyed its communicator"}};
    int log = capture_log(), value = 0;
    allfold_comm *comm = join_with(NULL);
    bool is_mixed = false;
    if (rank == 2) {
        misbehave(comm);
    } else {
        task first = record(comm, &value, 1, 0);
        first.timeout = committed == STAYS_AWAY ? 500 * MILLISECOND : first.timeout;
        ranks_board->words[0]++;
        CHECK_STATUS(hold(comm, &first, &is_mixed), verdicts[committed].status);
        CHECK_ERROR_HAS("rank 2 (");
        CHECK_ERROR_HAS(verdicts[committed].part);
        if (committed == STAYS_AWAY)
            check_warning(log, "broadcast #1 has made no progress");
        ranks_board->words[1]++;
    }
    allfold_comm_destroy(comm);
}

TEST(a_rank_that_does_not_come_is_named) {
    for (committed = 0; committed < MISDEEDS; committed++)
        ranks_run(5, wait_for_rank_2);
}
