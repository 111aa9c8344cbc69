/*
 * A thread that is cancelled inside a call. glibc unwinds its stack as a C++ exception does, and
 * the library handles both in the same way.
 */
#include "tests/support/fake_registrar.h"

#include <pincache/pool.h>

#include <pthread.h>

static void cancel_this_thread(void)
{
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

static void assert_thread_is_cancelled(void *(*run_thread)(void *), void *argument)
{
    pthread_t thread;
    void *result;

    ck_assert_int_eq(pthread_create(&thread, nullptr, run_thread, argument), 0);
    pthread_join(thread, &result);
    ck_assert_ptr_eq(result, PTHREAD_CANCELED);
}

static void *acquire_first_page(void *)
{
    acquire_and_release(0, 1, 0);
    pthread_testcancel();
    return nullptr;
}

START_TEST(cancellation_in_pin_leaves_no_entry)
{
    open_fixture_cache(0);
    fake.during_pin = cancel_this_thread;
    assert_thread_is_cancelled(acquire_first_page, nullptr);
    ck_assert_int_eq(pincache_revoke(cache, memory, page), 0);
}
END_TEST

START_TEST(cancellation_in_unpin_takes_effect_after_the_call)
{
    config.max_entries = 1;
    open_fixture_cache(0);
    acquire_and_release(2, 1, 0);
    fake.during_unpin = cancel_this_thread;
    assert_thread_is_cancelled(acquire_first_page, nullptr);
    fake.during_unpin = nullptr;
    ck_assert_uint_eq(fake.unpins, 1);
    ck_assert(is_cached(0, 1, 0));
}
END_TEST

static int pin_nothing(void *, void *, size_t, unsigned, void *)
{
    return 0;
}

static void unpin_nothing(void *, void *)
{
}

/* Check's assertions write to a file, which is a cancellation point, so this thread has none. */
static void *use_cache_with_pending_cancellation(void *has_finished)
{
    struct pincache_registrar registrar = {.pin = pin_nothing, .unpin = unpin_nothing};
    struct pincache_config own_config;
    struct pincache_region *region;
    struct pincache *own_cache;

    pthread_cancel(pthread_self());
    if (pincache_config_init(&own_config) < 0)
        return nullptr;
    own_config.print_stats = true;
    if (pincache_open(&registrar, &own_config, &own_cache) < 0 ||
        pincache_acquire(own_cache, memory, page, 0, &region) < 0)
        return nullptr;
    pincache_release(own_cache, region);
    *(bool *)has_finished = pincache_close(own_cache) == 0;
    pthread_testcancel();
    return nullptr;
}

START_TEST(calls_are_not_cancellation_points)
{
    bool has_finished = false;

    memory = map_pages(page);
    assert_thread_is_cancelled(use_cache_with_pending_cancellation, &has_finished);
    ck_assert(has_finished);
}
END_TEST

static void *take_buffer(void *pool)
{
    pincache_pool_take(pool, &(struct pincache_buffer *){});
    return nullptr;
}

START_TEST(cancellation_in_pin_unlocks_the_pool)
{
    struct pincache_pool *pool;
    struct pincache_buffer *buffer;

    open_fixture_cache(0);

    struct pincache_pool_config pool_config = {
        .cache = cache, .buffer_size = 64, .slab_buffers = 1, .flags = PINCACHE_POOL_LAZY};

    ck_assert_int_eq(pincache_pool_create(&pool_config, &pool), 0);
    fake.during_pin = cancel_this_thread;
    assert_thread_is_cancelled(take_buffer, pool);
    fake.during_pin = nullptr;
    ck_assert_int_eq(pincache_pool_take(pool, &buffer), 0);
    ck_assert_uint_eq(pincache_pool_force_destroy(pool), 1);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("unwinding");
    TCase *tcase = add_cache_tcase(suite, "unwinding");

    tcase_add_test(tcase, cancellation_in_pin_leaves_no_entry);
    tcase_add_test(tcase, cancellation_in_unpin_takes_effect_after_the_call);
    tcase_add_test(tcase, calls_are_not_cancellation_points);
    tcase_add_test(tcase, cancellation_in_pin_unlocks_the_pool);
    return run_suite(suite);
}
