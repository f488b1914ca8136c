/* Gives recent calls their times and states, from samples and from the executors' notes. */
#include <stdlib.h>

#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/status/trace.h"
#include "control/watch/watch_state.h"

record_notes *record_get_notes(watch *self) {
    return &self->record.notes;
}

void record_open(record_book *self) {
    self->made = self->ended = WATCH_FIRST_SEQUENCE;
    self->notes.host_ended = self->notes.gpu_queued = WATCH_FIRST_SEQUENCE - 1;
    self->sampled_at = clock_now();
}

void record_skip_to(watch *self, uint64_t count) {
    record_book *book = &self->record;
    uint32_t next = WATCH_FIRST_SEQUENCE + (uint32_t)count;
    loop_lock();
    self->history.next = book->made = book->ended = next;
    book->notes.host_ended = book->notes.gpu_queued = next - 1;
    book->ended_count = count;
    loop_unlock();
}

record_stamp *record_stamp_start(record_notes *notes, uint32_t sequence, int64_t start,
                                 bool is_measured) {
    record_stamp *stamp = &notes->stamps[sequence % WATCH_HISTORY];
    atomic_store_explicit(&stamp->end, 0, memory_order_relaxed);
    /* A call of several tasks starts with the first. */
    if (stamp->sequence == sequence && stamp->start != 0)
        return stamp;
    atomic_store_explicit(&stamp->start, start, memory_order_relaxed);
    atomic_store_explicit(&stamp->is_start_measured, is_measured, memory_order_relaxed);
    atomic_store_explicit(&stamp->sequence, sequence, memory_order_release);
    return stamp;
}

/* ---- Samples ---- */

/* How many calls from `ended` on lie before `next`: 0 for a note that is old, however old. */
static uint32_t count_up_to(const watch *self, uint32_t next) {
    uint32_t ended = self->record.ended;
    return next - ended <= watch_next_sequence(&self->history) - ended ? next - ended : 0;
}

/* A call on CUDA memory lends its number to the host tasks that set the GPUs up. */
static uint32_t count_host_ends(const watch *self) {
    uint32_t last = self->record.notes.host_ended;
    signature call;
    bool is_lent = watch_recall(self, last, &call) && call.memory != ALLFOLD_HOST;
    return count_up_to(self, last + !is_lent);
}

/* The time of one of `count` events that are spread evenly since the last sample. */
static int64_t spread(const record_book *self, int64_t now, uint32_t index, uint32_t count) {
    return self->sampled_at + (now - self->sampled_at) / ((int64_t)count + 1) * (index + 1);
}

static uint32_t skip_refused(const watch *self, uint32_t next, uint32_t made) {
    signature call;
    while (next != made && watch_recall(self, next, &call) && call.refused)
        next++;
    return next;
}

/* `ending` more calls have ended. One that no sample saw pending gets no length. */
static void advance(watch *self, uint32_t ending) {
    record_book *book = &self->record;
    uint32_t made = watch_next_sequence(&self->history),
             ended = skip_refused(self, book->ended + ending, made);
    int64_t now = clock_now();
    ending = ended - book->ended;
    uint32_t known = book->made - book->ended, fresh = made - book->made;
    uint32_t all = made - book->ended, skipped = ending - MIN(ending, RECORD_ENDED_CALLS);
    for (uint32_t i = MAX(skipped, all - MIN(all, WATCH_HISTORY)); i < all; i++) {
        record_span *span = &book->estimates[(book->ended + i) % WATCH_HISTORY];
        if (i >= known)
            span->start = span->end = spread(book, now, i - known, fresh);
        else if (i < ending)
            span->end = spread(book, now, i, ending);
    }
    book->kept = MIN(book->kept + ending - skipped, RECORD_ENDED_CALLS);
    book->made = made;
    book->ended = ended;
    book->ended_count += ending;
    book->sampled_at = now;
}

void record_look(watch *self) {
    /* Read before the samples, so that a call that is queued in between counts as not ended. */
    uint32_t host = count_host_ends(self);
    uint32_t gpu = count_up_to(self, self->record.notes.gpu_queued + 1);
    watch_look(self);
    uint32_t ending = MAX(host, gpu);
    if (self->pending && gpu > 0)
        ending = MIN(ending, count_up_to(self, self->oldest.sequence));
    if (!watch_failed(self))
        advance(self, ending);
}

uint64_t record_count_completed(watch *self, const uint32_t *spoiled) {
    loop_lock();
    const record_book *book = &self->record;
    uint32_t ending = MAX(count_host_ends(self), count_up_to(self, book->notes.gpu_queued + 1));
    uint32_t next = skip_refused(self, book->ended + ending, watch_next_sequence(&self->history));
    uint64_t count = book->ended_count + (next - book->ended);
    loop_unlock();
    return spoiled && serial_before(*spoiled, next) ? count - (next - *spoiled) : count;
}

