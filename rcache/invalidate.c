/* Everything here may run inside a memory hook, so nothing allocates or unpins. */
#include "rcache/invalidate.h"

#include "rcache/region_lifecycle.h"
#include "rcache/unpin_thread.h"

#include <errno.h>

struct invalidation_context {
    struct pincache *cache;
    unsigned required_flags; /* a region is invalidated only if it has all these validation flags */
    bool removed_trusted_region;
};

/* A pc_index_filter, so that an entry in the index's insert buffer need not move to the tree. */
static bool invalidate_node(struct pc_index_node *node, void *argument) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct invalidation_context *context = argument;
    struct pc_entry *entry = pc_entry_from_node(node);

    if (context->required_flags & ~entry->validation_flags)
        return false;
    context->removed_trusted_region |=
        !(entry->validation_flags & ~(PC_HAS_CLAIM | PC_INEXACT_CLAIM));
    context->cache->stats.invalidations += entry->lifecycle != PC_ENTRY_REGISTERING;
    pc_invalidate_entry(context->cache, entry);
    if (pc_cache_allows_background_unpin(context->cache))
        pc_unpin_thread_wake();
    return true;
}

static bool invalidate_range(struct pc_subscriber *subscriber, struct pc_range range,
                             unsigned required_flags) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *cache = PC_CONTAINER_OF(subscriber, struct pincache, subscriber);
    struct invalidation_context context = {.cache = cache, .required_flags = required_flags};
    struct pc_index_node *node =
        pc_index_find_first(&cache->index, range, invalidate_node, &context);

    for (struct pc_index_node *next; node; node = next) {
        next = pc_index_find_next(node, range);
        invalidate_node(node, &context);
    }
    return context.removed_trusted_region;
}

static void invalidate_claim(struct pc_subscriber *subscriber, const struct pc_claim *claim,
                             struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *cache = PC_CONTAINER_OF(subscriber, struct pincache, subscriber);

    PC_FOR_EACH_OVERLAP (entry, &cache->index, range)
        if (pc_entry_get_claim(entry) == claim)
            invalidate_node(&entry->index_node, &(struct invalidation_context){.cache = cache});
}

static void review_regions(struct pc_subscriber *subscriber, pc_range_reviewer *review_range)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *cache = PC_CONTAINER_OF(subscriber, struct pincache, subscriber);
    struct invalidation_context context = {.cache = cache, .required_flags = PC_REQUIRES_HOOKS};

    PC_FOR_EACH_OVERLAP (entry, &cache->index, ((struct pc_range){0, UINTPTR_MAX}))
        if ((entry->validation_flags & PC_REQUIRES_HOOKS) &&
            (entry->lifecycle != PC_ENTRY_NON_EVICTABLE ||
             !review_range(subscriber, entry->index_node.range, &entry->validation_flags)))
            invalidate_node(&entry->index_node, &context);
}

static bool has_non_evictable_region(struct pc_subscriber *subscriber, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pincache *cache = PC_CONTAINER_OF(subscriber, struct pincache, subscriber);

    PC_FOR_EACH_OVERLAP (entry, &cache->index, range)
        if (entry->lifecycle == PC_ENTRY_NON_EVICTABLE)
            return true;
    return false;
}

void pc_init_subscriber(struct pincache *cache)
{
    cache->subscriber = (struct pc_subscriber){.invalidate_range = invalidate_range,
                                               .invalidate_claim = invalidate_claim,
                                               .review_regions = review_regions,
                                               .has_non_evictable_region = has_non_evictable_region,
                                               .pending_word = &cache->head.pending_word,
                                               .ignores_backends = !pc_cache_is_monitored(cache)};
}

int pincache_invalidate(struct pincache *cache, void *address, size_t length)
{
    struct pc_range range;

    /* This sets no error message, because pincache_fail() may allocate. */
    if (!pc_make_range(address, length, 1, &range))
        return -EINVAL;
    pc_monitor_report_change(&cache->subscriber, range);
    return 0;
}
