/* What a pipeline grants its lines. It always has memory for its small operations. For more it
 * takes a lease when it streams, and gives that back when it has not for a while, so idle groups
 * cost little. Nothing says when a smaller grant has arrived: the lease outlasts it, and is taken
 * anew for a fragment that still comes under the old one. */
#include "aggregate/pipeline_state.h"

enum { CHECKS_BEFORE_SHRINKING = 20, CHECKS_BEFORE_RETURNING = 30 };

#define BETWEEN_REQUESTS (500 * MILLISECOND)

/* While jobs compete, a group's window is cut to this much of its work: deeper ones would let it
 * go on filling the link long after its results were held back. */
#define CONTESTED_WINDOW (50 * MILLISECOND)
#define PACED_FOR (100 * MILLISECOND)
enum { LEAST_CONTESTED_DEPTH = 3, CONTESTED_ROUND_TRIPS = 8 };

static bool has_rested(const pipeline *self, int checks) {
    return *self->now - self->streamed_at > checks * self->terms.check_interval;
}

static uint32_t choose_depth(const pipeline *self) {
    const pipeline_terms *terms = &self->terms;
    bool is_idle = has_rested(self, CHECKS_BEFORE_SHRINKING);
    uint32_t depth = MIN(is_idle ? terms->slots : self->leased, terms->most_depth);
    if (!self->desk->arbiter->is_contested)
        return depth;
    int64_t window = MAX(CONTESTED_WINDOW, CONTESTED_ROUND_TRIPS * self->round_trip);
    return (uint32_t)MIN(LEAST_CONTESTED_DEPTH + self->pace * clock_seconds(window), depth);
}

void pipeline_advise(pipeline *self) {
    agg_grant grant = {self->terms.grant.operations, choose_depth(self),
                       self->parent ? self->parent_grant.may_stream
                                    : arbiter_may_stream(self->desk->arbiter, self->desk->job)};
    if (self->parent)
        grant.depth = MIN(grant.depth, self->parent_grant.depth);
    if (memcmp(&grant, &self->advised, sizeof grant) == 0)
        return;
    self->advised = grant;
    self->deepest = MAX(self->deepest, grant.depth);
    self->has_news = true;
    for (int i = 0; i < self->members; i++)
        self->lines[i].owes_grant = true;
}

bool pipeline_lease_for(pipeline *self, uint64_t rows) {
    bool resumes = has_rested(self, CHECKS_BEFORE_SHRINKING);
    bool asks = self->leased < self->terms.most_depth &&
                (rows > self->leased || *self->now - self->asked_at > BETWEEN_REQUESTS);
    self->streamed_at = *self->now;
    if (asks) {
        self->asked_at = *self->now;
        self->leased = self->desk->lease(self->desk, self->terms.most_depth);
    }
    if (asks || resumes)
        pipeline_advise(self);
    return rows <= self->leased;
}

static void measure_pace(pipeline *self) {
    int64_t elapsed = *self->now - self->paced_at;
    if (elapsed < PACED_FOR)
        return;
    double pace = (double)(self->released - self->paced) / clock_seconds(elapsed);
    if (pace > 0)
        self->pace = MAX(pace, 0.8 * self->pace);
    self->paced = self->released;
    self->paced_at = *self->now;
}

void pipeline_review_grant(pipeline *self) {
    measure_pace(self);
    pipeline_advise(self);
    if (self->leased > self->terms.slots && has_rested(self, CHECKS_BEFORE_RETURNING) &&
        pipeline_is_empty(self)) {
        pool_clear(&self->narrow);
        pool_clear(&self->wide);
        self->leased = self->desk->lease(self->desk, self->terms.slots);
        self->asked_at = -NEVER;
    }
}
