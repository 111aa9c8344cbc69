/*
 * The monitor status word. While it equals PC_STATUS_READY, every reported change has reached the
 * subscribers, so a hit on a region without validation flags needs no call into the monitor.
 *
 * All accesses are seq_cst. A writer sets a bit or counts an event before the memory call that
 * caused it returns, and that write pairs with the load of the word by any later hit or lock owner.
 */
#ifndef MONITOR_STATUS_H
#define MONITOR_STATUS_H

#include "util/process.h"

enum pc_monitor_status : uint32_t {
    /* Clear before the first pc_monitor_enter(), and in a child that has its parent's state. */
    PC_STATUS_READY = 1,
    /* A backend has read events from the kernel that it may not have queued yet. */
    PC_STATUS_READING_EVENTS = 2,
    /*
     * Memory that was mapped through libc has been unmapped without it. Never cleared: the code
     * that did so can run again at any time, and an unchecked hit could then be stale.
     */
    PC_STATUS_HOOKS_BYPASSED = 4,
    /* Another library has written to libc's code, and the hooks have not passed a test since. */
    PC_STATUS_HOOKS_SUSPENDED = 8,
    /* A backend must be retested, started or stopped, or a warning printed, with no lock held. */
    PC_STATUS_RETEST_NEEDED = 16,
    /* The file backend has cleared the pending word, and may not have applied its events yet. */
    PC_STATUS_READING_FILE_EVENTS = 64,
    /* Added once for each event that is queued and not yet applied. */
    PC_STATUS_EVENT = 256
};

static inline uint32_t pc_monitor_get_status(void)
{
    return __atomic_load_n(&pc_process->monitor_status, __ATOMIC_SEQ_CST);
}

/* The remaining functions are for monitor/ only. */

static inline bool pc_status_has_events(void)
{
    return pc_monitor_get_status() >= PC_STATUS_EVENT;
}

static inline void pc_status_set_bits(uint32_t bits)
{
    __atomic_fetch_or(&pc_process->monitor_status, bits, __ATOMIC_SEQ_CST);
}

static inline void pc_status_clear_bits(uint32_t bits)
{
    __atomic_fetch_and(&pc_process->monitor_status, ~bits, __ATOMIC_SEQ_CST);
}

/* `count` is negative for events that have been applied. */
static inline void pc_status_add_events(int count)
{
    __atomic_fetch_add(&pc_process->monitor_status, (uint32_t)count * PC_STATUS_EVENT,
                       __ATOMIC_SEQ_CST);
}

#endif