/* ---- Copies ---- */

static bool recall(const watch *self, uint32_t sequence, trace_call *out) {
    const record_book *book = &self->record;
    const record_stamp *stamp = &book->notes.stamps[sequence % WATCH_HISTORY];
    record_span span = book->estimates[sequence % WATCH_HISTORY];
    *out = (trace_call){.start = span.start,
                        .end = span.end,
                        .has_ended = serial_before(sequence, book->ended),
                        .waiting_for = -1};
    if (stamp->sequence == sequence && stamp->start != 0 && stamp->start <= book->sampled_at) {
        out->is_stamped = true;
        out->start = stamp->start;
        out->is_start_measured = stamp->is_start_measured;
        out->is_end_measured = out->has_ended && stamp->end != 0;
        out->end = out->is_end_measured ? stamp->end : out->end;
    }
    if (!out->has_ended)
        out->end = book->sampled_at;
    if (!out->has_ended && self->stall.active && self->stall.sample.sequence == sequence)
        out->waiting_for = self->stall.sample.waiting_for;
    return watch_recall(self, sequence, &out->call);
}

/* Calls run one after another, and a viewer drops those that overlap. Estimates give way. */
static void put_in_order(trace *copy) {
    int64_t limit = copy->time;
    for (int i = copy->count - 1; i >= 0; i--) {
        trace_call *each = &copy->calls[i];
        each->end = MIN(each->end, limit);
        each->start = MIN(each->start, limit);
        if (each->is_stamped)
            limit = each->start;
    }
    limit = 0;
    for (trace_call *each = copy->calls; each < copy->calls + copy->count; each++) {
        each->start = MAX(each->start, limit);
        limit = each->end = MAX(each->end, each->start);
    }
}

static void move_to_wall_clock(trace *copy) {
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t offset = wall.tv_sec * SECOND + wall.tv_nsec - clock_now();
    copy->time += offset;
    for (trace_call *each = copy->calls; each < copy->calls + copy->count; each++) {
        each->start += offset;
        each->end += offset;
    }
}

static trace *copy_out(const watch *self) {
    const record_book *book = &self->record;
    const job *owner = self->job;
    uint32_t count = MIN(book->made - book->ended + book->kept, WATCH_HISTORY);
    trace *copy = malloc(sizeof *copy + count * sizeof(trace_call));
    if (!copy)
        return NULL;
    *copy = (trace){.communicator = owner->name,
                    .rank = owner->rank,
                    .size = owner->size,
                    .job_rank = owner->origins[owner->rank],
                    .process = owner->members[owner->rank],
                    .time = book->sampled_at,
                    .failure = self->failure};
    for (uint32_t at = book->made - count; at != book->made; at++)
        copy->count += recall(self, at, &copy->calls[copy->count]);
    put_in_order(copy);
    move_to_wall_clock(copy);
    return copy;
}

static const char *find_pattern(const watch *self) {
    return self->job->overlay->values->of[SETTING_TRACE_FILE].text;
}

allfold_status record_write(watch *self, const char *pattern) {
    if (!*(pattern ? pattern : find_pattern(self)))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "the trace has no file name; pass one, or set ALLFOLD_TRACE_FILE");
    text name = {0};
    log_name_file(pattern ? pattern : find_pattern(self), self->job->overlay->log.rank, &name);
    loop_lock();
    record_look(self);
    trace *copy = copy_out(self);
    loop_unlock();
    allfold_status status = copy ? trace_save(copy, &name, pattern != NULL) : error_no_memory();
    free(copy);
    return status;
}

/* An observer's sample may be what has failed, so none is asked: streams count as last seen. */
void record_fail(watch *self) {
    const record_notes *notes = &self->record.notes;
    bool has_streams = count_up_to(self, notes->gpu_queued + 1) > 0;
    advance(self, has_streams ? 0 : count_host_ends(self));
    /* Without observers the communicator has yet to be made, or has been destroyed. */
    if (!*find_pattern(self) || !self->observers)
        return;
    const logger *log = &self->job->overlay->log;
    failure before;
    failure_keep(&before, self->failure.status);
    text name = {0};
    log_name_file(find_pattern(self), log->rank, &name);
    trace *copy = copy_out(self);
    if ((copy ? trace_save_in_time(copy, &name) : error_no_memory()) == ALLFOLD_OK)
        log_write(log, LOG_INFO, "the record of recent calls is in %s", name.chars);
    else
        log_write(log, LOG_WARN, "ALLFOLD_TRACE_FILE: %s", allfold_last_error());
    failure_raise(&before);
}
