/* The calls of <pincache/mover.h>. */
#include "tests/support/fake_registrar.h"

#include <pincache/mover.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>

static constexpr int TIMEOUT_MS = 60'000;
static constexpr size_t POOL_PAGES = 16;

enum pool_kind : uint8_t { PRIVATE_POOL, MEMFD_POOL, TMPFS_POOL, POOL_KIND_COUNT };

/* Puts a pool at the start of `memory`. Returns its descriptor, or -1 for PRIVATE_POOL. */
static int map_pool(enum pool_kind kind)
{
    if (kind == PRIVATE_POOL)
        return -1;
    int fd =
        kind == MEMFD_POOL ? memfd_create("pool", 0) : open("/dev/shm", O_TMPFILE | O_RDWR, 0600);

    ck_assert_int_eq(ftruncate(fd, (off_t)(POOL_PAGES * page)), 0);
    ck_assert_ptr_eq(
        mmap(memory, POOL_PAGES * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0),
        memory);
    return fd;
}

static void remap_page(size_t index)
{
    ck_assert_ptr_ne(mmap(memory + index * page, page, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                     MAP_FAILED);
}

/* No hook sees a punch. A private pool has no file, so its page is remapped. */
static void replace_page(int fd, size_t index)
{
    if (fd < 0)
        remap_page(index);
    else
        ck_assert_int_eq(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   (off_t)(index * page), (off_t)page),
                         0);
}

static bool becomes_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static struct pincache_request make_request(size_t first_page, size_t page_count)
{
    return (struct pincache_request){.size = sizeof(struct pincache_request),
                                     .address = memory + first_page * page,
                                     .length = page_count * page};
}

/* Leaves the publication's reference as the region's only one. */
static struct pincache_publication *publish_pages(size_t first_page, size_t page_count,
                                                  unsigned mode)
{
    struct pincache_request request = make_request(first_page, page_count);
    struct pincache_publication *publication;
    struct pincache_region *region;

    request.mode = mode;
    ck_assert_int_eq(pincache_acquire_request(cache, &request, &region), 0);
    ck_assert_int_eq(pincache_publish(cache, region, request.address, &publication), 0);
    pincache_release(cache, region);
    return publication;
}

static void *retain_region(void *region)
{
    return (void *)(intptr_t)pincache_retain(cache, region);
}

START_TEST(retained_region_stays_pinned)
{
    pthread_t thread;
    void *result;

    open_fixture_cache(0);
    struct pincache_region *region = acquire_pages(0, 1, 0);
    if (_i)
        remap_page(0);
    ck_assert_int_eq(pthread_create(&thread, nullptr, retain_region, region), 0);
    ck_assert(pthread_join(thread, &result) == 0 && !result);
    pincache_release(cache, region);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(fake.live, 1);
    pincache_release(cache, region);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(fake.live, 0);
    ck_assert_int_eq(pincache_retain(cache, nullptr), -EINVAL);
}
END_TEST

START_TEST(validate_reports_a_changed_page)
{
    struct pincache_publication *publication;

    open_fixture_cache(0);
    int fd = map_pool(_i);
    struct pincache_region *region = acquire_pages(0, 4, 0);
    ck_assert_int_eq(pincache_validate(cache, region), 0);
    replace_page(fd, 3);
    ck_assert_int_eq(pincache_validate(cache, region), -ESTALE);
    ck_assert_int_eq(pincache_publish(cache, region, nullptr, &publication), -ESTALE);
    pincache_release(cache, region);
}
END_TEST

