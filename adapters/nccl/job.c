/* Runs jobs on threads, and waits for them. All that they share is under comm_lock. */
#include "job.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Programs also abort to clean up after their last call. A rank whose calls end within the grace
 * just leaves, since an abort would spoil that call on slower ranks. */
enum { GRACE_MS = 100, PATIENCE_MS = 2000, GLANCE_MS = 10 };

static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static job *running; /* newest first */

void *job_new(size_t bytes, ncclResult_t (*run)(job *self), ncclComm_t comm) {
    job *self = calloc(1, bytes);
    if (self)
        *self = (job){.run = run,
                      .comms = self->pair,
                      .comm_count = 1,
                      .pair = {comm},
                      .is_awaited = comm->options.is_blocking};
    return self;
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void await_change(void) {
    int64_t until = now_ms() + GLANCE_MS;
    pthread_cond_clockwait(&changed, &comm_lock, CLOCK_MONOTONIC,
                           &(struct timespec){until / 1000, until % 1000 * 1000000});
}

static bool must_wait(const job *self) {
    for (int i = 0; i < self->comm_count; i++) {
        if (self->comms[i]->callers > 0)
            return true;
        for (const job *earlier = self->next_running; earlier; earlier = earlier->next_running)
            for (int j = 0; j < earlier->comm_count; j++)
                if (earlier->comms[j] == self->comms[i])
                    return true;
    }
    return false;
}

static void break_comm(ncclComm_t comm, const failure *cause) {
    if (!comm->broken && !comm->is_closed && (comm->broken = malloc(sizeof *cause)))
        *comm->broken = *cause;
}

static void finish(job *self) {
    job **link = &running;
    while (*link != self)
        link = &(*link)->next_running;
    *link = self->next_running;
    for (int i = 0; i < self->comm_count; i++) {
        ncclComm_t comm = self->comms[i];
        if (self->outcome.result != ncclSuccess && (!self->is_awaited || comm == self->child))
            break_comm(comm, &self->outcome);
        comm->background_jobs -= !self->is_awaited;
        comm->jobs--;
    }
    self->is_done = true;
    pthread_cond_broadcast(&changed);
}

static void *work(void *argument) {
    job *self = argument;
    pthread_setname_np(pthread_self(), "allfold-nccl");
    pthread_mutex_lock(&comm_lock);
    while (must_wait(self))
        await_change();
    pthread_mutex_unlock(&comm_lock);
    failure_keep(&self->outcome, self->run(self));
    pthread_mutex_lock(&comm_lock);
    finish(self);
    if (!self->is_watched)
        free(self);
    pthread_mutex_unlock(&comm_lock);
    return NULL;
}

/* The program's signals are for its own threads. */
static void start(job *self) {
    pthread_t thread;
    sigset_t all, before;
    self->is_watched = true;
    self->next_running = running;
    running = self;
    for (int i = 0; i < self->comm_count; i++) {
        self->comms[i]->background_jobs += !self->is_awaited;
        self->comms[i]->jobs++;
    }
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, work, self);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_detach(thread);
        return;
    }
    failure_keep(&self->outcome,
                 FAIL(ncclSystemError, "cannot start a thread: %s", strerror(error)));
    finish(self);
}

/* A parent may be destroyed behind the job, which takes nothing from its child. */
static bool is_abandoned(const job *self) {
    return self->child && (self->child->is_closed || (!self->is_done && self->comms[0]->is_closed));
}

/* A failure releases a stream within 2 s, unless that stands behind another communicator's stalled
 * call. The job then ends in the background, so that the program can go on to abort that one. */
static bool is_worth_waiting(const job *self, int64_t waited) {
    if (self->is_done || !self->is_awaited || is_abandoned(self))
        return false;
    if (!self->is_impatient || waited < GRACE_MS)
        return true;
    ncclComm_t comm = self->comms[0];
    if (comm->inner)
        allfold.comm_abort(comm->inner);
    return comm->was_made && waited < PATIENCE_MS;
}

static void await_all(const job *first) {
    for (int64_t began = now_ms();; await_change()) {
        bool goes_on = false;
        for (const job *each = first; each; each = each->next_in_batch)
            goes_on |= is_worth_waiting(each, now_ms() - began);
        if (!goes_on)
            return;
    }
}

static ncclResult_t judge(const job *self) {
    if (!self->is_awaited)
        return ncclInProgress;
    if (is_abandoned(self))
        return FAIL(ncclInternalError,
                    "another thread aborted the communicator while it was being made");
    return self->is_done ? failure_raise(&self->outcome) : ncclSuccess;
}

ncclResult_t jobs_run(job *first) {
    ncclResult_t result = ncclSuccess;
    pthread_mutex_lock(&comm_lock);
    for (job *each = first; each; each = each->next_in_batch)
        start(each);
    await_all(first);
    for (job *each = first, *next; each; each = next) {
        next = each->next_in_batch;
        ncclResult_t own = result == ncclSuccess || result == ncclInProgress ? judge(each) : result;
        result = own == ncclSuccess ? result : own;
        each->is_watched = false;
        if (each->is_done)
            free(each);
    }
    pthread_mutex_unlock(&comm_lock);
    return result;
}

void jobs_drop(job *first, const failure *cause) {
    pthread_mutex_lock(&comm_lock);
    for (job *each = first, *next; each; each = next) {
        next = each->next_in_batch;
        if (each->child)
            break_comm(each->child, cause);
        free(each);
    }
    pthread_mutex_unlock(&comm_lock);
}
