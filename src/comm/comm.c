/* The life of a communicator. */
#include "comm/comm.h"

#include <stdlib.h>

#include "base/waypoint.h"
#include "comm/config.h"
#include "comm/events.h"
#include "comm/group.h"
#include "comm/growth.h"
#include "comm/survive.h"
#include "control/status/record.h"
#include "transport/hub.h"
#include "transport/networks.h"

static allfold_comm *allocate(comm_basis *basis) {
    allfold_comm *self = basis ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    self->term = calloc(1, sizeof *self->term);
    self->choices = calloc(1, sizeof *self->choices);
    if (!self->term || !self->choices) {
        free(self->choices);
        free(self->term);
        free(self);
        return NULL;
    }
    pthread_rwlock_init(&self->guard, NULL);
    self->references = self->term->references = 1;
    self->generation = descriptor_generation;
    self->basis = basis;
    basis->references++;
    tally_open(&self->tally);
    return self;
}

static allfold_comm *allocate_with_basis(void) {
    comm_basis *basis = calloc(1, sizeof *basis);
    allfold_comm *self = allocate(basis);
    if (!self)
        free(basis);
    return self;
}

allfold_status comm_hash_terms(const comm_basis *basis, uint64_t *hash) {
    uint64_t placed = 0;
    TRY(fabric_check_settings(&basis->settings, &placed));
    *hash = rules_hash(&basis->rules) ^ placed ^ settings_hash_agreed(&basis->settings);
    return ALLFOLD_OK;
}

static allfold_status meet(allfold_comm *self, const allfold_unique_id *id) {
    const settings *values = &self->basis->settings;
    self->rank = (int)values->of[SETTING_RANK].number;
    self->size = (int)values->of[SETTING_SIZE].number;
    self->basis->log = settings_logger(values);
    member description;
    member_describe(&description, values);
    description.transports &= networks_claim(values);
    uint64_t terms = 0;
    TRY(comm_hash_terms(self->basis, &terms));
    TRY(job_join(values, id, &description, terms, &self->job));
    waypoint("start.met");
    return ALLFOLD_OK;
}

static allfold_status join(allfold_comm *self, const allfold_config *config) {
    TRY(config_load(config, &self->basis->settings, &self->basis->rules));
    TRY(job_locate(&self->basis->settings));
    self->memory = config ? config->memory : ALLFOLD_MEMORY_AUTO;
    return meet(self, config ? config->unique_id : NULL);
}

static allfold_status create_executors(allfold_comm *self) {
    const comm_basis *basis = self->basis;
    self->timeout = basis->settings.of[SETTING_TIMEOUT].number;
    self->watch = job_watch(self->job);
    self->history = watch_get_history(self->watch);
    TRY(selector_open(self->choices, &basis->rules, &basis->settings, self->fabric, &basis->log));
    if (service_applies(self->fabric))
        TRY(agg_create(self->job, self->rank, self->fabric, &basis->settings, &basis->log,
                       &self->aggregator));
    TRY(engine_create(self->job, self->rank, self->choices, &basis->log, &self->engine));
    if (self->aggregator)
        TRY(agg_start(self->aggregator));
    gpu_context context = {.rank = self->rank,
                           .size = self->size,
                           .log = &basis->log,
                           .settings = &basis->settings,
                           .job = self->job,
                           .watch = self->watch,
                           .engine = self->engine,
                           .choices = self->choices};
    return gpu_create(&context, &self->gpu);
}

/* The hub comes first, since its probes may change the members. */
static allfold_status equip(allfold_comm *self) {
    hub *shared = NULL;
    TRY(hub_open(self->job, self->rank, self->size, &self->basis->settings, &self->basis->log,
                 &shared));
    allfold_status status =
        fabric_create(job_members(self->job), self->size, &self->basis->settings, &self->fabric);
    if (status == ALLFOLD_OK)
        status = create_executors(self);
    hub_release(shared);
    return status;
}

/* Other threads may be waiting for requests. Once all calls have ended they leave promptly, and
 * those that come later see `has_ended`. */
static void end_calls(allfold_comm *self) {
    comm_term *term = self->term;
    if (term->has_ended)
        return;
    group_hand_over();
    gpu_sync(self->gpu);
    engine_wait(self->engine, NULL);
    if (watch_failed(self->watch))
        failure_keep(&term->last_word, watch_status(self->watch));
    term->has_spoiled_turn = gpu_find_spoiled(self->gpu, &term->last_good_turn);
    term->has_ended = true;
    while (term->visitors > 0)
        clock_sleep(100 * MICROSECOND);
}

