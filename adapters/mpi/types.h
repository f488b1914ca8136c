/* MPI's data types and operations, as allfold needs to know them. */
#ifndef ALLFOLD_MPI_TYPES_H
#define ALLFOLD_MPI_TYPES_H

#include "base.h"

enum { TYPE_BITS = 9, OPERATIONS = 12, NO_OPERATION = -1 };

typedef struct layout {
    size_t size; /* of an element's data */
    MPI_Aint extent;
    bool is_dense; /* an array of them is its own packed form */
} layout;

typedef struct known_type {
    MPI_Datatype handle;
    bool is_taken;
    layout layout;
    allfold_dtype dtype;
    size_t unit_bytes;   /* of `dtype` */
    size_t units;        /* elements of `dtype` in one of this type */
    int ops[OPERATIONS]; /* an allfold_op for each of types_operations, or NO_OPERATION */
} known_type;

/* The predefined types, hashed by handle. It does not change once types_start has returned. */
extern HIDDEN known_type types_known[1 << TYPE_BITS];
extern HIDDEN MPI_Op types_operations[OPERATIONS];

HIDDEN allfold_status types_start(void);
HIDDEN void types_finish(void);

/* The type's row, or else the free one where it would go. */
ALWAYS_INLINE known_type *types_find(MPI_Datatype type) {
    size_t at = HASH_HANDLE(type, TYPE_BITS);
    while (UNLIKELY(types_known[at].handle != type && types_known[at].is_taken))
        at = (at + 1) % COUNT_OF(types_known);
    return &types_known[at];
}

ALWAYS_INLINE int types_find_operation(const known_type *type, MPI_Op op) {
    for (int i = 0; type->is_taken && i < OPERATIONS; i++)
        if (types_operations[i] == op)
            return type->ops[i];
    return NO_OPERATION;
}

#endif
