/* Selects idle regions for eviction, and adds them to an unpin batch. */
#ifndef RCACHE_EVICT_H
#define RCACHE_EVICT_H

#include "rcache/region_lifecycle.h"

/* Evicts up to `max_count` idle regions, least recently used first. Returns their number. */
size_t pc_evict_regions(struct pincache *cache, size_t max_count, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the bytes of this cache's regions that count against max_bytes. */
static inline size_t pc_get_limited_bytes(const struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return cache->index.total_bytes - cache->exempt_bytes;
}

static inline bool pc_exceeds_limits(const struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t bytes = pc_get_limited_bytes(cache);
    const struct pincache *other;

    if (cache->shares_max_bytes)
        SLIST_FOREACH (other, &pc_open_caches, link)
            bytes += other != cache && other->shares_max_bytes ? pc_get_limited_bytes(other) : 0;
    return cache->index.node_count > cache->config.max_entries || bytes > cache->config.max_bytes;
}

/* Evicts one region to reduce the excess that pc_exceeds_limits() has found. False if none is idle.
 */
bool pc_evict_for_limits(struct pincache *cache, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Evicts until the cache is within max_entries and max_bytes, or no region is idle. */
static inline void pc_enforce_limits(struct pincache *cache, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    while (pc_exceeds_limits(cache) && pc_evict_for_limits(cache, batch))
        continue;
}

#endif
