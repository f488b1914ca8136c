/* Groups of calls on CUDA memory, and their requests. */
#include <pthread.h>

#include "parcels.h"
#include "pattern.h"
#include "startup_helpers.h"

enum { COUNT = 5000, LOCAL_RANKS = 3 };

static void *new_input(int rank, uint32_t seed) {
    void *words = buffer_new(PLAIN, COUNT * sizeof(uint32_t));
    pattern_write(words, COUNT, rank, seed);
    return words;
}

/* The parts have not been used, so the group has to set them all up. */
static void drive_all(allfold_comm **comms, const allfold_call *calls, uint32_t seed) {
    void *sums[LOCAL_RANKS];
    parcel in[LOCAL_RANKS];
    CHECK_OK(allfold_group_start());
    for (int rank = LOCAL_RANKS - 1; rank >= 0; rank--) {
        const allfold_call *call = calls ? &calls[rank] : NULL;
        parcel out = parcel_new(calls || TEST_SANITIZED ? 100001 : 7 * MIB, 0, seed + rank);
        in[rank] = parcel_new(out.bytes, 0, 0);
        sums[rank] = new_input(rank, seed);
        parcel_swap(comms[rank], out, (rank + 1) % LOCAL_RANKS, in[rank],
                    (rank + LOCAL_RANKS - 1) % LOCAL_RANKS, call);
        CHECK_OK(pattern_sum(comms[rank], sums[rank], sums[rank], COUNT, call));
    }
    CHECK_OK(allfold_group_end(NULL));
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        if (calls)
            stream_finish(calls[rank].stream);
        CHECK_OK(allfold_comm_status(comms[rank]));
        parcel_check(in[rank], seed + (rank + LOCAL_RANKS - 1) % LOCAL_RANKS);
        pattern_check(sums[rank], COUNT, LOCAL_RANKS, seed, 0);
    }
}

static void share_a_stream(allfold_comm **comms) {
    allfold_call call = call_on(stream_new());
    parcel out = parcel_new(8, 0, 1), in = parcel_new(8, 0, 0);
    CHECK_OK(allfold_group_start());
    CHECK_OK(parcel_recv(comms[0], in, 1, 0, &call));
    CHECK_OK(parcel_send(comms[1], out, 0, 0, &call));
    CHECK_STATUS(allfold_group_end(NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("give each rank its own");
    stream_finish(call.stream);
}

typedef struct copying {
    allfold_comm *from, *made;
} copying;

static void *copy_comm(void *argument) {
    copying *self = argument;
    CHECK_OK(allfold_comm_dup(self->from, &self->made));
    return NULL;
}

static void be_the_only_thread(int process) {
    (void)process;
    allfold_comm *whole[LOCAL_RANKS], *comms[LOCAL_RANKS];
    allfold_call calls[LOCAL_RANKS];
    copying copies[LOCAL_RANKS];
    pthread_t threads[LOCAL_RANKS];
    device_open();
    CHECK_OK(allfold_comm_create_local(NULL, (int[LOCAL_RANKS]){0}, LOCAL_RANKS, whole));
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        copies[rank].from = whole[rank];
        CHECK(pthread_create(&threads[rank], NULL, copy_comm, &copies[rank]) == 0);
    }
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        pthread_join(threads[rank], NULL);
        comms[rank] = copies[rank].made;
        calls[rank] = call_on(stream_new());
    }
    drive_all(comms, calls, 10);
    drive_all(comms, NULL, 20);
    for (int rank = 0; rank < LOCAL_RANKS; rank++)
        calls[rank].stream = NULL;
    drive_all(comms, calls, 30);
    share_a_stream(comms);
    for (int rank = 0; rank < LOCAL_RANKS; rank++) {
        allfold_comm_destroy(comms[rank]);
        allfold_comm_destroy(whole[rank]);
    }
}

TEST(one_thread_drives_all_ranks_from_their_first_call) {
    capture_log();
    setenv("ALLFOLD_TIMEOUT", device_is_emulated() ? "60s" : "10s", 1);
    ranks_run(1, be_the_only_thread);
}

