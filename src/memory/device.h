/* The CUDA buffers of allfold_alloc. */
#ifndef ALLFOLD_MEMORY_DEVICE_H
#define ALLFOLD_MEMORY_DEVICE_H

#include "memory/share.h"

allfold_status device_allocate(size_t bytes, void **buffer);

/* Returns false if `buffer` is not one of them. The memory goes back to the driver once the
 * process has no call on a stream and no other process maps it, which may be later. */
bool device_free(void *buffer);

/* A guess at whether other processes would map the buffer, which does not ask the driver. */
static inline bool device_is_lendable(const allocation *found, const void *pointer) {
    return share_is_likely(found, (uintptr_t)pointer);
}

/* Whether another GPU of this process, with peer access enabled, can read and write the memory by
 * the same address. Pools and VMM memory keep their own lists of who may. */
static inline bool device_is_peer_readable(const allocation *found) {
    return found->is_reachable && (found->is_plain || found->device == ANY_DEVICE);
}

#endif
