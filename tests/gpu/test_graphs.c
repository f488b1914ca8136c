/* Collectives can be captured in CUDA graphs, replayed, and mixed with other calls. */
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"
#include "plan/collective.h"
#include "rehearsal.h"

enum { COUNT = 1000, BYTES = 4 * COUNT };

/* Making a graph may wait for the process's streams, so none is launched before all are made. */
static replay end_together(cuda_stream stream) {
    replay made = replay_end(stream);
    placed_meet();
    return made;
}

static replay capture_sum(allfold_comm *comm, char *buffer, const allfold_call *call) {
    replay_begin(call->stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, call));
    return end_together(call->stream);
}

static void replay_sum(replay graph, cuda_stream stream, char *buffer, int rank, uint32_t seed) {
    pattern_write(buffer, COUNT, rank, seed);
    replay_launch(graph, stream);
    stream_finish(stream);
    pattern_check(buffer, COUNT, placed()->size, seed, 0);
}

/* ---- Every collective ---- */

/* The variant is the first collective, which sets the communicator up inside the capture. */
static void replay_every_collective(allfold_comm *comm, int rank, int size) {
    (void)rank;
    const size_t bytes[] = {200, device_scaled(MIB, 100 * KIB), 10 * KIB};
    rehearsal *all = rehearsal_open(comm, 8 * bytes[1]);
    for (int i = 0; i < COLLECTIVE_COUNT; i++) {
        uint64_t state = rehearsal_seed(i);
        scene call = {.collective = (placed()->variant + i) % COLLECTIVE_COUNT};
        rehearsal_vary(&call, &state);
        call.count = jobs_count(&call, size, bytes[i % COUNT_OF(bytes)]);
        rehearsal_add(all, call);
    }
    replay_begin(all->call.stream);
    rehearsal_queue(all);
    replay graph = end_together(all->call.stream);
    int replays = placement_is_slow(placed()->where) ? 2 : (int)device_scaled(4, 2);
    for (int salt = 0; salt < rehearsal_effort(replays); salt++) {
        rehearsal_load(all, salt);
        replay_launch(graph, all->call.stream);
        stream_finish(all->call.stream);
        rehearsal_check(all);
    }
    replay_delete(graph);
    rehearsal_forget(all);
    rehearsal_close(all);
}

/* The follower's rounds are in the graph too. */
static void replay_in_rounds(allfold_comm *comm, int rank, int size) {
    size_t count = (placed()->where == ON_CREW_STAGED ? 17 * MIB : 33 * MIB) / 4 + 1;
    char *buffer = buffer_new(rank ? PLAIN : (buffer_kind)placed()->variant, 4 * count);
    allfold_call call = call_on(stream_new());
    replay_begin(call.stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, count, &call));
    replay graph = end_together(call.stream);
    for (uint32_t seed = 0; seed < 2; seed++) {
        pattern_write(buffer, count, rank, seed);
        replay_launch(graph, call.stream);
        CHECK_OK(allfold_comm_sync(comm));
        pattern_check(buffer, count, size, seed, 0);
    }
    replay_delete(graph);
}

TEST(every_collective_is_replayed_with_new_data) {
    static const gpu_placement tried[] = {
        ON_CREW,           ON_THREADS,  ON_HOST_CREWS, ON_GPUS,        ON_CREW_VMM,   ON_GPU_CREWS,
        ON_THREADS_STAGED, ON_STATIONS, ON_HOSTS,      ON_CREW_STAGED, ON_GPU_THREADS};
    for (int i = 0; i < rehearsal_effort((int)device_scaled(COUNT_OF(tried), 4)); i++) {
        gpu_placement where = tried[i % COUNT_OF(tried)];
        placements_add((placed_job){where, where == ON_STATIONS || where == ON_HOSTS ? 2 : 3,
                                    replay_every_collective, .variant = 3 * i % COLLECTIVE_COUNT});
    }
    if (!TEST_SANITIZED)
        placements_add((placed_job){ON_CREW_STAGED, 2, replay_in_rounds, .variant = PLAIN});
    if (!device_is_emulated())
        placements_add((placed_job){ON_CREW, 2, replay_in_rounds, .variant = SHARED});
    placements_run_or_sample();
}

