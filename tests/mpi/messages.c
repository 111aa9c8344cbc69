/* Point-to-point messages of every size, layout and mode. For two ranks or more. */
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* One size for each of ob1's protocols. */
static const int protocol_sizes[] = {0, 100, 20 * KIB, 300 * KIB};

/* Sends `size` bytes to next_rank, and receives as many from previous_rank. */
static void exchange_in_ring(const void *send_buffer, void *receive_buffer, int size)
{
    MPI_Status status;
    int count;

    MPI_Sendrecv(send_buffer, size, MPI_BYTE, next_rank, 0, receive_buffer, size, MPI_BYTE,
                 previous_rank, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    EXPECT(count == size);
}

/* From 64 KiB on, ob1 writes past a receive buffer that is too small, with any BTL that has RDMA.
 */
static void test_truncation(void)
{
    static const int sizes[] = {8000, 16 * KIB, 60000};
    constexpr int CAPACITY = 4096;
    constexpr int BUFFER_SIZE = 64 * KIB;
    char *buffer = allocate_buffer(BUFFER_SIZE);

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < countof(sizes) && rank < 2; i++) {
        int error_class;

        if (rank == 0) {
            fill_pattern(buffer, sizes[i], 1);
            EXPECT(MPI_Send(buffer, sizes[i], MPI_BYTE, 1, 0, MPI_COMM_WORLD) == MPI_SUCCESS);
            continue;
        }
        memset(buffer, 'x', BUFFER_SIZE);
        MPI_Error_class(
            MPI_Recv(buffer, CAPACITY, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
            &error_class);
        EXPECT(error_class == MPI_ERR_TRUNCATE);
        verify_pattern(buffer, CAPACITY, 1);
        EXPECT(buffer[CAPACITY] == 'x' &&
               memcmp(buffer + CAPACITY, buffer + CAPACITY + 1, BUFFER_SIZE - CAPACITY - 1) == 0);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    free(buffer);
}

/* Covers the protocol thresholds, each of which is a power of two minus a header size. */
static void test_every_size(void)
{
    static const int size_offsets[] = {-89, -57, -56, -15, -14, -13, -1, 0, 1};
    int max_size = use_small_sizes ? 512 * KIB : 4 * MIB;
    char *send_buffer = allocate_buffer(max_size + 16),
         *receive_buffer = allocate_buffer(max_size + 16);

    for (int power = 1; power <= max_size; power *= 2) {
        for (size_t i = 0; i < countof(size_offsets); i++) {
            int size = power + size_offsets[i];

            if (size < 0 || (power > 256 * KIB && size_offsets[i] < 0))
                continue;
            fill_pattern(send_buffer + i % 3, size, size + rank);
            memset(receive_buffer, 'x', size + 8);
            exchange_in_ring(send_buffer + i % 3, receive_buffer + 3, size);
            verify_pattern(receive_buffer + 3, size, size + previous_rank);
            EXPECT(receive_buffer[2] == 'x' && receive_buffer[3 + size] == 'x');
        }
    }
    free(send_buffer);
    free(receive_buffer);
}

/*
 * Makes the send buffer, the receive buffer or both non-contiguous. A block has three doubles, so
 * fragment boundaries fall inside blocks.
 */
static void test_noncontiguous(void)
{
    for (int block_count = 1; block_count <= (use_small_sizes ? 8000 : 160000); block_count *= 20) {
        double *send_buffer = allocate_buffer(sizeof(double) * 5 * block_count),
               *receive_buffer = allocate_buffer(sizeof(double) * 5 * block_count);
        MPI_Datatype types[2];

        for (int has_gaps = 0; has_gaps < 2; has_gaps++) {
            MPI_Type_vector(block_count, 3, 3 + 2 * has_gaps, MPI_DOUBLE, &types[has_gaps]);
            MPI_Type_commit(&types[has_gaps]);
        }
        for (int layout = 1; layout < 4; layout++) {
            int send_stride = layout & 1 ? 5 : 3, receive_stride = layout & 2 ? 5 : 3;

            for (int i = 0; i < 5 * block_count; i++) {
                send_buffer[i] = i * rank_count + rank;
                receive_buffer[i] = -1;
            }
            MPI_Sendrecv(send_buffer, 1, types[layout & 1], next_rank, 0, receive_buffer, 1,
                         types[layout >> 1], previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < receive_stride * block_count; i++) {
                int source = i / receive_stride * send_stride + i % receive_stride;

                EXPECT(receive_buffer[i] ==
                       (i % receive_stride < 3 ? source * rank_count + previous_rank : -1));
            }
        }
        MPI_Type_free(&types[0]);
        MPI_Type_free(&types[1]);
        free(send_buffer);
        free(receive_buffer);
    }
}

static void test_send_modes(void)
{
    typedef int send_function(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    send_function *const send_functions[] = {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend};
    int attached_size = 4 * MIB;
    char *send_buffer = allocate_buffer(MIB), *receive_buffer = allocate_buffer(MIB),
         *attached_buffer = allocate_buffer(attached_size);
    MPI_Request request;

    MPI_Buffer_attach(attached_buffer, attached_size);
    for (size_t mode = 0; mode < countof(send_functions); mode++) {
        for (size_t i = 0; i < countof(protocol_sizes); i++) {
            int size = protocol_sizes[i];

            MPI_Irecv(receive_buffer, size, MPI_BYTE, previous_rank, 0, MPI_COMM_WORLD, &request);
            MPI_Barrier(MPI_COMM_WORLD);
            fill_pattern(send_buffer, size, mode * rank_count + rank);
            send_functions[mode](send_buffer, size, MPI_BYTE, next_rank, 0, MPI_COMM_WORLD);
            memset(send_buffer, 0, size); /* a completed send must not read it */
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            verify_pattern(receive_buffer, size, mode * rank_count + previous_rank);
        }
    }
    MPI_Buffer_detach(&attached_buffer, &attached_size);
    free(attached_buffer);
    free(send_buffer);
    free(receive_buffer);
}

static void test_persistent(void)
{
    for (size_t i = 0; i < countof(protocol_sizes); i++) {
        int size = protocol_sizes[i];
        char *send_buffer = allocate_buffer(size), *receive_buffer = allocate_buffer(size);
        MPI_Request requests[2];

        MPI_Recv_init(receive_buffer, size, MPI_BYTE, previous_rank, 0, MPI_COMM_WORLD,
                      &requests[0]);
        MPI_Send_init(send_buffer, size, MPI_BYTE, next_rank, 0, MPI_COMM_WORLD, &requests[1]);
        for (int round = 0; round < 5; round++) {
            fill_pattern(send_buffer, size, round * rank_count + rank);
            MPI_Startall(2, requests);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            verify_pattern(receive_buffer, size, round * rank_count + previous_rank);
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
        free(send_buffer);
        free(receive_buffer);
    }
}

/* A cancelled receive matches no message. A send is either cancelled or delivered. */
static void test_cancel(void)
{
    for (size_t i = 0; i < countof(protocol_sizes); i++) {
        int size = protocol_sizes[i], cancelled, previous_cancelled;
        char *send_buffer = allocate_buffer(size), *receive_buffer = allocate_buffer(size);
        MPI_Request receive_request, send_request;
        MPI_Status status;

        MPI_Irecv(receive_buffer, size, MPI_BYTE, previous_rank, 1, MPI_COMM_WORLD,
                  &receive_request);
        MPI_Cancel(&receive_request);
        MPI_Wait(&receive_request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        EXPECT(cancelled);
        MPI_Barrier(MPI_COMM_WORLD);

        fill_pattern(send_buffer, size, rank);
        MPI_Irecv(receive_buffer, size, MPI_BYTE, previous_rank, 1, MPI_COMM_WORLD,
                  &receive_request);
        MPI_Isend(send_buffer, size, MPI_BYTE, next_rank, 1, MPI_COMM_WORLD, &send_request);
        MPI_Cancel(&send_request);
        MPI_Wait(&send_request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        exchange_in_ring(&cancelled, &previous_cancelled, sizeof(previous_cancelled));
        if (previous_cancelled)
            MPI_Cancel(&receive_request);
        MPI_Wait(&receive_request, MPI_STATUS_IGNORE);
        verify_pattern(receive_buffer, previous_cancelled ? 0 : size, previous_rank);
        MPI_Barrier(MPI_COMM_WORLD);
        free(send_buffer);
        free(receive_buffer);
    }
}

static int get_flood_message_size(int index)
{
    return index % 97 == 0 ? 100 * KIB : index * 37 % 6000;
}

/*
 * All other ranks send to rank 0 while it sleeps. Rank 0 must then receive each sender's messages
 * intact and in order.
 */
static void test_flood(void)
{
    int count = use_small_sizes ? 300 : 4000;
    MPI_Request *requests = allocate_buffer(count * sizeof(MPI_Request));
    char **buffers = allocate_buffer(count * sizeof(*buffers)),
         *receive_buffer = allocate_buffer(100 * KIB);
    int *received_counts = allocate_buffer(rank_count * sizeof(*received_counts));

    for (int i = 0; rank != 0 && i < count; i++) {
        buffers[i] = allocate_buffer(get_flood_message_size(i));
        fill_pattern(buffers[i], get_flood_message_size(i), i * rank_count + rank);
        MPI_Isend(buffers[i], get_flood_message_size(i), MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                  &requests[i]);
    }
    if (rank == 0)
        usleep(300000);
    else
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; rank == 0 && i < count * (rank_count - 1); i++) {
        MPI_Message message;
        MPI_Status status;
        int size, index;

        MPI_Mprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &message, &status);
        MPI_Get_count(&status, MPI_BYTE, &size);
        index = received_counts[status.MPI_SOURCE]++;
        EXPECT(size == get_flood_message_size(index));
        MPI_Mrecv(receive_buffer, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        verify_pattern(receive_buffer, size, index * rank_count + status.MPI_SOURCE);
    }
    for (int i = 0; i < count; i++)
        free(buffers[i]);
    free(buffers);
    free(requests);
    free(received_counts);
    free(receive_buffer);
}

static void test_memory_types(void)
{
    constexpr int BUFFER_SIZE = 256 * KIB;
    static char static_buffer[BUFFER_SIZE];
    char stack_buffer[BUFFER_SIZE];
    int fd = memfd_create("buffer", 0), protection = PROT_READ | PROT_WRITE;
    char *read_only = mmap(nullptr, BUFFER_SIZE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *buffers[] = {static_buffer, stack_buffer,
                       mmap(nullptr, BUFFER_SIZE, protection, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                       mmap(nullptr, BUFFER_SIZE, protection, MAP_SHARED, fd, 0),
                       mmap(nullptr, BUFFER_SIZE, protection, MAP_PRIVATE, fd, 0)};

    EXPECT(ftruncate(fd, BUFFER_SIZE) == 0 && read_only != MAP_FAILED);
    fill_pattern(read_only, BUFFER_SIZE, rank);
    EXPECT(mprotect(read_only, BUFFER_SIZE, PROT_READ) == 0);
    for (size_t i = 0; i < countof(buffers); i++) {
        EXPECT(buffers[i] != MAP_FAILED);
        exchange_in_ring(read_only, buffers[i], BUFFER_SIZE);
        verify_pattern(buffers[i], BUFFER_SIZE, previous_rank);
        fill_pattern(buffers[i], BUFFER_SIZE / 2, i * rank_count + rank);
        exchange_in_ring(buffers[i], buffers[i] + BUFFER_SIZE / 2, BUFFER_SIZE / 2);
        verify_pattern(buffers[i] + BUFFER_SIZE / 2, BUFFER_SIZE / 2,
                       i * rank_count + previous_rank);
    }
    for (size_t i = 2; i < countof(buffers); i++)
        munmap(buffers[i], BUFFER_SIZE);
    munmap(read_only, BUFFER_SIZE);
    close(fd);
}

/* A forked child inherits the descriptors and the pinned pages, and must not affect either. */
static void test_child_process(void)
{
    int size = 300 * KIB;
    char *send_buffer = allocate_buffer(size), *receive_buffer = allocate_buffer(size);

    for (int round = 0; round < 2; round++) {
        pid_t child;
        int status;

        fill_pattern(send_buffer, size, round * rank_count + rank);
        exchange_in_ring(send_buffer, receive_buffer, size);
        verify_pattern(receive_buffer, size, round * rank_count + previous_rank);
        child = fork();
        if (child == 0) {
            free(send_buffer);
            _exit(0);
        }
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    free(send_buffer);
    free(receive_buffer);
}

/*
 * Must be the job's only case. Ranks send their first message while the receiver is still asleep,
 * and the low ranks enter MPI_Finalize while the others are still communicating.
 */
static void test_staggered(void)
{
    int size = 300 * KIB;
    char *buffer = allocate_buffer(size);

    usleep(rank * 7 % rank_count * 100000);
    if (rank > 0) {
        MPI_Recv(buffer, size, MPI_BYTE, previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(buffer, size, previous_rank);
        usleep(100000);
        MPI_Recv(buffer, 100, MPI_BYTE, previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(buffer, 100, previous_rank);
    }
    if (next_rank > 0) {
        fill_pattern(buffer, size, rank);
        MPI_Send(buffer, size, MPI_BYTE, next_rank, 0, MPI_COMM_WORLD);
        MPI_Send(buffer, 100, MPI_BYTE, next_rank, 0, MPI_COMM_WORLD);
    }
    free(buffer);
}

/* Needs 9 GiB of memory. */
static void test_over_4_gib(void)
{
    int count = (1 << 29) + 1001;
    size_t size = count * sizeof(double);
    char *buffer = allocate_buffer(size);

    if (rank == 0) {
        fill_pattern(buffer, size, 1);
        MPI_Send(buffer, count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    } else if (rank == 1) {
        MPI_Recv(buffer, count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        verify_pattern(buffer, size, 1);
    }
    free(buffer);
}

const struct test_case test_cases[] = {
    TEST_CASE(every_size),
    TEST_CASE(noncontiguous),
    TEST_CASE(send_modes),
    TEST_CASE(persistent),
    TEST_CASE(cancel),
    TEST_CASE(flood),
    TEST_CASE(memory_types),
    TEST_CASE(child_process),
    EXPLICIT_TEST_CASE(truncation),
    EXPLICIT_TEST_CASE(staggered),
    EXPLICIT_TEST_CASE(over_4_gib),
    {},
};
