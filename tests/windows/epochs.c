/* Synchronization, progress, info keys and errors. */
#include "tests/support/clock.h"
#include "tests/windows/fixture.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr double TIMEOUT_SECONDS = 60;

/* Makes no MPI call. */
static void wait_for_value(const volatile long *word, long expected)
{
    double deadline = get_time_seconds() + TIMEOUT_SECONDS;

    while (*word != expected && get_time_seconds() < deadline)
        usleep(1000);
    EXPECT(*word == expected);
}

/* Every other rank, on this host or another, locks rank 0 and makes each kind of call. */
static void test_passive_target_makes_no_call(void)
{
    constexpr int SIZE = MIB + 8;
    char *buffer = allocate_buffer(SIZE);
    MPI_Datatype strided_type;

    MPI_Type_vector(1000, 1, 2, MPI_LONG, &strided_type);
    MPI_Type_commit(&strided_type);
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, SIZE + sizeof(long));
        MPI_Aint start = fixture.starts[0];
        MPI_Win win = fixture.win;
        long old;

        if (rank == 0) {
            wait_for_value((long *)(fixture.base + SIZE), rank_count - 1);
        } else {
            usleep(20000);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            fill_pattern(buffer, SIZE, rank);
            MPI_Put(buffer, SIZE, MPI_BYTE, 0, start, SIZE, MPI_BYTE, win);
            MPI_Win_flush(0, win);
            memset(buffer, 0, SIZE);
            MPI_Accumulate(buffer, 1000, MPI_LONG, 0, start, 1, strided_type, MPI_BOR, win);
            MPI_Win_flush(0, win);
            MPI_Get(buffer, SIZE, MPI_BYTE, 0, start, SIZE, MPI_BYTE, win);
            MPI_Win_unlock(0, win);
            verify_pattern(buffer, SIZE, rank);
            MPI_Win_lock_all(0, win);
            MPI_Fetch_and_op(&(long){1}, &old, MPI_LONG, 0, start + SIZE, MPI_SUM, win);
            MPI_Win_unlock_all(win);
        }
        free_fixture(&fixture);
    }
    MPI_Type_free(&strided_type);
    free(buffer);
}

/* All ranks hold shared locks at once, and an exclusive lock waits until they are released. */
static void test_shared_and_exclusive_locks(void)
{
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, sizeof(long));
        MPI_Aint start = fixture.starts[0];
        bool is_writer = rank == rank_count - 1;
        MPI_Win win = fixture.win;
        long value = -1;

        if (!is_writer) {
            if (rank % 2)
                MPI_Win_lock_all(0, win);
            else
                MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
            MPI_Get(&value, 1, MPI_LONG, 0, start, 1, MPI_LONG, win);
            MPI_Win_flush(0, win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (is_writer) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
            MPI_Put(&(long){5}, 1, MPI_LONG, 0, start, 1, MPI_LONG, win);
            MPI_Win_unlock(0, win);
        } else {
            usleep(50000);
            MPI_Get(&value, 1, MPI_LONG, 0, start, 1, MPI_LONG, win);
            if (rank % 2)
                MPI_Win_unlock_all(win);
            else
                MPI_Win_unlock(0, win);
            EXPECT(value == 0);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        EXPECT(rank != 0 || *(long *)fixture.base == 5);
        free_fixture(&fixture);
    }
}

/* The owner's lock protects its loads and stores, so MPI_Win_lock must acquire it at once. */
static void test_lock_protects_local_access(void)
{
    int round_count = scale_iterations(100);

    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture(flavor, sizeof(long));
        volatile long *word = (long *)fixture.base;

        for (int round = 0; round < round_count; round++) {
            long value;

            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, fixture.win);
            if (rank == 0) {
                value = *word;
                usleep(100);
                *word = value + 1;
            } else {
                MPI_Accumulate(&(long){1}, 1, MPI_LONG, 0, fixture.starts[0], 1, MPI_LONG, MPI_SUM,
                               fixture.win);
                MPI_Win_flush_local(0, fixture.win);
            }
            MPI_Win_unlock(0, fixture.win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        EXPECT(rank != 0 || *word == (long)round_count * rank_count);
        free_fixture(&fixture);
    }
}

