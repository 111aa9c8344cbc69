/* MPI_THREAD_MULTIPLE, with eight threads in each rank. */
#include "tests/mpi/harness.h"

#include <pthread.h>
#include <stdlib.h>

static constexpr int THREAD_COUNT = 8;
static constexpr int BYTES_PER_THREAD = 64 * KIB;

const int thread_level = MPI_THREAD_MULTIPLE;

static MPI_Comm thread_comms[THREAD_COUNT];
static MPI_Win window;

static void run_in_threads(void *(*thread_function)(void *))
{
    pthread_t threads[THREAD_COUNT];
    int thread_indexes[THREAD_COUNT];

    for (int i = 0; i < THREAD_COUNT; i++) {
        thread_indexes[i] = i;
        EXPECT(pthread_create(&threads[i], nullptr, thread_function, &thread_indexes[i]) == 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], nullptr);
}

/* Allocates new buffers in each round, so that threads unmap memory while others register it. */
static void *exchange_messages(void *argument)
{
    static const int sizes[] = {0, 60, 3000, 40 * KIB, 260 * KIB};
    int thread_index = *(int *)argument;

    for (int round = 0; round < (use_small_sizes ? 10 : 100); round++) {
        int size = sizes[(round + thread_index) % countof(sizes)],
            seed = (round * THREAD_COUNT + thread_index) * rank_count;
        char *send_buffer = allocate_buffer(size), *receive_buffer = allocate_buffer(size);

        fill_pattern(send_buffer, size, seed + rank);
        MPI_Sendrecv(send_buffer, size, MPI_BYTE, next_rank, thread_index, receive_buffer, size,
                     MPI_BYTE, previous_rank, thread_index, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(receive_buffer, size, seed + previous_rank);
        free(send_buffer);
        free(receive_buffer);
    }
    return nullptr;
}

static void test_messages(void)
{
    run_in_threads(exchange_messages);
}

static void *run_reductions(void *argument)
{
    int thread_index = *(int *)argument;

    for (int round = 0; round < (use_small_sizes ? 3 : 20); round++) {
        int sum = round + thread_index;

        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, thread_comms[thread_index]);
        EXPECT(sum == (round + thread_index) * rank_count);
    }
    return nullptr;
}

static void test_collectives(void)
{
    for (int i = 0; i < THREAD_COUNT; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &thread_comms[i]);
    run_in_threads(run_reductions);
    for (int i = 0; i < THREAD_COUNT; i++)
        MPI_Comm_free(&thread_comms[i]);
}

static void *run_puts_and_gets(void *argument)
{
    int thread_index = *(int *)argument;
    char *send_buffer = allocate_buffer(BYTES_PER_THREAD),
         *receive_buffer = allocate_buffer(BYTES_PER_THREAD);

    for (int round = 0; round < (use_small_sizes ? 3 : 20); round++) {
        int size = round % 2 ? BYTES_PER_THREAD : 24,
            seed = (round * THREAD_COUNT + thread_index) * rank_count + rank;

        fill_pattern(send_buffer, size, seed);
        MPI_Put(send_buffer, size, MPI_BYTE, next_rank, thread_index, size, MPI_BYTE, window);
        MPI_Win_flush(next_rank, window);
        MPI_Get(receive_buffer, size, MPI_BYTE, next_rank, thread_index, size, MPI_BYTE, window);
        MPI_Win_flush(next_rank, window);
        verify_pattern(receive_buffer, size, seed);
    }
    free(send_buffer);
    free(receive_buffer);
    return nullptr;
}

static void test_one_sided(void)
{
    char *base = allocate_buffer(THREAD_COUNT * BYTES_PER_THREAD);

    MPI_Win_create(base, THREAD_COUNT * BYTES_PER_THREAD, BYTES_PER_THREAD, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    run_in_threads(run_puts_and_gets);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    free(base);
}

const struct test_case test_cases[] = {
    TEST_CASE(messages),
    TEST_CASE(collectives),
    TEST_CASE(one_sided),
    {},
};
