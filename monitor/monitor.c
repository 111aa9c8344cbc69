/*
 * The top of the monitor, and the only file that starts the backends. Each file calls only files in
 * earlier rows, or calls through a table of function pointers:
 *
 * 1. util/: the lock, the tree and raw system calls.
 * 2. Data: status, vma_map, descriptor, proc_maps, executable, in_flight, subscribers, event_queue.
 * 3. Policy: conflict, grace_period, watch, eager_watch, classify, coverage.
 * 4. Applying changes: dispatch, lock, changes.
 * 5. The backends: hooks/, userfaultfd/ and file/.
 * 6. claim_query.c, which names the backends of claim.h, and then this file.
 */
#include "monitor/monitor.h"

#include "monitor/claim_query.h"
#include "monitor/classify.h"
#include "monitor/coverage.h"
#include "monitor/event_queue.h"
#include "monitor/grace_period.h"
#include "monitor/in_flight.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"
#include "util/cancellation.h"
#include "util/clock.h"

#include <pincache/rcache.h>

#include <assert.h>
#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern const struct pc_monitor_backend pc_hooks_backend, pc_userfaultfd_backend;

/* In the order in which they start. */
static const struct pc_monitor_backend *const backends[] = {&pc_hooks_backend,
                                                            &pc_userfaultfd_backend};

/* The interval at which misses repeat a step that has failed, such as starting a backend. */
static constexpr uint64_t RETRY_INTERVAL_NS = 1'000'000'000;

/* Guarded by the startup mutex. */
static struct {
    unsigned user_counts[countof(backends)];
    unsigned mask; /* of the backends that have users */
    bool is_watch_backend_running;
} started;

void pc_monitor_set_process_callbacks(const struct pc_process_callbacks *callbacks)
{
    PC_STORE_RELAXED(pc_process_callbacks, callbacks);
}

/*
 * The parent's other threads may have been in the middle of any update, so all state is discarded.
 * This neither allocates nor starts a thread, since the child may only be closing a cache.
 */
static void reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (size_t i = 0; i < countof(backends); i++)
        backends[i]->reset_after_fork();
    started = (typeof(started)){};
    pc_active_backends = 0;
    pc_watch_demand = (struct pc_watch_demand){};
    pc_claims_reset_after_fork();
    pc_grace_reset_after_fork();
    pc_maps_close();
    pc_vma_map_reset();
    pc_events_reset_after_fork();
    pc_in_flight_reset_after_fork();
    pc_subscribers_reset_after_fork();
    pc_process->pid = getpid();
    pc_status_set_bits(PC_STATUS_READY);
}

/* Starts pc_watch_backend. The caller holds the startup mutex. */
static void start_watch_backend(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    started.is_watch_backend_running = pc_watch_backend->start_backend() == 0;
    pc_monitor_acquire_lock();
    pc_watch_demand.retry_ns =
        started.is_watch_backend_running ? 0 : pc_get_time_ns() + RETRY_INTERVAL_NS;
    pc_monitor_release_lock();
}

/*
 * Stops pc_watch_backend if it is inactive or not needed, and starts it if it is needed. Returns
 * false, with an error message, if a start has failed. The caller holds the startup mutex.
 */
static bool update_watch_backend(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    if (!pc_watch_backend)
        return true;
    pc_monitor_acquire_lock();
    bool is_needed = PC_LOAD_RELAXED(pc_watch_demand.is_requested) &&
                     (started.mask & pc_watch_backend->mask),
         is_active = pc_active_backends & pc_watch_backend->mask,
         may_start = pc_get_time_ns() >= pc_watch_demand.retry_ns;
    pc_monitor_release_lock();

    if (started.is_watch_backend_running && !(is_needed && is_active)) {
        pc_watch_backend->stop_backend();
        started.is_watch_backend_running = false;
    }
    if (!is_needed || !may_start || started.is_watch_backend_running)
        return true;
    start_watch_backend();
    return started.is_watch_backend_running;
}

/*
 * Says once for each cause why memory is not cached. If `has_start_failed`, the thread's error
 * message is that of pc_watch_backend. The caller holds the startup mutex.
 */
static void print_warnings(bool has_start_failed) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    static bool has_warned_of_bypass, has_warned_of_maps;

    pc_monitor_acquire_lock();
    /* If no backend is active, the subscriber prints the warning. */
    const char *bypass_cause = has_start_failed && pc_active_backends ? pc_bypass_cause : nullptr;
    int maps_error = pc_classify_error;
    pc_monitor_release_lock();

    if (bypass_cause && !has_warned_of_bypass)
        pincache_warn("nothing is cached, because %s. Only userfaultfd detects that, but %s",
                      bypass_cause, pincache_last_error());
    has_warned_of_bypass |= bypass_cause != nullptr;
    if (maps_error && !has_warned_of_maps)
        pincache_warn("memory is not cached, because /proc/self/maps cannot be read: %s",
                      maps_error == -ENODEV ? "mount /proc"
                      : maps_error == -EMFILE || maps_error == -ENFILE
                          ? "no file descriptor is free, so raise `ulimit -n`"
                          : strerror(-maps_error));
    has_warned_of_maps |= maps_error != 0;
}

