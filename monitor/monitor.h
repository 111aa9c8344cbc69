/*
 * The monitor reports changes of the address space to subscribers. This is the only header of
 * monitor/ that a higher layer includes. It provides:
 *
 * - types.h: struct pc_subscriber and the result of a query;
 * - descriptor.h: whether a callback runs on a thread that cannot use the process's descriptors;
 * - status.h: the status word, which each hit reads;
 * - lock.h: pc_monitor_acquire_lock() and pc_monitor_release_lock(), for the process lock.
 */
#ifndef MONITOR_MONITOR_H
#define MONITOR_MONITOR_H

#include "monitor/descriptor.h"
#include "monitor/lock.h"
#include "monitor/sanitizer.h"
#include "monitor/status.h"
#include "monitor/types.h"

/* Call it before pc_monitor_enter(). `callbacks` must stay valid for the life of the process. */
void pc_monitor_set_process_callbacks(const struct pc_process_callbacks *callbacks);

/* The uncommon cases of the next two functions. */
[[nodiscard]] int pc_monitor_enter_slow(bool may_allocate) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Returns whether a public call can take the process lock without pc_monitor_enter_slow(). */
static inline bool pc_monitor_is_ready(void)
{
    uint32_t status = pc_monitor_get_status() & (PC_STATUS_READY | PC_STATUS_RETEST_NEEDED);

    pc_sanitizer_enable_hooks();
    return status == PC_STATUS_READY && !pc_lock_is_owner(PC_PROCESS_LOCK);
}

/*
 * Starts each public call that takes the process lock. Resets the state that a forked child has
 * inherited, and retests a backend that has asked for it. Returns 0, or -EDEADLK with an error
 * message if a signal has interrupted this thread while it owned the process lock.
 */
[[nodiscard]] static inline int pc_monitor_enter(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    return pc_monitor_is_ready() ? 0 : pc_monitor_enter_slow(true);
}

/*
 * The same for a call that a signal handler may make while its thread is inside malloc. It leaves
 * the retest to a later call, because starting a backend allocates memory.
 */
[[nodiscard]] static inline int pc_monitor_enter_without_retest(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    return pc_monitor_is_ready() ? 0 : pc_monitor_enter_slow(false);
}

/*
 * Adds the subscriber, and starts the backends in `backend_mask` (PINCACHE_MONITOR_ bits) for it. A
 * backend that cannot start is inactive, and sets the thread's error message. The caller holds
 * pc_process->startup_mutex.
 *
 * A forked child has no subscribers. It adds an inherited one again before it caches anything.
 */
void pc_monitor_add_subscriber(struct pc_subscriber *subscriber, unsigned backend_mask)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Removes a subscriber that this process has added, and stops the backends that no other uses. No
 * callback runs after it returns. The caller holds pc_process->startup_mutex.
 */
void pc_monitor_remove_subscriber(struct pc_subscriber *subscriber) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Returns the PINCACHE_MONITOR_ bits of the subscriber's backends that report changes now. */
unsigned pc_monitor_get_active_backends(const struct pc_subscriber *subscriber)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Finds out whether the page-aligned `range` can be cached, and enables events for it if so.
 * Returns 0, or -EFAULT if part of it is not mapped. Makes only raw system calls.
 *
 * The subscriber must record its region before it releases the lock, and pin afterwards. A change
 * that starts during the pin then reaches the region through invalidate_range().
 */
[[nodiscard]] int pc_monitor_query_range(const struct pc_subscriber *subscriber,
                                         struct pc_range range, struct pc_range_info *out)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Starts the backend that watches memory, but watches nothing. Call it for a non-evictable region.
 * If code that can bypass the hooks is mapped later, the hook can then watch that region instead of
 * invalidating it; it could not start the backend's thread.
 */
void pc_monitor_prepare_watches(const struct pc_subscriber *subscriber)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Continues pc_monitor_query_range() for a `range` that it has found uncacheable, and updates
 * `info` from the range's claim. Returns 0, or -ENOENT if pc_monitor_claim_range() must come first.
 */
[[nodiscard]] int pc_monitor_query_claim(const struct pc_subscriber *subscriber,
                                         struct pc_range range, struct pc_claim_options options,
                                         struct pc_range_info *info) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Asks the backends to claim `range`, which may allocate and block. The subscriber then repeats its
 * query. Returns 0, -EAGAIN if another memory call interfered, or another negative errno if this
 * acquire cannot be cached.
 */
[[nodiscard]] int pc_monitor_claim_range(const struct pc_subscriber *subscriber,
                                         struct pc_range range, struct pc_claim_options options)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/* A region has a reference to its claim from the query until after its unpin. */
void pc_monitor_reference_claim(struct pc_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);
void pc_monitor_release_claim(struct pc_claim *claim) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Follows pc_monitor_validate_hit() for a region that has a claim, and has the same results. In
 * addition, -ESTALE means that pages of `bytes` have changed, so the caller must invalidate it.
 */
[[nodiscard]] int pc_monitor_validate_claim(const struct pc_subscriber *subscriber,
                                            struct pc_claim *claim, struct pc_range bytes,
                                            unsigned validation_flags) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Returns the bytes to validate for the whole of a region that has `claim` and covers `range`. */
struct pc_range pc_monitor_get_claimed_bytes(const struct pc_claim *claim, struct pc_range range);

/*
 * Records that only an unmap or a discard by this process changes the pages of `range`, so that it
 * needs no claim. Returns 0, -EFAULT if it is not all mapped, -EOPNOTSUPP if its unmap cannot be
 * detected, or -EAGAIN if pc_monitor_enter() or another thread's memory call must finish first.
 */
[[nodiscard]] int pc_monitor_promise_range(const struct pc_subscriber *subscriber,
                                           struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Applies the events of every memory call that has returned. A hit calls it if its region has
 * PC_VALIDATE_ON_HIT or the status word is not PC_STATUS_READY. The caller has a reference to the
 * region, and reads the region's state again afterwards.
 *
 * Returns 1 if it made a system call, 0 if not, and -EAGAIN if events may still be missing.
 */
[[nodiscard]] int pc_monitor_validate_hit(const struct pc_subscriber *subscriber,
                                          unsigned validation_flags) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Waits until the events that a backend has already read are queued. A miss calls it first if
 * PC_STATUS_READING_EVENTS is set, so that an old event does not invalidate the new region.
 */
void pc_monitor_wait_for_events(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Invalidates `range` in this subscriber alone, or queues an event if the process lock cannot be
 * taken. Safe in any context, and needs no pc_monitor_enter(). `range` need not be page-aligned.
 */
void pc_monitor_report_change(struct pc_subscriber *subscriber, struct pc_range range);

#endif
