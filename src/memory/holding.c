/* Device memory that the library has from the driver, and must give back. */
#include "memory/holding.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "cuda/chores.h"

#define RECLAIM_PATIENCE (2 * SECOND)

static atomic_int starved_threads;

static cuda_result allocate(holding_kind kind, size_t bytes, vmm_range *range) {
    int mode = CUDA_CAPTURE_RELAXED;
    if (kind != HOLDING_VMM)
        range->bytes = range->mapped = bytes;
    cuda.swap_capture_mode(&mode);
    cuda_result result =
        kind == HOLDING_VMM ? vmm_allocate(bytes, range) : cuda.allocate(&range->start, bytes);
    cuda.swap_capture_mode(&mode);
    return result;
}

allfold_status holding_allocate(holding_kind kind, size_t bytes, holding *made) {
    vmm_range range = {0};
    size_t least = bytes ? bytes : 1;
    cuda_result result = allocate(kind, least, &range);
    int64_t deadline = clock_now() + RECLAIM_PATIENCE;
    while (result == CUDA_OUT_OF_MEMORY && chores_remain() && clock_now() < deadline) {
        starved_threads++;
        chores_run();
        starved_threads--;
        clock_sleep(MILLISECOND);
        result = allocate(kind, least, &range);
    }
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes of device memory", bytes);
    TRY(cuda_check(result, action));
    *made = (holding){kind, range};
    return ALLFOLD_OK;
}

void holding_release(holding *self, bool in_context) {
    int mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(&mode);
    if (self->kind == HOLDING_VMM)
        vmm_free(&self->range);
    else if (self->kind == HOLDING_PLAIN && in_context)
        cuda.release(self->range.start);
    else if (self->kind == HOLDING_IPC && in_context)
        cuda.ipc_close(self->range.start);
    cuda.swap_capture_mode(&mode);
    *self = (holding){0};
}

bool holding_is_starved(void) {
    return starved_threads > 0;
}
