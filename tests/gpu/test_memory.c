/* Allocated and registered buffers are used where they lie, and may be given back at any time. */
#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "pattern.h"
#include "placements.h"
#include "segment.h"
#include "support/ranks.h"

enum { COUNT = 1000, BYTES = 4 * COUNT };

static cuda_result (*real_copy)(cuda_address, cuda_address, size_t, cuda_stream);
static _Thread_local int copies;

static cuda_result count_copy(cuda_address to, cuda_address from, size_t bytes,
                              cuda_stream stream) {
    copies++;
    return real_copy(to, from, bytes, stream);
}

/* Does a round, and tells whether this rank queued a copy for it. */
static bool is_copied(allfold_comm *comm, char *buffer, size_t count) {
    static uint32_t seed;
    if (!real_copy) {
        real_copy = cuda.stream_copy;
        cuda.stream_copy = count_copy;
    }
    pattern_write(buffer, count, allfold_comm_rank(comm), ++seed);
    copies = 0;
    CHECK_OK(pattern_sum(comm, buffer, buffer, count, NULL));
    bool any = copies > 0;
    pattern_check(buffer, count, allfold_comm_size(comm), seed, 0);
    return any;
}

/* On a loaded machine the first calls may come before the mapping. */
static void check_mapped(allfold_comm *comm, char *buffer, size_t count, const char *what) {
    int any = 1;
    for (int64_t end = clock_now() + 5 * SECOND; any;) {
        CHECK_THAT(clock_now() < end, "%s stays staged", what);
        any = is_copied(comm, buffer, count);
        CHECK_OK(allfold_allreduce(comm, &any, &any, 1, ALLFOLD_I32, ALLFOLD_MAX, NULL));
    }
}

static void check_staged(allfold_comm *comm, char *buffer) {
    CHECK(is_copied(comm, buffer, COUNT) == (allfold_comm_rank(comm) > 0));
}

enum { BOTH_WAYS, ONLY_VMM, ONLY_IPC };

static const char *const transports[] = {"transports=^rdma", "transports=^cuda_ipc",
                                         "transports=^cuda_vmm"};

/* allfold_alloc goes by the environment. */
static int take_ways(void) {
    setenv("ALLFOLD_TRANSPORTS", strchr(placed()->setting, '^'), 1);
    return placed()->variant;
}

static void add_job(gpu_placement where, int size, rank_function body, int ways) {
    placements_add((placed_job){where, size, body, transports[ways], .variant = ways});
}

static void add_every_way(int size, rank_function body) {
    for (int ways = BOTH_WAYS; ways <= ONLY_IPC; ways++)
        add_job(ON_CREW, size, body, ways);
}

/* ---- What is mapped ---- */

static void use_allocated(allfold_comm *comm, int rank, int size) {
    (void)size;
    take_ways();
    for (int i = 0; i < 3; i++)
        check_mapped(comm, buffer_new(SHARED, BYTES + 64) + 4L * rank, COUNT, "allfold_alloc's");
}

static void use_registered(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *part = buffer_new(PLAIN, 4L * BYTES) + BYTES + 16L * rank;
    check_staged(comm, part);
    CHECK_OK(allfold_register(part, BYTES));
    CHECK_OK(allfold_register(part - 16, BYTES + 32));
    check_mapped(comm, part, COUNT, "a registered part");
    check_staged(comm, part + 32);
    CHECK_OK(allfold_deregister(part));
    check_mapped(comm, part, COUNT, "a part that is still registered");
    CHECK_OK(allfold_deregister(part - 16));
    check_staged(comm, part);
    for (buffer_kind kind = POOLED; kind <= MANAGED; kind++) {
        char *other = buffer_new(kind, BYTES);
        CHECK_OK(allfold_register(other, BYTES));
        check_staged(comm, other);
        CHECK_OK(allfold_deregister(other));
    }
}