/* Does the work that PC_STATUS_RETEST_NEEDED stands for. */
static void retest_backends(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    PC_DISABLE_CANCELLATION();

    for (size_t i = 0; i < countof(backends); i++)
        if (backends[i]->retest_backend)
            backends[i]->retest_backend();
    /* The mutex's owner may be waiting for this thread, so a later call does the rest. */
    if (pthread_mutex_trylock(&pc_process->startup_mutex) != 0) {
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
        return;
    }
    print_warnings(!update_watch_backend());
    pthread_mutex_unlock(&pc_process->startup_mutex);
}

int pc_monitor_enter_slow(bool may_allocate)
{
    if (pc_lock_is_owner(PC_PROCESS_LOCK))
        return pincache_fail(-EDEADLK,
                             "a signal interrupted this thread inside pincache or a memory call, "
                             "while it held the process lock: return from the signal handler "
                             "before using a cache");
    pc_monitor_acquire_lock();
    if (!(pc_monitor_get_status() & PC_STATUS_READY))
        reset_after_fork();
    bool needs_retest = may_allocate && (pc_monitor_get_status() & PC_STATUS_RETEST_NEEDED);
    if (needs_retest)
        pc_status_clear_bits(PC_STATUS_RETEST_NEEDED);
    pc_monitor_release_lock();

    if (needs_retest)
        retest_backends();
    return 0;
}

/*
 * Valgrind's allocator unmaps memory where no hook sees it. Valgrind also runs one thread at a
 * time, so a reader thread could not resume a thread that waits in munmap.
 */
static bool is_under_valgrind(void)
{
    const char *preload = getenv("LD_PRELOAD");

    return preload && strstr(preload, "/vgpreload_");
}

/* Keeps /proc/self/maps open while any backend has a user. */
static void set_started_mask(unsigned mask) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_monitor_acquire_lock();
    if (!mask)
        pc_maps_close();
    else if (!started.mask)
        pc_maps_open();
    started.mask = mask;
    pc_monitor_release_lock();
}

/*
 * Returns the bits of `requested_mask` whose backends have gained a user. The caller then calls
 * update_watch_backend().
 */
static unsigned start_backends(unsigned requested_mask) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    unsigned mask = 0;

    if (is_under_valgrind()) {
        pc_maps_disable_probe(); /* its mremap calls crash valgrind */
        pincache_fail(-EOPNOTSUPP, "no monitor works under valgrind, which LD_PRELOAD names: run "
                                   "the program without valgrind to cache registrations");
        return 0;
    }
    set_started_mask(started.mask | requested_mask);
    pc_classify_init();
    for (size_t i = 0; i < countof(backends); i++) {
        if (!(requested_mask & backends[i]->mask))
            continue;
        if (backends[i]->enable_events && !pc_watch_backend)
            pc_watch_backend = backends[i];
        assert(!backends[i]->enable_events || pc_watch_backend == backends[i]);
        if (started.user_counts[i] || backends[i]->enable_events ||
            backends[i]->start_backend() == 0) {
            started.user_counts[i]++;
            mask |= backends[i]->mask;
        }
    }
    set_started_mask(started.mask & ~(requested_mask & ~mask));

    pc_monitor_acquire_lock();
    if (pc_watch_backend && (mask & pc_watch_backend->mask) &&
        (pc_bypass_cause || !(mask & pc_active_backends & PINCACHE_MONITOR_HOOKS))) {
        PC_STORE_RELAXED(pc_watch_demand.is_requested, true);
        pc_watch_demand.retry_ns = 0;
    }
    pc_monitor_release_lock();
    return mask;
}

static void stop_backends(unsigned mask) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    assert((mask & started.mask) == mask);
    for (size_t i = 0; i < countof(backends); i++) {
        if (!(mask & backends[i]->mask) || --started.user_counts[i])
            continue;
        set_started_mask(started.mask & ~backends[i]->mask);
        if (backends[i] == pc_watch_backend) {
            update_watch_backend();
            PC_STORE_RELAXED(pc_watch_demand.is_requested, false);
        } else if (backends[i]->stop_backend) {
            backends[i]->stop_backend();
        }
    }
}

void pc_monitor_add_subscriber(struct pc_subscriber *subscriber, unsigned backend_mask)
{
    backend_mask = subscriber->ignores_backends ? 0 : start_backends(backend_mask);
    print_warnings(!update_watch_backend());
    pc_monitor_acquire_lock();
    subscriber->backend_mask = backend_mask;
    LIST_INSERT_HEAD(&pc_subscribers, subscriber, link);
    pc_subscribers_update_pending_word(subscriber);
    pc_monitor_release_lock();
}

void pc_monitor_remove_subscriber(struct pc_subscriber *subscriber)
{
    pc_monitor_acquire_lock();
    LIST_REMOVE(subscriber, link);
    bool was_last = LIST_EMPTY(&pc_subscribers);
    pc_monitor_release_lock();
    if (was_last)
        pc_claims_stop_backends();
    stop_backends(subscriber->backend_mask);
}

