/* A kernel. */
#include "exec/gpu/device/ptx.cuh"

KERNEL(512, 2) allfold_probe_kernel(ARGUMENTS uint64_t args) {
    (void)args;
}
