/* Runs one task to its end or to the communicator's failure, under the eyes of the watch. */
#include <stdlib.h>

#include "base/waypoint.h"
#include "exec/engine_state.h"
#include "exec/optimiser/optimiser.h"
#include "select/offer.h"
#include "topology/slow.h"
#include "transport/shm/remains.h"

/* A peer tells its verdict to the control plane before it raises the flag in shared memory. */
#define VERDICT_PATIENCE (2 * SECOND)

static bool sample(watch_observer *observer, watch_sample *out) {
    engine *self = CONTAINER_OF(observer, engine, observer);
    remains_sweep(); /* it needs a regular call, and this is the only one above the transports */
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

/* The shared flag may be freed under a communicator that has been superseded. */
static void sound_alarm(watch_observer *observer) {
    static const atomic_bool always = true;
    engine *self = CONTAINER_OF(observer, engine, observer);
    self->links.shm.common->failed = true;
    self->failed = &always;
    transports_wake(&self->links);
}

/* A pass over network links makes system calls, and takes ten times as long. Crowded ranks that
 * wait for other hosts would only pass their cores round, and keep the network's work off them. */
static patience choose_patience(const transports *links, const fabric *joined, bool crowded) {
    if (crowded && joined->group_counts[ALLFOLD_LEVEL_HOST] > 1)
        return (patience){.yield_for = 50 * MICROSECOND};
    int spins = links->far ? 200 : 2000;
    return (patience){.spins = crowded ? 0 : spins, .yield_for = 2 * MILLISECOND};
}

static void release(engine *self) {
    mail_close(&self->mail);
    executor_close(&self->executor);
    transports_close(&self->links);
    optimiser_destroy(self->optimiser);
    free(self->descriptors);
    free(self);
}

_Static_assert((int)SLOW_VERSIONS <= (int)TRANSPORTS_MARKS, "a version fits in a mark");

/* A fault may have come between two ranks' taking note of a slow link, and a newcomer has none. */
static allfold_status open_links(engine *self, job *membership, int rank, const fabric *joined) {
    slow_links noted;
    unsigned version = slow_read(joined, &noted);
    TRY(transports_open(&self->links, membership, rank, joined->size, &version));
    if (version == 0)
        slow_forget(joined);
    return ALLFOLD_OK;
}

static allfold_status open_parts(engine *self, job *membership, int rank, const selector *choices,
                                 const logger *log) {
    TRY(open_links(self, membership, rank, choices->fabric));
    TRY(executor_open(&self->executor, &self->links, choices, log));
    mail_open(&self->mail, &self->links, membership, log, self->executor.streaming_bytes);
    if (choices->fabric->group_counts[ALLFOLD_LEVEL_HOST] > 1)
        TRY(optimiser_create(&self->executor, membership, &self->optimiser));
    self->least_minded = self->optimiser ? OPTIMISER_LEAST_COUNT : UINT64_MAX;
    self->descriptors =
        calloc((size_t)transports_most_polls(choices->size), sizeof *self->descriptors);
    return self->descriptors ? ALLFOLD_OK : error_no_memory();
}

allfold_status engine_create(job *membership, int rank, const selector *choices, const logger *log,
                             engine **made) {
    engine *self = malloc(sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (engine){.watch = job_watch(membership),
                     .notes = record_get_notes(job_watch(membership)),
                     .observer = {.sample = sample, .alarm = sound_alarm},
                     .queue_lock = PTHREAD_MUTEX_INITIALIZER,
                     .drive_lock = PTHREAD_MUTEX_INITIALIZER};
    allfold_status status = open_parts(self, membership, rank, choices, log);
    if (status != ALLFOLD_OK) {
        release(self);
        return status;
    }
    self->failed = &self->links.shm.common->failed;
    self->fresh = choose_patience(&self->links, choices->fabric, job_is_crowded(membership));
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
    for (int64_t waited = 0; !watch_failed(self->watch);) {
        if (waited > VERDICT_PATIENCE)
            return watch_fail(
                self->watch,
                error_set(ALLFOLD_ERR_PEER_LOST, "a rank of its host failed, and left no word"));
        int64_t pause = MIN(waited / 8 + 20 * MICROSECOND, MILLISECOND);
        clock_sleep(pause);
        waited += pause;
    }
    return watch_status(self->watch);
}

__attribute__((noinline, cold)) static allfold_status decline(engine *self, allfold_status own) {
    shm_quit(&self->links.shm);
    return own != ALLFOLD_OK ? watch_fail(self->watch, own) : engine_await_verdict(self);
}

__attribute__((noinline)) static allfold_status start_minded(engine *self, const task *work) {
    if (work->signature.memory != ALLFOLD_HOST)
        return executor_start(&self->executor, work);
    self->is_minded = true;
    self->stamp = record_stamp_start(self->notes, work->signature.sequence, clock_now(), true);
    return optimiser_start(self->optimiser, work);
}

ALWAYS_INLINE allfold_status begin(engine *self, const task *work, bool is_minded) {
    if (UNLIKELY(engine_has_failed(self)))
        return decline(self, ALLFOLD_OK);
    allfold_status status =
        UNLIKELY(is_minded) ? start_minded(self, work) : executor_start(&self->executor, work);
    if (UNLIKELY(status != ALLFOLD_OK))
        return decline(self, status);
    atomic_store_explicit(&self->timeout, work->timeout, memory_order_relaxed);
    atomic_store_explicit(&self->running, UINT64_C(1) << 32 | work->signature.sequence,
                          memory_order_release);
    return ALLFOLD_OK;
}

inline allfold_status engine_begin(engine *self, const task *work) {
    if (!self->links.far)
        return begin(self, work, false);
    watch_catch_up(self->watch);
    return begin(self, work, work->signature.count >= self->least_minded);
}

/* A call on CUDA memory may be several tasks, and starts and ends on its stream. */
static bool can_time(const engine *self) {
    return !self->stamp && self->executor.call.memory == ALLFOLD_HOST;
}

void engine_time_if_large(engine *self) {
    if (self->executor.shape->bytes >= EXECUTOR_LARGE_BYTES && can_time(self))
        self->stamp =
            record_stamp_start(self->notes, self->executor.call.sequence, clock_now(), true);
}

void engine_time_sleeper(engine *self) {
    if (can_time(self))
        self->stamp =
            record_stamp_start(self->notes, self->executor.call.sequence, clock_now(), false);
}

static inline void end_well(engine *self) {
    record_note_end(self->notes, self->executor.call.sequence);
    atomic_store_explicit(&self->running, 0, memory_order_relaxed);
}

static run_state give_up(engine *self, allfold_status own) {
    if (own != ALLFOLD_OK)
        watch_fail(self->watch, own);
    shm_quit(&self->links.shm);
    executor_abandon(&self->executor);
    self->running = 0;
    return executor_fail(&self->executor, engine_await_verdict(self));
}

static run_state end_timed(engine *self) {
    run_state state = self->is_minded ? optimiser_go_on(self->optimiser) : RUN_DONE;
    if (state != RUN_DONE)
        return state == RUN_FAILED ? give_up(self, self->executor.status) : state;
    atomic_store_explicit(&self->stamp->end, clock_now(), memory_order_relaxed);
    self->stamp = NULL;
    self->is_minded = false;
    end_well(self);
    return RUN_DONE;
}

static run_state weigh_prospects(engine *self) {
    run_state state = executor_weigh_prospects(&self->executor);
    if (state != RUN_BLOCKED)
        return state == RUN_FAILED ? give_up(self, ALLFOLD_OK) : state;
    waypoint("engine.in_doubt");
    int64_t now = clock_now();
    if (self->stalled_since == 0)
        self->stalled_since = now;
    return now - self->stalled_since > WATCH_GRACE ? give_up(self, ALLFOLD_OK) : RUN_BLOCKED;
}

static run_state handle_trouble(engine *self) {
    if (self->executor.disputed && !self->dispute_told) {
        self->dispute_told = true;
        watch_dispute(self->watch, self->executor.call.sequence);
    }
    return engine_has_failed(self) ? weigh_prospects(self) : RUN_BLOCKED;
}

inline run_state engine_advance(engine *self) {
    run_state state = executor_advance(&self->executor);
    if (state == RUN_DONE && self->stamp)
        return end_timed(self);
    if (state == RUN_DONE)
        end_well(self);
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
    engine_time_sleeper(self);
    int64_t longest = LONG_SLEEP;
    int count = transports_prepare_sleep(&self->links, self->descriptors, &longest);
    patience_sleep(self->descriptors, count, longest);
    transports_end_sleep(&self->links);
}

static allfold_status run_to_end(engine *self, patience waiting) {
    engine_time_if_large(self);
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
    sprinter sprint = self->executor.shape->sprint;
    if (!sprint || !sprint(&self->executor, &waiting.spins))
        return run_to_end(self, waiting);
    end_well(self);
    return ALLFOLD_OK;
}

/* With no task queued, no other thread looks at the optimiser. The task that it precedes keeps
 * ranks of one host, which have nothing to measure, from passing a call that differs. */
allfold_status engine_optimise(engine *self, const task *call, allfold_optimise_report *report) {
    uint64_t word = 0;
    task last = optimiser_exchange(call, &word, 1);
    if (!self->optimiser)
        return engine_run(self, &last);
    engine_drain(self, 0);
    optimiser_ask(self->optimiser, offer_is_made(call->named));
    self->least_minded = 0;
    allfold_status status = engine_run(self, &last);
    self->least_minded = OPTIMISER_LEAST_COUNT;
    optimiser_report(self->optimiser, report);
    return status;
}

int engine_peer_heap(const engine *self, int peer) {
    const shm *group = &self->links.shm;
    return group->indexes[peer] < 0 ? -1 : group->peers[group->indexes[peer]].segment.fd;
}

const char *engine_transport(const engine *self, int peer) {
    return transports_name(&self->links, peer);
}
