#include "rcache/cache.h"

static_assert(offsetof(struct pincache, head) == 0);
static_assert(PC_STATUS_READY == PINCACHE_HIT_STATUS_READY);

struct pc_cache_list pc_open_caches;

void pc_cache_reset(struct pincache *cache)
{
    pc_index_reset(&cache->index);
    pc_lru_init(&cache->lru);
    for (size_t i = 0; i < PC_LIFECYCLE_COUNT; i++)
        TAILQ_INIT(&cache->lists[i]);
    cache->slabs.entry_count = 0;
    cache->stats = (struct pincache_stats){};
    cache->pin_ticks = cache->pool_pin_ticks = cache->unpin_ticks = 0;
    cache->pin_costs = (struct pc_pin_costs){};
    cache->tick_origin = pc_get_tick_origin();
    cache->exempt_bytes = 0;
    cache->fork_unpin_sequence = 0;
    cache->has_unpin_thread = false;
    pc_publications_reset(&cache->publications);
    PC_STORE_RELAXED(cache->worker, nullptr);
    PC_STORE_RELAXED(cache->is_started, false);
}

#ifndef NDEBUG
static bool entry_is_valid(const struct pincache *cache, const struct pc_entry *entry)
{
    const struct pincache_region *region = entry->region;

    return pc_region_get_entry(region) == entry && pc_region_get_cache(region) == cache &&
           region->counter_offset > cache->head.hit_counter_offset &&
           region->start == entry->index_node.range.start &&
           region->length == pc_entry_get_length(entry) && region->length > 0 &&
           (region->start | region->length) % pc_page_size == 0 &&
           (region->state & (PC_STATE_LIFECYCLE_MASK | PC_STATE_NEEDS_FENCE)) ==
               pc_lifecycle_get_state_bits(entry->lifecycle) &&
           !(region->state & PC_STATE_SKIPS_VALIDATION) ==
               !!(entry->validation_flags & PC_VALIDATED_ON_HIT_MASK);
}

struct validation_totals {
    size_t indexed_count, pinned_count, pinned_bytes, exempt_bytes;
};

static bool counted_entry_is_valid(const struct pincache *cache, const struct pc_entry *entry,
                                   struct validation_totals *totals)
{
    bool is_pinned = entry->lifecycle != PC_ENTRY_REGISTERING &&
                     entry->lifecycle != PC_ENTRY_REGISTERING_UNCACHED &&
                     entry->lifecycle != PC_ENTRY_DEREGISTERING;

    totals->indexed_count += pc_lifecycle_is_indexed(entry->lifecycle);
    totals->pinned_count += is_pinned;
    totals->pinned_bytes += is_pinned ? pc_entry_get_length(entry) : 0;
    totals->exempt_bytes += entry->is_exempt ? pc_entry_get_length(entry) : 0;
    return entry_is_valid(cache, entry);
}

/* The entries in PC_ENTRY_ON_LRU are in no list, so this finds them in the index. */
static bool lru_list_is_valid(const struct pincache *cache, struct validation_totals *totals)
{
    const struct pc_index_node *node = nullptr;

    while ((node = pc_index_get_next_node(&cache->index, node))) {
        const struct pc_entry *entry = (const struct pc_entry *)node;

        if (!pc_lifecycle_is_indexed(entry->lifecycle) ||
            (entry->lifecycle == PC_ENTRY_ON_LRU && !counted_entry_is_valid(cache, entry, totals)))
            return false;
    }
    return pc_lru_is_valid(&cache->lru, totals->indexed_count);
}

bool pc_cache_is_valid(const struct pincache *cache)
{
    struct validation_totals totals = {};
    const struct pc_entry *entry;

    if (!pc_index_is_valid(&cache->index) || !lru_list_is_valid(cache, &totals))
        return false;
    for (size_t lifecycle = PC_ENTRY_FREE + 1; lifecycle < PC_LIFECYCLE_COUNT; lifecycle++)
        TAILQ_FOREACH (entry, &cache->lists[lifecycle], link)
            if (entry->lifecycle != lifecycle || !counted_entry_is_valid(cache, entry, &totals))
                return false;
    return totals.indexed_count == cache->index.node_count &&
           totals.exempt_bytes == cache->exempt_bytes &&
           totals.pinned_count == cache->stats.pins - cache->stats.unpins &&
           totals.pinned_bytes == cache->stats.pinned_bytes;
}

bool pc_cache_is_valid_sampled(struct pincache *cache)
{
    /* The interval grows with the cache, so that the average cost of a call is bounded. */
    size_t interval = cache->slabs.entry_count > PC_SLAB_ENTRY_COUNT
                          ? cache->slabs.entry_count / 4
                          : 1 + cache->index.node_count / 32;

    return ++cache->unlock_count % interval != 0 || pc_cache_is_valid(cache);
}
#endif
