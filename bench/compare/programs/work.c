/* The calls that are compared: their blocks, their inputs and their right results. */
#include "work.h"

#include <string.h>

enum {
    SENDS_BLOCKS = 1,
    GETS_BLOCKS = 2,
    FROM_ROOT = 4,
    TO_ROOT = 8,
    SUMS = 16,
    VARIES = 32,
    SKEWED = 64
};
enum { VALUES = 1024 };

static const struct {
    const char *name;
    unsigned traits;
} kinds[COLLECTIVES] = {
    [BARRIER] = {"barrier", 0},
    [ALLREDUCE] = {"allreduce", SUMS},
    [BROADCAST] = {"broadcast", FROM_ROOT},
    [REDUCE] = {"reduce", SUMS | TO_ROOT},
    [ALLGATHER] = {"allgather", GETS_BLOCKS},
    [REDUCE_SCATTER] = {"reduce_scatter", SUMS | SENDS_BLOCKS},
    [ALLTOALL] = {"alltoall", SENDS_BLOCKS | GETS_BLOCKS},
    [GATHER] = {"gather", GETS_BLOCKS | TO_ROOT},
    [SCATTER] = {"scatter", SENDS_BLOCKS | FROM_ROOT},
    [SCAN] = {"scan", SUMS | SKEWED},
    [EXSCAN] = {"exscan", SUMS | SKEWED},
    [ALLGATHERV] = {"allgatherv", VARIES | GETS_BLOCKS},
    [REDUCE_SCATTERV] = {"reduce_scatterv", VARIES | SUMS | SENDS_BLOCKS},
    [ALLTOALLV] = {"alltoallv", VARIES | SENDS_BLOCKS | GETS_BLOCKS},
    [GATHERV] = {"gatherv", VARIES | GETS_BLOCKS | TO_ROOT},
    [SCATTERV] = {"scatterv", VARIES | SENDS_BLOCKS | FROM_ROOT},
    [SENDRECV] = {"sendrecv", SKEWED},
    [ALLREDUCE_BF16] = {"allreduce_bf16", SUMS},
};

static bool has(const work *call, unsigned traits) {
    return kinds[call->kind].traits & traits;
}

/* Variable counts are a half and three halves of the mean in turn, as in allfold bench. */
static size_t block_count(const seat *me, const work *call, int rank, int block) {
    int turn = (block + (call->kind == ALLTOALLV ? rank : 0)) % me->size;
    if (!has(call, VARIES) || (turn ^ 1) == me->size)
        return call->mean;
    return turn % 2 ? call->mean + call->mean / 2 : call->mean - call->mean / 2;
}

static size_t block_offset(const seat *me, const work *call, int rank, int block) {
    size_t offset = 0;
    for (int before = 0; before < block; before++)
        offset += block_count(me, call, rank, before);
    return offset;
}

bool work_make(const seat *me, const char *name, size_t bytes, work *call) {
    *call =
        (work){.next = (me->rank + 1) % me->size, .previous = (me->rank + me->size - 1) % me->size};
    while (strcmp(kinds[call->kind].name, name) != 0)
        if (++call->kind == COLLECTIVES)
            return false;
    call->one_way = has(call, FROM_ROOT | TO_ROOT | SKEWED);
    call->mean = bytes / sizeof(float) / (has(call, SENDS_BLOCKS | GETS_BLOCKS) ? me->size : 1);
    call->mean += call->mean == 0 && bytes > 0;
    for (int block = 0; block < me->size; block++) {
        call->counts[block] = block_count(me, call, me->rank, block);
        call->offsets[block] = block_offset(me, call, me->rank, block);
        call->int_counts[block] = (int)call->counts[block];
        call->int_offsets[block] = (int)call->offsets[block];
    }
    call->count = call->counts[me->rank];
    return true;
}

/* Rank r adds r * VALUES to it. */
static int32_t base_value(uint32_t position, uint32_t stamp) {
    return (int32_t)(((position ^ position >> 10 ^ position >> 20) + stamp) % VALUES);
}

/* The sum over so many ranks, from `first` on, as bf16. That is exact for up to 18 ranks, and
 * for 32 if hosts of 4 combine first, since their sums are even. */
static uint16_t narrow_value(uint32_t position, uint32_t stamp, int first, int ranks) {
    union {
        float value;
        uint32_t bits;
    } sum = {(float)(base_value(position, stamp) % 8 * ranks)};
    for (int rank = first; rank < first + ranks; rank++)
        sum.value += (float)(rank % 8);
    return sum.bits >> 16;
}

void work_rewrite_input(const seat *me, const work *call, uint32_t stamp) {
    if (call->kind == ALLREDUCE_BF16) {
        for (uint32_t i = 0; i < 2 * call->count; i++)
            ((uint16_t *)me->input)[i] = narrow_value(i, stamp, me->rank, 1);
        return;
    }
    if (has(call, FROM_ROOT) && me->rank != ROOT)
        return;
    float *input = call->kind == BROADCAST ? me->output : me->input;
    uint32_t count = has(call, SENDS_BLOCKS) ? call->mean * me->size : call->count;
    for (uint32_t i = 0; i < count; i++)
        input[i] = (float)(base_value(i, stamp) + me->rank * VALUES);
}

/* A block of the output is the sum of so many ranks' inputs, from rank `*first` on. */
static int find_sources(const seat *me, const work *call, int block, int *first) {
    *first = has(call, SUMS)          ? 0
             : has(call, FROM_ROOT)   ? ROOT
             : call->kind == SENDRECV ? call->previous
                                      : block;
    if (has(call, TO_ROOT) && me->rank != ROOT)
        return 0;
    if (call->kind == SCAN || call->kind == EXSCAN)
        return me->rank + (call->kind == SCAN);
    return has(call, SUMS) ? me->size : 1;
}

uint32_t work_count_wrong(const seat *me, const work *call, uint32_t stamp) {
    uint32_t wrong = 0;
    if (call->kind == ALLREDUCE_BF16) {
        uint16_t sums[8];
        for (uint32_t base = 0; base < 8; base++)
            sums[base] = narrow_value(base, 0, 0, me->size);
        for (uint32_t i = 0; i < 2 * call->count; i++)
            wrong += ((uint16_t *)me->output)[i] != sums[base_value(i, stamp) % 8];
        return wrong;
    }
    for (int block = 0; block < (has(call, GETS_BLOCKS) ? me->size : 1); block++) {
        int first = 0, ranks = find_sources(me, call, block, &first);
        int32_t of_ranks = (first * ranks + ranks * (ranks - 1) / 2) * VALUES;
        uint32_t from = has(call, SENDS_BLOCKS) ? block_offset(me, call, first, me->rank) : 0;
        uint32_t count = has(call, GETS_BLOCKS) ? call->counts[block] : call->count;
        const float *output = me->output + call->offsets[block];
        for (uint32_t i = 0; i < (ranks > 0 ? count : 0); i++)
            wrong += output[i] != (float)(base_value(from + i, stamp) * ranks + of_ranks);
    }
    return wrong;
}
