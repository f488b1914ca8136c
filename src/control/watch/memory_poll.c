/* Finds out whether all ranks pass CUDA memory to the first call in which any does.
 *
 * Those that do relay it: a rank that knows it of the 2^k ranks up to itself tells the one 2^k
 * further on. A rank that passed host memory relays nothing, so then nobody comes to know it of
 * all. Its control thread floods the other answer instead, or its goodbye stands for that. */
#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"

typedef struct memory_poll_news {
    signature call;
    uint32_t span; /* so many ranks, from the sender downwards, passed CUDA memory */
    uint32_t is_mixed;
} memory_poll_news;

typedef struct vigil {
    watch_observer observer;
    const job *job;
    uint32_t sequence;
    int64_t timeout;
} vigil;

void memory_poll_brief(job *self, const contact *to) {
    const memory_poll *state = &self->memory_poll;
    memory_poll_news news = {state->call, state->span, state->outcome == MEMORY_POLL_MIXED};
    if (news.span > 0 || news.is_mixed)
        news_post(self, to, FRAME_MEMORY_POLL, &news, sizeof news);
}

static void declare_mixed(job *self) {
    self->memory_poll.outcome = MEMORY_POLL_MIXED;
    memory_poll_brief(self, NULL);
}

/* A neighbour whose connection is down is briefed when it greets. */
static void widen(job *self, uint32_t span) {
    self->memory_poll.span = span;
    if (span >= (uint32_t)self->size) {
        self->memory_poll.outcome = MEMORY_POLL_ALL_CUDA;
        return;
    }
    int origin = self->origins[(self->rank + span) % self->size];
    const contact *to = self->overlay->endpoints[origin].contact;
    if (to)
        memory_poll_brief(self, to);
}

static void relay(job *self) {
    const memory_poll *state = &self->memory_poll;
    while (state->outcome == MEMORY_POLL_OPEN && (state->heard & state->span))
        widen(self, 2 * state->span);
}

/* Returns whether `call` is the one in question: the earliest. Who tells of a later one passed host
 * memory to that. */
static bool consider(job *self, const signature *call) {
    memory_poll *state = &self->memory_poll;
    if (state->is_asked && serial_before(state->call.sequence, call->sequence))
        return false;
    if (!state->is_asked || call->sequence != state->call.sequence)
        *state = (memory_poll){.is_asked = true, .call = *call};
    if (!mismatch_between(call, &state->call))
        return true;
    census_suspect(self->watch, call->sequence);
    return false;
}

/* A call that this rank has made with CUDA memory is on its way to job_memory_poll. */
static void answer_from_history(job *self) {
    const signature *asked = &self->memory_poll.call;
    signature mine;
    if (self->memory_poll.span > 0 || !serial_before(asked->sequence, self->watch->history.next))
        return;
    bool is_known = watch_recall(self->watch, asked->sequence, &mine);
    if (is_known && mismatch_between(&mine, asked))
        census_suspect(self->watch, asked->sequence);
    else if (!is_known || mine.memory == ALLFOLD_HOST)
        declare_mixed(self);
}

/* If any rank has left without ending the call, or ended another, the watch fails the job. */
static void answer_from_goodbye(job *self) {
    const goodbye *said = self->watch->first;
    const signature *asked = &self->memory_poll.call;
    signature theirs;
    if (!said || !serial_before(asked->sequence, said->next) ||
        (departure_recall(said, asked->sequence, &theirs) && mismatch_between(&theirs, asked)))
        return;
    if (said->flags & GOODBYE_ALL_CUDA)
        self->memory_poll.outcome = MEMORY_POLL_ALL_CUDA;
    else
        declare_mixed(self);
}

static bool is_open(const job *self) {
    return self->memory_poll.is_asked && self->memory_poll.outcome == MEMORY_POLL_OPEN &&
           !watch_failed(self->watch);
}

void memory_poll_tick(job *self) {
    if (is_open(self))
        answer_from_history(self);
    if (is_open(self))
        answer_from_goodbye(self);
}

void memory_poll_hear(job *self, int from, const frame *got) {
    uint32_t distance = (uint32_t)((self->rank + self->size - from) % self->size);
    memory_poll_news news;
    if (!frame_unpack(got, &news, sizeof news) || self->memory_poll.outcome != MEMORY_POLL_OPEN)
        return;
    if (news.is_mixed) {
        declare_mixed(self);
    } else if (consider(self, &news.call)) {
        if ((distance & (distance - 1)) == 0 && news.span >= distance)
            self->memory_poll.heard |= distance;
        relay(self);
        memory_poll_tick(self);
    }
}

static bool sample(watch_observer *observer, watch_sample *out) {
    const vigil *self = CONTAINER_OF(observer, vigil, observer);
    const job *owner = self->job;
    int span = (int)(owner->memory_poll.span % (uint32_t)owner->size);
    *out = (watch_sample){.sequence = self->sequence,
                          .started = true,
                          .waiting_for = (owner->rank + owner->size - span) % owner->size,
                          .timeout = self->timeout};
    return true;
}

/* The wait ends with the control thread's turn. */
static void ignore_alarm(watch_observer *observer) {
    (void)observer;
}

static void take_part(job *self, const signature *call) {
    if (self->memory_poll.outcome == MEMORY_POLL_OPEN && consider(self, call)) {
        widen(self, 1);
        relay(self);
    }
    memory_poll_tick(self);
    news_send(self->overlay);
    while (is_open(self))
        verdict_wait(self->watch);
}

/* Or a later call of a group would still agree with either kind. */
static void sign_history(watch *calls, uint32_t first, allfold_memory kind) {
    signature call;
    for (uint32_t at = first; at != calls->history.next; at++)
        if (watch_recall(calls, at, &call) && call.memory == ALLFOLD_MEMORY_AUTO)
            calls->history.calls[at % WATCH_HISTORY][2] |= watch_memory_bits(kind);
}

allfold_status job_memory_poll(job *self, const signature *call, int64_t timeout, bool *is_mixed) {
    vigil waiting = {{.sample = sample, .alarm = ignore_alarm}, self, call->sequence, timeout};
    watch_attach(self->watch, &waiting.observer);
    loop_lock();
    take_part(self, call);
    memory_poll_outcome outcome = self->memory_poll.outcome;
    if (outcome != MEMORY_POLL_OPEN)
        sign_history(self->watch, call->sequence,
                     outcome == MEMORY_POLL_MIXED ? ALLFOLD_HOST : ALLFOLD_CUDA);
    loop_unlock();
    watch_detach(self->watch, &waiting.observer);
    if (outcome == MEMORY_POLL_OPEN)
        return watch_status(self->watch);
    *is_mixed = outcome == MEMORY_POLL_MIXED;
    return ALLFOLD_OK;
}
