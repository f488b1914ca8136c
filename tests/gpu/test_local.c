/* Jobs whose ranks are all made by one call, and driven by one thread. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "pattern.h"

enum { MOST = 4, COUNT = 10007 };

static const int first_gpu[MOST] = {0};

static cuda_context current_context(void) {
    cuda_context context = NULL;
    CHECK_CUDA(cuda.context_current(&context));
    return context;
}

/* On streams, and then in a group. Destroys the ranks, the last first. */
static void drive(allfold_comm **comms, const int *devices, int size, const char *path) {
    char *buffers[MOST];
    allfold_call calls[MOST];
    for (int rank = 0; rank < size; rank++) {
        CHECK(allfold_comm_rank(comms[rank]) == rank && allfold_comm_size(comms[rank]) == size);
        const char *taken = allfold_comm_gpu_transport(comms[rank], (rank + 1) % size);
        CHECK_THAT(taken && strstr(path, taken), "the path is %s", taken ? taken : "unknown");
        device_use(devices ? devices[rank] : rank);
        buffers[rank] = buffer_new(rank % 2 ? SHARED : PLAIN, COUNT * sizeof(uint32_t));
        calls[rank] = call_on(stream_new());
    }
    for (uint32_t in_group = 0; in_group < 2; in_group++) {
        for (int rank = 0; rank < size; rank++) {
            device_use(devices ? devices[rank] : rank);
            pattern_write(buffers[rank], COUNT, rank, in_group);
        }
        cuda_context before = current_context();
        CHECK_OK(in_group ? allfold_group_start() : ALLFOLD_OK);
        for (int rank = 0; rank < size; rank++)
            CHECK_OK(pattern_sum(comms[rank], buffers[rank], buffers[rank], COUNT,
                                 in_group ? NULL : &calls[rank]));
        CHECK_OK(in_group ? allfold_group_end(NULL) : ALLFOLD_OK);
        for (int rank = 0; rank < size; rank++)
            CHECK_OK(allfold_comm_sync(comms[rank]));
        CHECK(current_context() == before);
        for (int rank = 0; rank < size; rank++) {
            device_use(devices ? devices[rank] : rank);
            pattern_check(buffers[rank], COUNT, size, in_group, 0);
        }
    }
    for (int rank = size - 1; rank >= 0; rank--)
        allfold_comm_destroy(comms[rank]);
}

static void start(int gpus) {
    if (device_ask_for(gpus) < gpus)
        test_skip("it needs more GPUs");
    setenv("ALLFOLD_TIMEOUT", "20s", 1);
    CHECK_OK(cuda_start());
}

TEST(one_thread_drives_ranks_of_one_gpu) {
    allfold_comm *comms[MOST];
    allfold_config config = ALLFOLD_CONFIG_INIT;
    start(1);
    CHECK_OK(allfold_comm_create_local(NULL, first_gpu, MOST, comms));
    CHECK(current_context() == NULL);
    drive(comms, first_gpu, MOST, "same_gpu");
    CHECK_OK(allfold_comm_create_local(NULL, NULL, 1, comms));
    drive(comms, NULL, 1, "self");
    config.settings = (const char *[]){"transports=host_staged", NULL};
    CHECK_OK(allfold_comm_create_local(&config, first_gpu, 3, comms));
    drive(comms, first_gpu, 3, "host_staged");
    config.settings = (const char *[]){"transports=shm", NULL};
    config.memory = ALLFOLD_CUDA;
    CHECK_OK(allfold_comm_create_local(&config, first_gpu, 2, comms));
    drive(comms, first_gpu, 2, "proxy");
}

TEST(one_thread_drives_several_gpus) {
    static const int twice[] = {1, 0, 1, 0};
    allfold_comm *comms[MOST];
    start(2);
    const char *paths = device_is_emulated() ? "nvlink pcie_p2p" : "nvlink pcie_p2p host_staged";
    device_use(1);
    cuda_context before = current_context();
    CHECK_OK(allfold_comm_create_local(NULL, NULL, 2, comms));
    CHECK(current_context() == before);
    drive(comms, NULL, 2, paths);
    CHECK_OK(allfold_comm_create_local(NULL, twice, MOST, comms));
    drive(comms, twice, MOST, paths);
}

