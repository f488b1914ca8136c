/* The larger job that members and newcomers make, until the members' vote takes it or drops it. */
#include "comm/growth.h"

#include <stdlib.h>

#include "base/util.h"
#include "base/waypoint.h"
#include "control/startup/agreement.h"

enum { CHECK_INTERVAL_US = 10000 };

/* The members' work stands still meanwhile, so a newcomer that beats but cannot reach them all does
 * not get the whole of ALLFOLD_TIMEOUT. */
#define LEAST_PATIENCE (30 * SECOND)

allfold_status growth_describe(const comm_basis *basis, application *who) {
    member self;
    uint64_t terms = 0;
    TRY(comm_hash_terms(basis, &terms));
    member_describe(&self, &basis->settings);
    *who = agreement_describe(&basis->settings, &self, terms);
    return ALLFOLD_OK;
}

/* A waiter that stands in for the program's. */
typedef struct lookout {
    const allfold_waiter *outer;
    int64_t outer_due, deadline;
    growth_check *check;
    void *context;
    failure found;
} lookout;

static allfold_status look(lookout *self) {
    if (self->outer && self->outer->function && clock_now() >= self->outer_due) {
        if (self->outer->function(self->outer->context))
            return error_set(ALLFOLD_ERR_ABORTED, "the program interrupted a wait");
        self->outer_due = clock_now() + self->outer->interval_us * MICROSECOND;
    }
    if (self->check(self->context) != ALLFOLD_OK)
        return ALLFOLD_ERR_PEER_LOST;
    return clock_now() < self->deadline
               ? ALLFOLD_OK
               : error_set(ALLFOLD_ERR_TIMEOUT,
                           "members and newcomers could not all reach each other "
                           "within ALLFOLD_HEARTBEAT_TIMEOUT");
}

static int is_over(void *context) {
    lookout *self = context;
    if (self->found.status == ALLFOLD_OK)
        failure_keep(&self->found, look(self));
    return self->found.status != ALLFOLD_OK;
}

allfold_status growth_start(const comm_basis *model, allfold_memory memory, const summons *place,
                            growth_check *check, void *context, allfold_comm **made) {
    int64_t patience = MAX(model->settings.of[SETTING_HEARTBEAT_TIMEOUT].number, LEAST_PATIENCE);
    lookout watcher = {.deadline = clock_now() + patience, .check = check, .context = context};
    allfold_waiter waiter = {sizeof waiter, is_over, &watcher, CHECK_INTERVAL_US};
    watcher.outer = allfold_waiter_set(&waiter);
    if (watcher.outer && watcher.outer->function)
        waiter.interval_us = MIN(waiter.interval_us, watcher.outer->interval_us);
    allfold_comm *started = NULL;
    allfold_status status =
        comm_start(model, memory, &place->id, place->rank, place->size, &started);
    allfold_waiter_set(watcher.outer);
    if (watcher.found.status != ALLFOLD_OK) {
        allfold_comm_destroy(started);
        return failure_raise(&watcher.found);
    }
    if (status == ALLFOLD_OK)
        *made = started;
    /* Another rank's waiter has given up. */
    return status == ALLFOLD_ERR_ABORTED ? ALLFOLD_ERR_PEER_LOST : status;
}

int *growth_list_ranks(const admittance *word, int size) {
    int *old_ranks = malloc(((size_t)size + (size_t)word->old_size) * sizeof *old_ranks);
    for (int rank = 0, old = 0; old_ranks && rank < size; rank++) {
        while (old < word->old_size && !admittance_keeps(word, old))
            old++;
        old_ranks[rank] = old < word->old_size ? old++ : -1;
    }
    return old_ranks;
}

static void drop(growth *self) {
    if (self->door)
        door_release(self->door, NULL);
    allfold_comm_destroy(self->larger);
    free(self->old_ranks);
    self->larger = NULL;
    self->old_ranks = NULL;
}

typedef struct precondition {
    allfold_comm *body;
    const door *door;
} precondition;

static allfold_status check_members(void *context) {
    const precondition *self = context;
    TRY(watch_status(self->body->watch));
    return self->door ? door_check(self->door) : ALLFOLD_OK;
}

static allfold_status prepare(allfold_comm *handle, allfold_comm *body, const veiled_id *id,
                              int count) {
    growth *self = handle->growth;
    summons place = {.size = self->word.members + count};
    TRY(unique_id_unveil(door_members_key(handle->job), id, &place.id));
    precondition needs = {body, self->door};
    /* A rank that has voted inside a call has no vote left for this. Its job has failed. */
    TRY(check_members(&needs));
    if (!(self->old_ranks = growth_list_ranks(&self->word, place.size)))
        return error_no_memory();
    for (int old = 0; old < handle->rank; old++)
        place.rank += admittance_keeps(&self->word, old);
    if (self->door)
        TRY(door_summon(self->door, &place.id, self->word.members));
    waypoint("admit.summoned");
    TRY(growth_start(handle->basis, handle->memory, &place, check_members, &needs, &self->larger));
    waypoint("admit.formed");
    TRY(check_members(&needs));
    return watch_status(self->larger->watch);
}

allfold_status growth_prepare(allfold_comm *handle, allfold_comm *body, const veiled_id *id,
                              int count) {
    failure outcome;
    failure_keep(&outcome, prepare(handle, body, id, count));
    if (outcome.status != ALLFOLD_OK)
        drop(handle->growth);
    return failure_raise(&outcome);
}

uint32_t growth_wishes(const allfold_comm *handle) {
    return handle->growth && handle->growth->larger ? 0 : WISH_STAY;
}

/* Nothing here may fail, or ask whether `larger` has: the other survivors move on in any case. */
allfold_comm *growth_take(allfold_comm *handle, uint32_t wishes, uint64_t last_call,
                          int **old_ranks) {
    growth *self = handle->growth;
    if (!self || !self->larger)
        return NULL;
    if (wishes & WISH_STAY) {
        drop(self);
        return NULL;
    }
    waypoint("admit.ruled");
    self->word.epoch = handle->epoch + 1;
    self->word.last_call = last_call;
    if (self->door)
        door_release(self->door, &self->word);
    waypoint("admit.committed");
    allfold_comm *taken = self->larger;
    free(*old_ranks);
    *old_ranks = self->old_ranks;
    self->larger = NULL;
    self->old_ranks = NULL;
    return taken;
}

/* The others may choose another keeper, or have moved to the larger job, where a rank that beats is
 * waited for. One that only lacks a quorum may yet follow them there. */
void growth_retreat(allfold_comm *handle, allfold_comm *body) {
    growth *self = handle->growth;
    failure cause;
    failure_keep(&cause, ALLFOLD_ERR_NO_QUORUM);
    growth_close_door(self);
    if (self && self->larger && job_is_outcast(body->job)) {
        self->has_left = true;
        drop(self);
    }
    failure_raise(&cause);
}

void growth_close_door(growth *self) {
    if (!self)
        return;
    door_close(self->door);
    self->door = NULL;
}

void growth_free(growth *self) {
    if (!self)
        return;
    drop(self);
    door_close(self->door);
    free(self);
}
