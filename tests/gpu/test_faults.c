/* Every fault releases the streams, names the rank, and leaves the survivors' contexts usable.
 * With MATRIX_EFFORT above 1, each is tried under every placement, for both culprits, in calls and
 * in graphs. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "rehearsal.h"
#include "support/ranks.h"

enum { RANKS = 3, COUNT = 1000 };
enum { FAULT_TIME, RELEASED, DONE, LONGEST_ROUND, FAILED_WITH }; /* words of the board */

/* A job's variant is a sum of these, and of a multiple of KIND. Rank 0 leads where any does. */
enum { LEADER = 0, FOLLOWER = 1, IN_GRAPH = 10, KIND = 100 };

typedef struct trial {
    gpu_placement where;
    int variant;
} trial;

static int culprit(void) {
    return placed()->variant % IN_GRAPH;
}

static size_t large_count(void) {
    return device_scaled(10 * MIB, 64 * KIB);
}

typedef struct demands {
    bool dies, needs_processes;
} demands;

static void add_trial(trial one, rank_function body, demands needs) {
    if (!needs.needs_processes || !placement_has_threads(one.where))
        placements_add((placed_job){one.where, RANKS, body, NULL, one.variant,
                                    needs.dies ? 1U << one.variant % IN_GRAPH : 0});
}

/* The emulator runs the first half. */
static void add_trials(const trial *usual, size_t count, int kinds, rank_function body,
                       demands needs) {
    bool is_thorough = rehearsal_effort(1) > 1;
    for (size_t i = 0; !is_thorough && i < device_scaled(count, divide_up(count, 2)); i++)
        add_trial(usual[i], body, needs);
    for (gpu_placement where = 0; is_thorough && where < PLACEMENT_COUNT; where++)
        for (int i = 0; i < 4 * kinds; i++)
            add_trial((trial){where, i / 4 * KIND + i / 2 % 2 * IN_GRAPH + i % 2}, body, needs);
}

typedef struct drill {
    allfold_comm *comm;
    char *buffer;
    allfold_call call;
    bool is_captured;
    replay graph;
} drill;

/* Where all buffers are shared, peers write to them. */
static drill prepare(allfold_comm *comm, int rank) {
    bool is_captured = placed()->variant % KIND >= IN_GRAPH;
    buffer_kind kind = rank == 2 && culprit() != is_captured ? PLAIN : SHARED;
    drill made = {comm, buffer_new(kind, 4 * large_count()), call_on(stream_new()),
                  .is_captured = is_captured};
    pattern_round(comm, made.buffer, made.buffer, COUNT, 0);
    placed_meet();
    return made;
}

static void begin_calls(const drill *self) {
    if (self->is_captured)
        replay_begin(self->call.stream);
}

static void end_calls(drill *self) {
    if (self->is_captured)
        self->graph = replay_end(self->call.stream);
}

static void launch_calls(const drill *self) {
    if (self->is_captured)
        replay_launch(self->graph, self->call.stream);
}

/* A call is refused only once the failure stands. */
static void accept_outcome(const drill *self, allfold_status status) {
    if (status != ALLFOLD_OK)
        CHECK_STATUS(allfold_comm_status(self->comm), status);
}

static allfold_status queue_sum(const drill *self, size_t count) {
    return pattern_sum(self->comm, self->buffer, self->buffer, count, &self->call);
}

static void queue_sums(drill *self) {
    begin_calls(self);
    for (int i = 0; i < 3; i++)
        accept_outcome(self, queue_sum(self, i == 0 ? large_count() : COUNT));
    end_calls(self);
    launch_calls(self);
}

static void note_fault(int64_t after) {
    ranks_board->words[FAULT_TIME] = clock_now() + after;
}

static void await_failure(allfold_comm *comm) {
    while (allfold_comm_status(comm) == ALLFOLD_OK)
        clock_sleep(MILLISECOND);
}

/* As a program sees it that knows only its stream: once that is free, the failure stands and the
 * buffer is its own, although the others of the `witnesses` may still be in the call. */
