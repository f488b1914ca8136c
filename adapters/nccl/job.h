/* Work that may wait for other ranks, each on a thread of its own. So one thread can start several
 * ranks, a non-blocking call can return, and an abort need not wait for ranks that never come.
 * Jobs that share a communicator run in the order of their starts. */
#ifndef ALLFOLD_NCCL_JOB_H
#define ALLFOLD_NCCL_JOB_H

#include "comm.h"

typedef struct job job;

/* The first member of a struct that holds the arguments. */
struct job {
    ncclResult_t (*run)(job *self);
    ncclComm_t *comms; /* `pair`, or memory that lies behind the struct */
    int comm_count;
    ncclComm_t pair[2];
    ncclComm_t child; /* which it makes, and its failure breaks; among `comms` */
    bool is_awaited;
    bool is_ending;    /* so it runs even if its group has failed */
    bool is_impatient; /* unless it ends at once, its first communicator is aborted */

    failure outcome;
    bool is_done, is_watched;
    job *next_in_batch, *next_running;
};

/* A zeroed struct of `bytes` for a job on `comm`, awaited if that is blocking. NULL without memory.
 */
void *job_new(size_t bytes, ncclResult_t (*run)(job *self), ncclComm_t comm);

/* Starts a chain of jobs, takes them over, and waits for those that are awaited. It gives the first
 * failure among those, or else ncclInProgress if there are others. */
ncclResult_t jobs_run(job *first);

/* Frees a chain without running it. Communicators that it was to make get `cause`. */
void jobs_drop(job *first, const failure *cause);

#endif