/* On one stream, and with calls on host memory and a barrier between those on CUDA memory. */
static void use_in_opposite_orders(allfold_comm *comm, int rank, int size) {
    allfold_comm *comms[2] = {comm};
    allfold_call call = call_on(stream_new());
    parcel out = parcel_new(100000, 0, 1 + rank), in[2];
    void *sums[2];
    int32_t numbers[2] = {1, 2};
    CHECK_OK(allfold_comm_dup(comm, &comms[1]));
    CHECK_OK(allfold_group_start());
    for (int turn = 0; turn < 2; turn++) {
        int i = (turn + rank) % 2;
        in[i] = parcel_new(out.bytes, 0, 0);
        sums[i] = new_input(rank, (uint32_t)i);
        CHECK_OK(allfold_barrier(comms[i], &call));
        parcel_swap(comms[i], out, !rank, in[i], !rank, &call);
        CHECK_OK(pattern_sum(comms[i], sums[i], sums[i], COUNT, &call));
        CHECK_OK(allfold_allreduce(comms[i], &numbers[i], &numbers[i], 1, ALLFOLD_I32, ALLFOLD_SUM,
                                   NULL));
    }
    CHECK_OK(allfold_group_end(NULL));
    stream_finish(call.stream);
    for (int i = 0; i < 2; i++) {
        CHECK_OK(allfold_comm_status(comms[i]));
        CHECK(numbers[i] == size * (i + 1));
        parcel_check(in[i], 1 + !rank);
        pattern_check(sums[i], COUNT, size, (uint32_t)i, 0);
    }
    placed_meet();
    allfold_comm_destroy(comms[1]);
}

/* Rank 1 makes the same calls with no group, so the group's must reach the engine in order. */
static void group_on_one_rank(allfold_comm *comm, int rank, int size) {
    allfold_call call = call_on(stream_new());
    void *sum = new_input(rank, 1), *second = new_input(rank, 2);
    int32_t number = 3;
    if (rank == 0)
        CHECK_OK(allfold_group_start());
    CHECK_OK(allfold_barrier(comm, &call));
    CHECK_OK(pattern_sum(comm, sum, sum, COUNT, &call));
    CHECK_OK(allfold_allreduce(comm, &number, &number, 1, ALLFOLD_I32, ALLFOLD_SUM, NULL));
    CHECK_OK(pattern_sum(comm, second, second, COUNT, &call));
    if (rank == 0)
        CHECK_OK(allfold_group_end(NULL));
    CHECK_OK(allfold_comm_sync(comm));
    CHECK(number == 3 * size);
    pattern_check(sum, COUNT, size, 1, 0);
    pattern_check(second, COUNT, size, 2, 0);
    pattern_round(comm, sum, sum, COUNT, 3);
}

static void follow(cuda_stream later, cuda_stream earlier) {
    cuda_event event = NULL;
    CHECK_CUDA(cuda.event_create(&event, CUDA_EVENT_UNTIMED));
    CHECK_CUDA(cuda.event_record(event, earlier, 0));
    CHECK_CUDA(cuda.stream_wait_event(later, event, 0));
    CHECK_CUDA(cuda.event_destroy(event));
}

/* The send's stream adds 1 before it, and the receive's adds 10 after it. */
static void swap_on_two_streams(allfold_comm *comm, void *out, void *in,
                                const allfold_call *calls) {
    int peer = !allfold_comm_rank(comm);
    stream_add(calls[0].stream, out, COUNT, 1);
    CHECK_OK(allfold_group_start());
    for (int i = 0; i < 2; i++)
        CHECK_OK(i == peer ? allfold_send(comm, out, COUNT, ALLFOLD_U32, peer, 0, &calls[0])
                           : allfold_recv(comm, in, COUNT, ALLFOLD_U32, peer, 0, &calls[1]));
    CHECK_OK(allfold_group_end(NULL));
    stream_add(calls[1].stream, in, COUNT, 10);
}

