/* Keeps a rank's turns in order across streams and graphs, and what they use alive. */
#ifndef ALLFOLD_EXEC_GPU_TURN_H
#define ALLFOLD_EXEC_GPU_TURN_H

#include "cuda/batch.h"
#include "exec/gpu/gpu.h"

/* Something that a turn needs for as long as it may run. */
typedef struct keepsake {
    /* Runs some time after the turn has ended, or its graph and all copies of that are gone: on the
     * thread that issues calls, or once the gpu has been destroyed on any. The gpu's parts are
     * destroyed only afterwards. It must not block. */
    void (*release)(struct keepsake *self);
    uint32_t number;
    struct keepsake *next;
} keepsake;

typedef struct turn {
    batch ops; /* on the stream on which the turn really runs */
    bool is_captured;
    uint32_t number; /* unless it is captured */
    struct capture *capture;
    int capture_mode;
    bool is_latched;
} turn;

/* Enters the rank's context, and has the stream wait for the turn before. If it succeeds, turn_end
 * must follow. Between the two, queue work that makes `seat.ended` the turn's number as its last
 * act, whatever happens to the communicator, unless the turn is captured. Calls to the driver that
 * a capture forbids are allowed there.
 *
 * Two ranks of a process that wait for each other on one stream would wait for ever. So where they
 * might share a default stream, the turn runs on a private one, and `blocks` is set.
 *
 * `call` is that of a collective, and NULL for messages. */
allfold_status turn_begin(gpu *self, const gpu_stream *stream, const task *call, turn *begun);

void turn_keep(gpu *self, const turn *now, keepsake *kept);

/* Notes of the rank's seat, one after another, that hold `bytes` and last as long as a keepsake. */
allfold_status turn_take_notes(gpu *self, const turn *now, size_t bytes, uint32_t *first);

/* Flushes the batch and leaves the context. Unless `status` is OK, that fails the communicator; the
 * turn is then ended behind whatever has been queued. */
allfold_status turn_end(gpu *self, turn *now, allfold_status status);

/* For a host thread that is about to let a stream go with its work undone. */
void turn_spoil(gpu *self);

#endif
