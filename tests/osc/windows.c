/* Windows: their bounds, their attachments, and the resources that they use. */
#include "tests/osc/job.h"

#include <stdcountof.h>
#include <sys/mman.h>
#include <sys/resource.h>

constexpr size_t PAGE_BYTES = 4096;
constexpr size_t LARGE_BYTES = 512 << 10;

static enum pc_osc_flavor flavor;

/* Returns the error of an operation, whether its call or the flush reports it. */
static int flush_after(const struct test_window *window, int rank, int ret)
{
    return pc_osc_flush(window->window, rank) ?: ret;
}

static void expect_range_errors(const struct test_window *window, int rank, char *buffer)
{
    constexpr int64_t size = LARGE_BYTES;
    struct pc_osc_run backwards = {0, 1, 2, -1};
    struct pc_osc_layout layout = {&backwards, 1, 2, .lower_bound = -1, .upper_bound = 1};
    int64_t old;

    EXPECT(flush_after(window, rank, put_bytes(window, buffer, 2, rank, size - 1)) == -ERANGE);
    EXPECT(flush_after(window, rank, put_bytes(window, buffer, 2, rank, -1)) == -ERANGE);
    EXPECT(flush_after(window, rank, put_bytes(window, buffer, size, rank, 1)) == -ERANGE);
    EXPECT(flush_after(window, rank, put_bytes(window, buffer, 1, rank, INT64_MAX / 2)) == -ERANGE);
    EXPECT(flush_after(window, rank, get_bytes(window, &old, 1, rank, size)) == -ERANGE);
    EXPECT(flush_after(window, rank,
                       accumulate_int64(window, 1, &old, PC_OSC_SUM, rank, size - 4)) == -ERANGE);
    EXPECT(flush_after(
               window, rank,
               pc_osc_put(window->window, &(struct pc_osc_buffer){buffer, 2, &BYTE_LAYOUT},
                          &(struct pc_osc_target){rank, window->displacements[rank], 1, &layout},
                          nullptr)) == -ERANGE);
    EXPECT(flush_after(window, rank, put_bytes(window, buffer, 0, rank, size)) == 0);
    EXPECT(flush_after(window, rank, get_bytes(window, &old, 1, rank, size - 1)) == 0);
}

/* The window is the middle of a mapping, all of which must stay zero. */
static void access_outside_window(void)
{
    char *mapping = map_pages(3 * LARGE_BYTES), *buffer = map_pages(LARGE_BYTES);
    struct test_window window = {.memory = mapping + LARGE_BYTES};
    struct pc_osc_window_config config = make_window_config(flavor, window.memory, LARGE_BYTES);

    memset(buffer, 0xff, LARGE_BYTES);
    EXPECT_SUCCESS(pc_osc_create_window(engine, &config, &window.window));
    if (flavor == PC_OSC_DYNAMIC) {
        EXPECT_SUCCESS(pc_osc_attach(window.window, window.memory, LARGE_BYTES));
        gather_from_all_ranks(&window.memory, window.displacements, sizeof(window.memory));
    }
    EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
    for (int rank = 0; rank < rank_count; rank++)
        expect_range_errors(&window, rank, buffer);
    EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
    EXPECT_SUCCESS(pc_osc_quiesce_window(window.window));
    for (size_t offset = 0; offset < 3 * LARGE_BYTES; offset++)
        EXPECT(mapping[offset] == 0);
    pc_osc_destroy_window(window.window);
}

START_TEST(access_outside_a_window_fails_and_writes_nothing)
{
    flavor = _i;
    run_job((struct job){"aab", .run_rank = access_outside_window});
}
END_TEST

/* Only the page at `offset` in each window is protected, and it is readable if `is_readable`. */
static void expect_protection_errors(const struct test_window *window, char *buffer, int64_t offset,
                                     bool is_readable)
{
    struct pc_osc_run column = {0, 8, 3, PAGE_BYTES};
    struct pc_osc_layout layout = {&column, 1, 24, .upper_bound = 2 * PAGE_BYTES + 8};
    int read_status = is_readable ? 0 : -ERANGE;

    for (int rank = 0; rank < rank_count; rank++) {
        struct pc_osc_target target = {
            rank, window->displacements[rank] + offset - (int64_t)PAGE_BYTES, 1, &layout};

        EXPECT(flush_after(window, rank, put_bytes(window, buffer, 8, rank, offset - 8)) == 0);
        EXPECT(flush_after(window, rank,
                           put_bytes(window, buffer, 8, rank, 0)
                               ?: put_bytes(window, buffer, 8, rank, offset - 7)) == -ERANGE);
        EXPECT(flush_after(window, rank, put_bytes(window, buffer, LARGE_BYTES, rank, 0)) ==
               -ERANGE);
        EXPECT(flush_after(window, rank,
                           accumulate_int64(window, 1, nullptr, PC_OSC_SUM, rank, offset)) ==
               -ERANGE);
        EXPECT(flush_after(window, rank,
                           pc_osc_put(window->window,
                                      &(struct pc_osc_buffer){buffer, 24, &BYTE_LAYOUT}, &target,
                                      nullptr)) == -ERANGE);
        EXPECT(flush_after(window, rank, get_bytes(window, buffer, 8, rank, offset)) ==
               read_status);
        EXPECT(flush_after(window, rank, get_bytes(window, buffer, LARGE_BYTES, rank, 0)) ==
               read_status);
    }
}

