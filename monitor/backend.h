/*
 * The interface between the monitor and its backends. A backend is one directory that defines a
 * struct pc_monitor_backend, and one entry in the table in monitor.c.
 *
 * A backend reports a memory call that it intercepts through changes.h, and one that the kernel
 * reports afterwards through event_queue.h. It never calls monitor.c or another backend.
 */
#ifndef MONITOR_BACKEND_H
#define MONITOR_BACKEND_H

#include "util/process.h"
#include "util/range.h"

#include <pincache/stats.h>

/* Only `mask`, start_backend() and reset_after_fork() are required. */
struct pc_monitor_backend {
    unsigned mask;               /* its PINCACHE_MONITOR_ bit */
    const char *inactive_reason; /* the error message if it can be started and yet be inactive */

    /*
     * These run for the first and the last subscriber of the backend, with the startup mutex held
     * and the process lock not held. A failed start reports its cause through pincache_fail(). A
     * backend that has enable_events() starts only once a watch is needed, and is restarted if it
     * becomes inactive.
     */
    int (*start_backend)(void);
    void (*stop_backend)(void);

    /* Runs with no lock held, in the next public call after PC_STATUS_RETEST_NEEDED is set. */
    void (*retest_backend)(void);

    /* Clears pc_has_unrecorded_mappings if it can. Runs with the process lock held. */
    void (*record_mappings)(void);

    /* Runs in a forked child, with the process lock held. Must not affect the parent. */
    void (*reset_after_fork)(void);

    /*
     * These start and end the kernel's events for a range of private memory; see watch.h. They run
     * with the process lock held, and return 0 or a negative errno. At most one backend has them.
     */
    int (*enable_events)(struct pc_range range);
    int (*disable_events)(struct pc_range range);

    /*
     * Waits until the backend has read the event of every change that has already taken effect.
     * Returns 1 if it made a system call, 0 if the backend is not running, or -EAGAIN if it cannot
     * tell. The process lock is not held.
     */
    int (*flush_events)(void);
};

/* The masks of the backends that report changes now. Each backend maintains its own bit. */
extern unsigned pc_active_backends PC_GUARDED_BY(PC_PROCESS_LOCK);

#endif
