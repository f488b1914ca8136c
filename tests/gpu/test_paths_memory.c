/* What setting up takes of the driver, and that all of it comes back, wherever it has failed. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cuda/batch.h"
#include "cuda/chores.h"
#include "memory/heap.h"
#include "pattern.h"
#include "support/ranks.h"

enum { RANKS = 3, COUNT = 1000 };

static cuda_driver real;
static atomic_int held;      /* allocations, mappings and pinned ranges */
static atomic_int until_oom; /* the request that takes this to 0 is refused */
static atomic_size_t device_bytes;
static atomic_bool lacked_device;

static bool is_refused(bool of_device) {
    bool refuses = --until_oom == 0;
    lacked_device |= refuses && of_device;
    return refuses;
}

static cuda_result taken(cuda_result result) {
    held += result == CUDA_OK;
    return result;
}

static cuda_result given(cuda_result result) {
    held -= result == CUDA_OK;
    return result;
}

/* The library tries again while chores may free memory, so a lack of it lasts. */
static cuda_result allocate(cuda_address *address, size_t bytes) {
    device_bytes += bytes;
    return is_refused(true) || lacked_device ? CUDA_OUT_OF_MEMORY
                                             : taken(real.allocate(address, bytes));
}

static cuda_result vmm_create(uint64_t *pages, size_t bytes, const void *kind, uint64_t flags) {
    device_bytes += bytes;
    return is_refused(true) || lacked_device ? CUDA_OUT_OF_MEMORY
                                             : real.vmm_create(pages, bytes, kind, flags);
}

static cuda_result host_register(void *memory, size_t bytes, unsigned flags) {
    return is_refused(false) ? CUDA_OUT_OF_MEMORY : taken(real.host_register(memory, bytes, flags));
}

static cuda_result vmm_map(cuda_address at, size_t bytes, size_t from, uint64_t pages,
                           uint64_t flags) {
    return taken(real.vmm_map(at, bytes, from, pages, flags));
}

static cuda_result ipc_open(cuda_address *address, cuda_ipc_handle handle, unsigned flags) {
    return taken(real.ipc_open(address, handle, flags));
}

static cuda_result release(cuda_address address) {
    return given(real.release(address));
}

static cuda_result host_unregister(void *memory) {
    return given(real.host_unregister(memory));
}

static cuda_result vmm_unmap(cuda_address at, size_t bytes) {
    return given(real.vmm_unmap(at, bytes));
}

static cuda_result ipc_close(cuda_address address) {
    return given(real.ipc_close(address));
}

static void keep_accounts(void) {
    real = cuda;
    cuda.allocate = allocate;
    cuda.vmm_create = vmm_create;
    cuda.host_register = host_register;
    cuda.vmm_map = vmm_map;
    cuda.ipc_open = ipc_open;
    cuda.release = release;
    cuda.host_unregister = host_unregister;
    cuda.vmm_unmap = vmm_unmap;
    cuda.ipc_close = ipc_close;
}

static size_t heap_bytes(void) {
    struct stat file;
    CHECK(fstat(heap_descriptor(), &file) == 0);
    return (size_t)file.st_blocks * 512;
}

static void check_all_is_back(allfold_comm *world) {
    for (int64_t end = clock_now() + 5 * SECOND; chores_remain() && clock_now() < end;) {
        chores_run();
        clock_sleep(MILLISECOND);
    }
    CHECK_THAT(held == 0, "%d allocations, mappings or pinned ranges are left", (int)held);
    CHECK_OK(allfold_barrier(world, NULL));
    CHECK_THAT(heap_bytes() < MIB, "%zu bytes of shared memory are left", heap_bytes());
}

/* Returns whether `victim` made so many requests. */
static bool refuse_one(allfold_comm *world, char *buffer, int victim, int request) {
    int rank = allfold_comm_rank(world);
    char name[16] = "rank ? (";
    allfold_comm *comm = NULL;
    name[5] = (char)('0' + victim);
    CHECK_OK(allfold_comm_dup(world, &comm));
    pattern_write(buffer, COUNT, rank, (uint32_t)request);
    until_oom = rank == victim ? request : -1;
    lacked_device = false;
    device_bytes = 0;
    allfold_status status = pattern_sum(comm, buffer, buffer, COUNT, NULL);
    if (status == ALLFOLD_OK) {
        pattern_check(buffer, COUNT, RANKS, (uint32_t)request, 0);
    } else {
        CHECK_STATUS(status, ALLFOLD_ERR_NO_MEMORY);
        CHECK_ERROR_HAS(name);
    }
    CHECK_THAT(!lacked_device || status != ALLFOLD_OK, "request %d had no effect", request);
    uint64_t sums[] = {until_oom <= 0 && rank == victim, status != ALLFOLD_OK, device_bytes};
    until_oom = -1;
    CHECK_OK(allfold_allreduce(world, sums, sums, COUNT_OF(sums), ALLFOLD_U64, ALLFOLD_SUM, NULL));
    CHECK_THAT(sums[1] == 0 || (sums[0] && sums[1] == RANKS), "request %d failed %d ranks", request,
               (int)sums[1]);
    CHECK_THAT(sums[0] || sums[2] <= 48 * MIB * RANKS, "the ranks took %zu bytes", (size_t)sums[2]);
    allfold_comm_destroy(comm);
    check_all_is_back(world);
    return sums[0];
}

