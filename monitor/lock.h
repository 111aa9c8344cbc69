/* Takes the process lock, and then applies the queued events so that the owner sees no stale state.
 */
#ifndef MONITOR_LOCK_H
#define MONITOR_LOCK_H

#include "monitor/status.h"

/* Applies every queued event to the VMA map and the subscribers. Defined in dispatch.c. */
void pc_dispatch_events(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* May call the callbacks of any subscriber before it returns. */
static inline void pc_monitor_acquire_lock(void) PC_ACQUIRES(PC_PROCESS_LOCK)
{
    pc_lock_acquire(PC_PROCESS_LOCK);
    if (pc_status_has_events())
        pc_dispatch_events();
}

/*
 * The same for the application's memory calls, which must proceed even if a signal handler has
 * interrupted the owner: this thread, or another that a garbage collector has stopped. Returns
 * false in those cases.
 */
[[nodiscard]] static inline bool pc_monitor_acquire_lock_in_hook(void)
    PC_TRY_ACQUIRES(true, PC_PROCESS_LOCK) PC_NO_LOCK_ANALYSIS
{
    if (!pc_lock_try_acquire(PC_PROCESS_LOCK) &&
        (pc_lock_is_owner(PC_PROCESS_LOCK) || !pc_lock_wait(PC_PROCESS_LOCK, true)))
        return false;
    if (pc_status_has_events())
        pc_dispatch_events();
    return true;
}

static inline void pc_monitor_release_lock(void) PC_RELEASES(PC_PROCESS_LOCK)
{
    pc_lock_release(PC_PROCESS_LOCK);
}

#endif
