/*
 * A region has two parts. Hits read its struct pincache_region without a lock. Its struct pc_entry
 * has everything else, and is guarded by the process lock.
 */
#ifndef RCACHE_ENTRY_H
#define RCACHE_ENTRY_H

#include "rcache/index.h"
#include "rcache/lru.h"
#include "rcache/region_state.h"
#include "util/atomic.h"

#include <pincache/rcache.h>

/* region_lifecycle.c lists the permitted transitions. */
enum pc_lifecycle : uint8_t {
    PC_ENTRY_FREE,

    /* In the index: */
    PC_ENTRY_REGISTERING,   /* `pin` is running; indexed so that an invalidation finds it */
    PC_ENTRY_ON_LRU,        /* the normal state, with or without references */
    PC_ENTRY_EVICTING,      /* selected for eviction; its fast path is disabled */
    PC_ENTRY_IN_USE,        /* off the LRU list until a release reports that it is idle */
    PC_ENTRY_NON_EVICTABLE, /* from pincache_acquire_kept() */

    /* Not in the index: */
    PC_ENTRY_REGISTERING_UNCACHED, /* `pin` is running; not cacheable, or invalidated meanwhile */
    PC_ENTRY_INVALIDATED,          /* its references have not been counted yet */
    PC_ENTRY_DETACHED,             /* has references; the last release unpins it */
    PC_ENTRY_DEREGISTERING         /* in a thread's unpin batch, or unpinned and not yet freed */
};

constexpr unsigned PC_LIFECYCLE_COUNT = PC_ENTRY_DEREGISTERING + 1;

struct pc_entry {
    struct pc_index_node index_node; /* its `range` is the region's in every state but FREE */
    union {
        struct pc_lru_node lru_node; /* ON_LRU */
        struct {
            TAILQ_ENTRY(pc_entry) link; /* in the cache's list for any other state */
            union {
                const struct pincache_request *request; /* while `is_in_pin` */
                STAILQ_ENTRY(pc_entry) batch_link;      /* DEREGISTERING */
            };
            uint64_t unpin_sequence; /* DEREGISTERING */
        };
    };
    struct pincache_region *region;
    int32_t reference_adjustment; /* added to the sum of the threads' counters */
    uint32_t merge_budget;        /* the pages that a merge with this region may pin again */
    uint16_t slot_count;          /* its slots in the lookup table, as of `lookup_epoch` */
    uint8_t lookup_epoch;
    enum pc_lifecycle lifecycle;
    uint8_t validation_flags; /* enum pc_validation_flags */
    uint8_t growth_count : 6; /* consecutive requests that each contained the previous one */
    bool is_published : 1;    /* its extension has valid publications */
    bool is_exempt : 1;       /* its length is part of the cache's `exempt_bytes` */
    bool is_in_pin;           /* only the registering thread writes it, without the lock */
    bool is_unpinned;         /* only the unpinning thread sets it, without the lock */
};

/* Most of the memory that a cached region costs is its entry. */
static_assert(sizeof(struct pc_entry) <= 120);

TAILQ_HEAD(pc_entry_list, pc_entry);

/* Maps nullptr to nullptr, because `index_node` is the first member. */
static inline struct pc_entry *pc_entry_from_node(struct pc_index_node *node)
{
    return (struct pc_entry *)node;
}

/* Visits the indexed entries that overlap `range`. The body may remove `entry` from the index. */
#define PC_FOR_EACH_OVERLAP(entry, index, range)                                                   \
    for (struct pc_entry * (entry) =                                                               \
             pc_entry_from_node(pc_index_find_first(index, range, nullptr, nullptr)),              \
                           *next_entry;                                                            \
         (entry) &&                                                                                \
         (next_entry = pc_entry_from_node(pc_index_find_next(&(entry)->index_node, range)), true); \
         (entry) = next_entry)

static inline bool pc_lifecycle_is_indexed(enum pc_lifecycle lifecycle)
{
    return lifecycle >= PC_ENTRY_REGISTERING && lifecycle <= PC_ENTRY_NON_EVICTABLE;
}

/* The bits of the state word that the lifecycle state determines. */
constexpr uint32_t PC_STATE_LIFECYCLE_MASK =
    PC_STATE_VALID | PC_STATE_FAST_PATH | PC_STATE_INLINE_RELEASE;

static inline uint32_t pc_lifecycle_get_state_bits(enum pc_lifecycle lifecycle)
{
    static constexpr uint8_t state_bits[PC_LIFECYCLE_COUNT] = {
        [PC_ENTRY_ON_LRU] = PC_STATE_LIFECYCLE_MASK,
        [PC_ENTRY_EVICTING] = PC_STATE_VALID,
        [PC_ENTRY_IN_USE] = PC_STATE_VALID | PC_STATE_FAST_PATH,
        [PC_ENTRY_NON_EVICTABLE] = PC_STATE_LIFECYCLE_MASK,
    };

    return state_bits[lifecycle];
}

static inline size_t pc_entry_get_length(const struct pc_entry *entry)
{
    return entry->index_node.range.end - entry->index_node.range.start;
}

static inline unsigned pc_entry_get_access(const struct pc_entry *entry)
{
    return entry->region->state & PINCACHE_HIT_ACCESS_MASK;
}

static inline uint32_t pc_entry_get_thread_mask(const struct pc_entry *entry)
{
    return entry->region->state & PC_STATE_THREAD_MASK;
}

static inline void pc_entry_update_state(struct pc_entry *entry, uint32_t clear_bits,
                                         uint32_t set_bits)
{
    /* Pairs with a hit's first load of the state word: publishes the bounds and the handle. */
    PC_STORE_RELEASE(entry->region->state,
                     (entry->region->state & ~(uint64_t)clear_bits) | set_bits);
}

#endif
