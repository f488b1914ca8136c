/* A collective, a send or a receive, from its check until allfold has it. */
#ifndef ALLFOLD_NCCL_CALL_H
#define ALLFOLD_NCCL_CALL_H

#include "comm.h"

typedef enum call_kind {
    CALL_ALLREDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_BROADCAST,
    CALL_ALLGATHER,
    CALL_ALLTOALL,
    CALL_GATHER,
    CALL_SCATTER,
    CALL_SEND,
    CALL_RECV
} call_kind;

typedef struct call {
    call_kind kind;
    const void *send;
    void *recv;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int rank; /* the root or the peer */
    ncclComm_t comm;
    cudaStream_t stream;
    coefficient factor; /* of a pre-multiplied sum */
    void *copy;         /* to be freed in stream order, behind the call */
} call;

static inline bool call_is_message(const call *self) {
    return self->kind >= CALL_SEND;
}

/* `type` must be valid. */
allfold_dtype call_dtype(ncclDataType_t type);

/* Queues the calls as one group. The thread is a caller of their communicators, or a job. */
ncclResult_t calls_make(call *calls, size_t count);

#endif