/* ---- Order ---- */

enum { RANKS = 3, BLOCK = 67, WORDS = RANKS * BLOCK, STREAMS = 3, GRAPHS = 3, GRAPH_MOVES = 4 };

/* They work in place on one buffer and do not commute, so its contents tell their order. */
typedef enum move { SCAN, TRANSPOSE, SUM_SOME, MOVE_COUNT } move;

typedef struct game {
    allfold_comm *comm;
    char *buffer;
    cuda_stream streams[STREAMS];
    uint32_t model[RANKS][WORDS];
} game;

static void queue_move(const game *self, move what, cuda_stream stream) {
    allfold_call call = call_on(stream);
    char *data = self->buffer;
    if (what == SCAN)
        CHECK_OK(allfold_scan(self->comm, data, data, WORDS, ALLFOLD_U32, ALLFOLD_SUM, &call));
    else if (what == TRANSPOSE)
        CHECK_OK(allfold_alltoall(self->comm, data, data, BLOCK, ALLFOLD_U32, &call));
    else
        CHECK_OK(pattern_sum(self->comm, data, data, BLOCK / 2, &call));
}

static void model_move(game *self, move what) {
    uint32_t old[RANKS][WORDS];
    memcpy(old, self->model, sizeof old);
    for (int rank = 0; rank < RANKS; rank++) {
        for (int i = 0; i < WORDS; i++) {
            if (what == SCAN && rank > 0)
                self->model[rank][i] += self->model[rank - 1][i];
            else if (what == TRANSPOSE)
                self->model[rank][i] = old[i / BLOCK][rank * BLOCK + i % BLOCK];
            else if (what == SUM_SOME && i < BLOCK / 2)
                self->model[rank][i] = old[0][i] + old[1][i] + old[2][i];
        }
    }
}

static move move_of(int graph, int index) {
    return (move)((graph + index) % MOVE_COUNT);
}

static void make_follow(cuda_stream later, cuda_stream earlier) {
    cuda_event event = NULL;
    CHECK_CUDA(cuda.event_create(&event, CUDA_EVENT_UNTIMED));
    CHECK_CUDA(cuda.event_record(event, earlier, 0));
    CHECK_CUDA(cuda.stream_wait_event(later, event, 0));
    CHECK_CUDA(cuda.event_destroy(event));
}

/* Graph g forks into g + 1 streams, between which only the library keeps the calls in order. */
static replay capture_moves(const game *self, int graph) {
    replay_begin(self->streams[0]);
    for (int i = 1; i <= graph; i++)
        make_follow(self->streams[i], self->streams[0]);
    for (int i = 0; i < GRAPH_MOVES; i++)
        queue_move(self, move_of(graph, i), self->streams[(i + 1) % (graph + 1)]);
    for (int i = 1; i <= graph; i++)
        make_follow(self->streams[0], self->streams[i]);
    return end_together(self->streams[0]);
}

static void check_game(const game *self, int rank, int step) {
    uint32_t got[WORDS];
    CHECK_OK(allfold_comm_sync(self->comm));
    device_copy(got, self->buffer, sizeof got);
    for (int i = 0; i < WORDS; i++)
        CHECK_THAT(got[i] == self->model[rank][i], "after step %d word %d is %08x, not %08x", step,
                   i, got[i], self->model[rank][i]);
}

