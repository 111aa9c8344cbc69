/* Tests the cache's public calls from a single thread. */
#include "tests/support/fake_registrar.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

constexpr unsigned READ = PINCACHE_REMOTE_READ;
constexpr unsigned WRITE = PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_WRITE;

START_TEST(subrange_with_fewer_rights_hits)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    acquire_and_release(0, 4, WRITE);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(
            pincache_acquire(cache, memory + page + 7, 100, PINCACHE_LOCAL_WRITE, &region), 0);
        ck_assert_ptr_eq(pincache_region_base(region), memory);
        ck_assert_uint_eq(pincache_region_length(region), 4 * page);
        ck_assert_uint_eq(pincache_region_access(region), WRITE);
        ck_assert_ptr_eq(pincache_region_of(pincache_handle(region)), region);
        ck_assert_uint_eq((uintptr_t)pincache_handle(region) % alignof(max_align_t), 0);
        pincache_release(cache, region);
    }
    ck_assert_uint_eq(fake.pins, 1);
    ck_assert_uint_eq(get_stats().hits, 3);
    ck_assert_uint_eq(get_stats().misses, 1);
    ck_assert_uint_eq(get_stats().pinned_bytes, 4 * page);
}
END_TEST

START_TEST(invalid_requests_fail_even_inside_a_cached_region)
{
    struct pincache_region *region = nullptr;

    open_fixture_cache(0);
    for (int i = 0; i < 3; i++)
        acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_acquire(cache, memory, 0, 0, &region), -EINVAL);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "length of 0"));
    ck_assert_int_eq(pincache_acquire(cache, memory + 8, SIZE_MAX, 0, &region), -EINVAL);
    ck_assert_int_eq(pincache_acquire(cache, (void *)-8, 4, 0, &region), -EINVAL);
    for (unsigned bit = 16; bit; bit <<= 1)
        ck_assert_int_eq(pincache_acquire(cache, memory, 1, bit, &region), -EINVAL);
    ck_assert_int_eq(pincache_acquire(cache, nullptr, 1, 0, &region), -EFAULT);
    munmap(memory + 2 * page, page);
    ck_assert_int_eq(pincache_acquire(cache, memory, 4 * page, 0, &region), -EFAULT);
    ck_assert_int_eq(pincache_invalidate(cache, memory, SIZE_MAX), -EINVAL);
    ck_assert_int_eq(pincache_revoke(cache, memory, SIZE_MAX), -EINVAL);
    ck_assert_ptr_null(region);
    ck_assert_uint_eq(fake.pins, 1);
}
END_TEST

START_TEST(invalid_registrars_are_rejected)
{
    struct pincache_registrar registrar = {};

    ck_assert_int_eq(pincache_open(nullptr, nullptr, &cache), -EINVAL);
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), -EINVAL);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "registrar->pin is NULL"));

    /* No callback runs, because each open fails. */
    registrar =
        (struct pincache_registrar){.pin = (void *)abort, .unpin = (void *)abort, .flags = 8};
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), -EINVAL);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "registrar->flags (0x8)"));
    registrar.flags = 0;
    registrar.handle_size = 65537;
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), -EINVAL);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "registrar->handle_size (65537)"));
}
END_TEST

START_TEST(overlapping_requests_merge)
{
    open_fixture_cache(0);
    acquire_and_release(0, 8, READ);
    acquire_and_release(7, 2, READ);
    ck_assert_uint_eq(acquire_and_release(0, 9, READ), 2);
    ck_assert_uint_eq(fake.live, 1);
    ck_assert_uint_eq(get_stats().evictions + get_stats().invalidations, 0);
}
END_TEST

START_TEST(buffers_that_share_a_page_keep_their_own_rights)
{
    open_fixture_cache(0);
    for (int i = 0; i < 4; i++) {
        ck_assert_uint_eq(acquire_and_release(0, 3, READ), 1);
        ck_assert_uint_eq(acquire_and_release(2, 3, WRITE), 2);
    }
    ck_assert(!is_cached(0, 1, WRITE));
    ck_assert(!is_cached(4, 1, READ));
}
END_TEST

