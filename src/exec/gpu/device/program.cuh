/* Reading a program. */
#ifndef ALLFOLD_EXEC_GPU_DEVICE_PROGRAM_CUH
#define ALLFOLD_EXEC_GPU_DEVICE_PROGRAM_CUH

#include "exec/gpu/collective/abi.h"
#include "exec/gpu/device/ptx.cuh"

static DEVICE const program_step *steps_of(const program *plan) {
    return (const program_step *)(plan + 1);
}

static DEVICE const program_port *ports_of(const program *plan) {
    return (const program_port *)(steps_of(plan) + plan->step_count);
}

static DEVICE const program_move *moves_of(const program *plan) {
    return (const program_move *)(ports_of(plan) + plan->port_count);
}

static DEVICE const uint32_t *lists_of(const program *plan) {
    return (const uint32_t *)(moves_of(plan) + plan->move_count);
}

static DEVICE uint32_t slot_of(int holding, uint32_t rank, uint32_t size, uint32_t block) {
    if (holding <= HAS_BLOCKS)
        return holding == HAS_BLOCKS ? block : 0;
    const uint32_t slot = rank + (holding == HAS_BLOCKS_AHEAD ? block : size - block);
    return slot < size ? slot : slot - size;
}

template <class T> static DEVICE T least(T a, T b) {
    return a < b ? a : b;
}

#endif
