/* Tests that the program's own memory calls behave as they do without pincache. */
#include "tests/invalidation/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/syscall.h>

struct call_log {
    size_t count;
    struct call_record {
        const char *call;
        long result;
        int error;
    } records[80];
};

/*
 * A successful call must not change errno, so it is preset to EDOM, which none of the calls sets.
 */
#define RECORD_CALL(call) (errno = EDOM, record_call(log, #call, (long)(call)))

static void record_call(struct call_log *log, const char *call, long result)
{
    log->records[log->count++] = (struct call_record){call, result, errno};
    /*
     * Cache the arena's first page, if it is mapped, so that the next call affects a cached range.
     */
    if (cache.instance)
        cache.ops->acquire_and_release_each(cache.instance,
                                            &(struct request){get_arena(0), PAGE_BYTES}, 1, 1);
}

static void make_mapping_calls(struct call_log *log, enum call_path path)
{
    const int move_flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    char *address = get_arena(0), *unmapped_address = address + 8 * BUFFER_SIZE;

    RECORD_CALL(call_mmap(path, address, BUFFER_SIZE, PRIVATE_ANONYMOUS, -1));
    RECORD_CALL(call_mmap(path, address, BUFFER_SIZE, PRIVATE_ANONYMOUS | MAP_FIXED, -1));
    RECORD_CALL(call_mmap(path, address, BUFFER_SIZE, PRIVATE_ANONYMOUS | MAP_FIXED_NOREPLACE, -1));
    RECORD_CALL(call_mmap(path, address + 1, BUFFER_SIZE, PRIVATE_ANONYMOUS | MAP_FIXED, -1));
    RECORD_CALL(call_mmap(path, address, 0, PRIVATE_ANONYMOUS | MAP_FIXED, -1));
    RECORD_CALL(call_mmap(path, address, SIZE_MAX, PRIVATE_ANONYMOUS | MAP_FIXED, -1));
    RECORD_CALL(call_mmap(path, address, BUFFER_SIZE, MAP_SHARED | MAP_FIXED, 999));
    RECORD_CALL(mmap(nullptr, BUFFER_SIZE, PROT_READ, PRIVATE_ANONYMOUS, -1, 1));
    RECORD_CALL(call_munmap(path, address + 1, PAGE_BYTES));
    RECORD_CALL(call_munmap(path, address, 0));
    RECORD_CALL(call_munmap(path, address, SIZE_MAX));
    RECORD_CALL(call_munmap(path, (char *)-PAGE_BYTES, 2 * PAGE_BYTES));
    RECORD_CALL(call_munmap(path, unmapped_address, BUFFER_SIZE));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, MADV_DONTNEED));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, MADV_FREE));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, MADV_REMOVE));
    RECORD_CALL(call_madvise(path, address, 0, MADV_DONTNEED));
    RECORD_CALL(call_madvise(path, address, SIZE_MAX, MADV_DONTNEED));
    RECORD_CALL(call_madvise(path, address + 1, BUFFER_SIZE, MADV_DONTNEED));
    RECORD_CALL(call_madvise(path, unmapped_address, BUFFER_SIZE, MADV_DONTNEED));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, 9999));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, MADV_GUARD_INSTALL));
    RECORD_CALL(call_madvise(path, address, BUFFER_SIZE, MADV_GUARD_REMOVE));
    RECORD_CALL(call_process_madvise(path, address, BUFFER_SIZE, MADV_COLD));
    RECORD_CALL(call_process_madvise(path, address, BUFFER_SIZE, MADV_DONTNEED));
    RECORD_CALL(call_process_madvise(path, unmapped_address, BUFFER_SIZE, MADV_DONTNEED));
    RECORD_CALL(process_madvise(-1, (const struct iovec *)unmapped_address, 2, MADV_DONTNEED, 0));
    RECORD_CALL(syscall(SYS_process_madvise, -1, unmapped_address, -1L, MADV_DONTNEED, 0));
    RECORD_CALL(call_remap_file_pages(path, address, BUFFER_SIZE, 1));
    RECORD_CALL(call_mremap(path, address, BUFFER_SIZE, 2 * BUFFER_SIZE, 0, nullptr));
    RECORD_CALL(call_mremap(path, address, 2 * BUFFER_SIZE, BUFFER_SIZE, 0, nullptr));
    RECORD_CALL(call_mremap(path, address, BUFFER_SIZE, 0, 0, nullptr));
    RECORD_CALL(call_mremap(path, address, 0, BUFFER_SIZE, MREMAP_MAYMOVE, nullptr));
    RECORD_CALL(
        call_mremap(path, address, BUFFER_SIZE, BUFFER_SIZE, MREMAP_FIXED, unmapped_address));
    RECORD_CALL(
        call_mremap(path, address, BUFFER_SIZE, BUFFER_SIZE, move_flags, address + PAGE_BYTES));
    RECORD_CALL(call_mremap(path, address, BUFFER_SIZE, BUFFER_SIZE, 0x100, nullptr));
    RECORD_CALL(
        call_mremap(path, unmapped_address, BUFFER_SIZE, 2 * BUFFER_SIZE, MREMAP_MAYMOVE, nullptr));
    RECORD_CALL(call_mremap(path, address, BUFFER_SIZE, BUFFER_SIZE, move_flags | MREMAP_DONTUNMAP,
                            unmapped_address));
    RECORD_CALL(
        call_mremap(path, address, BUFFER_SIZE, 2 * BUFFER_SIZE, move_flags, unmapped_address));
    RECORD_CALL(call_munmap(path, address, ARENA_SIZE));
}

