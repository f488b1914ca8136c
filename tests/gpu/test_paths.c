/* Which path each pair of ranks takes: by setting, by placement, and after a probe has failed. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "pattern.h"
#include "support/ranks.h"

enum { NOT_SUPPORTED = 801 };

/* One job. Those of a test run in the same processes, since a context is slow to make. */
typedef struct scene {
    /* A row for each rank, and a letter for each peer: see `letter_of`. */
    const char *paths;
    const char *settings[3];
    void (*meddle)(int rank); /* replaces functions of the driver */
    const char *way;          /* by which rank 0 last mapped memory, or "none"; NULL: unchecked */
    const char *line[3];      /* parts of the one line that tells of a fall back; NULL: none */
} scene;

static const scene *scenes;
static size_t scene_count;
static int job_size;
static int (*gpu_of)(int rank);
static bool hides_others; /* by CUDA_VISIBLE_DEVICES */
static char log_name[] = "/tmp/allfold-test-paths-XXXXXX";

static cuda_driver real, meddled;
static const char *_Atomic last_way;

static cuda_result note_vmm(uint64_t *pages, void *handle, int type) {
    cuda_result result = meddled.vmm_import(pages, handle, type);
    last_way = result == CUDA_OK ? "cuda_vmm" : last_way;
    return result;
}

static cuda_result note_ipc(cuda_address *address, cuda_ipc_handle handle, unsigned flags) {
    cuda_result result = meddled.ipc_open(address, handle, flags);
    last_way = result == CUDA_OK ? "cuda_ipc" : last_way;
    return result;
}

static char letter_of(const char *path) {
    static const char *const names[] = {"self",     "same_gpu",    "nvlink",
                                        "pcie_p2p", "host_staged", "proxy"};
    for (size_t i = 0; path && i < COUNT_OF(names); i++)
        if (strcmp(path, names[i]) == 0)
            return ".gpphx"[i];
    return '?';
}

static void check_paths(allfold_comm *comm, const scene *now, int rank) {
    char row[16] = "";
    for (int peer = 0; peer < job_size; peer++)
        row[peer] = letter_of(allfold_comm_gpu_transport(comm, peer));
    CHECK_THAT(strncmp(row, now->paths + (size_t)rank * (job_size + 1), job_size) == 0,
               "scene %d: rank %d has the paths %s, and all should be %s", (int)(now - scenes),
               rank, row, now->paths);
    CHECK(!allfold_comm_gpu_transport(comm, -1) && !allfold_comm_gpu_transport(comm, job_size));
    const char *way = last_way;
    CHECK_THAT(rank > 0 || !now->way || strcmp(way, now->way) == 0, "scene %d: mapped by %s",
               (int)(now - scenes), way);
}

static void play(const scene *now, int rank, char *plain, char *shared, size_t count) {
    char log_file[80];
    snprintf(log_file, sizeof log_file, "log_file=%s/%d", log_name, (int)(now - scenes));
    const char *list[] = {log_file, "log_level=info", now->settings[0], now->settings[1], NULL};
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_comm *comm = NULL;
    config.settings = list;
    CHECK_OK(allfold_comm_create(&config, &comm));
    CHECK(allfold_comm_gpu_transport(comm, rank) == NULL);
    if (now->meddle)
        now->meddle(rank);
    meddled = cuda;
    last_way = "none";
    cuda.vmm_import = note_vmm;
    cuda.ipc_open = note_ipc;
    pattern_round(comm, plain, plain, 5, 1);
    check_paths(comm, now, rank);
    /* A rank that went ahead would lend its buffer, perhaps by the other way. */
    CHECK_OK(allfold_barrier(comm, NULL));
    pattern_round(comm, plain, shared, count, 2);
    pattern_round(comm, shared, shared, count, 3);
    allfold_comm_destroy(comm);
    cuda = real;
}

static void be_rank(int rank) {
    char number[16];
    int gpu = gpu_of ? gpu_of(rank) : 0;
    snprintf(number, sizeof number, "%d", gpu);
    if (hides_others)
        setenv("CUDA_VISIBLE_DEVICES", number, 1);
    device_use(hides_others ? 0 : gpu);
    real = cuda;
    size_t count = device_scaled(300007, 20011);
    char *plain = buffer_new(PLAIN, count * 4), *shared = buffer_new(SHARED, count * 4);
    for (size_t i = 0; i < scene_count; i++)
        play(&scenes[i], rank, plain, shared, count);
}

