#include "rcache/stats.h"

#include "rcache/region_lifecycle.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* Moves the time in *ticks to *total_ns. */
static void add_ticks(uint64_t *total_ns, uint64_t *ticks, const struct pincache *cache)
{
    uint64_t count = __atomic_exchange_n(ticks, 0, __ATOMIC_RELAXED);

    if (count)
        *total_ns += pc_convert_ticks_to_ns(count, cache->tick_origin);
}

void pc_collect_stats(struct pincache *cache, struct pincache_stats *out)
{
    const struct pc_entry *entry;

    pc_free_unpinned(cache);
    add_ticks(&cache->stats.pin_ns, &cache->pin_ticks, cache);
    add_ticks(&cache->stats.pool_pin_ns, &cache->pool_pin_ticks, cache);
    add_ticks(&cache->stats.unpin_ns, &cache->unpin_ticks, cache);
    *out = cache->stats;
    out->pool_pin_ns = MIN(out->pool_pin_ns, out->pin_ns); /* they are converted separately */
    out->elapsed_ns = pc_get_time_ns() - cache->tick_origin.time_ns;
    out->hit_bytes =
        (uint64_t)pc_counters_sum(pc_cache_get_hit_bytes_offset(cache), PC_STATE_THREAD_MASK).count;
    out->hits =
        (uint64_t)pc_counters_sum(cache->head.hit_counter_offset, PC_STATE_THREAD_MASK).count;
    out->checked_hits =
        (uint64_t)pc_counters_sum(pc_cache_get_checked_hit_offset(cache), PC_STATE_THREAD_MASK)
            .count;
    out->monitors = cache->is_started ? pc_monitor_get_active_backends(&cache->subscriber) : 0;
    /* cache->stats counts an unpin when it is queued, but the result counts only finished ones. */
    TAILQ_FOREACH (entry, &cache->lists[PC_ENTRY_DEREGISTERING], link) {
        if (!PC_LOAD_RELAXED(entry->is_unpinned)) {
            out->unpins--;
            out->pinned_bytes += pc_entry_get_length(entry);
        }
    }
    out->regions = out->pins - out->unpins;
    if (cache->is_measured)
        out->saved_ns = pc_convert_ticks_to_ns(pc_estimate_saved_ticks(&cache->pin_costs, out),
                                               cache->tick_origin);
    out->uncached = out->uncached_shared + out->uncached_file + out->uncached_device +
                    out->uncached_dropped + out->uncached_unmonitored + out->uncached_raced +
                    out->uncached_limit + out->uncached_denied + out->uncached_failed +
                    out->uncached_managed + out->uncached_no_rdma;
}

int pincache_get_stats_sized(struct pincache *cache, struct pincache_stats *out, size_t size)
{
    struct pincache_stats stats;

    if (!cache || !out)
        return pincache_fail(-EINVAL, "pincache_get_stats: %s is NULL", cache ? "out" : "cache");
    if (size > sizeof(stats))
        return pincache_fail(-EINVAL,
                             "size (%zu) exceeds the %zu bytes of struct pincache_stats: this "
                             "libpincache is older than the program, so upgrade it",
                             size, sizeof(stats));
    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    pc_cache_lock(cache);
    pc_collect_stats(cache, &stats);
    pc_cache_unlock(cache);
    memcpy(out, &stats, size);
    return 0;
}
