#include "monitor/hooks/syscall_handlers.h"

#include "monitor/changes.h"
#include "monitor/code_scan/code_scan.h"
#include "monitor/descriptor.h"
#include "monitor/doorbell.h"
#include "monitor/hooks/install.h"
#include "monitor/hooks/split_remap.h"
#include "monitor/known_mappings.h"
#include "monitor/lock.h"
#include "monitor/proc_maps.h"
#include "monitor/sanitizer.h"
#include "monitor/vma_map.h"
#include "util/page_alloc.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <linux/mman.h>
#include <sys/shm.h>
#include <sys/uio.h>

/* MADV_GUARD_REMOVE (Linux 6.13), which older headers lack. */
static constexpr int ADVICE_GUARD_REMOVE = 103;

/* No architecture has user addresses this high. */
static constexpr uint64_t ADDRESS_LIMIT = UINT64_C(1) << 56;

/* Returns the page-aligned end of a call's range, or its start if the kernel will reject it. */
static uintptr_t get_range_end(long address, long length)
{
    uint64_t start = (uintptr_t)address, size = (size_t)length;

    if ((start & (pc_page_size - 1)) || start >= ADDRESS_LIMIT || size > ADDRESS_LIMIT - start)
        return start;
    return pc_align_page_up(start + size);
}

/*
 * Returns the end of the mapping that starts at `start`, if it is a hugetlb, file, shared or device
 * mapping, whose length the kernel may have rounded up. Otherwise returns `default_end`.
 */
static uintptr_t query_mapping_end(uintptr_t start, uintptr_t default_end)
{
    struct pc_mapping mapping;

    if (!pc_monitor_acquire_lock_in_hook())
        return default_end;
    bool is_found = pc_maps_find(start, &mapping) == 0 && mapping.range.start == start &&
                    mapping.kind != PC_MAPPING_ANONYMOUS && mapping.kind != PC_MAPPING_STACK;
    pc_monitor_release_lock();
    return is_found ? mapping.range.end : default_end;
}

static bool is_huge_page_aligned(uintptr_t address)
{
    return address % PC_HUGE_PAGE_SIZE == 0;
}

/* Returns the end of a new mapping, allowing for the kernel's rounding to huge pages. */
static uintptr_t get_new_mapping_end(uintptr_t start, uintptr_t end)
{
    uintptr_t actual_end = is_huge_page_aligned(start) ? query_mapping_end(start, end) : end;

    return MAX(end, actual_end);
}

/* Returns an upper bound for `end` after the kernel has rounded it up to a huge page. */
static uintptr_t extend_to_hugetlb_end(uintptr_t start, uintptr_t end)
{
    if (start == end || !is_huge_page_aligned(start) || !pc_monitor_acquire_lock_in_hook())
        return end;
    const struct pc_vma *vma = pc_vma_find_at(end - 1);
    if (vma && (vma->flags & PC_VMA_HUGETLB))
        end = vma->node.end;
    pc_monitor_release_lock();
    return end;
}

static void end_unmap(const struct pc_change *change, bool is_still_mapped)
{
    pc_change_end(change, is_still_mapped ? change->range.end : change->range.start);
}

/*
 * New memory that is populated at once merges only with a neighbor that is unwatched during the
 * call. If [start, end) will be such memory, this unwatches one page on each side of it.
 */
static void begin_mapping(struct pc_change neighbors[2], uintptr_t start, uintptr_t end,
                          bool is_populated)
{
    uintptr_t size = start < end && start && (is_populated || pc_eager_expects_populated_memory())
                         ? pc_page_size
                         : 0;

    pc_change_begin(&neighbors[0], PC_CHANGE_SUSPEND_WATCH, start - size, start);
    pc_change_begin(&neighbors[1], PC_CHANGE_SUSPEND_WATCH, end, end + size);
}

/* Reports the new mapping [start, end), and watches its neighbors again. */
static void end_mapping(const struct pc_change neighbors[2], uintptr_t start, uintptr_t end,
                        unsigned map_flags)
{
    pc_change_report_mapping(
        start, end,
        map_flags | (neighbors[0].was_watched || neighbors[1].was_watched ? PC_MAP_MERGED : 0));
    pc_change_end(&neighbors[0], neighbors[0].range.end);
    pc_change_end(&neighbors[1], neighbors[1].range.end);
}

/* munmap(address, length) */
static long on_munmap(const long *arguments)
{
    struct pc_change change;

    pc_change_begin(&change, PC_CHANGE_UNMAP, (uintptr_t)arguments[0],
                    get_range_end(arguments[0], arguments[1]));
    long result = pc_invoke_syscall(SYS_munmap, arguments);
    end_unmap(&change, result < 0);
    return result;
}

