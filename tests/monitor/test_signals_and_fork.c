/* Applications that use signals, fork handlers or locked memory, or that close all descriptors. */
#include "tests/support/fake_registrar.h"
#include "tests/support/resource_usage.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool is_done, is_suspended, has_started;

static atomic_int nested_result;

/* If the thread holds the process lock, suspends it until `is_done`, as a garbage collector may. */
static void suspend_if_lock_owner(int)
{
    struct pincache_stats stats;

    if (is_suspended)
        return;
    nested_result = pincache_get_stats(cache, &stats);
    if (nested_result == 0)
        return;
    for (is_suspended = true; !is_done;)
        usleep(1000);
}

static void *invalidate_until_done(void *)
{
    pincache_last_error(); /* allocates the message buffer, which the signal handler must not do */
    while (!is_done)
        pincache_invalidate(cache, memory + 8 * page, 1);
    return nullptr;
}

START_TEST(memory_calls_proceed_while_the_lock_owner_is_suspended)
{
    struct sigaction action = {.sa_handler = suspend_if_lock_owner};
    struct itimerspec period = {{0, 50000}, {0, 50000}};
    sigset_t signals;
    pthread_t thread;
    timer_t timer;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    sigaction(SIGUSR1, &action, nullptr);
    ck_assert_int_eq(pthread_create(&thread, nullptr, invalidate_until_done, nullptr), 0);
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGUSR1}, &timer);
    timer_settime(timer, 0, &period, nullptr);
    while (!is_suspended)
        usleep(1000);
    timer_delete(timer);

    munmap(memory, page);
    munmap(map_pages(page), page);
    madvise(memory + 2 * page, page, MADV_DONTNEED);
    ck_assert_ptr_eq(mremap(memory + 4 * page, 2 * page, page, 0), memory + 4 * page);
    is_done = true;
    pthread_join(thread, nullptr);
    ck_assert_int_eq(nested_result, -EDEADLK);
    ck_assert(!is_cached(0, 1, 0));

    /* Those calls passed the hooks, so hits still need no validation. */
    ck_assert_uint_eq(acquire_and_release(2, 1, 0), acquire_and_release(2, 1, 0));
    ck_assert_uint_eq(acquire_and_release(4, 1, 0), acquire_and_release(4, 1, 0));
    ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

static _Atomic(struct pincache_region *) target;

/* Simulates hits that read the region's state just before a revoke changes it. */
static void *add_and_undo_references(void *)
{
    struct pincache_hit_counter *counter;

    target = acquire_pages(0, 1, 0);
    pincache_release(cache, target);
    counter = pincache_hit_get_counter(pincache_hit_thread_state.table, target->counter_offset);
    for (has_started = true; !is_done;) {
        pincache_hit_add_count(counter, 1);
        pincache_hit_add_count(counter, -1);
    }
    return nullptr;
}

START_TEST(racing_hit_does_not_corrupt_reused_reference_count)
{
    open_fixture_cache(PINCACHE_UNPIN_IN_CALLS);
    for (int iteration = 0; iteration < 200; iteration++) {
        struct pincache_region *region;
        pthread_t thread;

        is_done = has_started = false;
        ck_assert_int_eq(pthread_create(&thread, nullptr, add_and_undo_references, nullptr), 0);
        while (!has_started)
            sched_yield();
        for (int attempt = 0; attempt < 100 && pincache_revoke(cache, memory, 1) < 0;)
            attempt++;
        is_done = true;
        pthread_join(thread, nullptr);

        region = acquire_pages(0, 1, 0);
        pincache_flush(cache);
        ck_assert_uint_eq(fake.live, 1);
        pincache_release(cache, region);
    }
}
END_TEST

START_TEST(failed_and_in_place_mremap_leave_one_mapping)
{
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    size_t initial_count = count_mappings();
    for (size_t i = 2; i < 400; i += 2) {
        ck_assert_ptr_eq(mremap(memory + i * page, page, 2 * page, 0), MAP_FAILED);
        ck_assert_ptr_eq(mremap(memory + (i + 1000) * page, page, page, 0),
                         memory + (i + 1000) * page);
    }
    ck_assert_uint_le(count_mappings(), initial_count);
    ck_assert_uint_eq(acquire_and_release(2, 1, 0), acquire_and_release(2, 1, 0));
    ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

START_TEST(populated_memory_merges_with_a_watched_mapping)
{
    open_fixture_cache(0);
    memory[0] = 1;
    acquire_and_release(0, 1, 0);
    ck_assert_ptr_eq(mmap(memory + 8 * page, page, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED | MAP_POPULATE,
                          -1, 0),
                     memory + 8 * page);
    ck_assert_ptr_ne(mremap(memory, 16 * page, 32 * page, MREMAP_MAYMOVE), MAP_FAILED);
}
END_TEST

START_TEST(locked_heap_grows_without_new_mappings)
{
    struct pincache_region *region;
    open_fixture_cache(0);
    size_t initial_count = count_mappings();
    ck_assert_int_eq(mlockall(MCL_FUTURE), 0);
    for (int i = 0; i < 100; i++) {
        ck_assert_int_eq(pincache_acquire(cache, sbrk(2 * (intptr_t)page), 1, 0, &region), 0);
        pincache_release(cache, region);
    }
    ck_assert_uint_le(count_mappings(), initial_count + 5);
}
END_TEST

static void acquire_in_child(void)
{
    fake.live = 0;
    acquire_and_release(2, 1, 0);
}

START_TEST(earlier_fork_handler_may_use_the_cache)
{
    int status;

    pthread_atfork(nullptr, nullptr, acquire_in_child);
    open_fixture_cache(0);
    if (fork() == 0)
        _exit(!is_cached(2, 1, 0) || pincache_close(cache) || fake.live);
    wait(&status);
    ck_assert_int_eq(status, 0);
}
END_TEST

static void close_and_revoke(void)
{
    nested_result = pincache_close(cache) + pincache_revoke(cache, memory, 1);
}

START_TEST(close_and_revoke_fail_inside_unpin)
{
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    fake.during_unpin = close_and_revoke;
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_int_eq(nested_result, -2 * EDEADLK);
}
END_TEST

/* Simulates another thread that registers its buffer again after each eviction. */
static void add_idle_region(void)
{
    fake.during_pin = nullptr;
    fake.max_live_count = SIZE_MAX;
    acquire_and_release(2, 1, 0);
    fake.max_live_count = 0;
    fake.during_pin = add_idle_region;
}

START_TEST(pin_retry_count_is_bounded)
{
    struct pincache_region *region;

    open_fixture_cache(0);
    fake.exhaustion_error = -ENOMEM;
    add_idle_region();
    ck_assert_int_eq(pincache_acquire(cache, memory, 1, 0, &region), -ENOMEM);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("signals_and_fork");
    TCase *tcase = add_cache_tcase(suite, "signals_and_fork");

    tcase_add_test(tcase, memory_calls_proceed_while_the_lock_owner_is_suspended);
    tcase_add_test(tcase, racing_hit_does_not_corrupt_reused_reference_count);
    tcase_add_test(tcase, failed_and_in_place_mremap_leave_one_mapping);
    tcase_add_test(tcase, populated_memory_merges_with_a_watched_mapping);
    tcase_add_test(tcase, locked_heap_grows_without_new_mappings);
    tcase_add_test(tcase, earlier_fork_handler_may_use_the_cache);
    tcase_add_test(tcase, close_and_revoke_fail_inside_unpin);
    tcase_add_test(tcase, pin_retry_count_is_bounded);
    return run_suite(suite);
}
