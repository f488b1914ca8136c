/* Samples one communicator's calls, notices a stall, and hands news to the file that it is for. */
#include <stdlib.h>

#include "base/util.h"
#include "control/overlay/news_set.h"
#include "control/overlay/overlay.h"
#include "control/status/inquiry.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

#define PROBE_INTERVAL (500 * MILLISECOND)

/* In a cycle of communicators, the first to time out ends the stall that explains the second. */
#define BLOCK_MEMORY (2 * SECOND)

/* Those that have ever stalled. */
static watch *blocked;

watch *watch_create(job *owner) {
    watch *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->job = owner;
    self->history.next = WATCH_FIRST_SEQUENCE;
    record_open(&self->record);
    self->census.reports = calloc(owner->size, sizeof(report));
    self->goodbyes = calloc(owner->size, sizeof(goodbye));
    self->census.untold = calloc(1, news_set_set_bytes(owner->size));
    self->departed = calloc(1, news_set_set_bytes(owner->size));
    self->untold = calloc(1, news_set_set_bytes(owner->size));
    if (self->census.reports && self->goodbyes && self->census.untold && self->departed &&
        self->untold)
        return self;
    watch_destroy(self);
    return NULL;
}

void watch_retire(watch *self) {
    watch **link = &blocked;
    while (*link && *link != self)
        link = &(*link)->next;
    if (*link)
        *link = self->next;
}

void watch_destroy(watch *self) {
    if (!self)
        return;
    free(self->untold);
    free(self->departed);
    free(self->census.untold);
    free(self->goodbyes);
    free(self->census.reports);
    free(self);
}

watch_history *watch_get_history(watch *self) {
    return &self->history;
}

bool watch_recall(const watch *self, uint32_t sequence, signature *call) {
    uint64_t words[3];
    if (!serial_before(sequence, atomic_load_explicit(&self->history.next, memory_order_acquire)))
        return false;
    for (int i = 0; i < 3; i++)
        words[i] = atomic_load_explicit(&self->history.calls[sequence % WATCH_HISTORY][i],
                                        memory_order_acquire);
    memcpy(call, words, sizeof words);
    /* The slot may have been half overwritten by the call that comes a whole history later. */
    return call->sequence == sequence && self->history.next - sequence < WATCH_HISTORY;
}

/* A process may hold other ranks of the same overlay, whose stalls are their own. */
static bool is_same_rank(const job *a, const job *b) {
    return a->overlay == b->overlay || a->overlay->name != b->overlay->name;
}

bool watch_find_elsewhere(const watch *self, signature *call) {
    for (const watch *other = blocked; other; other = other->next)
        if (other != self && loop_now() - other->blocked_at < BLOCK_MEMORY &&
            is_same_rank(self->job, other->job) && !job_is_inherited(other->job) &&
            watch_recall(other, other->blocked_in, call))
            return true;
    return false;
}

void watch_attach(watch *self, watch_observer *observer) {
    loop_lock();
    observer->next = self->observers;
    self->observers = observer;
    if (watch_failed(self))
        observer->alarm(observer);
    loop_unlock();
}

void watch_detach(watch *self, watch_observer *observer) {
    loop_lock();
    watch_observer **link = &self->observers;
    while (*link && *link != observer)
        link = &(*link)->next;
    if (*link)
        *link = observer->next;
    loop_unlock();
}

void watch_catch_up(watch *self) {
    if (self->job->size > 1)
        loop_catch_up();
}

void watch_dispute(watch *self, uint32_t sequence) {
    if (job_is_inherited(self->job) || watch_failed(self))
        return;
    loop_lock();
    census_suspect(self, sequence);
    news_send(self->job->overlay);
    loop_unlock();
}

static void keep_older(watch_sample *kept, bool *any, const watch_sample *sample) {
    if (!*any || serial_before(sample->sequence, kept->sequence))
        *kept = *sample;
    *any = true;
}

