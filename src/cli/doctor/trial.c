/* Runs a real job on loopback, and checks every element of its all-reduces. */
#include <string.h>

#include "base/util.h"
#include "cli/bench/gpu.h"
#include "cli/doctor/doctor.h"
#include "cli/launch/environment.h"

/* One element travels beside its flag, and the most in several pieces. */
enum { MOST_ELEMENTS = 1 << 16 };

static uint32_t input[MOST_ELEMENTS], output[MOST_ELEMENTS];
static const char *host_transport;

static uint32_t element(int rank, size_t count, size_t index) {
    return (uint32_t)hash_mix((uint64_t)rank << 48 | count << 24 | index);
}

static bool succeeds(allfold_status status, const char *remedy) {
    if (status != ALLFOLD_OK)
        tell_failure(remedy, "%s%s", allfold_last_error(), isolation_take_log().chars);
    return status == ALLFOLD_OK;
}

/* For the command's own functions, which print their errors. */
static bool is_done(exit_code code, const char *action, const char *remedy) {
    if (code != EXIT_OK)
        tell_failure(remedy, "cannot %s%s", action, isolation_take_log().chars);
    return code == EXIT_OK;
}

/* `on_gpu` is NULL, or has room for the elements. */
static bool reduce(allfold_comm *comm, size_t count, void *on_gpu, const char *remedy) {
    allfold_call call = ALLFOLD_CALL_INIT;
    size_t bytes = count * sizeof *input;
    if (!on_gpu) {
        call.memory = ALLFOLD_HOST;
        return succeeds(
            allfold_allreduce(comm, input, output, count, ALLFOLD_U32, ALLFOLD_SUM, &call), remedy);
    }
    call.memory = ALLFOLD_CUDA;
    call.stream = gpu_stream();
    call.on_stream = 1;
    return is_done(gpu_copy(on_gpu, input, bytes), "copy to a GPU", remedy) &&
           succeeds(allfold_allreduce(comm, on_gpu, on_gpu, count, ALLFOLD_U32, ALLFOLD_SUM, &call),
                    remedy) &&
           succeeds(allfold_comm_sync(comm), remedy) &&
           is_done(gpu_copy(output, on_gpu, bytes), "copy from a GPU", remedy);
}

static bool is_right(allfold_comm *comm, size_t count, void *on_gpu, const char *remedy) {
    int rank = allfold_comm_rank(comm), size = allfold_comm_size(comm);
    for (size_t i = 0; i < count; i++)
        input[i] = element(rank, count, i);
    if (!reduce(comm, count, on_gpu, remedy))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = 0;
        for (int other = 0; other < size; other++)
            sum += element(other, count, i);
        if (output[i] == sum)
            continue;
        tell_failure("run no job here; test the memory, look at LD_PRELOAD, and report it with "
                     "the output of allfold doctor --json",
                     "a wrong result on rank %d: element %zu of %zu is %u, not %u", rank, i, count,
                     output[i], sum);
        return false;
    }
    return true;
}

bool trial_prepare(int ranks, const char *remedy) {
    variables_keep_for_trial();
    return is_done(environment_prepare_job(ranks), "prepare a job", remedy);
}

allfold_comm *trial_run(int rank, const char *extra, allfold_memory memory, const char *remedy) {
    const char *const overrides[] = {extra, NULL};
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_comm *comm = NULL;
    void *on_gpu = NULL;
    config.rank = rank;
    config.settings = overrides;
    if (memory == ALLFOLD_CUDA &&
        !(is_done(gpu_start(), "start the driver", remedy) &&
          is_done(gpu_open(rank), "open a GPU", remedy) &&
          is_done(gpu_allocate(sizeof input, &on_gpu), "allocate on a GPU", remedy)))
        return NULL;
    bool is_sound = succeeds(allfold_comm_create(&config, &comm), remedy) &&
                    is_right(comm, 1, on_gpu, remedy) &&
                    is_right(comm, MOST_ELEMENTS, on_gpu, remedy);
    return is_sound ? comm : NULL;
}

/* With tcp to fall back on, the library logs why it does without shm. */
static bool be_host_rank(int rank) {
    text allowed = {0};
    text_add(&allowed, "transports=%s,tcp", host_transport);
    allfold_comm *comm = trial_run(rank, allowed.chars, ALLFOLD_HOST, TRIAL_REMEDY);
    const char *taken = comm ? allfold_comm_transport(comm, 1 - rank) : NULL;
    bool is_sound = taken && strcmp(taken, host_transport) == 0;
    if (taken && !is_sound)
        tell_failure(TRIAL_REMEDY, "two processes fell back to %s%s", taken,
                     isolation_take_log().chars);
    allfold_comm_destroy(comm);
    return is_sound;
}

static void try_transport(const char *name, bool is_wanted) {
    host_transport = name;
    if (!is_wanted)
        tell_ok("ALLFOLD_TRANSPORTS leaves out %s", name);
    else if (trial_prepare(2, TRIAL_REMEDY) && isolation_run_ranks(2, be_host_rank, TRIAL_REMEDY))
        tell_ok("two processes got the right all-reduces over %s", name);
}

void check_shm(const settings *values) {
    try_transport("shm", is_allowed(values, ALLOW_SHM));
}

/* A rank that allows only uring still takes tcp where it must. */
void check_tcp(const settings *values) {
    try_transport("tcp", is_allowed(values, ALLOW_SOCKETS));
}
