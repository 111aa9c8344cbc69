/* A cache's effects on the whole process: its threads, its exit, its forks and its limits. */
#include "tests/support/fake_registrar.h"
#include "tests/support/resource_usage.h"

#include <pincache/thread.h>

#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void assert_child_exits_with(pid_t child, int expected_status)
{
    int status;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_msg(WIFEXITED(status), "the child got signal %d", WTERMSIG(status));
    ck_assert_int_eq(WEXITSTATUS(status), expected_status);
}

constexpr int EXIT_HANDLER_STATUS = 42;

static void close_cache_and_exit(void)
{
    _exit(pincache_close(cache) == 0 && fake.pins == 2 ? EXIT_HANDLER_STATUS : EXIT_FAILURE);
}

static void *acquire_after_delay(void *)
{
    usleep(300'000);
    acquire_and_release(2, 1, 0);
    return nullptr;
}

static void wait_forever(void *)
{
    for (;;)
        pause();
}

/* Ends the calling thread while a cache is open and another thread will still use it. */
[[noreturn]] static void exit_thread_with_open_cache(void)
{
    pthread_t thread;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    atexit(close_cache_and_exit);
    pthread_create(&thread, nullptr, acquire_after_delay, nullptr);
    pthread_exit(nullptr);
}

/* With index 1, the last thread inherits the name of a background thread. */
START_TEST(process_exits_with_the_applications_last_thread)
{
    pid_t child = fork();
    pthread_t thread;

    if (child == 0) {
        if (_i)
            pthread_setname_np(pthread_self(), "pincache-unpin");
        pincache_start_thread("background", nullptr, wait_forever, nullptr, &thread);
        exit_thread_with_open_cache();
    }
    assert_child_exits_with(child, EXIT_HANDLER_STATUS);
}
END_TEST

static void exit_thread(void *)
{
    pthread_exit(nullptr);
}

START_TEST(background_thread_may_call_pthread_exit)
{
    pid_t child = fork();
    pthread_t thread;

    if (child == 0) {
        pincache_start_thread("background", nullptr, exit_thread, nullptr, &thread);
        pthread_join(thread, nullptr);
        exit_thread_with_open_cache();
    }
    assert_child_exits_with(child, EXIT_HANDLER_STATUS);
}
END_TEST

static void start_idle_thread(void *)
{
    pincache_start_thread("background", nullptr, wait_forever, nullptr, &(pthread_t){});
}

/* The key's destructor runs after the library's, which finds no background thread yet. */
START_TEST(process_exits_if_a_key_destructor_starts_the_first_background_thread)
{
    pid_t child = fork();
    pthread_key_t key;

    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        pthread_key_create(&key, start_idle_thread);
        pthread_setspecific(key, &key);
        pthread_exit(nullptr);
    }
    assert_child_exits_with(child, EXIT_SUCCESS);
}
END_TEST

static void *start_idle_thread_and_return(void *)
{
    start_idle_thread(nullptr);
    return nullptr;
}

/* The library has not met the child's main thread, as if another thread had called dlopen(). */
static void *count_reads_in_child(void *)
{
    pid_t child = fork();
    pthread_t thread;

    if (child == 0) {
        pthread_create(&thread, nullptr, start_idle_thread_and_return, nullptr);
        pthread_join(thread, nullptr);
        unsigned long long byte_count = read_proc_number("/proc/self/io", "rchar:", 10);

        usleep(250'000);
        _exit(read_proc_number("/proc/self/io", "rchar:", 10) > byte_count + 512);
    }
    assert_child_exits_with(child, 0);
    return nullptr;
}

/* Such a file could take a descriptor number that a daemon has just closed in order to reuse it. */
START_TEST(no_file_is_polled_while_the_main_thread_runs)
{
    pthread_t thread;

    ck_assert_int_eq(pthread_create(&thread, nullptr, count_reads_in_child, nullptr), 0);
    pthread_join(thread, nullptr);
}
END_TEST

START_TEST(start_thread_rejects_invalid_arguments)
{
    pthread_t thread;

    ck_assert_int_eq(pincache_start_thread(nullptr, nullptr, exit_thread, nullptr, &thread),
                     -EINVAL);
    ck_assert_int_eq(pincache_start_thread("name", nullptr, nullptr, nullptr, &thread), -EINVAL);
    ck_assert_int_eq(pincache_start_thread("name", nullptr, exit_thread, nullptr, nullptr),
                     -EINVAL);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "out is NULL"));
}
END_TEST

static volatile sig_atomic_t has_seen_edeadlk;

static void read_stats_in_handler(int)
{
    struct pincache_stats stats;

    if (pincache_get_stats(cache, &stats) == -EDEADLK)
        has_seen_edeadlk = true;
}

