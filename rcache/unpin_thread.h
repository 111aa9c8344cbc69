/* The thread that unpins invalidated regions even if the application does not call the cache. */
#ifndef RCACHE_UNPIN_THREAD_H
#define RCACHE_UNPIN_THREAD_H

#include "rcache/region_lifecycle.h"

/*
 * These count the caches that need the thread: the first call starts it, and the last stops it. The
 * caller holds pc_process->startup_mutex. Starting returns 0 or a negative errno.
 */
[[nodiscard]] int pc_unpin_thread_start(void);
void pc_unpin_thread_stop(void);

/* Makes the thread take the process lock and collect invalidated regions. Safe in any context. */
void pc_unpin_thread_wake(void);

/* Returns false once the process is exiting. */
bool pc_unpin_thread_may_unpin(void);

/* Makes the thread unpin the entries of `batch` at once. Their caches must have started it. */
void pc_unpin_thread_take_batch(struct pc_unpin_batch *batch) PC_REQUIRES(PC_PROCESS_LOCK);

void pc_unpin_thread_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * The `init_thread` function of a background thread that allocates. A thread's first malloc() maps
 * an arena. If that happened later, the arena could take an address range that the application has
 * just unmapped and is about to map again with MAP_FIXED.
 */
void pc_init_malloc_arena(void);

#endif
