#include "monitor/classify.h"

#include "monitor/eager_watch.h"
#include "monitor/executable.h"
#include "monitor/grace_period.h"
#include "monitor/in_flight.h"
#include "monitor/status.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static constexpr long DEFAULT_MAX_MAP_COUNT = 65530;

/*
 * A quarter of vm.max_map_count. Beyond it, a mapping stays uncached, because its watch could keep
 * it from merging. Written once under the startup mutex, before any backend starts.
 */
static size_t max_watched_count;

static unsigned last_mapping_id PC_GUARDED_BY(PC_PROCESS_LOCK);

int pc_classify_error;

void pc_classify_init(void)
{
    if (max_watched_count)
        return;
    char text[32];
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    long limit = file && fgets(text, sizeof(text), file) ? strtol(text, nullptr, 10) : 0;

    if (file)
        fclose(file);
    max_watched_count = (size_t)(limit > 0 ? limit : DEFAULT_MAX_MAP_COUNT) / 4 + 1;
    pc_executable_init();
}

static enum pc_uncached_reason classify_mapping(const struct pc_mapping *mapping)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    switch (mapping->kind) {
    case PC_MAPPING_SHARED:
        return PC_UNCACHED_SHARED;
    case PC_MAPPING_DEVICE:
        return PC_UNCACHED_DEVICE;
    case PC_MAPPING_FILE:
        /* The kernel refuses to write to or truncate the file of a running executable. */
        return pc_executable_has_mapping(mapping) ? PC_CACHEABLE : PC_UNCACHED_FILE;
    default:
        return PC_CACHEABLE;
    }
}

unsigned pc_classify_get_vma_flags(const struct pc_mapping *mapping)
{
    static_assert(PC_UNCACHED_DEVICE * PC_VMA_REASON_UNIT <= PC_VMA_REASON_MASK);
    if (mapping->kind == PC_MAPPING_ANONYMOUS)
        return mapping->is_writable ? PC_VMA_ANONYMOUS : PC_VMA_RESERVED;
    /* A recorded reason that outlives its mapping costs hits, but cannot make one stale. */
    return pc_maps_has_fast_query() ? 0 : classify_mapping(mapping) * PC_VMA_REASON_UNIT;
}

static bool exceeds_mapping_limit(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return pc_vma_count_watched() >= max_watched_count && !pc_vma_find(range, PC_VMA_WATCHED);
}

/* Returns whether memory with these VMA `flags` may be cached only while it is watched. */
static bool needs_watch(unsigned flags, struct pc_coverage coverage) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return !coverage.has_hooks || !(flags & PC_VMA_HOOKED) ||
           (coverage.allows_watches && pc_bypass_cause);
}

/*
 * Records `mapping` in the VMA map, and watches it if necessary. `range` is the part that the
 * caller will pin.
 */
static enum pc_uncached_reason record_mapping(struct pc_mapping mapping, struct pc_range range,
                                              struct pc_coverage coverage)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    enum pc_uncached_reason reason = classify_mapping(&mapping);
    bool is_stable = pc_in_flight_exclude(range, &mapping.range);
    unsigned old_flags = pc_vma_get_flags(range.start),
             new_flags = PC_VMA_PRIVATE | (mapping.kind == PC_MAPPING_STACK ? PC_VMA_HOOKED : 0) |
                         (mapping.kind == PC_MAPPING_HUGETLB ? PC_VMA_HUGETLB : 0);

    if (reason != PC_CACHEABLE) {
        if (is_stable && (old_flags & PC_VMA_HOOKED))
            pc_vma_update(mapping.range, PC_VMA_REASON_MASK, pc_classify_get_vma_flags(&mapping));
        return reason;
    }
    if (!coverage.has_hooks && !coverage.has_watches)
        return coverage.allows_watches && pc_watch_request_backend() ? PC_UNCACHED_RACED
                                                                     : PC_UNCACHED_UNMONITORED;
    if (!is_stable)
        return PC_UNCACHED_RACED;
    if (coverage.has_watches && needs_watch(old_flags | new_flags, coverage)) {
        unsigned watch_flag =
            exceeds_mapping_limit(mapping.range) ? 0 : pc_watch_mapping(&mapping, range);

        if (!watch_flag)
            return PC_UNCACHED_UNMONITORED;
        new_flags |= watch_flag;
        pc_eager_record_late_watch(mapping.range);
    }
    last_mapping_id += PC_VMA_ID_UNIT;
    pc_vma_update(mapping.range, PC_VMA_CLASSIFICATION & ~PC_VMA_WATCHED,
                  new_flags | last_mapping_id);
    return PC_CACHEABLE;
}

/* Returns whether `flags` can answer a query without the kernel. */
static bool is_classified(unsigned flags, struct pc_coverage coverage) PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (flags & PC_VMA_REASON_MASK)
        return coverage.has_hooks;
    if (coverage.has_watches && needs_watch(flags, coverage))
        return (flags & PC_VMA_PRIVATE) && (flags & (PC_VMA_WATCHED | PC_VMA_UNWATCHABLE));
    return coverage.has_hooks && (flags & (PC_VMA_PRIVATE | PC_VMA_ANONYMOUS));
}

