/*
 * Tests the cache's safety mechanisms by forcing the interleavings that they exist for. A stress
 * test meets most of these too rarely to notice that a mechanism is missing.
 */
#include "rcache/region_state.h"
#include "tests/support/clock.h"
#include "tests/support/fake_registrar.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A cache with these flags starts no thread. */
constexpr unsigned NO_THREADS = PINCACHE_UNPIN_IN_CALLS | PINCACHE_OWNER_INVALIDATES;

static struct pincache_region *shared_region;

/* Uses the first page until its hits are inline, and sets shared_region to its region. */
static void *populate_cache(void *)
{
    for (int i = 0; i < 3; i++) {
        shared_region = acquire_pages(0, 1, 0);
        pincache_release(cache, shared_region);
    }
    return nullptr;
}

static pthread_t start_thread(void *(*run_thread)(void *))
{
    pthread_t thread;

    ck_assert_int_eq(pthread_create(&thread, nullptr, run_thread, nullptr), 0);
    return thread;
}

static void set_signal_handler(int number, void (*handler)(int, siginfo_t *, void *))
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO};

    ck_assert_int_eq(sigaction(number, &action, nullptr), 0);
}

static void *volatile fault_address;
static volatile bool reuse_entry;

/* Runs between a hit's first load of the state word and its increment of the counter. */
static void on_counter_write(int, siginfo_t *info, void *)
{
    fault_address = info->si_addr;
    mprotect((void *)((uintptr_t)fault_address & -page), page, PROT_READ | PROT_WRITE);
    pincache_evict(cache);
    /* The state word of the new region differs from the old one only in its generation. */
    if (reuse_entry)
        acquire_and_release(2, 1, 0);
}

/* Bit 0 of the loop index selects the library's lookup, and bit 1 the reuse of the entry. */
START_TEST(hit_detects_an_eviction_before_its_increment)
{
    struct pincache_region *region;

    open_fixture_cache(NO_THREADS);
    populate_cache(nullptr);
    reuse_entry = _i & 2;
    set_signal_handler(SIGSEGV, on_counter_write);

    /* The page is part of the heap, so a ck_assert here would cause the fault too early. */
    char *counter = pincache_hit_thread_state.table + shared_region->counter_offset;
    mprotect((void *)((uintptr_t)counter & -page), page, PROT_READ);
    if (_i & 1) {
        ck_assert_int_eq(pincache_find(cache, memory, page, 0, &region), -ENOENT);
    } else {
        region = acquire_pages(0, 1, 0);
        ck_assert_uint_eq(get_fake_handle(region)->serial, 2 + reuse_entry);
        pincache_release(cache, region);
    }
    ck_assert_ptr_eq(fault_address, counter);
    ck_assert_uint_eq(fake.unpins, 1);
}
END_TEST

/* This thread owns the lock, so the invalidation is only queued. */
static void on_counter_write_under_lock(int, siginfo_t *info, void *)
{
    mprotect((void *)((uintptr_t)info->si_addr & -page), page, PROT_READ | PROT_WRITE);
    pincache_invalidate(cache, memory, 1);
}

START_TEST(hit_detects_an_invalidation_that_is_still_queued)
{
    struct pincache_region *bypass_region;

    open_fixture_cache(NO_THREADS);
    populate_cache(nullptr);
    set_signal_handler(SIGSEGV, on_counter_write_under_lock);
    mprotect((void *)((uintptr_t)pincache_hit_thread_state.table & -page), page, PROT_READ);
    /* A miss writes the thread's counters during its last hold of the lock. */
    ck_assert_int_eq(pincache_acquire_bypass(cache, memory, 1, 0, &bypass_region), 0);
    ck_assert(shared_region->state & PC_STATE_VALID);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 3);
    pincache_release(cache, bypass_region);
}
END_TEST

