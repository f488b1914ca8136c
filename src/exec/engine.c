/* Runs one task to its end or to the communicator's failure, under the eyes of the watch. */
#include <stdlib.h>

#include "exec/engine_state.h"

/* A peer tells its verdict to the control plane before it raises the flag in shared memory. */
#define VERDICT_PATIENCE (2 * SECOND)

static bool sample(watch_observer *observer, watch_sample *out) {
    engine *self = CONTAINER_OF(observer, engine, observer);
    uint64_t running = atomic_load_explicit(&self->running, memory_order_acquire);
    *out = (watch_sample){.sequence = (uint32_t)running,
                          .beats = self->executor.beats,
                          .started = running != 0,
                          .lagging = !atomic_exchange(&self->looked, false),
                          .waiting_for = self->executor.waiting_for,
                          .timeout = self->timeout};
    if (running)
        return true;
    pthread_mutex_lock(&self->queue_lock);
    const queued_task *first = self->first;
    if (first) {
        out->sequence = first->task.signature.sequence;
        out->timeout = first->task.timeout;
    }
    pthread_mutex_unlock(&self->queue_lock);
    return first != NULL;
}

static void sound_alarm(watch_observer *observer) {
    engine *self = CONTAINER_OF(observer, engine, observer);
    self->links.shm.common->failed = true;
    transports_wake(&self->links);
}

/* A pass over network links makes system calls, and takes ten times as long. */
static patience choose_patience(const transports *links, bool crowded) {
    int spins = links->tcp ? 200 : 2000;
    return (patience){.spins = crowded ? 0 : spins, .yield_for = 2 * MILLISECOND};
}

static void release(engine *self) {
    mail_close(&self->mail);
    executor_close(&self->executor);
    transports_close(&self->links);
    free(self->descriptors);
    free(self);
}

static allfold_status open_parts(engine *self, job *membership, int rank, const selector *choices,
                                 const logger *log) {
    TRY(transports_open(&self->links, membership, rank, choices->size));
    TRY(executor_open(&self->executor, &self->links, choices, log));
    mail_open(&self->mail, &self->links, membership, log, self->executor.streaming_bytes);
    self->descriptors = calloc((size_t)choices->size, sizeof *self->descriptors);
    return self->descriptors ? ALLFOLD_OK : error_no_memory();
}

allfold_status engine_create(job *membership, int rank, const selector *choices, const logger *log,
                             engine **made) {
    engine *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (engine){.watch = job_watch(membership),
                     .observer = {.sample = sample, .alarm = sound_alarm},
                     .queue_lock = PTHREAD_MUTEX_INITIALIZER,
                     .drive_lock = PTHREAD_MUTEX_INITIALIZER};
    allfold_status status = open_parts(self, membership, rank, choices, log);
    if (status != ALLFOLD_OK) {
        release(self);
        return status;
    }
    self->fresh = choose_patience(&self->links, job_is_crowded(membership));
    watch_attach(self->watch, &self->observer);
    if (watch_failed(self->watch))
        sound_alarm(&self->observer);
    *made = self;
    return ALLFOLD_OK;
}

void engine_destroy(engine *self) {
    self->mail.closing = true;
    engine_settle(self);
    if (self->enrolled)
        progress_leave(&self->client);
    watch_detach(self->watch, &self->observer);
    release(self);
}

allfold_status engine_await_verdict(engine *self) {
    for (int64_t waited = 0; !watch_failed(self->watch); waited += MILLISECOND) {
        if (waited > VERDICT_PATIENCE)
            return watch_fail(
                self->watch,
                error_set(ALLFOLD_ERR_PEER_LOST, "a rank of its host failed, and left no word"));
        clock_sleep(MILLISECOND);
    }
    return watch_status(self->watch);
}

inline allfold_status engine_begin(engine *self, const task *work) {
    if (self->links.tcp)
        watch_catch_up(self->watch);
    if (UNLIKELY(engine_has_failed(self)))
        return engine_await_verdict(self);
    allfold_status status = executor_start(&self->executor, work);
    if (UNLIKELY(status != ALLFOLD_OK))
        return watch_fail(self->watch, status);
    atomic_store_explicit(&self->timeout, work->timeout, memory_order_relaxed);
    atomic_store_explicit(&self->running, UINT64_C(1) << 32 | work->signature.sequence,
                          memory_order_release);
    return ALLFOLD_OK;
}

static run_state give_up(engine *self, allfold_status own) {
    if (own != ALLFOLD_OK)
        watch_fail(self->watch, own);
    executor_abandon(&self->executor);
    self->running = 0;
    return executor_fail(&self->executor, engine_await_verdict(self));
}

static run_state handle_trouble(engine *self) {
    if (self->executor.disputed && !self->dispute_told) {
        self->dispute_told = true;
        watch_dispute(self->watch, self->executor.call.sequence);
    }
    if (!engine_has_failed(self))
        return RUN_BLOCKED;
    int64_t now = clock_now();
    if (self->stalled_since == 0)
        self->stalled_since = now;
    return now - self->stalled_since > WATCH_GRACE ? give_up(self, ALLFOLD_OK) : RUN_BLOCKED;
}

inline run_state engine_advance(engine *self) {
    run_state state = executor_advance(&self->executor);
    if (state == RUN_DONE)
        atomic_store_explicit(&self->running, 0, memory_order_relaxed);
    else if (state == RUN_MOVED)
        self->stalled_since = 0;
    else if (UNLIKELY(state == RUN_FAILED))
        return give_up(self, self->executor.status);
    else if (UNLIKELY(self->executor.disputed || engine_has_failed(self)))
        return handle_trouble(self);
    else
        atomic_store_explicit(&self->looked, true, memory_order_relaxed);
    return state;
}

static void doze(engine *self) {
    int64_t longest = LONG_SLEEP;
    int count = transports_prepare_sleep(&self->links, self->descriptors, &longest);
    patience_sleep(self->descriptors, count, longest);
}

static allfold_status run_to_end(engine *self, patience waiting) {
    for (;;) {
        run_state state = engine_advance(self);
        if (state == RUN_DONE)
            return ALLFOLD_OK;
        if (state == RUN_MOVED)
            waiting = self->fresh;
        else if (UNLIKELY(state == RUN_FAILED))
            return self->executor.status;
        else if (!patience_linger(&waiting))
            doze(self);
        if (UNLIKELY(patience_has_spun(&waiting)))
            watch_call_waiter(self->watch);
    }
}

__attribute__((noinline)) static allfold_status run_in_queue(engine *self, const task *work) {
    queued_task queued = {.task = *work};
    engine_queue(self, &queued);
    engine_wait(self, &queued);
    return queued.outcome.status == ALLFOLD_OK ? ALLFOLD_OK : failure_raise(&queued.outcome);
}

allfold_status engine_run(engine *self, const task *work) {
    if (UNLIKELY(!engine_is_idle(self)))
        return run_in_queue(self, work);
    TRY(engine_begin(self, work));
    patience waiting = self->fresh;
    if (!self->executor.shape->brief || !executor_sprint(&self->executor, &waiting.spins))
        return run_to_end(self, waiting);
    atomic_store_explicit(&self->running, 0, memory_order_relaxed);
    return ALLFOLD_OK;
}

int engine_peer_heap(const engine *self, int peer) {
    const shm *group = &self->links.shm;
    return group->indexes[peer] < 0 ? -1 : group->peers[group->indexes[peer]].segment.fd;
}
