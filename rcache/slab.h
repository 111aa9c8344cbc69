/*
 * Allocates entries and regions in slabs. A slab is never freed, because a lookup table or a thread
 * in the middle of a hit can point into it for any length of time. A closed cache's slabs are
 * reused by other caches.
 *
 * Slabs are numbered across the process. Slab N uses counters N * 256 to N * 256 + 255 of each
 * thread's table, so a region's `counter_offset` also identifies its slab and its entry.
 */
#ifndef RCACHE_SLAB_H
#define RCACHE_SLAB_H

#include "monitor/types.h"
#include "rcache/entry.h"
#include "rcache/publication_queue.h"
#include "rcache/request.h"
#include "util/process.h"

constexpr size_t PC_SLAB_COUNTER_COUNT = 256;
constexpr size_t PC_SLAB_COUNTER_BYTES =
    PC_SLAB_COUNTER_COUNT * sizeof(struct pincache_hit_counter);

/* A slab's first counters have no region. Those of a cache's first slab count the cache's hits. */
constexpr size_t PC_SLAB_RESERVED_COUNTERS = 3;
constexpr size_t PC_SLAB_ENTRY_COUNT = PC_SLAB_COUNTER_COUNT - PC_SLAB_RESERVED_COUNTERS;
constexpr size_t PC_MAX_SLABS = 65536;

/* The slabs of one cache. */
struct pc_slab_set {
    size_t region_size; /* constant: a struct pincache_region and its handle */
    size_t end_number;  /* one more than the number of its latest slab; 0 if it has had none */
    size_t entry_count;
};

/* The members that few entries need. They are kept apart, so that the others stay small. */
struct pc_entry_extension {
    struct pc_claim *claim; /* if the entry has PC_HAS_CLAIM; referenced until its unpin */
    struct pc_entry_publications publications; /* if the entry has `is_published` */
};

struct pc_slab {
    struct pc_slab_set *owner; /* nullptr if the slab is unused */
    struct pc_entry *entries;
    struct pc_attributes *attributes; /* one for each entry; nullptr until an entry needs them */
    struct pc_entry_extension *extensions; /* the same; allocated together with `attributes` */
    uint32_t size;                         /* in bytes */
    bool is_reserved;                      /* it has no owner, but must not be reused */
};

/* Writers hold the process lock. A slab does not change while one of its regions is pinned. */
extern struct pc_slab pc_slabs[PC_MAX_SLABS];

void pc_slabs_init(struct pc_slab_set *set, size_t handle_size);

/* Adds a slab to `set`, and its entries to `free_list`. Returns 0 or -ENOMEM. */
[[nodiscard]] int pc_slabs_grow(struct pc_slab_set *set, struct pc_entry_list *free_list)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/* Gives the slab its `attributes` and `extensions` arrays. Returns 0 or -ENOMEM. */
[[nodiscard]] int pc_slab_allocate_attributes(struct pc_slab *slab) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Makes the slabs of `set` available to other caches, and returns their pages to the kernel. */
void pc_slabs_release(struct pc_slab_set *set) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Reserves every slab for ever, because the child may still release regions that it inherited. */
void pc_slabs_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

static inline struct pc_slab *pc_region_get_slab(const struct pincache_region *region)
{
    return &pc_slabs[PC_LOAD_RELAXED(region->counter_offset) / PC_SLAB_COUNTER_BYTES];
}

/* PC_SLAB_ENTRY_COUNT or more if pc_slabs_release() has zeroed the region. */
static inline size_t pc_region_get_entry_index(const struct pincache_region *region)
{
    return PC_LOAD_RELAXED(region->counter_offset) % PC_SLAB_COUNTER_BYTES /
               sizeof(struct pincache_hit_counter) -
           PC_SLAB_RESERVED_COUNTERS;
}

/* Returns nullptr if the region's cache has been closed, or belongs to the parent process. */
static inline struct pc_entry *pc_region_get_entry(const struct pincache_region *region)
{
    const struct pc_slab *slab = pc_region_get_slab(region);
    size_t index = pc_region_get_entry_index(region);

    return slab->owner && index < PC_SLAB_ENTRY_COUNT ? &slab->entries[index] : nullptr;
}

/* The entry's slab must have its `extensions`. */
static inline struct pc_entry_extension *pc_entry_get_extension(const struct pc_entry *entry)
{
    return &pc_region_get_slab(entry->region)->extensions[pc_region_get_entry_index(entry->region)];
}

/* Returns the claim of an entry that is not free, or nullptr. */
static inline struct pc_claim *pc_entry_get_claim(const struct pc_entry *entry)
{
    return PC_LOAD_RELAXED(entry->validation_flags) & PC_HAS_CLAIM
               ? pc_entry_get_extension(entry)->claim
               : nullptr;
}

/* For a region whose state lacks PC_STATE_NO_ATTRIBUTES. */
static inline uint64_t *pc_region_get_attribute_values(const struct pincache_region *region)
{
    return pc_region_get_slab(region)->attributes[pc_region_get_entry_index(region)].values;
}

/*
 * Whether a region that was in use with the state word `state` has exactly these attributes. A
 * caller without the lock must read the state word again afterwards, as for the region's bounds.
 */
static inline bool pc_region_has_attributes(const struct pincache_region *region, uint64_t state,
                                            const struct pc_attributes *attributes)
{
    if (!attributes || (state & PC_STATE_NO_ATTRIBUTES))
        return !attributes && (state & PC_STATE_NO_ATTRIBUTES);
    for (size_t i = 0; i < PC_ATTRIBUTE_COUNT; i++)
        if (PC_LOAD_RELAXED(pc_region_get_attribute_values(region)[i]) != attributes->values[i])
            return false;
    return true;
}

#endif