/* The inline code checks only the region's counter against the size of the thread's table. */
START_TEST(region_counters_come_after_the_hit_counter_of_their_cache)
{
    struct pincache *earlier_cache = open_cache_with_registrar(&fake, NO_THREADS);

    open_fixture_cache(NO_THREADS);
    ck_assert_int_eq(pincache_close(earlier_cache), 0);
    for (size_t i = 0; i < 600; i++) {
        struct pincache_region *region = acquire_pages(2 * i, 1, 0);

        ck_assert_uint_gt(region->counter_offset,
                          ((const struct pincache_hit_head *)cache)->hit_counter_offset);
        pincache_release(cache, region);
    }
}
END_TEST

static void filter_membarrier(unsigned action)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {countof(instructions), instructions};

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static sem_t thread_is_ready, may_exit;
static volatile double membarrier_time, unpin_time;

static void *populate_cache_and_wait(void *)
{
    populate_cache(nullptr);
    sem_post(&thread_is_ready);
    sem_wait(&may_exit);
    return nullptr;
}

/* A membarrier() call counts only if the region's fast path is already disabled. */
static void on_membarrier(int, siginfo_t *, void *)
{
    if (!(shared_region->state & (PC_STATE_FAST_PATH | PC_STATE_INLINE_RELEASE)))
        membarrier_time = get_time_seconds();
}

static void record_unpin_time(void)
{
    unpin_time = get_time_seconds();
}

/* The loop index selects the call that unpins. The trap also makes membarrier() fail. */
START_TEST(membarrier_precedes_the_unpin_of_a_region_that_another_thread_uses)
{
    open_fixture_cache(NO_THREADS);
    sem_init(&thread_is_ready, 0, 0);
    sem_init(&may_exit, 0, 0);
    pthread_t thread = start_thread(populate_cache_and_wait);
    sem_wait(&thread_is_ready);
    fake.during_unpin = record_unpin_time;
    set_signal_handler(SIGSYS, on_membarrier);
    filter_membarrier(SECCOMP_RET_TRAP);

    if (_i == 2)
        ck_assert_int_eq(pincache_invalidate(cache, memory, 1), 0);
    ck_assert_int_eq(_i == 0 ? pincache_revoke(cache, memory, 1) : pincache_evict(cache), 0);
    ck_assert_double_gt(membarrier_time, 0);
    ck_assert_double_ge(unpin_time - membarrier_time, 0.002);
    sem_post(&may_exit);
    pthread_join(thread, nullptr);
}
END_TEST

START_TEST(hits_are_not_inline_without_membarrier)
{
    filter_membarrier(SECCOMP_RET_ERRNO | EPERM);
    open_fixture_cache(NO_THREADS);
    populate_cache(nullptr);
    ck_assert_uint_eq(get_stats().hits, 2);
    ck_assert_uint_ne(pincache_hit_thread_state.acquire_mask & ~shared_region->state, 0);
    ck_assert_uint_ne(pincache_hit_thread_state.release_mask & ~shared_region->state, 0);
}
END_TEST

static atomic_bool is_paused, may_resume;

/* Pauses the thread if the signal has interrupted it while it owned the lock. */
static void on_pause_signal(int, siginfo_t *, void *)
{
    struct pincache_stats stats;

    if (is_paused || pincache_get_stats(cache, &stats) != -EDEADLK)
        return;
    for (is_paused = true; !may_resume;)
        usleep(1000);
}

static void *read_stats_until_resumed(void *)
{
    struct pincache_stats stats;

    /* This allocates the thread's error message, which the signal handler must not do. */
    pincache_fail(0, "unused");
    sem_post(&thread_is_ready);
    while (!may_resume)
        pincache_get_stats(cache, &stats);
    return nullptr;
}

/* The event queue has 1024 slots. The loop index selects a cache without or with monitors. */
START_TEST(invalidations_are_not_lost_when_the_event_queue_overflows)
{
    constexpr size_t REGION_COUNT = 2000;

    open_fixture_cache(_i ? 0 : PINCACHE_OWNER_INVALIDATES);
    for (size_t i = 0; i < REGION_COUNT; i++)
        acquire_and_release(2 * i, 1, 0);
    set_signal_handler(SIGUSR1, on_pause_signal);
    sem_init(&thread_is_ready, 0, 0);
    pthread_t thread = start_thread(read_stats_until_resumed);
    for (sem_wait(&thread_is_ready); !is_paused; usleep(1000))
        pthread_kill(thread, SIGUSR1);
    for (size_t i = 0; i < REGION_COUNT; i++)
        pincache_invalidate(cache, memory + 2 * i * page, 1);
    may_resume = true;
    pthread_join(thread, nullptr);

    for (size_t i = 0; i < REGION_COUNT; i++)
        if (acquire_and_release(2 * i, 1, 0) <= REGION_COUNT)
            ck_abort_msg("region %zu was served after its invalidation", i);
}
END_TEST

