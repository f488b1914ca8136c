/* One rank's place in a job: joining it or deriving it from another, and leaving it. */
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "control/launch/meeting.h"
#include "control/overlay/overlay.h"
#include "control/vote/council_state.h"
#include "control/watch/watch_state.h"

static void destroy(job *self) {
    watch_destroy(self->watch);
    council_free(self->council);
    bonds_free(self);
    if (self->derived)
        free(self->members);
    free(self->answers);
    free(self->origins);
    free(self);
}

static job *create(overlay *net, int size, bool derived) {
    job *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (job){.overlay = net,
                  .size = size,
                  .origins = calloc(size, sizeof(int)),
                  .members = derived ? calloc(size, sizeof(member)) : net->members,
                  .answers = calloc(ROLL_COUNT * (size_t)size, sizeof(answer)),
                  .derived = derived};
    self->watch = watch_create(self);
    if (self->origins && self->members && self->answers && self->watch)
        return self;
    destroy(self);
    return NULL;
}

static allfold_status link_up(job *self, venue *place, uint64_t rules) {
    overlay *net = self->overlay;
    int64_t timeout = net->values->of[SETTING_TIMEOUT].number;
    TRY(loop_add(&net->client));
    int64_t deadline = loop_now() + timeout;
    TRY(enrol(net, place, rules, deadline));
    self->name = net->name;
    TRY(overlay_open(net));
    bonds_open(self);
    TRY(roll_await(self, ROLL_COUNT, MAX(deadline, loop_now() + MIN(timeout, SECOND))));
    log_write(&net->log, LOG_DEBUG, "joined a job of %d ranks, listening on port %u", self->size,
              net->endpoints[self->rank].locator.port);
    return ALLFOLD_OK;
}

static allfold_status meet(job *self, const allfold_unique_id *id, uint64_t rules) {
    if (self->size == 1) {
        self->name = hash_mix((uint64_t)clock_now() ^ hash_mix((uint64_t)self->members[0].pid));
        self->overlay->name = self->name;
        return ALLFOLD_OK;
    }
    meeting agreed;
    TRY(meeting_find(self->overlay->values, id, &agreed));
    loop_lock();
    allfold_status status = link_up(self, &agreed.place, rules);
    loop_unlock();
    return meeting_end(&agreed, status);
}

allfold_status job_join(const settings *values, const allfold_unique_id *id, const member *self,
                        uint64_t rules, job **joined) {
    overlay *net = overlay_create(values, self);
    job *made = net ? create(net, net->size, false) : NULL;
    if (!made) {
        if (net)
            overlay_destroy(net);
        return error_no_memory();
    }
    net->jobs = made;
    made->rank = net->rank;
    for (int rank = 0; rank < made->size; rank++)
        made->origins[rank] = rank;
    failure outcome;
    failure_keep(&outcome, meet(made, id, rules));
    if (outcome.status != ALLFOLD_OK) {
        job_leave(made);
        return failure_raise(&outcome);
    }
    net->crowded = member_is_crowded(net->members, net->size, net->rank);
    *joined = made;
    return ALLFOLD_OK;
}

allfold_status job_derive(job *parent, const int *ranks, int count, uint64_t key, bool sponsored,
                          job **derived) {
    job *made = create(parent->overlay, count, true);
    if (!made)
        return error_no_memory();
    made->name = hash_mix(parent->name ^ hash_mix(key));
    made->sponsor = sponsored ? parent->watch : NULL;
    for (int rank = 0; rank < count; rank++) {
        made->origins[rank] = parent->origins[ranks[rank]];
        made->members[rank] = parent->members[ranks[rank]];
        if (ranks[rank] == parent->rank)
            made->rank = rank;
    }
    loop_lock();
    made->next = made->overlay->jobs;
    made->overlay->jobs = made;
    bonds_open(made);
    loop_unlock();
    *derived = made;
    return ALLFOLD_OK;
}

static void withdraw(job *self) {
    departure_announce(self->watch);
    news_bury(self);
    job **link = &self->overlay->jobs;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
}

void job_leave(job *self) {
    overlay *net = self->overlay;
    /* A forked child leaves the parent's job alone: it is still on the loop's inherited list. */
    if (net->size > 1 && job_is_inherited(self))
        return;
    job_forgo_successor(self);
    loop_lock();
    bool last = net->jobs == self && !self->next;
    if (!last)
        withdraw(self);
    else if (net->size > 1)
        overlay_close(net);
    watch_retire(self->watch);
    loop_unlock();
    destroy(self);
    if (last)
        overlay_destroy(net);
}

const member *job_members(const job *self) {
    return self->members;
}

watch *job_watch(job *self) {
    return self->watch;
}

overlay *job_overlay(job *self) {
    return self->overlay;
}

const int *job_origins(const job *self) {
    return self->origins;
}

void job_forbid_shm(job *self, int rank) {
    self->members[rank].transports &= ~(uint32_t)ALLOW_SHM;
}

uint64_t job_name(const job *self) {
    return self->name;
}

bool job_is_crowded(const job *self) {
    return self->overlay->crowded;
}

rank_name job_rank_name(const job *self, int rank) {
    rank_name name = protocol_name(rank, self->members[rank].name, self->members[rank].pid);
    size_t bracket = strlen(name.chars) - 1;
    if (self->origins[rank] != rank)
        snprintf(name.chars + bracket, sizeof name.chars - bracket, ", job rank %d)",
                 self->origins[rank]);
    return name;
}
