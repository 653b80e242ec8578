/* Preloaded, this makes a slower network: every send, and every allreduce, first waits DELAY_US microseconds. */
#include <mpi.h>
#include <stdlib.h>

static void wait_a_while(void) {
    static double delay = -1;
    if (delay < 0) delay = 1e-6 * atof(getenv("DELAY_US"));
    for (double until = PMPI_Wtime() + delay; PMPI_Wtime() < until;) {
    }
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm group) {
    wait_a_while();
    return PMPI_Send(data, count, type, to, tag, group);
}

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm group, MPI_Request *request) {
    wait_a_while();
    return PMPI_Isend(data, count, type, to, tag, group, request);
}

int MPI_Sendrecv(const void *out, int count_out, MPI_Datatype type_out, int to, int tag_out, void *in, int count_in,
                 MPI_Datatype type_in, int from, int tag_in, MPI_Comm group, MPI_Status *status) {
    wait_a_while();
    return PMPI_Sendrecv(out, count_out, type_out, to, tag_out, in, count_in, type_in, from, tag_in, group, status);
}

int MPI_Allreduce(const void *out, void *in, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm group) {
    wait_a_while();
    return PMPI_Allreduce(out, in, count, type, operation, group);
}
