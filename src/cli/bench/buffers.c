/* The benchmark's two buffers, in any kind of memory, each with a view that the host can use. */
#include "cli/bench/buffers.h"

#include <stdlib.h>

#include "allfold.h"
#include "base/util.h"
#include "cli/bench/gpu.h"

const char *buffers_memory_name(int index) {
    static const char *const names[] = {
        [BENCH_HOST] = "host", [BENCH_SHARED] = "shared", [BENCH_CUDA] = "cuda"};
    return (size_t)index < COUNT_OF(names) ? names[index] : NULL;
}

const char *buffers_kind_name(int index) {
    static const char *const names[] = {[BUFFERS_ALLOCATED] = "allocated",
                                        [BUFFERS_REGISTERED] = "registered",
                                        [BUFFERS_UNREGISTERED] = "unregistered"};
    return (size_t)index < COUNT_OF(names) ? names[index] : NULL;
}

static exit_code allocate_on_host(size_t bytes, void **buffer) {
    *buffer = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
    return *buffer ? EXIT_OK : cli_fail("cannot allocate %zu bytes of host memory", bytes);
}

static exit_code allocate(const buffers *pair, size_t bytes, void **buffer) {
    allfold_status status = ALLFOLD_OK;
    if (pair->memory == BENCH_HOST)
        return allocate_on_host(bytes, buffer);
    if (pair->kind == BUFFERS_ALLOCATED)
        status =
            allfold_alloc(bytes, pair->memory == BENCH_CUDA ? ALLFOLD_CUDA : ALLFOLD_HOST, buffer);
    else
        CLI_TRY(gpu_allocate(bytes, buffer));
    if (pair->kind == BUFFERS_REGISTERED)
        status = allfold_register(*buffer, bytes);
    return status == ALLFOLD_OK ? EXIT_OK : cli_fail("%s", allfold_last_error());
}

static void release(const buffers *pair, void *buffer) {
    if (buffer && pair->kind == BUFFERS_REGISTERED)
        allfold_deregister(buffer);
    if (pair->memory == BENCH_HOST)
        free(buffer);
    else if (pair->kind == BUFFERS_ALLOCATED)
        allfold_free(buffer);
    else if (buffer)
        gpu_free(buffer);
}

exit_code buffers_allocate(buffers *pair, bench_memory memory, buffers_kind kind, size_t bytes,
                           bool in_place) {
    *pair = (buffers){.memory = memory, .kind = kind};
    bytes = MAX(bytes, CACHE_LINE);
    CLI_TRY(allocate(pair, bytes, &pair->recv));
    if (in_place)
        pair->send = pair->recv;
    else
        CLI_TRY(allocate(pair, bytes, &pair->send));
    return memory == BENCH_CUDA ? allocate_on_host(bytes, &pair->mirror) : EXIT_OK;
}

void buffers_free(buffers *pair) {
    free(pair->mirror);
    if (pair->send != pair->recv)
        release(pair, pair->send);
    release(pair, pair->recv);
}

void *buffers_view(const buffers *pair, void *buffer) {
    return pair->mirror ? pair->mirror : buffer;
}

exit_code buffers_store(const buffers *pair, void *buffer, size_t bytes) {
    return pair->mirror ? gpu_copy(buffer, pair->mirror, bytes) : EXIT_OK;
}

exit_code buffers_load(const buffers *pair, const void *buffer, size_t bytes) {
    return pair->mirror ? gpu_copy(pair->mirror, buffer, bytes) : EXIT_OK;
}
