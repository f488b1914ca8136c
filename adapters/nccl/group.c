/* Groups, and the choice between making calls here and in the background. */
#include "group.h"

#include <stdlib.h>
#include <string.h>

typedef struct group {
    int depth;
    failure refusal; /* the first */
    call *calls;
    size_t count, room;
    job *jobs;
} group;

static _Thread_local group current;

bool group_is_open(void) {
    return current.depth > 0;
}

ncclResult_t group_note(ncclResult_t result) {
    return result != ncclSuccess && group_is_open() ? failure_keep(&current.refusal, result)
                                                    : result;
}

/* ---- Making calls ---- */

typedef struct calls_job {
    job job;
    size_t count;
    call calls[]; /* and behind them, room for as many communicators */
} calls_job;

static ncclResult_t run_calls(job *self) {
    calls_job *work = (calls_job *)self;
    return calls_make(work->calls, work->count);
}

static ncclResult_t make_in_background(const call *calls, size_t count) {
    calls_job *work = job_new(sizeof *work + count * (sizeof *calls + sizeof(ncclComm_t)),
                              run_calls, calls->comm);
    if (!work)
        return FAIL_NO_MEMORY();
    work->count = count;
    memcpy(work->calls, calls, count * sizeof *calls);
    work->job.is_awaited = false;
    work->job.comms = (ncclComm_t *)(work->calls + count);
    work->job.comm_count = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || calls[i].comm != calls[i - 1].comm)
            work->job.comms[work->job.comm_count++] = calls[i].comm;
    return jobs_run(&work->job);
}

/* Only the first message between two ranks waits on the host. No other thread could name this
 * one's default stream, and the caller of a blocking communicator would not know to ask. */
static bool belongs_in_background(const call *calls, size_t count) {
    bool waits = false;
    for (const call *each = calls; each < calls + count; each++) {
        if (each->comm->options.is_blocking || (uintptr_t)each->stream == CUDA_STREAM_PER_THREAD)
            return false;
        waits |= call_is_message(each) && !each->comm->has_met[each->rank];
    }
    return waits;
}

static ncclResult_t make_entered(call *calls, size_t count) {
    return belongs_in_background(calls, count) ? make_in_background(calls, count)
                                               : calls_make(calls, count);
}

static ncclResult_t make_noted(call *calls, size_t count) {
    ncclResult_t result = ncclSuccess;
    size_t entered = 0;
    while (entered < count && !(result = comm_enter(calls[entered].comm, "ncclGroupEnd")))
        entered++;
    if (count > 0 && entered == count)
        result = make_entered(calls, count);
    while (entered > 0)
        comm_leave(calls[--entered].comm);
    return result;
}

/* ---- Noting ---- */

ncclResult_t group_add_call(call *checked) {
    group *self = &current;
    if (self->depth == 0)
        return make_entered(checked, 1);
    if (self->count == self->room) {
        size_t room = 2 * self->room + 8;
        call *more = realloc(self->calls, room * sizeof *more);
        if (!more)
            return FAIL_NO_MEMORY();
        self->calls = more;
        self->room = room;
    }
    self->calls[self->count++] = *checked;
    return ncclSuccess;
}

ncclResult_t group_add_jobs(job *first) {
    if (!first)
        return FAIL_NO_MEMORY();
    if (!group_is_open())
        return jobs_run(first);
    job **end = &current.jobs;
    while (*end)
        end = &(*end)->next_in_batch;
    *end = first;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
    current.depth++;
    return ncclSuccess;
}

/* A communicator that was to end still does, whatever else the group got wrong. */
static job *drop_makers(job *first, const failure *cause) {
    job *makers = NULL;
    for (job **link = &first, *each; (each = *link);) {
        if (each->is_ending) {
            link = &each->next_in_batch;
            continue;
        }
        *link = each->next_in_batch;
        each->next_in_batch = makers;
        makers = each;
    }
    jobs_drop(makers, cause);
    return first;
}

static ncclResult_t conclude(group *self) {
    ncclResult_t result = self->refusal.result;
    if (result == ncclSuccess)
        result = failure_keep(&self->refusal, make_noted(self->calls, self->count));
    if (self->jobs && self->refusal.result != ncclSuccess)
        self->jobs = drop_makers(self->jobs, &self->refusal);
    if (self->jobs && failure_keep(&self->refusal, jobs_run(self->jobs)) == ncclInProgress)
        result = ncclInProgress;
    return self->refusal.result == ncclSuccess ? result : failure_raise(&self->refusal);
}

ncclResult_t ncclGroupEnd(void) {
    group *self = &current;
    if (self->depth == 0)
        return FAIL(ncclInvalidUsage, "ncclGroupEnd: this thread has no open group");
    if (--self->depth > 0)
        return ncclSuccess;
    ncclResult_t result = conclude(self);
    free(self->calls);
    self->calls = NULL;
    self->count = self->room = 0;
    self->jobs = NULL;
    self->refusal.result = ncclSuccess;
    return result;
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate) {
    (void)estimate;
    group_note(FAIL(ncclInvalidUsage, "ncclGroupSimulateEnd: allfold has no estimate of a group's "
                                      "time; the group's calls were not made"));
    TRY(ncclGroupEnd());
    return ncclInvalidUsage;
}
