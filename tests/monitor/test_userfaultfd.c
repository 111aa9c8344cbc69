/* System calls that bypass the hooks, and the start and stop of the userfaultfd backend. */
#include "monitor/changes.h"
#include "monitor/conflict.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"
#include "tests/monitor/fake_subscriber.h"
#include "tests/support/resource_usage.h"
#include "tests/support/syscall_paths.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool is_reader_paused, is_child_running, has_returned;

/* Runs on the reader thread, after it has posted an event and before it ends its read. */
static void pause_reader(void)
{
    on_schedule_dispatch = nullptr;
    for (is_reader_paused = true; is_reader_paused;)
        usleep(1000);
}

/* Causes an event for page 0, and leaves the reader in pause_reader(). */
static void unmap_and_pause_reader(void)
{
    on_schedule_dispatch = pause_reader;
    call_munmap(VIA_INLINE, memory, pc_page_size);
    while (!is_reader_paused)
        usleep(1000);
}

static void *unmap_page(void *address)
{
    call_munmap(VIA_INLINE, address, pc_page_size);
    return nullptr;
}

/* Returns when the page is unmapped. The thread remains blocked until the reader resumes. */
static pthread_t start_unmap_thread(size_t index)
{
    pthread_t thread;

    ck_assert_int_eq(pthread_create(&thread, nullptr, unmap_page, get_page(index)), 0);
    while (msync(get_page(index), pc_page_size, MS_ASYNC) == 0)
        usleep(1000);
    return thread;
}

enum waiting_call { CALL_VALIDATE_HIT, CALL_MADVISE, CALL_MMAP, CALL_COUNT };

static void *make_call(void *call)
{
    if (*(enum waiting_call *)call == CALL_VALIDATE_HIT)
        has_returned = pc_monitor_validate_hit(&subscriber.base, 0) == 0;
    else if (*(enum waiting_call *)call == CALL_MADVISE)
        has_returned = madvise(get_page(8), pc_page_size, MADV_DONTNEED) == 0;
    else
        has_returned =
            call_mmap(VIA_LIBC, get_page(2), pc_page_size,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1) == get_page(2);
    return nullptr;
}

/* The mmap reuses the address of a watched page whose unmap event has not been applied. */
START_TEST(call_waits_for_the_read_in_progress)
{
    enum waiting_call call = _i;
    pthread_t thread;

    start_monitor(call == CALL_VALIDATE_HIT ? PINCACHE_MONITOR_USERFAULTFD : ALL_BACKENDS);
    cache_page(0);
    unmap_and_pause_reader();
    pthread_t unmap_thread = start_unmap_thread(2);
    ck_assert_int_eq(pthread_create(&thread, nullptr, make_call, &call), 0);
    usleep(200'000);
    ck_assert(!has_returned);
    is_reader_paused = false;
    pthread_join(thread, nullptr);
    pthread_join(unmap_thread, nullptr);
    ck_assert(has_returned);
    ck_assert(!has_region(&subscriber, 0));
}
END_TEST

START_TEST(validation_fails_while_an_unmap_event_is_unread)
{
    start_monitor(PINCACHE_MONITOR_USERFAULTFD);
    ck_assert_uint_eq(query_page(2).validation_flags, PC_VALIDATE_ON_HIT);
    unmap_and_pause_reader();
    pthread_t thread = start_unmap_thread(2);
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, PC_VALIDATE_ON_HIT), -EAGAIN);

    is_reader_paused = false;
    pthread_join(thread, nullptr);
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, PC_VALIDATE_ON_HIT), 1);
    ck_assert(!subscriber.has_region[2]);
}
END_TEST

/* Index 0: the page has a region. Index 1: only its mapping has one. */
START_TEST(unmap_that_bypasses_the_hooks_makes_every_hit_validate)
{
    start_monitor(ALL_BACKENDS);
    ck_assert_uint_eq(query_page(0).validation_flags, 0);
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, 0), 0);
    call_munmap(VIA_INLINE, get_page(_i), pc_page_size);
    ck_assert(!has_region(&subscriber, _i));
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, 0), 1);
}
END_TEST