START_TEST(rights_merge_for_equal_ranges)
{
    open_fixture_cache(0);
    acquire_and_release(0, 3, READ);
    acquire_and_release(0, 3, WRITE);
    ck_assert_uint_eq(acquire_and_release(0, 3, READ), 2);
    ck_assert_uint_eq(fake.live, 1);
}
END_TEST

START_TEST(failed_merge_is_retried_with_the_requested_range)
{
    open_fixture_cache(0);
    fake.max_length = 4 * page;
    acquire_and_release(0, 4, 0);
    acquire_and_release(3, 4, 0);
    ck_assert(is_cached(0, 4, 0));
    ck_assert(is_cached(3, 4, 0));
    ck_assert_uint_eq(get_stats().misses, 2);
    ck_assert_uint_eq(get_stats().uncached, 0);
}
END_TEST

START_TEST(sliding_window_pins_linear_bytes)
{
    open_fixture_cache(0);
    for (size_t first = 0; first < 4000; first++)
        acquire_and_release(first, 4, WRITE);
    ck_assert_uint_le(fake.total_bytes, 2 * 4000 * 4 * page);
    ck_assert_uint_le(fake.live_bytes, 2 * 4004 * page);
}
END_TEST

/* The loop index selects the direction of growth: 0 is upward, 1 is both, and 2 is downward. */
START_TEST(growing_window_pins_linear_bytes)
{
    open_fixture_cache(0);
    for (size_t page_count = 1; page_count <= 1000; page_count++)
        acquire_and_release(2000 - page_count * (size_t)_i / 2, page_count, PINCACHE_LOCAL_WRITE);
    ck_assert_uint_le(fake.total_bytes, (_i == 1 ? 10 : 5) * page * 1000);
    ck_assert_uint_eq(fake.live, 1);
}
END_TEST

START_TEST(remote_rights_disable_pinning_ahead)
{
    open_fixture_cache(0);
    for (size_t page_count = 1; page_count <= 50; page_count++) {
        acquire_and_release(0, page_count, READ);
        ck_assert_uint_eq(fake.live_bytes, page_count * page);
    }
}
END_TEST

START_TEST(page_size_rounds_within_the_mapping)
{
    struct pincache_region *region;
    size_t first;

    config.page_size = 16 * page;
    open_fixture_cache(0);
    first = 16 + (-(uintptr_t)memory % config.page_size) / page;
    munmap(memory + (first + 20) * page, page);
    region = acquire_pages(first + 15, 2, 0);
    ck_assert_ptr_eq(pincache_region_base(region), memory + first * page);
    ck_assert_uint_eq(pincache_region_length(region), 20 * page);
    pincache_release(cache, region);
}
END_TEST

START_TEST(least_recently_released_region_is_evicted_first)
{
    struct pincache_region *first;

    config.max_entries = 3;
    open_fixture_cache(0);
    first = acquire_pages(0, 1, 0);
    acquire_and_release(2, 1, 0);
    acquire_and_release(4, 1, 0);
    acquire_and_release(2, 1, 0);
    pincache_release(cache, first);
    acquire_and_release(6, 1, 0);
    ck_assert(!is_cached(4, 1, 0));
    acquire_and_release(8, 1, 0);
    ck_assert(!is_cached(2, 1, 0));
    ck_assert(is_cached(0, 1, 0));
    ck_assert_uint_eq(get_stats().evictions, 2);
}
END_TEST

