/*
 * Tests which memory is cached, and when it is unpinned. With --long, the loop test maps 100 GiB.
 */
#include "tests/invalidation/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static size_t loop_bytes = 1024 * MIB;

static struct pincache_stats get_stats(void)
{
    struct pincache_stats snapshot;

    ck_assert_int_eq(pincache_get_stats(cache.instance, &snapshot), 0);
    return snapshot;
}

static void assert_never_cached(char *memory)
{
    acquire_and_release(&cache, memory, PAGE_BYTES);
    acquire_and_release(&cache, memory, PAGE_BYTES);
    ck_assert_uint_eq(oracle_counters.pins, 2);
    ck_assert_uint_eq(oracle_counters.unpins, 2);
    ck_assert_uint_eq(get_stats().uncached, 2);
}

/* Returns an address whose next PAGE_BYTES lie in two mappings with the type `map_flags`. */
static char *map_two_files(enum call_path path, int map_flags)
{
    char *memory = map_anonymous(path, nullptr, 2 * PAGE_BYTES);

    for (size_t i = 0; i < 2; i++)
        ck_assert_ptr_ne(call_mmap(path, memory + i * PAGE_BYTES, PAGE_BYTES, map_flags | MAP_FIXED,
                                   memfd_create("data", 0)),
                         MAP_FAILED);
    return memory + PAGE_BYTES / 2;
}

START_TEST(range_in_two_shared_files_counts_as_uncached_shared)
{
    open_test_cache(&cache, &counting_registrar);
    assert_never_cached(map_two_files(_i, MAP_SHARED));
    ck_assert_uint_eq(get_stats().uncached_shared, 2);
}
END_TEST

START_TEST(range_in_two_private_files_counts_as_uncached_file)
{
    open_test_cache(&cache, &counting_registrar);
    assert_never_cached(map_two_files(_i, MAP_PRIVATE));
    ck_assert_uint_eq(get_stats().uncached_file, 2);
}
END_TEST

/* The page below the vDSO (vvar) is mapped by page frame number, as device memory is. */
START_TEST(pfn_mapping_is_not_cached)
{
    open_test_cache(&cache, &counting_registrar);
    assert_never_cached((char *)getauxval(AT_SYSINFO_EHDR) - PAGE_BYTES);
}
END_TEST

START_TEST(acquire_kept_caches_unmonitored_memory)
{
    char *shared = call_mmap(VIA_LIBC, nullptr, BUFFER_SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);
    struct pincache_region *region;

    open_test_cache(&cache, &oracle_registrar);
    ck_assert_int_eq(
        pincache_acquire_kept(cache.instance, shared, BUFFER_SIZE, PINCACHE_LOCAL_WRITE, &region),
        0);
    pincache_release(cache.instance, region);
    pincache_flush(cache.instance);
    assert_registration_is_current(&cache, shared + PAGE_BYTES, PAGE_BYTES);
    ck_assert_uint_eq(oracle_counters.pins, 1);
    ck_assert_int_eq(pincache_revoke(cache.instance, shared, BUFFER_SIZE), 0);
    ck_assert_uint_eq(oracle_counters.unpins, 1);
}
END_TEST

/*
 * A cache must not avoid stale entries by invalidating too much, or by a system call on each hit.
 */
START_TEST(changes_to_other_ranges_keep_entry_cached)
{
    open_test_cache(&cache, &oracle_registrar);
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), 4 * BUFFER_SIZE);
    assert_cached(memory + BUFFER_SIZE, BUFFER_SIZE);
    ck_assert_int_eq(call_munmap(_i, memory, BUFFER_SIZE), 0);
    ck_assert_int_eq(call_madvise(_i, memory + 2 * BUFFER_SIZE, BUFFER_SIZE, MADV_DONTNEED), 0);
    ck_assert_int_eq(call_munmap(_i, map_anonymous(_i, nullptr, BUFFER_SIZE), BUFFER_SIZE), 0);
    assert_registration_is_current(&cache, memory + BUFFER_SIZE, BUFFER_SIZE);
    ck_assert_uint_eq(oracle_counters.pins, 1);
    if (_i != VIA_INLINE)
        ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

/* Returns whether userfaultfd has UFFD_FEATURE_WP_ASYNC (Linux 6.7). */
static bool can_watch_file_mappings(void)
{
    int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    int ret = ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API, .features = 1U << 15});

    close(fd);
    return ret == 0;
}

