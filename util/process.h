/*
 * The process-wide locks, in a page that the kernel zeroes in a forked child. The child therefore
 * finds them unlocked, however it was forked and whatever the parent's other threads were doing.
 *
 * Lock order: application and BTL locks, the startup mutex, the allocator's and the dynamic
 * loader's locks, the process lock.
 */
#ifndef UTIL_PROCESS_H
#define UTIL_PROCESS_H

#include "util/lock.h"

#include <pthread.h>
#include <stdint.h>

struct pc_process {
    /* See monitor/status.h. Every hit reads it, so it has its cache lines to itself. */
    alignas(128) uint32_t monitor_status;

    /*
     * The process lock guards every cache and the monitor. Memory hooks take it inside malloc and
     * free, so its owner must not allocate, pin, unpin, make a memory call through libc, or wait
     * for a thread that needs the lock.
     */
    alignas(128) struct pc_lock lock;

    /* Serializes the starting and stopping of monitor backends and background threads. */
    pthread_mutex_t startup_mutex;

    pid_t pid; /* of the process that last initialized the page; 0 in a new child */
};

extern struct pc_process *pc_process;
extern uintptr_t pc_page_size;

/* For annotations: PC_REQUIRES(PC_PROCESS_LOCK), PC_GUARDED_BY(PC_PROCESS_LOCK) and so on. */
#define PC_PROCESS_LOCK (&pc_process->lock)

/*
 * Sets pc_process and pc_page_size, once. Returns 0 or -ENOMEM. It must have succeeded before any
 * other function here or in monitor/ is called.
 */
[[nodiscard]] int pc_process_init(void);

static inline uintptr_t pc_align_page_down(uintptr_t address)
{
    return address & ~(pc_page_size - 1);
}

static inline uintptr_t pc_align_page_up(uintptr_t address)
{
    return pc_align_page_down(address + pc_page_size - 1);
}

#endif
