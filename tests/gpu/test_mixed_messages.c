/* Sends and receives between rank 0, which passes CUDA memory, and rank 1, which passes host
 * memory.
 */
#include "parcels.h"

static parcel parcel_of(int rank, buffer_kind kind, size_t bytes, uint64_t seed) {
    parcel made = {buffer_new(rank == 1 ? PINNED : kind, bytes + 2 * GUARD_BYTES) + GUARD_BYTES,
                   bytes};
    parcel_write(made, seed);
    return made;
}

static allfold_call call_of(int rank) {
    allfold_call on_host = ALLFOLD_CALL_INIT;
    on_host.memory = ALLFOLD_HOST;
    return rank == 1 ? on_host : call_on(stream_new());
}

static allfold_status pass(allfold_comm *comm, int from, parcel own, int tag,
                           const allfold_call *call) {
    int rank = allfold_comm_rank(comm);
    return (rank == from ? parcel_send : parcel_recv)(comm, own, !rank, tag, call);
}

/* The variant is the rank that sends first. All are queued before any is checked. */
static void take_turns(allfold_comm *comm, int rank, int size) {
    static const size_t sizes[] = {9, 0, 70001, 1, 20000, 900001, 400000, 3};
    static const buffer_kind kinds[] = {PLAIN, POOLED, PINNED};
    allfold_call call = call_of(rank);
    parcel all[COUNT_OF(sizes)];
    (void)size;
    for (int i = 0; i < (int)COUNT_OF(all); i++)
        all[i] = parcel_of(rank, kinds[i % 3], sizes[i],
                           rank == (placed()->variant + i) % 2 ? 1U + i : 0);
    for (int i = 0; i < (int)COUNT_OF(all); i++)
        CHECK_OK(pass(comm, (placed()->variant + i) % 2, all[i], i, &call));
    CHECK_OK(allfold_comm_sync(comm));
    for (size_t i = 0; i < COUNT_OF(all); i++)
        parcel_check(all[i], 1 + i);
}

/* A collective on host memory overtakes a message whose stream is held. */
static void hold_a_message(allfold_comm *comm, int rank, int size) {
    allfold_call call = call_of(rank);
    parcel own = parcel_of(rank, PLAIN, 5000, 0);
    (void)size;
    CHECK_OK(pass(comm, 0, own, 0, &call));
    CHECK_OK(allfold_comm_sync(comm));
    if (rank == 0) {
        stream_hold(call.stream);
        CHECK_OK(pass(comm, 0, own, 0, &call));
        parcel_write(own, 7);
    }
    CHECK_OK(allfold_barrier(comm, NULL));
    if (rank == 0)
        stream_let_go();
    else
        CHECK_OK(pass(comm, 0, own, 0, &call));
    CHECK_OK(allfold_comm_sync(comm));
    parcel_check(own, 7);
}

/* Once a pair goes through the host, either end may pass either kind. */
static void move_to_the_device(allfold_comm *comm, int rank, int size) {
    allfold_call call = call_of(rank), on_stream = call_of(0);
    parcel first = parcel_of(rank, PLAIN, 100, rank ? 1 : 0);
    parcel second = parcel_of(0, PLAIN, 100000, rank ? 0 : 2);
    (void)size;
    CHECK_OK(pass(comm, 1, first, 0, &call));
    CHECK_OK(pass(comm, 0, second, 0, &on_stream));
    CHECK_OK(allfold_comm_sync(comm));
    parcel_check(first, 1);
    parcel_check(second, 2);
}

static void fail_a_receive(allfold_comm *comm, int rank, int size) {
    allfold_call call = call_of(rank);
    parcel own = parcel_of(rank, PLAIN, 100, 1);
    bool aborts = placed()->variant;
    (void)size;
    CHECK_OK(pass(comm, 1, own, 0, &call));
    CHECK_OK(allfold_comm_sync(comm));
    for (int i = 0; i < 3 && rank == 0; i++)
        CHECK_OK(pass(comm, 1, own, 0, &call));
    placed_meet();
    if (rank == 1 && aborts) {
        allfold_comm_abort(comm);
    } else if (rank == 1) {
        CHECK_OK(pass(comm, 1, (parcel){own.data, 99}, 0, &call));
    } else {
        stream_finish(call.stream);
        CHECK_STATUS(allfold_comm_status(comm),
                     aborts ? ALLFOLD_ERR_ABORTED : ALLFOLD_ERR_MISMATCH);
        CHECK_ERROR_HAS(aborts ? "rank 1 (" : "which sent 99 x u8");
        CHECK(allfold_comm_sync(comm) != ALLFOLD_OK);
    }
    placed_meet();
}

TEST(messages_pass_between_host_and_cuda_memory_until_a_fault) {
    setenv("ALLFOLD_LOG_FILE", "/dev/null", 0);
    for (int variant = 0; variant < 2; variant++) {
        placements_add((placed_job){ON_CREW, 2, take_turns, .variant = variant});
        placements_add((placed_job){ON_HOSTS, 2, take_turns, .variant = variant});
        placements_add((placed_job){ON_CREW, 2, fail_a_receive, .variant = variant});
    }
    placements_add((placed_job){ON_CREW, 2, .body = hold_a_message});
    placements_add((placed_job){ON_CREW, 2, .body = move_to_the_device});
    placements_run();
}
