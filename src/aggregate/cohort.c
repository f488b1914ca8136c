/* Gathers the members of a group, or sends them on to lower aggregators. */
#include <stdlib.h>

#include "aggregate/state.h"
#include "base/util.h"

/* Members give up after half as many of their own. */
enum { FORMING_TIMEOUTS = 10 };

/* A hello that is sent on is followed by the lower aggregator's at once, if it was the last. */
#define EMPTY_PATIENCE (5 * SECOND)

static void discard(cohort *self) {
    ledger_discharge(self);
    free(self->seats);
    free(self);
}

void cohort_disband(cohort *self, const agg_reason *why) {
    cohort_leave_parent(self);
    for (int i = 0; i < self->seat_count; i++)
        if (self->seats[i].line)
            reception_refuse(self->home, self->seats[i].line, why);
    discard(self);
}

static uint32_t lease(pipeline_desk *desk, uint32_t rows) {
    loop_lock();
    rows = ledger_lease(CONTAINER_OF(desk, cohort, task.desk), rows);
    loop_unlock();
    return rows;
}

static void note_end(pipeline_desk *desk, const agg_reason *why) {
    cohort *self = CONTAINER_OF(desk, cohort, task.desk);
    loop_lock();
    log_write(&self->home->log, why->cause == AGG_CAUSE_LEFT ? LOG_DEBUG : LOG_INFO,
              "a group of job %016llx has ended: %s", (unsigned long long)self->job->label,
              why->text);
    ledger_end(self);
    loop_unlock();
}

static void note_freed(pipeline_desk *desk) {
    loop_lock();
    discard(CONTAINER_OF(desk, cohort, task.desk));
    loop_unlock();
}

static pipeline_terms draft_terms(const aggregator *home, const agg_hello *said) {
    return (pipeline_terms){.members = said->scope.count,
                            .per_line = family_choose_span(home, said->scope.count),
                            .has_parent = said->scope.count < said->members,
                            .ranks = said->ranks,
                            .payload = said->wishes.payload,
                            .poll_batch = (int)aggregator_setting(home, SETTING_AGG_POLL_BATCH),
                            .beat_interval = NEVER,
                            .check_interval = aggregator_setting(home, SETTING_AGG_CHECK_INTERVAL),
                            .timeout = aggregator_setting(home, SETTING_AGG_TIMEOUT)};
}

static allfold_status create(aggregator *home, const agg_hello *said, cohort **made) {
    cohort *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    *self = (cohort){.home = home, .hello = *said, .terms = draft_terms(home, said)};
    self->seat_count = pipeline_count_lines(&self->terms);
    self->seats = calloc((size_t)self->seat_count, sizeof *self->seats);
    allfold_status status = self->seats ? ledger_charge(self) : error_no_memory();
    if (status != ALLFOLD_OK) {
        free(self->seats);
        free(self);
        return status;
    }
    self->task.desk = (pipeline_desk){.arbiter = &home->arbiter,
                                      .job = &self->job->claim,
                                      .lease = lease,
                                      .ended = note_end,
                                      .freed = note_freed};
    family_assign(self);
    *made = self;
    return ALLFOLD_OK;
}

static int seat_of(const cohort *self, const agg_hello *said) {
    return (int)((said->own.first - self->hello.scope.first) / self->terms.per_line);
}

static agg_span span_of(const cohort *self, int index) {
    uint32_t before = (uint32_t)index * self->terms.per_line;
    return (agg_span){self->hello.scope.first + before,
                      MIN(self->terms.per_line, self->terms.members - before)};
}

static bool is_same_span(agg_span a, agg_span b) {
    return a.first == b.first && a.count == b.count;
}

static bool is_meant(const cohort *self, const agg_hello *said) {
    if (self->stage == COHORT_ENDED || memcmp(self->hello.group, said->group, AGG_ID_BYTES) != 0)
        return false;
    if (said->own.count == 1)
        return is_same_span(self->hello.scope, said->scope);
    return said->own.first - self->hello.scope.first < self->terms.members &&
           is_same_span(span_of(self, seat_of(self, said)), said->own);
}

