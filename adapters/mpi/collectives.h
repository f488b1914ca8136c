/* The collectives that take counts. collectives.c includes this once for each width of count. */

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): MPIs differ in those. */

int NAME(MPI_Bcast)(void *data, COUNT count, MPI_Datatype type, int root, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_BROADCAST, EVEN(data, count, type), EVEN(data, count, type),
                          MPI_OP_NULL, root, comm);
    return code != PASSED ? code : NAME(PMPI_Bcast)(data, count, type, root, comm);
}

int NAME(MPI_Reduce)(const void *send, void *recv, COUNT count, MPI_Datatype type, MPI_Op op,
                     int root, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_REDUCE, EVEN(send, count, type), EVEN(recv, count, type), op,
                          root, comm);
    return code != PASSED ? code : NAME(PMPI_Reduce)(send, recv, count, type, op, root, comm);
}

int NAME(MPI_Allreduce)(const void *send, void *recv, COUNT count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm comm) {
    int code = call_serve(ALLFOLD_ALLREDUCE, EVEN(send, count, type), EVEN(recv, count, type), op,
                          0, comm);
    return code != PASSED ? code : NAME(PMPI_Allreduce)(send, recv, count, type, op, comm);
}

int NAME(MPI_Scan)(const void *send, void *recv, COUNT count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm comm) {
    int code =
        call_serve(ALLFOLD_SCAN, EVEN(send, count, type), EVEN(recv, count, type), op, 0, comm);
    return code != PASSED ? code : NAME(PMPI_Scan)(send, recv, count, type, op, comm);
}

int NAME(MPI_Exscan)(const void *send, void *recv, COUNT count, MPI_Datatype type, MPI_Op op,
                     MPI_Comm comm) {
    int code =
        call_serve(ALLFOLD_EXSCAN, EVEN(send, count, type), EVEN(recv, count, type), op, 0, comm);
    return code != PASSED ? code : NAME(PMPI_Exscan)(send, recv, count, type, op, comm);
}

int NAME(MPI_Reduce_scatter_block)(const void *send, void *recv, COUNT count, MPI_Datatype type,
                                   MPI_Op op, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_REDUCE_SCATTER, EVEN(send, count, type), EVEN(recv, count, type),
                          op, 0, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Reduce_scatter_block)(send, recv, count, type, op, comm);
}

int NAME(MPI_Reduce_scatter)(const void *send, void *recv, const COUNT counts[], MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_REDUCE_SCATTERV, VARIED(send, counts, NULL, type),
                          EVEN(recv, 0, type), op, 0, comm);
    return code != PASSED ? code : NAME(PMPI_Reduce_scatter)(send, recv, counts, type, op, comm);
}

int NAME(MPI_Gather)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                     COUNT recv_count, MPI_Datatype recv_type, int root, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_GATHER, EVEN(send, send_count, send_type),
                          EVEN(recv, recv_count, recv_type), MPI_OP_NULL, root, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Gather)(send, send_count, send_type, recv, recv_count,
                                              recv_type, root, comm);
}

int NAME(MPI_Gatherv)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                      const COUNT recv_counts[], const PLACE recv_places[], MPI_Datatype recv_type,
                      int root, MPI_Comm comm) {
    int code =
        call_serve(ALLFOLD_GATHERV, EVEN(send, send_count, send_type),
                   VARIED(recv, recv_counts, recv_places, recv_type), MPI_OP_NULL, root, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Gatherv)(send, send_count, send_type, recv, recv_counts,
                                               recv_places, recv_type, root, comm);
}

int NAME(MPI_Scatter)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                      COUNT recv_count, MPI_Datatype recv_type, int root, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_SCATTER, EVEN(send, send_count, send_type),
                          EVEN(recv, recv_count, recv_type), MPI_OP_NULL, root, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Scatter)(send, send_count, send_type, recv, recv_count,
                                               recv_type, root, comm);
}

int NAME(MPI_Scatterv)(const void *send, const COUNT send_counts[], const PLACE send_places[],
                       MPI_Datatype send_type, void *recv, COUNT recv_count, MPI_Datatype recv_type,
                       int root, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_SCATTERV, VARIED(send, send_counts, send_places, send_type),
                          EVEN(recv, recv_count, recv_type), MPI_OP_NULL, root, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Scatterv)(send, send_counts, send_places, send_type, recv,
                                                recv_count, recv_type, root, comm);
}

int NAME(MPI_Allgather)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                        COUNT recv_count, MPI_Datatype recv_type, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_ALLGATHER, EVEN(send, send_count, send_type),
                          EVEN(recv, recv_count, recv_type), MPI_OP_NULL, 0, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Allgather)(send, send_count, send_type, recv, recv_count,
                                                 recv_type, comm);
}

int NAME(MPI_Allgatherv)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                         const COUNT recv_counts[], const PLACE recv_places[],
                         MPI_Datatype recv_type, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_ALLGATHERV, EVEN(send, send_count, send_type),
                          VARIED(recv, recv_counts, recv_places, recv_type), MPI_OP_NULL, 0, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Allgatherv)(send, send_count, send_type, recv, recv_counts,
                                                  recv_places, recv_type, comm);
}

int NAME(MPI_Alltoall)(const void *send, COUNT send_count, MPI_Datatype send_type, void *recv,
                       COUNT recv_count, MPI_Datatype recv_type, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_ALLTOALL, EVEN(send, send_count, send_type),
                          EVEN(recv, recv_count, recv_type), MPI_OP_NULL, 0, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Alltoall)(send, send_count, send_type, recv, recv_count,
                                                recv_type, comm);
}

int NAME(MPI_Alltoallv)(const void *send, const COUNT send_counts[], const PLACE send_places[],
                        MPI_Datatype send_type, void *recv, const COUNT recv_counts[],
                        const PLACE recv_places[], MPI_Datatype recv_type, MPI_Comm comm) {
    int code = call_serve(ALLFOLD_ALLTOALLV, VARIED(send, send_counts, send_places, send_type),
                          VARIED(recv, recv_counts, recv_places, recv_type), MPI_OP_NULL, 0, comm);
    return code != PASSED ? code
                          : NAME(PMPI_Alltoallv)(send, send_counts, send_places, send_type, recv,
                                                 recv_counts, recv_places, recv_type, comm);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
