/*
 * An MPI program which checks how messages are divided between the guest's two devices. A device's
 * counter includes the packets of both ranks.
 */
#include "tests/mpi/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

static constexpr int MESSAGE_SIZE = MIB;
static constexpr int PACKET_COUNT = MESSAGE_SIZE / 4096;

static long count_sent_packets(int device_index)
{
    char text[80];

    snprintf(text, sizeof(text), "/sys/class/infiniband/rxe%d/ports/1/hw_counters/sent_pkts",
             device_index);
    FILE *file = fopen(text, "r");
    EXPECT(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strtol(text, nullptr, 10);
}

/* It must run first, while the second device has no connection that sends keep-alive probes. */
static void test_small_messages_use_one_port(void)
{
    long initial_count = count_sent_packets(1);

    for (int i = 0; i < 50; i++)
        MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(count_sent_packets(1) == initial_count);
}

static void send_message(char *buffer, int size)
{
    if (rank == 0) {
        fill_pattern(buffer, size, 1);
        MPI_Send(buffer, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(buffer, size, 1);
    }
}

static void assert_message_is_striped(char *buffer)
{
    long initial_counts[2] = {count_sent_packets(0), count_sent_packets(1)};

    MPI_Barrier(MPI_COMM_WORLD);
    send_message(buffer, MESSAGE_SIZE + 1);
    for (int device_index = 0; device_index < 2; device_index++)
        EXPECT(count_sent_packets(device_index) - initial_counts[device_index] >= PACKET_COUNT / 2);
}

static void test_long_message_uses_both_ports(void)
{
    char *buffer = allocate_buffer(MESSAGE_SIZE + 1);

    assert_message_is_striped(buffer);
    free(buffer);
}

/* Needs a process without CAP_IPC_LOCK. The receiver, and then the sender, can pin nothing more. */
static void test_unpinnable_buffers_are_copied(void)
{
    struct rlimit limit;

    EXPECT(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    for (int limited_rank = 1; limited_rank >= 0; limited_rank--) {
        char *buffer = mmap(nullptr, MESSAGE_SIZE + 1, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        EXPECT(buffer != MAP_FAILED);
        if (rank == limited_rank)
            EXPECT(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4096, limit.rlim_max}) == 0);
        if (limited_rank == 1)
            assert_message_is_striped(buffer);
        else
            send_message(buffer, MESSAGE_SIZE);
        EXPECT(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
        munmap(buffer, MESSAGE_SIZE + 1);
    }
}

/* Needs two free huge pages for each rank. Under RDMAV_FORK_SAFE, a part of one cannot be pinned.
 */
static void test_part_of_a_huge_page_is_transferred(void)
{
    char *buffer = mmap(nullptr, 4 * MIB, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);

    EXPECT(buffer != MAP_FAILED);
    send_message(buffer + 3 * MIB / 2, MESSAGE_SIZE);
    munmap(buffer, 4 * MIB);
}

const struct test_case test_cases[] = {TEST_CASE(small_messages_use_one_port),
                                       TEST_CASE(long_message_uses_both_ports),
                                       TEST_CASE(unpinnable_buffers_are_copied),
                                       TEST_CASE(part_of_a_huge_page_is_transferred),
                                       {}};
