/* One buffer of a call: as the program describes it, and as allfold is given it. */
#ifndef ALLFOLD_MPI_BUFFER_H
#define ALLFOLD_MPI_BUFFER_H

#include "types.h"

typedef struct buffer {
    char *address;
    MPI_Datatype type;
    MPI_Count count;                    /* of each block, where they do not vary */
    const void *counts, *displacements; /* of int, or if `is_wide` of MPI_Count and MPI_Aint */
    bool is_wide;
    int blocks; /* 0 if the rank has no such buffer, or it lies in the other */
    layout layout;

    /* allfold counts in elements of the call's dtype: `units` for each of `type`. */
    size_t units, unit_bytes;
    char *data;
    size_t length, total;      /* of this rank's block, and of all */
    size_t *lengths, *offsets; /* where blocks vary */
} buffer;

ALWAYS_INLINE MPI_Count buffer_count(const buffer *self, int block) {
    if (!self->counts)
        return self->count;
    return self->is_wide ? ((const MPI_Count *)self->counts)[block]
                         : ((const int *)self->counts)[block];
}

/* For a type that is not predefined. */
HIDDEN layout buffer_inspect(MPI_Datatype type, bool *is_valid);

/* Fills in `lengths`, `offsets` and `total`, and points `data` at the lowest block. False if a
 * count is negative. */
HIDDEN bool buffer_list_blocks(buffer *self);

/* Points `data` at host memory that holds the blocks one after another, for the caller to free. */
HIDDEN bool buffer_stage(buffer *self);

typedef enum direction { TO_STAGE, FROM_STAGE } direction;

/* Copies between the program's memory and `data`. FROM_STAGE spoils what `data` holds. */
HIDDEN bool buffer_copy(const buffer *self, direction way);

#endif
