/*
 * A region that belongs to no cache, for code that calls a registrar itself. It lets `pin` and
 * `unpin` use pincache_region_of() and the region's accessors, as they can under a cache.
 */
#ifndef RCACHE_STANDALONE_REGION_H
#define RCACHE_STANDALONE_REGION_H

#include <pincache/rcache.h>

/* The `counter_offset` that marks such a region. No slab has a counter at this offset. */
constexpr size_t PC_STANDALONE_COUNTER_OFFSET = SIZE_MAX;

/* The storage for the registrar's handle must directly follow this struct. */
struct pc_standalone_region {
    const struct pincache_request *request; /* nullptr unless `pin` is running */
    alignas(max_align_t) struct pincache_region region;
};

#endif
