/* Stress tests with several threads. Workers count errors, because Check is not thread-safe. */
#include "tests/support/clock.h"
#include "tests/support/fake_registrar.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

constexpr int WORKER_COUNT = 6;
constexpr int BUFFER_COUNT = 64;
constexpr int ROUND_COUNT = 40000;
constexpr int MAX_THREADS = 60;

static atomic_int error_count;

static void run_threads(int count, void *(*run_worker)(void *))
{
    pthread_t threads[MAX_THREADS];

    for (long i = 0; i < count; i++)
        ck_assert_int_eq(pthread_create(&threads[i], nullptr, run_worker, (void *)i), 0);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], nullptr);
    ck_assert_int_eq(error_count, 0);
}

/* References that one worker has acquired, for another to release. */
static _Atomic(struct pincache_region *) shared_references[WORKER_COUNT];

/* For each buffer, the number of pins before its latest invalidation. */
static atomic_size_t last_stale_serials[BUFFER_COUNT];

static void check_and_release(struct pincache_region *region)
{
    if (region) {
        error_count += !get_fake_handle(region)->serial;
        pincache_release(cache, region);
    }
}

static void *run_random_operations(void *index)
{
    unsigned seed = (unsigned)(long)index;

    for (int round = 0; round < ROUND_COUNT; round++) {
        size_t buffer = (size_t)rand_r(&seed) % (1 + (size_t)rand_r(&seed) % BUFFER_COUNT);
        size_t last_stale_serial = last_stale_serials[buffer], pins = fake.pins;
        char *start = memory + 2 * buffer * page;
        int action = rand_r(&seed) % 1000;
        struct pincache_region *region;

        if (action < 10) {
            if (action % 2)
                pincache_invalidate(cache, start, page);
            else
                madvise(start, page, MADV_DONTNEED);
            last_stale_serials[buffer] = pins;
        } else if (action < 13) {
            pincache_revoke(cache, start, page);
        } else if (action == 13) {
            pincache_flush(cache);
        } else if (pincache_acquire(cache, start, page, 0, &region) == 0) {
            error_count += get_fake_handle(region)->base != start ||
                           get_fake_handle(region)->serial <= last_stale_serial;
            if (action % 4 == 0)
                region = atomic_exchange(&shared_references[rand_r(&seed) % WORKER_COUNT], region);
            check_and_release(region);
        } else {
            error_count++;
        }
    }
    return nullptr;
}

START_TEST(referenced_regions_stay_pinned_and_are_not_stale)
{
    config.max_entries = _i % 2 ? BUFFER_COUNT / 2 : PINCACHE_UNLIMITED;
    config.leave_pinned = _i != 2;
    config.use_hooks = _i != 3;
    fake.max_live_count = BUFFER_COUNT / 2;
    fake.exhaustion_error = _i == 4 ? -ENOMEM : 0;
    open_fixture_cache(0);
    run_threads(WORKER_COUNT, run_random_operations);
    for (int i = 0; i < WORKER_COUNT; i++)
        check_and_release(shared_references[i]);
    ck_assert_int_eq(error_count, 0);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(fake.live, 0);
}
END_TEST

static struct pincache_region *inherited_references[MAX_THREADS];
static pthread_barrier_t exit_barrier;

/* Releases the reference of the previous thread with this index, and exits with a new one. */
static void *replace_reference(void *index)
{
    struct pincache_region **reference = &inherited_references[(long)index];

    check_and_release(*reference);
    error_count +=
        pincache_acquire(cache, memory + (long)index % 4 * 2 * page, 1, 0, reference) != 0;
    pthread_barrier_wait(&exit_barrier);
    return nullptr;
}