static void name_two_streams(allfold_comm *comm, int rank, int size) {
    allfold_call calls[2] = {call_on(stream_new()), call_on(stream_new())};
    void *out = new_input(0, (uint32_t)rank), *in = new_input(0, 9);
    parcel_greet(comm, size - 1 - rank);
    stream_hold(calls[0].stream);
    swap_on_two_streams(comm, out, in, calls);
    clock_sleep(20 * MILLISECOND);
    stream_let_go();
    stream_finish(calls[1].stream);
    pattern_check(in, COUNT, 1, !rank, 11);

    replay_begin(calls[0].stream);
    CHECK_OK(allfold_group_start());
    CHECK_OK(allfold_send(comm, NULL, 0, ALLFOLD_U8, rank, 0, &calls[0]));
    CHECK_OK(allfold_recv(comm, NULL, 0, ALLFOLD_U8, rank, 0, &calls[0]));
    CHECK_STATUS(allfold_recv(comm, in, COUNT, ALLFOLD_U32, !rank, 0, &calls[1]),
                 ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_group_end(NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("in one capture, or in none");
    follow(calls[1].stream, calls[0].stream);
    swap_on_two_streams(comm, out, in, calls);
    follow(calls[0].stream, calls[1].stream);
    replay graph = replay_end(calls[0].stream);
    for (uint32_t round = 1; round <= 2; round++) {
        replay_launch(graph, calls[0].stream);
        CHECK_OK(allfold_comm_sync(comm));
        stream_finish(calls[0].stream);
        pattern_check(in, COUNT, 1, !rank, 11 + round);
    }
    placed_meet();
    replay_delete(graph);
}

TEST(a_group_orders_communicators_and_joins_streams) {
    for (int i = 0; i < 2; i++) {
        gpu_placement where = i ? ON_THREADS : ON_CREW;
        placements_add((placed_job){where, 2, .body = use_in_opposite_orders});
        placements_add((placed_job){where, 2, .body = group_on_one_rank});
        placements_add((placed_job){where, 2, .body = name_two_streams});
    }
    placements_run();
}

static void ask_for_requests(allfold_comm *comm, int rank, int size) {
    allfold_request *own = NULL, *whole = NULL;
    allfold_call with_own = ALLFOLD_CALL_INIT, with_whole = ALLFOLD_CALL_INIT;
    parcel out = parcel_new(100000, 0, 1 + rank), in = parcel_new(out.bytes, 0, 0);
    void *sum = new_input(rank, 2);
    int done = 1;
    with_own.request = &own;
    with_whole.request = &whole;
    CHECK_OK(allfold_group_start());
    CHECK_OK(parcel_recv(comm, in, !rank, 0, &with_own));
    CHECK_OK(allfold_request_test(own, &done));
    CHECK(!done);
    CHECK_OK(parcel_send(comm, out, !rank, 0, NULL));
    CHECK_OK(pattern_sum(comm, sum, sum, COUNT, NULL));
    CHECK_OK(allfold_group_end(&with_whole));
    CHECK_OK(allfold_request_wait(whole));
    pattern_check(sum, COUNT, size, 2, 0);
    CHECK_OK(allfold_request_wait(own));
    parcel_check(in, 1 + !rank);

    /* A wait cannot be for the end of the group. */
    pattern_write(sum, COUNT, rank, 3);
    CHECK_OK(allfold_group_start());
    CHECK_OK(pattern_sum(comm, sum, sum, COUNT, &with_own));
    CHECK_OK(allfold_request_wait(own));
    pattern_check(sum, COUNT, size, 3, 0);
    CHECK_OK(allfold_group_end(NULL));
}

/* The copy fails between the call and the end of the group, and is destroyed before the waits. */
static void fail_one_of_two(allfold_comm *comm, int rank, int size) {
    allfold_comm *copy = NULL;
    allfold_request *good = NULL, *bad = NULL;
    allfold_call with_good = ALLFOLD_CALL_INIT, with_bad = call_on(stream_new());
    parcel out = parcel_new(1000, 0, 1 + rank), in = parcel_new(out.bytes, 0, 0);
    with_good.request = &good;
    with_bad.request = &bad;
    CHECK_OK(allfold_comm_dup(comm, &copy));
    CHECK_OK(rank == 0 ? parcel_send(copy, out, 1, 0, &with_good)
                       : parcel_recv(copy, in, 0, 0, &with_good));
    CHECK_OK(allfold_comm_sync(copy));
    CHECK_OK(parcel_recv(copy, in, !rank, 0, &with_bad));
    CHECK_OK(allfold_group_start());
    CHECK_OK(parcel_send(copy, out, !rank, 0, NULL));
    parcel_swap(comm, out, size - 1 - rank, in, size - 1 - rank, NULL);
    placed_meet();
    allfold_comm_abort(copy);
    CHECK_STATUS(allfold_group_end(NULL), ALLFOLD_ERR_ABORTED);
    CHECK_OK(allfold_comm_status(comm));
    parcel_check(in, 1 + !rank);
    placed_meet();
    allfold_comm_destroy(copy);
    CHECK_OK(allfold_request_wait(good));
    CHECK_STATUS(allfold_request_wait(bad), ALLFOLD_ERR_ABORTED);
}

TEST(each_request_of_a_group_keeps_its_own_outcome) {
    for (int i = 0; i < 2; i++) {
        placements_add((placed_job){i ? ON_THREADS : ON_CREW, 2, .body = ask_for_requests});
        placements_add((placed_job){i ? ON_THREADS : ON_CREW, 2, .body = fail_one_of_two});
    }
    placements_run();
}
