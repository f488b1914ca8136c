/* Asks every rank about one call, when that is disputed or has stalled, and acts on the answers. */
#include "base/util.h"
#include "control/overlay/news_set.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"

/* Once no report has come for this long, the ranks that gave none are silent. */
#define REPORT_PATIENCE (500 * MILLISECOND)
/* Where ranks differ and no majority shows, those that have yet to make the call get this long. */
#define MAJORITY_PATIENCE (1500 * MILLISECOND)
/* A dispute or an expired call ends the communicator by then, even if no census explains it. */
#define LAST_RESORT (2500 * MILLISECOND)

static const news_set testimony = {FRAME_REPORT, sizeof(report), offsetof(report, round)};

_Static_assert(sizeof(report) <= LONGEST_RECORD, "it travels in a news set");

static int64_t stalled_for(const watch *self) {
    return self->stall.active ? loop_now() - self->stall.since : 0;
}

static bool deserves_warning(const watch *self) {
    return self->stall.active &&
           stalled_for(self) >= protocol_warning_time(self->stall.sample.timeout);
}

static bool has_expired(const watch *self) {
    return self->stall.active && stalled_for(self) >= self->stall.sample.timeout;
}

/* A warning of a later call counts too, or ranks stalled in different calls would take turns. */
static bool has_warned(const watch *self, uint32_t sequence) {
    return self->warned && self->warned_of - sequence < WATCH_HISTORY;
}

/* ---- Reports ---- */

/* `said` is NULL for this rank's own calls. */
static void lay_trail(const watch *self, const goodbye *said, report *told) {
    for (int i = 0; i < TRAIL_LENGTH; i++) {
        uint32_t sequence = self->census.sequence - (1U << i);
        signature call;
        if (said ? departure_recall(said, sequence, &call) : watch_recall(self, sequence, &call))
            told->trail[i] = watch_chain(&call) | 1;
    }
}

static report describe_self(const watch *self) {
    const census *current = &self->census;
    uint32_t next = self->history.next;
    report mine = {.round = current->round, .sequence = current->sequence, .rank = self->job->rank};
    mine.flags = REPORT_GIVEN;
    lay_trail(self, NULL, &mine);
    if (serial_before(current->sequence, next))
        mine.flags |= REPORT_MADE;
    if (watch_recall(self, current->sequence, &mine.call))
        mine.flags |= REPORT_MADE | REPORT_HAS_CALL;
    if (watch_recall(self, next - 1, &mine.last))
        mine.flags |= REPORT_HAS_LAST;
    if (self->pending && watch_recall(self, self->oldest.sequence, &mine.pending))
        mine.flags |= REPORT_HAS_PENDING | (self->oldest.started ? 0 : REPORT_UNSTARTED);
    if (watch_find_elsewhere(self, &mine.elsewhere))
        mine.flags |= REPORT_HAS_ELSEWHERE;
    if (deserves_warning(self) && self->stall.sample.sequence == current->sequence) {
        mine.flags |= REPORT_COMPLAINS;
        mine.stalled_ms = (uint32_t)MIN(stalled_for(self) / MILLISECOND, UINT32_MAX);
    }
    return mine;
}

/* A rank reports once, and again if it makes the call while the census is open. */
static void take_report(watch *self, const report *told) {
    report *kept = &self->census.reports[told->rank];
    if (kept->flags && ((kept->flags & REPORT_MADE) || !(told->flags & REPORT_MADE)))
        return;
    if (!kept->flags)
        self->census.last_report = loop_now();
    *kept = *told;
    news_set_mark(self->census.untold, told->rank);
    self->census.any_untold = true;
}

/* Once a tick, so that a rank's messages do not grow with the number of reports. */
void census_pass_on(watch *self) {
    census *current = &self->census;
    if (!current->any_untold)
        return;
    news_set_post(self->job, NULL, &testimony, current->reports, current->untold);
    memset(current->untold, 0, news_set_set_bytes(self->job->size));
    current->any_untold = false;
}

