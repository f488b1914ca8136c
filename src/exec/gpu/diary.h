/* What a rank remembers of its turns. Only the thread that issues calls changes it. */
#ifndef ALLFOLD_EXEC_GPU_DIARY_H
#define ALLFOLD_EXEC_GPU_DIARY_H

#include "exec/gpu/seat.h"
#include "exec/gpu/turn.h"

/* Queueing waits while so many numbered turns are pending. */
enum { DIARY_TURNS = 1024 };

typedef struct capture capture;

typedef struct diary {
    _Atomic uint32_t newest;
    /* Of each pending turn: 0 for messages, or 1 << 32 | the collective's sequence number. */
    _Atomic uint64_t calls[DIARY_TURNS];
    uint64_t stream_id; /* of the newest */
    int64_t newest_at;
    _Atomic uint32_t queued; /* the newest whose work the driver has taken whole */
    keepsake *first_kept, *last_kept;
    cuda_event handover; /* from a default stream to the private one */

    /* While a graph lives, every turn waits for `order` and records it. */
    cuda_event order;
    capture *captures; /* newest first */
    atomic_int graphs; /* captures that are not gone */
    int capture_count;

    uint32_t next_note;
    bool is_note_taken[SEAT_NOTES];

    /* Under the lock of twins.c: the newest collective of a rank with a twin. */
    struct gpu *next_twin;
    uint64_t twin_job, twin_stream;
    uint32_t twin_first, twin_last; /* the calls that it has put on that stream in a row */
} diary;

/* ---- capture.c ---- */

/* The context has been entered. Each has the stream wait for the turn before, or the next turn for
 * this one. */
allfold_status capture_begin(gpu *self, cuda_stream stream, uint64_t stream_id, uint64_t id,
                             capture **found);
allfold_status capture_end(gpu *self, cuda_stream stream, capture *found);

void capture_keep(capture *found, keepsake *kept);

/* Releases what graphs that are gone have kept. Returns whether none is left. */
bool capture_reap(gpu *self);

/* Whether a graph that has been launched may still run a turn. Any thread may ask. */
bool capture_is_busy(const gpu *self);

/* ---- turn.c ---- */

/* Releases the keepsakes of numbered turns up to `ended`. */
void turn_reap(gpu *self, uint32_t ended);

/* ---- twins.c ---- */

/* Refuses a collective that another rank of its job has put on the same stream. */
allfold_status twins_check(gpu *self, uint64_t stream, uint32_t sequence);
void twins_forget(gpu *self);

/* Around the queueing of a turn. The second follows only if the first returns true. */
bool twins_latch(gpu *self, bool is_new_stream);
void twins_unlatch(const gpu *self);

/* ---- wait.c ---- */

void gpu_await(gpu *self, uint32_t number);

/* Fails the communicator if the context has failed. It seldom really looks. */
void gpu_check_health(gpu *self, int64_t now);

#endif
