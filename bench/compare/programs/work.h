/* The calls that are compared: f32, sums, rank 0 as the root, and out of place but for broadcast.
 */
#ifndef ALLFOLD_BENCH_WORK_H
#define ALLFOLD_BENCH_WORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_RANKS = 64, ROOT = 0 };

typedef struct seat {
    int rank, size;
    bool crowded;   /* there are more ranks than cores */
    int64_t notice; /* on a network: every call starts at an instant so many ns ahead */
    size_t most_bytes;
    float *input, *output;
} seat;

typedef enum collective {
    BARRIER,
    ALLREDUCE,
    BROADCAST,
    REDUCE,
    ALLGATHER,
    REDUCE_SCATTER,
    ALLTOALL,
    GATHER,
    SCATTER,
    SCAN,
    EXSCAN,
    ALLGATHERV,
    REDUCE_SCATTERV,
    ALLTOALLV,
    GATHERV,
    SCATTERV,
    SENDRECV,
    ALLREDUCE_BF16, /* only allfold has it */
    COLLECTIVES
} collective;

/* Each library gets the tables in the type that it takes. */
typedef struct work {
    collective kind;
    size_t mean, count; /* of the blocks; of the message, or of this rank's block */
    size_t counts[MOST_RANKS], offsets[MOST_RANKS];
    int int_counts[MOST_RANKS], int_offsets[MOST_RANKS];
    int next, previous; /* ranks */
    bool one_way;       /* some rank can end before another has started */
} work;

/* `bytes` is of the larger buffer, but a block has at least one element. False for an unknown name.
 */
bool work_make(const seat *me, const char *name, size_t bytes, work *call);

/* Whole numbers, so sums are exact in any order; and other numbers for each stamp. */
void work_rewrite_input(const seat *me, const work *call, uint32_t stamp);
uint32_t work_count_wrong(const seat *me, const work *call, uint32_t stamp);

#endif
