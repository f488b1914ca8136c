/* Every collective and algorithm is right on CUDA memory, wherever the ranks are. placements.h and
 * rehearsal.h tell how to run a slice, or more calls. A job's variant is its number of calls. */
#include <stdlib.h>

#include "algorithms/table.h"
#include "base/util.h"
#include "rehearsal.h"

enum { SIZE_CLASSES = 8 };

static size_t tiles_bytes(void) {
    return device_scaled(6 * MIB, TEST_SANITIZED ? 200 * KIB : 640 * KIB);
}

/* Odd counts leave blocks unaligned, and round ones fill packets and tiles to the brim. */
static size_t draw_count(const scene *call, int size_class, uint64_t *state) {
    int size = placed()->size;
    uint64_t bits = test_random(state);
    switch (size_class % SIZE_CLASSES) {
    case 0:
        return bits % 2;
    case 1:
        return jobs_count(call, size, 8 * KIB + bits % (88 * KIB));
    case 2:
        return 2 + bits % 15;
    case 3:
        return jobs_count(call, size, tiles_bytes() / 4 + bits % (tiles_bytes() / 4 * 3));
    case 4:
        return 17 + bits % 1000;
    case 5:
        return (4 * KIB << bits % 5) / allfold_dtype_size(call->dtype) + (bits >> 8) % 3 - 1;
    case 6:
        return (size_t)16 << bits % 6;
    default:
        return jobs_count(call, size, tiles_bytes() / 2) & ~(size_t)255;
    }
}

static void add_call(rehearsal *all, int collective, const char *algorithm, int size_class,
                     uint64_t state) {
    scene call = {.collective = collective, .algorithm = algorithm};
    rehearsal_vary(&call, &state);
    call.count = draw_count(&call, size_class, &state);
    rehearsal_add(all, call);
}

static void add_job(gpu_placement where, int size, rank_function body, size_t calls,
                    const char *option) {
    placements_add((placed_job){where, size, body, option, .variant = (int)calls});
}

/* ---- The library's choice ---- */

/* Each round has every collective, and eight rounds have each at every class of size. */
static void every_collective(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    rehearsal *all = rehearsal_open(comm, 2 * tiles_bytes());
    int turn = (int)(rehearsal_seed(0) % SIZE_CLASSES);
    for (int i = 0; i < rehearsal_effort(placed()->variant); i++) {
        int collective = (i + 1) % COLLECTIVE_COUNT;
        add_call(all, collective, NULL, turn + collective + i / COLLECTIVE_COUNT,
                 rehearsal_seed(i));
    }
    rehearsal_close(all);
    if (size > 1 && !getenv("MATRIX_COLLECTIVE") && !getenv("MATRIX_ALGORITHM"))
        placed_check_paths(comm);
}

static void add_collectives(gpu_placement where, int size, const char *option) {
    size_t rounds = placement_is_slow(where) ? 1 : device_scaled(option ? 2 : 4, 1);
    add_job(where, size, every_collective, rounds * COLLECTIVE_COUNT, option);
}

TEST(every_collective_is_right_on_one_gpu) {
    add_collectives(ON_THREADS, 1, NULL);
    for (gpu_placement where = 0; where < ON_STATIONS; where++)
        add_collectives(where, where == ON_CREW_VMM ? 2 : 3, NULL);
    add_collectives(ON_THREADS, 2, NULL);
    add_collectives(ON_THREADS, 8, NULL);
    add_collectives(ON_CREW, 2, "gpu_blocks=1");
    add_collectives(ON_THREADS, 4, "gpu_blocks=3");
    placements_run_or_sample();
}

TEST(every_collective_is_right_between_stations_and_hosts) {
    for (gpu_placement where = ON_STATIONS; where < ON_GPUS; where++)
        add_collectives(where, where == ON_HOST_CREWS ? 3 : 2, NULL);
    add_collectives(ON_HOSTS, 3, "gpu_blocks=3");
    placements_run_or_sample();
}