START_TEST(limits_never_fail_a_request)
{
    struct pincache_region *regions[4];

    config.max_bytes = 2 * page;
    config.use_evict_w_unreg = _i;
    open_fixture_cache(0);
    for (size_t i = 0; i < 4; i++)
        regions[i] = acquire_pages(2 * i, 1, 0);
    ck_assert_uint_eq(fake.live, 4);
    for (size_t i = 0; i < 4; i++)
        pincache_release(cache, regions[i]);
    ck_assert_uint_eq(fake.live, config.use_evict_w_unreg ? 2 : 4);
    acquire_and_release(10, 1, 0);
    ck_assert_uint_eq(fake.live, 2);
    ck_assert(is_cached(6, 1, 0));
    ck_assert_uint_eq(get_stats().peak_pinned_bytes, 4 * page);
}
END_TEST

START_TEST(without_leave_pinned_the_last_release_unpins)
{
    struct pincache_region *region;

    config.leave_pinned = false;
    open_fixture_cache(0);
    region = acquire_pages(0, 2, 0);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 1);
    ck_assert_uint_eq(fake.live, 1);
    pincache_release(cache, region);
    ck_assert_uint_eq(fake.live, 0);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 2);
}
END_TEST

START_TEST(exhaustion_evicts_until_nothing_is_idle)
{
    struct pincache_region *first, *second, *third;

    open_fixture_cache(0);
    fake.max_live_count = 2;
    fake.exhaustion_error = -ENOMEM;
    acquire_and_release(0, 1, 0);
    acquire_and_release(2, 1, 0);
    first = acquire_pages(4, 1, 0);
    ck_assert(is_cached(2, 1, 0));
    second = acquire_pages(6, 1, 0);
    ck_assert_int_eq(pincache_acquire(cache, memory, page, 0, &third), -ENOMEM);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "ulimit -l"));
    ck_assert_uint_eq(get_stats().limit_evictions, 2);
    ck_assert_uint_eq(get_stats().uncached_limit, 1);
    pincache_release(cache, first);
    pincache_release(cache, second);
    acquire_and_release(0, 1, 0);
}
END_TEST

START_TEST(other_caches_are_evicted_only_for_a_shared_limit)
{
    static const struct {
        int error;
        unsigned flags;
        int expected_result;
    } cases[] = {
        {-ENOMEM, 0, 0}, {-ENOSPC, 0, -ENOSPC}, {-ENOMEM, PINCACHE_UNPIN_IN_CALLS, -ENOMEM}};
    static atomic_size_t shared_live;
    struct fake_registrar other_registrar = {.shared_live = &shared_live};
    struct pincache *other = open_cache_with_registrar(&other_registrar, cases[_i].flags);
    struct pincache_region *region;

    fake = (struct fake_registrar){
        .shared_live = &shared_live, .max_live_count = 1, .exhaustion_error = cases[_i].error};
    open_fixture_cache(0);
    ck_assert_int_eq(pincache_acquire(other, memory, 1, 0, &region), 0);
    pincache_release(other, region);
    ck_assert_int_eq(pincache_acquire(cache, memory, 1, 0, &region), cases[_i].expected_result);
    if (cases[_i].expected_result == 0)
        pincache_release(cache, region);
    ck_assert_uint_eq(other_registrar.live, cases[_i].expected_result != 0);
    ck_assert_int_eq(pincache_close(other), 0);
}
END_TEST

START_TEST(invalidated_region_stays_pinned_until_release)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    region = acquire_pages(0, 2, 0);
    ck_assert_int_eq(pincache_invalidate(cache, memory + page, 1), 0);
    ck_assert_uint_eq(acquire_and_release(0, 2, 0), 2);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(get_fake_handle(region)->serial, 1);
    pincache_release(cache, region);
    ck_assert_uint_eq(fake.live, 0);
    ck_assert_uint_eq(get_stats().invalidations, 1);
}
END_TEST

static void discard_first_page(void)
{
    fake.during_pin = nullptr;
    ck_assert_int_eq(madvise(memory, page, MADV_DONTNEED), 0);
}

