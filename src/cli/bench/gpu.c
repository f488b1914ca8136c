/* The few calls of the CUDA driver that the benchmark makes, loaded at run time. Ranks may be
 * threads, so none of them waits for another stream than its own. */
#include "cli/bench/gpu.h"

#include <dlfcn.h>
#include <string.h>

#include "base/symbols.h"
#include "base/util.h"

enum { STREAM_NON_BLOCKING = 1, CAPTURE_THREAD_LOCAL = 1 };

static struct {
    int (*describe)(int result, const char **meaning);
    int (*init)(unsigned flags);
    int (*count_devices)(int *count);
    int (*retain_context)(void **context, int device);
    int (*push_context)(void *context);
    int (*create_stream)(void **stream, unsigned flags);
    int (*allocate)(uint64_t *address, size_t bytes);
    int (*release)(uint64_t address);
    int (*copy)(uint64_t to, uint64_t from, size_t bytes, void *stream);
    int (*synchronize)(void *stream);
    int (*begin_capture)(void *stream, int mode);
    int (*end_capture)(void *stream, void **draft);
    int (*instantiate)(void **graph, void *draft, uint64_t flags);
    int (*destroy_draft)(void *draft);
    int (*launch_graph)(void *graph, void *stream);
    int (*destroy_graph)(void *graph);
} driver;

static int device_count;
static _Thread_local void *stream;

static exit_code load_driver(void) {
    const symbol_row symbols[] = {{"cuGetErrorString", &driver.describe},
                                  {"cuInit", &driver.init},
                                  {"cuDeviceGetCount", &driver.count_devices},
                                  {"cuDevicePrimaryCtxRetain", &driver.retain_context},
                                  {"cuCtxPushCurrent_v2", &driver.push_context},
                                  {"cuStreamCreate", &driver.create_stream},
                                  {"cuMemAlloc_v2", &driver.allocate},
                                  {"cuMemFree_v2", &driver.release},
                                  {"cuMemcpyAsync", &driver.copy},
                                  {"cuStreamSynchronize", &driver.synchronize},
                                  {"cuStreamBeginCapture_v2", &driver.begin_capture},
                                  {"cuStreamEndCapture", &driver.end_capture},
                                  {"cuGraphInstantiateWithFlags", &driver.instantiate},
                                  {"cuGraphDestroy", &driver.destroy_draft},
                                  {"cuGraphLaunch", &driver.launch_graph},
                                  {"cuGraphExecDestroy", &driver.destroy_graph}};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return cli_fail("--memory cuda needs a GPU and its CUDA driver: %s", dlerror());
    const char *absent = symbols_bind(library, symbols, COUNT_OF(symbols), COUNT_OF(symbols));
    return absent ? cli_fail("the CUDA driver has no %s", absent) : EXIT_OK;
}

static exit_code check(int result, const char *what) {
    const char *meaning = NULL;
    if (result == 0)
        return EXIT_OK;
    driver.describe(result, &meaning);
    return cli_fail("the CUDA driver cannot %s: %s (%d)", what, meaning ? meaning : "error",
                    result);
}

exit_code gpu_start(void) {
    CLI_TRY(load_driver());
    CLI_TRY(check(driver.init(0), "find a GPU"));
    CLI_TRY(check(driver.count_devices(&device_count), "count the GPUs"));
    return device_count > 0 ? EXIT_OK : cli_fail("the CUDA driver finds no GPU");
}

int gpu_count(void) {
    return device_count;
}

int gpu_of_rank(int rank) {
    return rank % device_count;
}

exit_code gpu_open(int rank) {
    void *context = NULL;
    CLI_TRY(check(driver.retain_context(&context, gpu_of_rank(rank)), "open the GPU"));
    CLI_TRY(check(driver.push_context(context), "open the GPU"));
    return check(driver.create_stream(&stream, STREAM_NON_BLOCKING), "create a stream");
}

void *gpu_stream(void) {
    return stream;
}

exit_code gpu_allocate(size_t bytes, void **buffer) {
    uint64_t address = 0;
    CLI_TRY(check(driver.allocate(&address, bytes), "allocate a buffer"));
    memcpy(buffer, &address, sizeof *buffer);
    return EXIT_OK;
}

void gpu_free(void *buffer) {
    driver.release((uintptr_t)buffer);
}

exit_code gpu_copy(void *to, const void *from, size_t bytes) {
    if (bytes > 0)
        CLI_TRY(check(driver.copy((uintptr_t)to, (uintptr_t)from, bytes, stream), "copy"));
    return check(driver.synchronize(stream), "finish a copy");
}

exit_code gpu_begin_capture(void) {
    return check(driver.begin_capture(stream, CAPTURE_THREAD_LOCAL), "begin a capture");
}

exit_code gpu_end_capture(void **graph) {
    void *draft = NULL;
    CLI_TRY(check(driver.end_capture(stream, &draft), "end a capture"));
    exit_code code = check(driver.instantiate(graph, draft, 0), "instantiate a graph");
    driver.destroy_draft(draft);
    return code;
}

exit_code gpu_replay(void *graph, int64_t times) {
    for (int64_t i = 0; i < times; i++)
        CLI_TRY(check(driver.launch_graph(graph, stream), "launch a graph"));
    return check(driver.synchronize(stream), "finish a graph");
}

void gpu_drop_graph(void **graph) {
    if (*graph)
        driver.destroy_graph(*graph);
    *graph = NULL;
}