/* A process warns once, so only the first scene's line is sure to be a warning. */
static void check_log(size_t index) {
    const scene *now = &scenes[index];
    char name[80], line[1024];
    int outcomes = 0, falls = 0, warnings = 0;
    snprintf(name, sizeof name, "%s/%zu", log_name, index);
    FILE *log = fopen(name, "r");
    CHECK(log);
    unlink(name);
    while (fgets(line, sizeof line, log)) {
        outcomes += strstr(line, "[0] info: CUDA calls: ") != NULL;
        if (!strstr(line, " fall back to "))
            continue;
        falls++;
        warnings += strstr(line, " warning: ") != NULL;
        CHECK_THAT(now->line[0], "scene %zu logged: %s", index, line);
        for (size_t i = 0; i < COUNT_OF(now->line) && now->line[i]; i++)
            CHECK_CONTAINS(line, now->line[i]);
    }
    fclose(log);
    CHECK_THAT(outcomes == 1 && falls == (now->line[0] != NULL) && (index > 0 || warnings == falls),
               "scene %zu logged %d outcomes, %d fall backs and %d warnings", index, outcomes,
               falls, warnings);
}

static void run(const scene *list, size_t count) {
    scenes = list;
    scene_count = TEST_SANITIZED ? MIN(count, 2) : count;
    job_size = (int)strcspn(list->paths, " ");
    device_ask_for(gpu_of ? job_size : 1);
    CHECK(mkdtemp(log_name));
    setenv("ALLFOLD_TIMEOUT", "20s", 1);
    ranks_run(job_size, be_rank);
    for (size_t i = 0; i < scene_count; i++)
        check_log(i);
    rmdir(log_name);
}

#define RUN(...)                                                                                   \
    static const scene list[] = {__VA_ARGS__};                                                     \
    run(list, COUNT_OF(list))

/* ---- One GPU ---- */

TEST(settings_choose_the_path_and_the_way) {
    RUN({.paths = ".gg g.g gg.", .way = "cuda_vmm"},
        {.paths = ".gg g.g gg.", {"transports=^cuda_vmm"}, .way = "cuda_ipc"},
        {.paths = ".hh h.h hh.", {"transports=^cuda_vmm,cuda_ipc"}, .way = "none"},
        {.paths = ".hh h.h hh.", {"transports=host_staged"}, .way = "none"},
        {.paths = ".xx x.x xx.", {"transports=shm"}, .way = "none"},
        {.paths = ".xx x.x xx.", {"transports=tcp"}, .way = "none"},
        {.paths = ".gg g.g gg.", {"gpu_leader=0"}, .way = "cuda_vmm"},
        {.paths = ".gg g.g gg.", {"gpu_leader=0", "transports=cuda_ipc"}, .way = "cuda_ipc"},
        {.paths = ".hh h.h hh.", {"gpu_leader=0", "transports=^nvlink,pcie_p2p"}, .way = "none"});
}

TEST(a_rank_that_is_alone_maps_nothing) {
    RUN({.paths = ".", .way = "none"});
}

TEST(hosts_are_joined_by_the_proxy) {
    ranks_per_host = 2;
    RUN({.paths = ".gx g.x xx."}, {.paths = ".hx h.x xx.", {"transports=host_staged"}});
}

static cuda_result deny_export(void *handle, uint64_t pages, int type, uint64_t flags) {
    (void)handle, (void)pages, (void)type, (void)flags;
    return NOT_SUPPORTED;
}

static cuda_result deny_open(cuda_address *address, cuda_ipc_handle handle, unsigned flags) {
    (void)address, (void)handle, (void)flags;
    return NOT_SUPPORTED;
}

static cuda_result deny_handle(cuda_ipc_handle *handle, cuda_address address) {
    (void)handle, (void)address;
    return NOT_SUPPORTED;
}

/* Seats are smaller than staging and inboxes, and a wharf has 17 MiB. */
static bool is_inbox_or_staging(size_t bytes) {
    return bytes > 8 * MIB && bytes / MIB != 17;
}

static cuda_result deny_pinning(void *memory, size_t bytes, unsigned flags) {
    return is_inbox_or_staging(bytes) ? CUDA_OUT_OF_MEMORY
                                      : real.host_register(memory, bytes, flags);
}

static void lack_vmm(int rank) {
    (void)rank;
    cuda.vmm_export = deny_export;
}

static void lack_both(int rank) {
    lack_vmm(rank);
    cuda.ipc_open = deny_open;
}

static void lack_all(int rank) {
    lack_both(rank);
    cuda.host_register = deny_pinning;
}

static void confine_rank_2(int rank) {
    if (rank != 2)
        return;
    lack_both(rank);
    cuda.ipc_export = deny_handle;
}

