/* Decides how much more than the requested pages and rights a miss pins. */
#ifndef RCACHE_MERGE_H
#define RCACHE_MERGE_H

#include "rcache/cache.h"

/* What a miss will pin. */
struct pc_merge_plan {
    struct pc_claim *claim; /* only regions with the same claim are merged */
    struct pc_range range;
    size_t merge_budget; /* in bytes */
    unsigned access;
    uint8_t validation_flags;
    uint8_t growth_count;
    bool replaces_regions; /* the new region makes some cached region redundant */
};

/*
 * Extends `plan`, which starts as exactly the request. It may cover overlapping regions, and other
 * pages within `extent`. `first_overlap` is the first indexed entry that overlaps the request, or
 * nullptr.
 */
void pc_merge_extend_plan(const struct pincache *cache, const struct pc_request *request,
                          struct pc_range extent, struct pc_entry *first_overlap,
                          struct pc_merge_plan *plan) PC_REQUIRES(PC_PROCESS_LOCK);

/* Invalidates the regions that `entry`, just pinned for `request`, has made redundant. */
void pc_merge_remove_redundant(struct pincache *cache, const struct pc_request *request,
                               const struct pc_entry *entry) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
