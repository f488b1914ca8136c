/* Keeps a job's ballot: hears the neighbours', votes, and passes it on. */
#include <stdlib.h>

#include "base/util.h"
#include "base/waypoint.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/vote/witness.h"
#include "control/watch/watch_state.h"

void council_free(council *self) {
    if (!self)
        return;
    free(self->heard);
    free(self->told);
    free(self->own);
    free(self);
}

council *council_open(job *self) {
    if (self->council || self->size > MOST_VOTERS)
        return self->council;
    size_t bytes = ballot_bytes(self->size);
    council *made = malloc(sizeof *made);
    if (made)
        *made =
            (council){malloc(bytes), calloc(1, bytes), malloc(bytes), .round_since = loop_now()};
    if (!made || !made->own || !made->told || !made->heard) {
        council_free(made);
        return NULL;
    }
    ballot_clear(made->own, self->size);
    return self->council = made;
}

void council_brief(job *self, const contact *to) {
    if (self->council)
        news_post(self, to, FRAME_BALLOT, self->council->own, ballot_bytes(self->size));
}

static void publish(job *self) {
    council *state = self->council;
    if (memcmp(state->told, state->own, ballot_bytes(self->size)) == 0)
        return;
    memcpy(state->told, state->own, ballot_bytes(self->size));
    council_brief(self, NULL);
}

static void cast_vote(job *self) {
    council *state = self->council;
    for (int rank = 0; rank < self->size; rank++)
        if (ballot_has(state->own, SET_OUT, rank))
            witness_record(self->overlay, self->origins[rank]);
    waypoint("heal.recorded");
    ballot_vote(state->own, self->rank, state->cast, self->watch->history.next);
    publish(self);
    news_send(self->overlay);
    waypoint("heal.voted");
}

static void deliberate(job *self) {
    council *state = self->council;
    ballot *own = state->own;
    own->most = MAX(own->most, self->stage);
    canvass_step(self);
    if (ballot_has(own, SET_OUT, self->rank))
        return;
    if (state->has_come && !ballot_has(own, SET_VOTED, self->rank))
        cast_vote(self);
    if (ballot_covers(own, SET_VOTED, SET_VOTED) && ballot_is_quorum(own, SET_VOTED)) {
        own->is_final = true;
        waypoint("heal.counted");
    }
}

/* A rank that votes makes no more calls here. Those that it has made may still end. */
static void end_calls(job *self) {
    const ballot *own = self->council->own;
    watch *calls = self->watch;
    if (ballot_has(own, SET_OUT, self->rank))
        verdict_reach(calls, ALLFOLD_ERR_PEER_LOST, "the other ranks go on without %s",
                      job_rank_name(self, self->rank).chars);
    else if (own->is_final)
        verdict_retire(calls);
    else if (own->caller >= 0 && calls->pending &&
             !serial_before(calls->oldest.sequence, own->caller_next))
        verdict_reach(calls,
                      own->wishes & WISH_AFTER_LOSS ? ALLFOLD_ERR_PEER_LOST : ALLFOLD_ERR_MISMATCH,
                      "%s called allfold_comm_heal in place of call #%u; every rank has to call it",
                      job_rank_name(self, own->caller).chars, watch_call_number(own->caller_next));
}

/* Mostly all ranks of a failed job leave, and none heals. Their ballots need not go round then. */
static bool is_convened(const job *self) {
    const council *state = self->council;
    return state && (state->has_come || state->own->caller >= 0 ||
                     ballot_has(state->own, SET_OUT, self->rank));
}

void council_step(job *self) {
    if (!is_convened(self) || self->leaving)
        return;
    if (!self->council->own->is_final)
        deliberate(self);
    publish(self);
    end_calls(self);
}

/* A rank that wakes can make a ballot final from the votes that waited in its sockets, though the
 * others have since made a smaller one final. They make only the smaller group's job. */
static bool overrules(const ballot *heard, int group_size) {
    return heard->is_final && ballot_count_in(heard) < group_size;
}

void council_dismiss(job *self) {
    if (!self->leaving && council_open(self))
        ballot_add(self->council->own, SET_OUT, self->rank);
    council_step(self);
}

void council_hear_predecessor(overlay *self, uint64_t name, const frame *got) {
    for (job *each = self->jobs; each; each = each->next) {
        int size = each->predecessor_size;
        ballot *heard = size > 0 && each->predecessor == name ? malloc(ballot_bytes(size)) : NULL;
        if (heard && ballot_read(heard, size, got) && overrules(heard, each->size))
            council_dismiss(each);
        free(heard);
    }
}

/* A rank that left before it knew of the vote has no ballot to send. */
void council_hear(job *self, int from, const frame *got) {
    council *state = self->leaving ? NULL : council_open(self);
    if (!state)
        return;
    if (got->type == FRAME_LAST_BALLOT && got->length == 0 && !state->own->is_final) {
        ballot_add(state->own, SET_OUT, from);
        ballot_add(state->own, SET_EXCUSED, from);
    } else if (ballot_read(state->heard, self->size, got)) {
        ballot_merge(state->own, self->rank, state->heard, from);
        if (state->own->is_final && overrules(state->heard, ballot_count_in(state->own)))
            state->is_overruled = true;
    }
}

/* All whom it has voted against are out in the ballot that excuses it. A job that has failed takes
 * no goodbye, so the rank leaves a ballot there even if the vote has yet to begin. */
bool council_resign(job *self) {
    if (watch_failed(self->watch))
        council_open(self);
    ballot *own = self->council ? self->council->own : NULL;
    if (!own)
        return true;
    if (!own->is_final) {
        own->most = MAX(own->most, self->stage);
        ballot_add(own, SET_OUT, self->rank);
        ballot_add(own, SET_EXCUSED, self->rank);
    }
    publish(self);
    return !own->is_final;
}
