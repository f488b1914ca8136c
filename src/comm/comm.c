/* The life of a communicator. */
#include "comm/comm.h"

#include <stdlib.h>

#include "comm/config.h"
#include "comm/group.h"
#include "exec/gpu/site/site.h"
#include "transport/hub.h"

static allfold_comm *allocate(comm_basis *basis) {
    allfold_comm *self = basis ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return NULL;
    self->references = 1;
    self->generation = descriptor_generation;
    self->basis = basis;
    basis->references++;
    return self;
}

static allfold_status join(allfold_comm *self, const allfold_config *config) {
    const allfold_unique_id *id = config ? config->unique_id : NULL;
    settings *values = &self->basis->settings;
    TRY(config_load(config, values, &self->basis->rules));
    TRY(job_locate(values, id));
    self->rank = (int)values->of[SETTING_RANK].number;
    self->size = (int)values->of[SETTING_SIZE].number;
    self->memory = config ? config->memory : ALLFOLD_MEMORY_AUTO;
    self->basis->log = settings_logger(values);
    member description;
    member_describe(&description, values);
    uint64_t placed = 0;
    TRY(fabric_check_settings(values, &placed));
    return job_join(values, id, &description, rules_hash(&self->basis->rules) ^ placed, &self->job);
}

static allfold_status create_executors(allfold_comm *self) {
    const comm_basis *basis = self->basis;
    self->timeout = basis->settings.of[SETTING_TIMEOUT].number;
    self->watch = job_watch(self->job);
    self->history = watch_get_history(self->watch);
    TRY(selector_open(&self->choices, &basis->rules, &basis->settings, self->fabric, &basis->log));
    TRY(engine_create(self->job, self->rank, &self->choices, &basis->log, &self->engine));
    gpu_context context = {.rank = self->rank,
                           .size = self->size,
                           .log = &basis->log,
                           .settings = &basis->settings,
                           .job = self->job,
                           .watch = self->watch,
                           .engine = self->engine,
                           .choices = &self->choices};
    return gpu_create(&context, &self->gpu);
}

/* The hub comes first, since its probes may change the members. */
static allfold_status equip(allfold_comm *self) {
    hub *shared = NULL;
    TRY(hub_open(self->job, self->rank, self->size, &self->basis->log, &shared));
    allfold_status status =
        fabric_create(job_members(self->job), self->size, &self->basis->settings, &self->fabric);
    if (status == ALLFOLD_OK)
        status = create_executors(self);
    hub_release(shared);
    return status;
}

/* Other threads may be waiting for requests. Once all calls have ended they leave promptly, and
 * those that come later see `destroyed`. */
static void end_calls(allfold_comm *self) {
    group_hand_over();
    gpu_sync(self->gpu);
    engine_wait(self->engine, NULL);
    if (watch_failed(self->watch))
        failure_keep(&self->last_word, watch_status(self->watch));
    self->has_spoiled_turn = gpu_find_spoiled(self->gpu, &self->last_good_turn);
    self->destroyed = true;
    while (self->visitors > 0)
        clock_sleep(100 * MICROSECOND);
}

static void tear_down(allfold_comm *self) {
    if (self->gpu) {
        end_calls(self);
        gpu_destroy(self->gpu);
    }
    if (self->engine)
        engine_destroy(self->engine);
    if (self->job)
        job_leave(self->job);
    selector_close(&self->choices);
    fabric_destroy(self->fabric);
    comm_forget_lists(self);
    if (--self->basis->references == 0) {
        rules_release(&self->basis->rules);
        free(self->basis);
    }
    comm_release(self);
}

/* Hands out a new communicator, or else tells the others and takes it apart. */
static allfold_status conclude(allfold_comm *self, allfold_status status, allfold_comm **made) {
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
    comm_basis *basis = calloc(1, sizeof *basis);
    allfold_comm *self = allocate(basis);
    if (!self) {
        free(basis);
        return error_no_memory();
    }
    group_hand_over();
    allfold_status status = join(self, config);
    return conclude(self, status == ALLFOLD_OK ? equip(self) : status, comm);
}

allfold_status comm_derive(allfold_comm *parent, const int *ranks, int count, uint64_t key,
                           bool sponsored, allfold_comm **part) {
    allfold_comm *self = allocate(parent->basis);
    if (!self)
        return error_no_memory();
    self->memory = parent->memory;
    self->size = count;
    while (ranks[self->rank] != parent->rank)
        self->rank++;
    allfold_status status = job_derive(parent->job, ranks, count, key, sponsored, &self->job);
    if (status == ALLFOLD_OK)
        status = fabric_subset(parent->fabric, ranks, count, &self->fabric);
    return conclude(self, status == ALLFOLD_OK ? create_executors(self) : status, part);
}

/* A forked child leaves its parent's communicators alone. */
void allfold_comm_destroy(allfold_comm *comm) {
    if (comm && comm->generation == descriptor_generation)
        tear_down(comm);
}

void comm_release(allfold_comm *comm) {
    if (--comm->references == 0)
        free(comm);
}

allfold_status comm_refuse(const allfold_comm *comm) {
    return error_set(ALLFOLD_ERR_ARGUMENT, "%s",
                     comm ? "the communicator belongs to the parent of this forked process"
                          : "the communicator is NULL");
}

int allfold_comm_rank(const allfold_comm *comm) {
    return comm ? comm->rank : -1;
}

int allfold_comm_size(const allfold_comm *comm) {
    return comm ? comm->size : -1;
}

const char *allfold_comm_gpu_transport(const allfold_comm *comm, int peer) {
    if (comm_check(comm) != ALLFOLD_OK || peer < 0 || peer >= comm->size)
        return NULL;
    return site_transport(comm->gpu, peer);
}

void allfold_comm_abort(allfold_comm *comm) {
    if (comm_check(comm) == ALLFOLD_OK)
        watch_fail(comm->watch, error_set(ALLFOLD_ERR_ABORTED, "allfold_comm_abort was called"));
}

allfold_status allfold_comm_status(allfold_comm *comm) {
    TRY(comm_check(comm));
    return watch_status(comm->watch);
}

allfold_status allfold_comm_sync(allfold_comm *comm) {
    TRY(comm_check(comm));
    group_hand_over();
    allfold_status status = gpu_sync(comm->gpu);
    /* After a failure too: the program may free its buffers next. */
    engine_wait(comm->engine, NULL);
    TRY(watch_status(comm->watch));
    return status;
}