/* A group that is at work ends, since one of its members has given up on it. */
static cohort *find_forming(aggregator *home, const agg_hello *said) {
    tenant *job = ledger_find(home, said->job);
    cohort *found = job ? job->cohorts : NULL;
    while (found && !is_meant(found, said))
        found = found->next;
    if (!found || found->stage == COHORT_FORMING)
        return found;
    found->task.desk.order = PIPELINE_END_REPLACED;
    ledger_end(found);
    return NULL;
}

static void vacate(void *owner, int cause) {
    seat *place = owner;
    cohort *self = place->group;
    (void)cause;
    place->line = NULL;
    self->seated--;
    cohort_leave_parent(self);
    if (self->seated == 0 && self->terms.per_line == 1)
        discard(self);
}

/* One who waits for AGG_READY has nothing to say. */
static void expel(void *owner, const frame *got) {
    seat *place = owner;
    (void)got;
    channel_close(place->line);
    vacate(place, 0);
}

static void take_seat(cohort *self, seat *place, const agg_wishes *wishes, channel *line) {
    static const channel_events events = {expel, vacate};
    pipeline_terms *terms = &self->terms;
    terms->grant.operations = MIN(terms->grant.operations, wishes->operations);
    terms->grant.depth = MIN(terms->grant.depth, wishes->depth);
    terms->most_depth = MIN(terms->most_depth, wishes->depth);
    terms->beat_interval = MIN(terms->beat_interval, wishes->beat_interval);
    bool was_taken = place->line != NULL;
    channel_close(place->line);
    place->group = self;
    place->line = line;
    channel_hand_over(line, &events, place, 0);
    if (!was_taken && ++self->seated == self->seat_count)
        cohort_complete(self);
}

static void refer(const offspring *child, agg_span scope, channel *line) {
    agg_referral referral = {child->at, scope};
    channel_send(line, AGG_REDIRECT, &referral, sizeof referral);
    channel_close(line);
}

static bool agrees(const agg_hello *a, const agg_hello *b) {
    return a->members == b->members && a->ranks == b->ranks &&
           a->wishes.payload == b->wishes.payload;
}

/* NULL comes with the reason. */
static cohort *find_or_create(aggregator *home, const agg_hello *said, agg_reason *why) {
    cohort *self = find_forming(home, said);
    if (self && !agrees(&self->hello, said)) {
        *why = reception_reason(AGG_CAUSE_DISPUTE, "the members disagree about the size of their "
                                                   "group, or about ALLFOLD_AGG_PAYLOAD");
        cohort_disband(self, why);
        return NULL;
    }
    if (self)
        return self;
    if (said->own.count > 1 || (said->scope.count < said->members && !home->parent.is_adopted))
        *why = reception_reason(AGG_CAUSE_DROPPED, "the tree has changed while the group formed");
    else if (create(home, said, &self) != ALLFOLD_OK)
        *why = reception_reason(AGG_CAUSE_QUOTA, "%s", allfold_last_error());
    return self;
}

void cohort_join(aggregator *home, const agg_hello *said, channel *line) {
    agg_reason why = {0};
    cohort *self = find_or_create(home, said, &why);
    if (!self) {
        reception_refuse(home, line, &why);
        return;
    }
    int index = seat_of(self, said);
    self->called_at = loop_now();
    if (self->seats[index].filler && said->own.count == 1)
        refer(self->seats[index].filler, span_of(self, index), line);
    else
        take_seat(self, &self->seats[index], &said->wishes, line);
}

void cohort_visit_all(aggregator *home, void (*visit)(cohort *group, void *context),
                      void *context) {
    for (tenant *job = home->jobs, *next_job; job; job = next_job) {
        next_job = job->next;
        for (cohort *each = job->cohorts, *next; each; each = next) {
            next = each->next;
            visit(each, context);
        }
    }
}

void cohort_tick(cohort *self, void *unused) {
    int64_t drained_by = self->home->drained_by, waited = loop_now() - self->called_at;
    (void)unused;
    if (self->stage == COHORT_WORKING && drained_by)
        self->task.desk.order = clock_now() < drained_by ? PIPELINE_DRAIN : PIPELINE_END_DRAINED;
    if (self->stage == COHORT_FORMING && (waited / FORMING_TIMEOUTS > self->terms.timeout ||
                                          (self->seated == 0 && waited > EMPTY_PATIENCE))) {
        agg_reason why = reception_reason(AGG_CAUSE_DROPPED, "not all members have come in %.1f s",
                                          clock_seconds(waited));
        cohort_disband(self, &why);
    }
}
