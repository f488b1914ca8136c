/* Ranges of a rank's heap that its own kernels and those of other ranks reach.
 *
 * Their pages must last while any of those kernels may run, and a rank may leave before its peers.
 * So the word after a range counts its guests, and whoever leaves last gives the pages back. */
#ifndef ALLFOLD_EXEC_GPU_SITE_PINNED_H
#define ALLFOLD_EXEC_GPU_SITE_PINNED_H

#include "cuda/chores.h"
#include "memory/heap.h"

typedef struct pinned {
    heap_range range;
    cuda_address address; /* 0 until it is pinned */
    chore release;
} pinned;

/* Zeros. */
allfold_status pinned_create(const context_ref *context, size_t bytes, pinned **made);

/* Maps a range of the heap behind `heap`. That is done anew even within a process, since an address
 * can be pinned only once. */
allfold_status pinned_visit(const context_ref *context, int heap, uint64_t offset, size_t bytes,
                            pinned **made);

/* The context has been entered. */
allfold_status pinned_pin(pinned *self);

/* It leaves a chore. NULL is ignored. */
void pinned_destroy(pinned *self);

/* heap_free for a range that may have guests, and whose last word is unused. */
void pinned_leave(heap_range *range);

#endif