/* The descriptor becomes readable without any call on the cache. */
START_TEST(invalidation_is_reported_once_and_keeps_the_key)
{
    void *contexts[2];

    open_fixture_cache(0);
    int fd = map_pool(_i), event_fd = pincache_get_invalidation_fd(cache);
    struct pincache_publication *publication = publish_pages(0, 4, PINCACHE_MODE_ACQUIRE);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert(!becomes_readable(event_fd, 0));

    replace_page(fd, 2);
    ck_assert(becomes_readable(event_fd, TIMEOUT_MS));
    ck_assert_int_eq(pincache_take_invalidations(cache, contexts, 2), 1);
    ck_assert_ptr_eq(contexts[0], memory);
    ck_assert(!becomes_readable(event_fd, 0));
    ck_assert_int_eq(pincache_take_invalidations(cache, contexts, 2), 0);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(fake.live, 1);
    ck_assert_int_eq(pincache_close(cache), -EBUSY);
    ck_assert_int_eq(pincache_unpublish(cache, publication), 0);
    wait_for_pin_count(0);
}
END_TEST

START_TEST(change_of_one_page_leaves_the_other_blocks_valid)
{
    struct pincache_publication *blocks[4];
    void *contexts[4];

    open_fixture_cache(0);
    int fd = map_pool(_i % POOL_KIND_COUNT), event_fd = pincache_get_invalidation_fd(cache);
    for (size_t i = 0; i < 4; i++)
        blocks[i] = publish_pages(4 * i, 4, PINCACHE_MODE_KEPT);
    replace_page(_i < POOL_KIND_COUNT ? fd : -1, 5);
    ck_assert(becomes_readable(event_fd, TIMEOUT_MS));
    for (size_t i = 0; i < 4; i++)
        ck_assert_int_eq(is_cached(4 * i, 4, 0), i != 1);
    ck_assert_int_eq(pincache_take_invalidations(cache, contexts, 4), 1);
    ck_assert_ptr_eq(contexts[0], memory + 4 * page);
    for (size_t i = 0; i < 4; i++)
        ck_assert_int_eq(pincache_unpublish(cache, blocks[i]), 0);
}
END_TEST

START_TEST(rest_of_a_pool_hits_again)
{
    open_fixture_cache(0);
    map_pool(_i);
    struct pincache_publication *publication = publish_pages(0, POOL_PAGES, PINCACHE_MODE_KEPT);
    remap_page(5);
    /* The descriptor may be asked for after the event. */
    ck_assert(becomes_readable(pincache_get_invalidation_fd(cache), 0));
    for (int round = 0; round < 2; round++) {
        acquire_and_release(0, 5, 0);
        acquire_and_release(6, POOL_PAGES - 6, 0);
    }
    ck_assert_uint_eq(fake.pins, 3);
    ck_assert_int_eq(pincache_unpublish(cache, publication), 0);
    ck_assert(!becomes_readable(pincache_get_invalidation_fd(cache), 0));
}
END_TEST

START_TEST(merge_does_not_replace_a_published_region)
{
    open_fixture_cache(0);
    struct pincache_publication *first = publish_pages(1, 2, PINCACHE_MODE_ACQUIRE),
                                *second = publish_pages(1, 2, PINCACHE_MODE_ACQUIRE);
    ck_assert_int_eq(pincache_unpublish(cache, first), 0);
    acquire_and_release(0, 4, 0);
    ck_assert_int_eq(pincache_take_invalidations(cache, (void *[1]){}, 1), 0);
    remap_page(1);
    ck_assert_int_eq(pincache_take_invalidations(cache, (void *[1]){}, 1), 1);
    ck_assert_int_eq(pincache_unpublish(cache, second), 0);
}
END_TEST

START_TEST(force_close_ends_publications)
{
    open_fixture_cache(0);
    map_pool(MEMFD_POOL);
    publish_pages(0, 1, PINCACHE_MODE_ACQUIRE);
    publish_pages(2, 1, PINCACHE_MODE_ACQUIRE);
    remap_page(0);
    ck_assert_uint_eq(pincache_force_close(cache), 2);
    cache = nullptr;
}
END_TEST

static pthread_t pinning_thread;

static void record_pinning_thread(void)
{
    pinning_thread = pthread_self();
}

