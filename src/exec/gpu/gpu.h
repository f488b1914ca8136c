/* Runs one rank's calls on CUDA memory, in stream order.
 *
 * Each collective, and each batch of messages, is a turn. A rank's turns run one after another,
 * whatever their streams. Those that are not captured in a graph are numbered from 1. */
#ifndef ALLFOLD_EXEC_GPU_GPU_H
#define ALLFOLD_EXEC_GPU_GPU_H

#include "base/log.h"
#include "control/watch/watch.h"
#include "cuda/context.h"
#include "exec/engine.h"

typedef struct gpu gpu;

/* What it points to outlives the gpu, but not a chore that the gpu leaves. */
typedef struct gpu_context {
    int rank;
    int size;
    const logger *log;
    const settings *settings;
    job *job;
    watch *watch;
    engine *engine;
    const selector *choices; /* for host memory */
} gpu_context;

/* A stream that has been checked. */
enum { CUDA_CAPTURE_ACTIVE = 1, CUDA_STREAM_LEGACY = 1, CUDA_STREAM_PER_THREAD = 2 };
typedef struct gpu_stream {
    cuda_stream handle;
    uint64_t capture; /* the id of the capture that it is in, or 0 */
    /* The caller must wait for the turn, even if it was asked only to queue it: see turn_begin. */
    bool blocks;
} gpu_stream;

/* What checking a call has found out. */
typedef struct gpu_call {
    gpu_stream stream;
    allocation buffers[2]; /* the input and the output */
    /* From the start of each to the end of its last block; 0 if it has no elements. */
    size_t bytes[2];
} gpu_call;

/* Touches neither CUDA nor any peer. */
allfold_status gpu_create(const gpu_context *context, gpu **made);

/* Lets queued turns end first, which is prompt after a failure. */
void gpu_destroy(gpu *self);

/* Whether this rank can serve the call. A refusal is local and leaves the communicator whole: no
 * driver, no GPU, pointers that the device cannot reach, a capture of a call that `is_awaited`.
 * `stream` NULL is the legacy default stream. */
allfold_status gpu_check(gpu *self, const task *work, void *stream, bool is_awaited);

/* The same for a send or a receive, whose buffer is `buffers[0]`. */
allfold_status gpu_check_message(gpu *self, const message *work, void *stream, bool is_awaited);

/* What the newest check found. Copy it to queue the call after another check. */
const gpu_call *gpu_checked(const gpu *self);

/* What the signature of the collective that has just been checked says of its memory: see
 * mirror/memory_poll.h. One that says ALLFOLD_HOST needs no set-up. */
allfold_memory gpu_sign_memory(gpu *self, allfold_collective collective);

/* Whether queueing a collective will return without waiting for other ranks. */
bool gpu_is_set_up(const gpu *self);

/* Meets the other ranks under the signature of their first collective on CUDA memory, which has
 * been checked and recorded. Any failure here, and in those below, fails the communicator. */
allfold_status gpu_set_up(gpu *self, const task *first);

/* Queues a collective that has been checked and recorded, and sets up first if need be. `*number`
 * is its turn's, and means nothing if it was captured. */
allfold_status gpu_enqueue(gpu *self, const task *work, const gpu_call *call, uint32_t *number);

/* Whether the turn has ended, well or not. Any thread may ask. */
bool gpu_has_ended(gpu *self, uint32_t number);

/* Waits until the turn has ended, and returns its status. Any thread may wait. */
allfold_status gpu_wait(gpu *self, uint32_t number);

/* Returns false if every numbered turn that has ended was done well. */
bool gpu_find_spoiled(gpu *self, uint32_t *last_good);

/* The first collective among those, if there is one. */
bool gpu_find_spoiled_call(gpu *self, uint32_t *sequence);

/* Waits for every turn that is queued, and for graphs that have been launched. */
allfold_status gpu_sync(gpu *self);

#endif
