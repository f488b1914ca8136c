/* The one allfold job over MPI_COMM_WORLD, from which every communicator is derived. */
#ifndef ALLFOLD_MPI_JOB_H
#define ALLFOLD_MPI_JOB_H

#include "base.h"

typedef struct job_state {
    allfold_comm *comm; /* NULL while the layer serves nothing */
    MPI_Comm quiet;     /* the ranks of MPI_COMM_WORLD, for the layer's own messages */
    int rank;
    int type_key; /* of the attribute that says whether a derived type is dense */
} job_state;

enum { TAG_UNUSED, TAG_OUTCOME, TAG_COPY };

extern HIDDEN job_state job;

/* Keeps MPI's pending messages moving. */
extern HIDDEN const allfold_waiter job_waiter;

/* A collective call on MPI_COMM_WORLD. Afterwards all ranks have a job, or none has. */
HIDDEN void job_start(void);
HIDDEN void job_finish(void);

/* A collective call on `over`, whose rank i is `ranks[i]` of the job. NULL on all ranks or none. */
HIDDEN allfold_comm *job_derive(MPI_Comm over, const int *ranks, int count, int tag);

#endif
