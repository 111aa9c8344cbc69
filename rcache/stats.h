/* Combines a cache's counters with those of its threads. */
#ifndef RCACHE_STATS_H
#define RCACHE_STATS_H

#include "rcache/cache.h"

void pc_collect_stats(struct pincache *cache, struct pincache_stats *out)
    PC_REQUIRES(PC_PROCESS_LOCK);

#endif