static void tear_down(allfold_comm *self) {
    survive_close(self);
    events_close(self);
    growth_free(self->growth);
    if (self->gpu) {
        end_calls(self);
        gpu_destroy(self->gpu);
    }
    if (self->engine)
        engine_destroy(self->engine);
    agg_destroy(self->aggregator);
    if (self->job)
        job_leave(self->job);
    selector_close(self->choices);
    free(self->choices);
    comm_release_term(self->term);
    free(self->old_ranks);
    fabric_destroy(self->fabric);
    comm_forget_lists(self);
    tally_close(&self->tally);
    if (--self->basis->references == 0) {
        rules_release(&self->basis->rules);
        free(self->basis);
    }
    comm_release(self);
}

/* Hands out a new communicator, or else tells the others and takes it apart. */
static allfold_status conclude(allfold_comm *self, allfold_status status, allfold_comm **made) {
    if (status == ALLFOLD_OK)
        status = events_open(self);
    if (status == ALLFOLD_OK)
        status = survive_open(self);
    if (status == ALLFOLD_OK) {
        *made = self;
        return status;
    }
    failure cause;
    failure_keep(&cause, self->job ? watch_fail(job_watch(self->job), status) : status);
    tear_down(self);
    return failure_raise(&cause);
}

allfold_status allfold_comm_create(const allfold_config *config, allfold_comm **comm) {
    if (!comm)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_comm_create: comm is NULL");
    allfold_comm *self = allocate_with_basis();
    if (!self)
        return error_no_memory();
    group_hand_over();
    allfold_status status = join(self, config);
    return conclude(self, status == ALLFOLD_OK ? equip(self) : status, comm);
}

allfold_status comm_start(const comm_basis *model, allfold_memory memory,
                          const allfold_unique_id *id, int rank, int size, allfold_comm **made) {
    allfold_comm *self = allocate_with_basis();
    if (!self)
        return error_no_memory();
    self->memory = memory;
    self->basis->rules = model->rules;
    self->basis->settings = model->settings;
    allfold_status status = config_place(&self->basis->settings, rank, size);
    if (status == ALLFOLD_OK)
        status = meet(self, id);
    return conclude(self, status == ALLFOLD_OK ? equip(self) : status, made);
}

allfold_status comm_make_part(allfold_comm *parent, job *membership, const int *ranks, int count,
                              allfold_comm **part) {
    allfold_comm *self = allocate(parent->basis);
    if (!self) {
        job_leave(membership);
        return error_no_memory();
    }
    self->job = membership;
    self->memory = parent->memory;
    self->size = count;
    while (ranks[self->rank] != parent->rank)
        self->rank++;
    allfold_status status = fabric_subset(parent->fabric, ranks, count, &self->fabric);
    return conclude(self, status == ALLFOLD_OK ? create_executors(self) : status, part);
}

allfold_status comm_derive(allfold_comm *parent, const int *ranks, int count, uint64_t key,
                           bool sponsored, allfold_comm **part) {
    job *membership = NULL;
    TRY(job_derive(parent->job, ranks, count, key, sponsored, &membership));
    return comm_make_part(parent, membership, ranks, count, part);
}

/* A forked child leaves its parent's communicators alone. */
void allfold_comm_destroy(allfold_comm *comm) {
    if (comm && comm->generation == descriptor_generation)
        tear_down(comm);
}

void comm_replace(allfold_comm *comm, allfold_comm *successor) {
    char old[offsetof(allfold_comm, generation)];
    end_calls(comm);
    pthread_rwlock_wrlock(&comm->guard);
    memcpy(old, comm, sizeof old);
    memcpy(comm, successor, sizeof old);
    memcpy(successor, old, sizeof old);
    pthread_rwlock_unlock(&comm->guard);
    events_follow(comm);
    survive_reset(comm);
    tear_down(successor);
    if (comm->aborted)
        allfold_comm_abort(comm);
}

void comm_release_term(comm_term *term) {
    if (--term->references == 0)
        free(term);
}

void comm_release(allfold_comm *comm) {
    if (--comm->references > 0)
        return;
    survive_free(comm);
    free(comm);
}
