/* A test's GPUs, streams and graphs, through the driver alone. */
#include "device.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cuda/batch.h"
#include "support/ranks.h"

enum { MOST_GPUS = 16, MOST_STREAMS = 256, MOST_HOLDERS = 1024 };

static const char add_ptx[] = ".version 7.0\n"
                              ".target sm_75\n"
                              ".address_size 64\n"
                              ".entry add(.param .u64 words, .param .u32 count, .param .u32 by) {\n"
                              "  .reg .u32 i, block, n, x, y; .reg .u64 at; .reg .pred past;\n"
                              "  mov.u32 block, %ctaid.x; mov.u32 i, %tid.x;\n"
                              "  mad.lo.u32 i, block, 256, i;\n"
                              "  ld.param.u32 n, [count]; setp.ge.u32 past, i, n; @past ret;\n"
                              "  ld.param.u64 at, [words]; mad.wide.u32 at, i, 4, at;\n"
                              "  ld.param.u32 y, [by]; ld.u32 x, [at];\n"
                              "  add.u32 x, x, y; st.u32 [at], x; ret;\n"
                              "}\n";

static struct {
    cuda_context context;
    cuda_function add;
    cuda_stream copies;
} gpus[MOST_GPUS];
static _Thread_local int own_gpu;

static cuda_stream streams[MOST_STREAMS];
static atomic_int stream_count;

/* A pinned counter for each thread that holds streams. */
static _Atomic uint32_t *releases;
static atomic_int holder_count;
static _Thread_local int own_release = -1;
static _Thread_local uint32_t holds;

bool device_ranks_are_threads;

/* Shared by all tests of the program, so that one child finds out for all. */
static struct machine_facts {
    atomic_bool is_known;
    bool is_emulated;
    int gpus;
    char lack[ERROR_BYTES];
} * facts;

