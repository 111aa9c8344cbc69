/*
 * Ping-pong tests between ranks 0 and 1 that reuse or replace their buffers. The calling scripts
 * check the cache's counters.
 */
#include "tests/mpi/harness.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr int MESSAGE_SIZE = 128 * KIB;
static constexpr int MAX_BUFFERS = 16;

static void run_ping_pong(char *buffer, int size, int round)
{
    for (int sender = 0; sender < 2 && rank < 2; sender++) {
        if (rank == sender) {
            fill_pattern(buffer, size, 2 * round + sender);
            MPI_Send(buffer, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, size, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify_pattern(buffer, size, 2 * round + sender);
        }
    }
}

static void cycle_through_buffers(int buffer_count, int size, int round_count)
{
    char *buffers[MAX_BUFFERS];

    /* The padding prevents adjacent buffers from sharing a cached region. */
    for (int i = 0; i < buffer_count; i++)
        buffers[i] = allocate_buffer(size + 128 * KIB);
    for (int round = 0; round < round_count; round++)
        run_ping_pong(buffers[round % buffer_count], size, round);
    for (int i = 0; i < buffer_count; i++)
        free(buffers[i]);
}

static void test_one_buffer(void)
{
    cycle_through_buffers(1, MESSAGE_SIZE, 300);
}

static void test_one_large_buffer(void)
{
    cycle_through_buffers(1, use_small_sizes ? 200 * 1000 : MIB, 300);
}

static void test_few_long_messages(void)
{
    cycle_through_buffers(1, MIB, 4);
}

static void test_sixteen_buffers(void)
{
    cycle_through_buffers(MAX_BUFFERS, MESSAGE_SIZE, 3 * MAX_BUFFERS);
}

static void test_freed(void)
{
    /* By default glibc raises this threshold, and then stops unmapping blocks of this size. */
    EXPECT(mallopt(M_MMAP_THRESHOLD, MESSAGE_SIZE / 2));
    for (int round = 0; round < 40; round++) {
        char *buffer = allocate_buffer(4 * MESSAGE_SIZE);

        run_ping_pong(buffer, MESSAGE_SIZE, round);
        free(buffer);
    }
}

/* Replaces the buffer's pages between messages, without changing its address. */
static void test_remapped(void)
{
    const int protection = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *buffer = mmap(nullptr, MESSAGE_SIZE, protection, flags, -1, 0);

    for (int round = 0; round < 40; round++) {
        run_ping_pong(buffer, MESSAGE_SIZE, round);
        if (round % 4 == 0)
            EXPECT(madvise(buffer, MESSAGE_SIZE, MADV_DONTNEED) == 0);
        else if (round % 4 == 1)
            EXPECT(mmap(buffer, MESSAGE_SIZE, protection, flags | MAP_FIXED, -1, 0) == buffer);
        else if (round % 4 == 2) /* Open MPI's memory hooks miss this call and the next */
            EXPECT(syscall(SYS_madvise, buffer, MESSAGE_SIZE, MADV_DONTNEED) == 0);
        else
            EXPECT(mremap(mmap(nullptr, MESSAGE_SIZE, protection, flags, -1, 0), MESSAGE_SIZE,
                          MESSAGE_SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
    }
    munmap(buffer, MESSAGE_SIZE);
}

const struct test_case test_cases[] = {
    TEST_CASE(one_buffer),
    TEST_CASE(one_large_buffer),
    TEST_CASE(few_long_messages),
    TEST_CASE(sixteen_buffers),
    TEST_CASE(freed),
    TEST_CASE(remapped),
    {},
};
