#include "monitor/file/shadow.h"

#include "monitor/file/pagemap.h"
#include "monitor/lock.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <sys/mman.h>

/* Each shadow is a mapping. This is an eighth of the default vm.max_map_count. */
static constexpr size_t MAX_SHADOW_COUNT = 8192;

static size_t shadow_count;

static long get_length(struct pc_range range)
{
    return (long)(range.end - range.start);
}

static uintptr_t get_shadow_address(const struct pc_shadow *shadow, uintptr_t address)
{
    return shadow->address + (address - shadow->range.start);
}

/* Returns the address of a new mapping of the pages of `range`, or a negative errno. */
static long duplicate_range(struct pc_range range) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_monitor_acquire_lock();
    long address =
        PC_RAW_SYSCALL(SYS_mremap, (long)range.start, 0, get_length(range), MREMAP_MAYMOVE);

    /* The copy inherits the watch, with which its munmap would look like the application's. */
    if (!pc_is_syscall_error(address) && pc_watch_backend &&
        (pc_active_backends & pc_watch_backend->mask) &&
        (pc_has_untracked_watches || (pc_vma_get_flags(range.start) & PC_VMA_WATCHED)))
        pc_watch_disable(
            (struct pc_range){(uintptr_t)address, (uintptr_t)(address + get_length(range))});
    pc_monitor_release_lock();
    return address;
}

/* The application may have closed `fd` and reused its number, so the result is verified. */
static long map_file_range(const struct pc_mapping *mapping, struct pc_range range, int fd)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    long address =
        PC_RAW_SYSCALL(SYS_mmap, 0, get_length(range), PROT_READ, MAP_SHARED | MAP_NORESERVE, fd,
                       (long)(range.start - mapping->origin));
    struct pc_mapping copy;

    if (pc_is_syscall_error(address))
        return address;
    pc_monitor_acquire_lock();
    bool is_same_file = pc_maps_find((uintptr_t)address, &copy) == 0 &&
                        copy.device == mapping->device && copy.inode == mapping->inode;
    pc_monitor_release_lock();
    if (is_same_file)
        return address;
    PC_RAW_SYSCALL(SYS_munmap, address, get_length(range));
    return -EBADF;
}

/* An inaccessible mapping cannot be populated again, not even by mlockall(). */
static long populate_and_protect(long address, long length)
{
    PC_RAW_SYSCALL(SYS_munlock, address, length);
    PC_RAW_SYSCALL(SYS_madvise, address, length, MADV_DONTFORK);
    PC_RAW_SYSCALL(SYS_madvise, address, length, MADV_DONTDUMP);
    long ret = PC_RAW_SYSCALL(SYS_madvise, address, length, MADV_POPULATE_READ);

    /* EINVAL may only mean that this part of the mapping is inaccessible now. */
    return ret < 0 ? -EFAULT : PC_RAW_SYSCALL(SYS_mprotect, address, length, PROT_NONE);
}

int pc_shadow_create(const struct pc_mapping *mapping, struct pc_range range, int fd,
                     struct pc_shadow *out)
{
    if (PC_LOAD_RELAXED(shadow_count) >= MAX_SHADOW_COUNT)
        return -ENOSPC;
    /* A fault in the shadow would fill a hole without notifying the application's userfaultfd. */
    if (PC_RAW_SYSCALL(SYS_madvise, (long)range.start, get_length(range), MADV_POPULATE_READ) < 0)
        return -EFAULT;
    long address = fd < 0 ? duplicate_range(range) : map_file_range(mapping, range, fd);

    if (pc_is_syscall_error(address))
        return address == -EINVAL || address == -EACCES ? -EOPNOTSUPP : (int)address;
    long ret = populate_and_protect(address, get_length(range));
    if (ret < 0) {
        PC_RAW_SYSCALL(SYS_munmap, address, get_length(range));
        return (int)ret;
    }
    __atomic_fetch_add(&shadow_count, 1, __ATOMIC_RELAXED);
    *out = (struct pc_shadow){range, (uintptr_t)address};
    return 0;
}

void pc_shadow_destroy(const struct pc_shadow *shadow)
{
    PC_RAW_SYSCALL(SYS_munmap, (long)shadow->address, get_length(shadow->range));
    __atomic_fetch_sub(&shadow_count, 1, __ATOMIC_RELAXED);
}

void pc_shadow_drop_range(const struct pc_shadow *shadow, struct pc_range range)
{
    /* The addresses stay reserved, because a hit may be checking them. */
    PC_RAW_SYSCALL(SYS_mmap, (long)get_shadow_address(shadow, range.start), get_length(range),
                   PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
}

int pc_shadow_find_hole(const struct pc_shadow *shadow, int pagemap_fd, struct pc_range range,
                        struct pc_range *hole)
{
    uintptr_t distance = shadow->address - shadow->range.start;
    int ret = pc_pagemap_find_absent(
        pagemap_fd, (struct pc_range){range.start + distance, range.end + distance}, hole);

    if (ret > 0)
        *hole = (struct pc_range){hole->start - distance, hole->end - distance};
    return ret;
}

int pc_shadow_check_range(const struct pc_shadow *shadow, struct pc_range range)
{
    struct pc_range hole;
    int ret = pc_shadow_find_hole(shadow, pc_pagemap_get_descriptor(), range, &hole);

    if (ret < 0)
        ret = pc_shadow_find_hole(shadow, pc_pagemap_reopen(), range, &hole);
    return ret < 0 ? -EAGAIN : ret > 0 ? -ESTALE : 0;
}

/* Returns 1 if a shadow detects the replacement of the shared `page`, 0 if not, or -EAGAIN. */
static int test_detection(volatile char *page) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    struct pc_range range = {(uintptr_t)page, (uintptr_t)page + pc_page_size};
    struct pc_shadow shadow;
    int ret = pc_shadow_create(nullptr, range, -1, &shadow);

    if (ret < 0)
        return ret == -EOPNOTSUPP || ret == -EFAULT ? 0 : -EAGAIN;
    int before = pc_shadow_check_range(&shadow, range);
    PC_RAW_SYSCALL(SYS_munlock, (long)page, (long)pc_page_size);
    PC_RAW_SYSCALL(SYS_madvise, (long)page, (long)pc_page_size, MADV_REMOVE);
    *page = 1;
    int after = pc_shadow_check_range(&shadow, range);
    pc_shadow_destroy(&shadow);
    return before == -EAGAIN || after == -EAGAIN ? -EAGAIN : before == 0 && after == -ESTALE;
}

bool pc_shadow_is_supported(void)
{
    static int result = -EAGAIN;

    if (PC_LOAD_RELAXED(result) == -EAGAIN) {
        long page = PC_RAW_SYSCALL(SYS_mmap, 0, (long)pc_page_size, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS, -1);

        if (pc_is_syscall_error(page))
            return false;
        PC_STORE_RELAXED(result, test_detection((volatile char *)page));
        PC_RAW_SYSCALL(SYS_munmap, page, (long)pc_page_size);
    }
    return PC_LOAD_RELAXED(result) == 1;
}

void pc_shadow_reset_after_fork(void)
{
    PC_STORE_RELAXED(shadow_count, 0);
}
