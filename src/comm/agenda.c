/* Queues calls on CUDA memory in an order that cannot deadlock, whatever the order of the calls. */
#include "comm/agenda.h"

#include <stdlib.h>

#include "base/thread.h"
#include "comm/request_state.h"
#include "exec/gpu/messages/messages.h"

struct party {
    allfold_comm *comm;
    const task *first; /* collective that needs the communicator set up */
    int collectives;
    int messages;
    uint64_t capture; /* of the messages */
    int own[2];       /* sends to the rank itself, and receives from it */
    pthread_t thread;
    bool has_thread;
};

/* ---- Adding ---- */

static party *find(const agenda *self, const allfold_comm *comm) {
    for (int i = self->party_count - 1; i >= 0; i--)
        if (self->parties[i].comm == comm)
            return &self->parties[i];
    return NULL;
}

static allfold_status admit(agenda *self, allfold_comm *comm, party **found) {
    *found = find(self, comm);
    if (*found)
        return ALLFOLD_OK;
    party *more = realloc(self->parties, (size_t)(self->party_count + 1) * sizeof *more);
    if (!more)
        return watch_fail(comm->watch, error_no_memory());
    self->parties = more;
    *found = &more[self->party_count++];
    **found = (party){.comm = comm};
    return ALLFOLD_OK;
}

int agenda_count_collectives(const agenda *self, const allfold_comm *comm) {
    const party *found = find(self, comm);
    return found ? found->collectives : 0;
}

allfold_status agenda_check_message(const agenda *self, const allfold_comm *comm) {
    const party *found = find(self, comm);
    if (!found || found->messages == 0 || found->capture == gpu_checked(comm->gpu)->stream.capture)
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT, "the streams of a group's messages on one communicator "
                                           "must all be in one capture, or in none");
}

static void enter(agenda *self, allfold_request *added, const allfold_call *call) {
    bool is_on_stream = call && call->on_stream;
    added->deferred = (deferral){.checked = *gpu_checked(added->comm->gpu),
                                 .order = self->count++,
                                 .is_message = added->kind == OF_MESSAGE,
                                 .is_on_stream = is_on_stream,
                                 .is_awaited = !is_on_stream || call->request,
                                 .next = self->newest};
    atomic_store_explicit(&added->is_deferred, true, memory_order_relaxed);
    self->newest = added;
}

allfold_status agenda_add(agenda *self, allfold_comm *comm, const task *work,
                          const allfold_call *call, allfold_request **made) {
    party *to = NULL;
    TRY(admit(self, comm, &to));
    TRY(request_make_task(comm, work, made));
    enter(self, *made, call);
    to->collectives++;
    if (!to->first && work->signature.memory == ALLFOLD_MEMORY_AUTO)
        to->first = &(*made)->queued.task;
    (*made)->deferred.is_early = !to->first && !gpu_is_set_up(comm->gpu);
    if (work->on_gpu)
        (*made)->kind = OF_GPU;
    return ALLFOLD_OK;
}

allfold_status agenda_add_message(agenda *self, allfold_comm *comm, const message *work,
                                  const allfold_call *call, allfold_request **made) {
    party *to = NULL;
    TRY(admit(self, comm, &to));
    TRY(request_make_message(comm, work, made));
    enter(self, *made, call);
    (*made)->kind = OF_GPU;
    to->messages++;
    to->capture = (*made)->deferred.checked.stream.capture;
    to->own[work->receives] += work->peer == comm->rank;
    return ALLFOLD_OK;
}

/* ---- Setting up ---- */

static void *set_up(void *argument) {
    const party *self = argument;
    gpu_set_up(self->comm->gpu, self->first);
    return NULL;
}

/* Each waits for its other ranks, which may be among these, or may have another order. */
static void set_up_all(const agenda *self) {
    party *last = NULL;
    for (party *each = self->parties; each < self->parties + self->party_count; each++) {
        if (!each->first || gpu_is_set_up(each->comm->gpu))
            continue;
        if (last) {
            allfold_status status = thread_start(&last->thread, "allfold-set-up", set_up, last);
            last->has_thread = status == ALLFOLD_OK;
            if (!last->has_thread)
                watch_fail(last->comm->watch, status);
        }
        last = each;
    }
    if (last)
        set_up(last);
    for (party *each = self->parties; each < self->parties + self->party_count; each++)
        if (each->has_thread)
            pthread_join(each->thread, NULL);
}

/* ---- Queueing ---- */

static void settle(allfold_request *self, allfold_status status) {
    self->kind = OF_OUTCOME;
    self->outcome.status = status;
    if (status != ALLFOLD_OK)
        failure_keep(&self->outcome, status);
}

/* The last calls of a rank to itself may lack their other halves. */
static void refuse_halves(const agenda *self) {
    for (allfold_request *each = self->newest; each; each = each->deferred.next) {
        if (!each->deferred.is_message || each->message.peer != each->comm->rank)
            continue;
        bool receives = each->message.receives;
        party *of = find(self, each->comm);
        if (!of || of->own[receives] <= of->own[!receives])
            continue;
        of->own[receives]--;
        settle(each,
               error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s on rank %d: on CUDA memory, it needs the rank's own %s in the "
                         "same group",
                         receives ? "recv" : "send", each->comm->rank, receives ? "send" : "recv"));
    }
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* Ranks of one job take turns, since the driver's queue would fill up behind a call whose other
 * ranks are yet to come. */
