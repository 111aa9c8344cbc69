/*
 * Messages and windows with buffers in device memory. The program replaces the functions of Open
 * MPI 5.0's accelerator module with a fake device, whose addresses fault if the processor uses
 * them.
 */
#include "openmpi/ompi_compat.h"
#include "tests/mpi/harness.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if OPAL_MAJOR_VERSION >= 5

static constexpr int DEVICE_SIZE = 2 * MIB;

static char *device;                                    /* the device's addresses, all PROT_NONE */
static alignas(int64_t) char device_bytes[DEVICE_SIZE]; /* the data at those addresses */

static bool is_on_device(const void *address)
{
    return (uintptr_t)address - (uintptr_t)device < DEVICE_SIZE;
}

static void *translate_address(const void *address)
{
    return is_on_device(address) ? device_bytes + ((char *)address - device) : (void *)address;
}

static int check_address(const void *address, int *device_id, uint64_t *flags)
{
    *device_id = MCA_ACCELERATOR_NO_DEVICE_ID;
    *flags = 0;
    return is_on_device(address);
}

static int copy_memory(int, int, void *destination, const void *source, size_t size,
                       opal_accelerator_transfer_type_t)
{
    memmove(translate_address(destination), translate_address(source), size);
    return OPAL_SUCCESS;
}

static void install_fake_device(void)
{
    if (!device)
        device = mmap(nullptr, DEVICE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(device != MAP_FAILED);
    memset(device_bytes, 0, sizeof(device_bytes));
    opal_accelerator.check_addr = check_address;
    opal_accelerator.mem_copy = opal_accelerator.mem_move = copy_memory;
}

/* Each bit of `pairing` puts one of the two buffers on the device. */
static void test_messages(void)
{
    char *host = allocate_buffer(DEVICE_SIZE);

    install_fake_device();
    for (int pairing = 0; pairing < 4; pairing++) {
        for (int size = 16; size <= MIB; size *= 16) {
            char *source = pairing & 1 ? device : host;
            char *destination = (pairing & 2 ? device : host) + MIB;

            fill_pattern(translate_address(source), size, pairing + size + rank);
            MPI_Sendrecv(source, size, MPI_BYTE, next_rank, 0, destination, size, MPI_BYTE,
                         previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify_pattern(translate_address(destination), size, pairing + size + previous_rank);
        }
    }
    free(host);
}

static void test_put_and_get(void)
{
    char *base;
    MPI_Win win;

    install_fake_device();
    MPI_Win_allocate(MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&base, &win);
    MPI_Win_fence(0, win);
    for (int size = 16; size <= MIB; size *= 16) {
        fill_pattern(device_bytes, size, size + rank);
        MPI_Put(device, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        verify_pattern(base, size, size + previous_rank);
        MPI_Get(device + MIB, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        verify_pattern(device_bytes + MIB, size, size + rank);
    }
    MPI_Win_free(&win);
}

static void test_atomics(void)
{
    int64_t words[2] = {5, 6}, *values = (int64_t *)device_bytes;
    MPI_Datatype strided_type;
    MPI_Request request;
    MPI_Win win;

    install_fake_device();

    int64_t *arguments = (int64_t *)device;

    MPI_Type_vector(2, 1, 2, MPI_INT64_T, &strided_type);
    MPI_Type_commit(&strided_type);
    MPI_Win_create(words, sizeof(words), sizeof(*words), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    values[0] = 10;
    values[2] = 20;
    MPI_Rget_accumulate(&arguments[0], 1, strided_type, &arguments[1], 1, strided_type, next_rank,
                        0, 2, MPI_INT64_T, MPI_SUM, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(values[0] == 10 && values[1] == 5 && values[2] == 20 && values[3] == 6);
    values[1] = 15;
    MPI_Compare_and_swap(&arguments[2], &arguments[1], &arguments[3], MPI_INT64_T, next_rank, 0,
                         win);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    EXPECT(values[3] == 15 && words[0] == 20 && words[1] == 26);
    MPI_Type_free(&strided_type);
}

static void test_attach_is_rejected(void)
{
    MPI_Win win;

    install_fake_device();
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    EXPECT(MPI_Win_attach(win, device, DEVICE_SIZE) == MPI_ERR_RMA_ATTACH);
    MPI_Win_free(&win);
}

const struct test_case test_cases[] = {TEST_CASE(messages),
                                       TEST_CASE(put_and_get),
                                       TEST_CASE(atomics),
                                       TEST_CASE(attach_is_rejected),
                                       {}};

#else /* Open MPI 4.1 has no accelerator module. */

const struct test_case test_cases[] = {{}};

#endif