/* All of these buffers are mapped before the hooks are installed. */
START_TEST(ordinary_memory_hits_with_no_system_call)
{
    static char bss[1 << 18], data[1 << 18] = {1};
    char stack[1 << 17], *small = malloc(1000), *large = malloc(MIB),
                         *mapped = map_anonymous(VIA_LIBC, nullptr, BUFFER_SIZE);
    char *buffers[] = {bss + sizeof(bss) / 2, data + sizeof(data) / 2, stack, small, large, mapped};

    /* This program can bypass libc, so by default only memory that can be watched is cached. */
    if (buffers[_i] == data + sizeof(data) / 2 && !can_watch_file_mappings())
        setenv("PINCACHE_USE_KERNEL_CACHE", "off", 1);
    open_test_cache(&cache, &counting_registrar);
    assert_cached(buffers[_i], 1000);
    ck_assert_uint_eq(get_stats().checked_hits, 0);
    free(small);
    free(large);
}
END_TEST

/* Caches a new buffer and unmaps it by `path`. CALL_PATH_COUNT selects malloc() and free(). */
static void cache_and_free(enum call_path path, size_t length)
{
    char *memory =
        path == CALL_PATH_COUNT ? malloc(33 * MIB) : map_anonymous(path, nullptr, length);

    assert_registration_is_current(&cache, memory, length);
    if (path == CALL_PATH_COUNT)
        free(memory);
    else
        assert_true(call_munmap(path, memory, length) == 0);
}

/*
 * A loaded machine may delay the unpin thread, so the test requires 3 consecutive unpins within 100
 * ms before 20 are late.
 */
START_TEST(unmapped_memory_is_unpinned_within_100_ms)
{
    int late_count = 0;

    open_test_cache(&cache, &oracle_registrar);
    for (int on_time_count = 0; on_time_count < 3 && late_count < 20;) {
        cache_and_free(_i, BUFFER_SIZE);
        double start = get_time_seconds();
        for (; oracle_counters.unpins < oracle_counters.pins; usleep(1000))
            assert_true(get_time_seconds() - start < 60);
        if (get_time_seconds() - start < 0.1) {
            on_time_count++;
        } else {
            on_time_count = 0;
            late_count++;
        }
    }
    ck_assert_int_lt(late_count, 20);
}
END_TEST

START_TEST(unpin_in_calls_flag_prevents_background_unpin)
{
    struct pincache_registrar registrar = oracle_registrar;

    registrar.flags = PINCACHE_UNPIN_IN_CALLS;
    open_test_cache(&cache, &registrar);
    cache_and_free(VIA_INLINE, BUFFER_SIZE);
    usleep(250000);
    ck_assert_uint_eq(oracle_counters.unpins, 0);
    acquire_and_release(&cache, map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    ck_assert_uint_eq(oracle_counters.unpins, 1);
}
END_TEST

/* Each buffer has a new address, so no region is unpinned because a later request overlaps it. */
START_TEST(map_unmap_loop_bounds_resident_and_pinned_memory)
{
    const size_t length = 2 * MIB, stride = 2 * length, round_count = loop_bytes / length;
    char *space =
        call_mmap(VIA_LIBC, nullptr, round_count * stride, PRIVATE_ANONYMOUS | INACCESSIBLE, -1);
    size_t warm_resident_bytes = 0, max_pinned_bytes = 0;

    ck_assert(space != MAP_FAILED);
    open_test_cache(&cache, &oracle_registrar);
    for (size_t i = 0; i < round_count; i++) {
        enum call_path path = (enum call_path)(i * CALL_PATH_COUNT / round_count);
        char *memory =
            call_mmap(path, space + i * stride, length, PRIVATE_ANONYMOUS | MAP_FIXED, -1);

        assert_registration_is_current(&cache, memory, length);
        if (oracle_counters.pinned_bytes > max_pinned_bytes)
            max_pinned_bytes = oracle_counters.pinned_bytes;
        assert_true(call_munmap(path, memory, stride) == 0);
        if (i == round_count / 10)
            warm_resident_bytes = get_resident_bytes();
    }
    printf(
        "%zu GiB in all: at most %zu MiB pinned; %zu KiB resident after a tenth, %zu at the end\n",
        loop_bytes >> 30, max_pinned_bytes / MIB, warm_resident_bytes / 1024,
        get_resident_bytes() / 1024);
    fflush(stdout);
    ck_assert_uint_le(max_pinned_bytes, 4 * length);
    ck_assert_uint_le(get_resident_bytes(), warm_resident_bytes + MIB);
}
END_TEST

static constexpr size_t MEMLOCK_LIMIT = 6 * MIB;

static struct pincache_registrar limited_registrar;

static int pin_within_limit(void *, void *base, size_t length, unsigned, void *handle)
{
    if (oracle_counters.pinned_bytes + length > MEMLOCK_LIMIT)
        return -ENOMEM;
    *(struct oracle_handle *)handle =
        (struct oracle_handle){.base = base, .length = length, .owner = getpid()};
    oracle_counters.pinned_bytes += length;
    return 0;
}

static void unpin_within_limit(void *, void *storage)
{
    struct oracle_handle *handle = storage;

    handle->owner = 0;
    oracle_counters.pinned_bytes -= handle->length;
    oracle_counters.unpins++;
}

/*
 * Limits pinned memory to MEMLOCK_LIMIT. io_uring accounts pinned pages per user, so root switches
 * to an unused uid and gets the kernel's own limit. Any other user shares its count with concurrent
 * tests, so the registrar enforces the limit instead.
 */
static void init_limited_registrar(void)
{
    limited_registrar = oracle_registrar;
    ck_assert_int_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){MEMLOCK_LIMIT, MEMLOCK_LIMIT}), 0);
    if (getuid() != 0 || setuid(1000000000 + (uid_t)getpid()) != 0) {
        limited_registrar.pin = pin_within_limit;
        limited_registrar.unpin = unpin_within_limit;
    }
}

