/* Finds out for a vote which ranks are still there. A mistake here costs a rank, never agreement.
 */
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/vote/witness.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

/* A rank that is silent to one neighbour has this long to be heard of through the others. */
#define HEARSAY_TIME (250 * MILLISECOND)

/* A round waits so much longer than a neighbour does, for ranks that are nobody's neighbour. */
#define ROUND_MARGIN (2 * SECOND)

/* A network comes back pair by pair. If each quorum left out the rest at first sight, those that
 * meet at the same moment would between them leave out too many, for good. */
#define REUNION_TIME (3 * SECOND)

enum { MOST_SOUGHT = 32 };

static const contact *contact_of(const job *self, int rank) {
    return self->overlay->endpoints[self->origins[rank]].contact;
}

static bool has_shunned_any_in(const job *self, int rank) {
    for (int other = 0; other < self->size; other++)
        if (!ballot_has(self->council->own, SET_OUT, other) &&
            witness_has_shunned(self->overlay, self->origins[rank], self->origins[other]))
            return true;
    return false;
}

static bool is_excusable(const job *self, int rank) {
    const goodbye *said = departure_find(self->watch, rank);
    if (said && !(said->flags & GOODBYE_VOTED))
        return true;
    return witness_saw_exit(self->overlay, self->origins[rank]) && !has_shunned_any_in(self, rank);
}

/* A rank that has yet to make this job answers no ballot, but its heartbeats come. */
static void look_at(job *self, int rank) {
    council *state = self->council;
    const contact *other = contact_of(self, rank);
    if (departure_find(self->watch, rank) || (other && other->fate))
        ballot_add(state->own, SET_OUT, rank);
    else if (other &&
             (other->heard_at > state->round_since || pulse_vouches(other, state->round_since)))
        ballot_add(state->own, SET_ALIVE, rank);
    else if (bond_is_silent(self, rank))
        ballot_add(state->own, SET_SILENT, rank);
}

/* Links this rank to the next one that answers, so that ballots reach all who are left. */
static void seek(job *self) {
    const council *state = self->council;
    int64_t room = MIN(1 + (loop_now() - state->round_since) / (LOOP_TICK / 4), MOST_SOUGHT);
    for (int distance = 1; distance < self->size && room > 0; distance++) {
        int rank = (self->rank + distance) % self->size;
        if (ballot_has(state->own, SET_OUT, rank))
            continue;
        bond_reach(self, rank);
        if (ballot_has(state->own, SET_ALIVE, rank))
            return;
        room -= !ballot_has(state->own, SET_SILENT, rank);
    }
}

static void note_round(council *state) {
    if (state->round == state->own->round)
        return;
    state->round = state->own->round;
    state->round_since = loop_now();
}

void canvass_begin_round(job *self) {
    council *state = self->council;
    ballot_begin_round(state->own, state->own->round + 1);
    note_round(state);
    state->lacks_quorum = false;
}

static void judge_round(job *self) {
    council *state = self->council;
    int64_t age = loop_now() - state->round_since, limit = silence_limit(self->overlay);
    state->lacks_quorum = false;
    if (age < HEARSAY_TIME ||
        !(ballot_covers(state->own, SET_ALIVE, SET_SILENT) || age - ROUND_MARGIN >= limit))
        return;
    if (!ballot_is_quorum(state->own, SET_ALIVE)) {
        state->lacks_quorum = true;
        state->lacking_since = state->lacking_since ? state->lacking_since : loop_now();
        return;
    }
    if (state->lacking_since)
        state->patient_until = loop_now() + REUNION_TIME;
    state->lacking_since = 0;
    if (loop_now() < state->patient_until)
        return;
    for (int rank = 0; rank < self->size; rank++)
        if (!ballot_has(state->own, SET_ALIVE, rank))
            ballot_add(state->own, SET_OUT, rank);
    if (age >= limit)
        canvass_begin_round(self);
}

/* While ranks that were silent are coming back, more may follow. */
static void note_returns(job *self) {
    council *state = self->council;
    int count = 0;
    for (int rank = 0; rank < self->size; rank++)
        count +=
            ballot_has(state->own, SET_SILENT, rank) && ballot_has(state->own, SET_ALIVE, rank);
    if (count > state->returns)
        state->patient_until = MAX(state->patient_until, loop_now() + HEARSAY_TIME);
    state->returns = count;
}

void canvass_step(job *self) {
    council *state = self->council;
    note_round(state);
    ballot_add(state->own, SET_ALIVE, self->rank);
    for (int rank = 0; rank < self->size; rank++)
        if (rank != self->rank)
            look_at(self, rank);
    for (int rank = 0; rank < self->size; rank++)
        if (rank != self->rank && ballot_has(state->own, SET_OUT, rank) &&
            !ballot_has(state->own, SET_EXCUSED, rank) && is_excusable(self, rank))
            ballot_add(state->own, SET_EXCUSED, rank);
    seek(self);
    note_returns(self);
    if (state->is_awaited)
        judge_round(self);
}
