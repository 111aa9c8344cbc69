#include "monitor/file/pagemap.h"

#include "monitor/descriptor.h"
#include "monitor/lock.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/param.h>

/* The PAGEMAP_SCAN ioctl of Linux 6.7, which older headers lack. */
struct scan_request {
    uint64_t size, flags, start, end, walk_end, runs, run_count, max_pages;
    uint64_t inverted_categories, required_categories, any_categories, returned_categories;
};

struct scan_run {
    uint64_t start, end, categories;
};

static constexpr unsigned SCAN_REQUEST = _IOWR('f', 16, struct scan_request);
static constexpr uint64_t CATEGORY_PRESENT = 8;

static constexpr size_t ENTRIES_PER_READ = 512;

/* Written with the process lock held. */
static struct pc_descriptor shared_descriptor = {.fd = -1};

/* Set if the kernel refuses the ioctl on a descriptor that is known to be a pagemap. */
static bool lacks_scan;

static long scan_for_absent(int fd, struct pc_range range, struct scan_run *run)
{
    struct scan_request request = {.size = sizeof(request),
                                   .start = range.start,
                                   .end = range.end,
                                   .runs = (uintptr_t)run,
                                   .run_count = 1,
                                   .inverted_categories = CATEGORY_PRESENT,
                                   .required_categories = CATEGORY_PRESENT,
                                   .returned_categories = CATEGORY_PRESENT};

    return PC_RAW_SYSCALL(SYS_ioctl, fd, SCAN_REQUEST, (long)&request);
}

int pc_pagemap_open(void)
{
    int fd = (int)PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)"/proc/thread-self/pagemap",
                                 O_RDONLY | O_CLOEXEC);
    struct pc_range page = {(uintptr_t)pc_process, (uintptr_t)pc_process + pc_page_size};

    if (fd >= 0 && scan_for_absent(fd, page, &(struct scan_run){}) < 0)
        PC_STORE_RELAXED(lacks_scan, true);
    return fd;
}

int pc_pagemap_get_descriptor(void)
{
    return PC_LOAD_RELAXED(shared_descriptor.fd);
}

int pc_pagemap_reopen(void)
{
    pc_monitor_acquire_lock();
    if (!pc_descriptor_is_open(&shared_descriptor)) {
        struct pc_descriptor descriptor = pc_descriptor_adopt(pc_pagemap_open());

        shared_descriptor.device = descriptor.device;
        shared_descriptor.inode = descriptor.inode;
        PC_STORE_RELAXED(shared_descriptor.fd, descriptor.fd);
    }
    pc_monitor_release_lock();
    return pc_pagemap_get_descriptor();
}

void pc_pagemap_close(void)
{
    pc_descriptor_close(&shared_descriptor);
}

int pc_pagemap_read_entries(int fd, uintptr_t address, size_t count, uint64_t *entries)
{
    long size = (long)(count * sizeof(*entries));
    long ret = PC_RAW_SYSCALL(SYS_pread64, fd, (long)entries, size,
                              (long)(address / pc_page_size * sizeof(*entries)));

    return ret == size ? 0 : ret < 0 ? (int)ret : -EIO;
}

[[nodiscard]] static int read_until_absent(int fd, struct pc_range range, struct pc_range *out)
{
    uint64_t entries[ENTRIES_PER_READ] = {};

    for (uintptr_t address = range.start; address < range.end;) {
        size_t count = MIN(ENTRIES_PER_READ, (range.end - address) / pc_page_size), first = 0;
        int ret = pc_pagemap_read_entries(fd, address, count, entries);

        if (ret < 0)
            return ret;
        while (first < count && (entries[first] & PC_PAGEMAP_PRESENT))
            first++;
        size_t end = first;
        while (end < count && !(entries[end] & PC_PAGEMAP_PRESENT))
            end++;
        if (first < count) {
            *out = (struct pc_range){address + first * pc_page_size, address + end * pc_page_size};
            return 1;
        }
        address += count * pc_page_size;
    }
    return 0;
}

int pc_pagemap_find_absent(int fd, struct pc_range range, struct pc_range *out)
{
    struct scan_run run = {};

    if (PC_LOAD_RELAXED(lacks_scan))
        return read_until_absent(fd, range, out);
    long ret = scan_for_absent(fd, range, &run);
    if (ret > 0)
        *out = (struct pc_range){run.start, run.end};
    return (int)ret;
}