START_TEST(prefetch_pins_on_another_thread)
{
    fake.during_pin = record_pinning_thread;
    open_fixture_cache(0);
    for (size_t i = 0; i < 8; i++) {
        struct pincache_request request = make_request(2 * i, 1);

        ck_assert_int_eq(pincache_prefetch(cache, &request), 0);
    }
    wait_for_pin_count(8);
    for (size_t i = 0; i < 8; i++)
        acquire_and_release(2 * i, 1, 0);
    ck_assert_uint_eq(fake.pins, 8);
    ck_assert(!pthread_equal(pinning_thread, pthread_self()));
}
END_TEST

/* The fixture closes the cache, and checks that nothing stays pinned. */
START_TEST(close_discards_waiting_prefetches)
{
    open_fixture_cache(0);
    for (size_t i = 0; i < MEMORY_PAGES; i += 2) {
        struct pincache_request request = make_request(i, 1);

        ck_assert_int_eq(pincache_prefetch(cache, &request), 0);
    }
}
END_TEST

START_TEST(invalid_prefetch_is_rejected)
{
    open_fixture_cache(PINCACHE_UNPIN_IN_CALLS);
    struct pincache_request request = make_request(0, 1);
    ck_assert_int_eq(pincache_prefetch(cache, &request), -EOPNOTSUPP);
    request.mode = PINCACHE_MODE_BYPASS;
    ck_assert_int_eq(pincache_prefetch(cache, &request), -EINVAL);
    request = make_request(0, 0);
    ck_assert_int_eq(pincache_prefetch(cache, &request), -EINVAL);
    ck_assert_int_eq(pincache_prefetch(cache, nullptr), -EINVAL);
}
END_TEST

START_TEST(vector_splits_buffers_at_the_maximum_length)
{
    struct pincache_segment segments[8];
    size_t count = 2;

    fake.max_length = 4 * page;
    open_fixture_cache(0);
    char *aligned = memory + (-(uintptr_t)memory & (4 * page - 1));
    const struct iovec buffers[] = {
        {aligned + page + 8, 10 * page}, {aligned, 0}, {aligned + 15 * page, 4 * page}};
    struct pincache_request options = {.size = sizeof(options), .key = (uint64_t)_i};

    ck_assert_int_eq(
        pincache_acquire_vector(cache, &options, buffers, 3, 4 * page + 1, segments, &count),
        -ENOBUFS);
    ck_assert(count == 4 && fake.pins == 0);
    for (int round = 0; round < 2; round++) {
        ck_assert_int_eq(
            pincache_acquire_vector(cache, &options, buffers, 3, 4 * page + 1, segments, &count),
            0);
        ck_assert_uint_eq(fake.pins, 4);
        const struct iovec expected[] = {{aligned + page + 8, 3 * page - 8},
                                         {aligned + 4 * page, 4 * page},
                                         {aligned + 8 * page, 3 * page + 8},
                                         buffers[2]};
        for (size_t i = 0; i < count; i++) {
            ck_assert_ptr_eq(segments[i].address, expected[i].iov_base);
            ck_assert_uint_eq(segments[i].length, expected[i].iov_len);
            ck_assert_ptr_eq(get_fake_handle(segments[i].region)->request.address,
                             segments[i].address);
            ck_assert_uint_eq(get_fake_handle(segments[i].region)->request.key, options.key);
        }
        pincache_release_vector(cache, segments, count);
    }
}
END_TEST

START_TEST(failed_vector_acquires_nothing)
{
    struct pincache_request options = {.size = sizeof(options)};
    struct pincache_segment segments[2];
    size_t count = 2;

    open_fixture_cache(0);
    struct iovec buffers[] = {{memory, page}, {(void *)page, page}};
    ck_assert_int_eq(pincache_acquire_vector(cache, &options, buffers, 2, 0, segments, &count),
                     -EFAULT);
    ck_assert_int_eq(pincache_revoke(cache, memory, page), 0);
    ck_assert_int_eq(pincache_acquire_vector(cache, &options, buffers, 1, 1, segments, &count),
                     -EINVAL);
    buffers[1].iov_len = SIZE_MAX;
    ck_assert_int_eq(pincache_acquire_vector(cache, &options, buffers, 2, 0, segments, &count),
                     -EINVAL);
    ck_assert_int_eq(pincache_acquire_vector(cache, &options, buffers, 2, 0, segments, nullptr),
                     -EINVAL);
}
END_TEST