/* Reads enough pages of every member to make it scan its mappings. */
static void cause_scan(const struct test_window *window)
{
    static char bytes[4096];

    for (int rank = 0; rank < rank_count; rank++) {
        for (size_t i = 0; i < sizeof(bytes); i++)
            EXPECT_SUCCESS(get_bytes(window, &bytes[i], 1, rank, 0));
        EXPECT_SUCCESS(pc_osc_flush(window->window, rank));
    }
}

/*
 * A burst of equal operations has a fast path in both the origin and the target. Each burst has one
 * operation outside the window, which is the middle page of a mapping.
 */
static void access_outside_window_in_bursts(void)
{
    char *mapping = map_pages(3 * PAGE_BYTES);
    struct test_window window = {.memory = mapping + PAGE_BYTES};
    struct pc_osc_window_config config = make_window_config(flavor, window.memory, PAGE_BYTES);
    const int64_t invalid_offsets[] = {-8, -1, PAGE_BYTES - 7, PAGE_BYTES, INT64_MIN / 2};
    int64_t value = -1;

    EXPECT_SUCCESS(pc_osc_create_window(engine, &config, &window.window));
    if (flavor == PC_OSC_DYNAMIC) {
        EXPECT_SUCCESS(pc_osc_attach(window.window, window.memory, PAGE_BYTES));
        gather_from_all_ranks(&window.memory, window.displacements, sizeof(window.memory));
    }
    EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
    cause_scan(&window);
    synchronize_ranks(window.window);
    for (size_t i = 0; own_rank == 0 && i < 2 * countof(invalid_offsets); i++) {
        const int64_t offsets[] = {8, 0, invalid_offsets[i / 2], 16, PAGE_BYTES - 8};
        int ret = 0;

        for (size_t j = 0; j < countof(offsets); j++)
            ret = (i % 2 ? accumulate_int64(&window, value, nullptr, PC_OSC_SUM, 1, offsets[j])
                         : put_bytes(&window, &value, sizeof(value), 1, offsets[j]))
                      ?: ret;
        EXPECT(flush_after(&window, 1, ret) == -ERANGE);
    }
    EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
    EXPECT_SUCCESS(pc_osc_quiesce_window(window.window));
    for (int64_t offset = -(int64_t)PAGE_BYTES; offset < 2 * (int64_t)PAGE_BYTES; offset += 8) {
        bool is_written =
            own_rank == 1 && ((offset >= 0 && offset <= 16) || offset == PAGE_BYTES - 8);

        EXPECT(*(int64_t *)(window.memory + offset) == (is_written ? 2 * value : 0));
    }
    pc_osc_destroy_window(window.window);
}

START_TEST(burst_skips_only_its_access_outside_the_window)
{
    flavor = _i ? PC_OSC_DYNAMIC : PC_OSC_CREATE;
    run_job((struct job){"ab", .run_rank = access_outside_window_in_bursts});
}
END_TEST

/* Ranks that access the same bytes take turns, so that their accesses do not race. */
static void expect_protection_errors_in_turn(const struct test_window *window, int64_t offset,
                                             bool is_readable)
{
    char *buffer = map_pages(LARGE_BYTES);

    for (int rank = 0; rank < rank_count; rank++) {
        synchronize_ranks(window->window);
        if (rank == own_rank)
            expect_protection_errors(window, buffer, offset, is_readable);
    }
    synchronize_ranks(window->window);
}