static int compare(const void *left, const void *right) {
    const allfold_request *a = *(allfold_request *const *)left;
    const allfold_request *b = *(allfold_request *const *)right;
    int order = COMPARE(b->deferred.is_early, a->deferred.is_early);
    if (order == 0)
        order = COMPARE(job_name(a->comm->job), job_name(b->comm->job));
    if (order == 0)
        order = COMPARE(a->deferred.is_message, b->deferred.is_message);
    if (order == 0 && a->deferred.is_message)
        order = COMPARE((uintptr_t)a->comm, (uintptr_t)b->comm);
    else if (order == 0)
        order = (int32_t)(a->queued.task.signature.sequence - b->queued.task.signature.sequence);
    return order != 0 ? order : COMPARE(a->deferred.order, b->deferred.order);
}

/* The calls in the order of their queueing, and the messages among them in batches. */
typedef struct schedule {
    allfold_request **calls;
    message *messages;
    gpu_stream *streams;
    message_batch *batches;
    size_t count;
    int batch_count;
} schedule;

static void draw_up(const agenda *self, schedule *plan) {
    for (allfold_request *each = self->newest; each; each = each->deferred.next)
        if (each->kind != OF_OUTCOME)
            plan->calls[plan->count++] = each;
    qsort(plan->calls, plan->count, sizeof(allfold_request *), compare);
    message_batch *open = NULL;
    for (size_t i = 0; i < plan->count; i++) {
        const allfold_request *each = plan->calls[i];
        if (!each->deferred.is_message)
            continue;
        if (!open || open->owner != each->comm->gpu) {
            open = &plan->batches[plan->batch_count++];
            *open = (message_batch){each->comm->gpu, &plan->messages[i], &plan->streams[i], 0};
        }
        plan->messages[i] = each->message;
        plan->streams[i] = each->deferred.checked.stream;
        open->count++;
    }
}

static void queue_collective(allfold_request *self) {
    allfold_comm *comm = self->comm;
    if (self->kind == OF_TASK) {
        engine_queue(comm->engine, &self->queued);
        engine_hand_over(comm->engine);
        return;
    }
    allfold_status status =
        gpu_enqueue(comm->gpu, &self->queued.task, &self->deferred.checked, &self->turn);
    if (status != ALLFOLD_OK)
        settle(self, status);
}

static void queue_batch(const message_batch *work, allfold_request **calls) {
    uint32_t number = 0;
    allfold_status status = messages_enqueue(work, &number);
    for (int i = 0; i < work->count; i++) {
        calls[i]->turn = number;
        if (status != ALLFOLD_OK)
            settle(calls[i], status);
    }
}

static void follow(const agenda *self, const schedule *plan) {
    size_t i = 0;
    while (i < plan->count && plan->calls[i]->deferred.is_early)
        queue_collective(plan->calls[i++]);
    set_up_all(self);
    messages_meet(plan->batches, plan->batch_count);
    for (const message_batch *next = plan->batches; i < plan->count;) {
        if (plan->calls[i]->deferred.is_message) {
            queue_batch(next, &plan->calls[i]);
            i += (size_t)next++->count;
        } else {
            queue_collective(plan->calls[i++]);
        }
    }
}

static void queue_all(const agenda *self) {
    schedule plan = {.calls = malloc(self->count * sizeof(allfold_request *)),
                     .messages = malloc(self->count * sizeof *plan.messages),
                     .streams = malloc(self->count * sizeof *plan.streams),
                     .batches = malloc((size_t)self->party_count * sizeof *plan.batches)};
    if (plan.calls && plan.messages && plan.streams && plan.batches) {
        draw_up(self, &plan);
        follow(self, &plan);
    } else {
        for (allfold_request *each = self->newest; each; each = each->deferred.next)
            settle(each, watch_fail(each->comm->watch, error_no_memory()));
    }
    free(plan.batches);
    free(plan.streams);
    free(plan.messages);
    free(plan.calls);
}

/* Another thread may free the request as soon as this ends. */
static void release(allfold_request *self) {
    const deferral *was = &self->deferred;
    if (self->kind == OF_GPU && was->is_on_stream && was->checked.stream.blocks)
        settle(self, gpu_wait(self->comm->gpu, self->turn));
    else if (self->kind == OF_GPU && !was->is_awaited)
        settle(self, ALLFOLD_OK);
    atomic_store_explicit(&self->is_deferred, false, memory_order_release);
}

void agenda_queue(agenda *self) {
    if (self->count > 0) {
        refuse_halves(self);
        queue_all(self);
    }
    for (allfold_request *each = self->newest, *next; each; each = next) {
        next = each->deferred.next;
        release(each);
    }
    free(self->parties);
    *self = (agenda){0};
}
