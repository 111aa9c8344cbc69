#include "monitor/cuda/segments.h"

#include "monitor/lock.h"
#include "monitor/subscribers.h"
#include "util/atomic.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

static void refuse_claim(struct pc_cuda_claim *claim, enum pc_uncached_reason reason)
{
    claim->base.policy = PC_CLAIM_REFUSE;
    claim->base.uncached_reason = reason;
}

static void classify_allocation(struct pc_cuda_claim *claim, uintptr_t address,
                                const struct pc_cuda_allocation *allocation)
{
    const struct pc_cuda_driver *driver = claim->driver;
    unsigned is_rdma_capable = true; /* unchanged if the driver does not know the attribute */

    claim->base.device_index = allocation->device;
    driver->cuPointerGetAttribute(&is_rdma_capable,
                                  PC_CUDA_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE, address);
    if (allocation->is_managed)
        refuse_claim(claim, PC_UNCACHED_MANAGED);
    else if (!is_rdma_capable)
        refuse_claim(claim, PC_UNCACHED_NO_RDMA);
    else
        /*
         * Without this, cuMemcpy() may return before an adapter can read its data. The driver
         * refuses it for mapped segments, whose users must synchronize before a transfer.
         */
        driver->cuPointerSetAttribute(&(unsigned){true}, PC_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                      address);
}

/* Returns the end of the segment at `address`, or 0 if there is none. */
static uintptr_t find_segment_end(const struct pc_cuda_driver *driver, uintptr_t address,
                                  const struct pc_cuda_allocation *allocation)
{
    enum pc_cuda_context_entry entry = pc_cuda_enter_context(driver, allocation);
    pc_cuda_address base;
    size_t size;
    unsigned error = driver->cuMemGetAddressRange_v2(&base, &size, address);

    pc_cuda_leave_context(driver, allocation, entry);
    return error ? 0 : base + size;
}

int pc_cuda_record_segments(struct pc_cuda_claim *claim, struct pc_range bytes)
{
    size_t capacity = 0;

    for (uintptr_t address = bytes.start, end; address < bytes.end; address = end) {
        struct pc_cuda_allocation allocation;

        if (!pc_cuda_find_allocation(claim->driver, address, &allocation) ||
            (end = find_segment_end(claim->driver, address, &allocation)) <= address)
            return -EFAULT;
        if (claim->segment_count == capacity) {
            capacity = 2 * capacity + 1;

            void *segments = reallocarray(claim->segments, capacity, sizeof(*claim->segments));
            if (!segments)
                return -ENOMEM;
            claim->segments = segments;
        }
        claim->segments[claim->segment_count++] = (struct pc_cuda_segment){
            .pages = {address & -pc_page_size, roundup(MIN(end, bytes.end), pc_page_size)},
            .address = address,
            .id = allocation.id};
        classify_allocation(claim, address, &allocation);
    }
    return 0;
}

static bool validate_segment(struct pc_cuda_claim *claim, struct pc_cuda_segment *segment)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    unsigned long long id;

    if (PC_LOAD_RELAXED(segment->is_freed))
        return false;
    if (claim->driver->cuPointerGetAttribute(&id, PC_CUDA_POINTER_ATTRIBUTE_BUFFER_ID,
                                             segment->address) == 0 &&
        id == segment->id)
        return true;

    /* The regions of other claims may belong to a newer allocation at this address. */
    pc_monitor_acquire_lock();
    pc_subscribers_invalidate_claim(&claim->base, segment->pages);
    PC_STORE_RELAXED(segment->is_freed, true);
    pc_monitor_release_lock();
    return false;
}

bool pc_cuda_validate_segments(struct pc_cuda_claim *claim, struct pc_range range)
{
    struct pc_cuda_segment *segment = claim->segments, *end = segment + claim->segment_count;
    bool is_valid = true;

    for (; segment < end && segment->pages.start < range.end; segment++)
        if (segment->pages.end > range.start)
            is_valid &= validate_segment(claim, segment);
    return is_valid;
}