TEST(every_collective_is_right_on_several_gpus) {
    int gpus = device_ask_for((int)device_scaled(8, 3));
    for (gpu_placement where = ON_GPUS; where < PLACEMENT_COUNT; where++)
        add_collectives(where, where == ON_GPU_CREWS ? 5 : gpus, NULL);
    placements_run_or_sample();
}

/* ---- Algorithms ---- */

/* The last rank adds up in scratch, and publishes the sum from another lane. */
static allfold_status gather_at_last(allfold_plan *plan) {
    enum { UP, DOWN };
    int rank = allfold_plan_rank(plan), last = allfold_plan_size(plan) - 1;
    if (rank != last) {
        allfold_plan_step(plan, UP, 0, 1, ALLFOLD_FORM_INPUT);
        allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
        allfold_step_send(plan, last, UP, ALLFOLD_FORM_INPUT);
        allfold_plan_step(plan, DOWN, 0, 1, ALLFOLD_FORM_FINAL);
        allfold_step_collect(plan, last, ALLFOLD_FORM_FINAL);
    } else {
        int sum = allfold_plan_step(plan, UP, 0, 1, ALLFOLD_FORM_PARTIAL);
        for (int peer = 0; peer < last; peer++)
            allfold_step_receive(plan, peer, ALLFOLD_FORM_INPUT);
        allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
        allfold_step_write(plan, rank, ALLFOLD_BUFFER_SCRATCH, 0);
        allfold_plan_step(plan, DOWN, 0, 1, ALLFOLD_FORM_FINAL);
        allfold_step_after(plan, sum);
        allfold_step_read(plan, rank, ALLFOLD_BUFFER_SCRATCH, 0, ALLFOLD_FORM_PARTIAL);
        allfold_step_publish(plan, DOWN, ALLFOLD_FORM_FINAL);
    }
    allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, 0);
    return ALLFOLD_OK;
}

/* A job takes its calls from all pairs of algorithm and collective, by a stride that is prime. */
static void every_algorithm(allfold_comm *comm, int rank, int size) {
    enum { PAIRS = ALGORITHM_COUNT * COLLECTIVE_COUNT, STRIDE = 37 };
    (void)rank, (void)size;
    rehearsal *all = rehearsal_open(comm, 2 * tiles_bytes());
    for (int i = 0; i < 4; i++)
        add_call(all, i ? ALLFOLD_ALLREDUCE : ALLFOLD_BARRIER, "users", i, rehearsal_seed(i));
    uint64_t pair = rehearsal_seed(0) % PAIRS;
    for (int i = 0; i < rehearsal_effort(placed()->variant); pair = (pair + STRIDE) % PAIRS) {
        const algorithm_row *row = algorithm_rows[pair / COLLECTIVE_COUNT];
        int collective = (int)(pair % COLLECTIVE_COUNT);
        if (row == algorithm_rows[ALGORITHM_AUTO] || !algorithm_serves(row, collective, false))
            continue;
        add_call(all, collective, row->name, i, rehearsal_seed(i));
        i++;
    }
    rehearsal_close(all);
}

TEST(every_algorithm_is_right) {
    size_t pairs = 0;
    for (int id = ALGORITHM_AUTO + 1; id < ALGORITHM_COUNT; id++)
        for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
            pairs += algorithm_serves(algorithm_rows[id], collective, false);
    size_t some = device_scaled(pairs, 16), few = 12;
    CHECK_OK(allfold_algorithm_register("users", gather_at_last, ALLFOLD_ALLREDUCE));
    CHECK_OK(allfold_algorithm_register("users", gather_at_last, ALLFOLD_BARRIER));
    add_job(ON_THREADS, 3, every_algorithm, pairs, NULL);
    add_job(ON_CREW, 5, every_algorithm, some, NULL);
    add_job(ON_THREADS, 7, every_algorithm, some, "gpu_blocks=3");
    add_job(ON_THREADS_STAGED, 4, every_algorithm, some, "gpu_blocks=1");
    add_job(ON_HOST_CREWS, 4, every_algorithm, few, NULL);
    add_job(ON_GPUS, MAX(device_ask_for(4), 2), every_algorithm, some, NULL);
    add_job(ON_GPU_CREWS, 4, every_algorithm, some, NULL);
    placements_run_or_sample();
}

