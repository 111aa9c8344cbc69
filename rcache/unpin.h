/* Calls the registrar's `unpin` for a batch, and lets other threads wait for such calls. */
#ifndef RCACHE_UNPIN_H
#define RCACHE_UNPIN_H

#include "rcache/region_lifecycle.h"

/* Unpins each entry of `batch`, which must not be used afterwards. */
void pc_unpin_entries(const struct pc_unpin_batch *batch) PC_EXCLUDES(PC_PROCESS_LOCK);

static inline void pc_unlock_and_unpin(struct pincache *cache, const struct pc_unpin_batch *batch)
    PC_RELEASES(PC_PROCESS_LOCK)
{
    pc_cache_unlock(cache);
    if (!STAILQ_EMPTY(batch))
        pc_unpin_entries(batch);
}

/* Whether this thread is inside `unpin`. Waiting for unpins to finish would then deadlock. */
bool pc_is_inside_unpin(void);

/* Whether the cache has an unfinished unpin that this thread can wait for. */
bool pc_has_pending_unpin(struct pincache *cache) PC_REQUIRES(PC_PROCESS_LOCK);

/* Waits for the unpins that were queued before this call. Inside `unpin`, it returns at once. */
void pc_wait_for_unpins(struct pincache *cache) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