static void heed_observers(watch *self) {
    for (watch_observer *observer = self->observers; observer; observer = observer->next) {
        if (observer->last.verdict)
            verdict_reach(self, observer->last.verdict->status, "%s", observer->last.verdict->text);
        else if (observer->last.is_disputed)
            census_suspect(self, observer->last.disputed);
    }
}

void watch_look(watch *self) {
    stall now = {.since = loop_now()};
    uint32_t beats = 0;
    self->pending = false;
    for (watch_observer *observer = self->observers; observer; observer = observer->next) {
        watch_sample sample = {.waiting_for = -1};
        bool is_pending = observer->sample(observer, &sample);
        observer->last = sample;
        if (!is_pending)
            continue;
        keep_older(&self->oldest, &self->pending, &sample);
        if (sample.started) {
            keep_older(&now.sample, &now.active, &sample);
            beats += sample.beats; /* one call may be shared between two executors */
        }
    }
    now.sample.beats = beats;
    if (!now.sample.lagging)
        self->looked_at = loop_now();
    if (now.sample.waiting_for >= self->job->size || now.sample.waiting_for == self->job->rank)
        now.sample.waiting_for = -1;
    if (now.active && self->stall.active && now.sample.sequence == self->stall.sample.sequence &&
        beats == self->stall.sample.beats)
        self->stall.sample = now.sample;
    else
        self->stall = now;
}

/* Ranks that have left cannot be probed, but their goodbyes can. They also leave holes in the
 * overlay, through which the death of the awaited rank might not be heard. */
static void probe_departed(watch *self, const signature *call) {
    signature theirs;
    for (int rank = 0; rank < self->job->size; rank++)
        if (departure_recall(&self->goodbyes[rank], call->sequence, &theirs) &&
            mismatch_between(call, &theirs))
            census_suspect(self, call->sequence);
    if (self->stall.sample.waiting_for >= 0)
        bond_reach(self->job, self->stall.sample.waiting_for);
}

static void probe(watch *self) {
    stall *stuck = &self->stall;
    signature call;
    if (!stuck->active || loop_now() - stuck->since < STALL)
        return;
    if (!self->blocked_at) {
        self->next = blocked;
        blocked = self;
    }
    self->blocked_at = loop_now();
    self->blocked_in = stuck->sample.sequence;
    if (loop_now() - stuck->probed_at < PROBE_INTERVAL ||
        !watch_recall(self, stuck->sample.sequence, &call))
        return;
    stuck->probed_at = loop_now();
    news_post(self->job, NULL, FRAME_PROBE, &call, sizeof call);
    if (self->first)
        probe_departed(self, &call);
}

void watch_tick(watch *self) {
    record_look(self);
    snapshot_note(self);
    if (watch_failed(self) || self->job->leaving)
        return;
    heed_observers(self);
    departure_pass_on(self);
    departure_check(self);
    probe(self);
    census_tick(self);
}

static void hear_probe(watch *self, const signature *theirs) {
    signature mine;
    if (watch_recall(self, theirs->sequence, &mine) && mismatch_between(&mine, theirs))
        census_suspect(self, theirs->sequence);
    straggler_hear(self, theirs);
}

void watch_hear(watch *self, const frame *got) {
    failure decided;
    signature theirs;
    if (got->type == FRAME_FAILURE && protocol_read_failure(got, &decided))
        verdict_adopt(self, &decided);
    else if (got->type == FRAME_GOODBYE)
        departure_hear(self, got);
    else if (got->type == FRAME_REPORT)
        census_hear(self, got);
    else if (got->type == FRAME_PROBE && frame_unpack(got, &theirs, sizeof theirs))
        hear_probe(self, &theirs);
}

void watch_brief(watch *self, const contact *to) {
    if (watch_failed(self)) {
        news_post(self->job, to, FRAME_FAILURE, &self->failure,
                  protocol_failure_bytes(&self->failure));
        return;
    }
    departure_brief(self, to);
    census_brief(self, to);
}
