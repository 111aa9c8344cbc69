/*
 * The code that all adapters share. An adapter defines CACHE_TITLE, includes this file, and defines
 * the five functions that are declared below.
 */
#ifndef TESTS_CACHE_ADAPTERS_ADAPTER_H
#define TESTS_CACHE_ADAPTERS_ADAPTER_H

#include "tests/cache_adapters/caches.h"

/* Inlining keeps the adapter's own calls out of the timed loops. */
#define ALWAYS_INLINE [[gnu::always_inline]] static inline

static void *open_cache(const struct cache_setup *setup);
static void close_cache(void *cache);
ALWAYS_INLINE void *acquire_region(void *cache, void *address, size_t length);
ALWAYS_INLINE void *get_handle(void *region);
ALWAYS_INLINE void release_region(void *cache, void *region);

/*
 * Reads the handle as a user would. The memory clobber keeps the compiler from optimizing away an
 * inline acquire together with its release.
 */
ALWAYS_INLINE void read_key(void *region)
{
    __asm__ volatile("" : : "r"(*(const uint32_t *)get_handle(region)) : "memory");
}

static bool acquire_and_release_each(void *cache, const struct request *requests, size_t count,
                                     size_t round_count)
{
    while (round_count--) {
        for (size_t i = 0; i < count; i++) {
            void *region = acquire_region(cache, requests[i].address, requests[i].length);

            if (!region)
                return false;
            read_key(region);
            release_region(cache, region);
        }
    }
    return true;
}

static bool acquire_each(void *cache, const struct request *requests, size_t count, void **regions)
{
    for (size_t i = 0; i < count; i++) {
        void *region = acquire_region(cache, requests[i].address, requests[i].length);

        if (!region)
            return false;
        read_key(region);
        regions[i] = region;
    }
    return true;
}

static void release_each(void *cache, void **regions, size_t count)
{
    for (size_t i = 0; i < count; i++)
        release_region(cache, regions[i]);
}

#ifndef OPS_SYMBOL
#define OPS_SYMBOL cache_adapter_ops
#endif

const struct cache_ops OPS_SYMBOL = {
    .title = CACHE_TITLE,
    .open = open_cache,
    .acquire = acquire_region,
    .get_handle = get_handle,
    .release = release_region,
    .close = close_cache,
    .acquire_and_release_each = acquire_and_release_each,
    .acquire_each = acquire_each,
    .release_each = release_each,
};

#endif
