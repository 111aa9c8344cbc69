/*
 * Host and device buffers under a CUDA-aware Open MPI, on the fake driver. The variable
 * TEST_ZERO_COPY says that long contiguous transfers must not be copied through the driver.
 */
#include "tests/gpu/fake_cuda.h"
#include "tests/mpi/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static constexpr int LONG_SIZE = 256 * KIB + 8;
static constexpr int BUFFER_SIZE = 2 * MIB;
static constexpr int sizes[] = {1, 200, 5000, 40'000, LONG_SIZE, MIB + 1};

struct buffer {
    char *data;
    bool is_on_device;
};

static void open_device(void)
{
    pc_cuda_context context;

    EXPECT(cuDevicePrimaryCtxRetain(&context, 0) == 0 && cuCtxSetCurrent(context) == 0);
}

static struct buffer create_buffer(bool is_on_device)
{
    pc_cuda_address address;

    if (!is_on_device)
        return (struct buffer){allocate_buffer(BUFFER_SIZE), false};
    open_device();
    EXPECT(cuMemAlloc_v2(&address, BUFFER_SIZE) == 0);
    return (struct buffer){(char *)address, true};
}

static void destroy_buffer(struct buffer buffer)
{
    if (buffer.is_on_device)
        EXPECT(cuMemFree_v2((uintptr_t)buffer.data) == 0);
    else
        free(buffer.data);
}

static void copy_bytes(void *destination, const void *source, size_t size)
{
    open_device();
    EXPECT(cuMemcpyAsync((uintptr_t)destination, (uintptr_t)source, size, nullptr) == 0);
}

static void write_pattern(char *data, size_t size, uint64_t seed)
{
    char *copy = allocate_buffer(size);

    fill_pattern(copy, size, seed);
    copy_bytes(data, copy, size);
    free(copy);
}

static void check_pattern(const char *data, size_t size, uint64_t seed)
{
    char *copy = allocate_buffer(size);

    copy_bytes(copy, data, size);
    verify_pattern(copy, size, seed);
    free(copy);
}

static void expect_no_copy_since(struct fake_cuda_counts before, int size)
{
    if (size >= LONG_SIZE && getenv("TEST_ZERO_COPY"))
        EXPECT(fake_cuda_get_counts().copied_bytes == before.copied_bytes);
}

/* A device that does not order an adapter's writes needs a flush before it can see them. */
static void expect_flush_since(struct fake_cuda_counts before, int size)
{
    const char *modes = getenv("FAKE_CUDA");

    if (size >= LONG_SIZE && getenv("TEST_ZERO_COPY") && modes && strstr(modes, "unordered"))
        EXPECT(fake_cuda_get_counts().flushes > before.flushes);
}

/* Rank 0 sends to rank 1. Returns the number of driver calls in this rank. */
static uint64_t transfer_message(struct buffer buffer, int size, uint64_t seed)
{
    char *data = buffer.data + seed % 64;

    if (rank == 0)
        write_pattern(data, size, seed);

    struct fake_cuda_counts before = fake_cuda_get_counts();

    if (rank == 0)
        MPI_Send(data, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    uint64_t call_count = fake_cuda_get_counts().thread_calls - before.thread_calls;

    expect_no_copy_since(before, size);
    if (rank == 1 && buffer.is_on_device)
        expect_flush_since(before, size);
    if (rank == 1)
        check_pattern(data, size, seed);
    return call_count;
}

/* Bit N of `pairing` puts rank N's buffer on the device. Each new buffer has the same address. */
static void test_messages(void)
{
    uint64_t seed = 0;

    for (int pairing = 0; pairing < 4; pairing++) {
        for (size_t i = 0; i < countof(sizes); i++) {
            struct buffer buffer = create_buffer(pairing >> rank & 1);

            transfer_message(buffer, sizes[i], seed++);

            uint64_t call_count = transfer_message(buffer, sizes[i], seed++);

            if (sizes[i] == LONG_SIZE)
                printf("driver calls for a message from %s to %s in rank %d: %" PRIu64 "\n",
                       pairing & 1 ? "device" : "host", pairing & 2 ? "device" : "host", rank,
                       call_count);
            destroy_buffer(buffer);
        }
    }
}

static void test_strided_messages(void)
{
    constexpr int BLOCK_SIZE = 1000;
    constexpr int BLOCK_COUNT = 300;
    MPI_Datatype type;

    MPI_Type_vector(BLOCK_COUNT, BLOCK_SIZE, 2 * BLOCK_SIZE, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    /* Bit 2 of `pairing` selects the rank whose buffer is strided. */
    for (int pairing = 0; pairing < 8; pairing++) {
        struct buffer buffer = create_buffer(pairing >> rank & 1);
        bool is_strided = pairing >> 2 == rank;
        size_t stride = is_strided ? 2 * BLOCK_SIZE : BLOCK_SIZE;
        int count = is_strided ? 1 : BLOCK_COUNT * BLOCK_SIZE;

        for (int i = 0; rank == 0 && i < BLOCK_COUNT; i++)
            write_pattern(buffer.data + i * stride, BLOCK_SIZE, pairing + i);
        if (rank == 0)
            MPI_Send(buffer.data, count, is_strided ? type : MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer.data, count, is_strided ? type : MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        for (int i = 0; rank == 1 && i < BLOCK_COUNT; i++)
            check_pattern(buffer.data + i * stride, BLOCK_SIZE, pairing + i);
        destroy_buffer(buffer);
    }
    MPI_Type_free(&type);
}

struct window {
    MPI_Win handle;
    struct buffer memory;
    bool is_dynamic;
    MPI_Aint displacements[2]; /* of each rank's memory */
};

static struct window create_window(bool is_on_device, bool is_dynamic)
{
    struct window window = {.memory = create_buffer(is_on_device), .is_dynamic = is_dynamic};

    if (!is_dynamic) {
        MPI_Win_create(window.memory.data, BUFFER_SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                       &window.handle);
        return window;
    }
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    MPI_Win_attach(window.handle, window.memory.data, BUFFER_SIZE);
    MPI_Allgather(&(MPI_Aint){(MPI_Aint)window.memory.data}, 1, MPI_AINT, window.displacements, 1,
                  MPI_AINT, MPI_COMM_WORLD);
    return window;
}

static void destroy_window(struct window window)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (window.is_dynamic)
        MPI_Win_detach(window.handle, window.memory.data);
    MPI_Win_free(&window.handle);
    destroy_buffer(window.memory);
}

/* Both ranks put to `target` and get from it, which is the other rank or each rank itself. */
static void put_and_get(const struct window *window, struct buffer origin, int target, int size)
{
    MPI_Aint displacement = window->displacements[target];

    write_pattern(origin.data, size, size + rank);
    MPI_Win_fence(0, window->handle);

    struct fake_cuda_counts before = fake_cuda_get_counts();

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Put(origin.data, size, MPI_BYTE, target, displacement, size, MPI_BYTE, window->handle);
    MPI_Win_fence(0, window->handle);
    if (target != rank)
        expect_no_copy_since(before, size);
    if (target != rank && window->memory.is_on_device)
        expect_flush_since(before, size);
    check_pattern(window->memory.data, size, size + target);

    write_pattern(window->memory.data, size, 2 * size + rank);
    before = fake_cuda_get_counts();
    MPI_Win_fence(0, window->handle);
    MPI_Get(origin.data, size, MPI_BYTE, target, displacement, size, MPI_BYTE, window->handle);
    MPI_Win_fence(0, window->handle);
    if (target != rank)
        expect_no_copy_since(before, size);
    if (target != rank && origin.is_on_device)
        expect_flush_since(before, size);
    check_pattern(origin.data, size, 2 * size + target);
}

/* The bits of `variant` are: the origin is on the device; the window is; the window is dynamic. */
static void test_put_and_get(void)
{
    for (int variant = 0; variant < 8; variant++) {
        struct buffer origin = create_buffer(variant & 1);
        struct window window = create_window(variant & 2, variant & 4);

        for (size_t i = 0; i < countof(sizes); i++)
            put_and_get(&window, origin, next_rank, sizes[i]);
        put_and_get(&window, origin, rank, LONG_SIZE);
        destroy_window(window);
        destroy_buffer(origin);
    }
}

/* Both ranks add to every second word of rank 0's window, and then one of them swaps a word. */
static void accumulate_and_swap(const struct window *window, struct buffer origin)
{
    constexpr int COUNT = 5000;
    static int64_t words[2 * COUNT];
    int64_t *arguments = (int64_t *)origin.data;
    MPI_Aint displacement = window->displacements[0];
    MPI_Datatype type;
    int swap_count;

    MPI_Type_vector(COUNT, 1, 2, MPI_INT64_T, &type);
    MPI_Type_commit(&type);
    for (int i = 0; i < 2 * COUNT; i++)
        words[i] = i;
    copy_bytes(window->memory.data, words, sizeof(words));
    copy_bytes(arguments, words, sizeof(words));
    MPI_Win_fence(0, window->handle);
    MPI_Accumulate(arguments, COUNT, MPI_INT64_T, 0, displacement, 1, type, MPI_SUM,
                   window->handle);
    MPI_Accumulate(arguments, COUNT, MPI_INT64_T, 0, displacement, COUNT, MPI_INT64_T, MPI_SUM,
                   window->handle);
    MPI_Win_fence(0, window->handle);
    copy_bytes(words, window->memory.data, sizeof(words));
    for (int i = 0; rank == 0 && i < 2 * COUNT; i++)
        EXPECT(words[i] == i + (i % 2 ? 0 : i) + (i < COUNT ? 2 * i : 0));

    MPI_Win_fence(0, window->handle);
    MPI_Compare_and_swap(&arguments[9], &arguments[0], &arguments[1], MPI_INT64_T, 0, displacement,
                         window->handle);
    MPI_Win_fence(0, window->handle);
    copy_bytes(words, &arguments[1], sizeof(*words));
    EXPECT(words[0] == 0 || words[0] == 9);
    MPI_Allreduce(&(int){words[0] == 0}, &swap_count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(swap_count == 1);
    MPI_Type_free(&type);
}

static void test_accumulate(void)
{
    for (int variant = 0; variant < 8; variant++) {
        struct buffer origin = create_buffer(variant & 1);
        struct window window = create_window(variant & 2, variant & 4);

        accumulate_and_swap(&window, origin);
        destroy_window(window);
        destroy_buffer(origin);
    }
}

const struct test_case test_cases[] = {TEST_CASE(messages),
                                       TEST_CASE(strided_messages),
                                       TEST_CASE(put_and_get),
                                       TEST_CASE(accumulate),
                                       {}};
