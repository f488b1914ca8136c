/* The life of a rank's GPU executor, and the way that each collective takes. */
#include <stdlib.h>

#include "control/status/record.h"
#include "exec/gpu/collective/collective.h"
#include "exec/gpu/faults.h"
#include "exec/gpu/mirror/memory_poll.h"
#include "exec/gpu/mirror/mirror.h"
#include "exec/gpu/site/pinned.h"
#include "memory/unpin.h"
#include "select/offer.h"

allfold_status gpu_enter(const gpu *self, gpu_visit *visit) {
    TRY(context_enter(&self->place.context));
    visit->capture_mode = CUDA_CAPTURE_RELAXED;
    cuda.swap_capture_mode(&visit->capture_mode);
    return ALLFOLD_OK;
}

void gpu_leave(gpu_visit *visit) {
    cuda.swap_capture_mode(&visit->capture_mode);
    context_leave();
}

void gpu_add_part(gpu *self, gpu_part *part) {
    part->next = self->parts;
    self->parts = part;
}

/* ---- Opening ---- */

static bool is_busy(activity *user) {
    const gpu *self = CONTAINER_OF(user, gpu, activity);
    return !self->is_broken &&
           (word_read(&self->seat->ended) != self->turns.newest || capture_is_busy(self));
}

static void tidy(activity *user) {
    for (gpu_part *part = CONTAINER_OF(user, gpu, activity)->parts; part; part = part->next)
        if (part->tidy)
            part->tidy(part);
}

/* To its peers, such a rank looks like one whose stream is busy. Behind earlier turns, the driver's
 * queue may just be full. */
static bool warn_of_hold(watch_observer *observer, watch_sample *sample) {
    gpu *self = CONTAINER_OF(observer, gpu, observer);
    const uint32_t newest = self->turns.newest;
    const int64_t timeout = self->comm.settings->of[SETTING_TIMEOUT].number;
    (void)sample;
    if (self->turns.queued == newest || word_read(&self->seat->ended) != newest - 1)
        return false;
    if (self->held_turn != newest) {
        self->held_turn = newest;
        self->held_since = clock_now();
    } else if (self->held_since &&
               clock_now() - self->held_since > protocol_warning_time(timeout)) {
        log_write(self->comm.log, LOG_WARN,
                  "the CUDA driver has held up the queueing of a call for %.1f s; another thread "
                  "may be freeing memory, loading a kernel or waiting for the device",
                  clock_seconds(clock_now() - self->held_since));
        self->held_since = 0;
    }
    return false;
}

static void alarm_seat(watch_observer *observer) {
    word_write(&CONTAINER_OF(observer, gpu, observer)->seat->failed, 1);
}

static allfold_status equip(gpu *self) {
    TRY(kernels_find(self->place.context.id, self->place.device, &self->kernels));
    TRY(heap_allocate(sizeof(seat), &self->seat_range));
    self->seat = self->seat_range.base;
    TRY(context_pin(self->seat, sizeof(seat), &self->seat_address));
    TRY(cuda_check(cuda.stream_create(&self->own_stream, CUDA_STREAM_NON_BLOCKING),
                   "create a stream"));
    TRY(cuda_check(cuda.stream_create(&self->idle_stream, CUDA_STREAM_NON_BLOCKING),
                   "create a stream"));
    TRY(cuda_check(cuda.event_create(&self->turns.order, CUDA_EVENT_UNTIMED), "create an event"));
    return cuda_check(cuda.event_create(&self->turns.handover, CUDA_EVENT_UNTIMED),
                      "create an event");
}

allfold_status gpu_open(gpu *self) {
    if (self->is_open)
        return ALLFOLD_OK;
    TRY(watch_status(self->comm.watch));
    gpu_visit visit;
    allfold_status status = gpu_enter(self, &visit);
    if (status == ALLFOLD_OK) {
        status = equip(self);
        gpu_leave(&visit);
    }
    if (status != ALLFOLD_OK)
        return watch_fail(self->comm.watch, status);
    self->is_open = true;
    quiet_track(&self->activity);
    watch_attach(self->comm.watch, &self->observer);
    faults_watch(self);
    return ALLFOLD_OK;
}

/* ---- Collectives ---- */

/* Programs often begin with a barrier, which says nothing of where their data will be. */
allfold_memory gpu_sign_memory(gpu *self, allfold_collective collective) {
    if (self->is_set_up)
        return self->is_mixed ? ALLFOLD_HOST : ALLFOLD_CUDA;
    if (collective == ALLFOLD_BARRIER && !self->checked.stream.capture && !self->has_signed_open)
        return ALLFOLD_HOST;
    self->has_signed_open = true;
    return ALLFOLD_MEMORY_AUTO;
}

bool gpu_is_set_up(const gpu *self) {
    return self->is_set_up;
}

