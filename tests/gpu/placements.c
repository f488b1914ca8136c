/* Runs jobs with their ranks placed in every way that has code of its own. */
#include "placements.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "support/ranks.h"

enum { MOST_JOBS = 512, MOST_RANKS = 16, MOST_GPUS = 8, MOST_SETTINGS = 16 };

#define BY_VMM "^cuda_ipc"
#define BY_IPC "^cuda_vmm"
#define STAGED "shm,tcp,host_staged"

static const struct placement_row {
    const char *name;
    const char *transports;
    bool is_staged, has_threads, lacks_leader;
    int host_ranks; /* 0: all */
    int gpus;       /* 0: one */
} rows[PLACEMENT_COUNT] = {
    [ON_CREW] = {.name = "crew"},
    [ON_CREW_VMM] = {"crew_vmm", .transports = BY_VMM},
    [ON_CREW_IPC] = {"crew_ipc", .transports = BY_IPC},
    [ON_CREW_STAGED] = {"crew_staged", STAGED, .is_staged = true},
    [ON_THREADS] = {"threads", .has_threads = true},
    [ON_THREADS_STAGED] = {"threads_staged", STAGED, .is_staged = true, .has_threads = true},
    [ON_STATIONS] = {"stations", .lacks_leader = true},
    [ON_STATIONS_STAGED] = {"stations_staged", STAGED, .is_staged = true, .lacks_leader = true},
    [ON_HOSTS] = {"hosts", .host_ranks = 1},
    [ON_HOST_CREWS] = {"host_crews", .host_ranks = 2},
    [ON_GPUS] = {"gpus", .gpus = MOST_GPUS},
    [ON_GPUS_IPC] = {"gpus_ipc", .transports = BY_IPC, .gpus = MOST_GPUS},
    [ON_GPUS_STAGED] = {"gpus_staged", STAGED, .is_staged = true, .gpus = MOST_GPUS},
    [ON_GPU_THREADS] = {"gpu_threads", .has_threads = true, .gpus = MOST_GPUS},
    [ON_GPU_CREWS] = {"gpu_crews", .gpus = 2},
};

static placed_job jobs[MOST_JOBS];
static int job_count, gpu_count, current;

/* Which process runs each rank of each job. A victim's runs no later job. */
static int processes[MOST_JOBS][MOST_RANKS];

static struct job_state {
    allfold_unique_id id;
    atomic_int has_id, arrivals, ended;
} * states;

bool placement_has_threads(gpu_placement where) {
    return rows[where].has_threads;
}

bool placement_is_slow(gpu_placement where) {
    return where >= ON_STATIONS && !rows[where].gpus && !device_is_emulated();
}

static bool is_listed(const char *variable, const char *word) {
    const char *list = getenv(variable);
    char commas[256], wanted[64];
    snprintf(commas, sizeof commas, ",%s,", list ? list : word);
    snprintf(wanted, sizeof wanted, ",%s,", word);
    return strcasestr(commas, wanted) != NULL;
}

void placements_add(placed_job job) {
    char size[16];
    snprintf(size, sizeof size, "%d", job.size);
    CHECK(job_count < MOST_JOBS && job.size <= MOST_RANKS);
    CHECK(!job.victims || !rows[job.where].has_threads);
    if (is_listed("MATRIX_PLACEMENT", rows[job.where].name) && is_listed("MATRIX_RANKS", size) &&
        (!rows[job.where].gpus || device_ask_for(2) == 2))
        jobs[job_count++] = job;
}

const placed_job *placed(void) {
    return &jobs[current];
}

static int gpu_of(int rank) {
    int gpus = rows[placed()->where].gpus;
    return gpus ? rank % MIN(gpus, gpu_count) : 0;
}

static int host_of(int rank) {
    int host_ranks = rows[placed()->where].host_ranks;
    return host_ranks ? rank / host_ranks : 0;
}

static void await(const atomic_int *word, int least) {
    while (*word < least)
        clock_sleep(MILLISECOND);
}

void placed_meet(void) {
    int size = placed()->size, before = states[current].arrivals++;
    await(&states[current].arrivals, (before / size + 1) * size);
}

pid_t placed_pid(int rank) {
    return ranks_board->pids[processes[current][rank]];
}

void placed_kill(int rank) {
    CHECK(placed()->victims >> rank & 1);
    ranks_kill(processes[current][rank]);
}

/* Real GPUs may lack a peer path, which is told and is no failure. */
void placed_check_paths(allfold_comm *comm) {
    const struct placement_row *row = &rows[placed()->where];
    int rank = allfold_comm_rank(comm);
    for (int peer = 0; peer < placed()->size; peer++) {
        const char *path = allfold_comm_gpu_transport(comm, peer);
        const char *meant = host_of(peer) != host_of(rank) ? "proxy"
                            : row->is_staged               ? "host_staged"
                            : gpu_of(peer) == gpu_of(rank) ? "same_gpu"
                                                           : "nvlink or pcie_p2p";
        if (peer == rank || (path && strcmp(meant, path) == 0))
            continue;
        if (path && *meant == 'n' && !device_is_emulated())
            printf("%sreaches rank %d by %s\n", test_note, peer, path);
        else
            CHECK_THAT(path && strstr(meant, path), "the path to rank %d is %s, not %s", peer,
                       path ? path : "unknown", meant);
    }
}