/* The signal arrives in the hook on brk, so an allocation would wait for malloc's own lock. */
START_TEST(edeadlk_is_returned_without_allocating)
{
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    mallopt(M_MMAP_MAX, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = read_stats_in_handler}, nullptr);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, nullptr);
    while (!has_seen_edeadlk) {
        void *volatile block = malloc(1 << 20);

        free(block);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){}, nullptr);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "signal handler"));
}
END_TEST

static struct pincache_region *handler_region;

static void release_in_handler(int)
{
    struct pincache_stats stats;

    if (!has_seen_edeadlk && pincache_get_stats(cache, &stats) == -EDEADLK) {
        pincache_release(cache, handler_region);
        has_seen_edeadlk = true;
    }
}

START_TEST(release_in_a_handler_that_interrupted_the_lock_is_completed)
{
    struct pincache_stats stats;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(pincache_acquire_bypass(cache, memory, page, 0, &handler_region), 0);
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = release_in_handler}, nullptr);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 200}, {0, 200}}, nullptr);
    while (!has_seen_edeadlk)
        pincache_get_stats(cache, &stats);
    setitimer(ITIMER_PROF, &(struct itimerval){}, nullptr);
    wait_for_pin_count(1);
}
END_TEST

static unsigned long long count_threads(void)
{
    return read_proc_number("/proc/self/status", "Threads:", 10);
}

START_TEST(first_miss_starts_the_monitors_and_threads)
{
    size_t descriptor_count = count_descriptors();
    struct pincache_region *region;

    config.starts_at_open = false;
    open_fixture_cache(0);
    ck_assert_int_eq(pincache_acquire_bypass(cache, memory, page, 0, &region), 0);
    pincache_release(cache, region);
    ck_assert(!is_cached(0, 1, 0));
    ck_assert_uint_eq(count_threads(), 1);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
    ck_assert_uint_eq(get_stats().monitors, 0);

    ck_assert_uint_eq(acquire_and_release(0, 1, 0), acquire_and_release(0, 1, 0));
    ck_assert_uint_gt(count_threads(), 1);
    ck_assert_uint_ne(get_stats().monitors, 0);
    ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

START_TEST(fork_unpins_only_idle_regions)
{
    struct pincache_region *kept;

    open_fixture_cache(0);
    struct pincache_region *in_use = acquire_pages(0, 1, 0);
    ck_assert_int_eq(pincache_acquire_kept(cache, memory + 2 * page, page, 0, &kept), 0);
    pincache_release(cache, kept);
    for (size_t i = 2; i < 500; i++)
        acquire_and_release(2 * i, 1, 0);

    pid_t child = fork();
    if (child == 0)
        _exit((int)fake.live);
    assert_child_exits_with(child, 2);
    pincache_release(cache, in_use);
    ck_assert(is_cached(0, 1, 0) && is_cached(2, 1, 0));
}
END_TEST

START_TEST(fork_does_not_unpin_outside_calls_if_the_registrar_forbids_it)
{
    open_fixture_cache(PINCACHE_UNPIN_IN_CALLS);
    acquire_and_release(0, 1, 0);

    pid_t child = fork();
    if (child == 0)
        _exit((int)fake.live);
    assert_child_exits_with(child, 1);
}
END_TEST

/* These do what libibverbs does under RDMAV_FORK_SAFE. */
static int hide_from_children(void *, void *base, size_t length, unsigned, void *)
{
    return madvise(base, length, MADV_DONTFORK) < 0 ? -errno : 0;
}

static void show_to_children(void *, void *handle)
{
    struct pincache_region *region = pincache_region_of(handle);

    madvise(pincache_region_base(region), pincache_region_length(region), MADV_DOFORK);
}

START_TEST(child_can_read_pages_of_an_idle_region)
{
    struct pincache_registrar registrar = {.pin = hide_from_children, .unpin = show_to_children};
    struct pincache_region *region;

    memory = map_pages(page);
    *memory = 7;
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
    ck_assert_int_eq(pincache_acquire(cache, memory, page, 0, &region), 0);
    pincache_release(cache, region);

    pid_t child = fork();
    if (child == 0)
        _exit(*(volatile char *)memory);
    assert_child_exits_with(child, 7);
}
END_TEST

START_TEST(system_and_posix_spawn_unpin_nothing)
{
    pid_t child;

    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_eq(system("true"), 0); /* NOLINT(bugprone-command-processor): under test */
    ck_assert_int_eq(
        posix_spawnp(&child, "true", nullptr, nullptr, (char *[]){"true", nullptr}, environ), 0);
    assert_child_exits_with(child, 0);
    ck_assert_uint_eq(fake.unpins, 0);
}
END_TEST

static pthread_mutex_t registrar_mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_and_unlock_registrar(void)
{
    pthread_mutex_lock(&registrar_mutex);
    pthread_mutex_unlock(&registrar_mutex);
}

START_TEST(fork_may_hold_a_lock_that_unpin_needs)
{
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);
    fake.during_unpin = lock_and_unlock_registrar;
    pthread_mutex_lock(&registrar_mutex);

    pid_t child = fork();
    if (child == 0)
        _exit(pincache_close(cache));
    pthread_mutex_unlock(&registrar_mutex);
    assert_child_exits_with(child, 0);
    wait_for_pin_count(0);
}
END_TEST

