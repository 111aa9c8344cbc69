/* A change to one mapping must not affect an adjacent one, or the next one at its address. */
#include "tests/support/fake_registrar.h"
#include "tests/support/syscall_paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr int ANONYMOUS_FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

/* In these helpers, `first` and `last` are indices of pages in `memory`. */
static void map_fixed(enum call_path path, size_t first, size_t page_count, int flags)
{
    char *start = memory + first * page;

    if (call_mmap(path, start, page_count * page, flags | MAP_FIXED, -1) != start)
        ck_abort_msg("cannot map page %zu", first);
}

static void acquire_non_evictable(size_t first, size_t page_count)
{
    struct pincache_region *region;

    ck_assert_int_eq(
        pincache_acquire_kept(cache, memory + first * page, page_count * page, 0, &region), 0);
    pincache_release(cache, region);
}

static int count_mappings_between(size_t first, size_t last)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512];
    int count = 1;

    ck_assert_ptr_nonnull(maps);
    while (fgets(line, sizeof(line), maps)) {
        const char *start = (char *)strtoul(line, nullptr, 16);

        count += start > memory + first * page && start <= memory + last * page;
    }
    fclose(maps);
    return count;
}

/* The dynamic loader bypasses libc, and its munmap returns before the event has been applied. */
START_TEST(late_event_is_not_attributed_to_the_next_mapping)
{
    open_fixture_cache(0);
    munmap(memory, 3 * page);
    for (int iteration = 0; iteration < 3000; iteration++) {
        map_fixed(VIA_INLINE, 1, 1, ANONYMOUS_FLAGS);
        acquire_and_release(1, 1, 0);
        call_munmap(VIA_INLINE, memory + page, page);
        if (call_mmap(VIA_LIBC, memory + page, page, ANONYMOUS_FLAGS, -1) != memory + page)
            ck_abort_msg("mmap did not return the address that was just unmapped");
        acquire_and_release(1, 1, 0);
        acquire_and_release(1, 1, 0);
        munmap(memory + page, page);
    }
    ck_assert_uint_eq(get_stats().hits, 3000);
    ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

START_TEST(mapping_adjacent_to_a_watched_one_is_not_split)
{
    open_fixture_cache(0);
    map_fixed(VIA_LIBC, 0, 16, ANONYMOUS_FLAGS | INACCESSIBLE);
    acquire_and_release(16, 1, 0);
    ck_assert_int_eq(mprotect(memory + page, 7 * page, PROT_READ | PROT_WRITE), 0);
    if (_i)
        map_fixed(VIA_LIBC, 8, 8, ANONYMOUS_FLAGS);
    else
        ck_assert_int_eq(mprotect(memory + 8 * page, 8 * page, PROT_READ | PROT_WRITE), 0);
    ck_assert_int_eq(count_mappings_between(1, 16), 1);
}
END_TEST

START_TEST(reservation_committed_in_steps_is_not_split)
{
    open_fixture_cache(0);
    map_fixed(VIA_LIBC, 0, 64, ANONYMOUS_FLAGS | INACCESSIBLE);
    for (size_t page_count = 1; page_count < 64; page_count++) {
        ck_assert_int_eq(mprotect(memory, page_count * page, PROT_READ | PROT_WRITE), 0);
        memory[(page_count - 1) * page] = 1;
        acquire_and_release(page_count - 1, 1, 0);
    }
    ck_assert_int_eq(count_mappings_between(0, 62), 1);
}
END_TEST

START_TEST(populated_neighbor_does_not_invalidate_a_non_evictable_region)
{
    open_fixture_cache(0);
    acquire_non_evictable(0, 1);
    map_fixed(VIA_LIBC, 1, 1, ANONYMOUS_FLAGS | MAP_POPULATE);
    ck_assert(is_cached(0, 1, 0));
}
END_TEST

START_TEST(non_evictable_region_covers_only_the_requested_pages)
{
    open_fixture_cache(0);
    acquire_and_release(0, 64, 0);
    acquire_non_evictable(0, 1);
    munmap(memory + 32 * page, page);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert(is_cached(0, 1, 0));
    wait_for_pin_count(1);
    ck_assert_uint_eq(fake.live_bytes, page);
}
END_TEST

static void drop_first_page(void)
{
    fake.during_pin = nullptr;
    madvise(memory, page, MADV_DONTNEED);
}

START_TEST(non_evictable_region_is_pinned_again_after_a_concurrent_change)
{
    open_fixture_cache(0);
    fake.during_pin = drop_first_page;
    acquire_non_evictable(0, 1);
    ck_assert_uint_eq(fake.pins, 2);
    ck_assert(is_cached(0, 1, 0));
}
END_TEST

START_TEST(child_does_not_classify_memory_after_a_read_only_file_as_bss)
{
    int fd = memfd_create("data", MFD_CLOEXEC), status;

    open_fixture_cache(0);
    ck_assert_ptr_eq(mmap(memory, page, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0), memory);
    if (fork() == 0) {
        acquire_and_release(1, 1, 0);
        acquire_and_release(1, 1, 0);
        _exit(get_stats().hits != 1 || get_stats().checked_hits);
    }
    wait(&status);
    ck_assert_int_eq(status, 0);
    close(fd);
}
END_TEST

START_TEST(late_hooks_discard_earlier_classifications)
{
    config.use_hooks = false;
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_close(cache), 0);
    map_fixed(VIA_LIBC, 0, 1, MAP_SHARED | MAP_ANONYMOUS);

    config.use_hooks = true;
    config.use_kernel_cache = false;
    cache = open_cache_with_registrar(&fake, 0);
    unsigned serial = acquire_and_release(0, 1, 0);
    /* If the page were still classified as private, this change would go unnoticed. */
    ck_assert_int_eq(madvise(mremap(memory, 0, page, MREMAP_MAYMOVE), page, MADV_REMOVE), 0);
    ck_assert_uint_ne(acquire_and_release(0, 1, 0), serial);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("adjacent_mappings");
    TCase *tcase = add_cache_tcase(suite, "adjacent_mappings");

    tcase_add_test(tcase, late_event_is_not_attributed_to_the_next_mapping);
    tcase_add_loop_test(tcase, mapping_adjacent_to_a_watched_one_is_not_split, 0, 2);
    tcase_add_test(tcase, reservation_committed_in_steps_is_not_split);
    tcase_add_test(tcase, populated_neighbor_does_not_invalidate_a_non_evictable_region);
    tcase_add_test(tcase, non_evictable_region_covers_only_the_requested_pages);
    tcase_add_test(tcase, non_evictable_region_is_pinned_again_after_a_concurrent_change);
    tcase_add_test(tcase, child_does_not_classify_memory_after_a_read_only_file_as_bss);
    tcase_add_test(tcase, late_hooks_discard_earlier_classifications);
    return run_suite(suite);
}