/* The region is marked as trusted by hand, so that the VMA map cannot reveal the bypass. */
START_TEST(unmap_event_for_a_trusted_region_makes_every_hit_validate)
{
    start_monitor(PINCACHE_MONITOR_USERFAULTFD);
    cache_page(0);
    subscriber.validation_flags[0] = 0;
    call_munmap(VIA_INLINE, memory, pc_page_size);
    ck_assert(!has_region(&subscriber, 0));
    ck_assert(pc_monitor_get_status() & PC_STATUS_HOOKS_BYPASSED);
}
END_TEST

static int wait_in_child(void *)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (is_child_running = true; !has_returned;)
        usleep(1000);
    return 0;
}

/* The parent of a vfork sleeps uninterruptibly in the kernel, like a thread inside madvise. */
static void *drop_first_page_and_stay_in_kernel(void *)
{
    alignas(16) static char stack[1 << 16];

    call_madvise(VIA_INLINE, memory, pc_page_size, MADV_DONTNEED);
    waitpid(clone(wait_in_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr),
            nullptr, 0);
    return nullptr;
}

START_TEST(dropped_pages_stay_uncached_while_a_thread_may_be_discarding_them)
{
    pthread_t thread;

    start_monitor(ALL_BACKENDS);
    cache_page(0);
    ck_assert_int_eq(pthread_create(&thread, nullptr, drop_first_page_and_stay_in_kernel, nullptr),
                     0);
    while (!is_child_running)
        usleep(1000);
    ck_assert(!has_region(&subscriber, 0));
    for (int i = 0; i < 20; i++, usleep(1000))
        ck_assert_int_eq(query_page(0).uncached_reason, PC_UNCACHED_DROPPED);
    cache_page(1);

    has_returned = true;
    pthread_join(thread, nullptr);
    while (query_page(0).uncached_reason != PC_CACHEABLE)
        usleep(1000);
}
END_TEST

START_TEST(unmap_by_a_hook_without_the_lock_is_not_a_bypass)
{
    start_monitor(ALL_BACKENDS);
    cache_page(0);
    pc_monitor_acquire_lock();
    /* With a full queue, only the kinds of the events are known. */
    for (int i = 0; i < 2000 * _i; i++)
        pc_monitor_report_change(&subscriber.base, get_page_range(1));
    munmap(memory, pc_page_size);
    pc_monitor_release_lock();
    ck_assert(!has_region(&subscriber, 0));
    ck_assert(!(pc_monitor_get_status() & PC_STATUS_HOOKS_BYPASSED));
}
END_TEST

START_TEST(pages_dropped_by_a_hook_without_the_lock_are_cached_again)
{
    start_monitor(ALL_BACKENDS);
    cache_page(0);
    pc_monitor_acquire_lock();
    madvise(memory, pc_page_size, MADV_DONTNEED);
    pc_monitor_release_lock();
    ck_assert(!has_region(&subscriber, 0));
    cache_page(0);
}
END_TEST

/* Index 0: a madvise. Index 1: an mremap that fails. */
START_TEST(range_is_watched_again_after_a_hooked_call)
{
    start_monitor(ALL_BACKENDS);
    cache_page(0);
    if (_i)
        ck_assert_ptr_eq(mremap(memory, pc_page_size, 2 * pc_page_size, 0), MAP_FAILED);
    else
        ck_assert_int_eq(madvise(memory, pc_page_size, MADV_DONTNEED), 0);
    ck_assert_uint_eq(query_page(0).validation_flags, 0);
    call_munmap(VIA_INLINE, memory, pc_page_size);
    ck_assert(!has_region(&subscriber, 0));
}
END_TEST

START_TEST(part_unmapped_before_the_watch_is_not_recorded)
{
    start_monitor(PINCACHE_MONITOR_USERFAULTFD);
    struct pc_mapping mapping = {.range = {(uintptr_t)memory, (uintptr_t)get_page(PAGE_COUNT)}};
    call_munmap(VIA_INLINE, get_page(4), pc_page_size);

    pc_monitor_acquire_lock();
    unsigned flag = pc_watch_mapping(&mapping, get_page_range(0));
    pc_monitor_release_lock();
    ck_assert_uint_eq(flag, PC_VMA_WATCHED);
    ck_assert_uint_eq(mapping.range.end, (uintptr_t)get_page(4));
}
END_TEST

static struct pc_change change_in_flight;

int __real_pthread_join(pthread_t thread, void **result);

