/* Adapts <pincache/rcache.h> to struct pincache_btl_cache_ops. */
#include "btl/module_cache.h"

static int open_cache(void *, const struct pincache_registrar *registrar,
                      const struct pincache_config *config, void **out)
{
    struct pincache *cache;
    int ret = pincache_open(registrar, config, &cache);

    if (ret == 0)
        *out = cache;
    return ret;
}

static void close_cache(void *cache)
{
    pincache_force_close(cache);
}

static int acquire_region(void *cache, void *address, size_t length, unsigned access, bool bypass,
                          void **token, void **handle)
{
    struct pincache_region *region;
    int ret = bypass ? pincache_acquire_bypass(cache, address, length, access, &region)
                     : pincache_acquire(cache, address, length, access, &region);

    if (ret == 0) {
        *token = region;
        *handle = pincache_handle(region);
    }
    return ret;
}

static void release_region(void *cache, void *region)
{
    pincache_release(cache, region);
}

static bool is_region_cached(void *cache, void *region, void *address, size_t length)
{
    struct pincache_region *found_region;

    if (pincache_find(cache, address, length, 0, &found_region) < 0)
        return false;
    pincache_release(cache, found_region);
    return found_region == region;
}

const struct pincache_btl_cache_ops pc_default_cache_ops = {.open = open_cache,
                                                            .close = close_cache,
                                                            .acquire = acquire_region,
                                                            .release = release_region,
                                                            .is_cached = is_region_cached};
