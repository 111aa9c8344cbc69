/*
 * Tests that pincache causes no deadlock or crash in signal handlers, at exit, at dlclose or in an
 * allocating registrar, and that its threads and descriptors do not disturb the program.
 */
#include "tests/invalidation/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

static _Atomic bool should_stop;

static pthread_t start_thread(void *(*function)(void *), void *arg)
{
    pthread_t thread;

    assert_true(pthread_create(&thread, nullptr, function, arg) == 0);
    return thread;
}

static void replace_pages(enum call_path path, char *memory, size_t length)
{
    assert_true(call_munmap(path, memory, length) == 0);
    map_anonymous(path, memory, length);
}

static void verify_across_remap(enum call_path path, char *memory)
{
    assert_registration_is_current(&cache, memory, BUFFER_SIZE);
    replace_pages(path, memory, BUFFER_SIZE);
    assert_registration_is_current(&cache, memory, BUFFER_SIZE);
}

struct allocating_handle {
    struct oracle_handle oracle;
    void *small, *large;
};

static int pin_and_allocate(void *context, void *base, size_t length, unsigned access,
                            void *storage)
{
    struct allocating_handle *handle = storage;
    int ret = oracle_registrar.pin(context, base, length, access, storage);

    if (ret == 0) {
        handle->small = malloc(50000);
        handle->large = malloc(MIB);
        malloc_trim(0);
    }
    return ret;
}

static void free_and_unpin(void *context, void *storage)
{
    struct allocating_handle *handle = storage;

    free(handle->large);
    free(handle->small);
    malloc_trim(0);
    oracle_registrar.unpin(context, storage);
}

static void *allocate_and_verify(void *arg)
{
    for (size_t i = 0; i < 150; i++) {
        char *block = malloc(i % 3 ? 100000 : MIB);

        assert_registration_is_current(&cache, block + 50000, PAGE_BYTES);
        free(block);
    }
    return arg;
}

/*
 * With one malloc arena, `unpin` needs the lock that a trimming free() holds during its system
 * call.
 */
START_TEST(registrar_may_allocate_and_free)
{
    pthread_t threads[3];

    mallopt(M_ARENA_MAX, 1);
    mallopt(M_TRIM_THRESHOLD, 0);
    mallopt(M_TOP_PAD, 0);
    setenv("PINCACHE_USE_HOOKS", _i ? "on" : "off", 1);
    open_test_cache(&cache,
                    &(struct pincache_registrar){.handle_size = sizeof(struct allocating_handle),
                                                 .pin = pin_and_allocate,
                                                 .unpin = free_and_unpin});
    for (int i = 0; i < 3; i++)
        threads[i] = start_thread(allocate_and_verify, nullptr);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], nullptr);
    unload_cache(&cache);
    ck_assert_uint_eq(oracle_counters.pins, oracle_counters.unpins);
}
END_TEST

static enum call_path handler_path;
static _Atomic unsigned signals_handled;

static void unmap_in_handler(int)
{
    int error = errno;

    call_munmap(handler_path, get_arena(0), BUFFER_SIZE);
    call_mmap(handler_path, get_arena(0), BUFFER_SIZE, PRIVATE_ANONYMOUS, -1);
    signals_handled++;
    errno = error;
}

/* The timer's signal interrupts a hit, a miss, an eviction or a hook at a random point. */
START_TEST(signal_handler_may_unmap)
{
    struct sigaction action = {.sa_handler = unmap_in_handler, .sa_flags = SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    char *handler_buffer = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE),
         *other_buffer = map_anonymous(VIA_LIBC, get_arena(1), 64 * PAGE_BYTES);
    /* Open MPI's own munmap hook deadlocks if a signal handler re-enters it. */
    enum call_path main_path = strcmp(cache_name, "mca") == 0 ? VIA_SYSCALL : VIA_LIBC;
    unsigned seed = 1;
    timer_t timer;

    handler_path = _i;
    setenv("PINCACHE_MAX_ENTRIES", "8", 1);
    open_test_cache(&cache, &oracle_registrar);
    sigaction(SIGUSR1, &action, nullptr);
    ck_assert_int_eq(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    for (unsigned round = 0; round < 1000; round++) {
        assert_registration_is_current(&cache, handler_buffer, PAGE_BYTES);
        timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + rand_r(&seed) % 50000},
                      nullptr);
        while (signals_handled == round) {
            acquire_and_release(&cache, other_buffer + (size_t)rand_r(&seed) % 32 * 2 * PAGE_BYTES,
                                PAGE_BYTES);
            acquire_and_release(&cache, handler_buffer, PAGE_BYTES);
            if (rand_r(&seed) % 4 == 0)
                replace_pages(main_path, other_buffer, PAGE_BYTES);
        }
    }
}
END_TEST