static void use_a_segment(allfold_comm *comm, int rank, int size) {
    (void)size;
    char *segment = segment_reserve(2), *across = segment + PIECE - 64L * (rank + 1);
    for (size_t i = 0; i < 2; i++) {
        segment_map(segment + i * PIECE, true);
        CHECK_OK(allfold_register(segment + i * PIECE, PIECE));
    }
    check_mapped(comm, across, COUNT, "a segment");
    segment_unmap(segment + PIECE);
    segment_map(segment + PIECE, true);
    check_mapped(comm, across, COUNT, "a segment that was mapped anew");
    for (size_t i = 0; i < 2; i++) {
        CHECK_OK(allfold_deregister(segment + i * PIECE));
        segment_unmap(segment + i * PIECE);
    }
}

TEST(allocated_and_registered_buffers_are_never_copied) {
    add_every_way(3, use_allocated);
    add_job(ON_CREW, 3, use_registered, BOTH_WAYS);
    add_job(ON_CREW, 3, use_a_segment, BOTH_WAYS);
    placements_run();
}

/* ---- Giving back ---- */

/* The larger size is past the protocol for small messages, which maps nothing. */
static void reuse_addresses(allfold_comm *comm, int rank, int size) {
    (void)size;
    static const buffer_kind kinds[] = {SHARED, PLAIN, REGISTERED, SEGMENTED_REGISTERED};
    uint64_t seed = (uint64_t)rank << 32;
    take_ways();
    for (uint32_t i = 0; i < device_scaled(40, TEST_SANITIZED ? 4 : 10); i++) {
        buffer_kind kind = kinds[test_random(&seed) % COUNT_OF(kinds)];
        size_t count = i % 2 ? COUNT : device_scaled(MIB, 64 * KIB);
        char *buffer = buffer_new(kind, 4 * count);
        pattern_round(comm, buffer, buffer, count, i);
        buffer_delete(kind, buffer);
    }
}

TEST(a_reused_address_is_a_new_buffer) {
    add_every_way(3, reuse_addresses);
    add_job(ON_STATIONS, 2, reuse_addresses, BOTH_WAYS);
    add_job(ON_GPUS, 2, reuse_addresses, BOTH_WAYS);
    placements_run();
}

static void free_under_a_call(allfold_comm *comm, int rank, int size) {
    take_ways();
    char *send = buffer_new(SHARED, BYTES), *recv = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    pattern_round(comm, send, recv, COUNT, 0);
    pattern_write(send, COUNT, rank, 1);
    ranks_await(0, size - 1 - rank);
    CHECK_OK(pattern_sum(comm, send, recv, COUNT, &call));
    buffer_delete(SHARED, send);
    pattern_write(buffer_new(SHARED, BYTES), COUNT, rank, 2);
    ranks_board->words[0]++;
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(recv, COUNT, size, 1, 0);
}

static void free_beside_held_leader(allfold_comm *comm, int rank, int size) {
    take_ways();
    char *gone = buffer_new(SHARED, BYTES), *kept = buffer_new(SHARED, BYTES);
    allfold_call call = call_on(stream_new());
    pattern_round(comm, gone, kept, COUNT, 0);
    pattern_write(kept, COUNT, rank, 1);
    if (rank == 0)
        stream_hold(call.stream);
    placed_meet();
    if (rank == 1)
        buffer_delete(SHARED, gone);
    placed_meet();
    CHECK_OK(pattern_sum(comm, kept, kept, COUNT, &call));
    stream_let_go();
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(kept, COUNT, size, 1, 0);
}

/* The leader's kernel waits for the very call that the follower makes with its new buffer. */
static void deregister_while_the_leader_waits(allfold_comm *comm, int rank, int size) {
    buffer_kind kind = take_ways() == ONLY_VMM ? SEGMENTED_REGISTERED : REGISTERED;
    char *buffer = buffer_new(kind, 4 * MIB);
    allfold_call call = call_on(stream_new());
    check_mapped(comm, buffer, COUNT, "the old buffer");
    if (rank == 1) {
        ranks_await(0, 1);
        buffer_delete(kind, buffer);
        buffer = buffer_new(kind, 4 * MIB);
    }
    pattern_write(buffer, COUNT, rank, 1);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    ranks_board->words[0]++;
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(buffer, COUNT, size, 1, 0);
    check_mapped(comm, buffer, COUNT, "the new buffer");
}

