/* Makes all ranks of a job in this process. Ranks wait for each other while they start, so each
 * has a thread until it is ready for calls on its GPU. */
#include <stdlib.h>

#include "base/thread.h"
#include "comm/config.h"
#include "comm/group.h"
#include "comm/survive.h"
#include "control/loop.h"
#include "control/startup/unique_id.h"
#include "exec/gpu/inbox.h"

typedef struct local_rank {
    struct local_job *job;
    int rank;
    context_ref context;
    pthread_t thread;
    allfold_comm *comm;
} local_rank;

typedef struct local_job {
    allfold_config config;
    allfold_unique_id id;
    rendezvous *server; /* until it has decided; under the control lock */
    atomic_bool has_failed;
    failure cause; /* the first */
    comm_basis trial;
    local_rank ranks[NEAR_MOST_RANKS];
} local_job;

/* A rank that fails before it has reached the rendezvous would be awaited until the time-out. */
static void call_off(local_job *self, allfold_status status) {
    if (atomic_exchange(&self->has_failed, true))
        return;
    failure_keep(&self->cause, status);
    loop_lock();
    if (self->server)
        rendezvous_fail(self->server, &self->cause);
    loop_unlock();
}

/* A barrier would not tell that all ranks are on GPUs, and so would set nothing up. A default
 * stream would be shared with other ranks, and would wait for the program's work. */
static allfold_status meet_on_gpu(allfold_comm *comm) {
    allfold_call call = ALLFOLD_CALL_INIT;
    cuda_stream stream = NULL;
    TRY(cuda_check(cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING), "create a stream"));
    call.stream = stream;
    call.on_stream = 1;
    allfold_status status = allfold_allreduce(comm, NULL, NULL, 0, ALLFOLD_U8, ALLFOLD_MAX, &call);
    if (status == ALLFOLD_OK)
        status = allfold_comm_sync(comm);
    cuda.stream_destroy(stream);
    return status;
}

static allfold_status start_rank(local_rank *self) {
    allfold_config config = self->job->config;
    int capture_mode = CUDA_CAPTURE_RELAXED;
    config.rank = self->rank;
    TRY(allfold_comm_create(&config, &self->comm));
    /* No rank can outlive another, and one thread may queue calls for them all. */
    self->comm->basis->settings.of[SETTING_ON_FAILURE].number = ON_FAILURE_ERROR;
    survive_free(self->comm);
    TRY(context_enter(&self->context));
    /* Another thread of the program may be capturing. */
    cuda.swap_capture_mode(&capture_mode);
    allfold_status status = meet_on_gpu(self->comm);
    context_leave();
    return status;
}

static void *be_rank(void *argument) {
    local_rank *self = argument;
    allfold_status status = start_rank(self);
    if (status != ALLFOLD_OK)
        call_off(self->job, self->comm ? watch_fail(self->comm->watch, status) : status);
    return NULL;
}

static allfold_status run_ranks(local_job *self, allfold_comm **comms) {
    int started = 0;
    for (; started < self->config.size; started++) {
        local_rank *next = &self->ranks[started];
        allfold_status status = thread_start(&next->thread, "allfold-start", be_rank, next);
        if (status != ALLFOLD_OK) {
            call_off(self, status);
            break;
        }
    }
    for (int i = 0; i < started; i++)
        pthread_join(self->ranks[i].thread, NULL);
    for (int i = 0; i < started; i++)
        if (self->has_failed)
            allfold_comm_destroy(self->ranks[i].comm);
        else
            comms[i] = self->ranks[i].comm;
    return self->has_failed ? failure_raise(&self->cause) : ALLFOLD_OK;
}

static allfold_status check_devices(const int *devices, int count) {
    int visible = 0;
    TRY(cuda_start());
    TRY(cuda_check(cuda.device_count(&visible), "count the GPUs"));
    for (int rank = 0; rank < count; rank++) {
        int device = devices ? devices[rank] : rank;
        if (device < 0 || device >= visible)
            return error_set(ALLFOLD_ERR_ARGUMENT,
                             "rank %d is to be on GPU %d, and this process sees %d GPU%s", rank,
                             device, visible, visible == 1 ? "" : "s");
    }
    return ALLFOLD_OK;
}

static allfold_status place_rank(local_job *self, int rank, int device) {
    cuda_context context = NULL;
    self->ranks[rank] = (local_rank){.job = self, .rank = rank};
    allfold_status status = context_choose(device, &context);
    if (status != ALLFOLD_OK)
        return error_set(status, "rank %d, on GPU %d: %s", rank, device, allfold_last_error());
    return context_keep(context, &self->ranks[rank].context);
}

static allfold_status create(local_job *self, const allfold_config *given, const int *devices,
                             int count, allfold_comm **comms) {
    if (!comms)
        return error_set(ALLFOLD_ERR_ARGUMENT, "comms is NULL");
    if (count < 1 || count > NEAR_MOST_RANKS)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the count is %d; pass 1 to %d", count,
                         NEAR_MOST_RANKS);
    self->config = (allfold_config)ALLFOLD_CONFIG_INIT;
    if (given) {
        TRY(comm_check_struct(given, sizeof *given, "ALLFOLD_CONFIG_INIT"));
        self->config.settings = given->settings;
        self->config.memory = given->memory;
    }
    self->config.size = count;
    self->config.unique_id = count > 1 ? &self->id : NULL;
    TRY(config_load(&self->config, &self->trial.settings, &self->trial.rules));
    TRY(check_devices(devices, count));
    for (int rank = 0; rank < count; rank++)
        TRY(place_rank(self, rank, devices ? devices[rank] : rank));
    if (count > 1)
        TRY(unique_id_create_local(&self->trial.settings, &self->server, &self->id));
    group_hand_over();
    return run_ranks(self, comms);
}

allfold_status allfold_comm_create_local(const allfold_config *config, const int *devices,
                                         int count, allfold_comm **comms) {
    local_job *self = calloc(1, sizeof *self);
    allfold_status status = self ? create(self, config, devices, count, comms) : error_no_memory();
    if (self)
        rules_release(&self->trial.rules);
    free(self);
    return status == ALLFOLD_OK
               ? status
               : error_set(status, "allfold_comm_create_local: %s", allfold_last_error());
}
