/* struct pincache, which combines the modules of rcache/, and its lock. */
#ifndef RCACHE_CACHE_H
#define RCACHE_CACHE_H

#include "rcache/lock.h"
#include "rcache/lookup_table.h"
#include "rcache/miss_profile.h"
#include "rcache/savings.h"
#include "rcache/slab.h"
#include "util/clock.h"

#include <assert.h>

/* The process lock guards each member that is not described otherwise. */
struct pincache {
    struct pincache_hit_head head;
    alignas(64) struct pc_lookup_table lookup_table; /* misses write it; hits read only `head` */
    struct pc_slab_set slabs;

    /* region_lifecycle.c adds entries to these and removes them. */
    struct pc_index index;
    struct pc_lru lru;                              /* the entries in PC_ENTRY_ON_LRU */
    struct pc_entry_list lists[PC_LIFECYCLE_COUNT]; /* the entries in each other state */
    uint64_t unpin_sequence; /* the number of entries that have entered PC_ENTRY_DEREGISTERING */

    /* pc_sync_clock() sets it and the calling thread's clock to the larger of the two. */
    uint64_t lru_clock;

    /* Excludes hits, which the threads count. Counts a DEREGISTERING entry as unpinned. */
    struct pincache_stats stats;
    uint64_t pin_ticks; /* time in `pin` that pc_collect_stats() has yet to add to stats.pin_ns */
    uint64_t pool_pin_ticks; /* the same for stats.pool_pin_ns */
    uint64_t unpin_ticks; /* the same for stats.unpin_ns; atomic, and added to without the lock */
    struct pc_pin_costs pin_costs; /* only if `is_measured` */
    struct pc_tick_origin tick_origin;

    size_t exempt_bytes;          /* of the indexed entries that do not count against max_bytes */
    uint64_t fork_unpin_sequence; /* `unpin_sequence` after the evictions for the latest fork */

    struct pc_publications publications;
    struct pc_worker *worker; /* nullptr until it has a job; accessed atomically */

    struct pc_subscriber subscriber;
    SLIST_ENTRY(pincache) link; /* in pc_open_caches */
    bool is_started;            /* false until this process's first miss; needs no lock */
    bool has_unpin_thread;
    size_t unlock_count; /* only pc_cache_is_valid_sampled() uses it */

    /* These are constant. */
    struct pincache_registrar registrar;
    struct pincache_config config;
    bool shares_max_bytes; /* max_bytes is automatic, and limits all such caches together */
    bool is_measured;      /* statistics are written, so hit_bytes and unpin_ns are counted */
    struct pc_reporter *reporter;         /* nullptr if the config asks for no report */
    struct pc_miss_profile *miss_profile; /* nullptr unless the config asks for one */
};

SLIST_HEAD(pc_cache_list, pincache);
extern struct pc_cache_list pc_open_caches PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Makes the cache empty and not started, without reading or unpinning any of its entries. */
void pc_cache_reset(struct pincache *cache);

/* Checks the index, the LRU list and each entry that is not free. Only with assertions. */
bool pc_cache_is_valid(const struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK);

/* Calls pc_cache_is_valid() always for a small cache, and at intervals for a large one. */
bool pc_cache_is_valid_sampled(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * A cache's lock is the process lock, which memory hooks take. Code that visits several caches, or
 * the process-wide slabs and counter tables, calls pc_lock_caches() instead.
 */
static inline void pc_cache_lock(struct pincache *) PC_ACQUIRES(PC_PROCESS_LOCK)
{
    assert(!pc_lock_is_owner(PC_PROCESS_LOCK));
    pc_lock_caches();
}

static inline void pc_cache_unlock([[maybe_unused]] struct pincache *cache)
    PC_RELEASES(PC_PROCESS_LOCK)
{
    assert(pc_cache_is_valid_sampled(cache));
    pc_unlock_caches();
}

/* The region's slab must have an owner. */
static inline struct pincache *pc_region_get_cache(const struct pincache_region *region)
{
    return PC_CONTAINER_OF(pc_region_get_slab(region)->owner, struct pincache, slabs);
}

static inline bool pc_cache_is_monitored(const struct pincache *cache)
{
    return !(cache->registrar.flags & PINCACHE_OWNER_INVALIDATES);
}

/* Whether the entry's region stays cached after its last release. */
static inline bool pc_entry_stays_pinned(const struct pincache *cache, const struct pc_entry *entry)
{
    return cache->config.leave_pinned && !(entry->validation_flags & PC_UNPIN_WHEN_IDLE);
}

/* Call it once for each use of an entry, when its pages are not pinned any more. */
static inline void pc_entry_release_claim(const struct pc_entry *entry) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_claim *claim = pc_entry_get_claim(entry);

    if (claim)
        pc_monitor_release_claim(claim);
}

/* Whether the unpin thread, or a call on another cache, may unpin this cache's regions. */
static inline bool pc_cache_allows_background_unpin(const struct pincache *cache)
{
    return !(cache->registrar.flags & PINCACHE_UNPIN_IN_CALLS);
}

/* Returns the offset of the per-thread counter for the `hit_bytes` statistic. */
static inline size_t pc_cache_get_hit_bytes_offset(const struct pincache *cache)
{
    return cache->head.hit_counter_offset + 2 * sizeof(struct pincache_hit_counter);
}

/* Returns the offset of the per-thread counter for the `checked_hits` statistic. */
static inline size_t pc_cache_get_checked_hit_offset(const struct pincache *cache)
{
    return cache->head.hit_counter_offset + sizeof(struct pincache_hit_counter);
}

#endif