static void expect_failure(const drill *self, allfold_status status, int witnesses) {
    char name[16];
    snprintf(name, sizeof name, "rank %d", culprit());
    stream_finish(self->call.stream);
    CHECK_STATUS(allfold_comm_status(self->comm), status);
    CHECK_ERROR_HAS(name);
    int64_t delay = clock_now() - ranks_board->words[FAULT_TIME];
    CHECK_THAT(delay < (int64_t)device_scaled(2, 4) * SECOND, "it took %.2f s",
               clock_seconds(delay));
    size_t count = MIN(large_count(), MIB);
    pattern_write(self->buffer, count, 0, 1);
    stream_add(self->call.stream, self->buffer, count, 7);
    stream_finish(self->call.stream);
    ranks_board->words[RELEASED]++;
    ranks_await(RELEASED, witnesses);
    pattern_check(self->buffer, count, 1, 1, 7);

    CHECK_STATUS(allfold_comm_sync(self->comm), status);
    CHECK_STATUS(queue_sum(self, COUNT), status);
    if (self->graph.runnable) {
        launch_calls(self);
        stream_finish(self->call.stream);
        replay_delete(self->graph);
    }
}

/* ---- Deaths ---- */

enum { AWAITED = 0, AT_FULL_SPEED = KIND };

static void *kill_soon(void *unused) {
    clock_sleep(50 * MILLISECOND);
    note_fault(0);
    placed_kill(culprit());
    return unused;
}

static void die(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    pthread_t killer;
    if (rank == culprit() && placed()->variant < AT_FULL_SPEED)
        kill_soon(NULL);
    queue_sums(&now);
    if (rank == culprit())
        CHECK(pthread_create(&killer, NULL, kill_soon, NULL) == 0);
    while (placed()->variant >= AT_FULL_SPEED && allfold_comm_sync(comm) == ALLFOLD_OK)
        for (int i = 0; i < 2; i++)
            now.is_captured ? launch_calls(&now) : queue_sums(&now);
    expect_failure(&now, ALLFOLD_ERR_PEER_LOST, size - 1);
}

TEST(a_dead_rank_is_lost_even_if_it_led) {
    static const trial usual[] = {{ON_CREW, AT_FULL_SPEED + LEADER},
                                  {ON_CREW, AWAITED + IN_GRAPH + FOLLOWER},
                                  {ON_GPUS, AT_FULL_SPEED + IN_GRAPH + FOLLOWER},
                                  {ON_STATIONS, AT_FULL_SPEED + FOLLOWER},
                                  {ON_HOST_CREWS, AWAITED + IN_GRAPH + LEADER},
                                  {ON_GPU_CREWS, AT_FULL_SPEED + LEADER}};
    add_trials(usual, COUNT_OF(usual), 2, die, (demands){true, true});
    placements_run_or_sample();
}

/* ---- Mismatches ---- */

enum { IN_COUNT = 0, IN_TYPE = KIND, IN_ROOT = 2 * KIND, IN_CALL = 3 * KIND, IN_BLOCK = 4 * KIND };

static allfold_status queue_dispute(const drill *self, int rank) {
    const bool errs = rank == culprit();
    const allfold_call *call = &self->call;
    char *data = self->buffer;
    size_t sent[RANKS] = {10, 10, 10};
    const size_t expected[RANKS] = {10, 10, 10};
    switch (placed()->variant / KIND * KIND) {
    case IN_COUNT:
        return queue_sum(self, errs ? large_count() : COUNT);
    case IN_TYPE:
        return allfold_allreduce(self->comm, data, data, COUNT, errs ? ALLFOLD_F32 : ALLFOLD_I32,
                                 ALLFOLD_SUM, call);
    case IN_ROOT:
        return allfold_broadcast(self->comm, data, data, COUNT, ALLFOLD_U32, errs ? rank : 2, call);
    case IN_CALL:
        return (errs ? allfold_scan : allfold_allreduce)(self->comm, data, data, COUNT, ALLFOLD_U32,
                                                         ALLFOLD_SUM, call);
    default:
        sent[2] += errs;
        return allfold_alltoallv(self->comm, data, sent, NULL, data + COUNT, expected, NULL,
                                 ALLFOLD_U32, call);
    }
}

/* A rank that only sends may learn of it at its next call. */
static void disagree(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    note_fault(0);
    begin_calls(&now);
    accept_outcome(&now, queue_dispute(&now, rank));
    accept_outcome(&now, queue_sum(&now, COUNT));
    end_calls(&now);
    placed_meet();
    launch_calls(&now);
    expect_failure(&now, ALLFOLD_ERR_MISMATCH, size);
}

static void differ_in_memory(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    uint32_t on_host[COUNT] = {0};
    void *buffer = rank == culprit() ? (void *)on_host : now.buffer;
    note_fault(0);
    CHECK_STATUS(pattern_sum(comm, buffer, buffer, COUNT, NULL), ALLFOLD_ERR_MISMATCH);
    expect_failure(&now, ALLFOLD_ERR_MISMATCH, size);
}

