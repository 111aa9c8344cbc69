#include "monitor/eager_watch.h"

#include "monitor/in_flight.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <sys/mman.h>

/*
 * An eager watch adds a system call to an mmap and to its munmap, even if no region ever uses the
 * memory. For addresses that the kernel chooses, eager watches therefore begin only at this number
 * of watched mappings, and each late watch permits as many as there are watched mappings. Their
 * number then grows as the square root of the number of the application's mmap calls.
 */
static constexpr size_t MIN_WATCHED_COUNT = 256;

static size_t eager_watch_budget PC_GUARDED_BY(PC_PROCESS_LOCK);
static bool has_seen_populated_memory;

void pc_eager_record_late_watch(struct pc_range range)
{
    if (pc_vma_count_watched() >= MIN_WATCHED_COUNT && pc_watch_get_neighbor_flags(range))
        eager_watch_budget = pc_vma_count_watched();
}

bool pc_eager_expects_populated_memory(void)
{
    return PC_LOAD_RELAXED(has_seen_populated_memory);
}

/* Returns whether the kernel may have merged new, unwatched memory with the page at `address`. */
static bool may_have_merged(uintptr_t address) PC_REQUIRES(PC_PROCESS_LOCK)
{
    unsigned flags = pc_vma_get_flags(address);

    return flags && !(flags & (PC_VMA_WATCHED | PC_VMA_RESERVED));
}

/* Avoids the query where it can: it is slower before Linux 6.11, and heaps grow in small steps. */
static bool find_anonymous_mapping(struct pc_range range, unsigned map_flags,
                                   struct pc_mapping *out) PC_REQUIRES(PC_PROCESS_LOCK)
{
    *out = (struct pc_mapping){.range = range, .kind = PC_MAPPING_ANONYMOUS};
    if ((map_flags & (PC_MAP_ANONYMOUS | PC_MAP_COMMITTED)) && !may_have_merged(range.start - 1) &&
        !may_have_merged(range.end))
        return true;
    return pc_maps_find_quickly(range.start, true, out) == 0 && out->kind == PC_MAPPING_ANONYMOUS &&
           out->range.end >= range.end;
}

/*
 * Returns whether mlockall() has locked, and so populated, the page at `address`. MADV_COLD fails
 * there, and is only a hint elsewhere. System-call filters allow madvise, but often not mincore.
 */
static bool is_locked(uintptr_t address)
{
    return PC_RAW_SYSCALL(SYS_madvise, (long)address, (long)pc_page_size, MADV_COLD) == -EINVAL;
}

void pc_eager_watch_new_range(struct pc_range range, unsigned map_flags)
{
    if (map_flags & PC_MAP_FIXED ? !pc_vma_count_watched() : !eager_watch_budget)
        return;
    unsigned vma_flags = pc_watch_get_neighbor_flags(range) & PC_VMA_CLASSIFICATION &
                         ~(PC_VMA_HUGETLB | PC_VMA_ANONYMOUS | PC_VMA_RESERVED |
                           PC_VMA_REASON_MASK | PC_VMA_PROMISED);
    if (!vma_flags || pc_vma_find(range, PC_VMA_WATCHED))
        return;
    eager_watch_budget -= !(map_flags & PC_MAP_FIXED);

    /* Populated memory cannot merge any more, and watching it would stop the next from merging. */
    if (!(map_flags & PC_MAP_MERGED) &&
        ((map_flags & PC_MAP_POPULATED) || is_locked(range.start))) {
        if (map_flags == (PC_MAP_ANONYMOUS | PC_MAP_FIXED))
            PC_STORE_RELAXED(has_seen_populated_memory, true);
        return;
    }

    struct pc_mapping mapping;
    if (find_anonymous_mapping(range, map_flags, &mapping) &&
        pc_in_flight_exclude(range, &mapping.range) &&
        pc_watch_mapping(&mapping, range) == PC_VMA_WATCHED)
        pc_vma_update(mapping.range, PC_VMA_CLASSIFICATION,
                      map_flags & PC_MAP_ANONYMOUS ? vma_flags : vma_flags & ~PC_VMA_PRIVATE);
}

void pc_eager_watch_writable_range(struct pc_range range)
{
    while (pc_vma_count_watched() && range.start < range.end) {
        const struct pc_vma *watched = pc_vma_find(range, PC_VMA_WATCHED);
        struct pc_range unwatched = {range.start, watched ? watched->node.start : range.end};

        range.start = watched ? watched->node.end : range.end;
        if (unwatched.start >= unwatched.end)
            continue;
        bool was_reserved = pc_vma_get_flags(unwatched.start) &
                            pc_vma_get_flags(unwatched.end - 1) & PC_VMA_RESERVED;

        pc_eager_watch_new_range(unwatched, PC_MAP_FIXED | (was_reserved ? PC_MAP_COMMITTED : 0));
    }
}
