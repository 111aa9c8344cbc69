/*
 * The kinds and sizes of window memory, and the memory that windows themselves use. The scripts run
 * it with a locked-memory limit of 8 MiB.
 */
#include "tests/support/memory.h"

#include "tests/support/resource_usage.h"
#include "tests/windows/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

static long read_status_bytes(const char *key)
{
    return (long)read_proc_number("/proc/self/status", key, 10) * KIB;
}

static size_t count_resident_pages(char *base, size_t size)
{
    size_t page_size = getpagesize(), page_count = size / page_size - 1, resident_count = 0;
    unsigned char *flags = allocate_buffer(page_count);

    EXPECT(mincore(base + -(uintptr_t)base % page_size, page_count * page_size, flags) == 0);
    for (size_t i = 0; i < page_count; i++)
        resident_count += flags[i] & 1;
    free(flags);
    return resident_count;
}

/* Creation touches no page. An access, here beyond 4 GiB, makes only nearby pages resident. */
static void test_big_window(void)
{
    constexpr size_t SIZE = 4100UL * MIB;
    constexpr MPI_Aint OFFSET = SIZE - 2 * MIB;
    char *buffer = allocate_buffer(2 * MIB);

    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        size_t size = flavor == FLAVOR_ALLOCATE ? 512 * MIB : SIZE;
        MPI_Aint offset = flavor == FLAVOR_ALLOCATE ? 510 * MIB : OFFSET, start = 0;
        char *base = flavor == FLAVOR_ALLOCATE ? nullptr : map_pages(size);
        MPI_Win win;

        if (flavor == FLAVOR_CREATE) {
            MPI_Win_create(base, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        } else if (flavor == FLAVOR_ALLOCATE) {
            MPI_Win_allocate((MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        } else {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
            MPI_Win_attach(win, base, SIZE);
            MPI_Sendrecv(&base, 1, MPI_AINT, previous_rank, 0, &start, 1, MPI_AINT, next_rank, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        EXPECT(count_resident_pages(base, size) == 0);
        fill_pattern(base + offset, MIB, rank);
        fill_pattern(buffer + MIB, MIB, rank_count + flavor);
        MPI_Win_fence(0, win);
        MPI_Get(buffer, MIB, MPI_BYTE, next_rank, start + offset, MIB, MPI_BYTE, win);
        MPI_Put(buffer + MIB, MIB, MPI_BYTE, next_rank, start + offset + MIB, MIB, MPI_BYTE, win);
        MPI_Win_fence(0, win);
        verify_pattern(buffer, MIB, next_rank);
        verify_pattern(base + offset + MIB, MIB, rank_count + flavor);
        EXPECT(count_resident_pages(base, size) * getpagesize() <= 16 * MIB);
        MPI_Win_free(&win);
        if (flavor != FLAVOR_ALLOCATE)
            munmap(base, size);
    }
    free(buffer);
}

/* Puts and gets `size` bytes in one call each, with `memory` as both the window and the origin. */
static void exchange_through_window(char *memory, int size)
{
    char *buffer = allocate_buffer(size);
    MPI_Win win;

    fill_pattern(memory, size, rank);
    MPI_Win_create(memory, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Get(buffer, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    verify_pattern(buffer, size, next_rank);
    MPI_Put(buffer, size, MPI_BYTE, previous_rank, 0, size, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    verify_pattern(memory, size, (rank + 2) % rank_count);
    MPI_Win_free(&win);
    free(buffer);
}

static void test_transfer_over_locked_memory_limit(void)
{
    constexpr int SIZE = 20 * MIB;
    char *memory = allocate_buffer(SIZE);

    exchange_through_window(memory, SIZE);
    free(memory);
}

/* Maps a new temporary file that holds the pattern with the seed `rank`. */
static char *map_file(int size, int protection, int flags)
{
    char *contents = allocate_buffer(size);
    char path[4096];

    snprintf(path, sizeof(path), "%s/window.XXXXXX", getenv("TMPDIR") ?: "/tmp");
    int descriptor = mkstemp(path);
    fill_pattern(contents, size, rank);
    EXPECT(descriptor >= 0 && unlink(path) == 0 && write(descriptor, contents, size) == size);
    char *mapping = mmap(nullptr, size, protection, flags, descriptor, 0);
    EXPECT(mapping != MAP_FAILED);
    close(descriptor);
    free(contents);
    return mapping;
}

static void test_kinds_of_memory(void)
{
    constexpr int SIZE = 300 * KIB;
    constexpr int READ_WRITE = PROT_READ | PROT_WRITE;
    static char static_memory[SIZE];
    char stack_memory[SIZE], *mpi_memory;
    char *mappings[] = {map_file(SIZE, READ_WRITE, MAP_SHARED),
                        map_file(SIZE, READ_WRITE, MAP_PRIVATE),
                        mmap(nullptr, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)};
    int segment_id = shmget(IPC_PRIVATE, SIZE, 0600);
    char *segment = shmat(segment_id, nullptr, 0);

    EXPECT(shmctl(segment_id, IPC_RMID, nullptr) == 0);
    exchange_through_window(segment, SIZE);
    shmdt(segment);
    exchange_through_window(static_memory, SIZE);
    exchange_through_window(stack_memory, SIZE);
    MPI_Alloc_mem(SIZE, MPI_INFO_NULL, &mpi_memory);
    exchange_through_window(mpi_memory, SIZE);
    MPI_Free_mem(mpi_memory);
    for (size_t i = 0; i < countof(mappings); i++) {
        exchange_through_window(mappings[i], SIZE);
        munmap(mappings[i], SIZE);
    }
}

/* A read-only mapping is a window for gets and for MPI_NO_OP, and the source of a message. */
static void test_read_only_file(void)
{
    char *mapping = map_file(MIB, PROT_READ, MAP_SHARED), *buffer = allocate_buffer(MIB);
    MPI_Win win;

    MPI_Sendrecv(mapping, MIB, MPI_BYTE, previous_rank, 0, buffer, MIB, MPI_BYTE, next_rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    verify_pattern(buffer, MIB, next_rank);
    MPI_Win_create(mapping, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(MPI_MODE_NOPUT, win);
    for (int size = MIB; size >= 8; size /= 32) {
        memset(buffer, 0, size);
        MPI_Get(buffer, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
        MPI_Win_fence(MPI_MODE_NOPUT, win);
        verify_pattern(buffer, size, next_rank);
    }
    memset(buffer, 0, 8);
    MPI_Fetch_and_op(nullptr, buffer, MPI_INT64_T, next_rank, 0, MPI_NO_OP, win);
    MPI_Win_fence(0, win);
    verify_pattern(buffer, 8, next_rank);
    MPI_Win_free(&win);
    munmap(mapping, MIB);
    free(buffer);
}

/* The owner replaces the pages of its window between epochs. No access may use the old pages. */
static void test_replaced_pages(void)
{
    for (int size = 4 * KIB; size <= MIB; size *= 16) {
        char *base = map_pages(size), *buffer = allocate_buffer(size);
        MPI_Win win;

        MPI_Win_create(base, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        for (int round = 0; round < 4; round++) {
            if (round % 2)
                EXPECT(madvise(base, size, MADV_DONTNEED) == 0);
            else
                EXPECT(mmap(base, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == base);
            fill_pattern(base, size, 2 * round);
            MPI_Win_fence(0, win);
            MPI_Get(buffer, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
            MPI_Win_fence(0, win);
            verify_pattern(buffer, size, 2 * round);
            fill_pattern(buffer, size, 2 * round + 1);
            MPI_Put(buffer, size, MPI_BYTE, next_rank, 0, size, MPI_BYTE, win);
            MPI_Win_fence(0, win);
            verify_pattern(base, size, 2 * round + 1);
        }
        MPI_Win_free(&win);
        munmap(base, size);
        free(buffer);
    }
}

/*
 * Calls `run_batch` several times, and checks that the heap stops growing. Buffer pools may grow in
 * any batch, but a leak grows the heap in each of them.
 */
static void expect_no_leak(void (*run_batch)(const struct fixture *, int),
                           const struct fixture *fixture, int iteration_count)
{
    long min_growth = PTRDIFF_MAX;

    for (int batch = 0; batch < 4; batch++) {
        long heap_bytes = get_heap_bytes();

        run_batch(fixture, iteration_count);
        MPI_Barrier(MPI_COMM_WORLD);
        long growth = get_heap_bytes() - heap_bytes;
        min_growth = growth < min_growth ? growth : min_growth;
    }
    if (min_growth >= 16 * iteration_count)
        abort_test("each batch of %d iterations grew the heap by at least %ld bytes",
                   iteration_count, min_growth);
}

static void accumulate_and_flush(const struct fixture *fixture, int iteration_count)
{
    for (int i = 0; i < iteration_count; i++) {
        MPI_Accumulate(&(double){1}, 1, MPI_DOUBLE, next_rank, 0, 1, MPI_DOUBLE, MPI_SUM,
                       fixture->win);
        MPI_Win_flush(next_rank, fixture->win);
    }
}

static void test_accumulate_growth(void)
{
    struct fixture fixture = create_fixture(FLAVOR_ALLOCATE, sizeof(double));
    int iteration_count = scale_iterations(1000);

    MPI_Win_lock_all(0, fixture.win);
    expect_no_leak(accumulate_and_flush, &fixture, iteration_count);
    synchronize_in_epoch(&fixture);
    MPI_Win_unlock_all(fixture.win);
    EXPECT(*(double *)fixture.base == 4 * iteration_count);
    free_fixture(&fixture);
}

static void make_each_kind_of_call(const struct fixture *fixture, int iteration_count)
{
    static long operands[16 * KIB], results[16 * KIB];
    MPI_Aint start = fixture->starts[next_rank];
    MPI_Win win = fixture->win;
    MPI_Group group;

    MPI_Win_get_group(win, &group);
    for (int i = 0; i < iteration_count; i++) {
        MPI_Datatype strided_type;
        MPI_Request requests[2];

        MPI_Type_vector(4, 1, 2, MPI_LONG, &strided_type);
        MPI_Type_commit(&strided_type);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank, 0, win);
        MPI_Rget_accumulate(operands, 4, MPI_LONG, results, 1, strided_type, next_rank, start, 1,
                            strided_type, MPI_SUM, win, &requests[0]);
        MPI_Rput(operands, 8 * KIB, MPI_LONG, next_rank, start + KIB, 8 * KIB, MPI_LONG, win,
                 &requests[1]);
        MPI_Type_free(&strided_type);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Win_unlock(next_rank, win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_post(group, 0, win);
        MPI_Win_start(group, 0, win);
        MPI_Get(results, 8 * KIB, MPI_LONG, next_rank, start, 8 * KIB, MPI_LONG, win);
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    }
    MPI_Group_free(&group);
}

static void test_calls_do_not_leak(void)
{
    struct fixture fixture = create_fixture(FLAVOR_DYNAMIC, 128 * KIB);

    expect_no_leak(make_each_kind_of_call, &fixture, scale_iterations(100));
    free_fixture(&fixture);
}

static void create_and_free_windows(const struct fixture *, int iteration_count)
{
    for (int i = 0; i < iteration_count; i++) {
        for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
            struct fixture fixture = create_fixture(flavor, 128 * KIB);

            make_each_kind_of_call(&fixture, 1);
            free_fixture(&fixture);
        }
    }
}

static void test_windows_do_not_leak(void)
{
    int iteration_count = use_small_sizes ? 4 : 20;

    create_and_free_windows(nullptr, 1);
    size_t mapping_count = count_mappings(), descriptor_count = count_descriptors();
    expect_no_leak(create_and_free_windows, nullptr, iteration_count);
    EXPECT(count_mappings() < mapping_count + 4 * iteration_count);
    EXPECT(count_descriptors() <= descriptor_count);
}

/* The origin waits for the target instead of queuing copies of all operations before a flush. */
static void test_backlog_is_bounded(void)
{
    constexpr int COUNT = 512;
    struct fixture fixture = create_fixture(FLAVOR_CREATE, COUNT * sizeof(long));
    long operands[COUNT], resident_bytes = read_status_bytes("VmRSS:");
    int call_count = scale_iterations(20000);

    for (int i = 0; i < COUNT; i++)
        operands[i] = 1;
    MPI_Win_lock_all(0, fixture.win);
    for (int i = 0; i < call_count; i++)
        MPI_Accumulate(operands, COUNT, MPI_LONG, next_rank, 0, COUNT, MPI_LONG, MPI_SUM,
                       fixture.win);
    EXPECT(read_status_bytes("VmRSS:") - resident_bytes < 24 * MIB);
    synchronize_in_epoch(&fixture);
    MPI_Win_unlock_all(fixture.win);
    EXPECT(((long *)fixture.base)[COUNT - 1] == call_count);
    free_fixture(&fixture);
}

/* Creates `window_count` windows, uses each between all pairs of ranks, and reports their cost. */
static void measure_windows(enum flavor flavor, int window_count)
{
    static const char *const flavor_names[] = {"created", "allocated", "dynamic"};
    struct fixture *fixtures = allocate_buffer(window_count * sizeof(*fixtures));
    long costs[] = {-get_heap_bytes(), -read_status_bytes("VmRSS:"), -(long)count_descriptors()};

    for (int i = 0; i < window_count; i++) {
        fixtures[i] = create_fixture(flavor, sizeof(long));
        MPI_Win_lock_all(0, fixtures[i].win);
        for (int peer = 0; peer < rank_count; peer++)
            MPI_Accumulate(&(long){i}, 1, MPI_LONG, peer, fixtures[i].starts[peer], 1, MPI_LONG,
                           MPI_SUM, fixtures[i].win);
        MPI_Win_unlock_all(fixtures[i].win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    costs[0] += get_heap_bytes();
    costs[1] += read_status_bytes("VmRSS:");
    costs[2] += (long)count_descriptors();
    MPI_Allreduce(MPI_IN_PLACE, costs, countof(costs), MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
    if (rank == 0 && window_count > 1)
        printf("%d %s windows on %d ranks: %ld heap bytes and %ld resident bytes for each, "
               "%ld descriptors in all\n",
               window_count, flavor_names[flavor], rank_count, costs[0] / window_count,
               costs[1] / window_count, costs[2]);
    for (int i = 0; i < window_count; i++) {
        EXPECT(*(long *)fixtures[i].base == (long)i * rank_count);
        free_fixture(&fixtures[i]);
    }
    free(fixtures);
    if (window_count > 1) {
        EXPECT(costs[0] / window_count < 32 * KIB + rank_count * 512);
        EXPECT(costs[1] / window_count < 64 * KIB + rank_count * 512);
        EXPECT(costs[2] < window_count / 2);
    }
}

/* The single window connects the ranks, so that the measurement excludes the connections. */
static void measure_each_flavor(int window_count)
{
    measure_windows(FLAVOR_CREATE, 1);
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++)
        measure_windows(flavor, window_count);
}

static void test_cost_of_1000_windows(void)
{
    measure_each_flavor(scale_iterations(1000));
}

static void test_cost_of_20_windows(void)
{
    measure_each_flavor(20);
}

/* Returns the bytes that all interfaces of this network namespace have received. */
static unsigned long long get_received_bytes(void)
{
    FILE *file = fopen("/proc/net/dev", "r");
    unsigned long long total = 0;
    char line[512];

    EXPECT(file);
    while (fgets(line, sizeof(line), file))
        if (strchr(line, ':'))
            total += strtoull(strchr(line, ':') + 1, nullptr, 10);
    fclose(file);
    return total;
}

/* All ranks must be on one host. Their data must not go through a socket. */
static void test_one_host_uses_shared_memory(void)
{
    constexpr int COUNT = 128 * KIB;
    long *buffer = allocate_buffer(COUNT * sizeof(long));

    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, COUNT * sizeof(long));
        unsigned long long received_bytes = get_received_bytes();
        MPI_Aint start = fixture.starts[next_rank];

        MPI_Win_lock_all(0, fixture.win);
        MPI_Put(buffer, COUNT, MPI_LONG, next_rank, start, COUNT, MPI_LONG, fixture.win);
        MPI_Win_flush(next_rank, fixture.win);
        MPI_Accumulate(buffer, COUNT, MPI_LONG, next_rank, start, COUNT, MPI_LONG, MPI_SUM,
                       fixture.win);
        MPI_Win_flush(next_rank, fixture.win);
        MPI_Get(buffer, COUNT, MPI_LONG, next_rank, start, COUNT, MPI_LONG, fixture.win);
        MPI_Win_unlock_all(fixture.win);
        received_bytes = get_received_bytes() - received_bytes;
        if (received_bytes > COUNT * sizeof(long) / 4)
            abort_test("%llu bytes for a window of flavor %d went through a network interface",
                       received_bytes, flavor);
        free_fixture(&fixture);
    }
    free(buffer);
}

const struct test_case test_cases[] = {
    TEST_CASE(big_window),
    TEST_CASE(transfer_over_locked_memory_limit),
    TEST_CASE(kinds_of_memory),
    TEST_CASE(read_only_file),
    TEST_CASE(replaced_pages),
    TEST_CASE(accumulate_growth),
    TEST_CASE(calls_do_not_leak),
    TEST_CASE(windows_do_not_leak),
    TEST_CASE(backlog_is_bounded),
    EXPLICIT_TEST_CASE(cost_of_1000_windows),
    EXPLICIT_TEST_CASE(cost_of_20_windows),
    EXPLICIT_TEST_CASE(one_host_uses_shared_memory),
    {},
};