START_TEST(region_invalidated_during_pin_is_not_cached)
{
    open_fixture_cache(0);
    fake.during_pin = discard_first_page;
    acquire_and_release(0, 1, 0);
    ck_assert_uint_eq(fake.live, 0);
    ck_assert_uint_eq(get_stats().uncached_raced, 1);
}
END_TEST

START_TEST(unmapped_memory_is_unpinned_in_the_background)
{
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    munmap(memory, page);
    wait_for_pin_count(0);
}
END_TEST

START_TEST(registrar_can_confine_unpin_to_calls)
{
    struct fake_registrar other_registrar = {};
    struct pincache *other = open_cache_with_registrar(&other_registrar, PINCACHE_UNPIN_IN_CALLS);
    struct pincache_region *region;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_acquire(other, memory, 1, 0, &region), 0);
    pincache_release(other, region);
    munmap(memory, page);
    wait_for_pin_count(0);
    ck_assert_uint_eq(other_registrar.live, 1);
    ck_assert_int_eq(pincache_evict(other), 0);
    ck_assert_uint_eq(other_registrar.live, 0);
    ck_assert_int_eq(pincache_evict(other), -ENOENT);
    ck_assert_int_eq(pincache_close(other), 0);
}
END_TEST

START_TEST(revoke_and_close_fail_for_a_referenced_region)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    region = acquire_pages(2, 1, 0);
    ck_assert_int_eq(pincache_revoke(cache, memory, 3 * page), -EBUSY);
    ck_assert_int_eq(pincache_close(cache), -EBUSY);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 1);
    pincache_invalidate(cache, memory + 2 * page, 1);
    ck_assert_int_eq(pincache_revoke(cache, memory, 3 * page), -EBUSY);
    pincache_release(cache, region);
    ck_assert_int_eq(pincache_revoke(cache, memory, 1), 0);
    ck_assert_uint_eq(fake.live, 0);
}
END_TEST

START_TEST(forced_close_unpins_referenced_regions)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    acquire_pages(0, 1, 0);
    acquire_and_release(2, 1, 0);
    ck_assert_int_eq(pincache_acquire_bypass(cache, memory, 1, 0, &region), 0);
    ck_assert_uint_eq(pincache_force_close(cache), 2);
    ck_assert_uint_eq(fake.live, 0);

    /* The next cache reuses the slab. Its close fails if it has inherited those references. */
    open_fixture_cache(0);
    for (size_t i = 0; i < 4; i++)
        acquire_and_release(2 * i, 1, 0);
}
END_TEST

START_TEST(bypass_neither_finds_nor_is_found)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_acquire_bypass(cache, memory, 2 * page, 0, &region), 0);
    ck_assert_uint_eq(fake.live, 2);
    ck_assert(!is_cached(1, 1, 0));
    pincache_release(cache, region);
    ck_assert_uint_eq(fake.live, 1);
    ck_assert_uint_eq(get_stats().bypassed, 1);
    ck_assert_uint_eq(get_stats().uncached, 0);
}
END_TEST

START_TEST(non_evictable_region_survives_limits_and_flush)
{
    struct pincache_region *region;

    config.max_entries = 1;
    open_fixture_cache(0);
    if (_i)
        ck_assert_ptr_eq(
            mmap(memory, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0), memory);
    ck_assert_int_eq(pincache_acquire_kept(cache, memory, page, 0, &region), 0);
    pincache_release(cache, region);
    acquire_and_release(2, 1, 0);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 1);
    ck_assert_int_eq(pincache_revoke(cache, memory, page), 0);
    ck_assert_uint_eq(fake.live, 0);
}
END_TEST

static void sleep_one_millisecond(void)
{
    usleep(1000);
}

START_TEST(every_pin_is_timed)
{
    open_fixture_cache(0);
    for (size_t i = 0; i < 100; i++)
        acquire_and_release(2 * i, 1, 0);

    uint64_t earlier_ns = get_stats().pin_ns;
    fake.during_pin = sleep_one_millisecond;
    acquire_and_release(200, 1, 0);
    ck_assert_uint_ge(get_stats().pin_ns - earlier_ns, 1'000'000);
}
END_TEST

