/* Host ranks and GPU ranks in one communicator, and users' operations on CUDA memory. A job's
 * variant has a bit for each rank that passes host memory. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "matrix/values.h"
#include "pattern.h"
#include "plan/collective.h"
#include "rehearsal.h"
#include "support/ranks.h"

enum { COUNT = 1001, LARGEST_BYTES = TEST_SANITIZED ? 200000 : 700000 };

static bool is_host(int rank) {
    return placed()->variant >> rank & 1;
}

static void add_job(gpu_placement where, int size, rank_function body, int hosts) {
    placements_add((placed_job){where, size, body, .variant = hosts});
}

/* ---- Every collective ---- */

/* Sizes grow with the calls, so the mirror is outgrown while earlier calls are queued. */
static void play(allfold_comm *comm, int calls, void (*adjust)(scene *call, int index)) {
    rehearsal *all = rehearsal_open(comm, 2 * (size_t)LARGEST_BYTES);
    stage own = {0};
    calls = TEST_SANITIZED ? COLLECTIVE_COUNT : calls;
    all->dawdles = true;
    for (int i = 0; i < rehearsal_effort(calls); i++) {
        uint64_t state = rehearsal_seed((uint64_t)i);
        scene call = {.collective = (i + 1) % COLLECTIVE_COUNT};
        rehearsal_vary(&call, &state);
        call.root = (i + i / COLLECTIVE_COUNT) % all->size;
        if (adjust)
            adjust(&call, i);
        size_t bytes = LARGEST_BYTES * (size_t)(i % calls + 1) / (size_t)calls;
        call.count = i % 5 == 2 ? jobs_count(&call, all->size, bytes) : test_random(&state) % 40;
        if (!is_host(all->rank))
            rehearsal_add(all, call);
        else if (jobs_want(NULL, call.collective))
            stage_play(&own, comm, &call);
    }
    stage_free(&own);
    rehearsal_close(all);
}

static void every_collective(allfold_comm *comm, int rank, int size) {
    (void)rank;
    play(comm, size * COLLECTIVE_COUNT, NULL);
}

static void make_rough(scene *call, int index) {
    call->dtype = index % 2 ? ALLFOLD_BF16 : ALLFOLD_F32;
    call->op = ALLFOLD_SUM;
    call->rough = true;
}

static void canonical_bits(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    play(comm, 2 * COLLECTIVE_COUNT, make_rough);
}

TEST(every_collective_is_right_with_the_root_on_either_side) {
    add_job(ON_CREW, 2, every_collective, 1 << 0);
    if (!TEST_SANITIZED) {
        add_job(ON_CREW, 3, every_collective, 1 << 1);
        add_job(ON_THREADS, 3, every_collective, 1 << 2);
        add_job(ON_HOST_CREWS, 3, every_collective, 1 << 0);
    }
    placements_add((placed_job){ON_HOST_CREWS, 3, canonical_bits, "reproducible=1", 1 << 1, 0});
    placements_run();
}

/* Every third call has a built-in operation, which a kernel runs if no rank is on the host. */
static void use_own_operations(scene *call, int index) {
    if (index % 3 == 2)
        return;
    call->dtype = index % 2 ? ALLFOLD_U8 : ALLFOLD_U32;
    call->op = index % 3 ? values_wide_sum : values_compose;
    if (!collective_rows[call->collective].reduces)
        call->collective = index % 2 ? ALLFOLD_ALLREDUCE : ALLFOLD_REDUCE_SCATTER;
}

static void users_operations(allfold_comm *comm, int rank, int size) {
    (void)size;
    if (values_compose == ALLFOLD_LAST_USER_OP)
        values_open(rank);
    play(comm, 2 * COLLECTIVE_COUNT, use_own_operations);
}

TEST(users_operations_run_on_cuda_memory) {
    add_job(ON_CREW, 1, users_operations, 0);
    add_job(ON_CREW, 3, users_operations, 0);
    if (!TEST_SANITIZED)
        add_job(ON_CREW, 3, users_operations, 1 << 1);
    placements_run();
}

/* ---- A rank without a GPU ---- */