/* As an allocator does before it frees. The leader has no call yet, so it could close at once. */
static void deregister_under_a_call(allfold_comm *comm, int rank, int size) {
    take_ways();
    char *buffer = buffer_new(PLAIN, BYTES);
    allfold_call call = call_on(stream_new());
    CHECK_OK(allfold_register(buffer, BYTES));
    check_mapped(comm, buffer, COUNT, "the buffer");
    pattern_write(buffer, COUNT, rank, 1);
    ranks_await(0, size - 1 - rank);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    CHECK_OK(allfold_deregister(buffer));
    ranks_board->words[0]++;
    CHECK_OK(allfold_comm_sync(comm));
    pattern_check(buffer, COUNT, size, 1, 0);
}

static void deregister_under_a_graph(allfold_comm *comm, int rank, int size) {
    take_ways();
    char *send = buffer_new(SHARED, BYTES), *recv = buffer_new(PLAIN, BYTES);
    allfold_call call = call_on(stream_new());
    CHECK_OK(allfold_register(recv, BYTES));
    pattern_round(comm, send, recv, COUNT, 0);
    replay_begin(call.stream);
    CHECK_OK(pattern_sum(comm, send, recv, COUNT, &call));
    replay graph = replay_end(call.stream);
    CHECK_OK(allfold_deregister(recv));
    CHECK_OK(allfold_comm_sync(comm));
    pattern_write(send, COUNT, rank, 1);
    placed_meet();
    replay_launch(graph, call.stream);
    stream_finish(call.stream);
    pattern_check(recv, COUNT, size, 1, 0);
    replay_delete(graph);
}

TEST(giving_back_neither_blocks_nor_spoils_a_call) {
    for (int ways = BOTH_WAYS; ways <= ONLY_VMM; ways++) {
        add_job(ON_CREW, 3, free_under_a_call, ways);
        add_job(ON_CREW, 2, free_beside_held_leader, ways);
        add_job(ON_CREW, 2, deregister_while_the_leader_waits, ways);
    }
    add_job(ON_CREW, 2, deregister_under_a_call, BOTH_WAYS);
    add_job(ON_CREW, 2, deregister_under_a_graph, BOTH_WAYS);
    placements_run();
}

/* ---- The device's free memory ---- */

