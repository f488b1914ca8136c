/* An address range whose pieces are mapped one by one, as PyTorch's expandable segments are. */
#ifndef ALLFOLD_TESTS_GPU_SEGMENT_H
#define ALLFOLD_TESTS_GPU_SEGMENT_H

#include "base/util.h"
#include "device.h"

#define PIECE (2 * MIB)

static inline char *segment_reserve(size_t pieces) {
    cuda_address start = 0;
    CHECK_CUDA(cuda.vmm_reserve(&start, pieces * PIECE, 0, 0, 0));
    return (char *)start;
}

/* New pages of GPU 0. */
static inline void segment_map(char *at, bool is_exportable) {
    int properties[8] __attribute__((aligned(8))) = {1, is_exportable, 1, 0};
    int access[3] = {1, 0, 3};
    uint64_t pages = 0;
    CHECK_CUDA(cuda.vmm_create(&pages, PIECE, properties, 0));
    CHECK_CUDA(cuda.vmm_map((uintptr_t)at, PIECE, 0, pages, 0));
    CHECK_CUDA(cuda.vmm_allow((uintptr_t)at, PIECE, access, 1));
    CHECK_CUDA(cuda.vmm_release(pages));
}

static inline void segment_unmap(char *at) {
    CHECK_CUDA(cuda.vmm_unmap((uintptr_t)at, PIECE));
}

#endif