START_TEST(huge_region_hits_anywhere_inside)
{
    size_t page_count = ((size_t)64 << 30) / page;
    unsigned seed = 1;

    open_fixture_cache(0);
    memory = map_pages(page_count * page);
    acquire_and_release(0, page_count, 0);
    for (int i = 0; i < 100000; i++)
        acquire_and_release((size_t)rand_r(&seed) % page_count, 1, 0);
    ck_assert_uint_eq(fake.pins, 1);
    ck_assert_uint_eq(get_stats().hits, 100000);
}
END_TEST

START_TEST(many_regions_each_keep_their_own_pin)
{
    constexpr size_t REGION_COUNT = 30000;

    open_fixture_cache(0);
    memory = map_pages(2 * REGION_COUNT * page);
    for (int round = 0; round < 3; round++)
        for (size_t i = 0; i < REGION_COUNT; i++)
            if (acquire_and_release(2 * i, 1, 0) != i + 1)
                ck_abort_msg("region %zu was pinned again", i);
    ck_assert_uint_eq(get_stats().hits, 2 * REGION_COUNT);
    munmap(memory, 2 * page * REGION_COUNT);
    wait_for_pin_count(0);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("cache");
    TCase *tcase = add_cache_tcase(suite, "requests");

    tcase_add_test(tcase, subrange_with_fewer_rights_hits);
    tcase_add_test(tcase, invalid_requests_fail_even_inside_a_cached_region);
    tcase_add_test(tcase, invalid_registrars_are_rejected);
    tcase_add_test(tcase, every_pin_is_timed);
    tcase_add_test(tcase, huge_region_hits_anywhere_inside);
    tcase_add_test(tcase, many_regions_each_keep_their_own_pin);

    tcase = add_cache_tcase(suite, "merging");
    tcase_add_test(tcase, overlapping_requests_merge);
    tcase_add_test(tcase, buffers_that_share_a_page_keep_their_own_rights);
    tcase_add_test(tcase, rights_merge_for_equal_ranges);
    tcase_add_test(tcase, failed_merge_is_retried_with_the_requested_range);
    tcase_add_test(tcase, sliding_window_pins_linear_bytes);
    tcase_add_loop_test(tcase, growing_window_pins_linear_bytes, 0, 3);
    tcase_add_test(tcase, remote_rights_disable_pinning_ahead);
    tcase_add_test(tcase, page_size_rounds_within_the_mapping);

    tcase = add_cache_tcase(suite, "limits");
    tcase_add_test(tcase, least_recently_released_region_is_evicted_first);
    tcase_add_loop_test(tcase, limits_never_fail_a_request, 0, 2);
    tcase_add_test(tcase, without_leave_pinned_the_last_release_unpins);
    tcase_add_test(tcase, exhaustion_evicts_until_nothing_is_idle);
    tcase_add_loop_test(tcase, other_caches_are_evicted_only_for_a_shared_limit, 0, 3);

    tcase = add_cache_tcase(suite, "unpinning");
    tcase_add_test(tcase, invalidated_region_stays_pinned_until_release);
    tcase_add_test(tcase, region_invalidated_during_pin_is_not_cached);
    tcase_add_test(tcase, unmapped_memory_is_unpinned_in_the_background);
    tcase_add_test(tcase, registrar_can_confine_unpin_to_calls);
    tcase_add_test(tcase, revoke_and_close_fail_for_a_referenced_region);
    tcase_add_test(tcase, forced_close_unpins_referenced_regions);
    tcase_add_test(tcase, bypass_neither_finds_nor_is_found);
    tcase_add_loop_test(tcase, non_evictable_region_survives_limits_and_flush, 0, 2);
    return run_suite(suite);
}