void census_brief(watch *self, const contact *to) {
    uint32_t given[MAX_RANKS / 32] = {0};
    if (!self->census.open)
        return;
    for (int rank = 0; rank < self->job->size; rank++)
        if (self->census.reports[rank].flags && !departure_find(self, rank))
            news_set_mark(given, rank);
    news_set_post(self->job, to, &testimony, self->census.reports, given);
}

static void report_self(watch *self) {
    report mine = describe_self(self);
    take_report(self, &mine);
}

/* Each rank makes these up for itself, after it has passed on the real ones. */
static void report_departed(watch *self) {
    for (int rank = 0; self->first && rank < self->job->size; rank++) {
        const goodbye *said = departure_find(self, rank);
        report *kept = &self->census.reports[rank];
        if (!said || (kept->flags & REPORT_MADE))
            continue;
        *kept =
            (report){.rank = rank, .flags = REPORT_GIVEN | REPORT_LEFT, .last = said->recent[0]};
        lay_trail(self, said, kept);
        if (said->known > 0)
            kept->flags |= REPORT_HAS_LAST;
        if (serial_before(self->census.sequence, said->next))
            kept->flags |= REPORT_MADE;
        if (departure_recall(said, self->census.sequence, &kept->call))
            kept->flags |= REPORT_HAS_CALL;
    }
}

static void begin(watch *self, uint32_t round, uint32_t sequence) {
    census *current = &self->census;
    census_pass_on(self);
    memset(current->reports, 0, self->job->size * sizeof(report));
    *current = (census){round,           sequence, true, loop_now(), loop_now(), current->reports,
                        current->untold, false};
    report_self(self);
    census_pass_on(self);
}

static void judge_stall(watch *self);

/* Ranks look at different moments, so the first to conclude a census may open the next, which ends
 * in the time-out, before this one has warned. */
static void warn_before_next(watch *self) {
    const census *current = &self->census;
    if (current->open && !has_warned(self, current->sequence) &&
        loop_now() - current->last_report >= REPORT_PATIENCE / 2 && mismatch_majority(self) == 0)
        judge_stall(self);
}

void census_hear(watch *self, const frame *got) {
    const census *current = &self->census;
    report told;
    voices who;
    if (!news_set_read(&testimony, got, self->job->size, &told, &who) ||
        !(told.flags & REPORT_GIVEN) || watch_failed(self))
        return;
    if (serial_before(current->round, told.round) && told.sequence == current->sequence)
        warn_before_next(self);
    if (serial_before(current->round, told.round) ||
        (told.round == current->round && serial_before(told.sequence, current->sequence)))
        begin(self, told.round, told.sequence);
    if (told.round != current->round || told.sequence != current->sequence)
        return;
    while ((told.rank = news_set_next(&who)) >= 0)
        take_report(self, &told);
}

/* The earliest difference is the cause, and later ones its effects. */
void census_suspect(watch *self, uint32_t sequence) {
    const census *current = &self->census;
    if (watch_failed(self) || (self->suspect_since && !serial_before(sequence, self->suspect)))
        return;
    self->suspect = sequence;
    if (!self->suspect_since)
        self->suspect_since = loop_now();
    if (!current->open || serial_before(sequence, current->sequence))
        begin(self, current->round + 1, sequence);
}

static void walk_back(watch *self, uint32_t earlier) {
    census_suspect(self, earlier);
    if (self->census.sequence != self->suspect)
        begin(self, self->census.round + 1, self->suspect);
}

/* ---- Conclusions ---- */

static int count_reports(const watch *self, uint32_t flag) {
    int count = 0;
    for (int rank = 0; rank < self->job->size; rank++)
        count += (self->census.reports[rank].flags & flag) != 0;
    return count;
}

static void add_stalled_title(const watch *self, text *out) {
    signature call;
    if (watch_recall(self, self->stall.sample.sequence, &call))
        mismatch_add_title(out, &call);
    else
        text_add(out, "call #%u", watch_call_number(self->stall.sample.sequence));
}