static void make_other_calls(struct call_log *log, enum call_path path)
{
    int segment = shmget(IPC_PRIVATE, BUFFER_SIZE, 0600);
    char *address = map_anonymous(path, get_arena(0), BUFFER_SIZE), *end = sbrk(0);

    RECORD_CALL(call_brk(path, end));
    RECORD_CALL(call_brk(path, (char *)-PAGE_BYTES));
    RECORD_CALL(sbrk(INTPTR_MAX));
    RECORD_CALL((char *)sbrk(0) - end);
    RECORD_CALL(call_shmat(path, segment, address, 0));
    RECORD_CALL(call_shmat(path, segment, nullptr, SHM_REMAP));
    RECORD_CALL(call_shmat(path, -1, address, SHM_REMAP));
    RECORD_CALL(call_shmdt(path, address));
    RECORD_CALL(call_shmat(path, segment, address, SHM_REMAP));
    RECORD_CALL(shmctl(segment, IPC_RMID, nullptr));
    RECORD_CALL(call_shmdt(path, address + PAGE_BYTES));
    RECORD_CALL(call_shmdt(path, address));
    RECORD_CALL(syscall(SYS_getpid));
    RECORD_CALL(syscall(SYS_close, -1));
    RECORD_CALL(syscall(9999));
}

START_TEST(calls_return_same_results_and_errno)
{
    struct call_log expected_log = {}, actual_log = {};

    make_mapping_calls(&expected_log, _i);
    make_other_calls(&expected_log, _i);
    open_test_cache(&cache, &counting_registrar);
    /* Let the cache allocate now, so that it does not move the program break between two calls. */
    assert_cached(map_anonymous(VIA_LIBC, nullptr, BUFFER_SIZE), BUFFER_SIZE);
    make_mapping_calls(&actual_log, _i);
    make_other_calls(&actual_log, _i);

    for (size_t i = 0; i < actual_log.count; i++) {
        const struct call_record *expected = &expected_log.records[i],
                                 *actual = &actual_log.records[i];

        ck_assert_msg(actual->result == expected->result, "%s returned %ld, expected %ld",
                      actual->call, actual->result, expected->result);
        ck_assert_msg(actual->error == expected->error, "%s set errno to %d, expected %d",
                      actual->call, actual->error, expected->error);
    }
}
END_TEST

static void assert_mremap_grows(enum call_path path, char *memory, size_t length)
{
    memset(memory, 7, length);
    char *moved = call_mremap(path, memory, length, 64 * length, MREMAP_MAYMOVE, nullptr);
    ck_assert_msg(moved != MAP_FAILED, "mremap: %s", strerror(errno));
    ck_assert(moved[0] == 7 && moved[length - 1] == 7);
}

START_TEST(partly_cached_mapping_can_grow)
{
    open_test_cache(&cache, &oracle_registrar);
    char *memory = map_anonymous(_i, get_arena(0), BUFFER_SIZE);
    assert_cached(memory + PAGE_BYTES, PAGE_BYTES);
    assert_cached(memory + 5 * PAGE_BYTES, PAGE_BYTES);
    assert_mremap_grows(_i, memory, BUFFER_SIZE);
}
END_TEST

/*
 * The kernel merges adjacent mappings into one VMA, and a program's mremap may rely on that. The
 * second mmap must go through a hook, which the manual lists as a limit.
 */
