/* Keeps the kernels of one process, which wait for each other, from standing behind each other. */
#include <pthread.h>
#include <sched.h>

#include "exec/gpu/state.h"

/* A stream that has had no turn for this long may have lost its hardware queue. */
#define IDLE_TIME MILLISECOND

/* The thread before may be held up in the driver, by the very rank that waits here. */
#define LATCH_PATIENCE (20 * MILLISECOND)

enum { LATCHES = 64 };

static atomic_bool latches[LATCHES]; /* by device */

static pthread_mutex_t twins_lock = PTHREAD_MUTEX_INITIALIZER;
static gpu *twins;

static void forget_in_child(void) {
    pthread_mutex_init(&twins_lock, NULL);
    twins = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

void twins_forget(gpu *self) {
    pthread_mutex_lock(&twins_lock);
    for (gpu **link = &twins; *link; link = &(*link)->turns.next_twin)
        if (*link == self) {
            *link = self->turns.next_twin;
            break;
        }
    pthread_mutex_unlock(&twins_lock);
}

/* The first kernel would wait for the one behind it. */
allfold_status twins_check(gpu *self, uint64_t stream, uint32_t sequence) {
    diary *own = &self->turns;
    int rival = -1;
    pthread_mutex_lock(&twins_lock);
    if (!own->twin_job) {
        own->next_twin = twins;
        twins = self;
        own->twin_job = job_name(self->comm.job) | 1;
        own->twin_stream = ~stream;
    }
    own->twin_first = own->twin_stream == stream ? own->twin_first : sequence;
    own->twin_last = sequence;
    own->twin_stream = stream;
    for (const gpu *other = twins; other; other = other->turns.next_twin) {
        const diary *theirs = &other->turns;
        if (other != self && theirs->twin_job == own->twin_job && theirs->twin_stream == stream &&
            sequence - theirs->twin_first <= theirs->twin_last - theirs->twin_first)
            rival = other->comm.rank;
    }
    pthread_mutex_unlock(&twins_lock);
    if (rival < 0)
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "it queued call #%u on the same stream as rank %d; give each rank its own",
                     watch_call_number(sequence), rival);
}

/* The driver gives an idle stream a free hardware queue when it gets work. Threads that launch at
 * the same moment are often given the same one (28 times in 30, with driver 580), and the second
 * kernel then never starts while the first waits for it. */
bool twins_latch(gpu *self, bool is_new_stream) {
    const int64_t now = clock_now(), before = self->turns.newest_at;
    self->turns.newest_at = now;
    if (!is_new_stream && now - before < IDLE_TIME)
        return false;
    while (atomic_exchange(&latches[self->place.device % LATCHES], true)) {
        if (clock_now() - now > LATCH_PATIENCE)
            return false;
        sched_yield();
    }
    return true;
}

void twins_unlatch(const gpu *self) {
    latches[self->place.device % LATCHES] = false;
}
