/* Data types, operations, and the kernels that combine k sources into m destinations. */
#ifndef ALLFOLD_REDUCE_REDUCE_H
#define ALLFOLD_REDUCE_REDUCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "allfold.h"
#include "reduce/dtypes.h"

enum { OP_COUNT = ALLFOLD_MAXLOC + 1 };

typedef struct user_op user_op;

/* What some kernels need besides, for the length of a call. */
typedef struct reduce_context {
    const user_op *user;
    allfold_dtype dtype;
    allfold_op op;
    double scale;
} reduce_context;

/* One pass over the data. Sources are combined in the canonical tree over their positions: a range
 * of n > 1 splits after the largest power of two below n. Pointers have any alignment. A
 * destination may be the very same memory as a source whose elements have the same size. None is
 * filled from another: a slot may be freed under a rank that has been evicted. */
typedef struct reduce_args {
    const void *const *sources;
    void *const *destinations;
    const bool *partial;   /* for each source: it has the accumulator's type, not the data type */
    size_t count;          /* elements */
    int source_count;      /* 1 or more, with no upper limit */
    int destination_count; /* 1 or more */
    int ranks;             /* what avg divides a final result by */
    bool final;            /* destinations get the data type; otherwise the accumulator's type */
    /* The first so many destinations will not be read soon, and may bypass the cache. All stores
     * are ordered before any later release store when the kernel returns. */
    int streamed;
    const reduce_context *context;
    /* Only for a kernel that has passed reduce_allow_rounded. */
    const bool *rounded; /* NULL, or for each source: it is a partial value in the data type */
    bool rounds;         /* the result, though `final`, is one too */
} reduce_args;

typedef void (*reduce_kernel)(const reduce_args *args);

typedef struct reducer {
    reduce_kernel kernel;
    size_t element_bytes;
    size_t partial_bytes; /* of the accumulator's type */
    const user_op *user;  /* NULL for a built-in operation */
    size_t group;         /* counts are multiples of this */
    uint32_t digest;      /* stands for a user's operation on every rank; otherwise 0 */
    bool ordered;         /* the operation does not commute */
} reducer;

/* The fastest kernel that this processor runs. An unknown value, or a pair that makes no sense, is
 * ALLFOLD_ERR_ARGUMENT with the operations that the type does take. */
allfold_status reduce_find(allfold_dtype dtype, allfold_op op, reducer *found);

/* The same, with a kernel that multiplies each source that is not partial by the context's scale.
 */
allfold_status reduce_find_scaled(allfold_dtype dtype, allfold_op op, reducer *found);

/* Whether partial values are wider than the type, and may yet be rounded to it on their way. */
bool reduce_may_round(allfold_dtype dtype, allfold_op op);

/* What a partial value is divided by while it is rounded. */
int reduce_rounded_divisor(allfold_dtype dtype, allfold_op op, int ranks);

/* Makes what reduce_find has found take and make rounded values. Returns whether it then needs a
 * context.
 */
bool reduce_allow_rounded(allfold_op op, reducer *found);

/* A kernel that copies `count` bytes of its one source to every destination, none of which overlaps
 * it. It honours `streamed`. */
reduce_kernel reduce_find_copy(void);

#endif