START_TEST(promise_gives_fast_hits_until_the_unmap)
{
    open_fixture_cache(0);
    close(map_pool(MEMFD_POOL));
    acquire_and_release(0, 4, 0);
    ck_assert_int_eq(pincache_promise_stable(cache, memory, POOL_PAGES * page), 0);
    remap_page(POOL_PAGES - 1);
    for (int round = 0; round < 2; round++) {
        unsigned serial = acquire_and_release(0, 4, 0);

        ck_assert_uint_eq(acquire_and_release(0, 4, 0), serial);
        ck_assert_int_eq(pincache_flush(cache), 0);
        ck_assert_uint_eq(fake.live, 0);
    }
    ck_assert_uint_eq(get_stats().checked_hits, 0);

    unsigned serial = acquire_and_release(0, 4, 0);
    int fd = map_pool(MEMFD_POOL);
    ck_assert_uint_eq(acquire_and_release(0, 4, 0), serial + 1);
    replace_page(fd, 0);
    ck_assert_uint_eq(acquire_and_release(0, 4, 0), serial + 2);
}
END_TEST

START_TEST(invalid_promise_is_rejected)
{
    open_fixture_cache(0);
    ck_assert_int_eq(pincache_promise_stable(cache, memory, page), 0);
    ck_assert_int_eq(pincache_promise_stable(cache, memory, 0), -EINVAL);
    ck_assert_int_eq(pincache_promise_stable(cache, (void *)page, page), -EFAULT);
    char *reservation = mmap(nullptr, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert_int_eq(pincache_promise_stable(cache, reservation, page), -EOPNOTSUPP);
}
END_TEST

static uint64_t key_during_pin;

static void record_key(void)
{
    key_during_pin = pincache_get_pin_request()->key;
}

START_TEST(pin_request_is_set_only_inside_pin)
{
    struct pincache_region *region;

    fake.during_pin = record_key;
    open_fixture_cache(0);
    struct pincache_request request = make_request(0, 1);
    request.key = 7;
    ck_assert_int_eq(pincache_acquire_request(cache, &request, &region), 0);
    ck_assert_uint_eq(key_during_pin, 7);
    ck_assert_ptr_null(pincache_get_pin_request());
    pincache_release(cache, region);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("mover");
    TCase *tcase = add_cache_tcase(suite, "mover");

    tcase_add_loop_test(tcase, retained_region_stays_pinned, 0, 2);
    tcase_add_loop_test(tcase, validate_reports_a_changed_page, 0, POOL_KIND_COUNT);
    tcase_add_loop_test(tcase, invalidation_is_reported_once_and_keeps_the_key, 0, POOL_KIND_COUNT);
    tcase_add_loop_test(tcase, change_of_one_page_leaves_the_other_blocks_valid, 0,
                        2 * POOL_KIND_COUNT);
    tcase_add_loop_test(tcase, rest_of_a_pool_hits_again, 0, POOL_KIND_COUNT);
    tcase_add_test(tcase, merge_does_not_replace_a_published_region);
    tcase_add_test(tcase, force_close_ends_publications);
    tcase_add_test(tcase, prefetch_pins_on_another_thread);
    tcase_add_test(tcase, close_discards_waiting_prefetches);
    tcase_add_test(tcase, invalid_prefetch_is_rejected);
    tcase_add_loop_test(tcase, vector_splits_buffers_at_the_maximum_length, 0, 2);
    tcase_add_test(tcase, failed_vector_acquires_nothing);
    tcase_add_test(tcase, promise_gives_fast_hits_until_the_unmap);
    tcase_add_test(tcase, invalid_promise_is_rejected);
    tcase_add_test(tcase, pin_request_is_set_only_inside_pin);
    return run_suite(suite);
}
