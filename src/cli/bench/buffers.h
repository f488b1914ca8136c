/* The benchmark's two buffers, in any kind of memory, each with a view that the host can use. */
#ifndef ALLFOLD_CLI_BENCH_BUFFERS_H
#define ALLFOLD_CLI_BENCH_BUFFERS_H

#include <stddef.h>

#include "cli/cli.h"

typedef enum bench_memory { BENCH_HOST, BENCH_SHARED, BENCH_CUDA } bench_memory;

/* NULL past the last. */
const char *buffers_memory_name(int index);

/* Where CUDA memory comes from: allfold_alloc, or the driver with or without allfold_register. */
typedef enum buffers_kind {
    BUFFERS_ALLOCATED,
    BUFFERS_REGISTERED,
    BUFFERS_UNREGISTERED
} buffers_kind;

const char *buffers_kind_name(int index);

typedef struct buffers {
    bench_memory memory;
    buffers_kind kind;
    void *send, *recv; /* the same, in place */
    void *mirror;      /* host memory that stands in for either on a GPU */
} buffers;

/* Call buffers_free afterwards, also after a failure. */
exit_code buffers_allocate(buffers *pair, bench_memory memory, buffers_kind kind, size_t bytes,
                           bool in_place);
void buffers_free(buffers *pair);

/* Where the host reads and writes `buffer`; a store or a load brings the two into step. */
void *buffers_view(const buffers *pair, void *buffer);
exit_code buffers_store(const buffers *pair, void *buffer, size_t bytes);
exit_code buffers_load(const buffers *pair, const void *buffer, size_t bytes);

#endif
