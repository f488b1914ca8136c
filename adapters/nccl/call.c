/* The collectives, send and receive: checks them, and hands them to allfold. */
#include "group.h"
#include "premul.h"
#include "streams.h"

allfold_dtype call_dtype(ncclDataType_t type) {
    static const allfold_dtype dtypes[ncclNumTypes] = {
        [ncclInt8] = ALLFOLD_I8,           [ncclUint8] = ALLFOLD_U8,
        [ncclInt32] = ALLFOLD_I32,         [ncclUint32] = ALLFOLD_U32,
        [ncclInt64] = ALLFOLD_I64,         [ncclUint64] = ALLFOLD_U64,
        [ncclFloat16] = ALLFOLD_F16,       [ncclFloat32] = ALLFOLD_F32,
        [ncclFloat64] = ALLFOLD_F64,       [ncclBfloat16] = ALLFOLD_BF16,
        [ncclFloat8e4m3] = ALLFOLD_F8E4M3, [ncclFloat8e5m2] = ALLFOLD_F8E5M2};
    return dtypes[type];
}

/* ---- Making ---- */

static allfold_status queue(const call *self) {
    static const allfold_op ops[ncclNumOps] = {[ncclSum] = ALLFOLD_SUM,
                                               [ncclProd] = ALLFOLD_PROD,
                                               [ncclMax] = ALLFOLD_MAX,
                                               [ncclMin] = ALLFOLD_MIN,
                                               [ncclAvg] = ALLFOLD_AVG};
    allfold_comm *comm = self->comm->inner;
    const void *send = self->send;
    void *recv = self->recv;
    size_t count = self->count;
    allfold_dtype dtype = call_dtype(self->type);
    allfold_op op = self->op < ncclNumOps ? ops[self->op] : ALLFOLD_SUM;
    allfold_call how = ALLFOLD_CALL_INIT;
    how.stream = self->stream;
    how.on_stream = 1;
    switch (self->kind) {
    case CALL_ALLREDUCE:
        return allfold.allreduce(comm, send, recv, count, dtype, op, &how);
    case CALL_REDUCE:
        return allfold.reduce(comm, send, recv, count, dtype, op, self->rank, &how);
    case CALL_REDUCE_SCATTER:
        return allfold.reduce_scatter(comm, send, recv, count, dtype, op, &how);
    case CALL_BROADCAST:
        return allfold.broadcast(comm, send, recv, count, dtype, self->rank, &how);
    case CALL_ALLGATHER:
        return allfold.allgather(comm, send, recv, count, dtype, &how);
    case CALL_ALLTOALL:
        return allfold.alltoall(comm, send, recv, count, dtype, &how);
    case CALL_GATHER:
        return allfold.gather(comm, send, recv, count, dtype, self->rank, &how);
    case CALL_SCATTER:
        return allfold.scatter(comm, send, recv, count, dtype, self->rank, &how);
    case CALL_SEND:
        return allfold.send(comm, send, count, dtype, self->rank, 0, &how);
    default:
        return allfold.recv(comm, recv, count, dtype, self->rank, 0, &how);
    }
}

/* The end returns the first failure of the group's calls. */
static allfold_status queue_together(const call *calls, size_t count) {
    allfold.group_start();
    for (size_t i = 0; i < count; i++)
        queue(&calls[i]);
    return allfold.group_end(NULL);
}

ncclResult_t calls_make(call *calls, size_t count) {
    ncclResult_t result = count > 1 ? streams_join(calls, count) : ncclSuccess;
    for (call *each = calls; each < calls + count && result == ncclSuccess; each++)
        if (each->op >= ncclNumOps)
            result = premul_begin(each);
    if (result == ncclSuccess)
        result = served(count == 1 ? queue(calls) : queue_together(calls, count));
    for (call *each = calls; each < calls + count; each++) {
        if (each->copy)
            premul_end(each);
        if (call_is_message(each) && result == ncclSuccess)
            each->comm->has_met[each->rank] = true;
    }
    return count > 1 && result == ncclSuccess ? streams_join(calls, count) : result;
}

/* ---- Checking ---- */

static bool lacks_buffer(const call *self) {
    call_kind kind = self->kind;
    bool is_root = self->rank == self->comm->rank;
    bool reads = kind != CALL_RECV && (is_root || (kind != CALL_BROADCAST && kind != CALL_SCATTER));
    bool writes = kind != CALL_SEND && (is_root || (kind != CALL_REDUCE && kind != CALL_GATHER));
    return self->count > 0 && ((reads && !self->send) || (writes && !self->recv));
}

/* A collective that allfold refuses takes a number, and a bad argument must have no effect. */
static ncclResult_t check(call *self, const char *function) {
    int own = self->comm->rank, size = self->comm->size;
    if ((unsigned)self->type >= ncclNumTypes)
        return FAIL(ncclInvalidArgument, "%s on rank %d: %d is not a data type", function, own,
                    self->type);
    if (self->rank < 0 || self->rank >= size)
        return FAIL(ncclInvalidArgument, "%s on rank %d: the %s is %d, and there are %d ranks",
                    function, own, call_is_message(self) ? "peer" : "root", self->rank, size);
    if (lacks_buffer(self))
        return FAIL(ncclInvalidArgument, "%s on rank %d: a buffer is NULL", function, own);
    return (unsigned)self->op < ncclNumOps ? ncclSuccess : premul_find(self, function);
}

static ncclResult_t issue(call *self, const char *function) {
    ncclResult_t result = comm_enter(self->comm, function);
    if (result != ncclSuccess)
        return group_note(result);
    result = check(self, function);
    if (result == ncclSuccess)
        result = group_add_call(self);
    comm_leave(self->comm);
    return group_note(result);
}

#define ISSUE(kind, send, recv, op, rank)                                                          \
    issue(&(call){kind, send, recv, count, type, op, rank, comm, stream, {0}, NULL}, __func__)

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_ALLREDUCE, send, recv, op, 0);
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_REDUCE, send, recv, op, root);
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_REDUCE_SCATTER, send, recv, op, 0);
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_BROADCAST, send, recv, ncclSum, root);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ISSUE(CALL_BROADCAST, buffer, buffer, ncclSum, root);
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_ALLGATHER, send, recv, ncclSum, 0);
}

ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_ALLTOALL, send, recv, ncclSum, 0);
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_GATHER, send, recv, ncclSum, root);
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_SCATTER, send, recv, ncclSum, root);
}

ncclResult_t ncclSend(const void *buffer, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(CALL_SEND, buffer, NULL, ncclSum, peer);
}

ncclResult_t ncclRecv(void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return ISSUE(CALL_RECV, NULL, buffer, ncclSum, peer);
}
