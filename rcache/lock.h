/* The process lock, as the cache takes it outside memory hooks. */
#ifndef RCACHE_LOCK_H
#define RCACHE_LOCK_H

#include "monitor/monitor.h"
#include "rcache/race_detector.h"

static inline void pc_lock_caches(void) PC_ACQUIRES(PC_PROCESS_LOCK)
{
    pc_monitor_acquire_lock();
    pc_annotate_acquire(PC_PROCESS_LOCK);
}

/* Returns false if a signal has interrupted the owner; see pc_monitor_acquire_lock_in_hook(). */
[[nodiscard]] static inline bool pc_try_lock_caches(void) PC_TRY_ACQUIRES(true, PC_PROCESS_LOCK)
    PC_NO_LOCK_ANALYSIS
{
    if (!pc_monitor_acquire_lock_in_hook())
        return false;
    pc_annotate_acquire(PC_PROCESS_LOCK);
    return true;
}

static inline void pc_unlock_caches(void) PC_RELEASES(PC_PROCESS_LOCK)
{
    pc_annotate_release(PC_PROCESS_LOCK);
    pc_monitor_release_lock();
}

#endif
