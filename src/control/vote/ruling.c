/* A caller's side of a vote: waits for the ruling, and makes the job of those who go on. */
#include <stdlib.h>

#include "base/util.h"
#include "base/waypoint.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/watch/watch_state.h"

/* Connections may be coming back, and a process is seen to end a little after its sockets. */
#define QUORUM_PATIENCE SECOND

/* What a vote may take beyond the longest silence. */
#define VOTE_MARGIN (4 * SECOND)

static text list_missing(const job *self, ballot_set set, bool with_out) {
    text out = {0};
    bool missing[MOST_VOTERS];
    int count = 0, last = 0;
    for (int rank = 0; rank < self->size; rank++) {
        const ballot *own = self->council->own;
        missing[rank] = ballot_has(own, SET_OUT, rank) ? with_out : !ballot_has(own, set, rank);
        count += missing[rank];
        last = missing[rank] ? rank : last;
    }
    if (count == 1)
        text_add(&out, "%s", job_rank_name(self, last).chars);
    else if (count > 1)
        text_add_ranks(&out, missing, self->size);
    return out;
}

static allfold_status check_prospects(const job *self, int64_t start) {
    const council *state = self->council;
    int64_t timeout = self->overlay->values->of[SETTING_TIMEOUT].number;
    int64_t silence = silence_limit(self->overlay), waited = loop_now() - start;
    if (state->lacks_quorum && loop_now() - MAX(start, state->lacking_since) >= QUORUM_PATIENCE)
        return error_set(ALLFOLD_ERR_NO_QUORUM,
                         "too few of the %d ranks are left to go on without %s: that takes more "
                         "than half, or half with the lowest%s",
                         self->size, list_missing(self, SET_ALIVE, true).chars,
                         verdict_place(self->watch).chars);
    bool is_in_doubt = state->lacks_quorum || !ballot_covers(state->own, SET_ALIVE, SET_ALIVE);
    if (waited < timeout || (is_in_doubt && silence != NEVER && waited - VOTE_MARGIN < silence))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_TIMEOUT,
                     "healing timed out after %g s (ALLFOLD_TIMEOUT), waiting for %s to call "
                     "allfold_comm_heal%s",
                     clock_seconds(timeout), list_missing(self, SET_VOTED, false).chars,
                     verdict_place(self->watch).chars);
}

static allfold_status await_ruling(job *self, uint64_t stage, const atomic_bool *aborted) {
    const ballot *own = self->council->own;
    int64_t start = loop_now();
    int64_t patience = protocol_warning_time(self->overlay->values->of[SETTING_TIMEOUT].number);
    for (;;) {
        if (ballot_has(own, SET_OUT, self->rank) || self->council->is_overruled)
            return error_set(ALLFOLD_ERR_NO_QUORUM,
                             "the other ranks go on without %s, which was stopped or cut off for "
                             "too long%s",
                             job_rank_name(self, self->rank).chars,
                             verdict_place(self->watch).chars);
        if (own->is_final || (stage % 2 == 1 && own->most > stage))
            return ALLFOLD_OK;
        if (*aborted)
            return error_set(ALLFOLD_ERR_ABORTED, "allfold_comm_abort was called while healing");
        TRY(check_prospects(self, start));
        if (loop_now() - start >= patience) {
            patience = NEVER;
            log_write(&self->overlay->log, LOG_WARN, "healing is waiting for %s",
                      list_missing(self, SET_VOTED, false).chars);
        }
        TRY(loop_attend());
    }
}

static allfold_status take_part(job *self, vote mine, const atomic_bool *aborted) {
    council *state = council_open(self);
    if (!state)
        return self->size <= MOST_VOTERS
                   ? error_no_memory()
                   : error_set(ALLFOLD_ERR_UNSUPPORTED,
                               "a communicator heals with at most %d ranks, and this one has %d",
                               MOST_VOTERS, self->size);
    /* What an old round has found may no longer hold. */
    if (!state->own->is_final &&
        (state->lacks_quorum || loop_now() - state->round_since >= silence_limit(self->overlay)))
        canvass_begin_round(self);
    if (!state->has_come)
        state->cast = (vote){mine.stage, mine.wishes | (self->has_met_silence ? WISH_RETRY : 0)};
    state->has_come = state->is_awaited = true;
    council_step(self);
    news_send(self->overlay);
    allfold_status status = await_ruling(self, mine.stage, aborted);
    state->is_awaited = false;
    return status;
}

allfold_status job_vote(job *self, vote mine, const atomic_bool *aborted, ruling *out) {
    waypoint("heal.called");
    loop_lock();
    failure outcome;
    failure_keep(&outcome, take_part(self, mine, aborted));
    if (outcome.status == ALLFOLD_OK) {
        const ballot *own = self->council->own;
        *out = (ruling){own->is_final, {own->least, own->wishes}, own->most};
    } else {
        /* The vote stands, so no call may follow. */
        verdict_reach(self->watch, outcome.status, "%s", outcome.text);
    }
    loop_unlock();
    return outcome.status == ALLFOLD_OK ? ALLFOLD_OK : failure_raise(&outcome);
}

_Atomic uint64_t *job_stage(job *self) {
    return &self->stage;
}

void job_follow_calls(job *self, const _Atomic uint64_t *unended) {
    loop_lock();
    self->unended = unended;
    loop_unlock();
}

bool job_is_superseded(job *self) {
    loop_lock();
    const ballot *own = self->council ? self->council->own : NULL;
    bool is_superseded = own && own->is_final && !ballot_has(own, SET_OUT, self->rank);
    loop_unlock();
    return is_superseded;
}

bool job_is_outcast(job *self) {
    loop_lock();
    const council *state = self->council;
    bool is_outcast = state && (state->is_overruled || ballot_has(state->own, SET_OUT, self->rank));
    loop_unlock();
    return is_outcast;
}

int job_survivors(const job *self, int *ranks) {
    const ballot *own = self->council->own;
    for (int rank = 0, count = 0; ranks && rank < self->size; rank++)
        if (!ballot_has(own, SET_OUT, rank))
            ranks[count++] = rank;
    return ballot_count_in(own);
}

bool job_keeps(const job *self, int rank) {
    return !ballot_has(self->council->own, SET_OUT, rank);
}

/* Nested groups may both be final, and must not meet. They differ in size. A rank that has left the
 * successor may have been excused there, and so must never vote in it. */
allfold_status job_succeed(job *self, const atomic_bool *aborted, job **successor) {
    int ranks[MOST_VOTERS], count = job_survivors(self, ranks);
    if (self->has_successor && count > 1)
        return error_set(
            ALLFOLD_ERR_NO_QUORUM,
            "the other ranks go on without %s, whose last heal failed after the vote%s",
            job_rank_name(self, self->rank).chars, verdict_place(self->watch).chars);
    TRY(job_derive(self, ranks, count, hash_mix(~self->name) + (uint64_t)count, false, successor));
    loop_lock();
    (*successor)->is_successor = self->has_successor = true;
    (*successor)->aborted = aborted;
    (*successor)->predecessor = self->name;
    (*successor)->predecessor_size = self->size;
    if (self->council->is_overruled)
        council_dismiss(*successor);
    loop_unlock();
    return ALLFOLD_OK;
}

bool job_is_successor(const job *self) {
    return self->is_successor;
}

void job_forgo_successor(job *self) {
    job *next = NULL;
    if (!self->has_successor && job_is_superseded(self) &&
        job_succeed(self, NULL, &next) == ALLFOLD_OK)
        job_leave(next);
}