static void access_protected_page(void)
{
    constexpr int64_t offset = LARGE_BYTES / 2;

    for (int is_readable = 0; is_readable < 2; is_readable++) {
        struct test_window window = create_test_window(flavor, LARGE_BYTES);

        EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
        if (flavor == PC_OSC_DYNAMIC) { /* this scan must not apply to the next attachment */
            cause_scan(&window);
            synchronize_ranks(window.window);
            EXPECT_SUCCESS(pc_osc_detach(window.window, window.memory));
        }
        EXPECT_SUCCESS(
            mprotect(window.memory + offset, PAGE_BYTES, is_readable ? PROT_READ : PROT_NONE));
        if (flavor == PC_OSC_DYNAMIC)
            EXPECT_SUCCESS(pc_osc_attach(window.window, window.memory, LARGE_BYTES));
        expect_protection_errors_in_turn(&window, offset, is_readable);
        cause_scan(&window);
        expect_protection_errors_in_turn(&window, offset, is_readable);

        EXPECT_SUCCESS(mprotect(window.memory + offset, PAGE_BYTES, PROT_READ | PROT_WRITE));
        synchronize_ranks(window.window);
        for (int rank = 0; rank < rank_count; rank++)
            EXPECT_SUCCESS(accumulate_int64(&window, 1, nullptr, PC_OSC_SUM, rank, offset));
        EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
        synchronize_ranks(window.window);
        EXPECT(*(int64_t *)(window.memory + offset) == rank_count);
        free_test_window(&window);
    }
}

START_TEST(access_that_a_page_does_not_permit_fails)
{
    flavor = _i ? PC_OSC_DYNAMIC : PC_OSC_CREATE;
    run_job((struct job){"aab", .run_rank = access_protected_page});
}
END_TEST

/* Block i has 8 bytes at offset 16 * i, so that many blocks share a page. */
static void use_many_attachments(void)
{
    constexpr int64_t count = 2000;
    struct test_window window = create_test_window(PC_OSC_DYNAMIC, 16 * count);
    struct pc_osc_run blocks = {0, 8, count, 16};
    struct pc_osc_layout layout = {&blocks, 1, 8 * count, .upper_bound = 16 * count - 8};
    int64_t values[count];

    EXPECT_SUCCESS(pc_osc_detach(window.window, window.memory));
    EXPECT(pc_osc_detach(window.window, window.memory) == -ENOENT);
    for (int64_t i = 0; i < count; i++) {
        char *block = window.memory + 16 * (i * 7 % count);

        memcpy(block, &(int64_t){i * 7 % count}, 8);
        EXPECT_SUCCESS(pc_osc_attach(window.window, block, 8));
    }
    wait_for_all_ranks();
    EXPECT_SUCCESS(pc_osc_lock(window.window, PC_OSC_ALL_RANKS, false, false));
    EXPECT_SUCCESS(
        pc_osc_get(window.window, &(struct pc_osc_buffer){values, sizeof(values), &BYTE_LAYOUT},
                   &(struct pc_osc_target){0, window.displacements[0], 1, &layout}, nullptr));
    EXPECT_SUCCESS(pc_osc_flush(window.window, 0));
    for (int64_t i = 0; i < count; i++)
        EXPECT(values[i] == i);
    EXPECT(flush_after(&window, 0, get_bytes(&window, values, 24, 0, 0)) == -ERANGE);
    wait_for_all_ranks();

    EXPECT_SUCCESS(pc_osc_attach(window.window, window.memory + 8, 8));
    EXPECT_SUCCESS(pc_osc_detach(window.window, window.memory + 32));
    wait_for_all_ranks();
    EXPECT(flush_after(&window, 0, get_bytes(&window, values, 24, 0, 0)) == 0 && values[2] == 1);
    EXPECT(flush_after(&window, 0, get_bytes(&window, values, 8, 0, 32)) == -ERANGE);
    EXPECT_SUCCESS(pc_osc_unlock(window.window, PC_OSC_ALL_RANKS));
    free_test_window(&window);
}

START_TEST(dynamic_window_follows_its_attachments)
{
    run_job((struct job){"aab", .run_rank = use_many_attachments});
}
END_TEST

static void use_huge_window(void)
{
    constexpr size_t size = 512 << 20;
    constexpr size_t length = 12 << 20;
    unsigned char residency[1024];

    limit_locked_memory(8 << 20);

    struct test_window window = create_test_window(flavor, size);
    char *buffer = map_pages(length);

    fill_pattern(buffer, length, (uint32_t)own_rank);
    EXPECT_SUCCESS(pc_osc_fence(window.window, true));
    EXPECT_SUCCESS(put_bytes(&window, buffer, length, (own_rank + 1) % rank_count, size - length));
    EXPECT_SUCCESS(pc_osc_fence(window.window, true));
    EXPECT_SUCCESS(get_bytes(&window, buffer, length, (own_rank + 2) % rank_count, size - length));
    EXPECT_SUCCESS(pc_osc_fence(window.window, false));
    EXPECT(matches_pattern(buffer, length, (uint32_t)((own_rank + 1) % rank_count)));
    EXPECT_SUCCESS(mincore(window.memory + size / 2, sizeof(residency) * PAGE_BYTES, residency));
    EXPECT(!memchr(residency, 1, sizeof(residency)));
    free_test_window(&window);
}

