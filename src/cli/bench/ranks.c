/* Finds a benchmark's ranks: this process is one, starts them, or runs them as its threads. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/bench/gpu.h"
#include "cli/launch/environment.h"
#include "cli/launch/launch.h"

enum { FEWEST_GPU_RANKS = 2 };

typedef struct rank_thread {
    const bench_request *request;
    allfold_comm *comm;
    pthread_t thread;
    exit_code code;
} rank_thread;

static exit_code run_on(allfold_comm *comm, const bench_request *request) {
    gpu_paths paths = {0};
    exit_code code = request->memory == BENCH_CUDA ? paths_find(comm, &paths) : EXIT_OK;
    if (code == EXIT_OK && request->root >= allfold_comm_size(comm))
        code = cli_misuse("--root is %d, but the last rank is %d", request->root,
                          allfold_comm_size(comm) - 1);
    if (code == EXIT_OK)
        code = (request->collective ? sweep_sizes : tour_collectives)(comm, request, &paths);
    allfold_comm_destroy(comm);
    paths_free(&paths);
    return code;
}

static exit_code be_a_rank(const bench_request *request) {
    allfold_comm *comm = NULL;
    if (request->memory == BENCH_CUDA)
        CLI_TRY(gpu_start());
    if (measure_status(allfold_comm_create(NULL, &comm)) != EXIT_OK)
        return EXIT_FAILED;
    return run_on(comm, request);
}

static void *run_thread(void *argument) {
    rank_thread *self = argument;
    self->code = run_on(self->comm, self->request);
    return NULL;
}

static exit_code run_threads(const bench_request *request, allfold_comm **comms, int count) {
    static rank_thread ranks[MOST_LOCAL_RANKS];
    exit_code code = EXIT_OK;
    int started = 0;
    for (; started < count; started++) {
        ranks[started] = (rank_thread){request, .comm = comms[started]};
        if (pthread_create(&ranks[started].thread, NULL, run_thread, &ranks[started]) != 0)
            break;
    }
    if (started < count)
        code = cli_fail("cannot start a thread for rank %d", started);
    for (int rank = started; rank < count; rank++)
        allfold_comm_destroy(comms[rank]);
    for (int rank = 0; rank < started; rank++) {
        pthread_join(ranks[rank].thread, NULL);
        code = MAX(code, ranks[rank].code);
    }
    return code;
}

static exit_code be_all_ranks(const bench_request *request, int count) {
    static allfold_comm *comms[MOST_LOCAL_RANKS];
    static int devices[MOST_LOCAL_RANKS];
    CLI_TRY(gpu_start());
    count = count > 0 ? count : MAX(gpu_count(), FEWEST_GPU_RANKS);
    for (int rank = 0; rank < count; rank++)
        devices[rank] = gpu_of_rank(rank);
    CLI_TRY(measure_status(allfold_comm_create_local(NULL, devices, count, comms)));
    return run_threads(request, comms, count);
}

/* In a child, since the driver starts threads, which would take the launcher's signals. */
static exit_code count_gpus(int *count) {
    int ends[2];
    if (pipe(ends) != 0)
        return cli_fail("cannot create a pipe: %m");
    pid_t child = fork();
    if (child == 0) {
        *count = gpu_start() == EXIT_OK ? gpu_count() : 0;
        _exit(write(ends[1], count, sizeof *count) < 0);
    }
    close(ends[1]);
    ssize_t length = read(ends[0], count, sizeof *count);
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    if (length != sizeof *count)
        return cli_fail("cannot count the GPUs; give the number of ranks with -n");
    return *count > 0 ? EXIT_OK : EXIT_FAILED;
}

exit_code ranks_start(const bench_request *request, int count, char *const *typed) {
    if (request->streams)
        return be_all_ranks(request, count);
    bool tours_gpus = !request->collective && request->memory == BENCH_CUDA;
    if (typed && count == 0 && tours_gpus && !environment_is_of_a_rank()) {
        CLI_TRY(count_gpus(&count));
        count = MAX(count, FEWEST_GPU_RANKS);
    }
    return typed && count > 0 ? launch_self(typed, count) : be_a_rank(request);
}
