/* Ranks that leave cleanly: they are lost only to the calls that they did not end. */
#include "base/event.h"
#include "base/util.h"
#include "control/overlay/news_set.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/watch/watch_state.h"

static const news_set farewell = {FRAME_GOODBYE, sizeof(goodbye), offsetof(goodbye, next)};

_Static_assert(sizeof(goodbye) <= LONGEST_RECORD, "it travels in a news set");

const goodbye *departure_find(const watch *self, int rank) {
    return self->goodbyes[rank].flags ? &self->goodbyes[rank] : NULL;
}

bool job_has_left(const job *self, int rank) {
    return departure_find(self->watch, rank) != NULL;
}

/* One that left during the roll call comes before one that left right after it. */
static bool is_earlier(const goodbye *a, const goodbye *b) {
    return a->next != b->next ? serial_before(a->next, b->next)
                              : (b->flags & ~a->flags & GOODBYE_FORMED) != 0;
}

static const char *manner_of(const goodbye *said) {
    return said->flags & GOODBYE_EXITED ? "exited" : "destroyed its communicator";
}

static void keep(watch *self, const goodbye *said, int rank) {
    if (departure_find(self, rank))
        return;
    self->goodbyes[rank] = *said;
    self->goodbyes[rank].rank = rank;
    news_set_mark(self->departed, rank);
    news_set_mark(self->untold, rank);
    self->any_untold = true;
    self->departed_at = loop_now();
    if (!self->first || is_earlier(said, self->first))
        self->first = &self->goodbyes[rank];
    if (rank != self->job->rank)
        event_report(self->job, ALLFOLD_EVENT_RANK_LEFT, self->job->origins[rank], "%s has %s",
                     job_rank_name(self->job, rank).chars, manner_of(said));
}

void departure_brief(watch *self, const contact *to) {
    if (self->first)
        news_set_post(self->job, to, &farewell, self->goodbyes, self->departed);
}

void departure_pass_on(watch *self) {
    if (!self->any_untold)
        return;
    news_set_post(self->job, NULL, &farewell, self->goodbyes, self->untold);
    memset(self->untold, 0, news_set_set_bytes(self->job->size));
    self->any_untold = false;
}

static void say_goodbye(watch *self) {
    /* Read before the samples, so that a call that starts in between counts as not ended. */
    goodbye said = {.rank = self->job->rank, .next = self->history.next, .flags = GOODBYE_SAID};
    said.accord = self->job->accord.decided;
    watch_look(self);
    if (self->pending && serial_before(self->oldest.sequence, said.next))
        said.next = self->oldest.sequence;
    uint64_t unended = self->job->unended ? *self->job->unended : 0;
    if (unended != 0 && serial_before((uint32_t)unended, said.next))
        said.next = (uint32_t)unended;
    if (self->observers)
        said.flags |= GOODBYE_EXITED;
    if (self->job->council && self->job->council->has_come)
        said.flags |= GOODBYE_VOTED;
    if (job_is_formed(self->job))
        said.flags |= GOODBYE_FORMED;
    if (self->job->memory_poll.outcome == MEMORY_POLL_ALL_CUDA)
        said.flags |= GOODBYE_ALL_CUDA;
    while (said.known < GOODBYE_CALLS &&
           watch_recall(self, said.next - 1 - said.known, &said.recent[said.known]))
        said.known++;
    signature call;
    for (uint32_t at = said.next - 1; watch_recall(self, at, &call) && call.refused; at--)
        said.refused = call;
    census_pass_on(self);
    keep(self, &said, said.rank);
    departure_pass_on(self);
}

void departure_announce(watch *self) {
    if (!self->job->leaving && council_resign(self->job) && !watch_failed(self))
        say_goodbye(self);
    self->job->leaving = true;
    news_send(self->job->overlay);
}

void departure_hear(watch *self, const frame *got) {
    goodbye said;
    voices who;
    if (!news_set_read(&farewell, got, self->job->size, &said, &who) ||
        !(said.flags & GOODBYE_SAID) || said.known > GOODBYE_CALLS)
        return;
    const goodbye *first = self->first;
    for (int rank; (rank = news_set_next(&who)) >= 0;)
        keep(self, &said, rank);
    /* Ranks mostly leave together, so the rest can wait for a tick or go with this rank's own. */
    if (self->first != first && !self->job->derived)
        departure_pass_on(self);
}

bool departure_recall(const goodbye *said, uint32_t sequence, signature *call) {
    uint32_t age = said->next - 1 - sequence;
    if (!serial_before(sequence, said->next))
        return false;
    *call = age < said->known ? said->recent[age] : said->refused;
    call->sequence = sequence;
    return age < said->known ||
           (said->refused.refused && !serial_before(sequence, said->refused.sequence));
}

void departure_check(watch *self) {
    const goodbye *said = self->first;
    signature call;
    if (!said || !self->pending || serial_before(self->oldest.sequence, said->next))
        return;
    /* A rank that only sent may have left without knowing that its call differed. */
    if (said->known > 0 && watch_recall(self, said->next - 1, &call) &&
        mismatch_between(&call, said->recent)) {
        census_suspect(self, call.sequence);
        return;
    }
    text out = {0};
    if (watch_recall(self, self->oldest.sequence, &call)) {
        mismatch_add_title(&out, &call);
        text_add(&out, ": ");
    }
    text_add(&out, "%s has %s", job_rank_name(self->job, said->rank).chars, manner_of(said));
    if (said->known > 0) {
        text_add(&out, "; its last call was ");
        mismatch_add_call(&out, said->recent);
    } else {
        text_add(&out, " without ending any call");
    }
    verdict_reach(self, ALLFOLD_ERR_PEER_LOST, "%s", out.chars);
}