START_TEST(mremap_spans_cached_mapping_and_newer_adjacent_mapping)
{
    open_test_cache(&cache, &oracle_registrar);
    assert_cached(map_anonymous(_i, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    map_anonymous(_i, get_arena(0) + BUFFER_SIZE, BUFFER_SIZE);
    assert_mremap_grows(VIA_INLINE, get_arena(0), 2 * BUFFER_SIZE);
}
END_TEST

START_TEST(mremap_spans_cached_mapping_and_older_adjacent_mapping)
{
    open_test_cache(&cache, &oracle_registrar);
    map_anonymous(_i, get_arena(0), BUFFER_SIZE);
    assert_cached(map_anonymous(_i, get_arena(0) + BUFFER_SIZE, BUFFER_SIZE), BUFFER_SIZE);
    assert_mremap_grows(_i, get_arena(0), 2 * BUFFER_SIZE);
}
END_TEST

START_TEST(mapping_can_grow_after_a_part_was_dropped_or_replaced)
{
    open_test_cache(&cache, &oracle_registrar);
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE);
    assert_cached(memory, BUFFER_SIZE);
    ck_assert_int_eq(madvise(memory + PAGE_BYTES, PAGE_BYTES, MADV_DONTNEED), 0);
    ck_assert(call_mmap(VIA_LIBC, memory + 4 * PAGE_BYTES, PAGE_BYTES,
                        PRIVATE_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1) != MAP_FAILED);
    assert_mremap_grows(_i, memory, BUFFER_SIZE);
}
END_TEST

/* The mapping is split into two VMAs while it is cached, and must merge again afterwards. */
START_TEST(mapping_can_grow_after_split_vmas_merge)
{
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), 2 * BUFFER_SIZE),
         *part = memory + BUFFER_SIZE;

    open_test_cache(&cache, &oracle_registrar);
    memory[0] = 1;
    ck_assert_int_eq(_i == 0   ? mprotect(part, BUFFER_SIZE, PROT_READ)
                     : _i == 1 ? madvise(part, BUFFER_SIZE, MADV_DONTFORK)
                               : mlock(part, BUFFER_SIZE),
                     0);
    assert_cached(memory, BUFFER_SIZE);
    ck_assert_int_eq(_i == 0   ? mprotect(part, BUFFER_SIZE, PROT_READ | PROT_WRITE)
                     : _i == 1 ? madvise(part, BUFFER_SIZE, MADV_DOFORK)
                               : munlock(part, BUFFER_SIZE),
                     0);
    assert_mremap_grows(VIA_LIBC, memory, 2 * BUFFER_SIZE);
}
END_TEST

/* Programs that use RDMA often call mlockall(), which populates the cache's own mappings too. */
START_TEST(mlockall_does_not_inflate_resident_memory)
{
    const size_t memlock_limit = 8 * MIB; /* the usual limit for a user */
    size_t before = read_proc_number("/proc/self/status", "VmRSS:", 10) * 1024;

    if (_i)
        open_test_cache(&cache, &counting_registrar);
    ck_assert_int_eq(mlockall(_i ? MCL_CURRENT : MCL_FUTURE), 0);
    if (!_i)
        open_test_cache(&cache, &counting_registrar);
    assert_cached(map_anonymous(VIA_LIBC, nullptr, BUFFER_SIZE), BUFFER_SIZE);
    ck_assert_uint_lt(read_proc_number("/proc/self/status", "VmRSS:", 10) * 1024,
                      before + 4 * memlock_limit);
}
END_TEST

/* Batch systems set `ulimit -v`. */
START_TEST(cache_works_under_address_space_limit)
{
    size_t limit = read_proc_number("/proc/self/status", "VmSize:", 10) * 1024 + 1024 * MIB;

    ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}), 0);
    open_test_cache(&cache, &counting_registrar);
    assert_cached(map_anonymous(VIA_LIBC, nullptr, BUFFER_SIZE), BUFFER_SIZE);
    map_anonymous(VIA_LIBC, nullptr, 512 * MIB);
}
END_TEST

START_TEST(partly_cached_block_is_moved_not_copied)
{
    open_test_cache(&cache, &oracle_registrar);
    char *block = malloc(64 * MIB);
    assert_cached(block + MIB, BUFFER_SIZE);
    block[MIB] = 7;
    block = realloc(block, 256 * MIB); /* NOLINT(bugprone-suspicious-realloc-usage) */
    ck_assert(block && block[MIB] == 7);
    /* If mremap failed, realloc would copy the block and make all 64 MiB resident. */
    ck_assert_uint_lt(get_resident_bytes(), 48 * MIB);
    assert_registration_is_current(&cache, block + MIB, BUFFER_SIZE);
    free(block);
}
END_TEST

START_TEST(kernel_can_write_to_untouched_pages_of_a_watched_mapping)
{
    int zero_fd = open("/dev/zero", O_RDONLY);

    open_test_cache(&cache, &oracle_registrar);
    char *memory = map_anonymous(VIA_LIBC, nullptr, BUFFER_SIZE);
    assert_cached(memory, PAGE_BYTES);
    ck_assert_int_eq(read(zero_fd, memory, BUFFER_SIZE), BUFFER_SIZE);
}
END_TEST

static constexpr int REGION_COUNT = 100000;

