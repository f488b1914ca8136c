/* A plain MPI program, for the commands of docs/from-mpi.md: it integrates 4 / (1 + x^2). */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank = 0, size = 0, steps = 100000;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Bcast(&steps, 1, MPI_INT, 0, MPI_COMM_WORLD);
    double area = 0;
    for (int step = rank; step < steps; step += size) {
        double x = (step + 0.5) / steps;
        area += 4 / (1 + x * x) / steps;
    }
    MPI_Allreduce(MPI_IN_PLACE, &area, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("pi is about %.8f\n", area);
    return MPI_Finalize();
}
