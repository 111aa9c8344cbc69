/* Which backends report the changes of a subscriber's memory, and what a loss of them means. */
#ifndef MONITOR_COVERAGE_H
#define MONITOR_COVERAGE_H

#include "monitor/classify.h"

/* Returns how changes can reach `subscriber` now. */
struct pc_coverage pc_coverage_get(const struct pc_subscriber *subscriber)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Invalidates the regions that have PC_REQUIRES_HOOKS, except non-evictable ones that are still
 * cacheable, usually because they can be watched at once. Call it when the hooks have just stopped
 * being sufficient, before any memory can have changed unnoticed. Safe in a hook.
 */
void pc_coverage_review_regions(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