/* ---- Large messages ---- */

/* They exceed a follower's staging, and an inbox. Variable blocks are about half as long. */
static void exceed_staging(allfold_comm *comm, int rank, int size) {
    static const allfold_collective tried[] = {
        ALLFOLD_ALLREDUCE, ALLFOLD_ALLTOALLV,      ALLFOLD_ALLGATHERV, ALLFOLD_REDUCE_SCATTERV,
        ALLFOLD_BROADCAST, ALLFOLD_REDUCE_SCATTER, ALLFOLD_GATHERV,    ALLFOLD_ALLTOALL,
        ALLFOLD_SCATTERV,  ALLFOLD_ALLGATHER,      ALLFOLD_EXSCAN,     ALLFOLD_REDUCE};
    (void)rank;
    size_t bytes = placed()->where == ON_CREW_STAGED ? 9 * MIB : 33 * MIB;
    rehearsal *all = rehearsal_open(comm, 2 * bytes);
    for (int i = 0; i < rehearsal_effort(placed()->variant); i++) {
        uint64_t state = rehearsal_seed(i);
        scene call = {.collective = tried[i % COUNT_OF(tried)]};
        rehearsal_vary(&call, &state);
        if (call.dtype != ALLFOLD_BF16)
            call.dtype = ALLFOLD_U64, call.op = ALLFOLD_SUM;
        call.count =
            jobs_count(&call, size, (call.collective >= ALLFOLD_ALLGATHERV ? 2 : 1) * bytes);
        call.shared[i % 2] &= ~2U; /* rank 1 stages at least one buffer */
        rehearsal_add(all, call);
    }
    rehearsal_close(all);
}

TEST(messages_beyond_the_staging_memory_are_right) {
    add_job(ON_CREW_STAGED, 3, exceed_staging, device_scaled(12, TEST_SANITIZED ? 1 : 4), NULL);
    add_job(ON_CREW, 2, exceed_staging, device_scaled(6, 1), NULL);
    if (!device_is_emulated()) {
        add_job(ON_THREADS, 2, exceed_staging, 2, NULL);
        add_job(ON_HOST_CREWS, 3, exceed_staging, 2, NULL);
        add_job(ON_GPUS, 2, exceed_staging, 6, NULL);
        add_job(ON_GPU_CREWS, 3, exceed_staging, 6, NULL);
    }
    placements_run_or_sample();
}

/* ---- Sequences ---- */

/* Each run carves up the inboxes anew, while slower ranks are still in the one before. */
static void run_a_sequence(allfold_comm *comm, int rank, int size) {
    (void)rank, (void)size;
    rehearsal *all = rehearsal_open(comm, 4 * tiles_bytes());
    all->dawdles = true;
    for (int i = 0; i < rehearsal_effort(placed()->variant); i++) {
        uint64_t state = rehearsal_seed(i);
        int collective = (int)(test_random(&state) % COLLECTIVE_COUNT);
        const algorithm_row *row = algorithm_rows[test_random(&state) % ALGORITHM_COUNT];
        int size_class = (int)(test_random(&state) % SIZE_CLASSES);
        if (size_class % 4 == 3 && test_random(&state) % 4)
            size_class--;
        add_call(all, collective, algorithm_serves(row, collective, false) ? row->name : NULL,
                 size_class, state);
    }
    rehearsal_close(all);
}

TEST(long_sequences_are_right_when_ranks_lag) {
    size_t calls = device_scaled(500, 50);
    add_job(ON_THREADS, 4, run_a_sequence, 2 * calls, NULL);
    add_job(ON_THREADS_STAGED, 3, run_a_sequence, calls, NULL);
    add_job(ON_CREW, 3, run_a_sequence, calls, NULL);
    add_job(ON_HOST_CREWS, 3, run_a_sequence, 30, NULL);
    add_job(ON_GPUS, MAX(device_ask_for(3), 2), run_a_sequence, calls, NULL);
    add_job(ON_GPU_CREWS, 3, run_a_sequence, calls, NULL);
    placements_run_or_sample();
}
