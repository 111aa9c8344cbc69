/* The layout of a region's state word. Hits read it without a lock; writers hold the lock. */
#ifndef RCACHE_REGION_STATE_H
#define RCACHE_REGION_STATE_H

#include <stdint.h>

/* Bits 0 to 3 are the access rights. */
enum pc_state_bits : uint32_t {
    PC_STATE_VALID = 1 << 4,     /* the region is pinned and its memory has not changed */
    PC_STATE_FAST_PATH = 1 << 5, /* threads in the mask may add references without the lock */
    PC_STATE_SKIPS_VALIDATION = 1 << 6, /* a hit need not call pc_monitor_validate_hit() */
    PC_STATE_INLINE_RELEASE = 1 << 7,   /* threads in the mask may release without the lock */
    PC_STATE_NO_ATTRIBUTES = 1 << 8,    /* the region has no struct pc_attributes */

    /* No region has this bit. A thread requires it if membarrier() is unavailable. */
    PC_STATE_NEEDS_FENCE = 1 << 9
};

/*
 * The remaining bits up to 31 are the thread mask. Threads are divided into groups, with one bit
 * each, and a region's reference count is the sum over the groups in its mask.
 */
constexpr unsigned PC_STATE_GROUP_SHIFT = 10;
constexpr uint32_t PC_STATE_THREAD_MASK = UINT32_MAX << PC_STATE_GROUP_SHIFT;

/* Added each time that the region is reused for another range. */
constexpr uint64_t PC_STATE_GENERATION = UINT64_C(1) << 32;

#endif
