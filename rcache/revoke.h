/* Unpins regions on demand: revoke, flush and evict. */
#ifndef RCACHE_REVOKE_H
#define RCACHE_REVOKE_H

#include "rcache/region_lifecycle.h"

/* pc_monitor_enter() for a call that waits for unpins. Also returns -EDEADLK inside `unpin`. */
[[nodiscard]] int pc_enter_revoke(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Returns the number of regions that overlap `range` and have references or are being pinned. If
 * that is 0, or `force` is set, it adds all pinned regions that overlap `range` to `batch`.
 */
size_t pc_revoke_range(struct pincache *cache, struct pc_range range, bool force,
                       struct pc_unpin_batch *batch) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
