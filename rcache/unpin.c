#include "rcache/unpin.h"

#include "util/cancellation.h"
#include "util/futex.h"

/* It can exceed 1, because `unpin` may call the cache. */
PC_THREAD_LOCAL static unsigned unpin_depth;

void pc_unpin_entries(const struct pc_unpin_batch *batch)
{
    /* An interrupted `unpin` could be neither repeated nor counted as done. */
    PC_DISABLE_CANCELLATION();

    assert(!pc_lock_is_owner(PC_PROCESS_LOCK));
    unpin_depth++;
    for (struct pc_entry *entry = STAILQ_FIRST(batch), *next; entry; entry = next) {
        /* Closing the cache waits for `is_unpinned`, so the cache exists until that is set. */
        struct pincache *cache = pc_region_get_cache(entry->region);
        uint64_t start_ticks = cache->is_measured ? pc_get_ticks() : 0;

        next = STAILQ_NEXT(entry, batch_link);
        /* Pairs with the annotation in pincache_release(). */
        pc_annotate_acquire(&entry->region->counter_offset);
        cache->registrar.unpin(cache->registrar.context, pincache_handle(entry->region));
        if (start_ticks)
            __atomic_fetch_add(&cache->unpin_ticks, pc_get_ticks_since(start_ticks),
                               __ATOMIC_RELAXED);
        pc_entry_release_claim(entry);
        pc_annotate_release(&entry->is_unpinned);
        /* Pairs with the load in pc_free_unpinned(), after which the entry can be reused. */
        PC_STORE_RELEASE(entry->is_unpinned, true);
    }
    unpin_depth--;
}

bool pc_is_inside_unpin(void)
{
    return unpin_depth > 0;
}

bool pc_has_pending_unpin(struct pincache *cache)
{
    pc_free_unpinned(cache);
    return !pc_is_inside_unpin() && !TAILQ_EMPTY(&cache->lists[PC_ENTRY_DEREGISTERING]);
}

void pc_wait_for_unpins(struct pincache *cache)
{
    pc_cache_lock(cache);
    uint64_t end_sequence = cache->unpin_sequence;
    for (unsigned attempt = 0;
         pc_has_pending_unpin(cache) &&
         TAILQ_FIRST(&cache->lists[PC_ENTRY_DEREGISTERING])->unpin_sequence < end_sequence;
         attempt++) {
        pc_cache_unlock(cache);
        pc_back_off(attempt);
        pc_cache_lock(cache);
    }
    pc_cache_unlock(cache);
}