constexpr int THREAD_COUNT = 8;

static void run_threads(size_t count, void *(*run_thread)(void *))
{
    pthread_t threads[count];
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 * 1024);
    for (size_t i = 0; i < count; i++)
        ck_assert_int_eq(pthread_create(&threads[i], &attributes, run_thread, nullptr), 0);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], nullptr);
    pthread_attr_destroy(&attributes);
}

static pthread_barrier_t barrier;

static int wait_twice_at_barrier(struct dl_phdr_info *, size_t, void *)
{
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return 1;
}

static void *hold_loader_lock(void *)
{
    dl_iterate_phdr(wait_twice_at_barrier, nullptr);
    return nullptr;
}

START_TEST(first_miss_in_a_child_does_not_need_the_loader_lock)
{
    static char data[64] = {1};
    struct pincache_region *region;
    pthread_t thread;

    config.starts_at_open = false;
    open_fixture_cache(0);
    pthread_barrier_init(&barrier, nullptr, 2);
    ck_assert_int_eq(pthread_create(&thread, nullptr, hold_loader_lock, nullptr), 0);
    pthread_barrier_wait(&barrier);

    pid_t child = fork();
    if (child == 0)
        _exit(pincache_acquire(cache, data, sizeof(data), 0, &region) < 0 ||
              get_stats().uncached_file);
    pthread_barrier_wait(&barrier);
    pthread_join(thread, nullptr);
    assert_child_exits_with(child, 0);
}
END_TEST

static void delay_pin(void)
{
    usleep(100'000);
}

static void *acquire_after_barrier(void *)
{
    pthread_barrier_wait(&barrier);
    acquire_and_release(0, 4, 0);
    return nullptr;
}

START_TEST(concurrent_misses_on_one_buffer_pin_it_once)
{
    open_fixture_cache(0);
    fake.during_pin = delay_pin;
    pthread_barrier_init(&barrier, nullptr, THREAD_COUNT);
    run_threads(THREAD_COUNT, acquire_after_barrier);
    ck_assert_uint_eq(fake.pins, 1);
    ck_assert_uint_eq(get_stats().hits, THREAD_COUNT - 1);
    ck_assert_uint_ge(get_stats().pin_ns, 90'000'000);
}
END_TEST

static void *acquire_before_barrier(void *)
{
    acquire_and_release(0, 1, 0);
    pthread_barrier_wait(&barrier);
    return nullptr;
}

/* A miss visits every counter table that remains, and each has at least 4 KiB. */
START_TEST(exited_threads_leave_few_counter_tables)
{
    constexpr size_t EXITED_COUNT = 2000;

    mallopt(M_ARENA_MAX, 1);
    open_fixture_cache(0);
    acquire_and_release(0, 1, 0);

    size_t allocated_bytes = mallinfo2().uordblks;
    pthread_barrier_init(&barrier, nullptr, EXITED_COUNT);
    run_threads(EXITED_COUNT, acquire_before_barrier);
    ck_assert_uint_lt(mallinfo2().uordblks, allocated_bytes + EXITED_COUNT / 20 * 4096);
    ck_assert_uint_eq(get_stats().hits, EXITED_COUNT);
}
END_TEST

START_TEST(non_evictable_region_does_not_count_against_max_bytes)
{
    struct pincache_region *region;

    config.max_bytes = 4 * page;
    open_fixture_cache(0);
    acquire_and_release(0, 2, 0);
    ck_assert_int_eq(pincache_acquire_kept(cache, memory + 100 * page, 100 * page, 0, &region), 0);
    pincache_release(cache, region);
    acquire_and_release(4, 2, 0);
    ck_assert_uint_eq(fake.unpins, 0);
    acquire_and_release(8, 2, 0);
    ck_assert_uint_eq(fake.unpins, 1);
}
END_TEST

/* Index 0: the automatic limit. Index 1: an explicit one, which applies to each cache. */
START_TEST(automatic_limit_is_shared_by_the_caches)
{
    struct fake_registrar other_fake = {};

    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.max_bytes -= _i;
    open_fixture_cache(PINCACHE_OWNER_INVALIDATES);

    /* The fake registrar does not access the memory, so the ranges need not be mapped. */
    struct pincache *other = open_cache_with_registrar(&other_fake, PINCACHE_OWNER_INVALIDATES);
    size_t page_count = config.max_bytes / page / 4 - 1;
    struct pincache_region *region;

    for (size_t i = 0; i < 4; i++)
        acquire_and_release(i * page_count, page_count, 0);
    ck_assert_int_eq(pincache_acquire(other, memory, page_count * page, 0, &region), 0);
    pincache_release(other, region);
    ck_assert_uint_eq(fake.live, 3 + _i);
    ck_assert_uint_eq(other_fake.live, 1);
    ck_assert_int_eq(pincache_close(other), 0);
}
END_TEST

START_TEST(request_above_the_locked_memory_limit_evicts_nothing)
{
    struct pincache_region *region;

    config.max_bytes = 32 * page;
    open_fixture_cache(0);
    limit_locked_memory(16 * page);
    acquire_and_release(0, 4, 0);
    fake.exhaustion_error = -ENOMEM;
    ck_assert_int_eq(pincache_acquire(cache, memory + 8 * page, 40 * page, 0, &region), -ENOMEM);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "the request alone exceeds"));
    ck_assert(is_cached(0, 4, 0));
}
END_TEST

