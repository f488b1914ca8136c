/* The threads that drive pipelines. */
#include "aggregate/workers.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/util.h"
#include "net/descriptor.h"
#include "net/socket.h"

enum { MOST_EVENTS = 256 };

/* A service that was stopped blames nobody for the time that it missed. */
#define LONGEST_STEP (100 * MILLISECOND)
#define HOLD_STEP MILLISECOND

typedef struct hand {
    _Alignas(CACHE_LINE) pthread_t thread;
    int epoll, wake, timer;
    bool is_started;
    _Atomic bool must_stop;
    _Atomic(workers_task *) arrivals;
    /* The rest is the thread's own. */
    workers_task *tasks;
    int64_t now, real_time, retry_due;
    bool is_timed;
    bool holds; /* some pipeline holds results back */
} hand;

struct workers {
    int count;
    hand hands[];
};

static void take_arrivals(hand *self) {
    eventfd_t wakes;
    eventfd_read(self->wake, &wakes);
    for (workers_task *task = atomic_exchange(&self->arrivals, NULL), *next; task; task = next) {
        next = task->next;
        task->next = self->tasks;
        self->tasks = task;
        pipeline_start(task->pipeline, self->epoll, &self->now);
    }
}

static void drop(workers_task **link) {
    workers_task *task = *link;
    *link = task->next;
    pipeline_destroy(task->pipeline);
    task->desk.freed(&task->desk);
}

static void visit_pipelines(hand *self, bool (*visit)(pipeline *)) {
    self->holds = false;
    self->retry_due = self->now + HOLD_STEP;
    for (workers_task **link = &self->tasks; *link;) {
        self->holds |= visit((*link)->pipeline);
        if (pipeline_is_finished((*link)->pipeline))
            drop(link);
        else
            link = &(*link)->next;
    }
}

/* A timer of its own, since a time-out would have the kernel set one for every wait. */
static void set_timer(hand *self, bool runs) {
    struct timespec period = clock_timespec(runs ? PIPELINE_TICK : 0);
    if (runs != self->is_timed)
        timerfd_settime(self->timer, 0, &(struct itimerspec){period, period}, NULL);
    self->is_timed = runs;
}

static bool take_tick(hand *self) {
    uint64_t ticks;
    return read(self->timer, &ticks, sizeof ticks) > 0;
}

static void take_turn(hand *self) {
    struct epoll_event events[MOST_EVENTS];
    bool is_due = false;
    set_timer(self, self->tasks != NULL);
    int count =
        epoll_wait(self->epoll, events, MOST_EVENTS, self->holds ? HOLD_STEP / MILLISECOND : -1);
    int64_t real_time = clock_now();
    self->now += MIN(real_time - self->real_time, LONGEST_STEP);
    self->real_time = real_time;
    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == &self->wake)
            take_arrivals(self);
        else if (events[i].data.ptr == &self->timer)
            is_due = take_tick(self);
        else
            self->holds |= pipeline_serve(events[i].data.ptr, events[i].events);
    }
    if (is_due)
        visit_pipelines(self, pipeline_tick);
    else if (self->holds && self->now >= self->retry_due)
        visit_pipelines(self, pipeline_advance);
}

static void *work(void *argument) {
    hand *self = argument;
    while (!self->must_stop)
        take_turn(self);
    take_arrivals(self);
    while (self->tasks)
        drop(&self->tasks);
    return NULL;
}

static allfold_status start_hand(hand *self) {
    *self = (hand){.real_time = clock_now()};
    self->epoll = descriptor_track(epoll_create1(EPOLL_CLOEXEC));
    self->wake = descriptor_track(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    self->timer = descriptor_track(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
    struct epoll_event woken = {EPOLLIN, {.ptr = &self->wake}},
                       timed = {EPOLLIN, {.ptr = &self->timer}};
    if (self->epoll < 0 || self->wake < 0 || self->timer < 0 ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->wake, &woken) != 0 ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->timer, &timed) != 0)
        return socket_error("start a thread of the service");
    TRY(thread_start(&self->thread, "allfold-agg", work, self));
    self->is_started = true;
    return ALLFOLD_OK;
}

allfold_status workers_create(int threads, workers **made) {
    workers *self = aligned_alloc(CACHE_LINE, sizeof *self + (size_t)threads * sizeof(hand));
    if (!self)
        return error_no_memory();
    allfold_status status = ALLFOLD_OK;
    for (self->count = 0; self->count < threads && status == ALLFOLD_OK; self->count++)
        status = start_hand(&self->hands[self->count]);
    if (status == ALLFOLD_OK)
        *made = self;
    else
        workers_destroy(self);
    return status;
}

void workers_destroy(workers *self) {
    for (int i = 0; self && i < self->count; i++) {
        hand *each = &self->hands[i];
        if (each->is_started) {
            each->must_stop = true;
            eventfd_write(each->wake, 1);
            pthread_join(each->thread, NULL);
        }
        descriptor_close(each->timer);
        descriptor_close(each->wake);
        descriptor_close(each->epoll);
    }
    free(self);
}

void workers_assign(workers *self, workers_task *task, unsigned thread) {
    hand *chosen = &self->hands[thread % (unsigned)self->count];
    task->next = chosen->arrivals;
    while (!atomic_compare_exchange_weak(&chosen->arrivals, &task->next, task))
        continue;
    eventfd_write(chosen->wake, 1);
}
