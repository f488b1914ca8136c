/* Without a GPU, a CUDA request gets a clear error and all else works. */
#include <dlfcn.h>
#include <stdlib.h>

#include "device.h"
#include "support/ranks.h"

static void hide_gpus(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
}

static void sum_on_host(allfold_comm *comm, int rank, int size) {
    int value = rank + 1;
    CHECK_OK(allfold_allreduce(comm, &value, &value, 1, ALLFOLD_I32, ALLFOLD_SUM, NULL));
    CHECK(value == size * (size + 1) / 2);
}

TEST(allocation_says_what_is_missing) {
    void *buffer = NULL;
    hide_gpus();
    CHECK_STATUS(allfold_alloc(1024, ALLFOLD_CUDA, &buffer), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("CUDA memory cannot be used here");
    CHECK_ERROR_HAS("GPU");
    CHECK(!buffer);
}

TEST(there_are_no_devices_to_list_or_to_run_on) {
    allfold_device device = ALLFOLD_DEVICE_INIT;
    allfold_comm *comms[2] = {NULL};
    char on_host[64];
    hide_gpus();
    CHECK(allfold_device_count() == 0);
    CHECK(allfold_device_describe(0, &device) != ALLFOLD_OK);
    CHECK_STATUS(allfold_comm_create_local(NULL, NULL, 2, comms), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("CUDA memory cannot be used here");
    CHECK(!comms[0] && !comms[1]);
    CHECK_OK(allfold_register(on_host, sizeof on_host));
    CHECK_OK(allfold_deregister(on_host));
}

static void ask_for_cuda(allfold_comm *comm, int rank, int size) {
    float value = 1;
    allfold_call stated = ALLFOLD_CALL_INIT, streamed = call_on(NULL);
    stated.memory = streamed.memory = ALLFOLD_CUDA;
    CHECK_STATUS(allfold_allreduce(comm, &value, &value, 1, ALLFOLD_F32, ALLFOLD_SUM, &stated),
                 ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("CUDA memory cannot be used here");
    CHECK_STATUS(allfold_barrier(comm, &streamed), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_STATUS(allfold_broadcast(comm, &value, &value, 1, ALLFOLD_F32, 0, &streamed),
                 ALLFOLD_ERR_UNSUPPORTED);
    if (size > 1)
        CHECK_STATUS(allfold_send(comm, &value, 1, ALLFOLD_F32, (rank + 1) % size, 0, &streamed),
                     ALLFOLD_ERR_UNSUPPORTED);
    CHECK(!allfold_comm_gpu_transport(comm, 0));
    CHECK_OK(allfold_comm_sync(comm));
    sum_on_host(comm, rank, size);
}

TEST(a_refused_call_leaves_the_communicator_whole) {
    hide_gpus();
    ranks_run_comm(1, ask_for_cuda);
    ranks_run_comm(3, ask_for_cuda);
}

static void stay_on_host(allfold_comm *comm, int rank, int size) {
    sum_on_host(comm, rank, size);
    CHECK(!dlopen(CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD));
}

TEST(host_calls_never_load_the_driver) {
    ranks_run_comm(2, stay_on_host);
}
