/* Half-open address ranges. */
#ifndef UTIL_RANGE_H
#define UTIL_RANGE_H

#include <stdckdint.h>
#include <stddef.h>
#include <stdint.h>

struct pc_range {
    uintptr_t start, end; /* `end` is exclusive */
};

/*
 * Rounds [address, address + length) outward to `alignment`, which is a power of two. Returns false
 * if the end does not fit in an address.
 */
[[nodiscard]] static inline bool pc_make_range(const void *address, size_t length, size_t alignment,
                                               struct pc_range *out)
{
    uintptr_t end;

    if (ckd_add(&end, (uintptr_t)address, length) || ckd_add(&end, end, alignment - 1))
        return false;
    *out = (struct pc_range){(uintptr_t)address & ~(alignment - 1), end & ~(alignment - 1)};
    return true;
}

#endif
