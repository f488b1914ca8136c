/* The rounds of an accord. A rank that has merged the votes of the 2^k ranks up to itself tells the
 * one 2^k further on. Merging a vote twice does no harm, so log2(n) steps serve for any n. */
#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"

/* The latch: these bits, and the number after that of the latest call to pass. */
#define HAS_CALL (UINT64_C(1) << 32)
#define SHUT (UINT64_C(1) << 33)

/* The level of news that only says that a round has begun. */
enum { SUMMONS = MOST_LEVELS };

typedef struct accord_news {
    accord_term term;
    uint32_t level;
} accord_news;

static bool has_level(const job *self, int level) {
    return 1 << level < self->size;
}

static const contact *contact_at(const job *self, int level) {
    int origin = self->origins[(self->rank + (1 << level)) % self->size];
    return self->overlay->endpoints[origin].contact;
}

static int awaited_rank(const job *self) {
    return (self->rank + self->size - (1 << self->accord.level)) % self->size;
}

static void post(job *self, const contact *to, const accord_term *term, int level) {
    accord_news news = {*term, (uint32_t)level};
    news_post(self, to, FRAME_ACCORD, &news, sizeof news);
}

/* A neighbour whose connection is down is briefed when it greets. */
static void relay(job *self) {
    accord *state = &self->accord;
    if (!has_level(self, state->level))
        return;
    state->sent[state->merged.round % 2][state->level] = state->merged;
    const contact *to = contact_at(self, state->level);
    if (to)
        post(self, to, &state->merged, state->level);
}

/* No rank is more than one round behind. */
void accord_brief(job *self, const contact *to) {
    const accord *state = &self->accord;
    if (state->is_open)
        post(self, to, &state->merged, SUMMONS);
    for (int level = 0; has_level(self, level); level++)
        for (int parity = 0; parity < 2; parity++)
            if (state->sent[parity][level].round > 0 && contact_at(self, level) == to)
                post(self, to, &state->sent[parity][level], level);
}

static void enter(job *self) {
    accord *state = &self->accord;
    uint64_t latch = atomic_fetch_or(&state->latch, SHUT);
    state->is_open = true;
    state->is_wanted = false;
    state->level = 0;
    state->merged = (accord_term){state->decided.round + 1, state->party->vote(state->party),
                                  (uint32_t)latch, (latch & HAS_CALL) != 0};
    post(self, NULL, &state->merged, SUMMONS);
    relay(self);
}

static void merge(accord_term *into, const accord_term *other) {
    into->word &= other->word;
    if (other->has_call && (!into->has_call || serial_before(into->first_call, other->first_call)))
        into->first_call = other->first_call;
    into->has_call |= other->has_call != 0;
}

static void conclude(accord *state, const accord_term *term) {
    state->decided = *term;
    state->is_open = false;
    if (state->party)
        state->party->decided(state->party, term);
    if (!state->is_open) /* the party may have begun the next */
        state->latch &= ~SHUT;
}

/* Whether the round has ended. */
static bool advance(job *self) {
    accord *state = &self->accord;
    const accord_term *heard = state->heard[state->merged.round % 2];
    while (has_level(self, state->level) && heard[state->level].round == state->merged.round) {
        merge(&state->merged, &heard[state->level++]);
        relay(self);
    }
    if (!has_level(self, state->level))
        conclude(state, &state->merged);
    return !state->is_open;
}

static bool is_due(const job *self) {
    const accord *state = &self->accord;
    return state->party && state->has_begun && !watch_failed(self->watch) && !self->leaving &&
           (state->is_wanted || state->summoned > state->decided.round);
}

/* The party's callbacks may propose. */
static void step(job *self) {
    accord *state = &self->accord;
    if (state->is_stepping)
        return;
    state->is_stepping = true;
    do {
        if (!state->is_open && is_due(self))
            enter(self);
    } while (state->is_open && advance(self));
    state->is_stepping = false;
}

void accord_hear(job *self, int from, const frame *got) {
    accord *state = &self->accord;
    accord_news news;
    if (!frame_unpack(got, &news, sizeof news) || news.term.round - state->decided.round - 1 > 1)
        return;
    state->summoned = MAX(state->summoned, news.term.round);
    if (news.level < SUMMONS && (from + (1 << news.level)) % self->size == self->rank)
        state->heard[news.term.round % 2][news.level] = news.term;
    step(self);
}

/* What a rank relayed just before it left may have been lost. Its goodbye has the outcome. */
void accord_tick(job *self) {
    accord *state = &self->accord;
    for (int rank = 0; state->is_open && self->watch->first && rank < self->size; rank++) {
        const goodbye *said = departure_find(self->watch, rank);
        if (said && said->accord.round == state->merged.round) {
            conclude(state, &said->accord);
            step(self);
        }
    }
}

void accord_seat(job *self, accord_party *party) {
    self->accord.party = party;
}

accord_party *accord_get_party(const job *self) {
    return self->accord.party;
}

void accord_propose(job *self) {
    self->accord.has_begun = self->accord.is_wanted = true;
    step(self);
    news_send(self->overlay);
}

/* ---- Waiting ---- */

static void wait_until(job *self, int64_t deadline) {
    if (loop_now() > deadline)
        verdict_reach(self->watch, ALLFOLD_ERR_TIMEOUT,
                      "a vote on the aggregation service timed out, waiting for %s",
                      job_rank_name(self, awaited_rank(self)).chars);
    verdict_wait(self->watch);
}

allfold_status accord_await_first(job *self, int64_t timeout) {
    for (int64_t deadline = loop_now() + timeout; self->accord.decided.round == 0;) {
        TRY(verdict_ends_start_up(self->watch));
        wait_until(self, deadline);
    }
    return ALLFOLD_OK;
}

static uint64_t let_through(uint64_t latch, uint32_t sequence) {
    bool is_earlier = (latch & HAS_CALL) && serial_before(sequence, (uint32_t)latch);
    return is_earlier ? latch : (latch & SHUT) | HAS_CALL | (uint32_t)(sequence + 1);
}

/* A round that a rank has left may never end. If it does, it holds only for calls that the rank had
 * not made, and those fail. */
static bool is_moot(job *self, uint32_t sequence) {
    const goodbye *said = self->watch->first;
    if (!said || said->accord.round == self->accord.merged.round)
        return false;
    if (!serial_before(sequence, said->next))
        verdict_reach(self->watch, ALLFOLD_ERR_PEER_LOST, "%s has left without making call #%u",
                      job_rank_name(self, said->rank).chars, watch_call_number(sequence));
    return true;
}

void accord_pass(job *self, uint32_t sequence, int64_t timeout) {
    accord *state = &self->accord;
    for (uint64_t latch = state->latch; !(latch & SHUT);)
        if (atomic_compare_exchange_weak(&state->latch, &latch, let_through(latch, sequence)))
            return;
    loop_lock();
    int64_t deadline = loop_now() + timeout;
    while (state->is_open && !watch_failed(self->watch) && !is_moot(self, sequence))
        wait_until(self, deadline);
    /* Another thread may be passing too. */
    for (uint64_t latch = state->latch;
         !atomic_compare_exchange_weak(&state->latch, &latch, let_through(latch, sequence));)
        continue;
    loop_unlock();
}
