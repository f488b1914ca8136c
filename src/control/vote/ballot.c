/* The rules of a vote: how ballots merge, and what is a quorum. */
#include "control/vote/ballot.h"

#include <string.h>

#include "base/util.h"

static size_t set_words(const ballot *self) {
    return divide_up(self->size, 32);
}

static size_t word_at(const ballot *self, ballot_set set, int rank) {
    return set * set_words(self) + (size_t)rank / 32;
}

size_t ballot_bytes(int size) {
    return sizeof(ballot) + SET_COUNT * divide_up((size_t)size, 32) * sizeof(uint32_t);
}

void ballot_clear(ballot *self, int size) {
    memset(self, 0, ballot_bytes(size));
    self->size = (uint32_t)size;
    self->least = UINT64_MAX;
    self->caller = -1;
}

bool ballot_read(ballot *self, int size, const frame *got) {
    return frame_unpack(got, self, ballot_bytes(size)) && self->size == (uint32_t)size &&
           self->caller >= -1 && self->caller < size;
}

bool ballot_has(const ballot *self, ballot_set set, int rank) {
    return self->words[word_at(self, set, rank)] >> rank % 32 & 1;
}

int ballot_count_in(const ballot *self) {
    int count = 0;
    for (int rank = 0; rank < (int)self->size; rank++)
        count += !ballot_has(self, SET_OUT, rank);
    return count;
}

static void empty(ballot *self, ballot_set set) {
    memset(&self->words[word_at(self, set, 0)], 0, set_words(self) * sizeof(uint32_t));
}

static void unite(ballot *self, const ballot *other, ballot_set set) {
    for (size_t at = word_at(self, set, 0), end = at + set_words(self); at < end; at++)
        self->words[at] |= other->words[at];
}

static bool leaves_out_more(const ballot *self, const ballot *other) {
    for (size_t at = word_at(self, SET_OUT, 0), end = at + set_words(self); at < end; at++)
        if (self->words[at] & ~other->words[at])
            return true;
    return false;
}

static void void_votes(ballot *self) {
    empty(self, SET_VOTED);
    self->least = UINT64_MAX;
    self->wishes = 0;
}

void ballot_add(ballot *self, ballot_set set, int rank) {
    if (set == SET_OUT && !ballot_has(self, set, rank))
        void_votes(self);
    self->words[word_at(self, set, rank)] |= 1U << rank % 32;
}

static void note_caller(ballot *self, int32_t rank, uint32_t next_call) {
    if (rank < 0 || (self->caller >= 0 && !serial_before(next_call, self->caller_next)))
        return;
    self->caller = rank;
    self->caller_next = next_call;
}

void ballot_vote(ballot *self, int rank, vote cast, uint32_t next_call) {
    ballot_add(self, SET_VOTED, rank);
    self->least = MIN(self->least, cast.stage);
    self->most = MAX(self->most, cast.stage);
    self->wishes |= cast.wishes;
    note_caller(self, rank, next_call);
}

void ballot_begin_round(ballot *self, uint32_t round) {
    self->round = round;
    empty(self, SET_ALIVE);
    empty(self, SET_SILENT);
}

static void merge_votes(ballot *self, const ballot *theirs) {
    if (leaves_out_more(theirs, self))
        void_votes(self);
    if (!leaves_out_more(self, theirs)) {
        unite(self, theirs, SET_VOTED);
        self->least = MIN(self->least, theirs->least);
        self->wishes |= theirs->wishes;
    }
    unite(self, theirs, SET_OUT);
    unite(self, theirs, SET_EXCUSED);
}

static void merge_round(ballot *self, const ballot *theirs) {
    if (serial_before(self->round, theirs->round))
        ballot_begin_round(self, theirs->round);
    if (self->round != theirs->round)
        return;
    unite(self, theirs, SET_ALIVE);
    unite(self, theirs, SET_SILENT);
}

/* A final ballot may leave out fewer than this rank has voted to. But its sender is in every group
 * that this rank has voted for, and will vote for none of them, so none can become final. */
void ballot_merge(ballot *self, int own, const ballot *theirs, int from) {
    bool is_dismissal = theirs->is_final && ballot_has(theirs, SET_OUT, own);
    if (self->is_final || (ballot_has(self, SET_OUT, from) && !is_dismissal))
        return;
    if (theirs->is_final) {
        memcpy(self, theirs, ballot_bytes((int)self->size));
        return;
    }
    merge_votes(self, theirs);
    merge_round(self, theirs);
    self->most = MAX(self->most, theirs->most);
    note_caller(self, theirs->caller, theirs->caller_next);
}

bool ballot_is_quorum(const ballot *self, ballot_set set) {
    int lead = 0, tiebreak = 0;
    for (int rank = (int)self->size - 1; rank >= 0; rank--) {
        bool is_out = ballot_has(self, SET_OUT, rank);
        if (is_out && ballot_has(self, SET_EXCUSED, rank))
            continue;
        tiebreak = !is_out && ballot_has(self, set, rank) ? 1 : -1;
        lead += tiebreak;
    }
    return 2 * lead + tiebreak > 0;
}

bool ballot_covers(const ballot *self, ballot_set one, ballot_set other) {
    for (int rank = 0; rank < (int)self->size; rank++)
        if (!ballot_has(self, SET_OUT, rank) && !ballot_has(self, one, rank) &&
            !ballot_has(self, other, rank))
            return false;
    return true;
}
