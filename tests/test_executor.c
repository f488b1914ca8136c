/* What the executor keeps from call to call, and its short cuts, change no result. */
#include <stdlib.h>
#include <sys/mman.h>

#include "algorithms/table.h"
#include "base/clock.h"
#include "comm/comm.h"
#include "exec/engine_state.h"
#include "matrix/jobs.h"
#include "support/harness.h"

static stage the_stage;

static const executor *executor_of(const allfold_comm *comm) {
    return &comm->engine->executor;
}

/* Returns the first of the calls that found mapped buffers, or -1. */
static int repeat(allfold_comm *comm, scene call, uint32_t shared, int calls) {
    int first = -1;
    call.shared[SEND] = call.shared[RECV] = shared;
    for (int i = 0; i < calls; i++) {
        call.seed++;
        stage_play(&the_stage, comm, &call);
        if (first < 0 && executor_of(comm)->shape->sharing != SHARING_NONE)
            first = i;
    }
    return first;
}

/* On two hosts, one pauses while the other does not. */
static void pause_and_resume(allfold_comm *comm, int rank, int size) {
    const allfold_collective tried[] = {ALLFOLD_ALLREDUCE, ALLFOLD_BROADCAST, ALLFOLD_GATHER};
    bool one_host = size == 3;
    for (size_t i = 0; i < COUNT_OF(tried); i++) {
        scene call = {tried[i], ALLFOLD_U32, .root = 1, .count = 3001 + i,
                      .algorithm = one_host ? NULL : "mesh/mesh"};
        CHECK(repeat(comm, call, 0, 10) < 0);
        int first = repeat(comm, call, UINT32_MAX, 34);
        CHECK_THAT(first > 0, "mapped buffers were found in call %d", first);
        CHECK(repeat(comm, call, 0, 10) < 0);
        CHECK((repeat(comm, call, 1U << 1, 34) > 0) == (one_host || rank < 2));
        for (uint32_t shared = 0; shared < 1U << size; shared++)
            repeat(comm, call, shared, 1);
    }
    stage_free(&the_stage);
}

TEST(offers_pause_for_ordinary_buffers_and_resume_alike_on_all_ranks) {
    jobs_run(OVER_SHM, 3, pause_and_resume);
    jobs_run(OVER_BOTH, 4, pause_and_resume);
}

/* Hosts differ in their routes on mapped buffers, and so forget theirs in different calls. */
static void outgrow_the_routes(allfold_comm *comm, int rank, int size) {
    (void)rank;
    scene regular = {ALLFOLD_ALLREDUCE, ALLFOLD_U32, .count = 2500, .algorithm = "mesh_two_shot"};
    uint64_t state = jobs_seed(0);
    int most = 0;
    bool forgot = false;
    for (int id = ALGORITHM_MESH; id < ALGORITHM_COUNT; id++) {
        for (int turn = 0; turn < COLLECTIVE_COUNT * size; turn++) {
            scene call = {turn / size, ALLFOLD_U32, .count = turn % 3 ? 5 : 2100,
                          .algorithm = algorithm_rows[id]->name};
            if (!algorithm_serves(algorithm_rows[id], call.collective, false) ||
                (turn % size > 0 && !collective_is_rooted(&collective_rows[call.collective])))
                continue;
            scene_vary(&call, size, &state);
            call.root = turn % size;
            stage_play(&the_stage, comm, &call);
            repeat(comm, regular, call.shared[SEND], 1);
            most = MAX(most, executor_of(comm)->route_count);
            forgot |= executor_of(comm)->route_count < most - 200;
        }
    }
    CHECK_THAT(forgot, "there were at most %d routes", most);
    stage_free(&the_stage);
}

TEST(calls_stay_right_when_routes_are_forgotten) {
    jobs_run(OVER_BOTH, 6, outgrow_the_routes);
}