/* Returns the enum pc_map_flags bits for the kind of memory that an mmap has created. */
static unsigned get_kind_flags(long protection, long flags, int fd)
{
    bool is_shared = (flags & MAP_TYPE) == MAP_SHARED || (flags & MAP_TYPE) == MAP_SHARED_VALIDATE;

    if ((flags & (MAP_TYPE | MAP_ANONYMOUS | MAP_HUGETLB)) == (MAP_PRIVATE | MAP_ANONYMOUS))
        return protection & PROT_WRITE ? PC_MAP_ANONYMOUS : PC_MAP_RESERVED;
    if (flags & MAP_ANONYMOUS)
        return is_shared ? PC_MAP_SHARED : 0;
    if (pc_maps_has_fast_query())
        return 0;
    enum pc_mapping_kind kind = pc_maps_predict_kind(fd, is_shared);

    return kind == PC_MAPPING_SHARED ? PC_MAP_SHARED : kind == PC_MAPPING_FILE ? PC_MAP_FILE : 0;
}

/* Records the file of `range`, which an mmap with these `arguments` has just mapped. */
static void record_file_mapping(struct pc_range range, bool is_shared, const long *arguments)
{
    struct pc_descriptor file = pc_descriptor_identify((int)arguments[4]);

    if (!file.inode || !pc_monitor_acquire_lock_in_hook())
        return;
    pc_known_mappings_add(
        &(struct pc_mapping){.range = range,
                             .device = file.device,
                             .inode = file.inode,
                             .origin = range.start - (uintptr_t)arguments[5],
                             .kind = is_shared ? PC_MAPPING_SHARED : PC_MAPPING_FILE,
                             .is_writable = arguments[2] & PROT_WRITE});
    pc_monitor_release_lock();
}

/* mmap(address, length, protection, flags, fd, offset) */
static long on_mmap(const long *arguments)
{
    long flags = arguments[3];
    unsigned map_flags = get_kind_flags(arguments[2], flags, (int)arguments[4]);
    bool replaces_mapping = (flags & MAP_FIXED) && !(flags & MAP_FIXED_NOREPLACE),
         is_anonymous = map_flags & (PC_MAP_ANONYMOUS | PC_MAP_RESERVED),
         is_populated = flags & (MAP_POPULATE | MAP_LOCKED);
    uintptr_t start = (uintptr_t)arguments[0], end = get_range_end(arguments[0], arguments[1]);
    struct pc_change change, neighbors[2];

    begin_mapping(
        neighbors, start,
        map_flags == PC_MAP_ANONYMOUS && (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) ? end : start,
        is_populated);
    pc_change_begin(&change, PC_CHANGE_UNMAP, start, replaces_mapping ? end : start);
    long result = pc_invoke_syscall(SYS_mmap, arguments);
    end_unmap(&change, pc_is_syscall_error(result));

    start = (uintptr_t)result;
    end = pc_is_syscall_error(result) ? start : get_range_end(result, arguments[1]);
    if (start < end && ((replaces_mapping && !is_anonymous) || (flags & MAP_HUGETLB)))
        end = get_new_mapping_end(start, end);
    end_mapping(neighbors, start, end,
                map_flags | (result == arguments[0] ? PC_MAP_FIXED : 0) |
                    (is_populated ? PC_MAP_POPULATED : 0));
    if (!(flags & MAP_ANONYMOUS) && start < end && (map_flags & (PC_MAP_SHARED | PC_MAP_FILE)))
        record_file_mapping((struct pc_range){start, end}, map_flags & PC_MAP_SHARED, arguments);
    if ((flags & MAP_ANONYMOUS) && (map_flags & PC_MAP_SHARED) &&
        pc_monitor_acquire_lock_in_hook()) {
        pc_vma_update_matching((struct pc_range){start, end}, PC_VMA_HOOKED, 0, PC_VMA_MAPPED_HERE);
        pc_monitor_release_lock();
    }
    /* A GPU's runtime maps the device before it runs a kernel. */
    if (!(flags & MAP_ANONYMOUS) && start < end)
        pc_change_report_file((int)arguments[4]);
    return result;
}

