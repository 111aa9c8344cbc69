/*
 * The descriptions of the cache's counters. The statistics line, the JSON file, MPI_T and the
 * manual all read this table. After changing it, run `make update-docs`.
 */
#include "util/report.h"

#include <stdcountof.h>

#define COUNTER(member, kind, help)                                                                \
    PC_COUNTER(struct pincache_stats, member, PINCACHE_COUNTER_##kind, help)
#define DETAIL_COUNTER(member, help) COUNTER(member, TOTAL, help), .is_detail = true
#define IF_ENABLED " It is 0 unless PINCACHE_PRINT_STATS or PINCACHE_STATS_FILE is set."

static const struct pincache_counter counters[] = {
    {COUNTER(hits, TOTAL, "Counts the acquire calls that found their memory already pinned.")},
    {COUNTER(misses, TOTAL,
             "Counts the acquire calls that were not hits, including the uncached ones.")},
    {COUNTER(evictions, TOTAL,
             "Counts the unused regions that were unpinned to stay within a limit, or by "
             "pincache_evict().")},
    {COUNTER(invalidations, TOTAL,
             "Counts the regions that were removed from the cache because their memory was "
             "unmapped or otherwise changed.")},
    {COUNTER(uncached, TOTAL,
             "Counts the misses that added no region to the cache. It is the sum of the counters "
             "whose names start with uncached_.")},

    {DETAIL_COUNTER(uncached_shared,
                    "Counts the misses that were not cached because the memory is a shared "
                    "mapping.")},
    {DETAIL_COUNTER(uncached_file,
                    "Counts the misses that were not cached because the memory is a mapped file.")},
    {DETAIL_COUNTER(uncached_device,
                    "Counts the misses that were not cached because the memory belongs to a "
                    "device.")},
    {DETAIL_COUNTER(uncached_dropped,
                    "Counts the misses that were not cached because a system call that bypassed "
                    "libc had discarded pages of the memory.")},
    {DETAIL_COUNTER(uncached_unmonitored,
                    "Counts the misses that were not cached because no monitor can detect changes "
                    "to the memory.")},
    {DETAIL_COUNTER(uncached_raced,
                    "Counts the misses that were not cached because the memory changed while it "
                    "was being pinned.")},
    {DETAIL_COUNTER(uncached_limit,
                    "Counts the misses that failed because a limit on pinned memory was reached "
                    "and no unused region was left to evict.")},
    {DETAIL_COUNTER(uncached_denied,
                    "Counts the misses that failed because the system does not permit or does not "
                    "support pinning.")},
    {DETAIL_COUNTER(uncached_failed,
                    "Counts the misses that failed for another reason, such as an address that is "
                    "not mapped.")},

    {DETAIL_COUNTER(checked_hits,
                    "Counts the hits that made a system call to verify that the memory had not "
                    "changed.")},
    {DETAIL_COUNTER(limit_evictions,
                    "Counts the evictions that were needed because a pin reached the "
                    "locked-memory limit (ulimit -l) or a limit of the device.")},
    {DETAIL_COUNTER(bypassed, "Counts the registrations that bypassed the cache on request, such "
                              "as the slabs of buffer pools.")},
    {COUNTER(pins, TOTAL, "Counts the regions that were pinned.")},
    {COUNTER(unpins, TOTAL, "Counts the regions that were unpinned.")},
    {COUNTER(pin_ns, TOTAL, "Gives the total time spent pinning, in nanoseconds.")},

    {COUNTER(regions, LEVEL, "Gives the number of regions that are pinned now.")},
    {COUNTER(pinned_bytes, LEVEL, "Gives the number of bytes that are pinned now.")},
    {COUNTER(peak_pinned_bytes, PEAK, "Gives the highest value that pinned_bytes has had.")},

    {DETAIL_COUNTER(elapsed_ns, "Gives the time since the cache was opened, in nanoseconds.")},
    {DETAIL_COUNTER(unpin_ns, "Gives the total time spent unpinning, in nanoseconds." IF_ENABLED)},
    {DETAIL_COUNTER(hit_bytes, "Counts the bytes that the hits requested." IF_ENABLED)},
    {DETAIL_COUNTER(miss_bytes, "Counts the bytes that the misses requested.")},
    {COUNTER(saved_ns, LEVEL,
             "Estimates the time for pinning and unpinning that the hits have saved, in "
             "nanoseconds." IF_ENABLED),
     .is_detail = true},
    {DETAIL_COUNTER(pool_pins, "Counts the pins that bypassed the cache, which under Open MPI are "
                               "the slabs of buffer pools. They are part of pins.")},
    {DETAIL_COUNTER(pool_bytes, "Counts the bytes of pool_pins.")},
    {DETAIL_COUNTER(pool_pin_ns, "Gives the part of pin_ns that pool_pins took.")},
    {COUNTER(peak_cached_bytes, PEAK,
             "Gives the most bytes that the cached regions have had, which excludes pools."),
     .is_detail = true},
    {DETAIL_COUNTER(uncached_managed, "Counts the misses that were not cached because the memory "
                                      "is CUDA's managed memory, whose pages migrate.")},
    {DETAIL_COUNTER(uncached_no_rdma, "Counts the misses that were not cached because the driver "
                                      "does not allow RDMA on that device memory.")},
};

/* The extra member is `monitors`, which is a bit mask and not a counter. */
static_assert((countof(counters) + 1) * sizeof(uint64_t) == sizeof(struct pincache_stats),
              "each counter in struct pincache_stats needs an entry in this table");

const struct pincache_counter *pincache_counter_at(size_t index)
{
    return index < countof(counters) ? &counters[index] : nullptr;
}
