#include "rcache/region_lifecycle.h"

#include <stdcountof.h>

struct deferred_release {
    struct pincache_region *region;
    uint32_t group_bit; /* of the releasing thread */
    int reference_delta;
};

/* A stack. Only the lock's owner uses it, but its signal handlers may interrupt any access. */
static struct deferred_release deferred_releases[1024];
static size_t deferred_count;

#define STATE_BIT(name) (1U << PC_ENTRY_##name)

bool pc_transition_is_valid(enum pc_lifecycle from, enum pc_lifecycle to)
{
    constexpr unsigned CACHED = STATE_BIT(ON_LRU) | STATE_BIT(IN_USE) | STATE_BIT(NON_EVICTABLE);
    constexpr unsigned REMOVED = STATE_BIT(INVALIDATED) | STATE_BIT(DEREGISTERING);
    static constexpr unsigned successors[PC_LIFECYCLE_COUNT] = {
        [PC_ENTRY_FREE] = STATE_BIT(REGISTERING) | STATE_BIT(REGISTERING_UNCACHED),
        [PC_ENTRY_REGISTERING] = CACHED | STATE_BIT(REGISTERING_UNCACHED) | STATE_BIT(FREE),
        [PC_ENTRY_ON_LRU] = STATE_BIT(EVICTING) | STATE_BIT(NON_EVICTABLE) | REMOVED,
        [PC_ENTRY_EVICTING] = CACHED | REMOVED,
        [PC_ENTRY_IN_USE] = STATE_BIT(ON_LRU) | STATE_BIT(NON_EVICTABLE) | REMOVED,
        [PC_ENTRY_NON_EVICTABLE] = STATE_BIT(NON_EVICTABLE) | REMOVED,
        [PC_ENTRY_REGISTERING_UNCACHED] = STATE_BIT(DETACHED) | STATE_BIT(FREE),
        [PC_ENTRY_INVALIDATED] = STATE_BIT(DETACHED) | STATE_BIT(DEREGISTERING),
        [PC_ENTRY_DETACHED] = REMOVED,
        [PC_ENTRY_DEREGISTERING] = STATE_BIT(FREE),
    };

    return successors[from] >> to & 1;
}

void pc_invalidate_entry(struct pincache *cache, struct pc_entry *entry)
{
    if (cache->miss_profile)
        pc_profile_removal(cache->miss_profile, entry->index_node.range.start, false);
    if (entry->is_published) {
        pc_publications_invalidate(&cache->publications,
                                   &pc_entry_get_extension(entry)->publications);
        entry->is_published = false;
    }
    pc_set_lifecycle(cache, entry,
                     entry->lifecycle == PC_ENTRY_REGISTERING ? PC_ENTRY_REGISTERING_UNCACHED
                                                              : PC_ENTRY_INVALIDATED);
}

void pc_defer_release(struct pincache_region *region, int reference_delta)
{
    size_t index = __atomic_fetch_add(&deferred_count, 1, __ATOMIC_RELAXED);

    if (index < countof(deferred_releases))
        deferred_releases[index] =
            (struct deferred_release){region, pc_thread_get_group_bit(), reference_delta};
    else
        __atomic_fetch_sub(&deferred_count, 1, __ATOMIC_RELAXED);
}

/* Moves the entry to a state in which a later collection or eviction counts its references. */
static void apply_deferred_release(struct deferred_release release) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_entry *entry = pc_region_get_entry(release.region);

    if (!entry)
        return;

    struct pincache *cache = pc_region_get_cache(release.region);
    pc_record_release(entry, release.group_bit, release.reference_delta);
    if (entry->lifecycle == PC_ENTRY_IN_USE && pc_entry_stays_pinned(cache, entry))
        pc_set_lifecycle(cache, entry, PC_ENTRY_ON_LRU);
    else if (entry->lifecycle == PC_ENTRY_IN_USE || entry->lifecycle == PC_ENTRY_DETACHED)
        pc_invalidate_entry(cache, entry);
}

[[gnu::cold]] static void apply_deferred_releases(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (size_t count; (count = PC_LOAD_RELAXED(deferred_count));) {
        __atomic_signal_fence(__ATOMIC_SEQ_CST); /* keeps the copy between the two accesses */
        struct deferred_release release = deferred_releases[count - 1];
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (__atomic_compare_exchange_n(&deferred_count, &count, count - 1, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            apply_deferred_release(release);
    }
}

void pc_discard_deferred_releases(void)
{
    PC_STORE_RELAXED(deferred_count, 0);
}

void pc_collect_invalidated(struct pincache *cache, struct pc_unpin_batch *batch)
{
    struct pc_entry *entry;
    uint32_t thread_mask = 0;

    if (PC_LOAD_RELAXED(deferred_count))
        apply_deferred_releases();
    TAILQ_FOREACH (entry, &cache->lists[PC_ENTRY_INVALIDATED], link)
        thread_mask |= pc_entry_get_thread_mask(entry);
    if (thread_mask)
        pc_counters_fence_all(thread_mask);
    while ((entry = TAILQ_FIRST(&cache->lists[PC_ENTRY_INVALIDATED])))
        if (!pc_queue_unpin_if_idle(cache, entry, batch))
            pc_set_lifecycle(cache, entry, PC_ENTRY_DETACHED);
}