/* A put must not reach the window before its owner has opened the exposure epoch. */
static void test_late_exposure(void)
{
    struct fixture fixture = create_fixture(FLAVOR_ALLOCATE, sizeof(long));
    long *word = (long *)fixture.base;
    MPI_Group group;

    MPI_Win_get_group(fixture.win, &group);
    for (long round = 1; round <= 2 * rank_count; round++) {
        if (rank == round / 2 % rank_count)
            usleep(20000);
        *word = -1;
        if (round % 2) {
            MPI_Win_fence(MPI_MODE_NOPRECEDE, fixture.win);
            MPI_Put(&round, 1, MPI_LONG, next_rank, 0, 1, MPI_LONG, fixture.win);
            MPI_Win_fence(MPI_MODE_NOSUCCEED | MPI_MODE_NOSTORE | MPI_MODE_NOPUT, fixture.win);
        } else {
            MPI_Win_post(group, 0, fixture.win);
            MPI_Win_start(group, 0, fixture.win);
            MPI_Put(&round, 1, MPI_LONG, next_rank, 0, 1, MPI_LONG, fixture.win);
            MPI_Win_complete(fixture.win);
            MPI_Win_wait(fixture.win);
        }
        EXPECT(*word == round);
    }
    MPI_Group_free(&group);
    free_fixture(&fixture);
}

/* MPI_Test alone completes a request. A request may also outlive its epoch and its window. */
static void test_request_completion(void)
{
    struct fixture fixture = create_fixture(FLAVOR_CREATE, sizeof(long));
    long first = -1, second = -1;
    MPI_Request request;

    *(long *)fixture.base = 10 + rank;
    MPI_Win_lock_all(0, fixture.win);
    synchronize_in_epoch(&fixture);
    MPI_Rget(&first, 1, MPI_LONG, next_rank, 0, 1, MPI_LONG, fixture.win, &request);
    for (int is_complete = false; !is_complete;)
        MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    EXPECT(first == 10 + next_rank);
    MPI_Rget(&second, 1, MPI_LONG, next_rank, 0, 1, MPI_LONG, fixture.win, &request);
    MPI_Win_unlock_all(fixture.win);
    free_fixture(&fixture);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(second == 10 + next_rank);
}

/* MPI_Win_free on the target returns only after the other ranks' epochs have ended. */
static void test_free_waits_for_origins(void)
{
    long word = 0;
    MPI_Win win;

    MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank != 0) {
        usleep(30000);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Accumulate(&(long){1}, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Win_free(&win);
    EXPECT(rank != 0 || word == rank_count - 1);
}

/* Disjoint and overlapping communicators create and use windows without a common barrier. */
static void test_subcommunicators(void)
{
    MPI_Comm comms[2];

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &comms[0]);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &comms[1]);
    for (int round = 0; round < scale_iterations(20) * FLAVOR_COUNT; round++) {
        MPI_Comm comm = comms[round / FLAVOR_COUNT % 2];
        struct fixture fixture =
            create_fixture_on(comm, round % FLAVOR_COUNT, sizeof(long), 1, MPI_INFO_NULL);
        long operand = 1L << rank % 32, expected_sum;
        int size;

        MPI_Comm_size(comm, &size);
        MPI_Win_fence(0, fixture.win);
        for (int peer = 0; peer < size; peer++)
            MPI_Accumulate(&operand, 1, MPI_LONG, peer, fixture.starts[peer], 1, MPI_LONG, MPI_SUM,
                           fixture.win);
        MPI_Win_fence(0, fixture.win);
        MPI_Allreduce(&operand, &expected_sum, 1, MPI_LONG, MPI_SUM, comm);
        EXPECT(*(long *)fixture.base == expected_sum);
        free_fixture(&fixture);
    }
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
}

static int on_attribute_copy(MPI_Comm, int, void *, void *, void *, int *)
{
    abort_test("creating a window called the communicator's attribute copy callback");
}

