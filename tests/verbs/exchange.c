/* An MPI program in which all ranks send at once, while a script may disturb the network. */
#include "tests/mpi/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* One size for each protocol: the eager-RDMA ring, a send, several sends, a get and stripes. */
static const int message_sizes[] = {24, 4 * KIB, 40 * KIB, 100 * KIB, 300 * KIB};

static void exchange_every_size(int round)
{
    for (size_t i = 0; i < countof(message_sizes); i++) {
        int size = message_sizes[i];
        char *send_buffer = allocate_buffer(size), *receive_buffer = allocate_buffer(size);

        fill_pattern(send_buffer, size, round * rank_count + rank);
        MPI_Sendrecv(send_buffer, size, MPI_BYTE, next_rank, 0, receive_buffer, size, MPI_BYTE,
                     previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(receive_buffer, size, round * rank_count + previous_rank);
        free(send_buffer);
        free(receive_buffer);
    }
}

static void test_few_rounds(void)
{
    for (int round = 0; round < 5; round++)
        exchange_every_size(round);
}

/* Prints a line after each round, until the file that TEST_STOP_FILE names exists. */
static void test_rounds_until_stopped(void)
{
    const char *stop_path = getenv("TEST_STOP_FILE");

    EXPECT(stop_path);
    for (int round = 0, must_stop = 0; !must_stop; round++) {
        exchange_every_size(round);
        must_stop = access(stop_path, F_OK) == 0;
        MPI_Bcast(&must_stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("round %d\n", round);
            fflush(stdout);
        }
    }
}

/* Sends only small messages until the file exists, so that the second rail has no connection. */
static void test_few_rounds_after_signal(void)
{
    const char *stop_path = getenv("TEST_STOP_FILE");

    EXPECT(stop_path);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("round 0\n");
    fflush(stdout);
    while (access(stop_path, F_OK) != 0)
        usleep(10'000);
    test_few_rounds();
}

const struct test_case test_cases[] = {TEST_CASE(few_rounds),
                                       EXPLICIT_TEST_CASE(rounds_until_stopped),
                                       EXPLICIT_TEST_CASE(few_rounds_after_signal),
                                       {}};