/* Some ranks have only short blocks and sprint, while others have one of several tiles. */
static void sprint_with_any_counts(allfold_comm *comm, int rank, int size) {
    uint64_t state = jobs_seed(0);
    for (int collective = ALLFOLD_ALLGATHERV; collective < COLLECTIVE_COUNT; collective++) {
        for (int turn = 0; turn < 24; turn++) {
            scene call = {collective, ALLFOLD_U32, .count = turn % 3 == 1 ? 90000 : 7};
            scene_vary(&call, size, &state);
            call.requested = 0;
            stage_set(&the_stage, comm, &call);
            if (turn % 8 == rank)
                clock_sleep(MILLISECOND);
            stage_check(&the_stage, stage_call(&the_stage));
            CHECK(call.count > 7 || executor_of(comm)->shape->sprint);
        }
    }
    stage_free(&the_stage);
}

TEST(the_sprint_serves_variable_counts_and_hands_over_to_the_lanes) {
    jobs_run(OVER_SHM, 2, sprint_with_any_counts);
    jobs_run(OVER_SHM, 3, sprint_with_any_counts);
}

static bool sprints(allfold_comm *comm, const char *algorithm, bool gathers) {
    int32_t in[4] = {1, 1, 1, 1}, out[8] = {0};
    allfold_call call = ALLFOLD_CALL_INIT;
    call.algorithm = algorithm;
    CHECK_OK(gathers ? allfold_allgather(comm, in, out, 4, ALLFOLD_I32, &call)
                     : allfold_allreduce(comm, in, out, 4, ALLFOLD_I32, ALLFOLD_SUM, &call));
    CHECK(out[3] == (gathers ? 1 : 2));
    return executor_of(comm)->shape->sprint != NULL;
}

/* Butterflies and circles list the lane that receives before the one that sends. */
static void list_sends_late(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    for (int gathers = 0; gathers < 2; gathers++) {
        CHECK(sprints(comm, "mesh", gathers) && sprints(comm, "ring", gathers));
        CHECK(!sprints(comm, "halving_doubling", gathers) && !sprints(comm, "circulant", gathers));
    }
    CHECK(sprints(comm, "mesh_two_shot", false));
}

TEST(no_sprint_waits_for_a_message_before_it_has_sent_what_it_could) {
    jobs_run(OVER_SHM, 2, list_sends_late);
}

static void expect_less_of_itself(allfold_comm *comm, int rank, int size) {
    (void)size;
    int32_t in[] = {1, 2, 3}, out[] = {0, 0, 0, 0, 0, -1};
    allfold_status status =
        allfold_gatherv(comm, in, 3, out, (size_t[]){3, 2}, NULL, ALLFOLD_I32, 1, NULL);
    if (rank == 0 && status == ALLFOLD_OK)
        status = allfold_barrier(comm, NULL);
    CHECK_STATUS(status, ALLFOLD_ERR_MISMATCH);
    CHECK_ERROR_HAS("rank 1 sends 3 x i32, and rank 1 expects 2 x i32");
    CHECK(out[5] == -1);
}

TEST(an_own_block_of_two_lengths_is_a_mismatch) {
    setenv("ALLFOLD_LOG_FILE", "/dev/null", 1);
    jobs_run(OVER_SHM, 2, expect_less_of_itself);
}

static void swap_far_blocks(allfold_comm *comm, int rank, int size) {
    (void)size;
    const size_t far = ((size_t)1 << 32) + 3, offsets[] = {far, 0};
    char *data = mmap(NULL, far + MIB, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        test_skip("there is no room for 4 GiB of addresses");
    for (size_t count = 1; count <= MIB; count *= KIB) {
        const size_t counts[] = {count, count};
        for (int peer = 0; peer < 2; peer++)
            memset(data + offsets[peer], 10 * rank + peer + 1, count);
        CHECK_OK(allfold_alltoallv(comm, data, counts, offsets, data, counts, offsets, ALLFOLD_U8,
                                   NULL));
        for (int peer = 0; peer < 2; peer++)
            for (size_t i = 0; i < count; i++)
                CHECK(data[offsets[peer] + i] == 10 * peer + rank + 1);
    }
    munmap(data, far + MIB);
}

TEST(blocks_may_lie_more_than_four_gigabytes_apart) {
    jobs_run(OVER_SHM, 2, swap_far_blocks);
    jobs_run(OVER_TCP, 2, swap_far_blocks);
}

/* From rank 2 to rank 0, which fills the output of rank 1 before its own. */
static allfold_status neighbour_first(allfold_plan *plan) {
    int rank = allfold_plan_rank(plan);
    bool mapped = allfold_plan_is_mapped(plan, 1, 0);
    allfold_form passed = mapped ? ALLFOLD_FORM_SIGNAL : ALLFOLD_FORM_INPUT;
    allfold_plan_step(plan, 0, 0, 1, rank == 1 ? passed : ALLFOLD_FORM_INPUT);
    if (rank == 2) {
        allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
        allfold_step_send(plan, 0, 0, ALLFOLD_FORM_INPUT);
    } else if (rank == 1) {
        allfold_step_receive(plan, 0, passed);
    } else {
        allfold_step_receive(plan, 2, ALLFOLD_FORM_INPUT);
        allfold_step_send(plan, 1, 0, passed);
        if (mapped)
            allfold_step_write(plan, 1, ALLFOLD_BUFFER_OUTPUT, 0);
    }
    if (rank != 1 || !mapped)
        allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, 0);
    return ALLFOLD_OK;
}

