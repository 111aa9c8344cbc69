/* A claim on device memory: the ID of each allocation or mapped segment in its range. */
#ifndef MONITOR_CUDA_SEGMENTS_H
#define MONITOR_CUDA_SEGMENTS_H

#include "monitor/claim.h"
#include "monitor/cuda/driver.h"

struct pc_cuda_segment {
    /* Small allocations share a page, which stays the same while any one of them exists. */
    struct pc_range pages;
    uintptr_t address; /* an allocated byte */
    unsigned long long id;
    bool is_freed; /* its regions have been invalidated. Accessed atomically */
};

struct pc_cuda_claim {
    struct pc_claim base;
    const struct pc_cuda_driver *driver;
    struct pc_cuda_segment *segments; /* in ascending order */
    size_t segment_count;
    LIST_ENTRY(pc_cuda_claim) poller_link;
};

/*
 * Records the segments of `bytes`, and sets the claim's policy. Returns -EFAULT if they are not all
 * device memory. The caller frees claim->segments in any case.
 */
[[nodiscard]] int pc_cuda_record_segments(struct pc_cuda_claim *claim, struct pc_range bytes);

/*
 * Returns whether the segments that overlap `range` still exist. It invalidates the regions of each
 * one that does not, if they have this claim.
 */
bool pc_cuda_validate_segments(struct pc_cuda_claim *claim, struct pc_range range)
    PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