static allfold_comm *join(int rank) {
    const struct placement_row *row = &rows[placed()->where];
    const char *extra = getenv("MATRIX_SETTINGS"), *list[MOST_SETTINGS + 1] = {NULL};
    char host[32], words[256], *rest = NULL;
    int count = 0;
    snprintf(host, sizeof host, "host_id=host-%d", host_of(rank));
    snprintf(words, sizeof words, "%s", extra ? extra : "");
    const char *own[] = {row->lacks_leader ? "gpu_leader=0" : NULL, row->host_ranks ? host : NULL,
                         placed()->setting};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (own[i])
            list[count++] = own[i];
    for (char *word = strtok_r(words, " ", &rest); word && count < MOST_SETTINGS;
         word = strtok_r(NULL, " ", &rest))
        list[count++] = word;
    if (rank == 0) {
        CHECK_OK(allfold_unique_id_create(&states[current].id));
        states[current].has_id = 1;
    }
    await(&states[current].has_id, 1);
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_comm *comm = NULL;
    config.rank = rank;
    config.size = placed()->size;
    config.unique_id = &states[current].id;
    config.settings = list;
    CHECK_OK(allfold_comm_create(&config, &comm));
    return comm;
}

static void *be_rank(void *number) {
    const placed_job *job = placed();
    int rank = (int)(intptr_t)number;
    snprintf(test_note, sizeof test_note, "[%s%s%s, variant %d, rank %d of %d] ",
             rows[job->where].name, job->setting ? ", " : "", job->setting ? job->setting : "",
             job->variant, rank, job->size);
    device_use(gpu_of(rank));
    placed_meet();
    int64_t start = clock_now();
    allfold_comm *comm = join(rank);
    job->body(comm, rank, job->size);
    allfold_comm_destroy(comm);
    if (rank == 0 && getenv("MATRIX_VERBOSE"))
        printf("%stook %.2f s\n", test_note, clock_seconds(clock_now() - start));
    return NULL;
}

static void be_all_ranks(void) {
    pthread_t threads[MOST_RANKS];
    int size = placed()->size;
    for (int rank = 0; rank < size; rank++)
        device_use(gpu_of(rank));
    device_ranks_are_threads = true;
    for (intptr_t rank = 0; rank < size; rank++)
        CHECK(pthread_create(&threads[rank], NULL, be_rank, (void *)rank) == 0);
    for (int rank = 0; rank < size; rank++)
        pthread_join(threads[rank], NULL);
    device_ranks_are_threads = false;
}

/* The processes that a job waits for: all but the victims. */
static int survivors(const placed_job *job) {
    return rows[job->where].has_threads ? 1 : job->size - __builtin_popcount(job->victims);
}

static void run_job(int rank) {
    const placed_job *job = placed();
    if (!rows[job->where].gpus)
        device_use(0);
    for (int earlier = 0; earlier < current; earlier++)
        await(&states[earlier].ended, survivors(&jobs[earlier]));
    for (size_t i = 0; rank == 0 && i < COUNT_OF(ranks_board->words); i++)
        ranks_board->words[i] = 0;
    /* allfold_alloc reads it too, so it is no setting of the communicator alone. */
    if (rows[job->where].transports)
        setenv("ALLFOLD_TRANSPORTS", rows[job->where].transports, 1);
    if (rows[job->where].has_threads)
        be_all_ranks();
    else
        be_rank((void *)(intptr_t)rank);
    if (job->victims >> rank & 1)
        exit(0);
    unsetenv("ALLFOLD_TRANSPORTS");
    buffers_sweep();
    streams_sweep();
    states[current].ended++;
}

static void be_process(int process) {
    static const char *const unwanted[] = {"ALLFOLD_RANK", "ALLFOLD_SIZE", "ALLFOLD_ADDR",
                                           "ALLFOLD_TOKEN"};
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        unsetenv(unwanted[i]);
    for (int next = 0; next < job_count; next++) {
        int rank = 0;
        while (rank < jobs[next].size && processes[next][rank] != process)
            rank++;
        if (rank < jobs[next].size) {
            current = next;
            run_job(rank);
        }
    }
}

/* Returns how many processes it takes. */
static int cast_processes(void) {
    int count = 0, living[MOST_RANKS];
    memset(living, -1, sizeof living);
    for (int i = 0; i < job_count; i++) {
        for (int rank = 0; rank < jobs[i].size; rank++) {
            int *place = &living[rows[jobs[i].where].has_threads ? 0 : rank];
            processes[i][rank] = *place < 0 ? *place = count++ : *place;
            if (jobs[i].victims >> rank & 1)
                *place = -1;
        }
    }
    return count;
}

void placements_run(void) {
    int wanted = 1;
    for (int i = 0; i < job_count; i++)
        wanted = MAX(wanted, MIN(rows[jobs[i].where].gpus, jobs[i].size));
    gpu_count = device_ask_for(wanted);
    if (job_count == 0)
        test_skip("its jobs need more GPUs, or the slice has none of them");
    size_t bytes = MOST_JOBS * sizeof *states;
    states = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(states != MAP_FAILED);
    setenv("ALLFOLD_TIMEOUT", device_is_emulated() ? "30s" : "10s", 0);
    ranks_run(cast_processes(), be_process);
    munmap(states, bytes);
    job_count = 0;
}

void placements_run_or_sample(void) {
    int kept = 0;
    for (int i = 0; i < job_count; i++)
        if (!TEST_SANITIZED || getenv("MATRIX_EFFORT") || i % 4 == 0 ||
            jobs[i].body != jobs[kept - 1].body)
            jobs[kept++] = jobs[i];
    job_count = kept;
    placements_run();
}

void placements_run_all(int size, rank_function body) {
    for (gpu_placement where = 0; where < PLACEMENT_COUNT; where++)
        placements_add((placed_job){where, size, .body = body});
    placements_run();
}
