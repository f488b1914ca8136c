/* A communicator: one rank's settings, its place in a job, and its executors. */
#ifndef ALLFOLD_COMM_COMM_H
#define ALLFOLD_COMM_COMM_H

#include "exec/engine.h"
#include "exec/gpu/gpu.h"
#include "net/descriptor.h"

/* What a communicator shares with its parts. */
typedef struct comm_basis {
    atomic_int references;
    logger log;
    rules rules;
    settings settings;
} comm_basis;

typedef struct list_count list_count;

struct allfold_comm {
    engine *engine;
    watch_history *history;
    int64_t timeout;
    allfold_memory memory;
    unsigned generation; /* of the process that made it */
    int rank;
    int size;
    gpu *gpu;
    job *job;
    watch *watch;
    comm_basis *basis;
    fabric *fabric;
    selector choices;
    uint64_t splits;
    list_count *_Atomic lists; /* that allfold_comm_create_from_ranks has been given */
    /* Requests outlive the communicator, and keep this much of it. */
    atomic_int references;
    atomic_int visitors; /* threads that are in an executor for a request */
    atomic_bool destroyed;
    failure last_word;
    bool has_spoiled_turn; /* of the gpu, when it was destroyed: see gpu_find_spoiled */
    uint32_t last_good_turn;
};

/* A communicator whose rank i is `ranks[i]` of `parent`: see job_derive. */
allfold_status comm_derive(allfold_comm *parent, const int *ranks, int count, uint64_t key,
                           bool sponsored, allfold_comm **part);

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