static void differ_at_once(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *buffer = buffer_new(SHARED, 4 * (size_t)COUNT);
    CHECK_STATUS(pattern_sum(comm, buffer, buffer, rank == 1 ? 1 : COUNT, NULL),
                 ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 1");
}

TEST(different_calls_are_a_mismatch) {
    static const trial usual[] = {{ON_CREW, IN_TYPE + LEADER},
                                  {ON_THREADS, IN_ROOT + IN_GRAPH + FOLLOWER},
                                  {ON_HOST_CREWS, IN_BLOCK + FOLLOWER},
                                  {ON_GPUS, IN_COUNT + FOLLOWER},
                                  {ON_CREW, IN_BLOCK + IN_GRAPH + FOLLOWER},
                                  {ON_THREADS, IN_COUNT + LEADER},
                                  {ON_THREADS_STAGED, IN_CALL + FOLLOWER},
                                  {ON_HOSTS, IN_CALL + IN_GRAPH + LEADER}};
    add_trials(usual, COUNT_OF(usual), 5, disagree, (demands){0});
    add_trial((trial){ON_CREW, FOLLOWER}, differ_in_memory, (demands){0});
    add_trial((trial){ON_CREW, FOLLOWER}, differ_at_once, (demands){0});
    placements_run_or_sample();
}

/* ---- Aborts ---- */

static void *abort_soon(void *comm) {
    clock_sleep(50 * MILLISECOND);
    note_fault(0);
    allfold_comm_abort(comm);
    return NULL;
}

/* The last rank stays away, so the others are still waiting. */
static void abort_from_a_thread(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    const bool aborts = rank == culprit();
    pthread_t aborter;
    if (rank < size - 1 && now.is_captured)
        queue_sums(&now);
    if (aborts)
        CHECK(pthread_create(&aborter, NULL, abort_soon, comm) == 0);
    if (rank == size - 1)
        await_failure(comm);
    else if (!now.is_captured)
        CHECK_STATUS(pattern_sum(comm, now.buffer, now.buffer, large_count(), NULL),
                     ALLFOLD_ERR_ABORTED);
    expect_failure(&now, ALLFOLD_ERR_ABORTED, size);
    if (aborts)
        pthread_join(aborter, NULL);
}

/* The stream fills the buffer as soon as it is let go, which a peer's kernel must not undo. */
static void abort_at_full_speed(allfold_comm *comm, int rank, int size) {
    enum { FILLING = 0x11 };
    (void)size;
    const size_t bytes = device_scaled(256 * MIB, 4 * MIB), looked_at = 4 * MIB;
    drill now = prepare(comm, rank);
    const bool aborts = rank == culprit();
    unsigned char *got = malloc(looked_at);
    pthread_t aborter;
    CHECK(got);
    now.buffer = buffer_new(SHARED, bytes);
    CHECK_OK(queue_sum(&now, bytes / 4));
    stream_finish(now.call.stream);
    placed_meet();
    if (aborts)
        CHECK(pthread_create(&aborter, NULL, abort_soon, comm) == 0);
    do {
        accept_outcome(&now, queue_sum(&now, bytes / 4));
        CHECK_CUDA(cuda.stream_fill((uintptr_t)now.buffer, FILLING, bytes, now.call.stream));
        stream_finish(now.call.stream);
    } while (allfold_comm_status(comm) == ALLFOLD_OK);
    placed_meet();
    device_copy(got, now.buffer + bytes - looked_at, looked_at);
    for (size_t i = 0; i < looked_at; i++)
        CHECK_THAT(got[i] == FILLING, "byte %zu was written after the call", bytes - looked_at + i);
    free(got);
    if (aborts)
        pthread_join(aborter, NULL);
}

static void sync_both_kinds(allfold_comm *comm, int rank, int size) {
    (void)size;
    drill now = prepare(comm, rank);
    if (rank != 0) {
        ranks_await(DONE, 1);
        return;
    }
    uint32_t on_host[COUNT] = {0};
    allfold_request *request = NULL;
    allfold_call call = ALLFOLD_CALL_INIT;
    call.request = &request;
    CHECK_OK(queue_sum(&now, COUNT));
    CHECK_OK(pattern_sum(comm, on_host, on_host, COUNT, &call));
    clock_sleep(50 * MILLISECOND);
    allfold_comm_abort(comm);
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_ABORTED);
    int done = 0;
    CHECK_STATUS(allfold_request_test(request, &done), ALLFOLD_ERR_ABORTED);
    CHECK(done);
    ranks_board->words[DONE]++;
}

