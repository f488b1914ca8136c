/* What the engine's files share: engine.c runs one task, engine_mail.c the messages, queue.c orders
 * tasks, and engine_wait.c lets threads wait for either. */
#ifndef ALLFOLD_EXEC_ENGINE_STATE_H
#define ALLFOLD_EXEC_ENGINE_STATE_H

#include <pthread.h>

#include "control/status/record.h"
#include "exec/executor.h"
#include "exec/mail/mail.h"
#include "exec/patience.h"
#include "exec/progress.h"

/* While the engine is idle, its executor, mail and links belong to the thread that issues calls,
 * which then needs no lock. Otherwise they belong to the holder of `drive_lock`. */
struct engine {
    executor executor;
    transports links;
    _Atomic(const atomic_bool *) failed;
    watch *watch;
    record_notes *notes;
    record_stamp *stamp; /* of the running task, if that is timed */
    watch_observer observer;
    patience fresh;
    struct pollfd *descriptors;
    int64_t stalled_since; /* after a failure */
    bool dispute_told;
    struct optimiser *optimiser; /* NULL on one host */
    uint64_t least_minded;       /* the count from which a task goes through it */
    bool is_minded;              /* the running task, which is then timed */

    /* Of the running task, for the control thread: 0, or 1 << 32 | its sequence number. */
    _Atomic uint64_t running;
    _Atomic int64_t timeout;
    atomic_bool looked; /* and found it blocked, since the last sample */

    atomic_int pending; /* tasks */
    _Atomic mail_load load;
    atomic_int waiters; /* threads that drive the queue in place of the progress thread */
    pthread_mutex_t queue_lock;
    queued_task *first, *last;
    pthread_mutex_t drive_lock;
    atomic_int contenders; /* threads that want it to post a message, and go first */
    atomic_bool dozing;    /* its holder sleeps */
    bool started;          /* the first task */
    int64_t held_since;    /* the first task has not been ready */
    atomic_bool is_held;   /* it was not when last asked */
    void (*look)(void *context);
    void *look_context;
    progress_client client;
    atomic_bool enrolled;

    mail mail;
    queued_mail *first_mail, *last_mail;
    bool is_shared;
    bool is_owing;              /* and so holds up exit */
    int64_t mail_stalled_since; /* after a failure */
};

static inline bool engine_is_idle(const engine *self) {
    return atomic_load_explicit(&self->pending, memory_order_acquire) == 0 &&
           atomic_load_explicit(&self->load, memory_order_acquire) == MAIL_NONE;
}

static inline bool engine_has_mail(const engine *self) {
    return self->load > MAIL_SHARED;
}

static inline bool engine_has_work(const engine *self) {
    return self->pending > 0 || engine_has_mail(self);
}

/* The communicator's failure, once engine_has_failed. */
allfold_status engine_await_verdict(engine *self);

allfold_status engine_begin(engine *self, const task *work);

/* Follows engine_begin, unless the task ends in a sprint. */
void engine_time_if_large(engine *self);

/* Comes before a sleep, which makes the running task a long one. */
void engine_time_sleeper(engine *self);

/* After RUN_FAILED, the executor's status is the communicator's failure. */
run_state engine_advance(engine *self);

/* These are for the holder of `drive_lock`. */
progress_state engine_drive(engine *self);
progress_state engine_drive_mail(engine *self);
int engine_prepare_sleep(engine *self, struct pollfd *descriptors, int64_t *longest);

/* Takes `drive_lock`, unless another thread has it or wants it. */
static inline bool engine_try_lock(engine *self) {
    return self->contenders == 0 && pthread_mutex_trylock(&self->drive_lock) == 0;
}

progress_state engine_try_drive(engine *self);

/* Follows new work, or a wish for `drive_lock`. Pairs with the look that precedes a doze. */
static inline void engine_rouse(engine *self) {
    if (self->dozing)
        transports_wake(&self->links);
}

/* Makes the engine a client of the progress thread, or fails the communicator. */
allfold_status engine_enrol(engine *self);

/* Waits until the engine is idle. */
void engine_settle(engine *self);

/* Whether this rank, or one that shares memory with it, knows of a failure. */
static inline bool engine_has_failed(const engine *self) {
    const atomic_bool *flag = atomic_load_explicit(&self->failed, memory_order_relaxed);
    return atomic_load_explicit(flag, memory_order_relaxed);
}

#endif
