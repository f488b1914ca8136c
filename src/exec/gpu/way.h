/* The ways in which a GPU rank reaches another's memory, for collectives and messages alike. */
#ifndef ALLFOLD_EXEC_GPU_WAY_H
#define ALLFOLD_EXEC_GPU_WAY_H

#include <stdint.h>

#include "base/transports.h"

/* Best first. Those before WAY_PINNED are in device memory. Only messages name the last two. */
typedef enum gpu_way {
    WAY_IN_PROCESS,
    WAY_VMM,
    WAY_IPC,
    WAY_PINNED,
    WAY_RELAYED, /* both rings are this rank's, and the relay is the other end */
    WAY_MIRRORED /* there are no rings: the peer passes host memory */
} gpu_way;

/* Its bit of ALLOW_WAYS, or 0 if it maps no device memory of another process. */
static inline uint32_t way_bit(gpu_way way) {
    return way == WAY_VMM ? ALLOW_CUDA_VMM : way == WAY_IPC ? ALLOW_CUDA_IPC : 0;
}

#endif
