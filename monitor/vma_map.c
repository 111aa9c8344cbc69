#include "monitor/vma_map.h"

#include "util/raw_syscall.h"

#include <assert.h>
#include <sys/mman.h>

/*
 * The address space for all entries is reserved once, and made accessible in steps. A hook that
 * mapped memory later could take a range that the application has just unmapped and will map again.
 */
static constexpr size_t ARENA_BYTES = 64 << 20;
static constexpr size_t ARENA_STEP_BYTES = 64 << 10;

static struct {
    struct pc_tree tree;
    struct pc_tree_node *free_list; /* linked by `parent` */
    char *arena;
    size_t used_bytes, accessible_bytes; /* of `arena` */
    size_t watched_count;
    bool is_complete;
} map;

bool pc_has_unrecorded_mappings;

/* Converts nullptr to nullptr. */
static struct pc_vma *get_vma(struct pc_tree_node *node)
{
    static_assert(offsetof(struct pc_vma, node) == 0);
    return (struct pc_vma *)(void *)node;
}

static struct pc_vma *find_first_vma(uintptr_t start, uintptr_t end)
{
    return get_vma(pc_tree_find_first(&map.tree, start, end));
}

static struct pc_vma *find_next_vma(const struct pc_vma *vma, struct pc_range range)
{
    return vma->node.end < range.end
               ? get_vma(pc_tree_find_next(&vma->node, range.start, range.end))
               : nullptr;
}

#ifndef NDEBUG
bool pc_vma_map_is_valid(void)
{
    size_t entry_count = 0, watched_count = 0;

    if (!pc_tree_is_valid(&map.tree))
        return false;
    for (const struct pc_vma *vma = find_first_vma(0, UINTPTR_MAX), *next; vma; vma = next) {
        next = get_vma(pc_tree_find_next(&vma->node, 0, UINTPTR_MAX));
        if (!vma->flags || (next && next->node.start < vma->node.end) ||
            (next && next->node.start == vma->node.end && next->flags == vma->flags))
            return false;
        entry_count++;
        watched_count += !!(vma->flags & PC_VMA_WATCHED);
    }
    for (const struct pc_tree_node *node = map.free_list; node; node = node->parent)
        entry_count++;
    return watched_count == map.watched_count &&
           entry_count * sizeof(struct pc_vma) == map.used_bytes &&
           map.used_bytes <= map.accessible_bytes;
}

/* Validates once in as many updates as there are entries, so that an update stays logarithmic. */
static bool sampled_map_is_valid(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    static size_t update_count;

    if (++update_count * sizeof(struct pc_vma) < map.used_bytes)
        return true;
    update_count = 0;
    return pc_vma_map_is_valid();
}
#endif