/* The variant is the number of steps. Each rank puts each on any of its streams. */
static void mix_graphs_and_calls(allfold_comm *comm, int rank, int size) {
    game now = {comm, .buffer = buffer_new(rank == 1 ? PLAIN : SHARED, sizeof *now.model)};
    uint64_t state = rehearsal_seed(0), own = rehearsal_seed(1 + rank);
    replay graphs[GRAPHS];
    for (int i = 0; i < size * WORDS; i++)
        now.model[i / WORDS][i % WORDS] = (uint32_t)test_random(&state);
    for (int i = 0; i < STREAMS; i++)
        now.streams[i] = stream_new();
    device_copy(now.buffer, now.model[rank], sizeof *now.model);
    for (int i = 0; i < GRAPHS; i++)
        graphs[i] = capture_moves(&now, i);
    int steps = rehearsal_effort(placed()->variant);
    for (int step = 1; step <= steps; step++) {
        int choice = (int)(test_random(&state) % (GRAPHS + MOVE_COUNT));
        cuda_stream stream = now.streams[test_random(&own) % STREAMS];
        if (choice < GRAPHS)
            replay_launch(graphs[choice], stream);
        else
            queue_move(&now, choice - GRAPHS, stream);
        for (int i = 0; i < (choice < GRAPHS ? GRAPH_MOVES : 1); i++)
            model_move(&now, choice < GRAPHS ? move_of(choice, i) : (move)(choice - GRAPHS));
        if (step % 20 == 0 || step == steps)
            check_game(&now, rank, step);
    }
    for (int i = 0; i < GRAPHS; i++)
        replay_delete(graphs[i]);
}

