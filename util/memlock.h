/* The locked-memory limit, and what follows from it for the page size of pinned memory. */
#ifndef UTIL_MEMLOCK_H
#define UTIL_MEMLOCK_H

#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>

/* Returns the soft RLIMIT_MEMLOCK in bytes, or UINT64_MAX if it is unlimited. */
static inline uint64_t pc_get_memlock_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY
               ? UINT64_MAX
               : limit.rlim_cur;
}

/*
 * Returns whether pinned pools can afford slabs of `page_size` bytes. A verbs module has six pools,
 * which must leave most of the limit to the application's buffers.
 */
static inline bool pc_can_pin_pages(size_t page_size)
{
    constexpr unsigned MIN_PAGE_COUNT = 32;

    return pc_get_memlock_limit() / MIN_PAGE_COUNT >= page_size;
}

#endif