/* Index 0: `ulimit -v`. Index 1: mlockall() under `ulimit -l`. */
START_TEST(warning_names_the_limit_that_prevents_caching)
{
    int output_fd = memfd_create("stderr", 0);
    char output[4096] = "";

    memory = map_pages(page);
    dup2(output_fd, STDERR_FILENO);
    if (_i) {
        limit_locked_memory(4 << 20);
        ck_assert_int_eq(mlockall(MCL_FUTURE), 0);
    } else {
        rlim_t size = (read_proc_number("/proc/self/status", "VmSize:", 10) << 10) + (4 << 20);

        ck_assert_int_eq(setrlimit(RLIMIT_AS, &(struct rlimit){size, size}), 0);
    }
    cache = open_cache_with_registrar(&fake, 0);
    acquire_and_release(0, 1, 0);
    ck_assert_int_ge(pread(output_fd, output, sizeof(output) - 1, 0), 0);
    ck_assert_msg(is_cached(0, 1, 0) || strstr(output, _i ? "`ulimit -l`" : "`ulimit -v`"),
                  "nothing is cached, and the output is \"%s\"", output);
    ck_assert_ptr_null(strstr(output, "`ulimit -u`"));
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("process");
    TCase *tcase = add_cache_tcase(suite, "process");

    tcase_add_loop_test(tcase, process_exits_with_the_applications_last_thread, 0, 2);
    tcase_add_test(tcase, background_thread_may_call_pthread_exit);
    tcase_add_test(tcase, process_exits_if_a_key_destructor_starts_the_first_background_thread);
    tcase_add_test(tcase, no_file_is_polled_while_the_main_thread_runs);
    tcase_add_test(tcase, start_thread_rejects_invalid_arguments);
    tcase_add_test(tcase, edeadlk_is_returned_without_allocating);
    tcase_add_test(tcase, release_in_a_handler_that_interrupted_the_lock_is_completed);
    tcase_add_test(tcase, first_miss_starts_the_monitors_and_threads);
    tcase_add_test(tcase, fork_unpins_only_idle_regions);
    tcase_add_test(tcase, child_can_read_pages_of_an_idle_region);
    tcase_add_test(tcase, system_and_posix_spawn_unpin_nothing);
    tcase_add_test(tcase, fork_may_hold_a_lock_that_unpin_needs);
    tcase_add_test(tcase, first_miss_in_a_child_does_not_need_the_loader_lock);
    tcase_add_test(tcase, fork_does_not_unpin_outside_calls_if_the_registrar_forbids_it);
    tcase_add_test(tcase, concurrent_misses_on_one_buffer_pin_it_once);
    tcase_add_test(tcase, exited_threads_leave_few_counter_tables);
    tcase_add_test(tcase, non_evictable_region_does_not_count_against_max_bytes);
    tcase_add_test(tcase, request_above_the_locked_memory_limit_evicts_nothing);
    tcase_add_loop_test(tcase, automatic_limit_is_shared_by_the_caches, 0, 2);
    tcase_add_loop_test(tcase, warning_names_the_limit_that_prevents_caching, 0, 2);
    return run_suite(suite);
}
