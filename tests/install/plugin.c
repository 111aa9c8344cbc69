/* A plugin that brings its own copy of libpincache, as a Python wheel does. */
#include "plugin.h"

#include <pincache/rcache.h>

#include <stdatomic.h>

static struct pincache *cache;
static atomic_long pin_count;

static int pin(void *, void *, size_t, unsigned, void *handle)
{
    *(long *)handle = ++pin_count;
    return 0;
}

static void unpin(void *, void *)
{
}

static int open_cache(void)
{
    struct pincache_registrar registrar = {.handle_size = sizeof(long), .pin = pin, .unpin = unpin};

    return pincache_open(&registrar, nullptr, &cache);
}

static int close_cache(void)
{
    return pincache_close(cache);
}

static long get_key(void *address, size_t length)
{
    struct pincache_region *region;
    int ret = pincache_acquire(cache, address, length, 0, &region);

    if (ret < 0)
        return ret;
    long key = *(long *)pincache_handle(region);
    pincache_release(cache, region);
    return key;
}

static unsigned get_monitors(void)
{
    struct pincache_stats stats;

    return pincache_get_stats(cache, &stats) < 0 ? 0 : (unsigned)stats.monitors;
}

const struct plugin_ops plugin_ops = {open_cache, close_cache, get_key, get_monitors};
