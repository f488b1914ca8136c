/* An MPI library as a contender. MPI's default handler ends the job on an error. */
#include <mpi.h>

#include "contender.h"

bool contender_allocate(seat *me) {
    (void)me;
    return false;
}

void contender_start(const seat *me) {
    int rank = -1, size = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank != me->rank || size != me->size)
        give_up("MPI", "the launcher and the library disagree about the ranks");
}

void contender_barrier(const seat *me) {
    (void)me;
    MPI_Barrier(MPI_COMM_WORLD);
}

int64_t contender_latest(int64_t time) {
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return time;
}

static int dispatch(const seat *me, const work *call) {
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Datatype type = MPI_FLOAT;
    const int count = (int)call->count, *counts = call->int_counts, *offsets = call->int_offsets;
    float *in = me->input, *out = me->output;
    switch (call->kind) {
    case BARRIER:
        return MPI_Barrier(comm);
    case ALLREDUCE:
        return MPI_Allreduce(in, out, count, type, MPI_SUM, comm);
    case BROADCAST:
        return MPI_Bcast(out, count, type, ROOT, comm);
    case REDUCE:
        return MPI_Reduce(in, out, count, type, MPI_SUM, ROOT, comm);
    case ALLGATHER:
        return MPI_Allgather(in, count, type, out, count, type, comm);
    case REDUCE_SCATTER:
        return MPI_Reduce_scatter_block(in, out, count, type, MPI_SUM, comm);
    case ALLTOALL:
        return MPI_Alltoall(in, count, type, out, count, type, comm);
    case GATHER:
        return MPI_Gather(in, count, type, out, count, type, ROOT, comm);
    case SCATTER:
        return MPI_Scatter(in, count, type, out, count, type, ROOT, comm);
    case SCAN:
        return MPI_Scan(in, out, count, type, MPI_SUM, comm);
    case EXSCAN:
        return MPI_Exscan(in, out, count, type, MPI_SUM, comm);
    case ALLGATHERV:
        return MPI_Allgatherv(in, count, type, out, counts, offsets, type, comm);
    case REDUCE_SCATTERV:
        return MPI_Reduce_scatter(in, out, counts, type, MPI_SUM, comm);
    case ALLTOALLV:
        return MPI_Alltoallv(in, counts, offsets, type, out, counts, offsets, type, comm);
    case GATHERV:
        return MPI_Gatherv(in, count, type, out, counts, offsets, type, ROOT, comm);
    case SCATTERV:
        return MPI_Scatterv(in, counts, offsets, type, out, count, type, ROOT, comm);
    default:
        return MPI_Sendrecv(in, count, type, call->next, 0, out, count, type, call->previous, 0,
                            comm, MPI_STATUS_IGNORE);
    }
}

void contender_call(const seat *me, const work *call) {
    dispatch(me, call);
}

void contender_finish(void) {
    MPI_Finalize();
}