static void use_cache_at_exit(void)
{
    verify_across_remap(VIA_LIBC, get_arena(0));
    verify_across_remap(VIA_INLINE, get_arena(0));
    unload_cache(&cache);
    replace_pages(VIA_INLINE, get_arena(0), BUFFER_SIZE);
    _exit(42);
}

/* The handler is registered before the library loads, so it runs after the library's handlers. */
START_TEST(exit_handler_may_use_the_cache)
{
    atexit(use_cache_at_exit);
    open_test_cache(&cache, &oracle_registrar);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    exit(EXIT_FAILURE);
}
END_TEST

static void *remap_forever(void *arg)
{
    enum call_path path = (enum call_path)(uintptr_t)arg;
    char *memory = map_anonymous(path, get_arena(path), BUFFER_SIZE);

    for (;; should_stop = true)
        verify_across_remap(path, memory);
    return nullptr;
}

START_TEST(process_may_exit_while_threads_use_the_cache)
{
    open_test_cache(&cache, &oracle_registrar);
    get_arena(0);
    for (uintptr_t path = VIA_LIBC; path < CALL_PATH_COUNT; path++)
        start_thread(remap_forever, (void *)path);
    while (!should_stop)
        usleep(1000);
    exit(42);
}
END_TEST

static void *acquire_then_wait(void *barrier)
{
    assert_cached(get_arena(0), BUFFER_SIZE);
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    return nullptr;
}

START_TEST(library_may_be_unloaded_and_loaded_again)
{
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE);
    pthread_barrier_t barrier;
    pthread_t thread;

    pthread_barrier_init(&barrier, nullptr, 2);
    for (enum call_path path = VIA_LIBC; path < CALL_PATH_COUNT; path++) {
        open_test_cache(&cache, &oracle_registrar);
        thread = start_thread(acquire_then_wait, &barrier);
        pthread_barrier_wait(&barrier);
        verify_across_remap(path, memory);
        unload_cache(&cache);

        /* A thread's exit, a fork and a hooked call must not jump into unloaded code. */
        pthread_barrier_wait(&barrier);
        pthread_join(thread, nullptr);
        if (fork() == 0)
            _exit(0);
        wait(nullptr);
        replace_pages(path, memory, BUFFER_SIZE);
    }
    ck_assert_uint_eq(oracle_counters.pins, oracle_counters.unpins);
}
END_TEST

static _Atomic unsigned started_thread_count;

static void *call_each_hooked_function(void *arg)
{
    enum call_path path = (enum call_path)(uintptr_t)arg;

    /* These calls return immediately, so the thread is mostly in the code that is being patched. */
    for (started_thread_count++; !should_stop;) {
        assert_true(call_munmap(path, nullptr, 0) < 0 &&
                    call_madvise(path, nullptr, 0, MADV_NORMAL) == 0);
        assert_true(call_mmap(path, nullptr, 0, PRIVATE_ANONYMOUS, -1) == MAP_FAILED &&
                    call_shmdt(path, nullptr) < 0);
        assert_true(call_mremap(path, nullptr, 0, 0, 0, nullptr) == MAP_FAILED &&
                    syscall(SYS_getppid) > 0);
    }
    return nullptr;
}

static void *sleep_in_syscall(void *file)
{
    char byte;

    started_thread_count++;
    assert_true(syscall(SYS_read, *(int *)file, &byte, 1) == 1);
    return nullptr;
}

