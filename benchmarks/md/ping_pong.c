/* One-way times between two ranks, as CSV: for each size, the least of a few batches. */
#include <mpi.h>
#include <stdio.h>

enum { LARGEST = 1 << 22, BATCHES = 5, TRIPS = 40 };
static char buffer[LARGEST];

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) puts("size,time");
    for (int size = 1; size <= LARGEST; size *= 2) {
        double least = 1e9;
        for (int batch = 0; batch < BATCHES; batch++) {
            double start = MPI_Wtime();
            for (int turn = 0; turn < 2 * TRIPS; turn++) {
                if (turn % 2 == rank) MPI_Send(buffer, size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD);
                else MPI_Recv(buffer, size, MPI_CHAR, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            }
            double time = (MPI_Wtime() - start) / (2 * TRIPS);
            if (time < least) least = time;
        }
        if (rank == 0) printf("%d,%g\n", size, least);
    }
    return MPI_Finalize();
}