static void finish_then_abort(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    allfold_request *request = NULL;
    allfold_call call = ALLFOLD_CALL_INIT;
    call.request = &request;
    pattern_write(now.buffer, COUNT, rank, 1);
    CHECK_OK(pattern_sum(comm, now.buffer, now.buffer, COUNT, &call));
    if (rank != culprit())
        await_failure(comm);
    CHECK_OK(allfold_request_wait(request));
    allfold_comm_abort(comm);
    pattern_check(now.buffer, COUNT, size, 1, 0);
}

TEST(abort_ends_the_calls_that_wait_and_undoes_none) {
    static const trial usual[] = {{ON_CREW, FOLLOWER},
                                  {ON_THREADS, IN_GRAPH + LEADER},
                                  {ON_HOSTS, LEADER},
                                  {ON_GPU_CREWS, IN_GRAPH + FOLLOWER}};
    add_trials(usual, COUNT_OF(usual), 1, abort_from_a_thread, (demands){0});
    static const trial hurried[] = {{ON_CREW, FOLLOWER}, {ON_GPUS, FOLLOWER}, {ON_THREADS, LEADER}};
    add_trials(hurried, COUNT_OF(hurried), 1, abort_at_full_speed, (demands){0});
    add_trial((trial){ON_CREW, LEADER}, sync_both_kinds, (demands){0});
    add_trial((trial){ON_CREW, FOLLOWER}, finish_then_abort, (demands){0});
    placements_run_or_sample();
}

/* ---- Time-outs ---- */

enum { TIMEOUT_MS = 300 };

/* In a graph, the culprit captures the calls like the others, and never launches them. */
static void stay_away(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    now.call.timeout_ms = TIMEOUT_MS;
    note_fault(TIMEOUT_MS * MILLISECOND);
    if (rank != culprit()) {
        queue_sums(&now);
    } else if (now.is_captured) {
        begin_calls(&now);
        CHECK_OK(queue_sum(&now, large_count()));
        end_calls(&now);
    }
    if (rank == culprit())
        await_failure(comm);
    expect_failure(&now, ALLFOLD_ERR_TIMEOUT, size);
}

/* The others offer it a new buffer, which it cannot map. */
static void stop_running(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    now.call.timeout_ms = TIMEOUT_MS;
    if (rank == culprit()) {
        raise(SIGSTOP);
        CHECK_STATUS(pattern_sum(comm, now.buffer, now.buffer, COUNT, NULL), ALLFOLD_ERR_TIMEOUT);
        return;
    }
    clock_sleep(50 * MILLISECOND);
    now.buffer = buffer_new(SHARED, 4 * large_count());
    queue_sums(&now);
    note_fault(TIMEOUT_MS * MILLISECOND);
    expect_failure(&now, ALLFOLD_ERR_TIMEOUT, size - 1);
    if (++ranks_board->words[DONE] == size - 1)
        kill(placed_pid(culprit()), SIGCONT);
}

static void wait_behind_own_work(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    now.call.timeout_ms = TIMEOUT_MS;
    pattern_write(now.buffer, COUNT, rank, 1);
    stream_hold(now.call.stream);
    CHECK_OK(queue_sum(&now, COUNT));
    clock_sleep(2 * TIMEOUT_MS * MILLISECOND);
    placed_meet();
    stream_let_go();
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(now.buffer, COUNT, size, 1, 0);
}

static void end_round(int64_t *since) {
    int64_t now = clock_now();
    ranks_board->words[LONGEST_ROUND] = MAX(ranks_board->words[LONGEST_ROUND], now - *since);
    *since = now;
}

/* The others are nearly always waiting, for twice the time-out in all, in a call that has the same
 * number every time. Each of their waits lies within three of the culprit's rounds. */
static allfold_status replay_slowly(drill *self, int rank, int timeout_ms) {
    enum { ROUNDS = 8 }; /* few, since a look between two replays also restarts the time-out */
    self->call.timeout_ms = timeout_ms;
    begin_calls(self);
    CHECK_OK(queue_sum(self, COUNT));
    end_calls(self);
    int64_t since = clock_now();
    placed_meet();
    for (int i = 0; i < ROUNDS; i++) {
        if (rank == culprit())
            clock_sleep(2 * timeout_ms * MILLISECOND / ROUNDS);
        launch_calls(self);
        if (rank == culprit()) {
            stream_finish(self->call.stream);
            end_round(&since);
        }
    }
    allfold_status status = allfold_comm_sync(self->comm);
    placed_meet();
    if (rank == culprit())
        end_round(&since);
    replay_delete(self->graph);
    return status == ALLFOLD_OK ? allfold_comm_status(self->comm) : status;
}