/* Rank 0 has left before the others make their first call. */
static void broadcast_and_leave(int rank) {
    allfold_comm *comm = NULL;
    uint32_t words[COUNT];
    if (rank == 0)
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
    else
        device_open();
    CHECK_OK(allfold_comm_create(NULL, &comm));
    for (uint32_t i = 0; i < COUNT; i++)
        words[i] = rank == 0 ? i * i : 0;
    void *buffer = rank == 0 ? (void *)words : buffer_new(PLAIN, sizeof words);
    if (rank != 0)
        ranks_await(0, 1);
    CHECK_OK(allfold_broadcast(comm, buffer, buffer, COUNT, ALLFOLD_U32, 0, NULL));
    allfold_comm_destroy(comm);
    ranks_board->words[0] = 1;
    if (rank == 0)
        CHECK(!cuda.init);
    else
        device_copy(words, buffer, sizeof words);
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK(words[i] == i * i);
}

TEST(a_host_rank_needs_no_gpu_and_may_leave_early) {
    device_ask_for(1);
    ranks_run(3, broadcast_and_leave);
}

/* ---- Streams ---- */

/* A host rank's buffer is one that pattern_write reaches, and that it says is the host's. */
typedef struct party {
    allfold_comm *comm;
    char *buffer;
    allfold_call call;
} party;

static party join(allfold_comm *comm, int rank) {
    party made = {comm, buffer_new(is_host(rank) ? PINNED : PLAIN, COUNT * sizeof(uint32_t)),
                  ALLFOLD_CALL_INIT};
    if (is_host(rank))
        made.call.memory = ALLFOLD_HOST;
    else
        made.call = call_on(stream_new());
    pattern_write(made.buffer, COUNT, rank, 1);
    return made;
}

static allfold_status sum(const party *self) {
    return pattern_sum(self->comm, self->buffer, self->buffer, COUNT, &self->call);
}

static void sum_and_check(const party *self, uint32_t seed) {
    pattern_write(self->buffer, COUNT, allfold_comm_rank(self->comm), seed);
    CHECK_OK(sum(self));
    CHECK_OK(allfold_comm_sync(self->comm));
    pattern_check(self->buffer, COUNT, allfold_comm_size(self->comm), seed, 0);
}

/* Rank 0 queues between two kernels of its own, before its stream or the host rank has started. */
static void queue_ahead(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    sum_and_check(&me, 1);
    pattern_write(me.buffer, COUNT, rank, 2);
    if (rank == 0) {
        stream_hold(me.call.stream);
        stream_add(me.call.stream, me.buffer, COUNT, 5);
        CHECK_OK(sum(&me));
        stream_add(me.call.stream, me.buffer, COUNT, 100);
    }
    placed_meet();
    if (rank == 0) {
        stream_let_go();
        stream_finish(me.call.stream);
    } else {
        CHECK_OK(sum(&me));
    }
    pattern_check(me.buffer, COUNT, size, 2, rank == 0 ? 105 : 5);
}

static void begin_with_barriers(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    (void)size;
    CHECK_OK(allfold_barrier(comm, rank == 0 ? &me.call : NULL));
    CHECK_OK(allfold_barrier(comm, &me.call));
    sum_and_check(&me, 1);
    placed_check_paths(comm);
}

static void begin_with_a_group(allfold_comm *comm, int rank, int size) {
    party one = join(comm, rank), other = join(comm, rank);
    CHECK_OK(allfold_group_start());
    CHECK_OK(sum(&one));
    CHECK_OK(sum(&other));
    CHECK_OK(allfold_group_end(NULL));
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(one.buffer, COUNT, size, 1, 0);
    pattern_check(other.buffer, COUNT, size, 1, 0);
    sum_and_check(&one, 2);
}

/* Ranks 0 and 1 both pass CUDA memory, so their messages do not go through the host. */
static void capture_a_message(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    sum_and_check(&me, 1);
    if (is_host(rank))
        return;
    if (rank == 1)
        pattern_write(me.buffer, COUNT, rank, 2);
    replay_begin(me.call.stream);
    CHECK_OK(rank == 0 ? allfold_send(comm, me.buffer, COUNT, ALLFOLD_U32, 1, 0, &me.call)
                       : allfold_recv(comm, me.buffer, COUNT, ALLFOLD_U32, 0, 0, &me.call));
    replay graph = replay_end(me.call.stream);
    replay_launch(graph, me.call.stream);
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(me.buffer, COUNT, size, 1, 0);
    replay_delete(graph);
}