unsigned pc_monitor_get_active_backends(const struct pc_subscriber *subscriber)
{
    return subscriber->backend_mask & pc_active_backends;
}

/*
 * Starts a new VMA map after an entry could not be allocated, in case memory is available again.
 * The old map may have lost the flag of a watch or of a discard anywhere.
 */
static void rebuild_vma_map(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    static uint64_t retry_ns;

    if (pc_get_time_ns() < retry_ns)
        return;
    retry_ns = pc_get_time_ns() + RETRY_INTERVAL_NS;
    pc_has_untracked_watches = true;
    pc_watch_withdraw_all();
    pc_vma_map_reset();
    pc_has_unrecorded_mappings = true;
    if (pc_bypass_cause)
        pc_vma_update(PC_ALL_ADDRESSES, 0, PC_VMA_DROPPED);
}

int pc_monitor_query_range(const struct pc_subscriber *subscriber, struct pc_range range,
                           struct pc_range_info *out)
{
    if (!pc_vma_map_is_complete())
        rebuild_vma_map();
    unsigned active_mask = pc_monitor_get_active_backends(subscriber);

    for (size_t i = 0; pc_has_unrecorded_mappings && i < countof(backends); i++)
        if ((active_mask & backends[i]->mask) && backends[i]->record_mappings &&
            !(pc_vma_get_flags(range.start) & pc_vma_get_flags(range.end - 1) & PC_VMA_HOOKED))
            backends[i]->record_mappings();
    return pc_classify_range(range, pc_coverage_get(subscriber), out);
}

void pc_monitor_prepare_watches(const struct pc_subscriber *subscriber)
{
    if (PC_LOAD_RELAXED(pc_watch_demand.is_requested))
        return;
    pc_monitor_acquire_lock();
    if (pc_coverage_get(subscriber).allows_watches)
        pc_watch_request_backend();
    pc_monitor_release_lock();
    (void)pc_monitor_enter();
}

int pc_monitor_validate_hit(const struct pc_subscriber *subscriber, unsigned validation_flags)
{
    bool needs_flush =
        (validation_flags & PC_VALIDATE_ON_HIT) ||
        (pc_monitor_get_status() & (PC_STATUS_HOOKS_BYPASSED | PC_STATUS_HOOKS_SUSPENDED));
    int ret = 0;

    /* The flush makes the reader read each event, so it must precede the wait for the reader. */
    for (size_t i = 0; needs_flush && i < countof(backends); i++) {
        if (!(subscriber->backend_mask & backends[i]->mask) || !backends[i]->flush_events)
            continue;
        int flush_result = backends[i]->flush_events();

        if (flush_result < 0)
            return -EAGAIN;
        ret |= flush_result;
    }
    if (pc_events_wait_for_reader()) {
        pc_monitor_acquire_lock();
        pc_monitor_release_lock();
    }
    return ret;
}

void pc_monitor_wait_for_events(void)
{
    pc_events_wait_for_reader();
}

void pc_monitor_report_change(struct pc_subscriber *subscriber, struct pc_range range)
{
    /* A child that is not ready yet will discard all of its regions. */
    if (range.start >= range.end || !(pc_monitor_get_status() & PC_STATUS_READY))
        return;
    if (pc_monitor_acquire_lock_in_hook()) {
        subscriber->invalidate_range(subscriber, range, 0);
        pc_monitor_release_lock();
    } else {
        pc_events_post((struct pc_event){
            .kind = PC_EVENT_PAGES_CHANGED, .range = range, .subscriber = subscriber});
    }
}

static int probe_backend(const struct pc_monitor_backend *backend) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    PC_DISABLE_CANCELLATION();

    if (pc_process_init() < 0)
        return pincache_fail(-ENOMEM, "cannot map one page for the monitor's state: check "
                                      "`ulimit -v` and vm.max_map_count");
    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    pthread_mutex_lock(&pc_process->startup_mutex);
    bool was_requested = PC_LOAD_RELAXED(pc_watch_demand.is_requested);
    unsigned mask = start_backends(backend->mask);
    update_watch_backend();
    pc_monitor_acquire_lock();
    bool is_active = mask & pc_active_backends;
    pc_monitor_release_lock();
    /* The probe must not leave pc_watch_backend running for subscribers that do not need it. */
    if (backend == pc_watch_backend && !was_requested) {
        PC_STORE_RELAXED(pc_watch_demand.is_requested, false);
        update_watch_backend();
    }
    stop_backends(mask);
    pthread_mutex_unlock(&pc_process->startup_mutex);

    if (mask && !is_active && backend->inactive_reason)
        return pincache_fail(-EOPNOTSUPP, "%s", backend->inactive_reason);
    return is_active ? 0 : -EOPNOTSUPP;
}

int pincache_monitor_probe(unsigned monitor)
{
    for (size_t i = 0; i < countof(backends); i++)
        if (backends[i]->mask == monitor)
            return probe_backend(backends[i]);
    return pincache_fail(-EINVAL, "monitor (0x%x) is not one of the PINCACHE_MONITOR_ values",
                         monitor);
}
