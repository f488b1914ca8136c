/* The gates at which the streams of a crew meet, and what the watch learns from the seats.
 *
 * After a failure each host forces the gates that its own streams wait at. */
#include <stdio.h>

#include "base/text.h"
#include "exec/gpu/collective/collective.h"

/* How long a failed follower's stream is held while the kernel may be using its buffers. A kernel
 * that sees the failure stops sooner; this is reached if the leader has died or is stopped. */
#define KERNEL_PATIENCE (600 * MILLISECOND)

/* Ranks that differ compare their records of calls, which names the minority. That finds nothing
 * if they have only run the same calls in different orders. */
#define CENSUS_PATIENCE (700 * MILLISECOND)

/* A rank that has left may have done its part, and a kernel may be slow to see that. */
#define DESERTION_PATIENCE SECOND
#define LONGEST_GAP (250 * MILLISECOND) /* between samples; of more, the process was stopped */

/* ---- Gates ---- */

static void wait_at(batch *ops, cuda_address place, uint64_t bit) {
    batch_wait_bits(ops, place + offsetof(seat, gate), bit | bit << 32);
}

void crew_arrive(const collectives *self, uint32_t note, batch *ops) {
    batch_write(ops, seat_address_of(self->owner, gate), GATE_ARRIVED | note);
}

void crew_await_release(const collectives *self, batch *ops) {
    wait_at(ops, self->owner->seat_address, GATE_RELEASED);
}

void crew_await_followers(const collectives *self, batch *ops) {
    for (int i = 1; i < self->site->crew_count; i++)
        wait_at(ops, self->site->near[self->site->crew[i]].seat_address, GATE_ARRIVED);
}

static seat *follower_seat(const collectives *self, int place) {
    return self->site->near[self->site->crew[place]].seat;
}

static bool has_arrived(const seat *place) {
    return word_read(&place->gate.state) & GATE_ARRIVED;
}

/* `failed` has been set. A kernel starts after the stream has arrived and then reads that, so if
 * the stream has not arrived now, no kernel is using the rank's buffers and none will. A leader
 * need not hold back: its own stream keeps its kernel in order. */
static void try_to_let_go(collectives *self, bool is_patient) {
    seat *own = self->owner->seat;
    if (!self->is_station && is_patient && has_arrived(own) && !word_read(&own->halted) &&
        clock_now() - self->failed_at < KERNEL_PATIENCE)
        return;
    self->has_forced = true;
    if (!self->is_station) {
        turn_spoil(self->owner);
        __atomic_fetch_or(&own->gate.forced, GATE_RELEASED, __ATOMIC_SEQ_CST);
    }
    for (int i = 1; self->is_station && i < self->site->crew_count; i++)
        __atomic_fetch_or(&follower_seat(self, i)->gate.forced, GATE_ARRIVED, __ATOMIC_SEQ_CST);
}

static void alarm_streams(watch_observer *observer) {
    collectives *self = CONTAINER_OF(observer, collectives, observer);
    word_write(&self->owner->seat->failed, 1);
    self->failed_at = clock_now();
    try_to_let_go(self, true);
}

void crew_close(gpu_part *part) {
    collectives *self = CONTAINER_OF(part, collectives, part);
    watch_detach(self->owner->comm.watch, &self->observer);
    try_to_let_go(self, false);
}

/* ---- Quarrels ---- */

static uint32_t earlier_of(const quarrel *told) {
    return serial_before(told->theirs.sequence, told->mine.sequence) ? told->theirs.sequence
                                                                     : told->mine.sequence;
}

static void word_quarrel(collectives *self, const quarrel *told) {
    const gpu_context *comm = &self->owner->comm;
    const signature *mine = &told->mine, *theirs = &told->theirs;
    const char *type = allfold_dtype_name((allfold_dtype)mine->dtype);
    text out = {0};
    text_add(&out, "%s #%u: ", collective_name(mine->collective),
             watch_call_number(mine->sequence));
    if (told->kind == QUARREL_MISFIT)
        text_add(&out, "rank %u sends %llu x %s, and rank %d expects %llu x %s", told->peer,
                 (unsigned long long)theirs->count, type, comm->rank,
                 (unsigned long long)mine->count, type);
    else
        text_add(&out,
                 "%s ran %s #%u where rank %d ran that; all ranks must capture the same calls, and "
                 "launch their graphs in the same order",
                 job_rank_name(comm->job, (int)told->peer).chars,
                 collective_name(theirs->collective), watch_call_number(theirs->sequence),
                 comm->rank);
    self->verdict.status = ALLFOLD_ERR_MISMATCH;
    snprintf(self->verdict.text, sizeof self->verdict.text, "%s", out.chars);
}

