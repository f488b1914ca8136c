/* Keeps a station's blobs, for as long as the communicator lives. */
#ifndef ALLFOLD_EXEC_GPU_COLLECTIVE_SHELF_H
#define ALLFOLD_EXEC_GPU_COLLECTIVE_SHELF_H

#include "exec/gpu/collective/abi.h"
#include "exec/gpu/site/pinned.h"

typedef struct shelf {
    context_ref context;
    struct board *boards; /* pinned; the newest has room */
    size_t board_used;
    cuda_address room, room_end; /* on the device */
} shelf;

/* The context has been entered. `*contents` are zeros for the caller to fill in. */
allfold_status shelf_add(shelf *self, size_t bytes, blob *made, void **contents);

void shelf_destroy(shelf *self);

#endif