static struct pincache *open_limited_cache(void)
{
    struct pincache *other;

    ck_assert_int_eq(pincache_open(&limited_registrar, nullptr, &other), 0);
    return other;
}

static struct pincache_region *acquire_new_buffer(struct pincache *owner_cache, size_t mib_count)
{
    struct pincache_region *region;

    ck_assert_msg(pincache_acquire(owner_cache,
                                   map_anonymous(VIA_LIBC, nullptr, mib_count * MIB + PAGE_BYTES),
                                   mib_count * MIB, 0, &region) == 0,
                  "%s", pincache_last_error());
    return region;
}

START_TEST(memlock_limit_evicts_idle_regions_of_other_caches)
{
    init_limited_registrar();
    struct pincache *first = open_limited_cache();
    struct pincache *second = open_limited_cache();
    struct pincache_region *referenced = acquire_new_buffer(first, 1);
    for (int i = 0; i < 4; i++)
        pincache_release(first, acquire_new_buffer(first, 1));
    ck_assert_uint_eq(oracle_counters.unpins, 0);

    acquire_new_buffer(second, 3);
    ck_assert_uint_gt(oracle_counters.unpins, 0);
    ck_assert_int_eq(((struct oracle_handle *)pincache_handle(referenced))->owner, getpid());
}
END_TEST

START_TEST(memlock_error_names_limit_usage_and_remedy)
{
    struct pincache_region *region;
    char *memory = map_anonymous(VIA_LIBC, nullptr, 4 * MIB);

    init_limited_registrar();
    struct pincache *first = open_limited_cache();
    struct pincache *second = open_limited_cache();
    struct pincache_region *referenced = acquire_new_buffer(first, 3);
    ck_assert_int_eq(pincache_acquire(second, memory, 4 * MIB, 0, &region), -ENOMEM);
    const char *message = pincache_last_error();
    ck_assert_msg(strstr(message, "6144 KiB"), "no limit in: %s", message);
    ck_assert_msg(strstr(message, "3072 KiB"), "no amount in: %s", message);
    ck_assert_msg(strstr(message, "ulimit -l"), "no remedy in: %s", message);

    pincache_release(first, referenced);
    ck_assert_int_eq(pincache_acquire(second, memory, 4 * MIB, 0, &region), 0);
}
END_TEST

int main(int argc, char **argv)
{
    Suite *suite = suite_create("memory usage");
    TCase *test_case = add_test_case(suite, "cached");

    tcase_add_loop_test(test_case, range_in_two_shared_files_counts_as_uncached_shared, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, range_in_two_private_files_counts_as_uncached_file, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_test(test_case, pfn_mapping_is_not_cached);
    tcase_add_test(test_case, acquire_kept_caches_unmonitored_memory);
    tcase_add_loop_test(test_case, changes_to_other_ranges_keep_entry_cached, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, ordinary_memory_hits_with_no_system_call, 0, 6);

    test_case = add_test_case(suite, "unmapped");
    tcase_add_loop_test(test_case, unmapped_memory_is_unpinned_within_100_ms, VIA_LIBC,
                        CALL_PATH_COUNT + 1);
    tcase_add_test(test_case, unpin_in_calls_flag_prevents_background_unpin);

    test_case = add_test_case(suite, "loop");
    tcase_set_tags(test_case, "large");
    tcase_add_test(test_case, map_unmap_loop_bounds_resident_and_pinned_memory);
    if (argc > 1 && strcmp(argv[1], "--long") == 0) {
        loop_bytes *= 100;
        tcase_set_timeout(test_case, 3600);
    }

    test_case = add_test_case(suite, "limit");
    tcase_set_tags(test_case, "prompt-unpin");
    tcase_add_test(test_case, memlock_limit_evicts_idle_regions_of_other_caches);
    tcase_add_test(test_case, memlock_error_names_limit_usage_and_remedy);
    return run_with_oracle(suite);
}