TEST(peer_access_that_corrupts_data_is_not_used_within_a_process) {
    allfold_comm *comms[2];
    if (!device_is_emulated())
        test_skip("only the emulator's peer access can be made to corrupt data");
    setenv("EMULATOR_PEERS", "corrupt", 1);
    start(2);
    CHECK_OK(allfold_comm_create_local(NULL, NULL, 2, comms));
    drive(comms, NULL, 2, "host_staged");
}

TEST(a_launchers_variables_and_the_configs_place_are_ignored) {
    allfold_comm *comms[2];
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.rank = 7;
    config.size = 9;
    config.addr = "127.0.0.1:1";
    setenv("ALLFOLD_RANK", "5", 1);
    setenv("ALLFOLD_SIZE", "6", 1);
    setenv("ALLFOLD_ADDR", "127.0.0.1:1", 1);
    setenv("RANK", "3", 1);
    setenv("WORLD_SIZE", "8", 1);
    start(1);
    CHECK_OK(allfold_comm_create_local(&config, first_gpu, 2, comms));
    drive(comms, first_gpu, 2, "same_gpu");
}

TEST(bad_arguments_are_refused_without_a_gpu) {
    allfold_comm *comms[2] = {NULL};
    allfold_config config = ALLFOLD_CONFIG_INIT;
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    CHECK_STATUS(allfold_comm_create_local(NULL, NULL, 2, NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_comm_create_local(NULL, NULL, 0, comms), ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_comm_create_local(NULL, NULL, 65, comms), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("1 to 64");
    config.settings = (const char *[]){"timeout=soon", NULL};
    CHECK_STATUS(allfold_comm_create_local(&config, NULL, 2, comms), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("ALLFOLD_TIMEOUT");
    config.struct_size = 0;
    CHECK_STATUS(allfold_comm_create_local(&config, NULL, 2, comms), ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_comm_create_local(NULL, NULL, 2, comms), ALLFOLD_ERR_UNSUPPORTED);
    CHECK(!comms[0] && !comms[1]);
}

static cuda_driver real;
static atomic_int streams_left;

static cuda_result deny_a_stream(cuda_stream *stream, unsigned flags) {
    return --streams_left == 0 ? CUDA_OUT_OF_MEMORY : real.stream_create(stream, flags);
}

/* With ever more descriptors, ranks fail at each step of their start in turn. */
static void run_out_of_descriptors(allfold_comm **comms) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    int lowest = dup(0), failures = 0;
    close(lowest);
    for (int spare = 0; spare < 12; spare += 3) {
        struct rlimit tight = {(rlim_t)(lowest + spare), limit.rlim_max};
        CHECK(setrlimit(RLIMIT_NOFILE, &tight) == 0);
        allfold_status status = allfold_comm_create_local(NULL, first_gpu, 3, comms);
        CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        CHECK_THAT(status != ALLFOLD_ERR_TIMEOUT, "%s", allfold_last_error());
        failures += status != ALLFOLD_OK;
    }
    CHECK(failures == 4);
}

TEST(a_failure_of_one_rank_leaves_none) {
    allfold_comm *comms[3] = {NULL};
    setenv("ALLFOLD_LOG_FILE", "/dev/null", 1);
    start(1);
    device_use(0);
    CHECK_STATUS(allfold_comm_create_local(NULL, (int[]){0, 99}, 2, comms), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("rank 1 is to be on GPU 99");
    CHECK_STATUS(allfold_comm_create_local(NULL, (int[]){-1}, 1, comms), ALLFOLD_ERR_ARGUMENT);
    real = cuda;
    cuda.stream_create = deny_a_stream;
    streams_left = 2;
    CHECK_STATUS(allfold_comm_create_local(NULL, first_gpu, 3, comms), ALLFOLD_ERR_NO_MEMORY);
    CHECK_ERROR_HAS("cannot create a stream");
    cuda = real;
    run_out_of_descriptors(comms);
    CHECK(!comms[0] && !comms[1] && !comms[2]);
    CHECK_OK(allfold_comm_create_local(NULL, first_gpu, 3, comms));
    drive(comms, first_gpu, 3, "same_gpu");
}
