/* The record of a communicator's recent calls: when each ran, and how far they have got.
 *
 * The watch's history says what the calls were. Times come from the control thread's samples, so
 * that a small call reads no clock; the host executor measures those that are long. */
#ifndef ALLFOLD_CONTROL_STATUS_RECORD_H
#define ALLFOLD_CONTROL_STATUS_RECORD_H

#include "control/watch/watch.h"

/* So many calls that have ended are kept, and all that have not. */
enum { RECORD_ENDED_CALLS = 1024 };

/* Of a call that was long. Times are clock_now's, and `end` is 0 until then. */
typedef struct record_stamp {
    _Atomic int64_t start, end;
    _Atomic uint32_t sequence;
    atomic_bool is_start_measured;
} record_stamp;

/* What executors write, without a lock. */
typedef struct record_notes {
    _Atomic uint32_t host_ended; /* the last call that the host executor brought to a good end */
    _Atomic uint32_t gpu_queued; /* the last that reached its stream */
    record_stamp stamps[WATCH_HISTORY];
} record_notes;

typedef struct record_span {
    int64_t start, end;
} record_span;

/* The control lock guards all but `notes`. After a failure nothing else changes. */
typedef struct record_book {
    record_notes notes;
    uint32_t made, ended; /* the first call that had not, at the last sample */
    uint32_t kept;        /* of the calls before `ended` */
    uint64_t ended_count;
    int64_t sampled_at;
    record_span estimates[WATCH_HISTORY];
} record_book;

record_notes *record_get_notes(watch *self);

static inline void record_note_end(record_notes *notes, uint32_t sequence) {
    atomic_store_explicit(&notes->host_ended, sequence, memory_order_release);
}

static inline void record_note_queued(record_notes *notes, uint32_t sequence) {
    atomic_store_explicit(&notes->gpu_queued, sequence, memory_order_release);
}

/* The caller stores the stamp's end. */
record_stamp *record_stamp_start(record_notes *notes, uint32_t sequence, int64_t start,
                                 bool is_measured);

/* Has a communicator that has made no call go on as if it had ended `count`. */
void record_skip_to(watch *self, uint64_t count);

/* Writes the record as allfold_comm_write_trace does. It takes the control lock. */
allfold_status record_write(watch *self, const char *pattern);

/* How many calls have ended well or were refused, once none is pending. `spoiled` is NULL, or the
 * first that reached its stream and failed there. It takes the control lock. */
uint64_t record_count_completed(watch *self, const uint32_t *spoiled);

/* ---- For the watch ---- */

void record_open(record_book *self);

/* watch_look, whose findings the record takes in. */
void record_look(watch *self);

/* Closes the record with the watch's failure, and writes it to ALLFOLD_TRACE_FILE if that is set.
 */
void record_fail(watch *self);

#endif
