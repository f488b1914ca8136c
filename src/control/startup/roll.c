/* Roll calls: every rank of a new job gives one word, and waits for those of all the others.
 *
 * The words are relayed: once a rank has those of the 2^k ranks up to itself, it sends them 2^k
 * ranks on. That takes log2(n) messages and n words from each. A relay stops at a rank that is
 * absent, so a rank that has waited for long sends on what it has, which shows who that is. */
#include "base/util.h"
#include "control/connect/contact.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"

/* A rank that misses no neighbour of its own may be wrong, and lets others speak first. */
#define HEARSAY_PATIENCE (500 * MILLISECOND)
#define RELAY_PATIENCE (200 * MILLISECOND)

_Static_assert(MAX_RANKS <= 1 << MOST_LEVELS, "every distance has a level");

static answer *answer_of(const job *self, job_roll roll, int rank) {
    return &self->answers[(size_t)roll * self->size + rank];
}

uint64_t job_answer(const job *self, job_roll roll, int rank) {
    return answer_of(self, roll, rank)->word;
}

bool roll_has_answer(const job *self, job_roll roll, int rank) {
    return answer_of(self, roll, rank)->given;
}

static int rank_below(const job *self, int distance) {
    return (self->rank + self->size - distance) % self->size;
}

static const contact *contact_of(const job *self, int rank) {
    return self->overlay->endpoints[self->origins[rank]].contact;
}

size_t roll_pack(const answer *all, int size, int count, answer_run *out) {
    count = MIN(count, MOST_ANSWERS);
    for (int i = 0; i < count; i++)
        out->words[i] = all[((int)out->top + size - i) % size].word;
    return offsetof(answer_run, words) + count * sizeof(uint64_t);
}

/* Posts the answers of the ranks from `near` below this one to just short of `far`. */
static void post(job *self, job_roll roll, const contact *to, int near, int far) {
    for (answer_run out; near < far; near += MOST_ANSWERS) {
        out.roll = roll;
        out.top = (uint32_t)rank_below(self, near);
        size_t length = roll_pack(answer_of(self, roll, 0), self->size, far - near, &out);
        news_post(self, to, FRAME_ANSWER, &out, length);
    }
}

/* A neighbour that has yet to make the job drops the answers, and is briefed when it greets. */
static void relay(job *self, job_roll roll, bool in_part) {
    relay_state *state = &self->relayed[roll];
    while (state->run < self->size && roll_has_answer(self, roll, rank_below(self, state->run)))
        state->run++;
    for (int level = 0, distance = 1; distance < self->size; level++, distance *= 2) {
        int due = MIN(distance, self->size - distance), ready = MIN(state->run, due);
        const contact *to = contact_of(self, (self->rank + distance) % self->size);
        if (!to || (ready < due && !in_part))
            continue;
        post(self, roll, to, state->sent[level], ready);
        state->sent[level] = ready;
    }
}

static void take(job *self, job_roll roll, int rank, uint64_t word) {
    if (roll_has_answer(self, roll, rank))
        return;
    *answer_of(self, roll, rank) = (answer){word, true};
    self->answer_counts[roll]++;
}

static void hear_answers(job *self, const frame *got) {
    answer_run told;
    if (got->length < offsetof(answer_run, words) || got->length > sizeof told)
        return;
    memcpy(&told, got->bytes, got->length);
    int count = (int)((got->length - offsetof(answer_run, words)) / sizeof(uint64_t));
    if (told.roll >= ROLL_COUNT || told.top >= (uint32_t)self->size || count > self->size)
        return;
    for (int i = 0; i < count; i++)
        take(self, told.roll, ((int)told.top + self->size - i) % self->size, told.words[i]);
    relay(self, told.roll, false);
}

static void spread_holdup(job *self, int32_t rank) {
    if (self->holdup)
        return;
    self->holdup = rank + 1;
    news_post(self, NULL, FRAME_HOLDUP, &rank, sizeof rank);
}

void roll_hear(job *self, const frame *got) {
    int32_t rank;
    if (got->type == FRAME_ANSWER)
        hear_answers(self, got);
    else if (frame_unpack(got, &rank, sizeof rank) && rank >= 0 && rank < self->size)
        spread_holdup(self, rank);
}

/* Any neighbour gets this rank's own answer: one of its host may be waiting for just that. */
void roll_brief(job *self, const contact *to) {
    for (job_roll roll = 0; roll < ROLL_COUNT; roll++) {
        const relay_state *state = &self->relayed[roll];
        int count = MIN(state->run, 1);
        for (int level = 0; 1 << level < self->size; level++)
            if (contact_of(self, (self->rank + (1 << level)) % self->size) == to)
                count = MAX(count, state->sent[level]);
        post(self, roll, to, 0, count);
    }
}