static void sample_quarrel(collectives *self, watch_sample *sample) {
    const quarrel *told = &self->owner->seat->quarrel;
    if (!word_read(&told->kind) || self->failed_at)
        return;
    self->quarrel_at = self->quarrel_at ? self->quarrel_at : clock_now();
    sample->is_disputed = true;
    sample->disputed = earlier_of(told);
    if (told->kind == QUARREL_MISFIT || (told->mine.sequence != told->theirs.sequence &&
                                         clock_now() - self->quarrel_at > CENSUS_PATIENCE)) {
        word_quarrel(self, told);
        sample->verdict = &self->verdict;
    }
}

/* ---- Stalls ---- */

/* Only the leader sees all gates, and it tells its followers. */
static int find_awaited(const collectives *self) {
    const site *place = self->site;
    if (!self->is_station) {
        uint32_t awaited = word_read(&self->owner->seat->awaited);
        return awaited ? (int)awaited - 1 : place->near[place->index].station;
    }
    int awaited = -1;
    for (int i = place->crew_count - 1; i > 0 && has_arrived(self->owner->seat); i--)
        if (!has_arrived(follower_seat(self, i)))
            awaited = place->near[place->crew[i]].rank;
    for (int i = 1; i < place->crew_count; i++)
        word_write(&follower_seat(self, i)->awaited, (uint32_t)(awaited + 1));
    return awaited;
}

/* What a leader that has left last told its followers is stale. Of far ranks the proxy finds out.
 */
static int find_deserter(const collectives *self, int awaited) {
    const site *place = self->site;
    job *ranks = self->owner->comm.job;
    const int station = place->near[place->index].station;
    if (!self->is_station && job_await_locked(ranks, station))
        return station;
    for (const near_rank *peer = place->near; peer < place->near + place->near_count; peer++)
        if (peer->rank == awaited && awaited != self->owner->comm.rank)
            return job_await_locked(ranks, awaited) ? awaited : -1;
    return -1;
}

/* A goodbye tells which calls the rank has made, but not how often it has replayed them. */
static void sample_desertion(collectives *self, watch_sample *sample) {
    const gpu_context *comm = &self->owner->comm;
    const watch_sample before = self->sampled;
    self->sampled = *sample;
    const bool is_stalled = sample->started && before.started &&
                            sample->sequence == before.sequence && sample->beats == before.beats &&
                            sample->waiting_for == before.waiting_for;
    const int deserter = is_stalled && self->owner->turns.graphs > 0 && !self->failed_at
                             ? find_deserter(self, sample->waiting_for)
                             : -1;
    const int64_t now = clock_now(), gap = MIN(now - self->sampled_at, LONGEST_GAP);
    self->sampled_at = now;
    self->deserted_for = deserter < 0 ? 0 : self->deserted_for + gap;
    if (self->deserted_for < DESERTION_PATIENCE || sample->is_disputed)
        return;
    self->verdict.status = ALLFOLD_ERR_PEER_LOST;
    snprintf(self->verdict.text, sizeof self->verdict.text,
             "call #%u: %s has left without launching the graph that holds it",
             watch_call_number(sample->sequence), job_rank_name(comm->job, deserter).chars);
    sample->verdict = &self->verdict;
}

/* The host does not see a graph's launches, so what has started is read from the seat alone. */
static bool sample_streams(watch_observer *observer, watch_sample *sample) {
    collectives *self = CONTAINER_OF(observer, collectives, observer);
    const seat *own = self->owner->seat;
    const diary *turns = &self->owner->turns;
    if (self->failed_at && !self->has_forced)
        try_to_let_go(self, true);
    sample_quarrel(self, sample);
    const uint32_t gate_state = word_read(&own->gate.state), ended = word_read(&own->ended);
    const bool is_held_up = word_read(&own->hold_up.is_on);
    const int awaited = find_awaited(self);
    bool is_pending = true;
    sample->beats = word_read(&own->hold_up.beats);
    sample->waiting_for = is_held_up ? (int)word_read(&own->hold_up.peer) : awaited;
    sample->started = is_held_up || gate_state & GATE_ARRIVED;
    if (gate_state & GATE_ARRIVED) {
        const descriptor *part = (const descriptor *)own->notes[gate_state % SEAT_NOTES];
        sample->sequence = part->call.sequence;
        sample->timeout = (int64_t)part->timeout;
    } else if (is_held_up) {
        sample->sequence = word_read(&own->hold_up.sequence);
        sample->timeout = (int64_t)word_read(&own->hold_up.timeout);
    } else {
        const uint64_t oldest = turns->calls[(ended + 1) % DIARY_TURNS];
        sample->sequence = (uint32_t)oldest;
        is_pending = ended != turns->newest && oldest;
    }
    sample_desertion(self, sample);
    return is_pending;
}

void crew_watch(collectives *self) {
    self->observer = (watch_observer){.sample = sample_streams, .alarm = alarm_streams};
    watch_attach(self->owner->comm.watch, &self->observer);
}
