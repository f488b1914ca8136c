/* Pre-multiplied sums: their handles, and where the multiplied input goes. */
#include "premul.h"

#include <stdlib.h>
#include <string.h>

struct premul {
    bool is_taken;
    ncclDataType_t type;
    coefficient factor;
};

static premul *look_up(ncclComm_t comm, ncclRedOp_t op) {
    unsigned index = (unsigned)op - ncclNumOps;
    bool exists = index < (unsigned)comm->premul_count && comm->premuls[index].is_taken;
    return exists ? &comm->premuls[index] : NULL;
}

static ncclResult_t add(ncclComm_t comm, premul made, ncclRedOp_t *op) {
    int index = 0;
    while (index < comm->premul_count && comm->premuls[index].is_taken)
        index++;
    if (index == comm->premul_count) {
        premul *more = realloc(comm->premuls, (size_t)(index + 1) * sizeof *more);
        if (!more)
            return FAIL_NO_MEMORY();
        comm->premuls = more;
        comm->premul_count++;
    }
    comm->premuls[index] = made;
    *op = (ncclRedOp_t)(ncclNumOps + index);
    return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
    TRY(comm_check(comm, __func__));
    if (!op || !scalar || (unsigned)type >= ncclNumTypes ||
        (unsigned)residence > ncclScalarHostImmediate)
        return FAIL(ncclInvalidArgument,
                    "%s: a pointer is NULL, or the type (%d) or the residence (%d) is unknown",
                    __func__, type, residence);
    TRY(multiplier_check(comm->kernel, call_dtype(type)));
    premul made = {.is_taken = true, .type = type};
    if (residence == ncclScalarDevice)
        made.factor.address = scalar;
    else
        memcpy(&made.factor.bits, scalar, allfold.dtype_size(call_dtype(type)));
    TRY(comm_enter(comm, __func__));
    ncclResult_t result = add(comm, made, op);
    comm_leave(comm);
    return result;
}

/* The communicator may be in progress with the call that used the operation. */
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
    TRY(comm_check(comm, __func__));
    pthread_mutex_lock(&comm_lock);
    premul *found = look_up(comm, op);
    if (found)
        found->is_taken = false;
    pthread_mutex_unlock(&comm_lock);
    return found ? ncclSuccess
                 : FAIL(ncclInvalidArgument, "%s: %d was not made for this communicator", __func__,
                        op);
}

ncclResult_t premul_find(call *self, const char *function) {
    const premul *found = look_up(self->comm, self->op);
    if (!found || found->type != self->type)
        return FAIL(ncclInvalidArgument,
                    "%s on rank %d: %d is not an operation for this communicator and data type",
                    function, self->comm->rank, self->op);
    self->factor = found->factor;
    return ncclSuccess;
}

/* Memory that a graph allocates has no pages until it runs, so allfold would refuse it. */
static ncclResult_t make_room(call *self, size_t bytes, void **room) {
    int is_captured = 0;
    holding *held = NULL;
    TRY(cuda_check(cuda.stream_is_capturing(self->stream, &is_captured), "use the stream"));
    if (!is_captured) {
        TRY(cuda_check(cuda.stream_allocate(room, bytes, self->stream),
                       "allocate the multiplied input of a sum"));
        self->copy = *room;
        return ncclSuccess;
    }
    TRY(served(allfold.alloc(bytes, ALLFOLD_CUDA, room)));
    ncclResult_t result = comm_hold(self->comm, *room, true, &held);
    if (result != ncclSuccess)
        allfold.free(*room);
    return result;
}

static ncclResult_t multiply(call *self) {
    ncclComm_t comm = self->comm;
    allfold_dtype dtype = call_dtype(self->type);
    size_t count = self->count * (self->kind == CALL_REDUCE_SCATTER ? (size_t)comm->size : 1);
    bool fits_output =
        self->kind == CALL_ALLREDUCE || (self->kind == CALL_REDUCE && self->rank == comm->rank);
    void *product = self->recv;
    if (!fits_output)
        TRY(make_room(self, count * allfold.dtype_size(dtype), &product));
    TRY(multiplier_run(comm->kernel, product, self->send, count, dtype, self->factor,
                       self->stream));
    self->send = product;
    return ncclSuccess;
}

ncclResult_t premul_begin(call *self) {
    int mode = 0;
    if (self->count == 0)
        return ncclSuccess;
    TRY(cuda_enter(self->comm->context, &mode));
    ncclResult_t result = multiply(self);
    cuda_leave(mode);
    return result;
}

void premul_end(const call *self) {
    int mode = 0;
    if (cuda_enter(self->comm->context, &mode) != ncclSuccess)
        return;
    cuda.stream_release(self->copy, self->stream);
    cuda_leave(mode);
}
