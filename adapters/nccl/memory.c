/* Allocates and registers buffers. A window is a registration too. */
#include <stdlib.h>

#include "comm.h"

ncclResult_t ncclMemAlloc(void **buffer, size_t bytes) {
    TRY(load_allfold());
    if (buffer && bytes == 0) {
        *buffer = NULL;
        return ncclSuccess;
    }
    return served(allfold.alloc(bytes, ALLFOLD_CUDA, buffer));
}

ncclResult_t ncclMemFree(void *buffer) {
    TRY(load_allfold());
    allfold.free(buffer);
    return ncclSuccess;
}

static ncclResult_t enrol(ncclComm_t comm, void *buffer, size_t bytes, holding **handle,
                          const char *function) {
    TRY(comm_check(comm, function));
    if (!handle)
        return FAIL(ncclInvalidArgument, "%s: the place for the handle is NULL", function);
    *handle = NULL;
    if (bytes == 0)
        return ncclSuccess;
    TRY(served(allfold.enrol(buffer, bytes)));
    ncclResult_t result = comm_hold(comm, buffer, false, handle);
    if (result != ncclSuccess)
        allfold.deregister(buffer);
    return result;
}

static ncclResult_t strike_off(ncclComm_t comm, holding *handle, const char *function) {
    TRY(comm_check(comm, function));
    if (!handle)
        return ncclSuccess;
    pthread_mutex_lock(&comm_lock);
    holding **link = &comm->holdings;
    while (*link && *link != handle)
        link = &(*link)->next;
    bool is_known = *link != NULL;
    if (is_known)
        *link = handle->next;
    pthread_mutex_unlock(&comm_lock);
    if (!is_known)
        return FAIL(ncclInvalidUsage, "%s: %p is not a handle of this communicator", function,
                    (void *)handle);
    void *buffer = handle->buffer;
    free(handle);
    return served(allfold.deregister(buffer));
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **handle) {
    return enrol(comm, buffer, bytes, (holding **)handle, __func__);
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) {
    return strike_off(comm, handle, __func__);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes,
                                    ncclWindow_t *window, int flags) {
    (void)flags;
    return enrol(comm, buffer, bytes, (holding **)window, __func__);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
    return strike_off(comm, (holding *)window, __func__);
}