/* mremap(old_address, old_length, new_length, flags, new_address) */
static long on_mremap(const long *arguments)
{
    uintptr_t start = (uintptr_t)arguments[0], end = get_range_end(arguments[0], arguments[1]);
    struct pc_change source, hugetlb_tail, target;
    long flags = arguments[3];

    pc_change_begin(&hugetlb_tail, PC_CHANGE_DROP_PAGES, end, extend_to_hugetlb_end(start, end));
    pc_change_begin(&source, PC_CHANGE_UNMAP, start, end);
    pc_change_begin(&target, PC_CHANGE_UNMAP, (uintptr_t)arguments[4],
                    get_range_end(arguments[4], flags & MREMAP_FIXED ? arguments[2] : 0));
    long result = pc_invoke_mremap(arguments, source.range, target.range);
    bool has_failed = pc_is_syscall_error(result), is_in_place = result == arguments[0];
    uintptr_t new_end = has_failed ? 0 : get_range_end(result, arguments[2]);

    end_unmap(&target, has_failed);
    pc_change_abandon_large_watch(&source);
    unsigned map_flags =
        source.vma_flags & PC_VMA_ANONYMOUS ? PC_MAP_ANONYMOUS | PC_MAP_POPULATED : 0;
    if (is_in_place)
        pc_change_end(&source, MIN(end, new_end));
    else
        end_unmap(&source, has_failed || (flags & MREMAP_DONTUNMAP));
    pc_change_end(&hugetlb_tail, hugetlb_tail.range.end);

    if (is_in_place)
        pc_change_report_mapping(end, new_end,
                                 source.was_watched && (source.vma_flags & PC_VMA_PRIVATE)
                                     ? PC_MAP_ANONYMOUS | PC_MAP_FIXED | PC_MAP_MERGED
                                     : map_flags);
    else if (!has_failed)
        pc_change_report_mapping(
            (uintptr_t)result,
            flags & MREMAP_FIXED ? get_new_mapping_end((uintptr_t)result, new_end) : new_end,
            map_flags);
    return result;
}

/* remap_file_pages(address, length, protection, first_page, flags), which rounds down. */
static long on_remap_file_pages(const long *arguments)
{
    uintptr_t start = pc_align_page_down((uintptr_t)arguments[0]),
              end = get_range_end((long)start, (long)pc_align_page_down((uintptr_t)arguments[1]));
    struct pc_change change;

    pc_change_begin(&change, PC_CHANGE_UNMAP, start, end);
    long result = pc_invoke_syscall(SYS_remap_file_pages, arguments);
    end_unmap(&change, result < 0);
    if (result == 0)
        pc_change_report_mapping(start, end, PC_MAP_SHARED);
    return result;
}

/* Unknown advice is assumed to drop pages. So is MADV_COLLAPSE, which fails on watched memory. */
static bool advice_keeps_pages(long advice)
{
    switch ((int)advice) {
    case MADV_NORMAL ... MADV_WILLNEED:
    case MADV_DONTFORK ... MADV_POPULATE_WRITE:
    case ADVICE_GUARD_REMOVE:
        return true;
    default:
        return false;
    }
}

/* Makes a system call that discards the pages of [address, address + length). */
static long drop_pages(long number, const long *arguments, long address, long length)
{
    struct pc_change change;

    pc_change_begin(&change, PC_CHANGE_DROP_PAGES, (uintptr_t)address,
                    extend_to_hugetlb_end((uintptr_t)address, get_range_end(address, length)));
    long result = pc_invoke_syscall(number, arguments);
    pc_change_end(&change, change.range.end);
    return result;
}

/* madvise(address, length, advice) */
static long on_madvise(const long *arguments)
{
    if (advice_keeps_pages(arguments[2]))
        return pc_invoke_syscall(SYS_madvise, arguments);
    return drop_pages(SYS_madvise, arguments, arguments[0], arguments[1]);
}

/*
 * process_madvise(pidfd, ranges, range_count, advice, flags). Makes one call for each range, and
 * stops at the first error as the kernel does.
 */
static long on_process_madvise(const long *arguments)
{
    const struct iovec *ranges = (const struct iovec *)arguments[1];
    long byte_count = 0;

    /* The kernel copies `ranges` before it checks `pidfd`, so -EBADF proves that it is readable. */
    if (advice_keeps_pages(arguments[3]) || arguments[2] == 0 ||
        PC_RAW_SYSCALL(SYS_process_madvise, -1, arguments[1], arguments[2], arguments[3],
                       arguments[4]) != -EBADF)
        return pc_invoke_syscall(SYS_process_madvise, arguments);
    for (unsigned i = 0; i < (unsigned)arguments[2]; i++) {
        long result = drop_pages(
            SYS_process_madvise,
            (const long[6]){arguments[0], (long)&ranges[i], 1, arguments[3], arguments[4]},
            (long)ranges[i].iov_base, (long)ranges[i].iov_len);

        if (result < 0)
            return byte_count ? byte_count : result;
        byte_count += result;
    }
    return byte_count;
}

