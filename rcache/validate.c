#include "rcache/validate.h"

#include "rcache/region_lifecycle.h"

#include <errno.h>

static void invalidate_stale_entry(struct pincache *cache, struct pc_entry *entry)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_cache_lock(cache);
    if (pc_lifecycle_is_indexed(entry->lifecycle)) {
        cache->stats.invalidations++;
        pc_invalidate_entry(cache, entry);
    }
    pc_cache_unlock(cache);
}

int pc_validate_region(struct pincache *cache, struct pincache_region *region,
                       struct pc_range bytes)
{
    struct pc_entry *entry = pc_region_get_entry(region);
    unsigned flags = PC_LOAD_RELAXED(entry->validation_flags);
    int ret = pc_monitor_validate_hit(&cache->subscriber, flags);

    if (ret < 0 || !(flags & PC_HAS_CLAIM))
        return ret;
    int claim_result = pc_monitor_validate_claim(
        &cache->subscriber, pc_entry_get_extension(entry)->claim, bytes, flags);

    if (claim_result != -ESTALE)
        return claim_result < 0 ? -EAGAIN : ret | claim_result;
    invalidate_stale_entry(cache, entry);
    return 1;
}

int pc_validate_whole_region(struct pincache *cache, struct pincache_region *region)
{
    uint64_t state = PC_LOAD_RELAXED(region->state);

    if (!(state & PC_STATE_VALID) ||
        ((state & PC_STATE_SKIPS_VALIDATION) && !pincache_hit_has_pending_event(&cache->head)))
        return 0;
    const struct pc_entry *entry = pc_region_get_entry(region);
    struct pc_range bytes = {region->start, region->start + region->length};

    if (pc_entry_get_claim(entry))
        bytes = pc_monitor_get_claimed_bytes(pc_entry_get_claim(entry), bytes);
    return pc_validate_region(cache, region, bytes);
}
