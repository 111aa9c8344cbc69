/*
 * A merge pins pages that are already pinned. To bound that cost, each miss adds its length to a
 * merge budget, and a merge subtracts the extra bytes that it pins. Merging therefore at most
 * doubles the number of bytes that are pinned over time.
 */
#include "rcache/merge.h"

#include "rcache/region_lifecycle.h"

#include <sys/param.h>

/* A merged region is at most this multiple of the request's length, or ALWAYS_MERGEABLE_BYTES. */
constexpr size_t MAX_MERGE_FACTOR = 16;
constexpr size_t ALWAYS_MERGEABLE_BYTES = 1 << 20;

/* After this many requests that each contained the previous one, a miss pins ahead. */
constexpr uint8_t PIN_AHEAD_GROWTH_COUNT = 3;

struct growth_direction {
    bool is_downward, is_upward;
};

static bool is_replaceable(const struct pc_entry *entry, const struct pc_request *request)
{
    return entry->lifecycle != PC_ENTRY_REGISTERING && entry->lifecycle != PC_ENTRY_NON_EVICTABLE &&
           !entry->is_published && !(entry->validation_flags & PC_UNPIN_WHEN_IDLE) &&
           pc_region_has_attributes(entry->region, entry->region->state, request->attributes);
}

static bool is_inside_range(const struct pc_entry *entry, struct pc_range range)
{
    return entry->index_node.range.start >= range.start && entry->index_node.range.end <= range.end;
}

/* Extends `plan` over `entry`, if the budget allows it and the result is within `max_length`. */
static void merge_entry(struct pc_merge_plan *plan, const struct pc_entry *entry, size_t max_length)
{
    struct pc_range merged = {MIN(plan->range.start, entry->index_node.range.start),
                              MAX(plan->range.end, entry->index_node.range.end)};
    size_t budget = plan->merge_budget + (size_t)entry->merge_budget * pc_page_size;
    size_t cost = (merged.end - merged.start) - (plan->range.end - plan->range.start);

    if (pc_entry_get_claim(entry) != plan->claim) {
        plan->replaces_regions |= !cost;
    } else if (cost <= budget && (!cost || merged.end - merged.start <= max_length)) {
        plan->range = merged;
        plan->merge_budget = budget - cost;
        plan->validation_flags |= entry->validation_flags;
        plan->replaces_regions = true;
    }
}

/*
 * Ranges merge only if their rights are equal, and rights merge only if the ranges are equal. So no
 * page gets a right that was not requested for it.
 */
static struct growth_direction merge_overlaps(const struct pincache *cache,
                                              const struct pc_request *request,
                                              struct pc_entry *entry, struct pc_merge_plan *plan)
{
    struct pc_range range = request->range;
    size_t length = range.end - range.start;
    size_t max_length =
        MIN(MAX(length * MAX_MERGE_FACTOR, ALWAYS_MERGEABLE_BYTES), cache->config.max_bytes);
    struct growth_direction direction = {};
    unsigned same_range_access = 0;

    for (; entry; entry = pc_entry_from_node(pc_index_find_next(&entry->index_node, range))) {
        if (!is_replaceable(entry, request))
            continue;
        if (pc_entry_get_access(entry) == request->arguments.access) {
            merge_entry(plan, entry, max_length);
            /* A region that was pinned ahead may extend past the request on one side. */
            if ((is_inside_range(entry, range) || entry->growth_count == PIN_AHEAD_GROWTH_COUNT) &&
                entry->growth_count >= plan->growth_count) {
                plan->growth_count = MIN(entry->growth_count + 1, PIN_AHEAD_GROWTH_COUNT);
                direction.is_downward = range.start < entry->index_node.range.start;
                direction.is_upward = range.end > entry->index_node.range.end;
            }
        } else if (is_inside_range(entry, range)) {
            plan->replaces_regions |= !(pc_entry_get_access(entry) & ~request->arguments.access);
            if (pc_entry_get_length(entry) == length)
                same_range_access |= pc_entry_get_access(entry);
        }
    }
    if (same_range_access && plan->range.end - plan->range.start == length) {
        plan->access |= same_range_access;
        plan->replaces_regions = true;
    }
    return direction;
}

void pc_merge_extend_plan(const struct pincache *cache, const struct pc_request *request,
                          struct pc_range extent, struct pc_entry *first_overlap,
                          struct pc_merge_plan *plan)
{
    size_t length = request->range.end - request->range.start, mask = cache->config.page_size - 1;
    struct pc_range widened = {request->range.start & ~mask, (request->range.end + mask) & ~mask};
    struct growth_direction direction = {};

    if (request->arguments.mode == PINCACHE_MODE_ACQUIRE && cache->config.leave_pinned)
        direction = merge_overlaps(cache, request, first_overlap, plan);
    /*
     * One region must cover a whole request, so a buffer that keeps growing would cost quadratic
     * time. Pinning ahead avoids that. It is limited to regions without remote rights, because it
     * would otherwise expose unrequested pages to peers.
     */
    if (plan->growth_count == PIN_AHEAD_GROWTH_COUNT && !(plan->access & ~PINCACHE_LOCAL_WRITE) &&
        length <= cache->config.max_bytes / 2) {
        size_t extra_length =
            direction.is_downward && direction.is_upward ? pc_align_page_up(length / 2) : length;

        widened.start -= direction.is_downward ? MIN(extra_length, widened.start) : 0;
        widened.end += direction.is_upward ? extra_length : 0;
    }
    plan->range.start = MIN(plan->range.start, MAX(widened.start, extent.start));
    plan->range.end = MAX(plan->range.end, MIN(widened.end, extent.end));
}

void pc_merge_remove_redundant(struct pincache *cache, const struct pc_request *request,
                               const struct pc_entry *entry)
{
    struct pc_range range = entry->index_node.range;

    PC_FOR_EACH_OVERLAP (other, &cache->index, range)
        if (other != entry && is_replaceable(other, request) && is_inside_range(other, range) &&
            !(pc_entry_get_access(other) & ~pc_entry_get_access(entry)))
            pc_invalidate_entry(cache, other);
}