/* The rank that holds this one up, or -1. The answers that come next are those of a neighbour. */
static int find_holdup(const job *self, job_roll roll, bool *is_hearsay) {
    int unlinked = bond_find_unlinked(self);
    *is_hearsay = false;
    if (unlinked >= 0 || roll == ROLL_COUNT || self->answer_counts[roll] == self->size)
        return unlinked;
    int run = self->relayed[roll].run, distance = 1;
    while (2 * distance <= run)
        distance *= 2;
    const contact *feeder = contact_of(self, rank_below(self, distance));
    int64_t longest_pause = 2 * (self->overlay->beat_interval + LOOP_TICK);
    if (distance == run || (feeder && loop_now() - feeder->heard_at > longest_pause))
        return rank_below(self, distance);
    *is_hearsay = true;
    return self->holdup ? self->holdup - 1 : rank_below(self, run);
}

static const char *occasion(const job *self) {
    return self->is_successor ? "healing" : self->derived ? "making a communicator" : "start-up";
}

static text explain(const job *self, int peer) {
    text why = {0};
    bool listed = self->derived && !self->sponsor && !self->is_successor;
    text_add(&why, "%s %s", job_rank_name(self, peer).chars,
             listed ? "has not called allfold_comm_create_from_ranks with this list and tag"
                    : "does not answer");
    overlay_explain(self->overlay, self->origins[peer], &why);
    return why;
}

/* A rank that had heard all others has relayed its share, even if its goodbye came first. */
static allfold_status check_health(job *self, job_roll roll) {
    const goodbye *said = self->watch->first;
    if (said && !(said->flags & GOODBYE_FORMED) && roll != ROLL_COUNT)
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s left during %s",
                      job_rank_name(self, said->rank).chars, occasion(self));
    if (self->aborted && *self->aborted)
        verdict_reach(self->watch, ALLFOLD_ERR_ABORTED, "%s: allfold_comm_abort was called",
                      job_rank_name(self, self->rank).chars);
    /* It stands all the same, so nothing is gained by waiting. */
    if (self->is_successor)
        return watch_status(self->watch);
    if (self->sponsor && verdict_ends_start_up(self->sponsor) != ALLFOLD_OK) {
        verdict_adopt(self->watch, &self->sponsor->failure);
        return watch_status(self->watch);
    }
    return verdict_ends_start_up(self->watch);
}

/* Every neighbour is awaited, so that each will hear this rank's goodbye, however soon it comes. */
allfold_status roll_await(job *self, job_roll roll, int64_t deadline) {
    int64_t timeout = self->overlay->values->of[SETTING_TIMEOUT].number;
    int64_t start = loop_now(), warn_at = start + protocol_warning_time(timeout);
    int64_t relay_at = start + RELAY_PATIENCE;
    bool is_hearsay = false, has_waited = false;
    for (int peer; (peer = find_holdup(self, roll, &is_hearsay)) >= 0; verdict_wait(self->watch)) {
        TRY(check_health(self, roll));
        if (roll != ROLL_COUNT && loop_now() >= relay_at) {
            relay_at = loop_now() + LOOP_TICK;
            relay(self, roll, true);
            if (!has_waited)
                post(self, roll, NULL, 0, 1);
            has_waited = true;
        }
        int64_t now = loop_now() - (is_hearsay ? HEARSAY_PATIENCE : 0);
        if (warn_at != NEVER && now >= MIN(warn_at, deadline)) {
            log_write(&self->overlay->log, LOG_WARN, "%s is waiting: %s", occasion(self),
                      explain(self, peer).chars);
            warn_at = NEVER;
            if (!is_hearsay)
                spread_holdup(self, peer);
        }
        if (now >= deadline)
            verdict_reach(self->watch, ALLFOLD_ERR_TIMEOUT,
                          "%s timed out after %g s (ALLFOLD_TIMEOUT): %s", occasion(self),
                          clock_seconds(timeout), explain(self, peer).chars);
    }
    return ALLFOLD_OK;
}

allfold_status job_call_roll(job *self, job_roll roll, uint64_t word) {
    loop_lock();
    self->holdup = 0;
    take(self, roll, self->rank, word);
    relay(self, roll, false);
    news_send(self->overlay);
    int64_t timeout = self->overlay->values->of[SETTING_TIMEOUT].number;
    allfold_status status = roll_await(self, roll, loop_now() + timeout);
    self->sponsor = NULL;
    self->aborted = NULL;
    if (status == ALLFOLD_OK && roll == ROLL_SEGMENTS && !self->derived && self->overlay->open)
        overlay_end_start_up(self->overlay);
    loop_unlock();
    return status;
}
