#include "rcache/revoke.h"

#include "rcache/evict.h"
#include "rcache/unpin.h"

#include <errno.h>

/* Counts the entries of `list` that overlap `range`. Adds them to `batch`, unless that is null. */
static size_t count_overlaps(struct pincache *cache, const struct pc_entry_list *list,
                             struct pc_range range, struct pc_unpin_batch *batch)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t count = 0;

    for (struct pc_entry *entry = TAILQ_FIRST(list), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->index_node.range.start < range.end &&
            entry->index_node.range.end > range.start) {
            count++;
            if (batch)
                pc_queue_unpin(cache, entry, batch);
        }
    }
    return count;
}

size_t pc_revoke_range(struct pincache *cache, struct pc_range range, bool force,
                       struct pc_unpin_batch *batch)
{
    uint32_t thread_mask = 0;

    pc_collect_invalidated(cache, batch);
    size_t busy_count =
        count_overlaps(cache, &cache->lists[PC_ENTRY_REGISTERING_UNCACHED], range, nullptr) +
        count_overlaps(cache, &cache->lists[PC_ENTRY_DETACHED], range, force ? batch : nullptr);

    PC_FOR_EACH_OVERLAP (entry, &cache->index, range) {
        pc_entry_update_state(entry, PC_STATE_FAST_PATH | PC_STATE_INLINE_RELEASE, 0);
        thread_mask |= pc_entry_get_thread_mask(entry);
    }
    pc_counters_fence_all(thread_mask);
    PC_FOR_EACH_OVERLAP (entry, &cache->index, range)
        busy_count +=
            entry->lifecycle == PC_ENTRY_REGISTERING || pc_sum_references(entry).count > 0;

    /* A second sum could include a racing hit that is about to undo its increment, so none is made.
     */
    PC_FOR_EACH_OVERLAP (entry, &cache->index, range) {
        if ((force || !busy_count) && entry->lifecycle != PC_ENTRY_REGISTERING)
            pc_queue_unpin(cache, entry, batch);
        else
            pc_entry_update_state(entry, 0, pc_lifecycle_get_state_bits(entry->lifecycle));
    }
    return busy_count;
}

int pc_enter_revoke(void)
{
    if (pc_is_inside_unpin())
        return pincache_fail(-EDEADLK,
                             "pincache_revoke() and pincache_close() wait for registrar->unpin, so "
                             "it cannot call them: make the call after unpin has returned");
    return pc_monitor_enter();
}

int pincache_revoke(struct pincache *cache, void *address, size_t length)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pc_range range;

    if (!pc_make_range(address, length, 1, &range))
        return pincache_fail(
            -EINVAL, "address (%p) plus length (%zu) wraps around the address space: check both",
            address, length);
    if (!length)
        return 0;
    if (pc_enter_revoke() < 0)
        return -EDEADLK;
    pc_cache_lock(cache);
    size_t busy_count = pc_revoke_range(cache, range, false, &batch);
    pc_unlock_and_unpin(cache, &batch);
    if (busy_count)
        return pincache_fail(-EBUSY,
                             "cannot revoke %zu bytes at address %p: %zu regions in that range "
                             "have references. Call pincache_release() for them first",
                             length, address, busy_count);
    pc_wait_for_unpins(cache);
    return 0;
}

int pincache_flush(struct pincache *cache)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);

    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    pc_cache_lock(cache);
    pc_collect_invalidated(cache, &batch);
    pc_evict_regions(cache, SIZE_MAX, &batch);
    pc_unlock_and_unpin(cache, &batch);
    pc_wait_for_unpins(cache);
    return 0;
}

int pincache_evict(struct pincache *cache)
{
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);

    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    pc_cache_lock(cache);
    /* Invalidated regions can never hit again, so they go before any valid one. */
    pc_collect_invalidated(cache, &batch);
    if (STAILQ_EMPTY(&batch))
        cache->stats.evictions += pc_evict_regions(cache, 1, &batch);
    pc_unlock_and_unpin(cache, &batch);
    return STAILQ_EMPTY(&batch) ? pincache_fail(-ENOENT, "cannot evict: no region is idle") : 0;
}