/* A window neither uses its communicator's messages or attributes, nor needs it to stay alive. */
static void test_independent_of_communicator(void)
{
    int keyval, message = -1;
    MPI_Request request;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(on_attribute_copy, MPI_COMM_NULL_DELETE_FN, &keyval, nullptr);
    MPI_Comm_set_attr(comm, keyval, nullptr);
    MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    struct fixture fixture = create_fixture_on(comm, FLAVOR_ALLOCATE, 4, 1, MPI_INFO_NULL);
    MPI_Win_fence(0, fixture.win);
    MPI_Send(&rank, 1, MPI_INT, next_rank, 0, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Put(&rank, 1, MPI_INT, next_rank, 0, 1, MPI_INT, fixture.win);
    MPI_Win_fence(0, fixture.win);
    EXPECT(message == previous_rank && *(int *)fixture.base == previous_rank);
    free_fixture(&fixture);
    MPI_Comm_free_keyval(&keyval);
}

static void *get_attribute(MPI_Win win, int keyval)
{
    void *value = nullptr;
    int is_set;

    MPI_Win_get_attr(win, keyval, &value, &is_set);
    EXPECT(is_set);
    return value;
}

static void test_attributes(void)
{
    struct fixture fixture =
        create_fixture_on(MPI_COMM_WORLD, FLAVOR_ALLOCATE, 100 + rank, 1 + rank, MPI_INFO_NULL);

    EXPECT(get_attribute(fixture.win, MPI_WIN_BASE) == fixture.base);
    EXPECT((uintptr_t)fixture.base % alignof(max_align_t) == 0);
    EXPECT(*(MPI_Aint *)get_attribute(fixture.win, MPI_WIN_SIZE) == 100 + rank);
    EXPECT(*(int *)get_attribute(fixture.win, MPI_WIN_DISP_UNIT) == 1 + rank);
    EXPECT(*(int *)get_attribute(fixture.win, MPI_WIN_CREATE_FLAVOR) == MPI_WIN_FLAVOR_ALLOCATE);
    EXPECT(*(int *)get_attribute(fixture.win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
    free_fixture(&fixture);
}

static void expect_info_value(MPI_Win win, const char *key, const char *expected)
{
    char value[MPI_MAX_INFO_VAL + 1] = "";
    MPI_Info info;
    int is_set;

    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &is_set);
    MPI_Info_free(&info);
    if (strcmp(value, expected) != 0)
        abort_test("the info key %s is \"%s\", expected \"%s\"", key, value, expected);
}

static void test_info_keys(void)
{
    static const char *const hints[][2] = {
        {"no_locks", "true"},           {"accumulate_ordering", "none"},
        {"accumulate_ops", "same_op"},  {"same_size", "true"},
        {"same_disp_unit", "true"},     {"alloc_shared_noncontig", "true"},
        {"an_unknown_key", "any value"}};
    MPI_Info info;

    MPI_Info_create(&info);
    for (size_t i = 0; i < countof(hints); i++)
        MPI_Info_set(info, hints[i][0], hints[i][1]);
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        struct fixture fixture = create_fixture_on(MPI_COMM_WORLD, flavor, sizeof(int), 1, info);
        MPI_Info update;
        int sum = 0;

        expect_info_value(fixture.win, "no_locks", "true");
        MPI_Win_fence(0, fixture.win);
        MPI_Accumulate(&(int){1}, 1, MPI_INT, 0, fixture.starts[0], 1, MPI_INT, MPI_SUM,
                       fixture.win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, fixture.win);

        MPI_Info_create(&update);
        MPI_Info_set(update, "no_locks", "false");
        MPI_Win_set_info(fixture.win, update);
        MPI_Info_free(&update);
        expect_info_value(fixture.win, "no_locks", "false");
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, fixture.win);
        MPI_Get(&sum, 1, MPI_INT, 0, fixture.starts[0], 1, MPI_INT, fixture.win);
        MPI_Win_unlock(0, fixture.win);
        EXPECT(sum == rank_count);
        free_fixture(&fixture);
    }
    MPI_Info_free(&info);
}

static int last_error_class;

/* NOLINTNEXTLINE(readability-non-const-parameter): MPI defines the signature */
static void on_window_error(MPI_Win *, int *error_code, ...)
{
    MPI_Error_class(*error_code, &last_error_class);
}

static void install_error_handler(MPI_Win win)
{
    MPI_Errhandler handler;

    MPI_Win_create_errhandler(on_window_error, &handler);
    MPI_Win_set_errhandler(win, handler);
    MPI_Errhandler_free(&handler);
}

