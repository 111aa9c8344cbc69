/* Dynamic windows whose attachments change while other ranks access them. */
#include "tests/support/memory.h"
#include "tests/windows/fixture.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

const int thread_level = MPI_THREAD_MULTIPLE;

static constexpr int PAGE_SIZE = 4 * KIB;
static constexpr int THREAD_COUNT = 3;

static MPI_Win dynamic_window;

static void open_dynamic_window(void)
{
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic_window);
    MPI_Win_lock_all(0, dynamic_window);
}

static void close_dynamic_window(void)
{
    MPI_Win_unlock_all(dynamic_window);
    MPI_Win_free(&dynamic_window);
}

/* Sends the address of `block` to the previous rank, and returns that of the next rank's. */
static MPI_Aint exchange_address(const void *block, int tag)
{
    MPI_Aint own_address, peer_address;

    MPI_Get_address(block, &own_address);
    MPI_Sendrecv(&own_address, 1, MPI_AINT, previous_rank, tag, &peer_address, 1, MPI_AINT,
                 next_rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return peer_address;
}

/* Returns when the previous rank has called it too. */
static void wait_for_previous_rank(int tag)
{
    MPI_Sendrecv(nullptr, 0, MPI_BYTE, next_rank, THREAD_COUNT + tag, nullptr, 0, MPI_BYTE,
                 previous_rank, THREAD_COUNT + tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/*
 * Two blocks share a page, as blocks from malloc() do. Each rank reads one of them from the next
 * rank, while that rank attaches and detaches the other.
 */
static void test_neighbour_detached(void)
{
    char *pages = map_pages(64 * PAGE_SIZE), *result = allocate_buffer(64 * PAGE_SIZE);
    char *permanent_block = pages + 4 * PAGE_SIZE + KIB;
    char *temporary_block = permanent_block - 2 * PAGE_SIZE;

    for (int size = 512; size <= 128 * KIB; size *= 256) {
        open_dynamic_window();
        fill_pattern(permanent_block, size, rank);
        MPI_Win_attach(dynamic_window, permanent_block, size);
        MPI_Aint address = exchange_address(permanent_block, 0);
        for (int round = 0; round < scale_iterations(size < KIB ? 1000 : 100); round++) {
            MPI_Win_attach(dynamic_window, temporary_block, 2 * PAGE_SIZE);
            fill_pattern(result, size, rank_count);
            MPI_Get(result, size, MPI_BYTE, next_rank, address, size, MPI_BYTE, dynamic_window);
            MPI_Win_detach(dynamic_window, temporary_block);
            MPI_Win_flush(next_rank, dynamic_window);
            verify_pattern(result, size, next_rank);
        }
        close_dynamic_window();
    }
    munmap(pages, 64 * PAGE_SIZE);
    free(result);
}

/* The blocks are attached in a scattered order, and hundreds of them share each page. */
static void test_many_attachments(void)
{
    constexpr long STEP = 7919; /* a prime, so that the multiples visit every index */
    int block_count = scale_iterations(20000);
    long *words = allocate_buffer(2 * sizeof(long) * block_count);
    long *values = allocate_buffer(sizeof(long) * block_count);

    open_dynamic_window();
    for (long i = 0; i < block_count; i++)
        MPI_Win_attach(dynamic_window, &words[2 * (i * STEP % block_count)], sizeof(long));
    MPI_Aint address = exchange_address(words, 0);
    for (long i = 0; i < block_count; i++) {
        values[i] = i + 1;
        MPI_Put(&values[i], 1, MPI_LONG, next_rank, address + 2 * i * (MPI_Aint)sizeof(long), 1,
                MPI_LONG, dynamic_window);
    }
    MPI_Win_flush(next_rank, dynamic_window);
    wait_for_previous_rank(0);
    for (long i = 0; i < block_count; i++) {
        MPI_Win_detach(dynamic_window, &words[2 * i]);
        EXPECT(words[2 * i] == i + 1 && words[2 * i + 1] == 0);
    }
    close_dynamic_window();
    free(words);
    free(values);
}

/* Each block is freed after one put and one get, so the next has the same address but new pages. */
static void *attach_and_access_blocks(void *argument)
{
    static const int sizes[] = {24, 5000, 300 * KIB};
    int thread_index = (int)(intptr_t)argument;

    for (int round = 0; round < 3 * scale_iterations(20); round++) {
        int size = sizes[round % countof(sizes)], seed = 2 * (round * THREAD_COUNT + thread_index);
        char *block = size > PAGE_SIZE ? map_pages(2 * size) : allocate_buffer(2 * size);
        char *buffer = allocate_buffer(2 * size);

        fill_pattern(block, size, seed);
        fill_pattern(buffer + size, size, seed + 1);
        MPI_Win_attach(dynamic_window, block, 2 * size);
        MPI_Aint address = exchange_address(block, thread_index);
        MPI_Get(buffer, size, MPI_BYTE, next_rank, address, size, MPI_BYTE, dynamic_window);
        MPI_Put(buffer + size, size, MPI_BYTE, next_rank, address + size, size, MPI_BYTE,
                dynamic_window);
        MPI_Win_flush(next_rank, dynamic_window);
        wait_for_previous_rank(thread_index);
        MPI_Win_detach(dynamic_window, block);
        verify_pattern(buffer, size, seed);
        verify_pattern(block + size, size, seed + 1);
        if (size > PAGE_SIZE)
            munmap(block, 2 * size);
        else
            free(block);
        free(buffer);
    }
    return nullptr;
}

static void test_attach_in_threads(void)
{
    pthread_t threads[THREAD_COUNT];

    open_dynamic_window();
    for (intptr_t i = 0; i < THREAD_COUNT; i++)
        EXPECT(pthread_create(&threads[i], nullptr, attach_and_access_blocks, (void *)i) == 0);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], nullptr);
    close_dynamic_window();
}

static void test_put_to_detached_block(void)
{
    static long blocks[2];

    open_dynamic_window();
    MPI_Win_set_errhandler(dynamic_window, MPI_ERRORS_RETURN);
    MPI_Win_attach(dynamic_window, &blocks[0], sizeof(long));
    MPI_Win_attach(dynamic_window, &blocks[1], sizeof(long));
    MPI_Win_detach(dynamic_window, &blocks[1]);

    MPI_Aint address = exchange_address(&blocks[1], 0);
    long value = 1;
    int put_code = MPI_Put(&value, 1, MPI_LONG, next_rank, address, 1, MPI_LONG, dynamic_window);
    int flush_code = MPI_Win_flush(next_rank, dynamic_window);

    EXPECT(put_code == MPI_ERR_RMA_RANGE || flush_code == MPI_ERR_RMA_RANGE);
    close_dynamic_window();
    EXPECT(blocks[1] == 0);
}

const struct test_case test_cases[] = {
    TEST_CASE(neighbour_detached),
    TEST_CASE(many_attachments),
    TEST_CASE(attach_in_threads),
    TEST_CASE(put_to_detached_block),
    {},
};