static void time_out(watch *self, const text *why) {
    text title = {0};
    add_stalled_title(self, &title);
    verdict_reach(self, ALLFOLD_ERR_TIMEOUT, "%s timed out after %g s without progress: %s",
                  title.chars, clock_seconds(self->stall.sample.timeout), why->chars);
}

static const report *find_complaint(const watch *self) {
    const uint32_t both = REPORT_COMPLAINS | REPORT_HAS_CALL;
    for (int rank = 0; rank < self->job->size; rank++)
        if ((self->census.reports[rank].flags & both) == both)
            return &self->census.reports[rank];
    return NULL;
}

/* Every rank warns, the one at fault too: its log is where its owner looks. */
static void judge_stall(watch *self) {
    uint32_t sequence = self->census.sequence;
    bool mine = deserves_warning(self) && self->stall.sample.sequence == sequence;
    const report *complaint = find_complaint(self);
    text why = {0}, title = {0};
    bool blamed = blame_from_census(self, &why);
    if (!mine && (!complaint || !blamed))
        return;
    if (!blamed)
        blame_from_here(self, &why);
    if (mine)
        add_stalled_title(self, &title);
    else
        mismatch_add_title(&title, &complaint->call);
    /* A time-out waits for a later census, or it would overtake the warnings of other ranks. */
    if (!has_warned(self, sequence)) {
        log_write(&self->job->overlay->log, LOG_WARN, "%s has made no progress for %.1f s: %s%s",
                  title.chars,
                  clock_seconds(mine ? stalled_for(self) : complaint->stalled_ms * MILLISECOND),
                  why.chars, verdict_place(self).chars);
        self->warned = true;
        self->warned_of = sequence;
    } else if (mine && has_expired(self)) {
        time_out(self, &why);
    }
}

static void try_to_conclude(watch *self) {
    int size = self->job->size, majority = mismatch_majority(self);
    int64_t age = loop_now() - self->census.since;
    if (count_reports(self, REPORT_GIVEN) < size && age < MAJORITY_PATIENCE &&
        loop_now() - self->census.last_report < REPORT_PATIENCE)
        return;
    if (majority > 0 && 2 * majority <= size && count_reports(self, REPORT_MADE) < size &&
        age < MAJORITY_PATIENCE)
        return;
    self->census.open = false;
    if (majority == 0) {
        judge_stall(self);
        return;
    }
    text out = {0};
    mismatch_describe(self, &out);
    verdict_reach(self, ALLFOLD_ERR_MISMATCH, "%s", out.chars);
}

static void use_last_resort(watch *self) {
    if (self->suspect_since && loop_now() - self->suspect_since > LAST_RESORT)
        verdict_reach(self, ALLFOLD_ERR_MISMATCH,
                      "call #%u: %s received a message that belongs to another call",
                      watch_call_number(self->suspect),
                      job_rank_name(self->job, self->job->rank).chars);
    if (has_expired(self) && stalled_for(self) - self->stall.sample.timeout > LAST_RESORT) {
        text why = {0};
        blame_from_here(self, &why);
        time_out(self, &why);
    }
}

void census_tick(watch *self) {
    census *current = &self->census;
    uint32_t stalled = self->stall.sample.sequence, earlier = 0;
    if (watch_failed(self))
        return;
    if (current->open)
        report_self(self);
    census_pass_on(self);
    if (current->open) {
        report_departed(self);
        if (mismatch_lies_earlier(self, &earlier))
            walk_back(self, earlier);
        else
            try_to_conclude(self);
    } else if (self->suspect_since && loop_now() - current->since >= REPORT_PATIENCE) {
        begin(self, current->round + 1, self->suspect);
    } else if (has_expired(self) || (deserves_warning(self) && !has_warned(self, stalled))) {
        begin(self, current->round + 1, stalled);
    }
    if (!current->open || mismatch_majority(self) == 0)
        use_last_resort(self);
}
