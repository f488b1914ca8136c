/* How a thread waits for a peer: it spins, then yields, and then sleeps. */
#ifndef ALLFOLD_EXEC_PATIENCE_H
#define ALLFOLD_EXEC_PATIENCE_H

#include <poll.h>
#include <sched.h>

#include "base/clock.h"
#include "base/util.h"
#include "base/waiter.h"

/* A sleep ends by itself after this long, so that even a lost wake-up only delays. */
#define LONG_SLEEP (50 * MILLISECOND)
#define SHORT_SLEEP (100 * MICROSECOND)

/* Made anew whenever there is progress. */
typedef struct patience {
    int spins;
    int64_t yield_for;
    int64_t since;
} patience;

/* Waits a moment. Returns false, at once, when it is time to sleep. */
static inline bool patience_linger(patience *self) {
    if (LIKELY(self->spins > 0)) {
        self->spins--;
        cpu_relax();
        return true;
    }
    int64_t now = clock_now();
    if (self->since == 0)
        self->since = now;
    if (now - self->since > self->yield_for)
        return false;
    sched_yield();
    return true;
}

static inline bool patience_has_spun(const patience *self) {
    return self->since != 0;
}

static inline void patience_sleep(struct pollfd *descriptors, int count, int64_t longest) {
    struct timespec limit = clock_timespec(waiter_bound(longest));
    ppoll(descriptors, (nfds_t)count, &limit, NULL);
}

#endif
