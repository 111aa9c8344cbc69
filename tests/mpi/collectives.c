/* Collective operations, which make many pairs of ranks connect at the same time. */
#include "tests/mpi/harness.h"

#include <stdlib.h>

/* Uses point-to-point calls, so that every pair connects whatever the collective algorithm. */
static void test_all_pairs(void)
{
    MPI_Request *requests = allocate_buffer(2 * sizeof(MPI_Request) * rank_count);

    for (size_t size = 8; size <= (use_small_sizes ? 128 * KIB : 512 * KIB);
         size *= use_small_sizes ? 128 : 16) {
        char *send_buffer = allocate_buffer(size * rank_count),
             *receive_buffer = allocate_buffer(size * rank_count);

        for (int peer = 0; peer < rank_count; peer++) {
            fill_pattern(send_buffer + peer * size, size, rank * rank_count + peer);
            MPI_Irecv(receive_buffer + peer * size, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                      &requests[peer]);
            MPI_Isend(send_buffer + peer * size, (int)size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                      &requests[rank_count + peer]);
        }
        MPI_Waitall(2 * rank_count, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < rank_count; peer++)
            verify_pattern(receive_buffer + peer * size, size, peer * rank_count + rank);
        free(send_buffer);
        free(receive_buffer);
    }
    free(requests);
}

static void test_data_movement(void)
{
    for (size_t size = 3; size < 200 * KIB; size *= 40) {
        char *send_buffer = allocate_buffer(size * rank_count),
             *receive_buffer = allocate_buffer(size * rank_count);
        int count = (int)size, root = rank_count - 1;

        for (int peer = 0; peer < rank_count; peer++)
            fill_pattern(send_buffer + peer * size, size, rank * rank_count + peer);
        MPI_Alltoall(send_buffer, count, MPI_BYTE, receive_buffer, count, MPI_BYTE, MPI_COMM_WORLD);
        for (int peer = 0; peer < rank_count; peer++)
            verify_pattern(receive_buffer + peer * size, size, peer * rank_count + rank);

        MPI_Allgather(send_buffer, count, MPI_BYTE, receive_buffer, count, MPI_BYTE,
                      MPI_COMM_WORLD);
        for (int peer = 0; peer < rank_count; peer++)
            verify_pattern(receive_buffer + peer * size, size, peer * rank_count);

        MPI_Scatter(send_buffer, count, MPI_BYTE, receive_buffer, count, MPI_BYTE, root,
                    MPI_COMM_WORLD);
        verify_pattern(receive_buffer, size, root * rank_count + rank);

        MPI_Bcast(send_buffer, count, MPI_BYTE, root, MPI_COMM_WORLD);
        verify_pattern(send_buffer, size, root * rank_count);
        free(send_buffer);
        free(receive_buffer);
    }
}

/* Open MPI allocates and frees temporary buffers for these, at the same addresses each time. */
static void test_reductions(void)
{
    for (int count = 1; count <= (use_small_sizes ? 50000 : 500000); count *= 26) {
        long *input = allocate_buffer(count * sizeof(long)),
             *sums = allocate_buffer(count * sizeof(long));
        long *prefix_sums = allocate_buffer(count * sizeof(long));
        MPI_Request scan_request;

        for (long round = 0; round < 3; round++) {
            for (long i = 0; i < count; i++)
                input[i] = (i + round) * (rank + 1);
            MPI_Iscan(input, prefix_sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD, &scan_request);
            MPI_Allreduce(input, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
            MPI_Wait(&scan_request, MPI_STATUS_IGNORE);
            for (long i = 0; i < count; i++) {
                EXPECT(sums[i] == (i + round) * rank_count * (rank_count + 1) / 2);
                EXPECT(prefix_sums[i] == (i + round) * (rank + 1) * (rank + 2) / 2);
            }
        }
        free(input);
        free(sums);
        free(prefix_sums);
    }
}

const struct test_case test_cases[] = {
    TEST_CASE(all_pairs),
    TEST_CASE(data_movement),
    TEST_CASE(reductions),
    {},
};
