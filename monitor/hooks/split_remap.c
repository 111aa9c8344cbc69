#include "monitor/hooks/split_remap.h"

#include "monitor/lock.h"
#include "monitor/watch.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <linux/mman.h>
#include <string.h>
#include <sys/param.h>

static size_t get_length(struct pc_range range)
{
    return range.end - range.start;
}

/* Returns whether `range` starts in an anonymous mapping that does not contain all of it. */
static bool is_split(struct pc_range range)
{
    struct pc_mapping mapping;

    if (!PC_LOAD_RELAXED(pc_has_enabled_watches) || !pc_monitor_acquire_lock_in_hook())
        return false;
    bool is_found = pc_maps_find_quickly(range.start, true, &mapping) == 0;
    pc_monitor_release_lock();
    return is_found && mapping.kind == PC_MAPPING_ANONYMOUS && mapping.range.end < range.end;
}

/* Returns the end of the part of `range` in its first mapping if that is writable and anonymous. */
static uintptr_t find_part_end(struct pc_range range)
{
    struct pc_mapping mapping;

    if (!pc_monitor_acquire_lock_in_hook())
        return 0;
    bool is_found = pc_maps_find(range.start, &mapping) == 0 &&
                    mapping.kind == PC_MAPPING_ANONYMOUS && mapping.is_writable;
    pc_monitor_release_lock();
    return is_found ? MIN(mapping.range.end, range.end) : 0;
}

/* Returns the last part of `range`. Its `end` is 0 unless find_part_end() accepts all parts. */
static struct pc_range find_last_part(struct pc_range range)
{
    uintptr_t end;

    while ((end = find_part_end(range)) && end < range.end)
        range.start = end;
    return (struct pc_range){range.start, end};
}

static long remap_part(struct pc_range part, size_t new_length, long flags, uintptr_t target)
{
    return PC_RAW_SYSCALL(SYS_mremap, (long)part.start, (long)get_length(part), (long)new_length,
                          flags, (long)target);
}

/* Moves `source` to the writable memory at `target`, and copies what the kernel refuses to move. */
static void move_parts(struct pc_range source, uintptr_t target, long flags)
{
    while (source.start < source.end) {
        uintptr_t end = find_part_end(source);
        struct pc_range part = {source.start, end ? end : source.end};

        if (!end || pc_is_syscall_error(remap_part(part, get_length(part), flags, target))) {
            /* The kernel may have unmapped the target before it failed. */
            PC_RAW_SYSCALL(SYS_mmap, (long)target, (long)get_length(part), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1);
            memcpy((void *)target, (const void *)part.start, get_length(part));
            PC_RAW_SYSCALL(flags & MREMAP_DONTUNMAP ? SYS_madvise : SYS_munmap, (long)part.start,
                           (long)get_length(part), MADV_DONTNEED);
        }
        source.start = part.end;
        target += get_length(part);
    }
}

/*
 * Remaps `source`, which ends with `last_part`, to `new_length` bytes, and does not shrink it. The
 * last part goes first, because its growth is the step that a limit can refuse.
 */
static long remap_parts(struct pc_range source, struct pc_range last_part, size_t new_length,
                        const long arguments[6])
{
    size_t offset = last_part.start - source.start;
    long flags = arguments[3], ret;

    if (!(flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))) {
        ret = remap_part(last_part, new_length - offset, 0, 0);
        if (!pc_is_syscall_error(ret))
            return (long)source.start;
        if (!(flags & MREMAP_MAYMOVE))
            return ret;
    }
    long target = PC_RAW_SYSCALL(
        SYS_mmap, flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? arguments[4] : 0, (long)new_length,
        PROT_READ | PROT_WRITE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (flags & MREMAP_FIXED ? MAP_FIXED : 0), -1);
    if (pc_is_syscall_error(target))
        return target;
    flags |= MREMAP_FIXED;
    ret = remap_part(last_part, new_length - offset, flags, (uintptr_t)target + offset);
    if (pc_is_syscall_error(ret)) {
        PC_RAW_SYSCALL(SYS_munmap, target, (long)new_length);
        return ret;
    }
    move_parts((struct pc_range){source.start, last_part.start}, (uintptr_t)target, flags);
    return target;
}

/* Returns whether the kernel accepts the arguments of a call with MREMAP_FIXED. */
static bool is_valid_fixed_move(struct pc_range source, struct pc_range target, long flags)
{
    return target.start < target.end &&
           (source.end <= target.start || target.end <= source.start) &&
           (flags == (MREMAP_MAYMOVE | MREMAP_FIXED) ||
            (flags == (MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP) &&
             get_length(source) == get_length(target)));
}

long pc_invoke_mremap(const long arguments[6], struct pc_range source, struct pc_range target)
{
    /* A fixed move is examined first, because the kernel may unmap its target before it fails. */
    bool is_fixed = is_valid_fixed_move(source, target, arguments[3]);

    if (!is_fixed) {
        long ret = pc_invoke_syscall(SYS_mremap, arguments);

        if (ret != -EFAULT || (arguments[3] & MREMAP_FIXED))
            return ret;
    }
    size_t new_length = pc_align_page_up((size_t)arguments[2]);
    struct pc_range moved = {source.start, source.start + MIN(get_length(source), new_length)},
                    last_part = is_split(moved) ? find_last_part(moved) : (struct pc_range){};

    if (!last_part.end)
        return is_fixed ? pc_invoke_syscall(SYS_mremap, arguments) : -EFAULT;
    long result = remap_parts(moved, last_part, new_length, arguments);
    if (!pc_is_syscall_error(result) && moved.end < source.end)
        PC_RAW_SYSCALL(SYS_munmap, (long)moved.end, (long)(source.end - moved.end));
    return result;
}
