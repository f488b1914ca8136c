/* allfold as a contender; on allfold_alloc buffers when COMPARE_SHARED is 1. If COMPARE_CHOICE
 * names a file, that gets the algorithm of the last call, which must be an all-reduce. With
 * COMPARE_OPTIMISE=1 it calls the optimiser once, at the start. */
#include <allfold.h>
#include <stdio.h>
#include <stdlib.h>

#include "contender.h"

static allfold_comm *comm;
static collective last_kind;
static size_t last_count;

static void check(allfold_status status) {
    if (status != ALLFOLD_OK)
        give_up(allfold_status_name(status), allfold_last_error());
}

bool contender_allocate(seat *me) {
    if (!number_from("COMPARE_SHARED", 0))
        return false;
    void *input = NULL, *output = NULL;
    check(allfold_alloc(me->most_bytes, ALLFOLD_HOST, &input));
    check(allfold_alloc(me->most_bytes, ALLFOLD_HOST, &output));
    me->input = input;
    me->output = output;
    return true;
}

void contender_start(const seat *me) {
    (void)me;
    check(allfold_comm_create(NULL, &comm));
    if (number_from("COMPARE_OPTIMISE", 0))
        check(allfold_comm_optimise(comm, NULL));
}

void contender_barrier(const seat *me) {
    (void)me;
    check(allfold_barrier(comm, NULL));
}

int64_t contender_latest(int64_t time) {
    check(allfold_allreduce(comm, &time, &time, 1, ALLFOLD_I64, ALLFOLD_MAX, NULL));
    return time;
}

static allfold_status pass_round(const seat *me, const work *call) {
    check(allfold_group_start());
    check(allfold_recv(comm, me->output, call->count, ALLFOLD_F32, call->previous, 0, NULL));
    check(allfold_send(comm, me->input, call->count, ALLFOLD_F32, call->next, 0, NULL));
    return allfold_group_end(NULL);
}

static allfold_status dispatch(const seat *me, const work *call) {
    const allfold_dtype type = ALLFOLD_F32;
    const size_t count = call->count, *counts = call->counts, *offsets = call->offsets;
    float *in = me->input, *out = me->output;
    switch (call->kind) {
    case BARRIER:
        return allfold_barrier(comm, NULL);
    case ALLREDUCE:
        return allfold_allreduce(comm, in, out, count, type, ALLFOLD_SUM, NULL);
    case ALLREDUCE_BF16:
        return allfold_allreduce(comm, in, out, 2 * count, ALLFOLD_BF16, ALLFOLD_SUM, NULL);
    case BROADCAST:
        return allfold_broadcast(comm, out, out, count, type, ROOT, NULL);
    case REDUCE:
        return allfold_reduce(comm, in, out, count, type, ALLFOLD_SUM, ROOT, NULL);
    case ALLGATHER:
        return allfold_allgather(comm, in, out, count, type, NULL);
    case REDUCE_SCATTER:
        return allfold_reduce_scatter(comm, in, out, count, type, ALLFOLD_SUM, NULL);
    case ALLTOALL:
        return allfold_alltoall(comm, in, out, count, type, NULL);
    case GATHER:
        return allfold_gather(comm, in, out, count, type, ROOT, NULL);
    case SCATTER:
        return allfold_scatter(comm, in, out, count, type, ROOT, NULL);
    case SCAN:
        return allfold_scan(comm, in, out, count, type, ALLFOLD_SUM, NULL);
    case EXSCAN:
        return allfold_exscan(comm, in, out, count, type, ALLFOLD_SUM, NULL);
    case ALLGATHERV:
        return allfold_allgatherv(comm, in, out, counts, offsets, type, NULL);
    case REDUCE_SCATTERV:
        return allfold_reduce_scatterv(comm, in, out, counts, NULL, type, ALLFOLD_SUM, NULL);
    case ALLTOALLV:
        return allfold_alltoallv(comm, in, counts, offsets, out, counts, offsets, type, NULL);
    case GATHERV:
        return allfold_gatherv(comm, in, count, out, counts, offsets, type, ROOT, NULL);
    case SCATTERV:
        return allfold_scatterv(comm, in, counts, offsets, out, count, type, ROOT, NULL);
    default:
        return pass_round(me, call);
    }
}

void contender_call(const seat *me, const work *call) {
    check(dispatch(me, call));
    last_kind = call->kind;
    last_count = call->count;
}

static void save_choice(const char *path) {
    bool narrow = last_kind == ALLREDUCE_BF16;
    allfold_choice chosen = ALLFOLD_CHOICE_INIT;
    check(allfold_comm_query(comm, ALLFOLD_ALLREDUCE, narrow ? 2 * last_count : last_count,
                             narrow ? ALLFOLD_BF16 : ALLFOLD_F32, ALLFOLD_SUM, 0, NULL, &chosen));
    FILE *file = fopen(path, "w");
    if (!file || fputs(chosen.algorithm, file) < 0 || fclose(file) != 0)
        give_up(path, "cannot be written");
}

void contender_finish(void) {
    const char *path = getenv("COMPARE_CHOICE");
    if (path && allfold_comm_rank(comm) == 0)
        save_choice(path);
    allfold_comm_destroy(comm);
}