void pc_vma_map_reset(void)
{
    if (!map.arena) {
        long arena = PC_RAW_SYSCALL(SYS_mmap, 0, ARENA_BYTES, PROT_NONE,
                                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

        map.arena = pc_is_syscall_error(arena) ? nullptr : (char *)arena;
    }
    map = (typeof(map)){
        .arena = map.arena, .accessible_bytes = map.accessible_bytes, .is_complete = map.arena};
}

static struct pc_vma *allocate_vma(void)
{
    struct pc_vma *vma = get_vma(map.free_list);

    if (vma) {
        map.free_list = vma->node.parent;
        return vma;
    }
    if (map.used_bytes + sizeof(*vma) > map.accessible_bytes) {
        if (!map.arena || map.accessible_bytes == ARENA_BYTES ||
            PC_RAW_SYSCALL(SYS_mprotect, (long)(map.arena + map.accessible_bytes), ARENA_STEP_BYTES,
                           PROT_READ | PROT_WRITE) < 0)
            return nullptr;
        map.accessible_bytes += ARENA_STEP_BYTES;
    }
    map.used_bytes += sizeof(*vma);
    return (struct pc_vma *)(void *)(map.arena + map.used_bytes) - 1;
}

static void insert_vma(uintptr_t start, uintptr_t end, unsigned flags)
{
    struct pc_vma *vma = allocate_vma();

    assert(start < end && flags && !find_first_vma(start, end));
    if (!vma) {
        map.is_complete = false;
        return;
    }
    *vma = (struct pc_vma){.node = {.start = start, .end = end}, .flags = flags};
    map.watched_count += !!(flags & PC_VMA_WATCHED);
    pc_tree_insert(&map.tree, &vma->node);
}

static void remove_vma(struct pc_vma *vma)
{
    pc_tree_remove(&map.tree, &vma->node);
    map.watched_count -= !!(vma->flags & PC_VMA_WATCHED);
    vma->node.parent = map.free_list;
    map.free_list = &vma->node;
}

const struct pc_vma *pc_vma_find(struct pc_range range, unsigned required_flags)
{
    const struct pc_vma *vma = find_first_vma(range.start, range.end);

    while (vma && (vma->flags & required_flags) != required_flags)
        vma = find_next_vma(vma, range);
    return vma;
}

const struct pc_vma *pc_vma_find_next(const struct pc_vma *vma, struct pc_range range)
{
    return find_next_vma(vma, range);
}

const struct pc_vma *pc_vma_find_at(uintptr_t address)
{
    return find_first_vma(address, address + 1);
}

bool pc_vma_covers_range(struct pc_range range, unsigned required_flags)
{
    for (const struct pc_vma *vma; range.start < range.end; range.start = vma->node.end)
        if (!(vma = pc_vma_find_at(range.start)) || (required_flags & ~vma->flags))
            return false;
    return true;
}

unsigned pc_vma_get_flags(uintptr_t address)
{
    const struct pc_vma *vma = pc_vma_find_at(address);

    return vma ? vma->flags : 0;
}

void pc_vma_erase(struct pc_range range)
{
    assert(range.start < range.end && pc_lock_is_owner(PC_PROCESS_LOCK));
    for (struct pc_vma *vma = find_first_vma(range.start, range.end), *next; vma; vma = next) {
        uintptr_t vma_start = vma->node.start, vma_end = vma->node.end;

        next = find_next_vma(vma, range);
        if (vma_start < range.start) {
            pc_tree_resize(&map.tree, &vma->node, vma_start, range.start);
            if (vma_end > range.end)
                insert_vma(range.end, vma_end, vma->flags);
        } else if (vma_end > range.end) {
            pc_tree_resize(&map.tree, &vma->node, range.end, vma_end);
        } else {
            remove_vma(vma);
        }
    }
    assert(sampled_map_is_valid());
}

/* Sets the flags of a range that has no entry, and merges it with neighbors that have the same. */
static void fill_gap(struct pc_range gap, unsigned flags)
{
    struct pc_vma *below = gap.start ? find_first_vma(gap.start - 1, gap.start) : nullptr,
                  *above = find_first_vma(gap.end, gap.end + 1);
    bool merges_above = above && above->flags == flags;

    if (below && below->flags == flags) {
        if (merges_above) {
            gap.end = above->node.end;
            remove_vma(above);
        }
        pc_tree_resize(&map.tree, &below->node, below->node.start, gap.end);
    } else if (merges_above) {
        pc_tree_resize(&map.tree, &above->node, gap.start, above->node.end);
    } else {
        insert_vma(gap.start, gap.end, flags);
    }
}

void pc_vma_update(struct pc_range range, unsigned clear_flags, unsigned set_flags)
{
    assert(pc_lock_is_owner(PC_PROCESS_LOCK));
    while (range.start < range.end) {
        /* `part` is the longest prefix of `range` with uniform flags: in one entry, or in a gap. */
        const struct pc_vma *vma = find_first_vma(range.start, range.end);
        struct pc_range part = {range.start, vma ? vma->node.start : range.end};
        unsigned old_flags = vma && vma->node.start <= range.start ? vma->flags : 0,
                 new_flags = (old_flags & ~clear_flags) | set_flags;

        if (old_flags)
            part = pc_vma_intersect(vma, range);
        if (old_flags && new_flags != old_flags)
            pc_vma_erase(part);
        if (new_flags && new_flags != old_flags)
            fill_gap(part, new_flags);
        range.start = part.end;
    }
    assert(sampled_map_is_valid());
}

void pc_vma_update_matching(struct pc_range range, unsigned required_flag, unsigned clear_flags,
                            unsigned set_flags)
{
    for (const struct pc_vma *vma;
         range.start < range.end && (vma = pc_vma_find(range, required_flag));) {
        struct pc_range part = pc_vma_intersect(vma, range);

        pc_vma_update(part, clear_flags, set_flags);
        range.start = part.end;
    }
}

size_t pc_vma_count_watched(void)
{
    return map.watched_count;
}

bool pc_vma_map_is_complete(void)
{
    return map.is_complete;
}
