/* The adapter for UCX's ucs_rcache, with the interface of release 1.13 or 1.22. */
#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>
#include <ucs/memory/rcache.h>

#define STRINGIFY(number) #number
#define VERSION_TEXT(major, minor) STRINGIFY(major) "." STRINGIFY(minor)
#define CACHE_TITLE "UCX " VERSION_TEXT(UCP_API_MAJOR, UCP_API_MINOR)
#include "tests/cache_adapters/adapter.h"

#include <stdcountof.h>
#include <stdlib.h>
#include <unistd.h>

#define HAS_OLD_INTERFACE (UCP_API_MINOR < 16)

static size_t page_size;

/* UCX keeps a pointer to the registrar, so it is static. No test opens more than 8 caches. */
static struct pincache_registrar registrars[8];
static size_t registrar_count;

static ucs_status_t pin_region(void *context, ucs_rcache_t *, void *, ucs_rcache_region_t *region,
                               uint16_t)
{
    const struct pincache_registrar *registrar = context;
    void *base = (void *)region->super.start;

    if (registrar->pin(registrar->context, base, region->super.end - region->super.start,
                       PINCACHE_LOCAL_WRITE, get_handle(region)) < 0)
        return UCS_ERR_IO_ERROR;
    return UCS_OK;
}

static void unpin_region(void *context, ucs_rcache_t *, ucs_rcache_region_t *region)
{
    const struct pincache_registrar *registrar = context;

    registrar->unpin(registrar->context, get_handle(region));
}

static void dump_region(void *, ucs_rcache_t *, ucs_rcache_region_t *, char *text, size_t)
{
    text[0] = '\0';
}

#if !HAS_OLD_INTERFACE
static void on_merge(void *, ucs_rcache_t *, void *, ucs_rcache_region_t *)
{
}
#endif

static void *open_cache(const struct cache_setup *setup)
{
    static ucs_rcache_ops_t ops = {
        .mem_reg = pin_region, .mem_dereg = unpin_region, .dump_region = dump_region};
    ucs_rcache_params_t params = {
        .region_struct_size = sizeof(ucs_rcache_region_t) + setup->registrar.handle_size,
        .ucm_events = UCM_EVENT_VM_UNMAPPED,
        .ucm_event_priority = 1000,
        .ops = &ops,
        .context = &registrars[registrar_count],
        .flags = UCS_RCACHE_FLAG_PURGE_ON_FORK,
        .max_regions = setup->max_entries ? setup->max_entries : SIZE_MAX,
        .max_size = SIZE_MAX,
        .max_unreleased = (size_t)512 << 20,
    };
    ucs_rcache_t *cache;

    if (registrar_count == countof(registrars))
        return nullptr;
    registrars[registrar_count++] = setup->registrar;
    page_size = (size_t)getpagesize();
#if HAS_OLD_INTERFACE
    params.alignment = params.max_alignment = page_size;
#else
    ops.merge = on_merge;
    if (setup->is_multithreaded)
        params.flags |= UCS_RCACHE_FLAG_NEED_LRU_LOCK;
#endif
    return ucs_rcache_create(&params, "peer", nullptr, &cache) == UCS_OK ? cache : nullptr;
}

static void close_cache(void *cache)
{
    ucs_rcache_destroy(cache);
}

ALWAYS_INLINE void *acquire_region(void *cache, void *address, size_t length)
{
    ucs_rcache_region_t *region;

#if HAS_OLD_INTERFACE
    ucs_status_t status =
        ucs_rcache_get(cache, address, length, PROT_READ | PROT_WRITE, nullptr, &region);
#else
    ucs_status_t status =
        ucs_rcache_get(cache, address, length, page_size, PROT_READ | PROT_WRITE, nullptr, &region);
#endif
    return status == UCS_OK ? region : nullptr;
}

ALWAYS_INLINE void *get_handle(void *region)
{
    return (ucs_rcache_region_t *)region + 1;
}

ALWAYS_INLINE void release_region(void *cache, void *region)
{
    ucs_rcache_region_put(cache, region);
}