START_TEST(hooks_are_installed_while_threads_call_libc)
{
    pthread_t threads[3];
    int pipe_fds[2];

    ck_assert_int_eq(pipe(pipe_fds), 0);
    threads[0] = start_thread(sleep_in_syscall, pipe_fds);
    threads[1] = start_thread(call_each_hooked_function, (void *)VIA_LIBC);
    threads[2] = start_thread(call_each_hooked_function, (void *)VIA_SYSCALL);
    while (started_thread_count < 3)
        usleep(100);
    setenv("PINCACHE_USE_KERNEL_CACHE", "0", 1);
    open_test_cache(&cache, &oracle_registrar);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    verify_across_remap(VIA_LIBC, get_arena(0));
    should_stop = true;
    ck_assert_int_eq(write(pipe_fds[1], "", 1), 1);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], nullptr);
}
END_TEST

/* Closing a cache must not stop the monitoring that the remaining caches need. */
START_TEST(several_caches_share_the_monitors)
{
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE);
    struct cache caches[4];

    for (int i = 0; i < 4; i++)
        open_test_cache(&caches[i], &oracle_registrar);
    for (int open_count = 4; open_count > 0; open_count--) {
        for (int i = 0; i < open_count; i++)
            assert_registration_is_current(&caches[i], memory, BUFFER_SIZE);
        unload_cache(&caches[open_count - 1]);
        replace_pages(_i, memory, BUFFER_SIZE);
    }
    ck_assert_uint_eq(oracle_counters.pins, oracle_counters.unpins);
}
END_TEST

/*
 * The child's copy of the userfaultfd keeps alive each registration that the parent did not remove,
 * and an unmap in such a range would block.
 */
START_TEST(unmap_after_close_does_not_wait_for_a_child)
{
    open_test_cache(&cache, &oracle_registrar);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    pid_t child = call_fork(_i);
    if (child == 0)
        _exit((int)sleep(600));
    unload_cache(&cache);
    replace_pages(VIA_INLINE, get_arena(0), BUFFER_SIZE);
    kill(child, SIGKILL);
    ck_assert_int_eq(waitpid(child, nullptr, 0), child);
}
END_TEST

/* Makes the library start all its threads, and returns the paths of their /proc status files. */
static glob_t start_cache_threads(void)
{
    glob_t status_files;

    open_test_cache(&cache, &counting_registrar);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), BUFFER_SIZE);
    assert_cached(map_anonymous(VIA_LIBC, get_arena(1), BUFFER_SIZE), BUFFER_SIZE);
    replace_pages(VIA_INLINE, get_arena(0), BUFFER_SIZE);
    ck_assert_int_eq(glob("/proc/self/task/*/status", 0, nullptr, &status_files), 0);
    for (size_t i = 0; i < status_files.gl_pathc; i++)
        if (read_proc_number(status_files.gl_pathv[i], "Pid:", 10) == (unsigned)getpid())
            status_files.gl_pathv[i] = status_files.gl_pathv[--status_files.gl_pathc];
    ck_assert_uint_gt(status_files.gl_pathc, 0);
    return status_files;
}

START_TEST(library_threads_block_all_signals)
{
    unsigned long long initial_mask = read_proc_number("/proc/self/status", "SigBlk:", 16);
    /* No thread can block SIGKILL, SIGSTOP, or the two that glibc keeps for itself. */
    const unsigned long long unblockable_mask =
        1ULL << (SIGKILL - 1) | 1ULL << (SIGSTOP - 1) | 3ULL << 31;
    glob_t threads = start_cache_threads();

    for (size_t i = 0; i < threads.gl_pathc; i++)
        ck_assert_uint_eq(read_proc_number(threads.gl_pathv[i], "SigBlk:", 16) | unblockable_mask,
                          ~0ULL);
    ck_assert_uint_eq(read_proc_number("/proc/self/status", "SigBlk:", 16), initial_mask);
}
END_TEST

