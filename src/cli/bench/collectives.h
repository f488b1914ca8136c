/* The table of calls that can be measured. */
#ifndef ALLFOLD_CLI_BENCH_COLLECTIVES_H
#define ALLFOLD_CLI_BENCH_COLLECTIVES_H

#include <stdbool.h>

#include "allfold.h"

/* The rows are those of allfold_collective, and these. */
enum { BENCH_SENDRECV = ALLFOLD_SCATTERV + 1, BENCH_PINGPONG, BENCH_COLLECTIVES };

enum {
    SENDS_BLOCKS = 1 << 0,
    RECEIVES_BLOCKS = 1 << 1,
    FROM_ROOT = 1 << 2,
    TO_ROOT = 1 << 3,
    REDUCES = 1 << 4,
    VARIES = 1 << 5,
    MESSAGES = 1 << 6,
    NO_DATA = 1 << 7,
    HAS_BLOCKS = SENDS_BLOCKS | RECEIVES_BLOCKS,
    ROOTED = FROM_ROOT | TO_ROOT
};

typedef struct bench_collective {
    int id;
    unsigned traits;
} bench_collective;

extern const bench_collective bench_collectives[BENCH_COLLECTIVES];

/* NULL past the last. */
const char *bench_collective_name(int id);

/* Bus bandwidth over algorithm bandwidth. */
double bench_bus_factor(const bench_collective *collective, int ranks);

typedef struct bench_call {
    const bench_collective *collective;
    allfold_comm *comm;
    int rank, size, root;
    char *send, *recv;
    size_t count;   /* of the message, or of this rank's own block */
    size_t *counts; /* of each block */
    allfold_dtype dtype;
    allfold_op op;
    allfold_call options;
} bench_call;

/* Makes the call so many times. On a stream, it only queues them. */
allfold_status bench_call_repeat(const bench_call *call, int64_t times);

/* The ranks from `*first` to before `*end` make up `block` of this rank's output. There are none if
 * it gets nothing. */
void bench_call_sources(const bench_call *call, int block, int *first, int *end);

#endif