/* Together the buffers are twice the device's memory. Only one rank frees. */
static void churn(allfold_comm *comm, int rank, int size) {
    (void)size;
    int ways = take_ways();
    char *kept = buffer_new(SHARED, BYTES);
    size_t bytes = device_free_bytes() / 6;
    buffer_kind kind = ways == BOTH_WAYS ? REGISTERED : SHARED;
    for (uint32_t i = 0; i < 12; i++) {
        char *buffer = rank == 1 ? buffer_new(kind, bytes) : kept;
        pattern_round(comm, buffer, buffer, COUNT, i);
        if (rank == 1)
            buffer_delete(kind, buffer);
    }
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    CHECK(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* The driver's own come and go. */
static int count_own_threads(void) {
    glob_t names;
    int count = 0;
    CHECK(glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32] = "";
        FILE *file = fopen(names.gl_pathv[i], "r");
        count += file && fgets(name, sizeof name, file) && strstr(name, "allfold-");
        if (file)
            fclose(file);
    }
    globfree(&names);
    return count;
}

typedef struct usage {
    int64_t free_bytes;
    int descriptors, threads;
} usage;

/* Each rank gives back what it can, and then what waited for the others. */
static usage measure(allfold_comm *comm) {
    for (int i = 0; i < 2; i++) {
        placed_meet();
        CHECK_OK(allfold_comm_sync(comm));
    }
    placed_meet();
    usage now = {(int64_t)device_free_bytes(), count_entries("/proc/self/fd"), count_own_threads()};
    placed_meet();
    return now;
}

static void make_and_destroy(allfold_comm *first, int rank, int size) {
    take_ways();
    char *buffer = buffer_new(SHARED, BYTES);
    pattern_round(first, buffer, buffer, COUNT, 0);
    enum { CYCLES = 5 };
    usage before = {0};
    for (uint32_t i = 0; i < CYCLES; i++) {
        allfold_comm *comm = NULL;
        CHECK_OK(allfold_comm_dup(first, &comm));
        pattern_round(comm, buffer, buffer, COUNT, i);
        int64_t taken = before.free_bytes - measure(first).free_bytes;
        CHECK_THAT(taken < size * 64 * (int64_t)MIB, "%d ranks hold %ld bytes", size, taken);
        if (rank == (int)i % size)
            clock_sleep(10 * MILLISECOND);
        allfold_comm_destroy(comm);
        before = i == 0 ? measure(first) : before;
    }
    usage after = measure(first);
    CHECK_THAT(before.free_bytes - after.free_bytes < 16 * (int64_t)MIB, "%ld bytes are lost",
               before.free_bytes - after.free_bytes);
    /* A thread makes its bell when it first sleeps, whenever that is. A leak grows with each cycle.
     */
    CHECK_THAT(after.descriptors < before.descriptors + CYCLES - 1 &&
                   after.threads <= before.threads,
               "%d descriptors and %d threads became %d and %d", before.descriptors, before.threads,
               after.descriptors, after.threads);
}

TEST(freed_memory_returns_to_the_device) {
    add_every_way(2, churn);
    placements_run();
}

TEST(communicators_hold_under_64_mib_a_rank_and_leave_nothing) {
    add_job(ON_CREW, 3, make_and_destroy, ONLY_VMM);
    add_job(ON_CREW, 3, make_and_destroy, ONLY_IPC);
    add_job(ON_STATIONS, 2, make_and_destroy, BOTH_WAYS);
    placements_run();
}

TEST(running_out_of_device_memory_is_a_clear_error) {
    void *buffer = NULL;
    device_open();
    for (int ways = ONLY_VMM; ways <= ONLY_IPC; ways++) {
        setenv("ALLFOLD_TRANSPORTS", strchr(transports[ways], '^'), 1);
        CHECK_STATUS(allfold_alloc(MIB * MIB * 16, ALLFOLD_CUDA, &buffer), ALLFOLD_ERR_NO_MEMORY);
        CHECK_ERROR_HAS("bytes of device memory");
        CHECK_OK(allfold_alloc(0, ALLFOLD_CUDA, &buffer));
        allfold_free(buffer);
    }
}

/* ---- Device resets ---- */

static void reset_device(void) {
    cuda_result (*reset)(int) = device_symbol("cuDevicePrimaryCtxReset_v2");
    CHECK_CUDA(reset(0));
    device_open();
}

TEST(freeing_a_buffer_from_before_a_reset_spares_its_successor) {
    void *old = NULL, *fresh = NULL;
    device_open();
    CHECK_OK(allfold_alloc(BYTES, ALLFOLD_CUDA, &old));
    reset_device();
    CHECK_OK(allfold_alloc(BYTES, ALLFOLD_CUDA, &fresh));
    if (fresh != old)
        test_skip("the driver chose another address");
    allfold_free(old);
    pattern_write(fresh, COUNT, 0, 1);
    pattern_check(fresh, COUNT, 1, 1, 0);
    allfold_free(fresh);
}

/* New memory takes the addresses of what the reset destroyed, and must not be freed for it. */
static void reset_before_leaving(int rank) {
    allfold_comm *comm = NULL;
    void *old = NULL;
    char *fresh[4];
    device_open();
    CHECK_OK(allfold_comm_create(NULL, &comm));
    CHECK_OK(allfold_alloc(BYTES, ALLFOLD_CUDA, &old));
    pattern_round(comm, old, old, COUNT, 0);
    CHECK_OK(allfold_barrier(comm, NULL));
    reset_device();
    for (size_t i = 0; i < COUNT_OF(fresh); i++)
        fresh[i] = buffer_new(PLAIN, BYTES);
    CHECK_STATUS(pattern_sum(comm, fresh[0], fresh[0], COUNT, NULL), ALLFOLD_ERR_CUDA);
    CHECK_ERROR_HAS("reset");
    allfold_free(old);
    allfold_comm_destroy(comm);
    for (size_t i = 0; i < COUNT_OF(fresh); i++) {
        pattern_write(fresh[i], COUNT, rank, 1);
        buffer_delete(PLAIN, fresh[i]);
    }
}

TEST(a_device_reset_before_destroy_does_no_harm) {
    ranks_run(2, reset_before_leaving);
    setenv("ALLFOLD_TRANSPORTS", "^cuda_ipc", 1);
    ranks_run(2, reset_before_leaving);
}
