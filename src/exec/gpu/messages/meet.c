/* Drives the set-up of all the new pairs of a group. Each goes at its own pace, since one peer may
 * come only when it is done with another. */
#include <stdlib.h>

#include "exec/gpu/messages/parley.h"

#define NAP (100 * MICROSECOND)

/* First it asks the mail whether the peer passes CUDA memory too, and then it greets. */
typedef struct encounter {
    parley talks;
    engine *engine;
    int64_t timeout;
    struct encounter *next;
    int count;         /* of the messages that are pending */
    message pending[]; /* the enquiries, or a greeting each way */
} encounter;

typedef struct gathering {
    goal goal;
    encounter *open;
} gathering;

static allfold_status begin(gathering *self, const message_batch *work, int first) {
    messenger *of = work->owner->messenger;
    int peer = work->list[first].peer;
    size_t count = 0;
    for (int i = first; i < work->count; i++)
        count += work->list[i].peer == peer;
    of->pairs[peer] = calloc(1, sizeof(pair));
    encounter *made = calloc(1, sizeof *made + MAX(count, 2) * sizeof *made->pending);
    if (!of->pairs[peer] || !made) {
        free(made);
        return error_no_memory();
    }
    of->pairs[peer]->peer = peer;
    made->talks.of = of;
    made->talks.with = of->pairs[peer];
    made->engine = work->owner->comm.engine;
    made->timeout = work->list[first].timeout;
    made->next = self->open;
    self->open = made;
    for (int i = first; i < work->count; i++)
        if (work->list[i].peer == peer) {
            made->pending[made->count] = work->list[i];
            engine_enquire(made->engine, &made->pending[made->count++]);
        }
    return ALLFOLD_OK;
}

static allfold_status begin_all(gathering *self, const message_batch *work) {
    gpu *owner = work->owner;
    TRY(watch_status(owner->comm.watch));
    TRY(messenger_open(owner));
    for (int i = 0; i < work->count; i++)
        if (work->list[i].peer != owner->comm.rank && !owner->messenger->pairs[work->list[i].peer])
            TRY(begin(self, work, i));
    return ALLFOLD_OK;
}

/* The kernel of one end would wait for that of the other, behind it. */
static allfold_status check_twins(const message_batch *work, const message_batch *other) {
    const gpu *mine = work->owner, *theirs = other->owner;
    if (job_name(mine->comm.job) != job_name(theirs->comm.job) ||
        mine->place.context.id != theirs->place.context.id)
        return ALLFOLD_OK;
    for (int i = 0; i < work->count; i++)
        if (work->list[i].peer == theirs->comm.rank && !work->streams[i].blocks &&
            work->streams[i].handle == other->streams->handle)
            return error_set(ALLFOLD_ERR_ARGUMENT,
                             "it queued a message on the same stream as its peer, rank %d; give "
                             "each rank its own",
                             theirs->comm.rank);
    return ALLFOLD_OK;
}

static void greet(encounter *self) {
    parley *talks = &self->talks;
    for (self->count = 0; self->count < 2; self->count++) {
        message *each = &self->pending[self->count];
        bool receives = self->count == 0;
        *each = (message){.label = message_label(sizeof(greeting), ALLFOLD_U8, 0),
                          .buffer = (char *)(receives ? &talks->theirs : &talks->mine),
                          .bytes = sizeof(greeting),
                          .timeout = self->timeout,
                          .peer = talks->with->peer,
                          .receives = receives};
        each->label.digest = TAG_GREETING;
        engine_post(self->engine, each);
    }
    /* The next pair's step may keep this thread in the driver for long. */
    engine_hand_over(self->engine);
}

static bool has_heard(const encounter *self) {
    for (int i = 0; i < self->count; i++)
        if (!self->pending[i].ended)
            return false;
    return true;
}

/* Returns false once it is over. */
static bool go_on(encounter *self) {
    parley *talks = &self->talks;
    for (int i = 0; i < self->count; i++)
        if (self->pending[i].status != ALLFOLD_OK)
            return false;
    if (talks->round == ROUND_NONE && self->pending[0].label.memory == ALLFOLD_HOST) {
        talks->with->way = WAY_MIRRORED;
        talks->with->is_ready = true;
        return false;
    }
    allfold_status status = parley_advance(talks);
    if (status != ALLFOLD_OK)
        watch_fail(talks->of->owner->comm.watch, status);
    if (status != ALLFOLD_OK || talks->with->is_ready)
        return false;
    greet(self);
    return true;
}

static bool has_any_heard(goal *wanted) {
    for (const encounter *each = CONTAINER_OF(wanted, gathering, goal)->open; each;
         each = each->next)
        if (has_heard(each))
            return true;
    return false;
}

/* With several engines, the progress thread drives them. */
static void await_news(gathering *self) {
    bool has_one = true;
    for (const encounter *each = self->open; each; each = each->next)
        has_one &= each->engine == self->open->engine;
    if (has_one) {
        engine_attend(&self->open->engine, 1, &self->goal);
        return;
    }
    for (const encounter *each = self->open; each; each = each->next)
        engine_hand_over(each->engine);
    while (!has_any_heard(&self->goal)) {
        clock_sleep(NAP);
        engine_call_waiter(self->open->engine);
    }
}

void messages_meet(const message_batch *batches, int count) {
    gathering all = {.goal = {has_any_heard}};
    for (int i = 0; i < count; i++) {
        allfold_status status = ALLFOLD_OK;
        for (int other = 0; other < i && status == ALLFOLD_OK; other++)
            status = check_twins(&batches[i], &batches[other]);
        if (status == ALLFOLD_OK)
            status = begin_all(&all, &batches[i]);
        if (status != ALLFOLD_OK)
            watch_fail(batches[i].owner->comm.watch, status);
    }
    while (all.open) {
        await_news(&all);
        for (encounter **place = &all.open, *each; (each = *place);) {
            if (!has_heard(each) || go_on(each)) {
                place = &each->next;
            } else {
                *place = each->next;
                free(each);
            }
        }
    }
}