START_TEST(window_may_exceed_the_locked_memory_limit)
{
    flavor = _i;
    run_job((struct job){"aab", .run_rank = use_huge_window});
}
END_TEST

static void create_and_use_windows(struct test_window *windows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        windows[i] = create_test_window(PC_OSC_ALLOCATE, sizeof(int64_t));
        EXPECT_SUCCESS(pc_osc_fence(windows[i].window, true));
        for (int rank = 0; rank < rank_count; rank++)
            EXPECT_SUCCESS(accumulate_int64(&windows[i], (int64_t)i, nullptr, PC_OSC_SUM, rank, 0));
        EXPECT_SUCCESS(pc_osc_fence(windows[i].window, false));
        EXPECT(*(int64_t *)windows[i].memory == (int64_t)i * rank_count);
    }
}

static void use_many_windows(void)
{
    constexpr size_t count = 200;
    static struct test_window windows[count];

    create_and_use_windows(windows, 1);
    free_test_window(windows);
    wait_for_all_ranks();

    size_t descriptor_count = count_descriptors();

    create_and_use_windows(windows, count);
    EXPECT(count_descriptors() == descriptor_count);
    for (size_t i = 0; i < count; i++)
        free_test_window(&windows[i]);
    for (size_t i = 0; i < count; i++)
        EXPECT(msync(windows[i].memory - (uintptr_t)windows[i].memory % PAGE_BYTES, 1, MS_ASYNC) <
               0);
}

START_TEST(windows_keep_no_descriptor_and_release_their_mappings)
{
    run_job((struct job){"aab", .run_rank = use_many_windows});
}
END_TEST

/* Sizes, units and alignments differ between the ranks, and rank 1 cannot map the shared file. */
static void use_unequal_members(void)
{
    struct pc_osc_window_config config =
        make_window_config(PC_OSC_ALLOCATE, nullptr, own_rank * 3000);
    struct test_window window = {};

    if (own_rank == 1)
        EXPECT_SUCCESS(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}));
    config.displacement_unit = (uint32_t)own_rank + 1;
    config.alignment = own_rank == 2 ? 2 << 20 : 8;
    EXPECT_SUCCESS(pc_osc_create_window(engine, &config, &window.window));
    window.memory = pc_osc_get_base(window.window);
    EXPECT((uintptr_t)window.memory % config.alignment == 0);
    EXPECT_SUCCESS(pc_osc_fence(window.window, true));
    EXPECT(put_bytes(&window, "x", 1, 0, 0) == -ERANGE);
    for (int rank = 1; rank < rank_count; rank++)
        EXPECT_SUCCESS(put_bytes(&window, &(char){(char)(own_rank + 1)}, 1, rank, 100 + own_rank));
    EXPECT_SUCCESS(pc_osc_fence(window.window, false));
    for (int rank = 0; own_rank && rank < rank_count; rank++)
        EXPECT(window.memory[(100 + rank) * config.displacement_unit] == rank + 1);
    EXPECT_SUCCESS(pc_osc_quiesce_window(window.window));
    pc_osc_destroy_window(window.window);

    config.size = own_rank == 2 ? SIZE_MAX / 2 : 8;
    EXPECT(pc_osc_create_window(engine, &config, &window.window) == -ENOMEM);
}

START_TEST(members_may_differ_and_fail_together)
{
    run_job((struct job){"aaaa", .run_rank = use_unequal_members});
}
END_TEST

void add_window_case(Suite *suite)
{
    TCase *tcase = add_node_case(suite, "windows");

    tcase_add_loop_test(tcase, access_outside_a_window_fails_and_writes_nothing, 0,
                        PC_OSC_DYNAMIC + 1);
    tcase_add_loop_test(tcase, access_that_a_page_does_not_permit_fails, 0, 2);
    tcase_add_loop_test(tcase, burst_skips_only_its_access_outside_the_window, 0, 2);
    tcase_add_test(tcase, dynamic_window_follows_its_attachments);
    tcase_add_loop_test(tcase, window_may_exceed_the_locked_memory_limit, 0, PC_OSC_ALLOCATE + 1);
    tcase_add_test(tcase, windows_keep_no_descriptor_and_release_their_mappings);
    tcase_add_test(tcase, members_may_differ_and_fail_together);
}