/* A busy machine may really hold a replay up for the whole time-out. Only if the culprit's clock
 * allows for that do the ranks try again, with a longer one. */
static void replay_behind_a_slow_rank(allfold_comm *comm, int rank, int size) {
    (void)size;
    drill now = prepare(comm, rank);
    for (int timeout_ms = 5 * TIMEOUT_MS;; timeout_ms *= 2) {
        allfold_status status = replay_slowly(&now, rank, timeout_ms);
        if (status != ALLFOLD_OK)
            ranks_board->words[FAILED_WITH] = timeout_ms;
        placed_meet();
        if (status != ALLFOLD_ERR_TIMEOUT ||
            3 * ranks_board->words[LONGEST_ROUND] < timeout_ms * MILLISECOND)
            CHECK_OK(status);
        if (ranks_board->words[FAILED_WITH] != timeout_ms)
            return;
        CHECK_OK(allfold_comm_heal(comm, NULL));
        if (rank == culprit())
            ranks_board->words[LONGEST_ROUND] = 0;
        pattern_round(comm, now.buffer, now.buffer, COUNT, 0);
    }
}

TEST(an_absent_or_stopped_rank_times_out_and_a_slow_one_does_not) {
    static const trial absent[] = {{ON_HOSTS, IN_GRAPH + LEADER},
                                   {ON_CREW, FOLLOWER},
                                   {ON_THREADS, IN_GRAPH + FOLLOWER},
                                   {ON_GPUS, LEADER}},
                       stopped[] = {{ON_CREW, LEADER}, {ON_HOST_CREWS, IN_GRAPH + FOLLOWER}};
    add_trials(absent, COUNT_OF(absent), 1, stay_away, (demands){0});
    add_trials(stopped, COUNT_OF(stopped), 1, stop_running, (demands){.needs_processes = true});
    add_trial((trial){ON_CREW, LEADER}, wait_behind_own_work, (demands){0});
    add_trial((trial){ON_THREADS, IN_GRAPH + FOLLOWER}, replay_behind_a_slow_rank, (demands){0});
    placements_run_or_sample();
}

/* ---- Broken contexts ---- */

/* The program's own kernel writes to an address that is not mapped, once the stream is let go. */
static void queue_crash(const drill *self) {
    stream_hold(self->call.stream);
    stream_add(self->call.stream, (void *)4096, 1, 1);
}

static void crash_context(allfold_comm *comm, int rank, int size) {
    drill now = prepare(comm, rank);
    if (rank == culprit())
        queue_crash(&now);
    CHECK_OK(queue_sum(&now, COUNT));
    placed_meet();
    if (rank != culprit()) {
        expect_failure(&now, ALLFOLD_ERR_CUDA, size - 1);
        return;
    }
    stream_let_go();
    CHECK(cuda.stream_synchronize(now.call.stream) != CUDA_OK);
    note_fault(0);
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_CUDA);
}

/* No stream reaches its call, so no rank's time-out runs. A first barrier on a stream is a call of
 * the host's, behind which later ones queue. */
static void crash_all_then_meet(allfold_comm *comm, int rank, int size) {
    (void)size;
    drill now = prepare(comm, rank);
    allfold_comm *copy = NULL;
    CHECK_OK(allfold_comm_dup(comm, &copy));
    queue_crash(&now);
    CHECK_OK(queue_sum(&now, COUNT));
    CHECK_OK(allfold_barrier(copy, &now.call));
    placed_meet();
    stream_let_go();
    CHECK_STATUS(allfold_barrier(copy, NULL), ALLFOLD_ERR_CUDA);
    allfold_comm_destroy(copy);
    CHECK(cuda.stream_synchronize(now.call.stream) != CUDA_OK);
    /* Its memory must not count as the host's now. */
    CHECK(pattern_sum(comm, now.buffer, now.buffer, COUNT, NULL) != ALLFOLD_OK);
    CHECK_STATUS(allfold_comm_sync(comm), ALLFOLD_ERR_CUDA);
}

TEST(a_broken_context_fails_the_communicator) {
    placements_add((placed_job){ON_CREW, 2, crash_context, .variant = LEADER, .victims = 1});
    placements_add((placed_job){ON_CREW, 2, crash_all_then_meet, .victims = 3});
    placements_run_or_sample();
}
