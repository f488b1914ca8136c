/* CUDA memory on split communicators, on several at once, and in groups with host calls. */
#include "base/util.h"
#include "pattern.h"
#include "placements.h"

enum { COUNT = 100003 };

/* Keys are reversed, so a follower of the parent leads its half. The halves run at once. */
static void sum_on_parts(allfold_comm *comm, int rank, int size) {
    (void)size;
    allfold_comm *half = NULL;
    char *shared = buffer_new(SHARED, 4 * COUNT), *plain = buffer_new(PLAIN, 4 * COUNT);
    CHECK_OK(allfold_comm_split(comm, rank % 2, -rank, &half));
    for (int round = 0; round < 2; round++) {
        char *send = round ? plain : shared;
        pattern_round(half, send, shared, COUNT, 1 + (uint32_t)rank % 2);
        placed_meet();
        pattern_round(comm, send, shared, COUNT, 3);
    }
    allfold_comm_destroy(half);
    pattern_round(comm, shared, shared, COUNT, 4);
}

TEST(parts_and_their_parent_take_turns_on_the_same_buffers) {
    placements_add((placed_job){ON_CREW, 4, .body = sum_on_parts});
    placements_add((placed_job){ON_THREADS, 4, .body = sum_on_parts});
    placements_add((placed_job){ON_HOST_CREWS, 3, .body = sum_on_parts});
    placements_add((placed_job){ON_GPU_CREWS, 4, .body = sum_on_parts});
    placements_run_or_sample();
}

/* Each rank begins with the communicator that the other leads. The messages are large enough for
 * all the blocks that a call may take, and the variant is how many communicators are set up. */
static void cross_communicators(allfold_comm *comm, int rank, int size) {
    const size_t count = device_scaled(4 * MIB, 256 * KIB);
    allfold_comm *comms[2] = {comm};
    allfold_call calls[] = {call_on(stream_new()), call_on(stream_new())};
    char *buffers[] = {buffer_new(SHARED, 4 * count), buffer_new(SHARED, 4 * count)};
    CHECK_OK(allfold_comm_split(comm, 0, -rank, &comms[1]));
    for (int i = 0; i < 2; i++) {
        if (i < placed()->variant)
            pattern_round(comms[i], buffers[i], buffers[i], COUNT, 0);
        pattern_write(buffers[i], count, rank, i + 1);
    }
    placed_meet();
    for (int i = 0; i < 2; i++) {
        int which = i ^ rank ^ 1;
        CHECK_OK(pattern_sum(comms[which], buffers[which], buffers[which], count, &calls[which]));
    }
    for (int i = 0; i < 2; i++) {
        CHECK_OK(allfold_comm_sync(comms[i]));
        pattern_check(buffers[i], count, size, i + 1, 0);
    }
    allfold_comm_destroy(comms[1]);
}

TEST(two_communicators_run_in_opposite_orders) {
    placements_add((placed_job){ON_CREW, 2, cross_communicators, .variant = 2});
    placements_add((placed_job){ON_CREW, 2, cross_communicators, .variant = 1});
    placements_add((placed_job){ON_THREADS, 2, cross_communicators, .variant = 2});
    placements_add((placed_job){ON_STATIONS, 2, cross_communicators, .variant = 2});
    placements_add((placed_job){ON_GPUS, 2, cross_communicators, .variant = 2});
    placements_run_or_sample();
}

static void sum_in_a_group(allfold_comm *comm, int rank, int size) {
    char *first = buffer_new(SHARED, 4 * COUNT), *second = buffer_new(PLAIN, 4 * COUNT);
    int told = -1, previous = (rank + size - 1) % size;
    pattern_write(first, COUNT, rank, 4);
    pattern_write(second, COUNT, rank, 5);
    CHECK_OK(allfold_group_start());
    CHECK_OK(pattern_sum(comm, first, first, COUNT, NULL));
    CHECK_OK(allfold_recv(comm, &told, 1, ALLFOLD_I32, previous, 0, NULL));
    CHECK_OK(pattern_sum(comm, second, second, COUNT, NULL));
    CHECK_OK(allfold_send(comm, &rank, 1, ALLFOLD_I32, (rank + 1) % size, 0, NULL));
    CHECK_OK(allfold_group_end(NULL));
    CHECK(told == previous);
    pattern_check(first, COUNT, size, 4, 0);
    pattern_check(second, COUNT, size, 5, 0);
}

TEST(the_end_of_a_group_waits_for_its_calls_on_the_device) {
    placements_add((placed_job){ON_CREW, 2, .body = sum_in_a_group});
    placements_add((placed_job){ON_THREADS, 3, .body = sum_in_a_group});
    placements_run_or_sample();
}