TEST(what_is_refused_gives_way_to_the_next_with_one_line) {
    RUN({.paths = ".hh h.h hh.",
         .meddle = lack_both,
         .line = {"ranks 0,1,2 fall back to host_staged", "cuda_vmm failed", "cuda_ipc failed"}},
        {.paths = ".gg g.g gg.",
         .meddle = lack_vmm,
         .way = "cuda_ipc",
         .line = {"same_gpu by cuda_ipc", "cuda_vmm failed between rank 1 and rank 0", "export"}},
        {.paths = ".gh g.h hh.",
         .meddle = confine_rank_2,
         .line = {"ranks 0,2 fall back to host_staged", "cuda_vmm failed", "cuda_ipc failed"}},
        {.paths = ".gh g.h hh.", {"gpu_leader=0"}, confine_rank_2, .line = {"to host_staged"}},
        {.paths = ".xx x.x xx.", .meddle = lack_all, .line = {"to proxy", "pinned memory failed"}},
        {.paths = ".xx x.x xx.", {"transports=^host_staged"}, lack_both, .line = {"to proxy"}});
}

/* A mapping that is granted, and leads elsewhere. */
static cuda_result open_other(cuda_address *address, cuda_ipc_handle handle, unsigned flags) {
    (void)handle, (void)flags;
    return real.allocate(address, 8 * MIB);
}

static void mislead_rank_0(int rank) {
    if (rank > 0)
        return;
    cuda.ipc_open = open_other;
    cuda.ipc_close = real.release;
}

static size_t last_pinned;

static cuda_result note_pinning(void *memory, size_t bytes, unsigned flags) {
    last_pinned = bytes;
    return real.host_register(memory, bytes, flags);
}

static cuda_result shift_pinned(cuda_address *address, void *memory, unsigned flags) {
    cuda_result result = real.host_address(address, memory, flags);
    *address += is_inbox_or_staging(last_pinned) ? 256 : 0;
    return result;
}

static void shift_rank_1(int rank) {
    if (rank != 1)
        return;
    cuda.host_register = note_pinning;
    cuda.host_address = shift_pinned;
}

TEST(a_mapping_that_loses_data_is_found_by_the_probe) {
    RUN({.paths = ".h h.",
         {"transports=^cuda_vmm"},
         mislead_rank_0,
         .line = {"host_staged", "corrupted"}},
        {.paths = ".h h.",
         {"transports=^cuda_vmm", "gpu_leader=0"},
         mislead_rank_0,
         .line = {"corrupted"}},
        {.paths = ".x x.",
         {"transports=host_staged"},
         shift_rank_1,
         .line = {"proxy", "corrupted"}},
        {.paths = ".x x.",
         {"transports=host_staged", "gpu_leader=0"},
         shift_rank_1,
         .line = {"corrupted"}});
}

static void differ_at_first(allfold_comm *world, int rank, int size) {
    (void)size;
    char *buffer = buffer_new(PLAIN, 4096);
    for (int kind = 0; kind < 3; kind++) {
        allfold_comm *comm = NULL;
        CHECK_OK(allfold_comm_dup(world, &comm));
        int odd = rank == 1;
        allfold_status status =
            kind == 0   ? pattern_sum(comm, buffer, buffer, 8 + odd, NULL)
            : kind == 1 ? allfold_broadcast(comm, buffer, buffer, 8, ALLFOLD_U32, odd, NULL)
            : odd       ? allfold_scan(comm, buffer, buffer, 8, ALLFOLD_U32, ALLFOLD_SUM, NULL)
                        : pattern_sum(comm, buffer, buffer, 8, NULL);
        CHECK_STATUS(status, ALLFOLD_ERR_MISMATCH);
        CHECK_ERROR_HAS("rank 1 (");
        CHECK(allfold_comm_gpu_transport(comm, 0) == NULL);
        allfold_comm_destroy(comm);
    }
}

TEST(first_calls_that_differ_are_a_mismatch) {
    device_run(3, differ_at_first);
}

/* The attempts that fail give memory back, which a capture in the global mode would forbid. */
static void capture_at_first(allfold_comm *comm, int rank, int size) {
    enum { COUNT = 1000 };
    char *buffer = buffer_new(PLAIN, COUNT * sizeof(uint32_t));
    allfold_call call = call_on(stream_new());
    pattern_write(buffer, COUNT, rank, 1);
    lack_both(rank);
    replay_begin(call.stream);
    CHECK_OK(pattern_sum(comm, buffer, buffer, COUNT, &call));
    replay graph = replay_end(call.stream);
    CHECK(letter_of(allfold_comm_gpu_transport(comm, 1 - rank)) == 'h');
    replay_launch(graph, call.stream);
    stream_finish(call.stream);
    pattern_check(buffer, COUNT, size, 1, 0);
    replay_delete(graph);
}

