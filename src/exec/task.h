/* A collective call whose arguments have been checked. */
#ifndef ALLFOLD_EXEC_TASK_H
#define ALLFOLD_EXEC_TASK_H

#include "base/util.h"
#include "plan/layout.h"
#include "plan/signature.h"
#include "reduce/reduce.h"
#include "select/select.h"

/* Of each rank's block, in elements. */
typedef struct block_table {
    const size_t *counts;  /* NULL unless the buffer has blocks whose counts vary */
    const size_t *offsets; /* NULL: they lie one after another */
} block_table;

/* A call may be several tasks under one signature, provided that every rank cuts it in the same
 * way. The collective and the root are the signature's. */
typedef struct task {
    signature signature;
    const void *send;
    void *recv;
    /* Of the message or of a block. Of the longest block where counts are shared, and where they
     * are private, of the buffer that has no table. */
    size_t count;
    int64_t timeout;
    allfold_dtype dtype;
    allfold_op op;
    recipe named;
    bool scaled;
    bool on_gpu;
    double scale;
    block_table tables[2]; /* of the input and the output */
} task;

/* Where nothing is reduced, it only tells the size of an element. */
static inline allfold_status task_find_reducer(const task *self, const collective_row *row,
                                               reducer *found) {
    if (row->reduces)
        return (UNLIKELY(self->scaled) ? reduce_find_scaled : reduce_find)(self->dtype, self->op,
                                                                           found);
    size_t bytes = allfold_dtype_size(self->dtype);
    if (UNLIKELY(bytes == 0))
        return error_set(ALLFOLD_ERR_ARGUMENT, "%d is not a data type", (int)self->dtype);
    *found = (reducer){.element_bytes = bytes, .partial_bytes = bytes, .group = 1};
    return ALLFOLD_OK;
}

/* Where counts vary: fills in the elements of each slot of a buffer, or of its one block. Returns
 * the longest, and puts the sum of all in `*total`. */
static inline size_t task_list_blocks(const task *self, allfold_buffer buffer, int rank, int size,
                                      extent *blocks, size_t *total) {
    const block_table *table = &self->tables[buffer];
    if (!table->counts) {
        bool shared = collective_rows[self->signature.collective].counts == COUNTS_SHARED;
        blocks[0] = (extent){0, shared ? self->tables[!buffer].counts[rank] : self->count};
        *total = blocks[0].count;
        return blocks[0].count;
    }
    size_t end = 0, longest = 0;
    for (int slot = 0; slot < size; slot++) {
        blocks[slot] = (extent){table->offsets ? table->offsets[slot] : end, table->counts[slot]};
        end += table->counts[slot];
        longest = MAX(longest, table->counts[slot]);
    }
    *total = end;
    return longest;
}

call_shape task_shape(const task *self, const reducer *found, bool reproducible);

/* Gives a task that will outlive its call a copy of its tables. Free `*kept`, which may be NULL,
 * once the task has ended. */
allfold_status task_keep_tables(task *self, int size, void **kept);

#endif