/* The root is late, so that rank 0 waits for its message. */
static void land_and_pass_on(allfold_comm *comm, int rank, int size) {
    (void)size;
    scene call = {ALLFOLD_BROADCAST,
                  ALLFOLD_U32,
                  .root = 2,
                  .count = 20000,
                  .algorithm = "neighbour_first",
                  .shared = {UINT32_MAX, UINT32_MAX}};
    for (; call.seed < 3; call.seed++) {
        stage_set(&the_stage, comm, &call);
        CHECK_OK(allfold_barrier(comm, NULL));
        if (rank == call.root)
            clock_sleep(20 * MILLISECOND);
        stage_check(&the_stage, stage_call(&the_stage));
    }
    stage_free(&the_stage);
}

TEST(a_message_from_the_network_reaches_a_mapped_output_that_is_listed_first) {
    CHECK_OK(allfold_algorithm_register("neighbour_first", neighbour_first, ALLFOLD_BROADCAST));
    jobs_run(OVER_BOTH, 3, land_and_pass_on);
}

/* Rank 0 keeps its input in scratch, and adds that of rank 1 to it there. */
static allfold_status widen_in_place(allfold_plan *plan) {
    int rank = allfold_plan_rank(plan);
    allfold_plan_step(plan, 0, 0, 1, ALLFOLD_FORM_INPUT);
    allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
    if (rank == 1) {
        allfold_step_send(plan, 0, 0, ALLFOLD_FORM_INPUT);
        return ALLFOLD_OK;
    }
    allfold_step_write(plan, 0, ALLFOLD_BUFFER_SCRATCH, 0);
    allfold_plan_step(plan, 0, 0, 1, ALLFOLD_FORM_PARTIAL);
    allfold_step_read(plan, 0, ALLFOLD_BUFFER_SCRATCH, 0, ALLFOLD_FORM_INPUT);
    allfold_step_receive(plan, 1, ALLFOLD_FORM_INPUT);
    allfold_step_write(plan, 0, ALLFOLD_BUFFER_SCRATCH, 0);
    allfold_plan_step(plan, 0, 0, 1, ALLFOLD_FORM_FINAL);
    allfold_step_read(plan, 0, ALLFOLD_BUFFER_SCRATCH, 0, ALLFOLD_FORM_PARTIAL);
    allfold_step_write(plan, 0, ALLFOLD_BUFFER_OUTPUT, 0);
    return ALLFOLD_OK;
}

static void reduce_narrow_numbers(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    stage_set(&the_stage, comm,
              &(scene){ALLFOLD_REDUCE, ALLFOLD_F16, .count = 1000, .algorithm = "widen"});
    CHECK_STATUS(stage_call(&the_stage), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("differ in width");
    stage_free(&the_stage);
}

TEST(a_step_that_would_widen_a_value_where_it_lies_is_refused) {
    CHECK_OK(allfold_algorithm_register("widen", widen_in_place, ALLFOLD_REDUCE));
    jobs_run(OVER_SHM, 2, reduce_narrow_numbers);
}
