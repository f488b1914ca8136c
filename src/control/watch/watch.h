/* Watches one communicator's calls from the control thread, and holds its failure.
 *
 * Executors keep no deadlines. The watch samples them, compares signatures with other ranks when a
 * call stalls, warns, and decides on a failure, which it spreads to every rank. */
#ifndef ALLFOLD_CONTROL_WATCH_WATCH_H
#define ALLFOLD_CONTROL_WATCH_WATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "allfold.h"
#include "base/clock.h"
#include "plan/signature.h"

typedef struct watch watch;

/* How many calls a rank remembers, and so how many may be pending. */
enum { WATCH_HISTORY = 4096 };

/* A rank may fail just after it has finished a call that others are still in. So a running call is
 * given up only when it has made no progress for this long since the failure. */
#define WATCH_GRACE (100 * MILLISECOND)

/* Sequence numbers start just short of their wrap-around, so that every job crosses it. */
#define WATCH_FIRST_SEQUENCE (UINT32_MAX - 99)

/* The number by which messages name a call: the first is #1. */
static inline uint32_t watch_call_number(uint32_t sequence) {
    return sequence - WATCH_FIRST_SEQUENCE + 1;
}

/* The calls that this rank has made. The thread that issues calls is the one writer. */
typedef struct watch_history {
    _Atomic uint32_t next; /* the sequence number of the next call */
    uint32_t chain;        /* stands for all calls so far */
    _Atomic uint64_t calls[WATCH_HISTORY][3];
} watch_history;

watch_history *watch_get_history(watch *self);

static inline uint32_t watch_next_sequence(const watch_history *history) {
    return atomic_load_explicit(&history->next, memory_order_relaxed);
}

/* A kind of memory, as it lies in a signature's last word. */
static inline uint64_t watch_memory_bits(unsigned kind) {
    uint64_t words[3];
    memcpy(words, &(signature){.memory = kind & 3}, sizeof words);
    return words[2];
}

/* What stands for a call and all before it. A refused call leaves that as it was. The kind of
 * memory does not count, since a call may be recorded before that is settled. */
static inline uint32_t watch_chain(const signature *call) {
    uint64_t words[3];
    memcpy(words, call, sizeof words);
    words[2] &= ~watch_memory_bits(3);
    uint64_t hash = (words[0] * 0x9e3779b97f4a7c15U + words[2]) * 0xbf58476d1ce4e5b9U + words[1];
    return call->refused ? call->digest : (uint32_t)(hash * 0x94d049bb133111ebU >> 32);
}

/* Remembers the call that has the next sequence number, and adds the earlier calls to its digest.
 * So ranks that differed in a call without noticing differ in every later one. */
static inline void watch_record(watch_history *history, signature *call) {
    signature whole = *call;
    whole.digest = history->chain + (whole.refused ? 0 : whole.digest);
    uint64_t words[3];
    memcpy(words, &whole, sizeof words);
    /* One wide store, since the copy that follows would stall on a narrow one. */
    uint64_t __attribute__((vector_size(16))) front = {words[0], words[1]};
    memcpy(call, &front, sizeof front);
    history->chain = watch_chain(&whole);
    for (int i = 0; i < 3; i++)
        atomic_store_explicit(&history->calls[whole.sequence % WATCH_HISTORY][i], words[i],
                              memory_order_relaxed);
    atomic_store_explicit(&history->next, whole.sequence + 1, memory_order_release);
}

/* An executor's oldest call that has not ended. */
typedef struct watch_sample {
    uint32_t sequence;
    uint32_t beats;  /* changes whenever the call makes progress */
    bool started;    /* false while its stream has not reached it: that is no stall */
    bool lagging;    /* its executor has not looked since the last sample */
    int waiting_for; /* a rank, or -1 */
    int64_t timeout;
    /* These count even if no call is pending. */
    bool is_disputed; /* as by watch_dispute */
    uint32_t disputed;
    const struct failure *verdict; /* fails the communicator with this text */
} watch_sample;

/* The callbacks run under the control lock, mostly on the control thread. They must not block, and
 * must not call the functions below, except watch_failed. */
typedef struct watch_observer {
    /* Called every 50 ms, after a failure too. Returns false when no call is pending. */
    bool (*sample)(struct watch_observer *self, watch_sample *sample);
    /* Called once, when the communicator has failed. */
    void (*alarm)(struct watch_observer *self);
    watch_sample last; /* the watch's own */
    struct watch_observer *next;
} watch_observer;

void watch_attach(watch *self, watch_observer *observer);
void watch_detach(watch *self, watch_observer *observer);

/* Whether a failure stands. It takes no lock. */
bool watch_failed(const watch *self);

/* A process that was stopped may not have heard yet that the others gave up on it. If the control
 * thread is overdue, this waits briefly until it has read what has arrived. Otherwise it costs one
 * look at a coarse clock. */
void watch_catch_up(watch *self);

/* The failure that stands, which also becomes the calling thread's last error. */
allfold_status watch_status(watch *self);

/* Fails the communicator on every rank with the calling thread's last error, told as this rank's,
 * unless it has failed already. Returns watch_status. */
allfold_status watch_fail(watch *self, allfold_status status);

/* The same under the control lock. */
void watch_fail_locked(watch *self, allfold_status status);

/* For a thread that waits for this communicator: calls its waiter, which may fail that. */
void watch_call_waiter(watch *self);

/* An executor saw that ranks differ in call `sequence`. A failure follows within about a second,
 * once the ranks have compared their calls. Saying it again is harmless. */
void watch_dispute(watch *self, uint32_t sequence);

#endif
