/* A communicator's failure: the first to be decided or heard stands, and is passed on. */
#include <stdarg.h>
#include <stdio.h>

#include "base/event.h"
#include "base/util.h"
#include "base/waiter.h"
#include "control/overlay/overlay.h"
#include "control/status/tally.h"
#include "control/watch/health.h"
#include "control/watch/watch_state.h"

#define START_UP_GRACE (400 * MILLISECOND)

enum { MOST_LISTED = 8 };

bool watch_failed(const watch *self) {
    return atomic_load_explicit(&self->failed, memory_order_acquire);
}

allfold_status watch_status(watch *self) {
    return watch_failed(self) ? failure_raise(&self->failure) : ALLFOLD_OK;
}

static void sound_alarms(watch *self) {
    atomic_store_explicit(&self->failed, true, memory_order_release);
    if (job_is_inherited(self->job))
        return;
    for (watch_observer *each = self->observers; each; each = each->next)
        each->alarm(each);
}

void watch_report_failure(const watch *self) {
    if (event_is_wanted() && watch_failed(self))
        event_post(self->job, ALLFOLD_EVENT_FAILED, -1, self->failure.status, "%s",
                   self->failure.text);
}

/* It is sent and recorded before anything here can act on it: a rank may exit as soon as it knows.
 */
void verdict_adopt(watch *self, const failure *decided) {
    if (watch_failed(self))
        return;
    self->failure = *decided;
    self->failed_at = loop_now();
    tally_event(TALLY_FAILURES);
    if (!job_is_inherited(self->job)) {
        news_post(self->job, NULL, FRAME_FAILURE, decided, protocol_failure_bytes(decided));
        news_send(self->job->overlay);
        record_fail(self);
    }
    sound_alarms(self);
    watch_report_failure(self);
}

void verdict_retire(watch *self) {
    if (watch_failed(self))
        return;
    self->failure = (failure){ALLFOLD_ERR_ABORTED, "the communicator is being healed"};
    self->failed_at = loop_now();
    sound_alarms(self);
}

text verdict_place(const watch *self) {
    const job *owner = self->job;
    text out = {0};
    if (!owner->derived)
        return out;
    text_add(&out, " [in a communicator of job rank%s", owner->size > 1 ? "s" : "");
    for (int rank = 0; rank < MIN(owner->size, MOST_LISTED); rank++)
        text_add(&out, "%c%d", rank ? ',' : ' ', owner->origins[rank]);
    if (owner->size > MOST_LISTED)
        text_add(&out, " and %d more", owner->size - MOST_LISTED);
    text_add(&out, "]");
    return out;
}

/* One lost rank may fail hundreds of idle parts at once, and the first line has said why. */
static log_level choose_level(const watch *self, allfold_status status) {
    overlay *net = self->job->overlay;
    if (status == ALLFOLD_ERR_ABORTED ||
        (self->job->derived && !self->pending && net->complained_at == loop_now()))
        return LOG_INFO;
    net->complained_at = loop_now();
    return LOG_ERROR;
}

/* A rank that has said goodbye has no more say: others may be gone only because it is. */
void verdict_reach(watch *self, allfold_status status, const char *format, ...) {
    if (watch_failed(self) || self->job->leaving)
        return;
    failure decided = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(decided.text, sizeof decided.text, format, arguments);
    va_end(arguments);
    size_t length = strlen(decided.text);
    snprintf(decided.text + length, sizeof decided.text - length, "%s", verdict_place(self).chars);
    log_write(&self->job->overlay->log, choose_level(self, status), "%s", decided.text);
    verdict_adopt(self, &decided);
}

void verdict_confess(watch *self, allfold_status status) {
    verdict_reach(self, status, "%s: %s", job_rank_name(self->job, self->job->rank).chars,
                  allfold_last_error());
}

void watch_fail_locked(watch *self, allfold_status status) {
    verdict_confess(self, status);
}

allfold_status watch_fail(watch *self, allfold_status status) {
    loop_lock();
    verdict_confess(self, status);
    /* Once the lock is gone, a thread that has seen the failure may destroy the communicator. */
    if (watch_failed(self))
        status = watch_status(self);
    loop_unlock();
    return status;
}

void watch_call_waiter(watch *self) {
    allfold_status status = watch_failed(self) ? ALLFOLD_OK : waiter_call();
    if (status != ALLFOLD_OK)
        watch_fail(self, status);
}

void verdict_wait(watch *self) {
    if (watch_failed(self))
        loop_wait();
    else if (loop_attend() != ALLFOLD_OK)
        verdict_confess(self, ALLFOLD_ERR_ABORTED);
}

allfold_status verdict_ends_start_up(watch *self) {
    return watch_failed(self) && loop_now() - self->failed_at >= START_UP_GRACE ? watch_status(self)
                                                                                : ALLFOLD_OK;
}