START_TEST(many_regions_do_not_split_a_mapping)
{
    char *memory = map_anonymous(VIA_LIBC, nullptr, REGION_COUNT * 2 * PAGE_BYTES);

    open_test_cache(&cache, &counting_registrar);
    size_t before = count_mappings();
    for (size_t i = 0; i < REGION_COUNT; i++)
        assert_cached(memory + i * 2 * PAGE_BYTES, PAGE_BYTES);
    ck_assert_uint_lt(count_mappings(), before + 100);
    for (size_t i = 0; i < REGION_COUNT; i += 10)
        assert_true(madvise(memory + i * 2 * PAGE_BYTES, PAGE_BYTES, MADV_DONTNEED) == 0);
    ck_assert_uint_lt(count_mappings(), before + 100);
}
END_TEST

/*
 * Without pincache these mappings merge into one VMA. Those mapped inline cannot be both monitored
 * and merged, so the cache must stop caching them before they use half of vm.max_map_count.
 */
START_TEST(adjacent_cached_mappings_stay_below_max_map_count)
{
    size_t limit = read_proc_number("/proc/sys/vm/max_map_count", "", 10), before;

    open_test_cache(&cache, &counting_registrar);
    before = count_mappings();
    for (size_t i = 0; i < REGION_COUNT; i++) {
        char *page = map_anonymous(_i, nullptr, PAGE_BYTES);

        page[0] = 1;
        if (_i == VIA_INLINE && i >= limit / 8)
            acquire_and_release(&cache, page, PAGE_BYTES);
        else
            assert_cached(page, PAGE_BYTES);
    }
    ck_assert_uint_lt(count_mappings(), before + (_i == VIA_INLINE ? limit / 2 : 1000));
}
END_TEST

static bool register_with_own_userfaultfd(char *memory)
{
    int userfaultfd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(uintptr_t)memory, BUFFER_SIZE}, UFFDIO_REGISTER_MODE_WP, 0};

    return ioctl(userfaultfd, UFFDIO_API, &api) == 0 &&
           ioctl(userfaultfd, UFFDIO_REGISTER, &range) == 0;
}

/* Index 0: the default settings, under which this program is not cached. Index 1: hooks alone. */
START_TEST(mapping_with_foreign_userfaultfd_is_never_stale)
{
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE);

    ck_assert(register_with_own_userfaultfd(memory));
    setenv("PINCACHE_USE_KERNEL_CACHE", _i ? "off" : "on", 1);
    open_test_cache(&cache, &oracle_registrar);
    if (_i)
        assert_cached(memory, BUFFER_SIZE);
    acquire_and_release(&cache, memory, BUFFER_SIZE);
    ck_assert_int_eq(call_madvise(_i ? VIA_LIBC : VIA_INLINE, memory, BUFFER_SIZE, MADV_DONTNEED),
                     0);
    assert_registration_is_current(&cache, memory, BUFFER_SIZE);
    ck_assert_msg(!register_with_own_userfaultfd(memory),
                  "the program's userfaultfd registration was removed");
}
END_TEST

START_TEST(use_kernel_cache_off_leaves_userfaultfd_available)
{
    setenv("PINCACHE_USE_KERNEL_CACHE", "0", 1);
    open_test_cache(&cache, &oracle_registrar);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    ck_assert(register_with_own_userfaultfd(get_arena(0)));
}
END_TEST

void add_memory_call_cases(Suite *suite)
{
    TCase *test_case = add_test_case(suite, "calls");

    tcase_add_loop_test(test_case, calls_return_same_results_and_errno, VIA_LIBC, CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, partly_cached_mapping_can_grow, VIA_LIBC, CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, mremap_spans_cached_mapping_and_newer_adjacent_mapping, VIA_LIBC,
                        VIA_INLINE);
    tcase_add_loop_test(test_case, mremap_spans_cached_mapping_and_older_adjacent_mapping, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, mapping_can_grow_after_a_part_was_dropped_or_replaced, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, mapping_can_grow_after_split_vmas_merge, 0, 3);
    /* Only root may lock as much memory as the test's own libraries use. */
    if (getuid() == 0)
        tcase_add_loop_test(test_case, mlockall_does_not_inflate_resident_memory, 0, 2);
    tcase_add_test(test_case, cache_works_under_address_space_limit);
    tcase_add_test(test_case, partly_cached_block_is_moved_not_copied);
    tcase_add_test(test_case, kernel_can_write_to_untouched_pages_of_a_watched_mapping);
    tcase_add_loop_test(test_case, mapping_with_foreign_userfaultfd_is_never_stale, 0, 2);
    tcase_add_test(test_case, use_kernel_cache_off_leaves_userfaultfd_available);

    test_case = add_test_case(suite, "many");
    tcase_set_tags(test_case, "large");
    tcase_add_test(test_case, many_regions_do_not_split_a_mapping);
    tcase_add_loop_test(test_case, adjacent_cached_mappings_stay_below_max_map_count, VIA_LIBC,
                        CALL_PATH_COUNT);
}
