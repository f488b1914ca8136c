/* Where the process's counters are kept. Whatever counts often has a tally of its own, with one
 * writer at a time, and a reader adds them all up. */
#ifndef ALLFOLD_CONTROL_STATUS_TALLY_H
#define ALLFOLD_CONTROL_STATUS_TALLY_H

#include <stdatomic.h>
#include <stdint.h>

#include "plan/collective.h"

typedef enum tally_slot {
    TALLY_CALLS, /* for each kind of call, as is the next */
    TALLY_BYTES = TALLY_CALLS + CALL_KINDS,
    TALLY_SENT = TALLY_BYTES + CALL_KINDS,
    TALLY_RECEIVED,
    TALLY_RESUMED,
    TALLY_SILENT,
    TALLY_FAILURES,
    TALLY_SLOTS
} tally_slot;

typedef struct tally {
    _Atomic uint64_t of[TALLY_SLOTS];
    struct tally *next, **link;
} tally;

/* These three take the control lock. A tally starts as zeros, and its counts outlive it. */
void tally_open(tally *self);
void tally_close(tally *self);
void tally_sum(uint64_t sums[TALLY_SLOTS]);

static inline void tally_add(tally *self, int slot, uint64_t amount) {
    uint64_t before = atomic_load_explicit(&self->of[slot], memory_order_relaxed);
    atomic_store_explicit(&self->of[slot], before + amount, memory_order_relaxed);
}

static inline void tally_call(tally *self, int kind, uint64_t bytes) {
    tally_add(self, TALLY_CALLS + kind, 1);
    tally_add(self, TALLY_BYTES + kind, bytes);
}

/* Counts what is rare, from any thread and under any lock. */
void tally_event(tally_slot slot);

#endif