TEST(paths_are_probed_and_given_up_inside_a_capture) {
    setenv("ALLFOLD_LOG_LEVEL", "error", 1);
    device_run(2, capture_at_first);
}

static void mix_with_host(allfold_comm *comm, int rank, int size) {
    (void)size;
    uint32_t word = 0;
    void *buffer = rank == 0 ? (void *)buffer_new(PLAIN, sizeof word) : &word;
    CHECK_OK(pattern_sum(comm, buffer, buffer, 1, NULL));
    CHECK(letter_of(allfold_comm_gpu_transport(comm, 1 - rank)) == (rank == 0 ? 'x' : '?'));
}

TEST(a_host_rank_is_behind_the_proxy_and_has_no_paths_itself) {
    device_run(2, mix_with_host);
}

enum { THREADS = 2 };

static char *buffers[THREADS];
static int own_process;

static void *be_thread(void *number) {
    int index = (int)(intptr_t)number;
    allfold_config config = ALLFOLD_CONFIG_INIT;
    allfold_comm *comm = NULL;
    config.rank = own_process * THREADS + index;
    config.size = 2 * THREADS;
    device_use(0);
    CHECK_OK(allfold_comm_create(&config, &comm));
    pattern_round(comm, buffers[index], buffers[index], 20011, 1);
    for (int peer = 0; peer < config.size; peer++)
        CHECK(letter_of(allfold_comm_gpu_transport(comm, peer)) ==
              (peer == config.rank ? '.' : 'g'));
    allfold_comm_destroy(comm);
    return NULL;
}

static void be_threads(int process) {
    pthread_t threads[THREADS];
    own_process = process;
    device_use(0);
    for (int i = 0; i < THREADS; i++)
        buffers[i] = buffer_new(SHARED, 20011 * sizeof(uint32_t));
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, be_thread, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

TEST(an_inbox_serves_its_own_process_and_another_at_once) {
    device_ask_for(1);
    setenv("ALLFOLD_TIMEOUT", "20s", 1);
    ranks_run(2, be_threads);
    setenv("ALLFOLD_TRANSPORTS", "cuda_ipc", 1);
    ranks_run(2, be_threads);
}

/* ---- Several GPUs ---- */

static int own_gpu(int rank) {
    return rank;
}

static int gpu_by_parity(int rank) {
    return rank % 2;
}

static void emulate(int (*placing)(int rank), const char *peers) {
    if (!device_is_emulated())
        test_skip("it needs GPUs whose links are known: the emulator's");
    gpu_of = placing;
    setenv("EMULATOR_PEERS", peers, 1);
}

TEST(gpus_map_each_other_by_either_way) {
    emulate(own_gpu, "sound");
    RUN({.paths = ".pp p.p pp.", .way = "cuda_vmm"},
        {.paths = ".pp p.p pp.", {"transports=cuda_ipc"}, .way = "cuda_ipc"},
        {.paths = ".hh h.h hh.", {"transports=host_staged"}, .way = "none"});
}

TEST(crews_are_told_apart_though_each_sees_only_its_own_gpu) {
    emulate(gpu_by_parity, "sound");
    hides_others = true;
    RUN({.paths = ".pgp p.pg gp.p pgp."});
}

TEST(gpus_without_peer_access_stage_in_silence) {
    emulate(gpu_by_parity, "none");
    RUN({.paths = ".hgh h.hg gh.h hgh."});
}

TEST(hidden_gpus_without_peer_access_are_found_out) {
    emulate(own_gpu, "none");
    hides_others = true;
    RUN({.paths = ".h h.", .line = {"ranks 0,1 fall back to host_staged"}});
}

/* The crews go back to cuda_vmm, since cuda_ipc did no better. */
TEST(peer_access_that_corrupts_data_is_not_used) {
    emulate(gpu_by_parity, "corrupt");
    RUN({.paths = ".hgh h.hg gh.h hgh.",
         .way = "cuda_vmm",
         .line = {"ranks 0,1 fall back to host_staged", "corrupted"}});
}

TEST(peer_access_that_loses_writes_is_not_used) {
    emulate(own_gpu, "lossy");
    RUN({.paths = ".h h.", .line = {"host_staged", "corrupted"}});
}