/* The statements must call the window's error handler with an error of `error_class`. */
#define EXPECT_ERROR(error_class, ...)                                                             \
    do {                                                                                           \
        last_error_class = MPI_SUCCESS;                                                            \
        __VA_ARGS__;                                                                               \
        if (last_error_class != (error_class))                                                     \
            abort_test("line %d: the handler got the error class %d, expected %s", __LINE__,       \
                       last_error_class, #error_class);                                            \
        last_error_class = MPI_SUCCESS;                                                            \
    } while (0)

/* The error may be reported by the operation or by the next flush. */
static void access_outside_window(MPI_Win win, int peer, MPI_Aint start, int size, char *buffer)
{
    const MPI_Aint end = start + size;
    MPI_Datatype forward_type, backward_type;
    MPI_Request request = MPI_REQUEST_NULL;

#define EXPECT_RANGE_ERROR(call) EXPECT_ERROR(MPI_ERR_RMA_RANGE, call; MPI_Win_flush(peer, win))
    MPI_Type_vector(2, 1, size, MPI_BYTE, &forward_type);
    MPI_Type_vector(2, 1, -2, MPI_BYTE, &backward_type);
    MPI_Type_commit(&forward_type);
    MPI_Type_commit(&backward_type);
    EXPECT_RANGE_ERROR(MPI_Put(buffer, 1, MPI_BYTE, peer, end, 1, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Put(buffer, 8, MPI_BYTE, peer, end - 7, 8, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Put(buffer, size, MPI_BYTE, peer, start + 1, size, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Put(buffer, 8, MPI_BYTE, peer, PTRDIFF_MAX - 3, 8, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Put(buffer, 2, MPI_BYTE, peer, start, 1, forward_type, win));
    EXPECT_RANGE_ERROR(MPI_Put(buffer, 2, MPI_BYTE, peer, start + 1, 1, backward_type, win));
    EXPECT_RANGE_ERROR(MPI_Get(buffer, 8, MPI_BYTE, peer, end - 7, 8, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Get(buffer, size, MPI_BYTE, peer, start + 1, size, MPI_BYTE, win));
    EXPECT_RANGE_ERROR(MPI_Rget(buffer, 8, MPI_BYTE, peer, end, 8, MPI_BYTE, win, &request));
    EXPECT_RANGE_ERROR(MPI_Accumulate(buffer, 2, MPI_INT, peer, end - 4, 2, MPI_INT, MPI_SUM, win));
    EXPECT_RANGE_ERROR(MPI_Fetch_and_op(buffer, buffer + 8, MPI_LONG, peer, end, MPI_SUM, win));
    EXPECT_RANGE_ERROR(
        MPI_Compare_and_swap(buffer, buffer + 8, buffer + 16, MPI_LONG, peer, end - 4, win));
#undef EXPECT_RANGE_ERROR
    MPI_Type_free(&forward_type);
    MPI_Type_free(&backward_type);
}

/* The bytes around the window stay unchanged, and the window works after the errors. */
static void test_access_outside_window(void)
{
    constexpr int SIZE = 200 * KIB + 8;
    constexpr int GUARD_SIZE = 64;
    char *memory = allocate_buffer(SIZE + 2 * GUARD_SIZE), *buffer = allocate_buffer(SIZE);

    fill_pattern(memory, GUARD_SIZE, 1);
    fill_pattern(memory + GUARD_SIZE + SIZE, GUARD_SIZE, 2);
    for (enum flavor flavor = 0; flavor < FLAVOR_COUNT; flavor++) {
        MPI_Aint own_start = 0, start;
        void *base = memory + GUARD_SIZE;
        MPI_Win win;

        if (flavor == FLAVOR_CREATE) {
            MPI_Win_create(base, SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        } else if (flavor == FLAVOR_ALLOCATE) {
            MPI_Win_allocate(SIZE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        } else {
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
            MPI_Win_attach(win, base, SIZE);
            MPI_Get_address(base, &own_start);
        }
        MPI_Sendrecv(&own_start, 1, MPI_AINT, previous_rank, 0, &start, 1, MPI_AINT, next_rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        install_error_handler(win);
        memset(buffer, 0xff, SIZE);
        MPI_Win_lock_all(0, win);
        access_outside_window(win, rank, own_start, SIZE, buffer);
        access_outside_window(win, next_rank, start, SIZE, buffer);
        MPI_Barrier(MPI_COMM_WORLD);
        fill_pattern(buffer, SIZE, flavor);
        MPI_Put(buffer, SIZE, MPI_BYTE, next_rank, start, SIZE, MPI_BYTE, win);
        MPI_Win_unlock_all(win);
        MPI_Barrier(MPI_COMM_WORLD);
        EXPECT(last_error_class == MPI_SUCCESS);
        verify_pattern(base, SIZE, flavor);
        verify_pattern(memory, GUARD_SIZE, 1);
        verify_pattern(memory + GUARD_SIZE + SIZE, GUARD_SIZE, 2);
        MPI_Win_free(&win);
    }
    free(memory);
    free(buffer);
}

/* The product of the displacement and its unit is 2^64, which is 0 in 64-bit arithmetic. */
static void test_displacement_overflow(void)
{
    struct fixture fixture = create_fixture_on(MPI_COMM_WORLD, FLAVOR_CREATE, 8, 8, MPI_INFO_NULL);

    install_error_handler(fixture.win);
    MPI_Win_lock_all(0, fixture.win);
    EXPECT_ERROR(MPI_ERR_RMA_RANGE,
                 MPI_Put(&(long){1}, 1, MPI_LONG, next_rank, 1L << 61, 1, MPI_LONG, fixture.win);
                 MPI_Win_flush(next_rank, fixture.win));
    synchronize_in_epoch(&fixture);
    MPI_Win_unlock_all(fixture.win);
    EXPECT(*(long *)fixture.base == 0);
    free_fixture(&fixture);
}

static void test_detached_memory_is_not_written(void)
{
    constexpr int SIZE = 300 * KIB;
    struct fixture fixture = create_fixture(FLAVOR_DYNAMIC, SIZE);
    MPI_Aint start = fixture.starts[next_rank];
    char *buffer = allocate_buffer(SIZE);
    MPI_Win win = fixture.win;

    install_error_handler(win);
    fill_pattern(buffer, SIZE, 1);
    MPI_Win_lock_all(0, win);
    MPI_Put(buffer, SIZE, MPI_BYTE, next_rank, start, SIZE, MPI_BYTE, win);
    synchronize_in_epoch(&fixture);
    MPI_Win_detach(win, fixture.base);
    MPI_Barrier(MPI_COMM_WORLD);
    memset(buffer, 0, SIZE);
    for (int size = SIZE; size > 0; size /= 100)
        EXPECT_ERROR(MPI_ERR_RMA_RANGE,
                     MPI_Put(buffer, size, MPI_BYTE, next_rank, start, size, MPI_BYTE, win);
                     MPI_Win_flush(next_rank, win));
    synchronize_in_epoch(&fixture);
    MPI_Win_unlock_all(win);
    verify_pattern(fixture.base, SIZE, 1);
    free_fixture(&fixture);
    free(buffer);
}

static void test_synchronization_errors(void)
{
    struct fixture fixture = create_fixture(FLAVOR_CREATE, sizeof(int));
    MPI_Win win = fixture.win;
    const int one = 1;

    install_error_handler(win);
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Put(&one, 1, MPI_INT, next_rank, 0, 1, MPI_INT, win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock(next_rank, win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_unlock_all(win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_flush(next_rank, win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_complete(win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_wait(win));
    EXPECT_ERROR(MPI_ERR_RMA_FLAVOR, MPI_Win_attach(win, &fixture, sizeof(fixture)));
    MPI_Win_lock(MPI_LOCK_SHARED, next_rank, 0, win);
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock(MPI_LOCK_SHARED, next_rank, 0, win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Win_lock_all(0, win));
    EXPECT_ERROR(MPI_ERR_RMA_SYNC, MPI_Put(&one, 1, MPI_INT, rank, 0, 1, MPI_INT, win));
    MPI_Accumulate(&one, 1, MPI_INT, next_rank, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_unlock(next_rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT(last_error_class == MPI_SUCCESS && *(int *)fixture.base == 1);
    free_fixture(&fixture);
}

/* MPI_Finalize must return although the program frees neither the window nor its lock. */
static void test_finalize_with_open_window(void)
{
    struct fixture fixture = create_fixture(FLAVOR_ALLOCATE, sizeof(int));

    MPI_Win_lock_all(0, fixture.win);
    MPI_Put(&rank, 1, MPI_INT, next_rank, 0, 1, MPI_INT, fixture.win);
    synchronize_in_epoch(&fixture);
    EXPECT(*(int *)fixture.base == previous_rank);
    free(fixture.starts);
}

const struct test_case test_cases[] = {
    TEST_CASE(passive_target_makes_no_call),
    TEST_CASE(shared_and_exclusive_locks),
    TEST_CASE(lock_protects_local_access),
    TEST_CASE(late_exposure),
    TEST_CASE(request_completion),
    TEST_CASE(free_waits_for_origins),
    TEST_CASE(subcommunicators),
    TEST_CASE(independent_of_communicator),
    TEST_CASE(attributes),
    TEST_CASE(info_keys),
    TEST_CASE(access_outside_window),
    TEST_CASE(displacement_overflow),
    TEST_CASE(detached_memory_is_not_written),
    TEST_CASE(synchronization_errors),
    TEST_CASE(finalize_with_open_window),
    {},
};