/* Each replay changes the data for the next: x becomes size * (x + 1). */
static void replay_often(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(rank == 1 ? PLAIN : SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    uint32_t words[COUNT] = {0}, expected = 0;
    device_copy(buffer, words, BYTES);
    replay_begin(call.stream);
    stream_add(call.stream, buffer, COUNT, 1);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    replay graph = end_together(call.stream);
    for (int i = 1; i <= placed()->variant; i++) {
        replay_launch(graph, call.stream);
        expected = (uint32_t)size * (expected + 1);
        if (i % 50 == 0)
            stream_finish(call.stream);
    }
    CHECK_OK(allfold_comm_sync(comm));
    device_copy(words, buffer, BYTES);
    for (int i = 0; i < COUNT; i++)
        CHECK_THAT(words[i] == expected, "word %d is %08x, not %08x", i, words[i], expected);
    replay_delete(graph);
}

/* No graph lives when the first call is queued, and it has not run when the graph is launched. */
static void capture_behind_a_call(allfold_comm *comm, int rank, int size) {
    char *first = buffer_new(SHARED, BYTES), *second = buffer_new(SHARED, BYTES);
    allfold_call held = call_on(stream_new()), captured = call_on(stream_new());
    pattern_round(comm, first, second, COUNT, 0);
    pattern_write(first, COUNT, rank, 1);
    stream_hold(held.stream);
    CHECK_OK(pattern_sum(comm, first, first, COUNT, &held));
    replay_begin(captured.stream);
    CHECK_OK(allfold_broadcast(comm, first, second, COUNT, ALLFOLD_U32, 1, &captured));
    replay graph = end_together(captured.stream);
    replay_launch(graph, captured.stream);
    clock_sleep(20 * MILLISECOND);
    stream_let_go();
    stream_finish(captured.stream);
    pattern_check(second, COUNT, size, 1, 0);
    replay_delete(graph);
}

TEST(replays_and_calls_stay_in_order_on_any_streams) {
    int steps = (int)device_scaled(200, 40),
        replays = (int)device_scaled(400, TEST_SANITIZED ? 30 : 100);
    for (gpu_placement where = ON_CREW; where <= ON_THREADS; where += ON_THREADS - ON_CREW) {
        placements_add((placed_job){where, RANKS, replay_often, .variant = replays});
        placements_add((placed_job){where, RANKS, mix_graphs_and_calls, .variant = steps});
        placements_add((placed_job){where, 2, .body = capture_behind_a_call});
    }
    placements_add((placed_job){ON_HOST_CREWS, RANKS, mix_graphs_and_calls, .variant = 12});
    placements_add((placed_job){ON_GPUS, RANKS, mix_graphs_and_calls, .variant = steps});
    placements_run_or_sample();
}

/* ---- Lifetimes ---- */

static void outlive_each_other(allfold_comm *parent, int rank, int size) {
    allfold_comm *comm = NULL;
    char *buffer = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    CHECK_OK(allfold_comm_dup(parent, &comm));
    replay early = capture_sum(comm, buffer, &call), late = capture_sum(comm, buffer, &call);
    pattern_write(buffer, COUNT, rank, 1);
    replay_launch(early, call.stream);
    replay_delete(early);
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(buffer, COUNT, size, 1, 0);
    pattern_round(comm, buffer, buffer, COUNT, 2);

    pattern_write(buffer, COUNT, rank, 3);
    replay_launch(late, call.stream);
    allfold_comm_destroy(comm);
    pattern_check(buffer, COUNT, size, 3, 0);
    placed_meet();
    /* With no communicator it does nothing of use, but must end, and harm nothing. */
    replay_launch(late, call.stream);
    stream_finish(call.stream);
    replay_delete(late);
    placed_meet();
    pattern_round(parent, buffer, buffer, COUNT, 4);
}

/* Together they take more notes than a seat has. */
static void capture_thousands(allfold_comm *comm, int rank, int size) {
    enum { CAPTURES = TEST_SANITIZED ? 50 : 2000, CALLS = 9 };
    (void)size;
    const size_t counts[] = {COUNT / 2, COUNT / 2};
    char *buffer = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    replay kept = capture_sum(comm, buffer, &call);
    for (int i = 0; i < CAPTURES; i++) {
        replay_begin(call.stream);
        for (int j = 0; j < CALLS; j++)
            CHECK_OK(allfold_alltoallv(comm, buffer, counts, NULL, buffer, counts, NULL,
                                       ALLFOLD_U32, &call));
        replay_drop(call.stream);
    }
    replay newest = capture_sum(comm, buffer, &call);
    replay_sum(newest, call.stream, buffer, rank, 1);
    replay_sum(kept, call.stream, buffer, rank, 2);
    replay_delete(kept);
    replay_delete(newest);
}

/* As when a garbage collector runs in the middle of a capture. */
static void give_back_in_a_capture(allfold_comm *parent, int rank, int size) {
    (void)size;
    allfold_comm *comm = NULL;
    char *buffer = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    CHECK_OK(allfold_comm_dup(parent, &comm));
    pattern_round(comm, buffer, buffer, COUNT, 0);
    replay_begin(call.stream);
    CHECK_OK(pattern_sum(parent, buffer, buffer, COUNT, &call));
    allfold_comm_destroy(comm);
    buffer_delete(SHARED, buffer_new(SHARED, BYTES));
    replay graph = end_together(call.stream);
    replay_sum(graph, call.stream, buffer, rank, 1);
    replay_delete(graph);
}

/* Frameworks keep one stream for all their captures. */
static void capture_on_one_stream(allfold_comm *comm, int rank, int size) {
    static cuda_stream shared;
    char *buffer = buffer_new(PLAIN, BYTES);
    cuda_stream own = stream_new();
    replay graph = {0};
    if (rank == 0)
        shared = stream_new();
    pattern_round(comm, buffer, buffer, COUNT, 0);
    for (int next = 0; next < size; next++) {
        placed_meet();
        if (next != rank)
            continue;
        allfold_call call = call_on(shared);
        replay_begin(shared);
        CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
        graph = replay_end(shared);
    }
    placed_meet();
    replay_sum(graph, own, buffer, rank, 1);
    replay_delete(graph);
}

/* The variant is the rank that leaves. It has made every call that the other has. */
static void leave_between_replays(allfold_comm *parent, int rank, int size) {
    (void)size;
    allfold_comm *comm = NULL;
    char *buffer = buffer_new(SHARED, BYTES), culprit[16];
    allfold_call call = call_on(stream_new());
    CHECK_OK(allfold_comm_dup(parent, &comm));
    replay graph = capture_sum(comm, buffer, &call);
    replay_sum(graph, call.stream, buffer, rank, 1);
    if (rank == placed()->variant)
        allfold_comm_destroy(comm);
    placed_meet();
    if (rank != placed()->variant) {
        replay_launch(graph, call.stream);
        stream_finish(call.stream);
        CHECK_STATUS(allfold_comm_status(comm), ALLFOLD_ERR_PEER_LOST);
        snprintf(culprit, sizeof culprit, "rank %d", placed()->variant);
        CHECK_ERROR_HAS(culprit);
        allfold_comm_destroy(comm);
    }
    replay_delete(graph);
}

TEST(graphs_come_and_go_before_and_after_their_communicator) {
    placements_add((placed_job){ON_CREW, 2, .body = outlive_each_other});
    placements_add((placed_job){ON_THREADS, 2, .body = outlive_each_other});
    placements_add((placed_job){ON_HOSTS, 2, .body = outlive_each_other});
    placements_add((placed_job){ON_CREW, 2, .body = capture_thousands});
    placements_add((placed_job){ON_CREW, 2, .body = give_back_in_a_capture});
    placements_add((placed_job){ON_THREADS, 2, .body = capture_on_one_stream});
    placements_add((placed_job){ON_CREW, 2, leave_between_replays, .variant = 0});
    placements_add((placed_job){ON_STATIONS, 2, leave_between_replays, .variant = 1});
    placements_run_or_sample();
}

/* ---- Mistakes ---- */

/* The two calls differ in nothing but their numbers, and their buffers. */
static void launch_in_another_order(allfold_comm *comm, int rank, int size) {
    (void)size;
    allfold_call call = call_on(stream_new());
    char *buffer = buffer_new(SHARED, 2 * (size_t)BYTES);
    replay graphs[2];
    for (int i = 0; i < 2; i++)
        graphs[i] = capture_sum(comm, buffer + i * BYTES, &call);
    for (int i = 0; i < 2; i++)
        replay_launch(graphs[i ^ rank], call.stream);
    stream_finish(call.stream);
    CHECK_STATUS(allfold_comm_status(comm), ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 1");
    for (int i = 0; i < 2; i++)
        replay_delete(graphs[i]);
}

/* A blocking call uses the default stream, which waits for any stream that is not non-blocking. */
static void capture_what_is_awaited(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *buffer = buffer_new(SHARED, BYTES);
    cuda_stream stream = NULL;
    allfold_request *request = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, 0));
    allfold_call call = call_on(stream), requested = call;
    requested.request = &request;
    pattern_round(comm, buffer, buffer, COUNT, 0);
    replay_begin(stream);
    CHECK_STATUS(pattern_sum(comm, buffer, buffer, COUNT, NULL), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("captured");
    CHECK_STATUS(pattern_sum(comm, buffer, buffer, COUNT, &requested), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("captured");
    CHECK(!request);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    replay graph = end_together(stream);
    replay_sum(graph, stream, buffer, rank, 1);
    replay_delete(graph);
    CHECK_CUDA(cuda.stream_destroy(stream));
}

TEST(wrong_captures_are_refused_and_wrong_orders_are_a_mismatch) {
    placements_add((placed_job){ON_CREW, 2, .body = capture_what_is_awaited});
    placements_add((placed_job){ON_CREW, 2, .body = launch_in_another_order});
    placements_add((placed_job){ON_THREADS, 2, .body = launch_in_another_order});
    placements_add((placed_job){ON_HOSTS, 2, .body = launch_in_another_order});
    placements_run_or_sample();
}
