/* Puts a complete group to work: at once at its root, and elsewhere when the parent is ready. */
#include "aggregate/state.h"
#include "base/util.h"
#include "control/protocol.h"
#include "net/socket.h"

/* So many beats fit into the time for which another aggregator waits. */
enum { BEATS_A_TIMEOUT = 4 };

static void give_up(cohort *self, agg_cause cause, const char *what) {
    agg_reason why = reception_reason(cause, "%.*s", AGG_TEXT_BYTES - 1, what);
    protocol_clean(why.text, sizeof why.text);
    cohort_disband(self, &why);
}

/* Groups that a job forms together are busy together, while older ones may all be idle. */
static unsigned choose_thread(cohort *self) {
    tenant *owner = self->job;
    if (owner->started == 0)
        owner->first_thread = self->home->started;
    self->home->started++;
    return owner->first_thread + owner->started++;
}

static void start_work(cohort *self) {
    if (pipeline_create(&self->terms, &self->task.desk, &self->task.pipeline) != ALLFOLD_OK) {
        give_up(self, AGG_CAUSE_QUOTA, allfold_last_error());
        return;
    }
    for (int i = 0; i < self->seat_count; i++) {
        channel *line = self->seats[i].line;
        channel_send(line, AGG_READY, &self->terms.grant, sizeof(agg_grant));
        /* Packets must not follow a part of that frame. */
        if (!channel_is_flushed(line))
            shutdown(channel_fd(line), SHUT_RDWR);
        pipeline_connect(self->task.pipeline, i, channel_release(line));
        self->seats[i].line = NULL;
    }
    if (self->uplink)
        pipeline_connect(self->task.pipeline, self->seat_count, channel_release(self->uplink));
    self->uplink = NULL;
    self->stage = COHORT_WORKING;
    workers_assign(self->home->workers, &self->task, choose_thread(self));
}

static void hear_parent(void *owner, const frame *got) {
    cohort *self = owner;
    agg_grant given, *grant = &self->terms.grant;
    agg_reason why;
    if (got->type == AGG_READY && frame_unpack(got, &given, sizeof given) && given.operations > 0 &&
        given.depth > 0) {
        *grant = (agg_grant){MIN(grant->operations, given.operations),
                             MIN(grant->depth, given.depth), given.may_stream != 0};
        self->terms.parent_depth = given.depth;
        start_work(self);
    } else if (got->type == AGG_REFUSED && frame_unpack(got, &why, sizeof why)) {
        give_up(self, MIN(why.cause, AGG_CAUSE_OTHER), why.text);
    } else {
        give_up(self, AGG_CAUSE_OTHER,
                "a higher aggregator has sent an answer that makes no sense");
    }
}

static void lose_parent(void *owner, int cause) {
    cohort *self = owner;
    (void)cause;
    self->uplink = NULL;
    give_up(self, AGG_CAUSE_DROPPED, "a higher aggregator cannot be reached");
}

static void reach_parent(dial *attempt, dial_outcome outcome, channel *line) {
    static const channel_events events = {hear_parent, lose_parent};
    cohort *self = CONTAINER_OF(attempt, cohort, dial);
    if (outcome != DIAL_ACCEPTED) {
        lose_parent(self, attempt->cause);
        return;
    }
    self->uplink = line;
    channel_hand_over(line, &events, self, sizeof(agg_reason));
}

static void ask_parent(cohort *self) {
    agg_hello said = self->hello;
    said.own = said.scope;
    said.scope = (agg_span){0, 0};
    said.wishes.operations = self->terms.grant.operations;
    said.wishes.depth = self->terms.most_depth;
    said.wishes.beat_interval = self->terms.beat_interval;
    self->dial = (dial){.key = &self->home->key, .done = reach_parent};
    dial_start(&self->dial, socket_dial(&self->home->parent.at), &said, sizeof said);
}

void cohort_complete(cohort *self) {
    pipeline_terms *terms = &self->terms;
    arbiter *judge = &self->home->arbiter;
    if (terms->has_parent) {
        terms->beat_interval = MIN(terms->beat_interval, terms->timeout / BEATS_A_TIMEOUT);
        ask_parent(self);
        return;
    }
    if (self->hello.wishes.locks_at_start)
        arbiter_lock_early(judge, &self->job->claim, clock_now());
    terms->grant.may_stream = arbiter_may_stream(judge, &self->job->claim);
    start_work(self);
}

void cohort_leave_parent(cohort *self) {
    dial_cancel(&self->dial);
    channel_close(self->uplink);
    self->uplink = NULL;
}
