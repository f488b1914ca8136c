/* A kernel that multiplies a buffer by a scalar. */
#ifndef ALLFOLD_NCCL_MULTIPLIER_H
#define ALLFOLD_NCCL_MULTIPLIER_H

#include "libraries.h"

typedef struct multiplier multiplier;

typedef struct coefficient {
    const void *address; /* read when the kernel runs; NULL: `bits` holds the value */
    uint64_t bits;
} coefficient;

/* Loads it once for a context. Loading waits for all streams, so it is done before any can be
 * waiting for a peer. If the driver refuses the kernel, only multiplier_check says so. */
ncclResult_t multiplier_load(cuda_context context, const multiplier **found);
ncclResult_t multiplier_check(const multiplier *self, allfold_dtype dtype);

/* In the current context. `to` may be `from`. */
ncclResult_t multiplier_run(const multiplier *self, void *to, const void *from, size_t count,
                            allfold_dtype dtype, coefficient factor, cudaStream_t stream);

#endif
