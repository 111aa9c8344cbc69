/* One-sided communication, with each window flavor and each synchronization mode. */
#include "tests/mpi/harness.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum window_flavor : uint8_t { CREATED, ALLOCATED, DYNAMIC, FLAVOR_COUNT };
enum sync_mode : uint8_t { FENCE, POST_START, LOCK, LOCK_ALL, SYNC_MODE_COUNT };

struct window {
    MPI_Win win;
    enum window_flavor flavor;
    char *base;
    MPI_Aint *displacements; /* the displacement of each rank's first byte */
};

static struct window open_window(enum window_flavor flavor, size_t size)
{
    struct window window = {.flavor = flavor,
                            .displacements = allocate_buffer(rank_count * sizeof(MPI_Aint))};
    MPI_Aint displacement;

    if (flavor == ALLOCATED) {
        MPI_Win_allocate((MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.base,
                         &window.win);
        memset(window.base, 0, size);
    } else if (flavor == CREATED) {
        window.base = allocate_buffer(size);
        MPI_Win_create(window.base, (MPI_Aint)size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.win);
    } else {
        window.base = allocate_buffer(size);
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.win);
        MPI_Win_attach(window.win, window.base, (MPI_Aint)size);
        MPI_Get_address(window.base, &displacement);
        MPI_Allgather(&displacement, 1, MPI_AINT, window.displacements, 1, MPI_AINT,
                      MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return window;
}

static void close_window(struct window *window)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (window->flavor == DYNAMIC)
        MPI_Win_detach(window->win, window->base);
    MPI_Win_free(&window->win);
    if (window->flavor != ALLOCATED)
        free(window->base);
    free(window->displacements);
}

static MPI_Group create_single_rank_group(int member)
{
    MPI_Group world, group;

    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static void begin_epoch(MPI_Win win, enum sync_mode sync_mode, int origin, int target)
{
    MPI_Group origins = create_single_rank_group(origin),
              targets = create_single_rank_group(target);

    MPI_Barrier(MPI_COMM_WORLD);
    if (sync_mode == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (sync_mode == POST_START) {
        MPI_Win_post(origins, 0, win);
        MPI_Win_start(targets, 0, win);
    } else if (sync_mode == LOCK) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    } else {
        MPI_Win_lock_all(0, win);
    }
    MPI_Group_free(&origins);
    MPI_Group_free(&targets);
}

/* Active-target synchronization alone must make the data visible, so no barrier follows it. */
static void end_epoch(MPI_Win win, enum sync_mode sync_mode, int target)
{
    if (sync_mode == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (sync_mode == POST_START) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        if (sync_mode == LOCK)
            MPI_Win_unlock(target, win);
        else
            MPI_Win_unlock_all(win);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void run_puts_and_gets(int origin, int target)
{
    static const int sizes[] = {1, 4099, 300 * KIB + 5};
    int half_size = 512 * KIB, seed = 0;
    char *put_buffer = allocate_buffer(half_size), *get_buffer = allocate_buffer(half_size);

    for (enum window_flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct window window = open_window(flavor, 2 * half_size);
        MPI_Aint displacement = window.displacements[target];

        for (enum sync_mode sync_mode = 0; sync_mode < SYNC_MODE_COUNT; sync_mode++) {
            for (size_t i = 0; i < countof(sizes); i++, seed += 2 * rank_count) {
                int size = sizes[i];

                fill_pattern(put_buffer, size, seed + rank);
                fill_pattern(window.base + half_size + 1, size, seed + rank_count + rank);
                begin_epoch(window.win, sync_mode, origin, target);
                MPI_Put(put_buffer, size, MPI_BYTE, target, displacement + 3, size, MPI_BYTE,
                        window.win);
                MPI_Get(get_buffer, size, MPI_BYTE, target, displacement + half_size + 1, size,
                        MPI_BYTE, window.win);
                end_epoch(window.win, sync_mode, target);
                verify_pattern(window.base + 3, size, seed + origin);
                verify_pattern(get_buffer, size, seed + rank_count + target);
            }
        }
        close_window(&window);
    }
    free(put_buffer);
    free(get_buffer);
}

static void test_put_get_next_rank(void)
{
    run_puts_and_gets(previous_rank, next_rank);
}

static void test_put_get_own_rank(void)
{
    run_puts_and_gets(rank, rank);
}

/* After MPI_Win_flush, a message to the target must not arrive before the data of the put. */
static void test_flush_and_requests(void)
{
    constexpr int BUFFER_SIZE = 100 * KIB;
    struct window window = open_window(CREATED, BUFFER_SIZE);
    char *buffer = allocate_buffer(BUFFER_SIZE);
    MPI_Request request;

    MPI_Win_lock_all(0, window.win);
    for (int round = 0; round < (use_small_sizes ? 5 : 50); round++) {
        fill_pattern(buffer, BUFFER_SIZE, round * rank_count + rank);
        MPI_Rput(buffer, BUFFER_SIZE, MPI_BYTE, next_rank, 0, BUFFER_SIZE, MPI_BYTE, window.win,
                 &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(buffer, 0, BUFFER_SIZE);
        MPI_Win_flush(next_rank, window.win);
        MPI_Sendrecv(nullptr, 0, MPI_BYTE, next_rank, 0, nullptr, 0, MPI_BYTE, previous_rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Win_sync(window.win);
        verify_pattern(window.base, BUFFER_SIZE, round * rank_count + previous_rank);

        MPI_Rget(buffer, BUFFER_SIZE, MPI_BYTE, next_rank, 0, BUFFER_SIZE, MPI_BYTE, window.win,
                 &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify_pattern(buffer, BUFFER_SIZE, round * rank_count + rank);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(window.win);
    close_window(&window);
    free(buffer);
}

/* Thousands of small operations in flight at once. */
static void test_strided(void)
{
    int count = use_small_sizes ? 300 : 5000;
    struct window window = open_window(CREATED, 2 * sizeof(int) * count);
    int *put_buffer = allocate_buffer(count * sizeof(int)),
        *get_buffer = allocate_buffer(count * sizeof(int));
    const int *window_values = (const int *)window.base;
    MPI_Datatype strided_type;

    MPI_Type_vector(count, 1, 2, MPI_INT, &strided_type);
    MPI_Type_commit(&strided_type);
    for (int i = 0; i < count; i++)
        put_buffer[i] = i + rank;
    MPI_Win_fence(0, window.win);
    MPI_Put(put_buffer, count, MPI_INT, next_rank, 0, 1, strided_type, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Accumulate(put_buffer, count, MPI_INT, next_rank, 0, 1, strided_type, MPI_SUM, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Get(get_buffer, count, MPI_INT, next_rank, 0, 1, strided_type, window.win);
    MPI_Win_fence(0, window.win);
    for (long i = 0; i < count; i++)
        EXPECT(get_buffer[i] == 2 * (i + rank) && window_values[2 * i] == 2 * (i + previous_rank) &&
               window_values[2 * i + 1] == 0);
    MPI_Type_free(&strided_type);
    close_window(&window);
    free(put_buffer);
    free(get_buffer);
}

struct counters {
    int64_t ticket, swap_count, xor_bits, max_ticket;
    double double_sum;
    int32_t int32_sum, guard;
};

#define GET_DISPLACEMENT(window, name)                                                             \
    ((window).displacements[0] + (MPI_Aint)offsetof(struct counters, name))

static void increment_by_compare_swap(const struct window *window)
{
    int64_t observed = 0, expected, desired;

    do {
        expected = observed;
        desired = expected + 1;
        MPI_Compare_and_swap(&desired, &expected, &observed, MPI_INT64_T, 0,
                             GET_DISPLACEMENT(*window, swap_count), window->win);
        MPI_Win_flush(0, window->win);
    } while (observed != expected);
}

/*
 * All ranks, including rank 0, update rank 0's counters. No update may be lost, and each value of
 * `ticket` must be fetched exactly once.
 */
static void test_atomics(void)
{
    int round_count = use_small_sizes ? 10 : 100, total = round_count * rank_count;

    for (enum window_flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct window window = open_window(flavor, sizeof(struct counters));
        const struct counters *counters = (const struct counters *)window.base;
        const int64_t one = 1, bit = INT64_C(1) << rank % 63;
        int *ticket_counts = allocate_buffer(total * sizeof(int));
        const int32_t minus_one = -1;
        const double half = 0.5;
        MPI_Win win = window.win;

        MPI_Win_lock_all(0, win);
        for (int round = 0; round < round_count; round++) {
            int64_t ticket;

            MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, GET_DISPLACEMENT(window, ticket),
                             MPI_SUM, win);
            MPI_Win_flush(0, win);
            EXPECT(ticket >= 0 && ticket < total);
            ticket_counts[ticket]++;
            MPI_Accumulate(&ticket, 1, MPI_INT64_T, 0, GET_DISPLACEMENT(window, max_ticket), 1,
                           MPI_INT64_T, MPI_MAX, win);
            MPI_Accumulate(&bit, 1, MPI_INT64_T, 0, GET_DISPLACEMENT(window, xor_bits), 1,
                           MPI_INT64_T, MPI_BXOR, win);
            MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, GET_DISPLACEMENT(window, double_sum), 1,
                           MPI_DOUBLE, MPI_SUM, win);
            MPI_Accumulate(&minus_one, 1, MPI_INT32_T, 0, GET_DISPLACEMENT(window, int32_sum), 1,
                           MPI_INT32_T, MPI_SUM, win);
            increment_by_compare_swap(&window);
        }
        MPI_Win_unlock_all(win);

        MPI_Allreduce(MPI_IN_PLACE, ticket_counts, total, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        for (int i = 0; i < total; i++)
            EXPECT(ticket_counts[i] == 1);
        if (rank == 0) {
            EXPECT(counters->ticket == total && counters->swap_count == total &&
                   counters->max_ticket == total - 1);
            EXPECT(counters->xor_bits == 0 && counters->double_sum == total * half);
            EXPECT(counters->int32_sum == -total && counters->guard == 0);
        }
        close_window(&window);
        free(ticket_counts);
    }
}

/* The fields of a packed struct are unaligned, which no device's atomics support. */
static void test_unaligned_atomics(void)
{
    struct window window = open_window(CREATED, 32);
    const int64_t operand = 1000 + rank, zero = 0;
    int64_t old = -1, old_swap_value = -1, final_values[2];

    MPI_Win_fence(0, window.win);
    MPI_Fetch_and_op(&operand, &old, MPI_INT64_T, next_rank, 3, MPI_SUM, window.win);
    MPI_Compare_and_swap(&operand, &zero, &old_swap_value, MPI_INT64_T, next_rank, 11, window.win);
    MPI_Win_fence(0, window.win);
    memcpy(final_values, window.base + 3, sizeof(final_values));
    EXPECT(old == 0 && old_swap_value == 0 && final_values[0] == 1000 + previous_rank &&
           final_values[1] == 1000 + previous_rank);
    close_window(&window);
}

/* An implementation may split a long or non-contiguous call into fragments. */
static void test_fragmented_get_accumulate(void)
{
    constexpr int CONTIGUOUS_COUNT = 515;
    constexpr int STRIDED_COUNT = 5;
    int64_t ones[CONTIGUOUS_COUNT], old[CONTIGUOUS_COUNT];
    MPI_Datatype strided_type;
    MPI_Request request;

    MPI_Type_vector(STRIDED_COUNT, 1, 2, MPI_INT64_T, &strided_type);
    MPI_Type_commit(&strided_type);
    for (enum window_flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct window window = open_window(flavor, sizeof(old));
        MPI_Aint displacement = window.displacements[next_rank];

        for (int i = 0; i < CONTIGUOUS_COUNT; i++) {
            ((int64_t *)window.base)[i] = 10 * i + rank;
            ones[i] = 1;
        }
        begin_epoch(window.win, LOCK_ALL, previous_rank, next_rank);
        MPI_Get_accumulate(ones, CONTIGUOUS_COUNT, MPI_INT64_T, old, CONTIGUOUS_COUNT, MPI_INT64_T,
                           next_rank, displacement, CONTIGUOUS_COUNT, MPI_INT64_T, MPI_SUM,
                           window.win);
        MPI_Win_flush(next_rank, window.win);
        for (int i = 0; i < CONTIGUOUS_COUNT; i++)
            EXPECT(old[i] == 10 * i + next_rank);
        MPI_Rget_accumulate(ones, STRIDED_COUNT, MPI_INT64_T, old, STRIDED_COUNT, MPI_INT64_T,
                            next_rank, displacement, 1, strided_type, MPI_SUM, window.win,
                            &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < STRIDED_COUNT; i++)
            EXPECT(old[i] == 20 * i + next_rank + 1);
        end_epoch(window.win, LOCK_ALL, next_rank);
        close_window(&window);
    }
    MPI_Type_free(&strided_type);
}

static void test_compare_swap_32_bit(void)
{
    struct window window = open_window(CREATED, sizeof(int));
    int round_count = use_small_sizes ? 10 : 100, observed = 0;

    MPI_Win_lock_all(0, window.win);
    for (int success_count = 0; success_count < round_count;) {
        int expected = observed, desired = observed + 1;

        MPI_Compare_and_swap(&desired, &expected, &observed, MPI_INT, 0, 0, window.win);
        MPI_Win_flush(0, window.win);
        success_count += observed == expected;
    }
    end_epoch(window.win, LOCK_ALL, 0);
    EXPECT(rank != 0 || *(int *)window.base == round_count * rank_count);
    close_window(&window);
}

/*
 * MPI does not guarantee that different atomic operations on one word are mutually atomic, but
 * programs rely on it.
 */
static void test_mixed_add_and_compare_swap(void)
{
    struct window window = open_window(CREATED, sizeof(struct counters));
    int round_count = use_small_sizes ? 10 : 100;
    const int64_t one = 1;
    int64_t old;

    MPI_Win_lock_all(0, window.win);
    for (int round = 0; rank != 0 && round < round_count; round++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, GET_DISPLACEMENT(window, swap_count), MPI_SUM,
                         window.win);
        MPI_Win_flush(0, window.win);
        increment_by_compare_swap(&window);
    }
    MPI_Win_unlock_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(rank != 0 ||
           ((struct counters *)window.base)->swap_count == 2L * round_count * (rank_count - 1));
    close_window(&window);
}

static void on_page_fault(int, siginfo_t *fault, void *)
{
    usleep(use_small_sizes ? 500000 : 200000);
    mprotect(fault->si_addr, sizeof(int64_t), PROT_READ | PROT_WRITE);
}

/*
 * All ranks compare-and-swap rank 0's word, and exactly one must succeed. Rank 0's result buffer is
 * PROT_NONE, so on_page_fault() delays it in the middle of a non-atomic implementation.
 */
static void test_local_compare_swap_is_atomic(void)
{
    struct sigaction handler = {.sa_sigaction = on_page_fault, .sa_flags = SA_SIGINFO}, old_handler;
    const int64_t zero = 0, desired = 1 + rank;

    sigaction(SIGSEGV, &handler, &old_handler);
    for (enum window_flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct window window = open_window(flavor, sizeof(int64_t));
        int64_t *old = mmap(nullptr, sizeof(*old), rank ? PROT_READ | PROT_WRITE : PROT_NONE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int success_count;

        MPI_Win_lock_all(0, window.win);
        MPI_Barrier(MPI_COMM_WORLD);
        usleep(rank ? 50000 : 0);
        MPI_Compare_and_swap(&desired, &zero, old, MPI_INT64_T, 0, window.displacements[0],
                             window.win);
        MPI_Win_unlock_all(window.win);
        success_count = *old == 0;
        MPI_Allreduce(MPI_IN_PLACE, &success_count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        EXPECT(success_count == 1);
        munmap(old, sizeof(*old));
        close_window(&window);
    }
    sigaction(SIGSEGV, &old_handler, nullptr);
}

/*
 * Rank 0 calls only MPI_Get and MPI_Win_flush until rank 1 sets a flag. Rank 1 first receives a
 * long message from rank 0, which needs progress on rank 0.
 */
static void test_flush_progresses_messages(void)
{
    constexpr int BUFFER_SIZE = 300 * KIB;
    struct window window = open_window(CREATED, sizeof(long));
    char *buffer = allocate_buffer(2 * BUFFER_SIZE);
    time_t deadline = time(nullptr) + 60;
    MPI_Datatype strided_type;
    MPI_Request request;
    long flag = rank;

    MPI_Type_vector(BUFFER_SIZE / 64, 64, 128, MPI_BYTE, &strided_type);
    MPI_Type_commit(&strided_type);
    MPI_Win_lock_all(0, window.win);
    if (rank == 0 && rank_count > 1) {
        MPI_Isend(buffer, 1, strided_type, 1, 0, MPI_COMM_WORLD, &request);
        while (!flag && time(nullptr) < deadline) {
            MPI_Get(&flag, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.win);
            MPI_Win_flush(0, window.win);
        }
        EXPECT(flag);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Recv(buffer, BUFFER_SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Put(&flag, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.win);
    }
    MPI_Win_unlock_all(window.win);
    MPI_Type_free(&strided_type);
    close_window(&window);
    free(buffer);
}

/* A get followed by a put loses no increment only if the lock excludes the other ranks. */
static void test_exclusive_lock(void)
{
    struct window window = open_window(CREATED, sizeof(long));
    int round_count = use_small_sizes ? 10 : 100;
    long value;

    for (int round = 0; round < round_count; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        MPI_Get(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.win);
        MPI_Win_flush(0, window.win);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, 0, 1, MPI_LONG, window.win);
        MPI_Win_unlock(0, window.win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(rank != 0 || *(long *)window.base == (long)round_count * rank_count);
    close_window(&window);
}

/* Rank 0 makes no MPI call until every other rank has read its window and incremented a counter. */
static void test_passive_target_without_progress(void)
{
    constexpr int BUFFER_SIZE = 200 * KIB;
    struct window window = open_window(CREATED, BUFFER_SIZE + sizeof(long));
    volatile long *finished_count = (volatile long *)(window.base + BUFFER_SIZE);
    time_t deadline = time(nullptr) + 60;
    char *buffer = allocate_buffer(BUFFER_SIZE);
    const long one = 1;

    fill_pattern(window.base, BUFFER_SIZE, 7);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        while (*finished_count != rank_count - 1 && time(nullptr) < deadline)
            usleep(1000);
        EXPECT(*finished_count == rank_count - 1);
    } else {
        usleep(100000);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
        MPI_Get(buffer, BUFFER_SIZE, MPI_BYTE, 0, 0, BUFFER_SIZE, MPI_BYTE, window.win);
        MPI_Win_flush(0, window.win);
        verify_pattern(buffer, BUFFER_SIZE, 7);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, BUFFER_SIZE, 1, MPI_LONG, MPI_SUM, window.win);
        MPI_Win_unlock(0, window.win);
    }
    close_window(&window);
    free(buffer);
}

/* The window has size 0 on every rank except rank 0. */
static void test_empty_windows(void)
{
    long value = 41 + rank, result = 0;
    MPI_Win win;

    MPI_Win_create(rank ? nullptr : &value, rank ? 0 : sizeof(value), 1, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Get(&result, 1, MPI_LONG, 0, 0, 1, MPI_LONG, win);
    MPI_Put(nullptr, 0, MPI_LONG, next_rank, 0, 0, MPI_LONG, win);
    MPI_Win_fence(0, win);
    EXPECT(result == 41);
    MPI_Win_free(&win);
}

/* `allocate` is MPI_Win_allocate or MPI_Win_allocate_shared. */
static void put_into_allocated_window(typeof(MPI_Win_allocate) *allocate)
{
    long *base, value = 41 + rank;
    MPI_Win win;

    allocate(sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&base, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&value, 1, MPI_LONG, next_rank, 0, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    EXPECT(*base == 41 + previous_rank);
    MPI_Win_free(&win);
}

static void test_allocated_window(void)
{
    put_into_allocated_window(MPI_Win_allocate);
}

/* All ranks must be on one host. */
static void test_shared_window(void)
{
    put_into_allocated_window(MPI_Win_allocate_shared);
}

/*
 * MPI_Finalize frees leaked windows in the order of their local handles. A temporary window makes
 * that order on rank 0 the reverse of the other ranks'. A datatype that was used is leaked too.
 */
static void test_leaked_windows(void)
{
    static long values[3];
    MPI_Win temporary = MPI_WIN_NULL, first, second;
    MPI_Datatype strided_type;

    if (rank == 0)
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_SELF, &temporary);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &first);
    if (rank == 0)
        MPI_Win_free(&temporary);
    MPI_Win_create(values, sizeof(values), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &second);
    MPI_Type_vector(2, 1, 2, MPI_LONG, &strided_type);
    MPI_Type_commit(&strided_type);

    const long source[] = {41, 42};

    MPI_Win_fence(0, second);
    MPI_Put(source, 2, MPI_LONG, next_rank, 0, 1, strided_type, second);
    MPI_Win_fence(0, second);
    EXPECT(values[0] == 41 && values[1] == 0 && values[2] == 42);
}

const struct test_case test_cases[] = {
    TEST_CASE(put_get_next_rank),
    TEST_CASE(put_get_own_rank),
    TEST_CASE(flush_and_requests),
    TEST_CASE(strided),
    TEST_CASE(atomics),
    TEST_CASE(unaligned_atomics),
    TEST_CASE(fragmented_get_accumulate),
    TEST_CASE(compare_swap_32_bit),
    TEST_CASE(mixed_add_and_compare_swap),
    TEST_CASE(local_compare_swap_is_atomic),
    TEST_CASE(flush_progresses_messages),
    TEST_CASE(exclusive_lock),
    TEST_CASE(passive_target_without_progress),
    TEST_CASE(empty_windows),
    EXPLICIT_TEST_CASE(allocated_window),
    EXPLICIT_TEST_CASE(shared_window),
    EXPLICIT_TEST_CASE(leaked_windows),
    {},
};
