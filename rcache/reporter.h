/* Decides when a cache's statistics are written: periodically, at its close, or at exit. */
#ifndef RCACHE_REPORTER_H
#define RCACHE_REPORTER_H

#include "rcache/cache.h"

/*
 * Creates what the cache's config needs for its statistics, if anything. The cache is not in use
 * yet. Returns 0 or -ENOMEM. pc_destroy_reporter() must follow in either case.
 */
[[nodiscard]] int pc_create_reporter(struct pincache *cache);

/* Starts the thread that writes snapshots, if the config asks for them. A failure only warns. */
void pc_start_snapshots(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Stops that thread and reports `stats`. The cache has been removed from pc_open_caches. */
void pc_finish_reporter(struct pincache *cache, const struct pincache_stats *stats)
    PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_destroy_reporter(struct pincache *cache);

/* A forked child writes its own final records, and no snapshots. */
void pc_reporters_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