TEST(calls_keep_stream_order_and_barriers_decide_nothing) {
    add_job(ON_CREW, 2, queue_ahead, 1 << 1);
    add_job(ON_CREW, 2, begin_with_barriers, 0);
    add_job(ON_CREW, 2, begin_with_a_group, 1 << 0);
    add_job(ON_CREW, 2, begin_with_a_group, 0);
    add_job(ON_CREW, 3, capture_a_message, 1 << 2);
    placements_run();
}

/* ---- Faults ---- */

/* The stream ends by itself, and by then the failure stands. */
static void check_failure(const party *self, allfold_status status, allfold_status expected,
                          const char *part) {
    if (self->call.on_stream && status == ALLFOLD_OK) {
        stream_finish(self->call.stream);
        CHECK_STATUS(allfold_comm_status(self->comm), expected);
        status = allfold_comm_sync(self->comm);
    }
    CHECK_STATUS(status, expected);
    CHECK_ERROR_HAS(part);
}

static void lose_the_host_rank(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    (void)size;
    sum_and_check(&me, 1);
    for (int i = 0; i < 3 && !is_host(rank); i++)
        CHECK_OK(sum(&me));
    placed_meet();
    int64_t start = clock_now();
    if (is_host(rank) && placed()->victims)
        placed_kill(rank);
    if (is_host(rank)) {
        allfold_comm_abort(comm);
        return;
    }
    check_failure(&me, ALLFOLD_OK, placed()->victims ? ALLFOLD_ERR_PEER_LOST : ALLFOLD_ERR_ABORTED,
                  "rank 2 (");
    CHECK(TEST_SANITIZED || clock_now() - start < 2 * SECOND);
}

static void hold_the_stream(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    (void)size;
    sum_and_check(&me, 1);
    me.call.timeout_ms = 300;
    if (!is_host(rank))
        stream_hold(me.call.stream);
    allfold_status status = sum(&me);
    while (allfold_comm_status(comm) == ALLFOLD_OK)
        clock_sleep(MILLISECOND);
    stream_let_go();
    check_failure(&me, status, ALLFOLD_ERR_TIMEOUT,
                  "has a stream that has not reached allreduce #2");
}

static void pass_another_count(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    (void)size;
    sum_and_check(&me, 1);
    check_failure(&me, pattern_sum(comm, me.buffer, me.buffer, 10 + (size_t)rank, &me.call),
                  ALLFOLD_ERR_MISMATCH, "passed 11 x u32, rank 0 passed 10 x u32");
}

static void mix_too_late(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    uint32_t words[COUNT] = {0};
    (void)size;
    sum_and_check(&me, 1);
    check_failure(&me, rank == 1 ? pattern_sum(comm, words, words, COUNT, NULL) : sum(&me),
                  ALLFOLD_ERR_MISMATCH, "first collective on CUDA memory");
}

/* Only the memory poll shows that the call cannot be captured. */
static void capture_the_first_call(allfold_comm *comm, int rank, int size) {
    party me = join(comm, rank);
    (void)size;
    if (!is_host(rank))
        replay_begin(me.call.stream);
    CHECK_STATUS(sum(&me), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("cannot be captured");
    if (!is_host(rank))
        replay_delete(replay_end(me.call.stream));
}

TEST(a_fault_lets_streams_go_and_names_its_cause) {
    setenv("ALLFOLD_LOG_FILE", "/dev/null", 0);
    add_job(ON_CREW, 3, lose_the_host_rank, 1 << 2);
    add_job(ON_CREW, 2, hold_the_stream, 1 << 1);
    add_job(ON_CREW, 2, pass_another_count, 1 << 0);
    add_job(ON_CREW, 2, mix_too_late, 0);
    add_job(ON_CREW, 2, capture_the_first_call, 1 << 1);
    placements_add(
        (placed_job){ON_CREW, 3, lose_the_host_rank, .variant = 1 << 2, .victims = 1 << 2});
    placements_run();
}