/* Adds to `validation_flags` the conditions for caching memory with these VMA `flags`. */
static enum pc_uncached_reason get_cacheability(unsigned flags, struct pc_coverage coverage,
                                                uint8_t *validation_flags)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    bool is_hooked = coverage.has_hooks && (flags & PC_VMA_HOOKED),
         is_watched = coverage.has_watches && (flags & PC_VMA_WATCHED);

    if (flags & PC_VMA_REASON_MASK)
        return (flags & PC_VMA_REASON_MASK) / PC_VMA_REASON_UNIT;
    if (flags & PC_VMA_DROPPED)
        return PC_UNCACHED_DROPPED;
    *validation_flags |=
        (is_hooked ? 0 : PC_VALIDATE_ON_HIT) | (is_watched ? 0 : PC_REQUIRES_HOOKS);
    if (is_watched || !needs_watch(flags, coverage))
        return PC_CACHEABLE;
    return coverage.allows_watches && !coverage.has_watches && pc_watch_request_backend()
               ? PC_UNCACHED_RACED
               : PC_UNCACHED_UNMONITORED;
}

/* Like pc_maps_find_quickly(), but has monitor.c print a warning for the first failure. */
static int find_mapping(uintptr_t address, struct pc_mapping *out) PC_REQUIRES(PC_PROCESS_LOCK)
{
    int ret = pc_maps_find_quickly(address, pc_vma_get_flags(address) & PC_VMA_ANONYMOUS, out);

    if (ret < 0 && ret != -ENOENT && !pc_classify_error) {
        pc_classify_error = ret;
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
    }
    return ret;
}

static int classify_parts(struct pc_range range, struct pc_coverage coverage,
                          struct pc_range_info *out) PC_REQUIRES(PC_PROCESS_LOCK)
{
    *out = (struct pc_range_info){.extent = range};
    /* The loop continues past memory that cannot be cached, because a hole is an error. */
    for (uintptr_t address = range.start, next; address < range.end; address = next) {
        const struct pc_vma *vma = pc_vma_find_at(address);
        enum pc_uncached_reason reason = PC_CACHEABLE;

        if (!vma || !is_classified(vma->flags, coverage)) {
            struct pc_mapping mapping;
            int ret = find_mapping(address, &mapping);

            if (ret == -ENOENT)
                return -EFAULT;
            next = ret < 0 ? range.end : MIN(range.end, mapping.range.end);
            reason = ret < 0 ? PC_UNCACHED_UNMONITORED
                             : record_mapping(mapping, (struct pc_range){address, next}, coverage);
            vma = pc_vma_find_at(address);
            /* The VMA map had no room for the entry. */
            if (reason == PC_CACHEABLE && !vma)
                reason = PC_UNCACHED_UNMONITORED;
        }
        if (reason == PC_CACHEABLE) {
            reason = get_cacheability(vma->flags, coverage, &out->validation_flags);
            next = vma->node.end;
            out->extent = (struct pc_range){MIN(out->extent.start, vma->node.start), next};
        }
        if (out->uncached_reason == PC_CACHEABLE)
            out->uncached_reason = reason;
    }
    return 0;
}

int pc_classify_range(struct pc_range range, struct pc_coverage coverage, struct pc_range_info *out)
{
    assert(range.start < range.end && (range.start | range.end) % pc_page_size == 0);
    if (!pc_vma_map_is_complete())
        coverage = (struct pc_coverage){};
    int ret;

    do
        ret = classify_parts(range, coverage, out);
    while (ret == 0 && out->uncached_reason == PC_UNCACHED_DROPPED &&
           pc_grace_clear_discards(range));
    if (ret == 0 && out->uncached_reason == PC_CACHEABLE &&
        !pc_in_flight_exclude(range, &out->extent))
        out->uncached_reason = PC_UNCACHED_RACED;
    assert(ret < 0 || out->uncached_reason ||
           (out->extent.start <= range.start && range.end <= out->extent.end));
    return ret;
}

/* Watches the mapping at the start of `range`, and returns the flags that it then has there. */
static unsigned watch_claimed_mapping(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_mapping mapping;

    if (pc_maps_find(range.start, &mapping) == 0 && !exceeds_mapping_limit(mapping.range)) {
        range.end = MIN(range.end, mapping.range.end);
        unsigned watch_flag =
            pc_in_flight_exclude(range, &mapping.range) ? pc_watch_mapping(&mapping, range) : 0;

        pc_vma_update(mapping.range, 0, watch_flag);
    }
    return pc_vma_get_flags(range.start);
}

static void monitor_parts(struct pc_range range, struct pc_coverage coverage,
                          struct pc_range_info *out) PC_REQUIRES(PC_PROCESS_LOCK)
{
    *out = (struct pc_range_info){.extent = range};
    if (!pc_in_flight_exclude(range, &out->extent))
        out->uncached_reason = PC_UNCACHED_RACED;
    while (out->uncached_reason == PC_CACHEABLE && range.start < range.end) {
        unsigned flags = pc_vma_get_flags(range.start);

        if (coverage.has_watches && needs_watch(flags, coverage) &&
            !(flags & (PC_VMA_WATCHED | PC_VMA_UNWATCHABLE)))
            flags = watch_claimed_mapping(range);
        out->uncached_reason =
            get_cacheability(flags & ~PC_VMA_REASON_MASK, coverage, &out->validation_flags);
        if (out->uncached_reason == PC_CACHEABLE)
            range.start = pc_vma_find_at(range.start)->node.end;
    }
}

void pc_classify_monitor_unmaps(struct pc_range range, struct pc_coverage coverage,
                                struct pc_range_info *out)
{
    do
        monitor_parts(range, coverage, out);
    while (out->uncached_reason == PC_UNCACHED_DROPPED && pc_grace_clear_discards(range));
}
