/* The allfold communicator behind each of the program's. */
#ifndef ALLFOLD_MPI_PARTS_H
#define ALLFOLD_MPI_PARTS_H

#include "base.h"

enum { PART_BITS = 8 };

/* Like the calls on its communicator, it belongs to one thread at a time. */
typedef struct __attribute__((aligned(64))) part {
    _Atomic uintptr_t key; /* of the MPI_Comm; 0 while nobody may find it */
    allfold_comm *comm;
    MPI_Comm handle;
    int rank, size;
    size_t *tables;    /* room for four arrays of `size` */
    bool has_gpus;     /* the same on all ranks: some have been seen to use CUDA */
    void *gpu_context; /* to which allfold has tied this rank */
    uint64_t served[COLLECTIVES];
} part;

/* Hints, hashed by handle. Parts lie in a static array, so a stale hint can be followed. */
extern HIDDEN part *_Atomic parts_recent[1 << PART_BITS];

/* A collective call on MPI_COMM_WORLD, which sets the layer up until MPI_Finalize. */
HIDDEN void parts_start(void);

HIDDEN part *parts_look_up(MPI_Comm handle);

/* NULL, on all its ranks, for a communicator that is left to MPI. The first call is collective. */
ALWAYS_INLINE part *parts_find(MPI_Comm handle) {
    part *hint =
        atomic_load_explicit(&parts_recent[HASH_HANDLE(handle, PART_BITS)], memory_order_acquire);
    return LIKELY(hint &&
                  atomic_load_explicit(&hint->key, memory_order_acquire) == ~(uintptr_t)handle)
               ? hint
               : parts_look_up(handle);
}

/* Calls the communicator's error handler with a code whose string is `sentence`, and returns it. */
HIDDEN __attribute__((cold)) int parts_raise(part *self, const char *sentence);

#endif
