/* Ranks that leave cleanly: they are lost only to the calls that they did not end. */
#include "base/util.h"
#include "control/overlay.h"
#include "control/watch_state.h"

const goodbye *departure_find(const watch *self, int rank) {
    return self->goodbyes[rank].flags ? &self->goodbyes[rank] : NULL;
}

static void keep(watch *self, const goodbye *said) {
    self->goodbyes[said->rank] = *said;
    self->goodbyes[said->rank].flags |= GOODBYE_UNTOLD;
    self->any_untold = true;
    if (!self->first || serial_before(said->next, self->first->next))
        self->first = &self->goodbyes[said->rank];
}

void departure_pass_on(watch *self) {
    for (int rank = 0; self->any_untold && rank < self->job->size; rank++) {
        goodbye *said = &self->goodbyes[rank];
        if (!(said->flags & GOODBYE_UNTOLD))
            continue;
        said->flags &= ~(uint32_t)GOODBYE_UNTOLD;
        news_post(self->job, NULL, FRAME_GOODBYE, said, sizeof *said);
    }
    self->any_untold = false;
}

static void say_goodbye(watch *self) {
    /* Read before the samples, so that a call that starts in between counts as not ended. */
    goodbye said = {.rank = self->job->rank, .next = self->history.next, .flags = GOODBYE_SAID};
    watch_look(self);
    if (self->pending && serial_before(self->oldest.sequence, said.next))
        said.next = self->oldest.sequence;
    if (self->observers)
        said.flags |= GOODBYE_EXITED;
    if (job_is_formed(self->job))
        said.flags |= GOODBYE_FORMED;
    if (self->job->muster.outcome == MUSTER_ALL_CUDA)
        said.flags |= GOODBYE_ALL_CUDA;
    while (said.known < GOODBYE_CALLS &&
           watch_recall(self, said.next - 1 - said.known, &said.recent[said.known]))
        said.known++;
    signature call;
    for (uint32_t at = said.next - 1; watch_recall(self, at, &call) && call.refused; at--)
        said.refused = call;
    keep(self, &said);
    departure_pass_on(self);
}

void departure_announce(watch *self) {
    if (!watch_failed(self) && !self->job->leaving)
        say_goodbye(self);
    self->job->leaving = true;
    news_send(self->job->overlay);
}

void departure_hear(watch *self, const frame *got) {
    goodbye said;
    if (!frame_unpack(got, &said, sizeof said) || said.rank < 0 || said.rank >= self->job->size ||
        !(said.flags & GOODBYE_SAID) || said.known > GOODBYE_CALLS ||
        departure_find(self, said.rank))
        return;
    keep(self, &said);
    /* The ranks of a part mostly leave it together, so this can wait for a tick or go with this
     * rank's own. */
    if (!self->job->derived || self->job->leaving)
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
    text_add(&out, "%s has %s", job_rank_name(self->job, said->rank).chars,
             said->flags & GOODBYE_EXITED ? "exited" : "destroyed its communicator");
    if (said->known > 0) {
        text_add(&out, "; its last call was ");
        mismatch_add_call(&out, said->recent);
    } else {
        text_add(&out, " without ending any call");
    }
    verdict_reach(self, ALLFOLD_ERR_PEER_LOST, "%s", out.chars);
}
