#include "monitor/coverage.h"

#include "monitor/backend.h"
#include "monitor/subscribers.h"

struct pc_coverage pc_coverage_get(const struct pc_subscriber *subscriber)
{
    unsigned active_mask = subscriber->backend_mask & pc_active_backends;

    return (struct pc_coverage){
        .has_hooks = active_mask & PINCACHE_MONITOR_HOOKS,
        .has_watches = active_mask & PINCACHE_MONITOR_USERFAULTFD,
        .allows_watches = subscriber->backend_mask & PINCACHE_MONITOR_USERFAULTFD,
    };
}

static bool review_range(const struct pc_subscriber *subscriber, struct pc_range range,
                         uint8_t *validation_flags) PC_NO_LOCK_ANALYSIS
{
    struct pc_coverage coverage = pc_coverage_get(subscriber);
    struct pc_range_info info;

    /* Such a region is validated at each hit already, and the flag makes that check stricter. */
    if (*validation_flags & PC_CLAIM_DETECTS_UNMAP) {
        PC_STORE_RELAXED(*validation_flags,
                         *validation_flags | (coverage.has_hooks ? 0 : PC_VALIDATE_ON_HIT));
        return true;
    }
    if (pc_classify_range(range, coverage, &info) < 0)
        return false;
    /* The region has a claim or a promise, which covers all changes but an unmap. */
    if (info.uncached_reason == PC_UNCACHED_SHARED || info.uncached_reason == PC_UNCACHED_FILE)
        pc_classify_monitor_unmaps(range, coverage, &info);
    if (info.uncached_reason != PC_CACHEABLE || (info.validation_flags & ~*validation_flags))
        return false;
    PC_STORE_RELAXED(*validation_flags,
                     *validation_flags & (info.validation_flags | ~PC_REQUIRES_HOOKS));
    return true;
}

void pc_coverage_review_regions(void)
{
    pc_subscribers_review_regions(review_range);
}
