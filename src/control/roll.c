/* Roll calls: every rank of a new job gives one word, and waits for those of all the others.
 *
 * At start-up the words are flooded. In a derived job they are relayed, which takes log2(n)
 * messages from each rank instead of n log2(n). But a relay stops at a rank that is absent, and
 * then hides who that is, so a rank that has waited for long floods too. */
#include "base/util.h"
#include "control/overlay.h"
#include "control/watch_state.h"

/* A rank whose own neighbours have come cannot tell who has not, and lets others speak first. */
#define HEARSAY_PATIENCE (500 * MILLISECOND)
#define RELAY_PATIENCE (200 * MILLISECOND)

static answer *answer_of(const job *self, job_roll roll, int rank) {
    return &self->answers[(size_t)roll * self->size + rank];
}

uint64_t job_answer(const job *self, job_roll roll, int rank) {
    return answer_of(self, roll, rank)->word;
}

bool roll_has_answer(const job *self, job_roll roll, int rank) {
    return answer_of(self, roll, rank)->given;
}

static answer *answer_below(const job *self, job_roll roll, int distance) {
    return answer_of(self, roll, (self->rank + self->size - distance) % self->size);
}

/* Once it has the answers of the 2^k ranks up to itself, a rank sends them 2^k ranks on. A
 * neighbour that has yet to make the job drops them, and is briefed when it greets. */
static void relay(job *self, job_roll roll) {
    while (self->run < self->size && answer_below(self, roll, self->run)->given) {
        int run = ++self->run, origin = self->origins[(self->rank + run) % self->size];
        const contact *to = run & (run - 1) ? NULL : self->overlay->endpoints[origin].contact;
        for (int i = 0; to && i < MIN(run, self->size - run); i++)
            news_post(self, to, FRAME_ANSWER, answer_below(self, roll, i), sizeof(answer));
    }
}

static void take(job *self, const answer *told) {
    if (roll_has_answer(self, told->roll, told->rank))
        return;
    *answer_of(self, told->roll, told->rank) = *told;
    self->answer_counts[told->roll]++;
    if (self->relays)
        relay(self, told->roll);
    else
        news_post(self, NULL, FRAME_ANSWER, told, sizeof *told);
}

void roll_hear(job *self, const frame *got) {
    answer told;
    if (frame_unpack(got, &told, sizeof told) && told.given && told.roll < ROLL_COUNT &&
        told.rank >= 0 && told.rank < self->size)
        take(self, &told);
}

void roll_brief(job *self, const contact *to) {
    for (const answer *each = self->answers; each < answer_of(self, ROLL_COUNT, 0); each++)
        if (each->given)
            news_post(self, to, FRAME_ANSWER, each, sizeof *each);
}

static int find_absent(const job *self, job_roll roll) {
    if (roll == ROLL_COUNT || self->answer_counts[roll] == self->size)
        return -1;
    int rank = 0;
    while (roll_has_answer(self, roll, rank))
        rank++;
    return rank;
}

static const char *occasion(const job *self) {
    return self->derived ? "making a communicator" : "start-up";
}

static text explain(const job *self, int peer) {
    text why = {0};
    bool listed = self->derived && !self->sponsor;
    text_add(&why, "%s %s", job_rank_name(self, peer).chars,
             listed ? "has not called allfold_comm_create_from_ranks with this list and tag"
                    : "does not answer");
    overlay_explain(self->overlay, self->origins[peer], &why);
    return why;
}

/* The answer of a rank that has heard all others is on its way, even if its goodbye came first. */
static allfold_status check_health(job *self, job_roll roll) {
    const goodbye *said = self->watch->first;
    if (said && !(said->flags & GOODBYE_FORMED) && roll != ROLL_COUNT &&
        !roll_has_answer(self, roll, said->rank))
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s left during %s",
                      job_rank_name(self, said->rank).chars, occasion(self));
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
    for (;; verdict_wait(self->watch)) {
        int unlinked = bond_find_unlinked(self);
        int peer = unlinked >= 0 ? unlinked : find_absent(self, roll);
        if (peer < 0)
            return ALLFOLD_OK;
        TRY(check_health(self, roll));
        if (self->relays && loop_now() - start >= RELAY_PATIENCE) {
            self->relays = false;
            roll_brief(self, NULL);
        }
        int64_t now = loop_now() - (unlinked < 0 ? HEARSAY_PATIENCE : 0);
        if (warn_at != NEVER && now >= MIN(warn_at, deadline)) {
            log_write(&self->overlay->log, LOG_WARN, "%s is waiting: %s", occasion(self),
                      explain(self, peer).chars);
            warn_at = NEVER;
        }
        if (now >= deadline)
            verdict_reach(self->watch, ALLFOLD_ERR_TIMEOUT,
                          "%s timed out after %g s (ALLFOLD_TIMEOUT): %s", occasion(self),
                          clock_seconds(timeout), explain(self, peer).chars);
    }
}

allfold_status job_call_roll(job *self, job_roll roll, uint64_t word) {
    loop_lock();
    take(self, &(answer){word, self->rank, (uint16_t)roll, true});
    news_send(self->overlay);
    int64_t timeout = self->overlay->values->of[SETTING_TIMEOUT].number;
    allfold_status status = roll_await(self, roll, loop_now() + timeout);
    self->sponsor = NULL;
    loop_unlock();
    return status;
}
