/*
 * The VMA map: what the monitor knows about the address space, as disjoint ranges with flags.
 * Adjacent ranges with equal flags are one entry. No function here calls the allocator.
 */
#ifndef MONITOR_VMA_MAP_H
#define MONITOR_VMA_MAP_H

#include "util/process.h"
#include "util/range.h"
#include "util/tree.h"

#include <sys/param.h>

enum pc_vma_flags : unsigned {
    PC_VMA_HOOKED = 1,      /* mapped through libc, so its unmap is expected to pass a hook */
    PC_VMA_PRIVATE = 2,     /* classified as memory that only this process can change */
    PC_VMA_WATCHED = 4,     /* the kernel reports its changes; see watch.h */
    PC_VMA_UNWATCHABLE = 8, /* the kernel has refused to report its changes */
    PC_VMA_DROPPED = 16,    /* the kernel may still discard its pages; see grace_period.h */
    PC_VMA_HUGETLB = 32,
    /* A field for PC_UNCACHED_SHARED, _FILE or _DEVICE. It saves a slow query on old kernels. */
    PC_VMA_REASON_UNIT = 64,
    PC_VMA_REASON_MASK = 3 * PC_VMA_REASON_UNIT,
    /* Known to be private, anonymous and writable, unless a call has bypassed the hooks. */
    PC_VMA_ANONYMOUS = 256,
    PC_VMA_RESERVED = 512,         /* the same, but not writable */
    PC_VMA_IN_GRACE_PERIOD = 1024, /* PC_VMA_DROPPED ends with the running grace period */
    PC_VMA_PROMISED = 2048,        /* see pincache_promise_stable() */
    PC_VMA_MAPPED_HERE = 4096,     /* shared anonymous memory whose mmap this process's hook saw */
    /* The remaining bits are an identifier that keeps the kernel's mappings in separate entries. */
    PC_VMA_ID_UNIT = 8192,

    PC_VMA_ALL_FLAGS = ~0U,
    /* The flags that a query of the kernel can restore. */
    PC_VMA_CLASSIFICATION = ~(PC_VMA_HOOKED | PC_VMA_DROPPED | PC_VMA_IN_GRACE_PERIOD)
};

struct pc_vma {
    struct pc_tree_node node;
    unsigned flags; /* never 0 */
};

/* Set while memory that was mapped through libc may lack PC_VMA_HOOKED. */
extern bool pc_has_unrecorded_mappings PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Returns the part of `range` that lies in `vma`. */
static inline struct pc_range pc_vma_intersect(const struct pc_vma *vma, struct pc_range range)
{
    return (struct pc_range){MAX(range.start, vma->node.start), MIN(range.end, vma->node.end)};
}

/* Empties the map. The first call reserves the address space for its entries. */
void pc_vma_map_reset(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the lowest entry that overlaps `range` and has all of `required_flags`, or nullptr. */
const struct pc_vma *pc_vma_find(struct pc_range range, unsigned required_flags)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the entry after `vma` if it overlaps `range`, or nullptr. */
const struct pc_vma *pc_vma_find_next(const struct pc_vma *vma, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the entry that contains `address`, or nullptr. */
const struct pc_vma *pc_vma_find_at(uintptr_t address) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns whether each address in `range` has all of `required_flags`. */
bool pc_vma_covers_range(struct pc_range range, unsigned required_flags)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the flags at `address`, or 0. */
unsigned pc_vma_get_flags(uintptr_t address) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Clears and then sets flags in all of `range`, including the parts that have no entry. This and
 * pc_vma_erase() invalidate the pointers that the functions above have returned.
 */
void pc_vma_update(struct pc_range range, unsigned clear_flags, unsigned set_flags)
    PC_REQUIRES(PC_PROCESS_LOCK);
void pc_vma_erase(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Clears and then sets flags in the parts of `range` that have `required_flag`. Invalidates
 * pointers as pc_vma_update() does.
 */
void pc_vma_update_matching(struct pc_range range, unsigned required_flag, unsigned clear_flags,
                            unsigned set_flags) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the number of entries with PC_VMA_WATCHED. */
size_t pc_vma_count_watched(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns false once an entry could not be allocated. Nothing may be cached until a reset. */
bool pc_vma_map_is_complete(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Checks every invariant of the map, in linear time. Not defined if NDEBUG is. */
bool pc_vma_map_is_valid(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
