/* Times collectives in turn through allfold's C call, the MPI layer and the MPI's own code. */
#include <allfold.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a communicator's memory happens to lie moves its times by several percent, so each side
 * has many. */
enum { COMMS = 8, ROUNDS = 8 * COMMS, LARGEST = 16 << 20 };

typedef enum way { DIRECT, LAYER, OWN, WAYS } way;

static allfold_comm *direct[COMMS];
static MPI_Comm copies[COMMS];
static int rank, size;
static float *input, *output;

static void check(int holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

static int call_directly(allfold_collective which, allfold_comm *comm, int count) {
    if (which == ALLFOLD_ALLREDUCE)
        return allfold_allreduce(comm, input, output, count, ALLFOLD_F32, ALLFOLD_SUM, NULL);
    return (which == ALLFOLD_ALLGATHER ? allfold_allgather : allfold_alltoall)(
        comm, input, output, count, ALLFOLD_F32, NULL);
}

static int call_mpi(allfold_collective which, way by, MPI_Comm comm, int count) {
    if (which == ALLFOLD_ALLREDUCE)
        return (by == OWN ? PMPI_Allreduce : MPI_Allreduce)(input, output, count, MPI_FLOAT,
                                                            MPI_SUM, comm);
    if (which == ALLFOLD_ALLGATHER)
        return (by == OWN ? PMPI_Allgather : MPI_Allgather)(input, count, MPI_FLOAT, output, count,
                                                            MPI_FLOAT, comm);
    return (by == OWN ? PMPI_Alltoall : MPI_Alltoall)(input, count, MPI_FLOAT, output, count,
                                                      MPI_FLOAT, comm);
}

/* Seconds a call. The first few are not timed, and bring the ranks together. */
static double time_calls(allfold_collective which, way by, int comm, int count) {
    int calls = 1 + (1 << 16) / (count + 128),
        all = which == ALLFOLD_ALLREDUCE ? count : count * size;
    double start = 0;
    memset(output, 0, all * sizeof *output);
    for (int i = -1 - calls / 8; i < calls; i++) {
        if (i == 0)
            start = MPI_Wtime();
        int status = by == DIRECT ? call_directly(which, direct[comm], count)
                                  : call_mpi(which, by, copies[comm], count);
        check(status == 0, "a call failed");
    }
    double seconds = (MPI_Wtime() - start) / calls;
    for (int i = 0; i < all; i += 1 + i / 64) {
        int expected = which == ALLFOLD_ALLREDUCE ? size * (size + 1) / 2 : i / count + 1;
        check(output[i] == (float)expected, "a result is wrong");
    }
    return seconds;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void measure(allfold_collective which, int bytes) {
    double times[WAYS][ROUNDS], median[WAYS];
    int rounds = bytes < LARGEST ? ROUNDS : ROUNDS / 2;
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < WAYS; turn++) {
            way by = (round + turn) % WAYS;
            times[by][round] = time_calls(which, by, round % COMMS, bytes / (int)sizeof(float));
        }
    }
    for (way by = 0; by < WAYS; by++) {
        qsort(times[by], rounds, sizeof(double), ascending);
        median[by] = times[by][rounds / 2] * 1e6;
    }
    if (rank == 0)
        printf("%-10s %9d %10.3f %10.3f %8.2f %7s %10.3f %9.2f\n", allfold_collective_name(which),
               bytes, median[DIRECT], median[LAYER], median[LAYER] / median[DIRECT],
               bytes >= 1024 ? "1.10" : "", median[OWN], median[OWN] / median[LAYER]);
}

static void create_comms(void) {
    allfold_unique_id id = {{0}};
    check(rank != 0 || allfold_unique_id_create(&id) == ALLFOLD_OK, allfold_last_error());
    PMPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    allfold_config config = ALLFOLD_CONFIG_INIT;
    config.rank = rank;
    config.size = size;
    config.unique_id = &id;
    check(allfold_comm_create(&config, &direct[0]) == ALLFOLD_OK, allfold_last_error());
    for (int i = 0; i < COMMS; i++) {
        check(i == 0 || allfold_comm_dup(direct[0], &direct[i]) == ALLFOLD_OK,
              allfold_last_error());
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    create_comms();
    input = aligned_alloc(4096, LARGEST);
    output = aligned_alloc(4096, LARGEST);
    check(input && output && size <= 256, "too little memory, or too many ranks");
    for (size_t i = 0; i < LARGEST / sizeof *input; i++)
        input[i] = (float)rank + 1;
    if (rank == 0)
        puts("call           bytes     C call      layer  layer/C  target  MPI's own own/layer");
    const int sizes[] = {8, 1 << 10, 64 << 10, 1 << 20, LARGEST};
    for (int i = 0; i < 5; i++)
        measure(ALLFOLD_ALLREDUCE, sizes[i]);
    for (int i = 1; i < 3; i++) {
        measure(ALLFOLD_ALLGATHER, sizes[i]);
        measure(ALLFOLD_ALLTOALL, sizes[i]);
    }
    for (int i = 0; i < COMMS; i++)
        allfold_comm_destroy(direct[i]);
    return MPI_Finalize();
}