static allfold_status meet(gpu *self, const task *first) {
    TRY(gpu_open(self));
    TRY(memory_poll_hold(self, first, &self->is_mixed));
    if (self->is_mixed)
        return ALLFOLD_OK;
    gpu_visit visit;
    TRY(gpu_enter(self, &visit));
    allfold_status status = site_create(self, first, &self->site);
    gpu_leave(&visit);
    return status;
}

allfold_status gpu_set_up(gpu *self, const task *first) {
    if (self->is_set_up)
        return ALLFOLD_OK;
    allfold_status status = meet(self, first);
    self->is_set_up = status == ALLFOLD_OK;
    if (status == ALLFOLD_OK && !self->is_mixed)
        status = collectives_create(self, &self->collectives);
    return status == ALLFOLD_OK ? status : watch_fail(self->comm.watch, status);
}

/* Only the engine has links to the service. The optimiser has no say in this, since ranks learn its
 * lessons at different points of their queueing. */
static allfold_status takes_service(const gpu *self, const task *work, bool *takes) {
    const selector *choices = self->comm.choices;
    reducer found;
    offer_ruling made;
    TRY(task_find_reducer(work, &collective_rows[work->signature.collective], &found));
    call_shape call = task_shape(work, &found, choices->reproducible);
    TRY(offer_judge(choices, &call, &made));
    *takes = made.accepts;
    return ALLFOLD_OK;
}

allfold_status gpu_enqueue(gpu *self, const task *work, const gpu_call *call, uint32_t *number) {
    TRY(watch_status(self->comm.watch));
    bool is_hosts = work->signature.memory == ALLFOLD_HOST;
    TRY(is_hosts ? gpu_open(self) : gpu_set_up(self, work));
    is_hosts |= self->is_mixed || work->op >= ALLFOLD_FIRST_USER_OP;
    if (!is_hosts && offer_is_made(work->named)) {
        allfold_status status = takes_service(self, work, &is_hosts);
        if (status != ALLFOLD_OK)
            return watch_fail(self->comm.watch, status);
    }
    if (is_hosts)
        TRY(mirror_enqueue(self, work, call, number));
    else
        TRY(collectives_enqueue(self->collectives, work, call, number));
    record_note_queued(record_get_notes(self->comm.watch), work->signature.sequence);
    return ALLFOLD_OK;
}

/* ---- Life ---- */

static void give_back(const gpu *self) {
    const cuda_event events[] = {self->turns.order, self->turns.handover};
    const cuda_stream streams[] = {self->own_stream, self->idle_stream};
    for (int i = 0; i < 2; i++) {
        if (events[i])
            cuda.event_destroy(events[i]);
        if (streams[i])
            cuda.stream_destroy(streams[i]);
    }
    if (self->seat_address)
        unpin(self->seat);
}

/* A graph may outlive the communicator, and its kernels must find their memory. */
static bool try_teardown(chore *teardown, bool in_context) {
    gpu *self = CONTAINER_OF(teardown, gpu, teardown);
    if (!capture_reap(self))
        return false;
    turn_reap(self, self->turns.newest);
    for (gpu_part *part = self->parts; part; part = self->parts) {
        self->parts = part->next;
        if (part->destroy)
            part->destroy(part);
    }
    if (!quiet_enter())
        return false;
    if (in_context)
        give_back(self);
    quiet_leave();
    if (self->seat)
        pinned_leave(&self->seat_range);
    free(self);
    return true;
}

static bool shares_process(const gpu_context *comm) {
    const member *members = job_members(comm->job), *own = &members[comm->rank];
    for (const member *each = members; each < members + comm->size; each++)
        if (each != own && each->pid == own->pid && each->machine == own->machine)
            return true;
    return false;
}

/* Host calls queue behind those that wait for a stream, and wait in the engine. */
static void look_for_engine(void *self) {
    gpu_check_health(self, clock_now());
}

allfold_status gpu_create(const gpu_context *context, gpu **made) {
    gpu *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->comm = *context;
    self->has_twin = shares_process(context);
    self->observer = (watch_observer){.sample = warn_of_hold, .alarm = alarm_seat};
    self->activity = (activity){.is_busy = is_busy, .tidy = tidy};
    engine_set_lookout(context->engine, look_for_engine, self);
    *made = self;
    return ALLFOLD_OK;
}

void gpu_destroy(gpu *self) {
    if (!self)
        return;
    engine_set_lookout(self->comm.engine, NULL, NULL);
    if (!self->seat) {
        free(self);
        return;
    }
    if (self->is_open) {
        gpu_sync(self);
        watch_detach(self->comm.watch, &self->observer);
        alarm_seat(&self->observer);
        quiet_untrack(&self->activity);
    }
    twins_forget(self);
    for (gpu_part *part = self->parts; part; part = part->next)
        if (part->close)
            part->close(part);
    self->teardown = (chore){.attempt = try_teardown, .context = self->place.context};
    chores_add(&self->teardown);
}
