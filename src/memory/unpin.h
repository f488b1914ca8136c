/* Undoes context_pin, without harm to a graph that any thread is capturing. */
#ifndef ALLFOLD_MEMORY_UNPIN_H
#define ALLFOLD_MEMORY_UNPIN_H

#include "cuda/driver.h"

/* The caller is inside quiet_enter, and in the context. */
static inline void unpin(void *memory) {
    int mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(&mode);
    cuda.host_unregister(memory);
    cuda.swap_capture_mode(&mode);
}

#endif