/* The linker routes each join here, so the change ends just after the reader has exited. */
int __wrap_pthread_join(pthread_t thread, void **result)
{
    int error = __real_pthread_join(thread, result);

    pc_change_end(&change_in_flight, change_in_flight.range.end);
    return error;
}

/*
 * A child keeps the userfaultfd open, so an unmap of watched memory would block once the reader has
 * exited. Index 0: the VMA map shows the watch. Index 1: an mremap has moved the watch elsewhere.
 * Index 2: a hooked call is in flight while the backend stops.
 */
START_TEST(no_memory_is_watched_after_the_backend_stops)
{
    start_monitor(PINCACHE_MONITOR_USERFAULTFD);
    cache_page(0);
    pid_t pid = fork();
    if (pid == 0)
        _exit(pause());
    if (_i == 1) {
        ck_assert_ptr_eq(call_mremap(VIA_INLINE, memory, pc_page_size, pc_page_size,
                                     MREMAP_MAYMOVE | MREMAP_FIXED, get_page(PAGE_COUNT)),
                         get_page(PAGE_COUNT));
        call_munmap(VIA_INLINE, memory, PAGE_COUNT * pc_page_size);
    }
    if (_i == 2)
        pc_change_begin(&change_in_flight, PC_CHANGE_UNMAP, (uintptr_t)memory,
                        (uintptr_t)get_page(1));
    remove_subscriber(&subscriber);
    ck_assert_int_eq(call_munmap(VIA_INLINE, memory, (PAGE_COUNT + 1) * pc_page_size), 0);
    kill(pid, SIGKILL);
}
END_TEST

START_TEST(descriptor_numbers_that_the_application_reuses_are_left_alone)
{
    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    int first_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

    if (null_fd < 0 || first_fd < 0)
        abort();
    /* The userfaultfd gets one of the two lowest free numbers. */
    close(first_fd);
    start_monitor(PINCACHE_MONITOR_USERFAULTFD);
    cache_page(0);
    size_t descriptor_count = count_descriptors();
    first_fd += !pc_conflict_matches_descriptor(first_fd);
    ck_assert_int_eq(dup2(null_fd, first_fd), first_fd);

    /* The reader has its own descriptor, so events still arrive. */
    for (size_t index = 0; index < 2; index++) {
        subscriber.validation_flags[index] = PC_VALIDATE_ON_HIT;
        subscriber.has_region[index] = true;
        call_munmap(VIA_INLINE, get_page(index), pc_page_size);
        ck_assert(!has_region(&subscriber, index));
    }
    ck_assert_int_eq(pc_monitor_validate_hit(&subscriber.base, PC_VALIDATE_ON_HIT), -EAGAIN);

    pid_t pid = fork();
    if (pid == 0)
        _exit(pc_monitor_enter() < 0 || fcntl(first_fd, F_GETFD) < 0);
    assert_child_succeeds(pid);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
}
END_TEST

int main(void)
{
    TCase *tcase = tcase_create("userfaultfd");

    tcase_add_loop_test(tcase, call_waits_for_the_read_in_progress, 0, CALL_COUNT);
    tcase_add_test(tcase, validation_fails_while_an_unmap_event_is_unread);
    tcase_add_loop_test(tcase, unmap_that_bypasses_the_hooks_makes_every_hit_validate, 0, 2);
    tcase_add_test(tcase, unmap_event_for_a_trusted_region_makes_every_hit_validate);
    tcase_add_test(tcase, dropped_pages_stay_uncached_while_a_thread_may_be_discarding_them);
    tcase_add_loop_test(tcase, unmap_by_a_hook_without_the_lock_is_not_a_bypass, 0, 2);
    tcase_add_test(tcase, pages_dropped_by_a_hook_without_the_lock_are_cached_again);
    tcase_add_loop_test(tcase, range_is_watched_again_after_a_hooked_call, 0, 2);
    tcase_add_test(tcase, part_unmapped_before_the_watch_is_not_recorded);
    tcase_add_loop_test(tcase, no_memory_is_watched_after_the_backend_stops, 0, 3);
    tcase_add_test(tcase, descriptor_numbers_that_the_application_reuses_are_left_alone);
    return run_monitor_tcase("userfaultfd", tcase);
}