static int first_victim, last_victim;

static void refuse_each(allfold_comm *world, int rank, int size) {
    (void)rank, (void)size;
    char *buffer = buffer_new(PLAIN, COUNT * sizeof(uint32_t));
    keep_accounts();
    for (int victim = first_victim; victim <= last_victim; victim++) {
        int request = 1;
        while (refuse_one(world, buffer, victim, request))
            request += TEST_SANITIZED ? 3 : 1;
        CHECK(request > 2);
    }
}

static void run(int first, int last) {
    first_victim = first;
    last_victim = last;
    setenv("ALLFOLD_LOG_FILE", "/dev/null", 1);
    device_run(RANKS, refuse_each);
}

TEST(a_crew_gives_all_back_wherever_memory_runs_out) {
    run(0, 1);
}

TEST(stations_give_all_back_wherever_memory_runs_out) {
    setenv("ALLFOLD_GPU_LEADER", "0", 1);
    setenv("ALLFOLD_TRANSPORTS", "^cuda_vmm", 1);
    run(2, 2);
}

TEST(staged_crews_on_two_hosts_give_all_back_wherever_memory_runs_out) {
    ranks_per_host = 2;
    setenv("ALLFOLD_TRANSPORTS", "host_staged", 1);
    run(0, 0);
}

static void fork_and_reset(allfold_comm *world, int rank, int size) {
    (void)size;
    cuda_result (*reset)(int) = device_symbol("cuDevicePrimaryCtxReset_v2");
    char *buffer = buffer_new(PLAIN, COUNT * sizeof(uint32_t));
    allfold_comm *comm = NULL;
    int status = 0;
    CHECK_OK(allfold_comm_dup(world, &comm));
    pattern_round(comm, buffer, buffer, COUNT, 1);
    pid_t child = fork();
    if (child == 0) {
        allfold_comm_destroy(comm);
        _exit(chores_remain());
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pattern_round(comm, buffer, buffer, COUNT, 2);
    CHECK_OK(allfold_barrier(world, NULL));
    if (rank == 0)
        CHECK_CUDA(reset(0));
    allfold_comm_destroy(comm);
    check_all_is_back(world);
}

TEST(pinned_pages_outlast_a_fork_and_come_back_after_a_device_reset) {
    setenv("ALLFOLD_TRANSPORTS", "host_staged", 1);
    device_run(2, fork_and_reset);
}

static _Atomic uint32_t *may_go;
static allfold_comm *held_up;

static cuda_result launch_late(cuda_function kernel, unsigned x, unsigned y, unsigned z,
                               unsigned width, unsigned height, unsigned depth, unsigned shared,
                               cuda_stream stream, void **parameters, void **extra) {
    batch ops;
    batch_begin(&ops, stream);
    batch_wait_count(&ops, (uintptr_t)may_go, 1);
    CHECK_OK(batch_flush(&ops));
    allfold_comm_abort(held_up);
    return real.launch(kernel, x, y, z, width, height, depth, shared, stream, parameters, extra);
}

static void *let_go_later(void *unused) {
    clock_sleep(100 * MILLISECOND);
    *may_go = 1;
    return unused;
}

static void abort_behind_a_wait(allfold_comm *world, int rank, int size) {
    char *buffer = buffer_new(PLAIN, COUNT * sizeof(uint32_t));
    pthread_t thread;
    may_go = (void *)buffer_new(PINNED, sizeof *may_go);
    *may_go = 0;
    real = cuda;
    CHECK_OK(allfold_comm_dup(world, &held_up));
    if (rank == size - 1)
        cuda.launch = launch_late;
    CHECK_STATUS(pattern_sum(held_up, buffer, buffer, COUNT, NULL), ALLFOLD_ERR_ABORTED);
    cuda = real;
    CHECK(pthread_create(&thread, NULL, let_go_later, NULL) == 0);
    allfold_comm_destroy(held_up);
    pthread_join(thread, NULL);
    pattern_round(world, buffer, buffer, COUNT, 1);
}

TEST(a_probe_that_a_failure_leaves_queued_still_finds_its_memory) {
    device_run(2, abort_behind_a_wait);
}
