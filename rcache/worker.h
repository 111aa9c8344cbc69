/*
 * A cache's worker is a thread that starts at its first job. It acquires the requests of
 * pincache_prefetch(), and periodically validates the published regions that no event covers. It
 * also signals the invalidation descriptor for the monitor's threads, which cannot use it.
 */
#ifndef RCACHE_WORKER_H
#define RCACHE_WORKER_H

#include "rcache/cache.h"

/* These two return 0, or a negative errno with an error message. */
[[nodiscard]] int pc_worker_start(struct pincache *cache);
[[nodiscard]] int pc_worker_add_publication(struct pincache *cache,
                                            struct pincache_publication *publication);

/* Waits until the worker is not validating `publication`, which need not have been added. */
void pc_worker_remove_publication(struct pincache *cache, struct pincache_publication *publication);

/* Discards the waiting requests and ends the thread. No other call on the cache is in progress. */
void pc_worker_stop(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

/* One of these follows pc_worker_stop(), depending on whether the cache stays open. */
void pc_worker_resume(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);
void pc_worker_destroy(struct pincache *cache);

#endif