START_TEST(references_and_hit_counts_persist_after_thread_exit)
{
    constexpr int BATCH_COUNT = 35;

    open_fixture_cache(0);
    for (size_t i = 0; i < 4; i++)
        acquire_and_release(2 * i, 1, 0);
    pthread_barrier_init(&exit_barrier, nullptr, MAX_THREADS);
    for (int batch = 0; batch < BATCH_COUNT; batch++) {
        run_threads(MAX_THREADS, replace_reference);
        ck_assert_int_eq(pincache_flush(cache), 0);
        ck_assert_uint_eq(fake.unpins, 0);
    }
    ck_assert_uint_eq(get_stats().hits, BATCH_COUNT * MAX_THREADS);
    for (int i = 0; i < MAX_THREADS; i++)
        check_and_release(inherited_references[i]);
    ck_assert_int_eq(pincache_flush(cache), 0);
    ck_assert_uint_eq(fake.live, 0);
}
END_TEST

/* The main thread makes it odd to request one hit, and negative to stop the other thread. */
static atomic_int request_sequence;

static void *hit_first_page_on_request(void *)
{
    for (int sequence; (sequence = request_sequence) >= 0; sched_yield()) {
        if (sequence % 2) {
            error_count += acquire_and_release(0, 1, 0) != 1;
            request_sequence++;
        }
    }
    return nullptr;
}

START_TEST(region_used_by_a_slow_thread_is_not_evicted_by_many_misses)
{
    pthread_t thread;

    config.max_entries = 400;
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pthread_create(&thread, nullptr, hit_first_page_on_request, nullptr), 0);
    for (size_t i = 0; i < 2000; i++) {
        acquire_and_release(2 + i * 2, 1, 0);
        if (i % 50 == 0)
            for (request_sequence++; request_sequence % 2;)
                sched_yield();
    }
    request_sequence = -1;
    pthread_join(thread, nullptr);
    ck_assert_int_eq(error_count, 0);
}
END_TEST

static void *release_region(void *region)
{
    pincache_release(cache, region);
    return nullptr;
}

START_TEST(close_may_race_with_the_last_release)
{
    for (int round = 0; round < 50; round++) {
        pthread_t thread;

        open_fixture_cache(0);
        ck_assert_int_eq(pthread_create(&thread, nullptr, release_region, acquire_pages(0, 1, 0)),
                         0);
        while (pincache_close(cache) == -EBUSY)
            sched_yield();
        pthread_join(thread, nullptr);
        ck_assert_uint_eq(fake.live, 0);
    }
    cache = nullptr;
}
END_TEST

static atomic_bool is_finished;

/* Thread 0 evicts the only region as often as it can, while thread 1 acquires and uses it. */
static void *hit_or_evict(void *index)
{
    while (!index && !is_finished)
        pincache_evict(cache);
    for (double deadline = get_time_seconds() + 2; index && !is_finished;
         is_finished = get_time_seconds() > deadline) {
        for (int i = 0; i < 1000; i++) {
            struct pincache_region *region = acquire_pages(0, 1, 0);

            for (int read_count = 0; read_count < 20; read_count++)
                if (!get_fake_handle(region)->serial)
                    error_count++;
            pincache_release(cache, region);
        }
    }
    return nullptr;
}

START_TEST(racing_eviction_never_unpins_a_referenced_region)
{
    open_fixture_cache(PINCACHE_OWNER_INVALIDATES);
    run_threads(2, hit_or_evict);
    ck_assert_uint_gt(get_stats().evictions, 0);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("threads");
    TCase *tcase = add_cache_tcase(suite, "threads");

    tcase_add_loop_test(tcase, referenced_regions_stay_pinned_and_are_not_stale, 0, 5);
    tcase_add_test(tcase, references_and_hit_counts_persist_after_thread_exit);
    tcase_add_test(tcase, region_used_by_a_slow_thread_is_not_evicted_by_many_misses);
    tcase_add_test(tcase, close_may_race_with_the_last_release);
    tcase_add_test(tcase, racing_eviction_never_unpins_a_referenced_region);
    return run_suite(suite);
}
