/*
 * Starts and stops what a cache needs from its process: the monitor and the unpin thread. A forked
 * child inherits neither, so it resets each cache and starts it again at its first miss.
 */
#ifndef RCACHE_STARTUP_H
#define RCACHE_STARTUP_H

#include "rcache/cache.h"

/* Initializes the state that all caches share. Returns 0 or -ENOMEM. Later calls are harmless. */
[[nodiscard]] int pc_init_shared_state(void);

/*
 * Starts the monitors and the unpin thread, unless the cache is started. It must precede the first
 * request that can add a region to the index. A cache that gets no such request starts nothing.
 */
void pc_start_cache(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Does nothing unless the cache is started. */
void pc_stop_cache(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
