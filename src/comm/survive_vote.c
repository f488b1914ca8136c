/* The votes of survive mode, and the successors that follow from them. */
#include <stdlib.h>

#include "base/waypoint.h"
#include "comm/events.h"
#include "comm/survive_state.h"
#include "control/status/record.h"

/* However short a call's time-out, a vote gets this long. */
#define LEAST_PATIENCE SECOND

enum { LOOK_INTERVAL_US = 20000 };

/* ---- Voting inside a call ---- */

/* A waiter that holds a vote to the time-out of its call, and passes on to the program's. */
typedef struct deadline {
    const allfold_waiter *outer;
    int64_t time;
    bool has_passed;
} deadline;

static int check_deadline(void *context) {
    deadline *self = context;
    if (self->outer && self->outer->function && self->outer->function(self->outer->context))
        return 1;
    return self->has_passed = clock_now() > self->time;
}

static allfold_status vote_within(survival *self, vote mine, deadline *limit, ruling *out) {
    allfold_waiter waiter = {sizeof waiter, check_deadline, limit, LOOK_INTERVAL_US};
    limit->outer = allfold_waiter_set(&waiter);
    if (limit->outer)
        waiter.interval_us = MIN(waiter.interval_us, limit->outer->interval_us);
    allfold_status status = job_vote(self->body->job, mine, &self->handle->aborted, out);
    allfold_waiter_set(limit->outer);
    return status;
}

allfold_status survive_vote(survival *self, const task *work, uint64_t stage, const failure *cause,
                            ruling *out) {
    allfold_comm *handle = self->handle;
    /* The others must not wait for a rank that has aborted to run the call again. */
    vote mine = {stage, WISH_IN_CALL | (handle->aborted ? WISH_RENUMBER : 0)};
    deadline limit = {.time = clock_now() + MAX(work->timeout, LEAST_PATIENCE)};
    allfold_status status;
    if (work->timeout < handle->timeout)
        status = vote_within(self, mine, &limit, out);
    else
        do
            status = job_vote(self->body->job, mine, &handle->aborted, out);
        while (status == ALLFOLD_ERR_TIMEOUT && work->timeout > handle->timeout &&
               clock_now() < limit.time);
    if (status != ALLFOLD_ERR_TIMEOUT && !limit.has_passed)
        return status;
    if (cause->status == ALLFOLD_ERR_TIMEOUT)
        return failure_raise(cause);
    return error_set(ALLFOLD_ERR_TIMEOUT,
                     "%s #%u timed out, since not all the ranks that are left have made it: %s",
                     collective_name(work->signature.collective),
                     watch_call_number(work->signature.sequence), cause->text);
}

/* ---- Successors ---- */

allfold_comm *survive_body(allfold_comm *comm) {
    return comm->survival ? comm->survival->body : comm;
}

static int name_rank(const survival *self, int rank) {
    return self && self->ranks ? self->ranks[rank] : rank;
}

int survive_list(allfold_comm *comm, int *ranks) {
    int count = job_survivors(survive_body(comm)->job, ranks);
    for (int i = 0; i < count; i++)
        ranks[i] = name_rank(comm->survival, ranks[i]);
    return count;
}

/* Calls keep the program's numbers. All ranks start at the first that some rank has yet to end. */
static allfold_status advance(survival *self, const ruling *ruled) {
    allfold_comm *handle = self->handle, *successor = NULL;
    int *ranks = malloc((size_t)self->body->size * sizeof *ranks);
    allfold_status status = ranks ? heal_form(handle, self->body, &successor) : error_no_memory();
    if (status != ALLFOLD_OK) {
        free(ranks);
        return status;
    }
    survive_list(handle, ranks);
    record_skip_to(successor->watch, (ruled->all.stage + 1) / 2);
    audience_aim(handle->audience, successor->job, job_overlay(successor->job),
                 job_origins(handle->job), handle->size);
    survive_install(self, successor, ranks);
    if (handle->aborted)
        allfold_comm_abort(successor);
    return ALLFOLD_OK;
}

static text list_lost(const survival *self) {
    text out = {0};
    int size = self->body->size;
    int *left = malloc((size_t)size * sizeof *left);
    bool *is_lost = calloc((size_t)self->handle->size, sizeof *is_lost);
    if (left && is_lost) {
        for (int rank = 0; rank < size; rank++)
            is_lost[name_rank(self, rank)] = true;
        for (int i = survive_list(self->handle, left) - 1; i >= 0; i--)
            is_lost[left[i]] = false;
        text_add(&out, " without ");
        text_add_ranks(&out, is_lost, self->handle->size);
    }
    free(is_lost);
    free(left);
    return out;
}

allfold_status survive_succeed(survival *self, const task *work, const ruling *ruled) {
    allfold_comm *handle = self->handle;
    text lost = list_lost(self), news = {0};
    TRY(advance(self, ruled));
    text_add(&news, "%s #%u goes on%s: %d of %d ranks are left, and keep their numbers",
             collective_name(work->signature.collective),
             watch_call_number(work->signature.sequence), lost.chars, self->body->size,
             handle->size);
    log_write(&handle->basis->log, LOG_WARN, "%s", news.chars);
    events_announce(handle, self->body->watch, ALLFOLD_EVENT_HEALED, news.chars);
    waypoint("survive.succeeded");
    return ALLFOLD_OK;
}

/* ---- Voting for allfold_comm_heal ---- */

/* A vote that a call has cast counts the calls before it, failed ones too. So the ruling that the
 * report comes from must have none of those. */
allfold_status survive_elect(survival *self, vote mine, ruling *out) {
    allfold_status status = ALLFOLD_OK;
    while (status == ALLFOLD_OK) {
        if (self->body != self->handle)
            mine.wishes |= WISH_AFTER_LOSS;
        status = job_vote(self->body->job, mine, &self->handle->aborted, out);
        if (status == ALLFOLD_OK && !(out->all.wishes & WISH_IN_CALL))
            return status;
        if (status == ALLFOLD_OK)
            status = advance(self, out);
    }
    return survive_give_up(self, status);
}

/* The record counts a call that has moved its data, whatever became of it. */
uint64_t survive_count(const allfold_comm *comm, uint64_t recorded) {
    const survival *self = comm->survival;
    if (self && self->first_failed != 0)
        recorded = MIN(recorded, self->first_failed - 1);
    return self ? MAX(recorded, self->completed) : recorded;
}
