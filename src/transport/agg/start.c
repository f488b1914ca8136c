/* A client's first attempts: when it votes on them, and what a user is told if they fail. */
#include "control/vote/council.h"
#include "transport/agg/state.h"

/* Once a service has kept a communicator waiting, those that follow so soon do not wait. */
#define GRUDGE (30 * SECOND)

/* The control thread's. */
static int64_t impatient_until;
static uint64_t last_complaint;

static bool is_required(const agg_client *self) {
    return agg_setting(self, SETTING_AGG_REQUIRED) && !job_is_successor(self->job);
}

/* A job's many communicators mostly share the cause. */
static void warn_once(agg_client *self, const char *cause, const char *upshot) {
    uint64_t hash = text_hash(cause) ^ text_hash(upshot);
    log_write(self->log, hash == last_complaint ? LOG_DEBUG : LOG_WARN, "no aggregation at %s%s",
              cause, upshot);
    last_complaint = hash;
}

static allfold_status complain(agg_client *self, const char *cause) {
    if (is_required(self))
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "ALLFOLD_AGG_REQUIRED is set, and there is no aggregation at %s", cause);
    warn_once(self, cause, "; calls go without it until that changes");
    return ALLFOLD_OK;
}

/* One tree is enough to go on with. */
static void judge_first_attempts(agg_client *self) {
    int ended = 0, ready = 0, count = agg_count_lines(self);
    agg_lock_client(self);
    for (int i = 0; i < count; i++) {
        ended += agg_knock(self, i)->has_ended;
        ready += agg_line(self, i)->fd >= 0;
    }
    agg_unlock_client(self);
    if (ended < count && loop_now() < self->patient_until)
        return;
    self->has_judged = true;
    bool is_lazy = agg_setting(self, SETTING_AGG_LAZY) > 0;
    if (ended < count && !is_lazy)
        impatient_until = clock_now() + GRUDGE;
    if (ready < count && self->refusal.length == 0)
        text_add(&self->refusal, "%s: it does not answer, or not to all ranks",
                 self->values->of[SETTING_AGG].text);
    if (ready > 0 && ready < count)
        warn_once(self, self->refusal.chars, "");
    if (ready == 0 && count > 0 && complain(self, self->refusal.chars) != ALLFOLD_OK)
        watch_fail_locked(job_watch(self->job), ALLFOLD_ERR_UNSUPPORTED);
}

void start_review(agg_client *self) {
    if (self->has_knocked && !self->has_judged)
        judge_first_attempts(self);
    if (self->has_voted) {
        terms_review(self);
    } else if (self->has_judged || (clock_now() < impatient_until && !is_required(self))) {
        self->has_voted = true;
        accord_propose(self->job);
    }
}

/* A lazy rank may come long before the others, so only its own attempts' end counts. */
void start_knocking(agg_client *self) {
    self->has_knocked = true;
    self->patient_until =
        agg_setting(self, SETTING_AGG_LAZY) > 0 ? NEVER : loop_now() + agg_patience(self);
}

static allfold_status start(agg_client *self) {
    TRY(loop_add(&self->watcher));
    self->is_watched = true;
    if (agg_setting(self, SETTING_AGG_LAZY) > 0) {
        self->has_voted = true;
        accord_propose(self->job);
        return ALLFOLD_OK;
    }
    start_knocking(self);
    tend_tick(&self->watcher);
    TRY(accord_await_first(self->job, agg_setting(self, SETTING_TIMEOUT)));
    agg_offer offer = agg_glance(self);
    bool needs_lock = agg_setting(self, SETTING_AGG_LOCK_AT_START);
    if (!is_required(self) || offer >= (needs_lock ? AGG_OFFERS_ALL : AGG_OFFERS_SMALL))
        return ALLFOLD_OK;
    TRY(watch_status(job_watch(self->job)));
    text cause = {0};
    text_add(&cause, "%s: %s", self->values->of[SETTING_AGG].text,
             offer == AGG_OFFERS_SMALL ? "another job has its streaming lock"
                                       : "no tree has taken all ranks");
    return complain(self, cause.chars);
}

allfold_status agg_start(agg_client *self) {
    loop_lock();
    allfold_status status = start(self);
    loop_unlock();
    return status;
}
