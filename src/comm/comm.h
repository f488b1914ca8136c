/* A communicator: one rank's settings, its place in a job, and its executors. */
#ifndef ALLFOLD_COMM_COMM_H
#define ALLFOLD_COMM_COMM_H

#include <pthread.h>

#include "control/status/tally.h"
#include "exec/engine.h"
#include "exec/gpu/gpu.h"
#include "net/descriptor.h"
#include "transport/agg/client.h"

/* What a communicator shares with its parts. */
typedef struct comm_basis {
    atomic_int references;
    logger log;
    rules rules;
    settings settings;
} comm_basis;

typedef struct growth growth;
typedef struct list_count list_count;

/* What requests keep of an epoch, since they outlive it. */
typedef struct comm_term {
    atomic_int references;
    atomic_int visitors; /* threads that are in an executor for a request */
    atomic_bool has_ended;
    failure last_word;
    bool has_spoiled_turn; /* of the gpu, at the end: see gpu_find_spoiled */
    uint32_t last_good_turn;
} comm_term;

struct allfold_comm {
    /* These belong to an epoch, and a heal replaces them. */
    engine *engine;
    watch_history *history;
    int64_t timeout;
    allfold_memory memory;
    int rank;
    int size;
    selector *choices;
    agg_client *aggregator; /* NULL unless the service applies */
    gpu *gpu;
    job *job;
    watch *watch;
    comm_basis *basis;
    fabric *fabric;
    uint64_t splits;
    list_count *_Atomic lists; /* that allfold_comm_create_from_ranks has been given */
    comm_term *term;
    /* From here on they stay with the handle. */
    unsigned generation;       /* of the process that made it */
    struct survival *survival; /* NULL unless ALLFOLD_ON_FAILURE=survive */
    atomic_int references;     /* requests outlive the communicator */
    pthread_rwlock_t guard;    /* of the fields above against a heal, for other threads */
    atomic_bool aborted;       /* since the last heal began */
    struct audience *audience; /* its subscribers */
    growth *growth;
    uint64_t epoch;
    int *old_ranks; /* the arrays of the last heal's report */
    tally tally;    /* the thread that issues calls writes it */
};

/* Stands for the rules, links and settings on which the ranks of a job must agree. */
allfold_status comm_hash_terms(const comm_basis *basis, uint64_t *hash);

/* A communicator of a new job that meets by `id`, with the settings and rules of `model`. */
allfold_status comm_start(const comm_basis *model, allfold_memory memory,
                          const allfold_unique_id *id, int rank, int size, allfold_comm **made);

/* A communicator whose rank i is `ranks[i]` of `parent`. It takes `membership`, derived alike. */
allfold_status comm_make_part(allfold_comm *parent, job *membership, const int *ranks, int count,
                              allfold_comm **part);

/* The same, with the job: see job_derive. */
allfold_status comm_derive(allfold_comm *parent, const int *ranks, int count, uint64_t key,
                           bool sponsored, allfold_comm **part);

/* Ends the epoch of `comm`, gives it that of `successor`, and frees the latter's handle. */
void comm_replace(allfold_comm *comm, allfold_comm *successor);

/* Clears `aborted`, also of an abort that has failed a call and has yet to return. */
void comm_forget_abort(allfold_comm *comm);

void comm_release_term(comm_term *term);

void comm_forget_lists(allfold_comm *comm);

void comm_release(allfold_comm *comm);

allfold_status comm_refuse(const allfold_comm *comm);

static inline allfold_status comm_check(const allfold_comm *comm) {
    return comm && comm->generation ==
                       atomic_load_explicit(&descriptor_generation, memory_order_relaxed)
               ? ALLFOLD_OK
               : comm_refuse(comm);
}

/* Checks a struct that starts with its own size. A newer caller's is longer, and may be taken as
 * long as it leaves zero what this library does not know. */
allfold_status comm_check_struct(const void *given, size_t known_bytes, const char *initialiser);

#endif