static void *release_shared_region(void *)
{
    pincache_release(cache, shared_region);
    return nullptr;
}

static void *acquire_first_page(void *)
{
    shared_region = acquire_pages(0, 1, 0);
    return nullptr;
}

/* After the first round, one thread's counter for the entry stays at +1 and another's at -1. */
START_TEST(reused_entry_counts_references_after_a_release_on_another_thread)
{
    open_fixture_cache(NO_THREADS);
    pthread_join(start_thread(acquire_first_page), nullptr);
    release_shared_region(nullptr);
    ck_assert_int_eq(pincache_evict(cache), 0);

    ck_assert_ptr_eq(acquire_pages(2, 1, 0), shared_region);
    ck_assert_int_eq(pincache_evict(cache), -ENOENT);
    release_shared_region(nullptr);
    ck_assert_int_eq(pincache_evict(cache), 0);
}
END_TEST

static void sleep_in_unpin(void)
{
    sem_post(&thread_is_ready);
    usleep(100'000);
}

static void *evict_region(void *)
{
    pincache_evict(cache);
    return nullptr;
}

/* Opens the cache, and returns a thread that is inside `unpin` for its only region. */
static pthread_t start_slow_unpin(void)
{
    open_fixture_cache(NO_THREADS);
    populate_cache(nullptr);
    sem_init(&thread_is_ready, 0, 0);
    fake.during_unpin = sleep_in_unpin;
    pthread_t thread = start_thread(evict_region);
    sem_wait(&thread_is_ready);
    return thread;
}

/* The loop index selects revoke, flush or close. */
START_TEST(call_waits_for_an_unpin_on_another_thread)
{
    pthread_t thread = start_slow_unpin();

    if (_i == 2) {
        ck_assert_int_eq(pincache_close(cache), 0);
        cache = nullptr;
    } else {
        ck_assert_int_eq(_i ? pincache_flush(cache) : pincache_revoke(cache, memory, 1), 0);
    }
    ck_assert_uint_eq(fake.live, 0);
    pthread_join(thread, nullptr);
}
END_TEST

START_TEST(entry_is_not_reused_before_its_unpin_returns)
{
    pthread_t thread = start_slow_unpin();

    struct pincache_region *region = acquire_pages(2, 1, 0);
    ck_assert(region != shared_region || fake.unpins == 1);
    pincache_release(cache, region);
    pthread_join(thread, nullptr);
}
END_TEST

static void call_cache_in_unpin(void)
{
    fake.during_unpin = nullptr;
    ck_assert_int_eq(pincache_revoke(cache, memory, 1), -EDEADLK);
    ck_assert_int_eq(pincache_close(cache), -EDEADLK);
    ck_assert_int_eq(pincache_flush(cache), 0);
}

START_TEST(calls_inside_unpin_do_not_deadlock)
{
    open_fixture_cache(NO_THREADS);
    populate_cache(nullptr);
    fake.during_unpin = call_cache_in_unpin;
    ck_assert_int_eq(pincache_evict(cache), 0);
    ck_assert(!fake.during_unpin);
}
END_TEST

static void revoke_and_invalidate_in_pin(void)
{
    fake.during_pin = nullptr;
    ck_assert(!is_cached(0, 1, 0));
    ck_assert_int_eq(pincache_revoke(cache, memory, 1), -EBUSY);
    ck_assert_int_eq(pincache_invalidate(cache, memory, 1), 0);
    ck_assert_int_eq(pincache_revoke(cache, memory, 1), -EBUSY);
}

/* The loop index selects pincache_acquire() or pincache_acquire_kept(), which pins again. */
START_TEST(region_being_pinned_can_be_invalidated_but_not_found_or_revoked)
{
    struct pincache_region *region;

    open_fixture_cache(NO_THREADS);
    fake.during_pin = revoke_and_invalidate_in_pin;
    ck_assert_int_eq(_i ? pincache_acquire_kept(cache, memory, 1, 0, &region)
                        : pincache_acquire(cache, memory, 1, 0, &region),
                     0);
    ck_assert_uint_eq(get_fake_handle(region)->serial, 1 + _i);
    pincache_release(cache, region);
    ck_assert_uint_eq(acquire_and_release(0, 1, 0), 2);
}
END_TEST

static bool child_ignores_inherited_regions(struct pincache_region *inherited)
{
    struct pincache_region *region = acquire_pages(0, 1, 0);
    bool is_new = get_fake_handle(region)->serial == 3;

    /* In the parent, this release would unpin the region. */
    pincache_release(cache, inherited);
    bool stays_pinned = pincache_flush(cache) == 0 && fake.unpins == 0;
    pincache_release(cache, region);

    /* The child needs an unpin thread of its own. The alarm ends this loop if it has none. */
    for (munmap(memory, page); fake.unpins == 0;)
        usleep(1000);
    return is_new && stays_pinned && get_stats().hits == 0 && pincache_close(cache) == 0 &&
           fake.unpins == 1;
}

START_TEST(forked_child_neither_uses_nor_unpins_inherited_regions)
{
    int status;

    open_fixture_cache(0);
    populate_cache(nullptr);
    struct pincache_region *region = acquire_pages(2, 1, 0);
    ck_assert_int_eq(pincache_invalidate(cache, memory + 2 * page, 1), 0);
    ck_assert_int_eq(pincache_revoke(cache, memory + 2 * page, 1), -EBUSY);
    pid_t child = _Fork(); /* fork() would first unpin the idle region */
    if (child == 0) {
        signal(SIGALRM, SIG_DFL);
        alarm(20);
        _exit(child_ignores_inherited_regions(region) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    pincache_release(cache, region);
}
END_TEST

static void unmap_at_exit(void)
{
    munmap(memory, page);
    usleep(200'000);
    _exit(fake.unpins ? EXIT_FAILURE : EXIT_SUCCESS);
}

/* Exit handlers run in reverse order, so unmap_at_exit() runs after the library's. */
START_TEST(unpin_thread_does_not_unpin_during_exit)
{
    atexit(unmap_at_exit);
    open_fixture_cache(0);
    populate_cache(nullptr);
    exit(EXIT_FAILURE);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("races");
    TCase *tcase = add_cache_tcase(suite, "races");

    tcase_set_timeout(tcase, 30);
    tcase_add_loop_test(tcase, hit_detects_an_eviction_before_its_increment, 0, 4);
    tcase_add_test(tcase, hit_detects_an_invalidation_that_is_still_queued);
    tcase_add_test(tcase, region_counters_come_after_the_hit_counter_of_their_cache);
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) > 0)
        tcase_add_loop_test(
            tcase, membarrier_precedes_the_unpin_of_a_region_that_another_thread_uses, 0, 3);
    else
        skip_suite("the membarrier case, because that system call is unavailable");
    tcase_add_test(tcase, hits_are_not_inline_without_membarrier);
    tcase_add_loop_test(tcase, invalidations_are_not_lost_when_the_event_queue_overflows, 0, 2);
    tcase_add_test(tcase, reused_entry_counts_references_after_a_release_on_another_thread);
    tcase_add_loop_test(tcase, call_waits_for_an_unpin_on_another_thread, 0, 3);
    tcase_add_test(tcase, entry_is_not_reused_before_its_unpin_returns);
    tcase_add_test(tcase, calls_inside_unpin_do_not_deadlock);
    tcase_add_loop_test(tcase, region_being_pinned_can_be_invalidated_but_not_found_or_revoked, 0,
                        2);
    tcase_add_test(tcase, forked_child_neither_uses_nor_unpins_inherited_regions);
    tcase_add_test(tcase, unpin_thread_does_not_unpin_during_exit);
    return run_suite(suite);
}
