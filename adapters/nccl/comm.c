/* A communicator's handle: its device, its state, and the questions about it. */
#include "comm.h"

#include <stdlib.h>

#define COMM_MAGIC UINT64_C(0x616c6c666f6c6421)

pthread_mutex_t comm_lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t newest; /* keeps them all reachable, for leak checkers */

static ncclResult_t allocate(const struct ncclComm *place, options chosen, ncclComm_t *made) {
    ncclComm_t self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_NO_MEMORY();
    self->magic = COMM_MAGIC;
    self->options = chosen;
    self->device = place->device;
    self->context = place->context;
    self->kernel = place->kernel;
    pthread_mutex_lock(&comm_lock);
    self->older = newest;
    *made = newest = self;
    pthread_mutex_unlock(&comm_lock);
    return ncclSuccess;
}

/* As the CUDA runtime chooses: the current context, or else the device's primary one. */
static ncclResult_t choose_context(int device, struct ncclComm *place) {
    int visible = 0;
    TRY(cuda_check(cuda.context_current(&place->context), "find the current CUDA context"));
    if (place->context)
        TRY(cuda_check(cuda.context_device(&place->device), "find the current GPU"));
    if (place->context && (device == CURRENT_DEVICE || device == place->device))
        return ncclSuccess;
    place->device = device == CURRENT_DEVICE ? 0 : device;
    TRY(cuda_check(cuda.device_count(&visible), "count the GPUs"));
    if (place->device >= visible)
        return FAIL(ncclInvalidArgument, "there is no GPU %d: this process sees %d", place->device,
                    visible);
    return cuda_check(cuda.primary_retain(&place->context, place->device), "make a CUDA context");
}

ncclResult_t comm_new(int device, options chosen, ncclComm_t *made) {
    struct ncclComm place = {0};
    TRY(load_cuda());
    TRY(choose_context(device, &place));
    TRY(multiplier_load(place.context, &place.kernel));
    return allocate(&place, chosen, made);
}

ncclResult_t comm_new_beside(ncclComm_t parent, options chosen, ncclComm_t *made) {
    return allocate(parent, chosen, made);
}

ncclResult_t comm_adopt(ncclComm_t comm, allfold_comm *inner) {
    pthread_mutex_lock(&comm_lock);
    comm->inner = inner;
    comm->was_made = true;
    comm->rank = allfold.comm_rank(inner);
    comm->size = allfold.comm_size(inner);
    comm->has_met = calloc((size_t)comm->size, sizeof *comm->has_met);
    if (comm->is_closed || !comm->has_met)
        allfold.comm_abort(inner);
    pthread_mutex_unlock(&comm_lock);
    return comm->has_met ? ncclSuccess : FAIL_NO_MEMORY();
}

void comm_empty(ncclComm_t comm) {
    pthread_mutex_lock(&comm_lock);
    allfold_comm *inner = comm->inner;
    holding *held = comm->holdings;
    free(comm->broken);
    free(comm->has_met);
    free(comm->premuls);
    comm->inner = NULL;
    comm->holdings = NULL;
    comm->broken = NULL;
    comm->has_met = NULL;
    comm->premuls = NULL;
    comm->premul_count = 0;
    pthread_mutex_unlock(&comm_lock);
    allfold.comm_destroy(inner);
    for (holding *next; held; held = next) {
        next = held->next;
        if (held->is_own)
            allfold.free(held->buffer);
        else
            allfold.deregister(held->buffer);
        free(held);
    }
}

ncclResult_t comm_hold(ncclComm_t comm, void *buffer, bool is_own, holding **made) {
    holding *added = malloc(sizeof *added);
    if (!added)
        return FAIL_NO_MEMORY();
    pthread_mutex_lock(&comm_lock);
    *added = (holding){buffer, is_own, comm->holdings};
    *made = comm->holdings = added;
    pthread_mutex_unlock(&comm_lock);
    return ncclSuccess;
}

/* ---- State ---- */

bool comm_is_handle(ncclComm_t comm) {
    return comm && comm->magic == COMM_MAGIC;
}

ncclResult_t comm_check(ncclComm_t comm, const char *function) {
    if (!comm_is_handle(comm))
        return FAIL(ncclInvalidArgument, "%s: %p is not a communicator of allfold's NCCL layer",
                    function, (void *)comm);
    if (comm->is_closed)
        return FAIL(ncclInvalidArgument, "%s: the communicator has been destroyed or aborted",
                    function);
    return ncclSuccess;
}

static ncclResult_t check_ready(ncclComm_t comm, const char *function) {
    if (comm->jobs > 0)
        return FAIL(ncclInvalidArgument,
                    "%s: the communicator is not ready; end the group that makes it, or wait until "
                    "ncclCommGetAsyncError gives ncclSuccess",
                    function);
    TRY(comm_check(comm, function));
    if (comm->is_stopped)
        return FAIL(ncclInvalidUsage,
                    "%s on rank %d: the communicator has been revoked or shrunk with an abort",
                    function, comm->rank);
    if (comm->broken)
        return failure_raise(comm->broken);
    return comm->inner ? ncclSuccess
                       : FAIL(ncclInvalidUsage, "%s: the communicator was never made", function);
}

ncclResult_t comm_enter(ncclComm_t comm, const char *function) {
    TRY(comm_check(comm, function));
    comm->callers++;
    ncclResult_t result = check_ready(comm, function);
    if (result != ncclSuccess)
        comm_leave(comm);
    return result;
}

static ncclResult_t check_question(ncclComm_t comm, const void *answer, const char *function) {
    TRY(comm_check(comm, function));
    return answer ? ncclSuccess
                  : FAIL(ncclInvalidArgument, "%s: the place for the result is NULL", function);
}

/* A call that blocks is not "in progress": PyTorch's watchdog would keep that as its state, and
 * see no later failure. */
static ncclResult_t find_state(ncclComm_t comm) {
    if (comm->background_jobs > 0)
        return ncclInProgress;
    if (comm->is_stopped)
        return ncclSuccess;
    if (comm->broken)
        return failure_raise(comm->broken);
    return comm->inner ? served(allfold.comm_status(comm->inner)) : ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    TRY(check_question(comm, state, __func__));
    pthread_mutex_lock(&comm_lock);
    *state = find_state(comm);
    pthread_mutex_unlock(&comm_lock);
    return ncclSuccess;
}

static ncclResult_t tell_place(ncclComm_t comm, int *answer, bool is_size, const char *function) {
    TRY(check_question(comm, answer, function));
    pthread_mutex_lock(&comm_lock);
    int rank = comm->rank, size = comm->size;
    pthread_mutex_unlock(&comm_lock);
    if (size == 0)
        return FAIL(ncclInvalidArgument, "%s: the communicator has not been made yet", function);
    *answer = is_size ? size : rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
    return tell_place(comm, size, true, __func__);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    return tell_place(comm, rank, false, __func__);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    TRY(check_question(comm, device, __func__));
    *device = comm->device;
    return ncclSuccess;
}
