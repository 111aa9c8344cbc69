/* The adapter for pincache's C API. */
#define CACHE_TITLE "pincache"
#include "tests/cache_adapters/adapter.h"

static void *open_cache(const struct cache_setup *setup)
{
    struct pincache_config config;
    struct pincache *cache;

    if (pincache_config_init(&config) < 0)
        return nullptr;
    config.starts_at_open = true;
    if (setup->max_entries)
        config.max_entries = setup->max_entries;
    return pincache_open(&setup->registrar, &config, &cache) < 0 ? nullptr : cache;
}

static void close_cache(void *cache)
{
    pincache_close(cache);
}

ALWAYS_INLINE void *acquire_region(void *cache, void *address, size_t length)
{
    struct pincache_region *region;

    if (pincache_acquire(cache, address, length, PINCACHE_LOCAL_WRITE, &region) < 0)
        return nullptr;
    return region;
}

ALWAYS_INLINE void *get_handle(void *region)
{
    return pincache_handle(region);
}

ALWAYS_INLINE void release_region(void *cache, void *region)
{
    pincache_release(cache, region);
}
