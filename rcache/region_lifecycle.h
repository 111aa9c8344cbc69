/*
 * Moves entries between the states of enum pc_lifecycle. Nothing here calls `unpin`, which may free
 * memory and so cannot run under the lock. Entries to unpin are collected in a batch instead.
 */
#ifndef RCACHE_REGION_LIFECYCLE_H
#define RCACHE_REGION_LIFECYCLE_H

#include "rcache/cache.h"
#include "rcache/thread_counters.h"

/* The entries that one thread will unpin after it unlocks, oldest first. */
STAILQ_HEAD(pc_unpin_batch, pc_entry);

/*
 * Sums the threads' counters for an entry. The count is an upper bound of its references only after
 * PC_STATE_FAST_PATH has been cleared and pc_counters_fence_all() has run.
 */
static inline struct pc_counter_totals pc_sum_references(const struct pc_entry *entry)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_counter_totals totals =
        pc_counters_sum(entry->region->counter_offset, pc_entry_get_thread_mask(entry));

    totals.count += entry->reference_adjustment;
    return totals;
}

/* Sets whether an indexed entry is left out of the total that max_bytes limits. */
static inline void pc_set_exempt(struct pincache *cache, struct pc_entry *entry, bool is_exempt)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (entry->is_exempt == is_exempt)
        return;
    entry->is_exempt = is_exempt;
    cache->exempt_bytes += is_exempt ? pc_entry_get_length(entry) : -pc_entry_get_length(entry);
}

bool pc_transition_is_valid(enum pc_lifecycle from, enum pc_lifecycle to);

/*
 * Changes the entry's state, and updates the index, the lists and the state word to match. It is
 * inline because a miss calls it five times, each with a constant that removes most branches.
 */
[[gnu::always_inline]] static inline void
pc_set_lifecycle(struct pincache *cache, struct pc_entry *entry, enum pc_lifecycle lifecycle)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool was_indexed = pc_lifecycle_is_indexed(entry->lifecycle);

    assert(pc_lock_is_owner(PC_PROCESS_LOCK));
    assert(pc_transition_is_valid(entry->lifecycle, lifecycle));
    pc_entry_update_state(entry, PC_STATE_LIFECYCLE_MASK, pc_lifecycle_get_state_bits(lifecycle));

    if (!was_indexed && pc_lifecycle_is_indexed(lifecycle)) {
        pc_index_insert(&cache->index, &entry->index_node);
    } else if (was_indexed && !pc_lifecycle_is_indexed(lifecycle)) {
        pc_index_remove(&cache->index, &entry->index_node);
        pc_lookup_discount_entry(&cache->lookup_table, entry);
        pc_set_exempt(cache, entry, false);
    }
    if (lifecycle == PC_ENTRY_NON_EVICTABLE)
        pc_set_exempt(cache, entry, true);

    if (entry->lifecycle == PC_ENTRY_ON_LRU)
        pc_lru_remove(&cache->lru, &entry->lru_node);
    else
        TAILQ_REMOVE(&cache->lists[entry->lifecycle], entry, link);
    entry->lifecycle = lifecycle;
    if (lifecycle == PC_ENTRY_ON_LRU)
        pc_lru_append(&cache->lru, &entry->lru_node, cache->lru_clock);
    else if (lifecycle == PC_ENTRY_FREE) /* reused first, while it is in the processor's cache */
        TAILQ_INSERT_HEAD(&cache->lists[lifecycle], entry, link);
    else
        TAILQ_INSERT_TAIL(&cache->lists[lifecycle], entry, link);
}

/* Removes an entry from the index, so that no later acquire gets it. */
void pc_invalidate_entry(struct pincache *cache, struct pc_entry *entry)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Adds the entry to `batch`, whether or not it has references. */
static inline void pc_queue_unpin(struct pincache *cache, struct pc_entry *entry,
                                  struct pc_unpin_batch *batch) PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (cache->miss_profile && pc_lifecycle_is_indexed(entry->lifecycle))
        pc_profile_removal(cache->miss_profile, entry->index_node.range.start, true);
    pc_set_lifecycle(cache, entry, PC_ENTRY_DEREGISTERING);
    entry->unpin_sequence = cache->unpin_sequence++;
    PC_STORE_RELAXED(entry->is_unpinned, false);
    STAILQ_INSERT_TAIL(batch, entry, batch_link);
    cache->stats.unpins++;
    cache->stats.pinned_bytes -= pc_entry_get_length(entry);
}

/*
 * Adds the entry to `batch` and returns true, unless it has references. Its fast path must have
 * been disabled, and pc_counters_fence_all() must have run since.
 */
static inline bool pc_queue_unpin_if_idle(struct pincache *cache, struct pc_entry *entry,
                                          struct pc_unpin_batch *batch) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_counter_totals totals = pc_sum_references(entry);

    assert(!(entry->region->state & PC_STATE_FAST_PATH));
    if (totals.count > 0)
        return false;
    /*
     * A thread cannot write another thread's counter. So if one thread acquired the region and
     * another released it, their counts stay at +1 and -1, and the next region that uses this entry
     * must keep both threads in its mask.
     */
    entry->reference_adjustment -= (int32_t)totals.count;
    if (!totals.has_nonzero_count)
        pc_entry_update_state(entry, PC_STATE_THREAD_MASK, 0);
    pc_queue_unpin(cache, entry, batch);
    return true;
}

/*
 * Makes a release visible to pc_sum_references(). `group_bit` is the releasing thread's, which may
 * not be the acquiring one. `reference_delta` is -1 if no counter records the release, and else 0.
 */
static inline void pc_record_release(struct pc_entry *entry, uint32_t group_bit,
                                     int reference_delta) PC_REQUIRES(PC_PROCESS_LOCK)
{
    entry->reference_adjustment += reference_delta;
    if (entry->lifecycle != PC_ENTRY_FREE && entry->lifecycle != PC_ENTRY_DEREGISTERING)
        pc_entry_update_state(entry, 0, group_bit);
}

/*
 * Leaves a release to the next pc_collect_invalidated(). It is for a signal handler that has
 * interrupted its own thread while that owned the lock.
 */
void pc_defer_release(struct pincache_region *region, int reference_delta);

/* For a forked child, which has none of its parent's regions. */
void pc_discard_deferred_releases(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Adds the idle INVALIDATED entries to `batch`, and makes the others DETACHED. */
void pc_collect_invalidated(struct pincache *cache, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Frees DEREGISTERING entries in order, up to the first whose `unpin` has not returned. */
static inline void pc_free_unpinned(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_entry *entry;

    /* The load pairs with the store in pc_unpin_entries(). */
    while ((entry = TAILQ_FIRST(&cache->lists[PC_ENTRY_DEREGISTERING])) &&
           PC_LOAD_ACQUIRE(entry->is_unpinned)) {
        pc_annotate_acquire(&entry->is_unpinned);
        pc_set_lifecycle(cache, entry, PC_ENTRY_FREE);
    }
}

/* Sets the cache's LRU clock and this thread's to the larger of the two. */
static inline void pc_sync_clock(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (!pc_thread_has_counter(cache->head.hit_counter_offset))
        return;

    struct pincache_hit_counter *counter = pc_thread_get_counter(cache->head.hit_counter_offset);
    if (counter->last_use_time > cache->lru_clock)
        cache->lru_clock = counter->last_use_time;
    counter->last_use_time = cache->lru_clock;
}

#endif
