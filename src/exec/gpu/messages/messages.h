/* Sends and receives on CUDA memory. docs/internals.md describes how they travel. */
#ifndef ALLFOLD_EXEC_GPU_MESSAGES_MESSAGES_H
#define ALLFOLD_EXEC_GPU_MESSAGES_MESSAGES_H

#include "exec/gpu/gpu.h"

/* A rank's checked messages that advance together, in the order of their calls. It has as many
 * sends to the rank itself as receives from it. */
typedef struct message_batch {
    gpu *owner;
    const message *list;
    const gpu_stream *streams; /* of each message; all are in one capture, or in none */
    int count;
} message_batch;

/* Whether the peer is known to pass host memory. */
bool messages_are_mirrored(const gpu *owner, int peer);

/* Sets up the pairs that have had no message yet, all at once, and so waits for those peers. A
 * failure is the communicator's. */
void messages_meet(const message_batch *batches, int count);

/* Queues a batch that has been through messages_meet as one turn, for which all its streams wait. A
 * failure is the communicator's. */
allfold_status messages_enqueue(const message_batch *work, uint32_t *number);

#endif