__attribute__((constructor)) static void prepare(void) {
    facts = mmap(NULL, sizeof *facts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(facts != MAP_FAILED);
    /* By default streams share 8 queues, and one that waits holds up the others in its queue. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", 0);
}

#ifdef __SANITIZE_ADDRESS__
/* The driver maps memory where the sanitizer would forbid it, and keeps some for good. */
const char *__asan_default_options(void) {
    return "protect_shadow_gap=0:detect_leaks=0";
}
#endif

void *device_symbol(const char *name) {
    void *driver = dlopen(CUDA_LIBRARY, RTLD_NOW);
    void *symbol = driver ? dlsym(driver, name) : NULL;
    CHECK_THAT(symbol, "the driver lacks %s", name);
    return symbol;
}

static void note_facts(void) {
    char name[128] = "";
    CHECK_CUDA(cuda.device_count(&facts->gpus));
    CHECK_CUDA(cuda.device_name(name, sizeof name, 0));
    facts->is_emulated = strcasestr(name, "emulat") != NULL;
}

/* A process that has started CUDA cannot fork ranks, so a child asks. */
static void learn_facts(void) {
    if (!facts->is_known && cuda.init) {
        note_facts();
    } else if (!facts->is_known) {
        int status = 0;
        pid_t child = fork();
        if (child == 0) {
            if (cuda_start() == ALLFOLD_OK)
                note_facts();
            else
                snprintf(facts->lack, sizeof facts->lack, "%s", allfold_last_error());
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    if (!facts->is_known)
        facts->is_known = true;
    if (facts->gpus == 0)
        test_skip(facts->lack);
}

bool device_is_emulated(void) {
    learn_facts();
    return facts->is_emulated;
}

size_t device_scaled(size_t on_a_gpu, size_t emulated) {
    return device_is_emulated() ? emulated : on_a_gpu;
}

int device_ask_for(int wanted) {
    if (!device_is_emulated())
        return MIN(wanted, facts->gpus);
    char number[16];
    snprintf(number, sizeof number, "%d", wanted);
    setenv("EMULATOR_GPUS", number, 1);
    return wanted;
}

static void load(int index) {
    cuda_result (*pin)(void *, size_t, unsigned) = device_symbol("cuMemHostAlloc");
    cuda_module module = NULL;
    CHECK_CUDA(cuda.module_load(&module, add_ptx));
    CHECK_CUDA(cuda.module_function(&gpus[index].add, module, "add"));
    CHECK_CUDA(cuda.stream_create(&gpus[index].copies, CUDA_STREAM_NON_BLOCKING));
    if (!releases)
        CHECK_CUDA(pin(&releases, MOST_HOLDERS * sizeof *releases, CUDA_HOST_PORTABLE_MAPPED));
}

void device_use(int index) {
    if (cuda_start() != ALLFOLD_OK)
        test_skip(allfold_last_error());
    CHECK(index < MOST_GPUS);
    cuda_context before = NULL;
    bool is_new = !gpus[index].context;
    if (is_new)
        CHECK_CUDA(cuda.primary_retain(&gpus[index].context, index));
    CHECK_CUDA(cuda.context_current(&before));
    if (before)
        CHECK_CUDA(cuda.context_pop(&before));
    CHECK_CUDA(cuda.context_push(gpus[index].context));
    own_gpu = index;
    if (is_new)
        load(index);
}

/* It starts anew, as after a device reset. */
void device_open(void) {
    gpus[0].context = NULL;
    releases = NULL;
    own_release = -1;
    device_use(0);
}

static void (*rank_body)(allfold_comm *comm, int rank, int size);

static void run_rank(int rank) {
    allfold_comm *comm = NULL;
    device_open();
    CHECK_OK(allfold_comm_create(NULL, &comm));
    rank_body(comm, rank, allfold_comm_size(comm));
    allfold_comm_destroy(comm);
}

void device_run(int size, void (*body)(allfold_comm *comm, int rank, int size)) {
    rank_body = body;
    setenv("ALLFOLD_TIMEOUT", "30s", 0);
    ranks_run(size, run_rank);
}

void device_run_both_paths(int size, void (*body)(allfold_comm *comm, int rank, int size)) {
    device_run(size, body);
    setenv("ALLFOLD_TRANSPORTS", "shm,tcp,host_staged", 1);
    device_run(size, body);
    unsetenv("ALLFOLD_TRANSPORTS");
}

void device_copy(void *to, const void *from, size_t bytes) {
    if (bytes == 0)
        return;
    CHECK_CUDA(cuda.stream_copy((uintptr_t)to, (uintptr_t)from, bytes, gpus[own_gpu].copies));
    stream_finish(gpus[own_gpu].copies);
}

size_t device_free_bytes(void) {
    cuda_result (*ask)(size_t *, size_t *) = device_symbol("cuMemGetInfo_v2");
    size_t free_bytes = 0, total = 0;
    CHECK_CUDA(ask(&free_bytes, &total));
    return free_bytes;
}

cuda_stream stream_new(void) {
    cuda_stream stream = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, CUDA_STREAM_NON_BLOCKING));
    int place = stream_count++;
    if (place < MOST_STREAMS)
        streams[place] = stream;
    return stream;
}

void stream_finish(cuda_stream stream) {
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

void streams_sweep(void) {
    for (int i = 0; i < MIN(stream_count, MOST_STREAMS); i++)
        CHECK_CUDA(cuda.stream_destroy(streams[i]));
    stream_count = 0;
}

allfold_call call_on(cuda_stream stream) {
    allfold_call call = ALLFOLD_CALL_INIT;
    call.stream = stream;
    call.on_stream = 1;
    return call;
}

void stream_hold(cuda_stream stream) {
    if (own_release < 0) {
        own_release = holder_count++ % MOST_HOLDERS;
        releases[own_release] = holds;
    }
    batch ops;
    batch_begin(&ops, stream);
    batch_wait_count(&ops, (uintptr_t)&releases[own_release], ++holds);
    CHECK_OK(batch_flush(&ops));
}

void stream_let_go(void) {
    if (own_release >= 0)
        releases[own_release] = holds;
}

void stream_add(cuda_stream stream, void *words, size_t count, uint32_t value) {
    uint32_t narrow_count = (uint32_t)count;
    void *parameters[] = {&words, &narrow_count, &value};
    CHECK_CUDA(cuda.launch(gpus[own_gpu].add, (unsigned)divide_up(count, 256), 1, 1, 256, 1, 1, 0,
                           stream, parameters, NULL));
}

void replay_begin(cuda_stream stream) {
    enum { GLOBAL, THREAD_LOCAL };
    cuda_result (*begin)(cuda_stream, int) = device_symbol("cuStreamBeginCapture_v2");
    CHECK_CUDA(begin(stream, device_ranks_are_threads ? THREAD_LOCAL : GLOBAL));
}

static cuda_graph end_capture(cuda_stream stream) {
    cuda_result (*end)(cuda_stream, cuda_graph *) = device_symbol("cuStreamEndCapture");
    cuda_graph graph = NULL;
    CHECK_CUDA(end(stream, &graph));
    return graph;
}

static void destroy_graph(cuda_graph graph) {
    cuda_result (*destroy)(cuda_graph) = device_symbol("cuGraphDestroy");
    CHECK_CUDA(destroy(graph));
}

void replay_drop(cuda_stream stream) {
    destroy_graph(end_capture(stream));
}

replay replay_end(cuda_stream stream) {
    cuda_result (*instantiate)(void **, cuda_graph, uint64_t) =
        device_symbol("cuGraphInstantiateWithFlags");
    replay made = {.graph = end_capture(stream)};
    CHECK_CUDA(instantiate(&made.runnable, made.graph, 0));
    return made;
}

void replay_launch(replay self, cuda_stream stream) {
    cuda_result (*launch)(void *, cuda_stream) = device_symbol("cuGraphLaunch");
    CHECK_CUDA(launch(self.runnable, stream));
}

void replay_delete(replay self) {
    cuda_result (*destroy_runnable)(void *) = device_symbol("cuGraphExecDestroy");
    CHECK_CUDA(destroy_runnable(self.runnable));
    destroy_graph(self.graph);
}
