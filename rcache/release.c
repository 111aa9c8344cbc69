/*
 * The releases that the inline code cannot complete. The reference is usually dropped before the
 * lock is taken, so by then the region may have been unpinned and reused, or its cache closed. This
 * code therefore acts only on the entry's current state and reference count.
 */
#include "rcache/release.h"

#include "rcache/evict.h"
#include "rcache/unpin.h"
#include "rcache/unpin_thread.h"

/* Handles a release of an entry that is indexed but not on the LRU list. */
static void return_to_lru(struct pincache *cache, struct pc_entry *entry,
                          struct pc_unpin_batch *batch) PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool is_idle = pc_sum_references(entry).count <= 0;

    if (!pc_entry_stays_pinned(cache, entry)) {
        if (is_idle)
            pc_invalidate_entry(cache, entry);
    } else if (is_idle || !pc_exceeds_limits(cache)) {
        pc_sync_clock(cache);
        pc_set_lifecycle(cache, entry, PC_ENTRY_ON_LRU);
        if (cache->config.use_evict_w_unreg)
            pc_enforce_limits(cache, batch);
    }
}

/* `reference_delta` is -1 if no thread's counter records this release, and otherwise 0. */
static void process_release(struct pincache_region *region, int reference_delta)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);

    if (pc_monitor_enter_without_retest() < 0) {
        pc_defer_release(region, reference_delta);
        pc_unpin_thread_wake();
        return;
    }
    pc_lock_caches();
    struct pc_entry *entry = pc_region_get_entry(region);
    if (!entry) {
        pc_unlock_caches();
        return;
    }

    struct pincache *cache = pc_region_get_cache(region);
    pc_record_release(entry, pc_thread_get_group_bit(), reference_delta);
    if (entry->lifecycle == PC_ENTRY_DETACHED)
        pc_queue_unpin_if_idle(cache, entry, &batch);
    else if (entry->lifecycle == PC_ENTRY_IN_USE || entry->lifecycle == PC_ENTRY_EVICTING)
        return_to_lru(cache, entry, &batch);
    pc_collect_invalidated(cache, &batch);
    pc_unlock_and_unpin(cache, &batch);
}

void pincache_hit_notify_release(struct pincache_region *region)
{
    uint32_t required_bits = pc_thread_get_group_bit() | PC_STATE_INLINE_RELEASE;

    /* Without membarrier(), every release comes here, and most need only this fence. */
    pc_thread_fence_counter();
    if (required_bits & ~PC_LOAD_RELAXED(region->state))
        process_release(region, 0);
}

void pc_undo_reference(struct pincache_region *region)
{
    pc_thread_add_count(region->counter_offset, -1);
    pincache_hit_notify_release(region);
}

void pincache_hit_release_slow(struct pincache *cache, struct pincache_region *region)
{
    if (pc_monitor_enter_without_retest() == 0 &&
        pc_counters_grow_table(region->counter_offset) == 0)
        pincache_release(cache, region);
    else
        process_release(region, -1);
}
