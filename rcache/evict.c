#include "rcache/evict.h"

#include <sys/param.h>

/* One membarrier() call serves this many evictions, or an eighth of the cache if that is fewer. */
constexpr size_t EVICTIONS_PER_FENCE = 128;

/* Returns the ON_LRU entry whose latest release is the oldest, or nullptr. */
static struct pc_entry *find_oldest_entry(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_lru_node *node;

    /* The retries are limited, because other threads may keep using every entry. */
    for (size_t retries_left = cache->index.node_count; (node = pc_lru_get_oldest(&cache->lru));
         retries_left--) {
        struct pc_entry *entry = PC_CONTAINER_OF(node, struct pc_entry, lru_node);
        uint64_t last_use_time = pc_sum_references(entry).last_use_time;

        if (last_use_time > node->time) {
            pc_lru_update_time(&cache->lru, node, last_use_time);
            cache->lru_clock = MAX(cache->lru_clock, last_use_time);
        }
        if (pc_lru_get_oldest(&cache->lru) == node || !retries_left)
            return entry;
    }
    return nullptr;
}

/*
 * Moves the oldest entry to PC_ENTRY_EVICTING. If other threads use it, so that membarrier() is
 * needed, moves a batch of at least `min_count` entries. Returns false if the LRU list is empty.
 */
static bool select_oldest_entries(struct pincache *cache, size_t min_count)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t batch_size = MAX(min_count, MIN(EVICTIONS_PER_FENCE, cache->index.node_count / 8));
    size_t count = 0;
    uint32_t thread_mask = 0;

    for (struct pc_entry *entry; count < batch_size && (entry = find_oldest_entry(cache));) {
        pc_set_lifecycle(cache, entry, PC_ENTRY_EVICTING);
        thread_mask |= pc_entry_get_thread_mask(entry);
        count++;
        if (!pc_counters_has_other_threads(thread_mask))
            return true;
    }
    pc_counters_fence_all(thread_mask);
    return count > 0;
}

size_t pc_evict_regions(struct pincache *cache, size_t max_count, struct pc_unpin_batch *batch)
{
    const struct pc_entry_list *evicting = &cache->lists[PC_ENTRY_EVICTING];
    size_t count = 0;

    while (count < max_count &&
           (!TAILQ_EMPTY(evicting) || select_oldest_entries(cache, max_count - count))) {
        struct pc_entry *entry = TAILQ_FIRST(evicting);

        if (pc_queue_unpin_if_idle(cache, entry, batch))
            count++;
        else
            pc_set_lifecycle(cache, entry, PC_ENTRY_IN_USE);
    }
    return count;
}

static bool has_eviction_candidate(const struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return pc_lru_get_oldest(&cache->lru) || !TAILQ_EMPTY(&cache->lists[PC_ENTRY_EVICTING]);
}

/* Returns the cache that should lose a region, or nullptr. Under a shared limit it is the largest.
 */
static struct pincache *select_cache(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *selected = has_eviction_candidate(cache) ? cache : nullptr, *other;

    if (!cache->shares_max_bytes || cache->index.node_count > cache->config.max_entries)
        return selected;
    SLIST_FOREACH (other, &pc_open_caches, link)
        if (other->shares_max_bytes && pc_cache_allows_background_unpin(other) &&
            has_eviction_candidate(other) &&
            (!selected || pc_get_limited_bytes(other) > pc_get_limited_bytes(selected)))
            selected = other;
    return selected;
}

bool pc_evict_for_limits(struct pincache *cache, struct pc_unpin_batch *batch)
{
    /* A cache whose candidates are all in use has none afterwards, so the loop ends. */
    for (struct pincache *selected; (selected = select_cache(cache));) {
        if (pc_evict_regions(selected, 1, batch)) {
            selected->stats.evictions++;
            return true;
        }
    }
    return false;
}
