/*
 * A plain MPI program, which contrib/quickstart runs. Two ranks pass one buffer back and forth and
 * check what arrives. Halfway, they free it and allocate another.
 *
 *     mpicc pingpong.c
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_SIZE = 200 * 1024, MESSAGE_COUNT = 2000 };

static void check_condition(int condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "pingpong: %s\n", message);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        exit(EXIT_FAILURE);
    }
}

static void exchange_messages(int rank, int first, int last)
{
    char *buffer = malloc(BUFFER_SIZE);

    check_condition(buffer != NULL, "out of memory");
    for (int i = first; i < last; i++) {
        if (i % 2 == rank) {
            memset(buffer, i, BUFFER_SIZE);
            MPI_Send(buffer, BUFFER_SIZE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, BUFFER_SIZE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check_condition(buffer[0] == (char)i && !memcmp(buffer, buffer + 1, BUFFER_SIZE - 1),
                            "wrong data");
        }
    }
    free(buffer);
}

int main(int argc, char **argv)
{
    int rank, rank_count;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    check_condition(rank_count == 2, "the job must have 2 ranks");

    exchange_messages(rank, 0, MESSAGE_COUNT / 2);
    exchange_messages(rank, MESSAGE_COUNT / 2, MESSAGE_COUNT);

    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d messages of %d KiB arrived intact\n", MESSAGE_COUNT, BUFFER_SIZE / 1024);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
