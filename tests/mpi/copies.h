/* One call that copies, made through the layer or by the library itself. */
#ifndef ALLFOLD_TESTS_MPI_COPIES_H
#define ALLFOLD_TESTS_MPI_COPIES_H

#include "program.h"

typedef enum copy_kind {
    BCAST,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    COPY_KINDS
} copy_kind;

typedef struct side {
    void *address;
    MPI_Datatype type;
    int count; /* of the one block, or of each */
    int counts[MOST_RANKS], places[MOST_RANKS];
} side;

void copy_call(bool is_own, copy_kind kind, const side *in, const side *out, int root);

#endif
