#include "btl/access_check.h"

#include "util/access_probe.h"
#include "util/linux_abi.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

/* pc_registration_is_usable() tests the pages of this many bytes. */
static constexpr size_t TESTED_PREFIX_SIZE = 16 << 10;

/*
 * One madvise() tests all pages. It also fails for some accessible memory, such as a device's, and
 * before Linux 5.14, so after a failure each page is tested.
 */
static bool are_pages_accessible(struct pc_range pages, bool is_write)
{
    if (syscall(SYS_madvise, pages.start, pages.end - pages.start,
                is_write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0)
        return true;
    for (uintptr_t page = pages.start; page < pages.end; page += getpagesize())
        if (!pc_is_word_accessible(page, is_write))
            return false;
    return true;
}

bool pc_registration_is_accessible(struct pc_registration *registration, uintptr_t address,
                                   size_t length, bool is_write)
{
    struct pc_range *verified = &registration->verified_pages[is_write], pages;

    if (registration->region || length == 0 ||
        (address >= verified->start && address + length <= verified->end))
        return true;
    if (!pc_make_range((void *)address, length, getpagesize(), &pages) ||
        !are_pages_accessible(pages, is_write))
        return false;
    if (pages.start <= verified->end && verified->start <= pages.end)
        pages = (struct pc_range){MIN(pages.start, verified->start), MAX(pages.end, verified->end)};
    *verified = pages;
    return true;
}

bool pc_registration_is_usable(struct pc_registration *registration, uintptr_t address,
                               size_t length, bool is_write)
{
    size_t offset = address % getpagesize();

    /* msync() takes time for each mapping, and not for each page. */
    return pc_registration_is_accessible(registration, address, MIN(length, TESTED_PREFIX_SIZE),
                                         is_write) &&
           (registration->region || length <= TESTED_PREFIX_SIZE ||
            syscall(SYS_msync, address - offset, length + offset, MS_ASYNC) == 0 ||
            errno != ENOMEM);
}