static long invoke_brk(long address)
{
    return PC_RAW_SYSCALL(SYS_brk, address);
}

/*
 * Calls `set_break(argument)`, and reports how it changes the heap. `argument` is the requested
 * program break, or its increment if `is_relative`. An argument of 0 only queries the break.
 */
static long change_break(long argument, long (*set_break)(long), bool is_relative)
{
    if (!argument || !(pc_monitor_get_status() & PC_STATUS_READY))
        return set_break(argument);
    uintptr_t old_break = (uintptr_t)invoke_brk(0), old_end = pc_align_page_up(old_break),
              requested_end = pc_align_page_up((is_relative ? old_break : 0) + (uintptr_t)argument);
    struct pc_change shrink, neighbors[2];

    begin_mapping(neighbors, old_end, requested_end, false);
    pc_change_begin(&shrink, PC_CHANGE_UNMAP, requested_end, old_end);
    long result = set_break(argument);
    /* The system call returns the new break, but a foreign function does not. */
    uintptr_t new_end =
        pc_align_page_up((uintptr_t)(set_break == invoke_brk ? result : invoke_brk(0)));

    end_unmap(&shrink, new_end != requested_end);
    end_mapping(neighbors, old_end, new_end, PC_MAP_ANONYMOUS | PC_MAP_FIXED);
    return result;
}

/* brk(address) */
static long on_brk(const long *arguments)
{
    return change_break(arguments[0], invoke_brk, false);
}

long pc_hook_brk(long address, long (*foreign_function)(long))
{
    return change_break(address, foreign_function, false);
}

long pc_hook_sbrk(long increment, long (*foreign_function)(long))
{
    return change_break(increment, foreign_function, true);
}

/* shmat(id, address, flags) */
static long on_shmat(const long *arguments)
{
    uintptr_t start = (uintptr_t)arguments[1] & ~((uintptr_t)SHMLBA - 1);
    struct shmid_ds segment = {};
    struct pc_change change;

    PC_RAW_SYSCALL(SYS_shmctl, arguments[0], IPC_STAT, (long)&segment);
    pc_change_begin(&change, PC_CHANGE_UNMAP, start,
                    get_range_end((long)start, start && (arguments[2] & SHM_REMAP)
                                                   ? (long)segment.shm_segsz
                                                   : 0));
    long result = pc_invoke_syscall(SYS_shmat, arguments);
    end_unmap(&change, pc_is_syscall_error(result));
    if (pc_is_syscall_error(result))
        return result;

    /* The size is 0 if IPC_STAT has failed. */
    start = (uintptr_t)result;
    pc_change_report_mapping(
        start,
        segment.shm_segsz
            ? get_new_mapping_end(start, get_range_end(result, (long)segment.shm_segsz))
            : query_mapping_end(start, start),
        0);
    return result;
}

/* `context` is the result, whose `origin` selects the segment. */
static bool extend_segment(const struct pc_mapping *mapping, void *context)
{
    struct pc_mapping *result = context;
    struct shmid_ds segment = {};

    if (!mapping->is_system_v || mapping->origin != result->origin)
        return true;
    result->range.end = mapping->range.end;
    /* The inode number of a segment is its identifier. */
    return PC_RAW_SYSCALL(SYS_shmctl, (long)mapping->inode, IPC_STAT, (long)&segment) < 0 ||
           mapping->range.end - result->origin < segment.shm_segsz;
}

/* Returns the end of the last mapping of the segment that was attached at `origin`, or 0. */
static uintptr_t find_segment_end(uintptr_t origin)
{
    struct pc_mapping result = {.origin = origin};
    struct pc_mapping first;
    bool is_whole = false;

    /* The list of all mappings is slow to read, and needed only for a segment that is in parts. */
    if (pc_monitor_acquire_lock_in_hook()) {
        is_whole = pc_maps_find(origin, &first) == 0 && !extend_segment(&first, &result);
        pc_monitor_release_lock();
    }
    if (!is_whole)
        pc_maps_for_each(extend_segment, &result);
    return result.range.end;
}

/*
 * shmdt(address). It detaches each part of the segment that mprotect or munmap has left, so it
 * covers the segment's full size. Other mappings may lie between such parts.
 */
static long on_shmdt(const long *arguments)
{
    uintptr_t start = (uintptr_t)arguments[0], first_end = query_mapping_end(start, start);
    struct pc_change first_part, rest;

    pc_change_begin(&rest, PC_CHANGE_DROP_PAGES, first_end, find_segment_end(start));
    pc_change_begin(&first_part, PC_CHANGE_UNMAP, start, first_end);
    long result = pc_invoke_syscall(SYS_shmdt, arguments);
    end_unmap(&first_part, result < 0);
    pc_change_end(&rest, rest.range.end);
    return result;
}

