/* Calls on CUDA memory in a job that has the aggregation service. The variant is the rank that
 * passes host memory, or one past the last. */
#include "aggregate/job.h"
#include "pattern.h"
#include "rehearsal.h"

enum { RANKS = 3, CALLS = 2 * COUNT_OF(served), COUNT = 20000 };

static void makes_calls(allfold_comm *comm, int rank, int size) {
    rehearsal *all = rehearsal_open(comm, 400 * KIB);
    stage own = {0};
    uint64_t state = 1;
    waypoint_hook = count_points;
    results = 0;
    for (int i = 0; i < CALLS; i++) {
        scene call = draw_scene(i, size, 100 * KIB, &state);
        if (rank == placed()->variant)
            stage_play(&own, comm, &call);
        else
            rehearsal_add(all, call);
    }
    stage_free(&own);
    rehearsal_close(all);
    CHECK(rank > 0 || results >= CALLS);
}

TEST(calls_go_through_the_service_whether_some_ranks_or_all_pass_cuda_memory) {
    serve();
    setenv("ALLFOLD_LOG_LEVEL", "error", 1);
    placements_add((placed_job){ON_HOST_CREWS, RANKS, makes_calls, .variant = 1});
    placements_add((placed_job){ON_HOST_CREWS, RANKS, makes_calls, .variant = RANKS});
    placements_run();
}

/* Returns how many results it has had from the service. */
static int sum_plainly(allfold_comm *comm, char *buffer, const allfold_call *call, uint32_t seed) {
    int before = results;
    pattern_write(buffer, COUNT, allfold_comm_rank(comm), seed);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, call));
    stream_finish(call->stream);
    pattern_check(buffer, COUNT, allfold_comm_size(comm), seed, 0);
    return results - before;
}

/* The variant is whether the service pays. */
static void replays_between_calls(allfold_comm *comm, int rank, int size) {
    char *buffer = buffer_new(PLAIN, 4 * (size_t)COUNT);
    allfold_call call = call_on(stream_new());
    waypoint_hook = count_points;
    replay_begin(call.stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    replay graph = replay_end(call.stream);
    placed_meet();
    for (uint32_t seed = 0; seed < 4; seed += 2) {
        int before = results;
        pattern_write(buffer, COUNT, rank, seed);
        replay_launch(graph, call.stream);
        stream_finish(call.stream);
        pattern_check(buffer, COUNT, size, seed, 0);
        CHECK(results == before);
        int served_here = sum_plainly(comm, buffer, &call, seed + 1);
        CHECK(rank > 0 || (served_here > 0) == placed()->variant);
    }
    replay_delete(graph);
}

TEST(graphs_keep_their_kernels_between_calls_that_go_through_the_service) {
    serve();
    setenv("ALLFOLD_LOG_LEVEL", "error", 1);
    placements_add((placed_job){ON_HOST_CREWS, RANKS, replays_between_calls, .variant = true});
    placements_run();
}

TEST(calls_keep_their_kernels_where_stated_rates_say_that_the_service_loses) {
    serve();
    setenv("ALLFOLD_LOG_LEVEL", "error", 1);
    setenv("ALLFOLD_LINKS", "net=10Gbit agg=1Mbit", 1);
    placements_add((placed_job){ON_HOST_CREWS, RANKS, replays_between_calls, .variant = false});
    placements_run();
}

static test_service doomed;

/* Calls are queued far ahead, so those that have taken the service end among the stand-ins. */
static void outlives_the_service(allfold_comm *comm, int rank, int size) {
    rehearsal *all = rehearsal_open(comm, 400 * KIB);
    uint64_t state = 2;
    waypoint_hook = count_points;
    results = 0;
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(served); i++)
            rehearsal_add(all, draw_scene((int)i, size, 100 * KIB, &state));
        rehearsal_load(all, (uint64_t)round);
        rehearsal_queue(all);
        if (rank == 0 && round == 1)
            test_service_signal(&doomed, SIGKILL);
        stream_finish(all->call.stream);
        rehearsal_check(all);
        rehearsal_forget(all);
        CHECK(rank > 0 || results > 0);
    }
    rehearsal_close(all);
}

TEST(queued_calls_end_well_when_the_service_is_killed) {
    doomed = serve();
    setenv("ALLFOLD_LOG_LEVEL", "error", 1);
    placements_add((placed_job){ON_HOST_CREWS, RANKS, outlives_the_service, .variant = RANKS});
    placements_run();
}
