/*
 * Preloaded into pincache-check, this makes rank 1's MPI calls fail in the way that the variable
 * TEST_FAULT names. It reaches the real calls through MPI's profiling interface.
 */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_fault(const char *name)
{
    const char *selected = getenv("TEST_FAULT");
    int rank;

    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank == 1 && selected && strcmp(selected, name) == 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers abbreviate. */
int MPI_Sendrecv(const void *source, int send_count, MPI_Datatype send_type, int destination_rank,
                 int send_tag, void *destination, int receive_count, MPI_Datatype receive_type,
                 int source_rank, int receive_tag, MPI_Comm communicator, MPI_Status *status)
{
    static void *previous_destination;
    char *bytes = destination;
    bool has_new_pages = receive_count == 256 << 10 && bytes && bytes == previous_destination &&
                         !*(long *)destination;

    while (receive_count == 4097 && is_fault("hang"))
        pause();
    if (receive_count == 4097 && is_fault("error"))
        receive_count--;

    int result =
        PMPI_Sendrecv(source, send_count, send_type, destination_rank, send_tag, destination,
                      receive_count, receive_type, source_rank, receive_tag, communicator, status);

    if (receive_count == 65'537 && is_fault("data"))
        bytes[65'536] ^= 1;
    if (receive_count == 100 && is_fault("overrun"))
        bytes[100] ^= 1;
    /* With a stale registration, the data goes to the old pages, and the new ones stay zero. */
    if (has_new_pages && is_fault("data"))
        memset(destination, 0, receive_count);
    previous_destination = destination;
    return result;
}

int MPI_Put(const void *source, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
            int target_count, MPI_Datatype target_type, MPI_Win window)
{
    if (count == 1000 && is_fault("data"))
        return MPI_SUCCESS;
    return PMPI_Put(source, count, type, rank, displacement, target_count, target_type, window);
}

int MPI_Accumulate(const void *source, int count, MPI_Datatype type, int rank,
                   MPI_Aint displacement, int target_count, MPI_Datatype target_type, MPI_Op op,
                   MPI_Win window)
{
    if (is_fault("data"))
        return MPI_SUCCESS;
    return PMPI_Accumulate(source, count, type, rank, displacement, target_count, target_type, op,
                           window);
}

int MPI_Send(const void *source, int count, MPI_Datatype type, int rank, int tag,
             MPI_Comm communicator)
{
    if (count == 1 << 20 && is_fault("slow"))
        usleep(300'000);
    return PMPI_Send(source, count, type, rank, tag, communicator);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