static unsigned long long count_switches(const glob_t *threads)
{
    unsigned long long sum = 0;

    for (size_t i = 0; i < threads->gl_pathc; i++)
        sum += read_proc_number(threads->gl_pathv[i], "voluntary_ctxt_switches:", 10) +
               read_proc_number(threads->gl_pathv[i], "nonvoluntary_ctxt_switches:", 10);
    return sum;
}

static double get_cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

/* The threads may still be busy at first, so one idle interval is sufficient. */
START_TEST(idle_threads_neither_wake_nor_spin)
{
    glob_t threads = start_cache_threads();

    usleep(150000);
    for (int attempt = 0; attempt < 20; attempt++) {
        unsigned long long switches = count_switches(&threads);
        double start_cpu_seconds = get_cpu_seconds();

        usleep(1100000);
        if (get_cpu_seconds() - start_cpu_seconds < 0.01 && count_switches(&threads) == switches)
            return;
    }
    ck_abort_msg("the library's threads used CPU time or woke up in each of 20 intervals of 1.1 s");
}
END_TEST

START_TEST(descriptors_are_close_on_exec)
{
    bool was_open[64];

    ck_assert_int_eq(device_start(), 0);
    for (int file = 0; file < 64; file++)
        was_open[file] = fcntl(file, F_GETFD) >= 0;
    start_cache_threads();
    for (int file = 0; file < 64; file++)
        ck_assert(was_open[file] || fcntl(file, F_GETFD) != 0);
}
END_TEST

/*
 * Daemons close all descriptors. The program then reuses the numbers, and the library must not
 * read, write or close those files.
 */
START_TEST(program_may_close_every_descriptor)
{
    char *memory = map_anonymous(VIA_LIBC, get_arena(0), BUFFER_SIZE), byte = 0;
    int first_fd = dup(0), pipe_fds[2];
    uint64_t pins;

    close(first_fd);
    assert_true(
        load_cache(&cache, cache_name, &(struct cache_setup){.registrar = counting_registrar}));
    assert_cached(memory, BUFFER_SIZE);
    closefrom(first_fd);
    assert_true(pipe(pipe_fds) == 0 && write(pipe_fds[1], "x", 1) == 1);

    pins = oracle_counters.pins;
    replace_pages(_i, memory, BUFFER_SIZE);
    acquire_and_release(&cache, memory, BUFFER_SIZE);
    assert_true(oracle_counters.pins == pins + 1);
    unload_cache(&cache);
    assert_true(read(pipe_fds[0], &byte, 1) == 1 && byte == 'x');
}
END_TEST

void add_lifecycle_cases(Suite *suite)
{
    TCase *test_case = add_test_case(suite, "lifecycle");

    tcase_add_loop_test(test_case, registrar_may_allocate_and_free, 0, 2);
    tcase_add_loop_test(test_case, signal_handler_may_unmap, VIA_LIBC, CALL_PATH_COUNT);
    tcase_add_exit_test(test_case, exit_handler_may_use_the_cache, 42);
    tcase_add_loop_exit_test(test_case, process_may_exit_while_threads_use_the_cache, 42, 0, 5);
    tcase_add_test(test_case, library_may_be_unloaded_and_loaded_again);
    tcase_add_loop_test(test_case, several_caches_share_the_monitors, VIA_LIBC, CALL_PATH_COUNT);
    tcase_add_loop_test(test_case, unmap_after_close_does_not_wait_for_a_child, VIA_LIBC,
                        CALL_PATH_COUNT);
    tcase_add_test(test_case, library_threads_block_all_signals);
    tcase_add_test(test_case, idle_threads_neither_wake_nor_spin);
    tcase_add_test(test_case, descriptors_are_close_on_exec);

    /* Open MPI itself fails these two tests, so they do not run for the MCA component. */
    if (strcmp(cache_name, "pincache") == 0) {
        tcase_add_loop_test(test_case, program_may_close_every_descriptor, VIA_LIBC,
                            CALL_PATH_COUNT);
        tcase_add_loop_test(add_test_case(suite, "patching"),
                            hooks_are_installed_while_threads_call_libc, 0, 20);
    }
}
