/* The embedded kernels, loaded once for each context. */
#ifndef ALLFOLD_EXEC_GPU_KERNELS_H
#define ALLFOLD_EXEC_GPU_KERNELS_H

#include "cuda/driver.h"

typedef enum kernel_id {
    KERNEL_COLLECTIVE,
    KERNEL_SMALL,
    KERNEL_MESSAGES,
    KERNEL_PROBE,
    KERNEL_COUNT
} kernel_id;

typedef struct kernel {
    cuda_function function;
    unsigned most_blocks; /* of KERNEL_THREADS threads, that the GPU holds at once */
} kernel;

/* The context has been entered. The first call in a context waits for all its streams. */
allfold_status kernels_find(uint64_t context_id, int device, const kernel **by_id);

#endif