/*
 * mprotect(address, length, protection). It replaces no page, but other libraries call it before
 * and after they patch libc, and allocators grow their heaps with it.
 */
static long on_mprotect(const long *arguments)
{
    uintptr_t start = (uintptr_t)arguments[0], end = get_range_end(arguments[0], arguments[1]);
    long result = pc_invoke_syscall(SYS_mprotect, arguments);
    bool is_writable = arguments[2] & PROT_WRITE;

    if (result < 0 || start == end)
        return result;
    if (pc_libc_overlaps_range(start, end))
        pc_hooks_handle_foreign_patch(!is_writable);
    else
        pc_change_report_protection((struct pc_range){start, end}, (int)arguments[2]);
    return result;
}

/* userfaultfd(flags) */
static long on_userfaultfd(const long *arguments)
{
    long fd = pc_invoke_syscall(SYS_userfaultfd, arguments);

    if (fd >= 0)
        pc_change_report_file((int)fd);
    return fd;
}

static long (*const handlers[PC_SYSCALL_COUNT])(const long *arguments) = {
    [SYS_munmap] = on_munmap,
    [SYS_mmap] = on_mmap,
    [SYS_mremap] = on_mremap,
    [SYS_remap_file_pages] = on_remap_file_pages,
    [SYS_madvise] = on_madvise,
    [SYS_process_madvise] = on_process_madvise,
    [SYS_brk] = on_brk,
    [SYS_shmat] = on_shmat,
    [SYS_shmdt] = on_shmdt,
    [SYS_mprotect] = on_mprotect,
    [SYS_userfaultfd] = on_userfaultfd,
};

uint64_t pc_hooked_syscalls[PC_SYSCALL_COUNT / 64];

void pc_hook_init_syscall_bitmap(void)
{
    /* Two calls have no handler, and are hooked only for the code scan. */
    for (int number = 0; number < PC_SYSCALL_COUNT; number++)
        pc_hooked_syscalls[number / 64] |=
            (uint64_t)(handlers[number] || number == SYS_pkey_mprotect ||
                       number == SYS_io_uring_setup)
            << number % 64;
}

/* Ends the promises and claims that rely on each memory call passing the hooks. */
static void handle_new_bypass(void)
{
    static unsigned handled_bypasses;
    unsigned bypasses = pc_code_scan_get_bypasses();

    if (bypasses == PC_LOAD_RELAXED(handled_bypasses))
        return;
    pc_doorbell_ring_all();
    if ((bypasses & ~PC_BYPASS_IO_URING) && (pc_monitor_get_status() & PC_STATUS_READY) &&
        pc_monitor_acquire_lock_in_hook()) {
        for (struct pc_range rest = {0, UINTPTR_MAX}; rest.start < rest.end;) {
            const struct pc_vma *watched = pc_vma_find(rest, PC_VMA_WATCHED);
            struct pc_range unwatched = {rest.start, watched ? watched->node.start : rest.end};

            rest.start = watched ? watched->node.end : rest.end;
            pc_vma_update_matching(unwatched, PC_VMA_PROMISED, PC_VMA_PROMISED, 0);
        }
        pc_monitor_release_lock();
    }
    PC_STORE_RELAXED(handled_bypasses, bypasses);
}

static bool removes_shared_pages(long number, const long *arguments)
{
    return (number == SYS_madvise && (int)arguments[2] == MADV_REMOVE) ||
           (number == SYS_process_madvise && (int)arguments[3] == MADV_REMOVE);
}

[[gnu::no_sanitize_thread]] long pc_hook_syscall(long number, const long arguments[6])
{
    if (!pc_sanitizer_allows_hooks())
        return pc_invoke_syscall(number, arguments);
    if (pc_libc_intercept_test_call(number, arguments))
        return -EINVAL;
    /* A forked child that has not used a cache will discard all of its regions when it does. */
    long result = (pc_monitor_get_status() & PC_STATUS_READY) && handlers[number]
                      ? handlers[number](arguments)
                      : pc_invoke_syscall(number, arguments);

    if (removes_shared_pages(number, arguments))
        pc_doorbell_ring_all();
    if (!pc_code_scan_check_syscall(number, arguments, result))
        return result;
    if (pc_monitor_get_status() & PC_STATUS_READY)
        pc_change_report_bypass(pc_code_scan_describe_bypass());
    handle_new_bypass();
    return result;
}
