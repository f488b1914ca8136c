/* What an ncclComm_t points to. It is never freed, so that a thread which races with an abort, or
 * a call on a destroyed communicator, gets an error. */
#ifndef ALLFOLD_NCCL_COMM_H
#define ALLFOLD_NCCL_COMM_H

#include <pthread.h>
#include <stdatomic.h>

#include "multiplier.h"
#include "settings.h"

typedef struct premul premul;

/* Memory that a communicator lets go of when it is destroyed. */
typedef struct holding {
    void *buffer;
    bool is_own; /* allocated here, and not registered by the program */
    struct holding *next;
} holding;

struct ncclComm {
    uint64_t magic;
    options options;
    int device;
    cuda_context context;
    const multiplier *kernel;

    /* A caller counts itself and then looks at the others; a job is counted, and then waits for the
     * callers. So only one thread at a time issues calls on `inner`. */
    atomic_int callers, jobs;
    atomic_bool is_closed;  /* by a destroy or an abort */
    atomic_bool is_stopped; /* by a revoke, or a shrink that aborts */

    /* Written under comm_lock; callers and jobs read them without. */
    allfold_comm *inner; /* NULL until the ranks have met, and once it is destroyed */
    bool was_made;
    int background_jobs; /* those that nobody waits for */
    int rank, size;
    failure *broken; /* of a job that nobody waited for, or that was to make this communicator */
    holding *holdings;

    /* These belong to the thread that issues calls. */
    bool *has_met; /* by peer: messages no longer wait for it on the host */
    premul *premuls;
    int premul_count;
    cudaStream_t hub; /* of a group's first collective */
    bool has_hub;

    ncclComm_t older;
};

extern pthread_mutex_t comm_lock;

enum { CURRENT_DEVICE = -1 };

ncclResult_t comm_new(int device, options chosen, ncclComm_t *made);
ncclResult_t comm_new_beside(ncclComm_t parent, options chosen, ncclComm_t *made);

/* Takes `inner` over, also when it fails. */
ncclResult_t comm_adopt(ncclComm_t comm, allfold_comm *inner);

/* Destroys the inner communicator, and gives back all that is held. */
void comm_empty(ncclComm_t comm);

bool comm_is_handle(ncclComm_t comm);

/* That it is a communicator, and not closed. */
ncclResult_t comm_check(ncclComm_t comm, const char *function);

/* Counts the thread as a caller, if the communicator is ready for calls. */
ncclResult_t comm_enter(ncclComm_t comm, const char *function);

static inline void comm_leave(ncclComm_t comm) {
    comm->callers--;
}

/* Gives the communicator a buffer of allfold_alloc, or one that is registered. */
ncclResult_t comm_hold(ncclComm_t comm, void *buffer, bool is_own, holding **made);

#endif
