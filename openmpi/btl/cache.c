#include "openmpi/btl/cache.h"

#include "openmpi/access_rights.h"
#include "openmpi/rcache_pincache.h"
#include "util/exhaustion.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

char *pc_mca_rcache_name;

/*
 * Guards Open MPI's list of rcache modules, which has no lock of its own. The library may open a
 * cache at first use, on any thread.
 */
static pthread_mutex_t module_list_mutex = PTHREAD_MUTEX_INITIALIZER;

struct cache {
    mca_rcache_base_module_t *rcache;
    struct pincache_registrar registrar; /* the transport's */
};

struct registration {
    mca_rcache_base_registration_t super;
    max_align_t handle[]; /* registrar.handle_size bytes, filled by registrar.pin */
};

static void *get_handle(mca_rcache_base_registration_t *registration)
{
    return ((struct registration *)registration)->handle;
}

static int pin_memory(void *context, void *base, size_t size,
                      mca_rcache_base_registration_t *registration)
{
    const struct pincache_registrar *registrar = context;
    int ret = registrar->pin(registrar->context, base, size,
                             pc_convert_access_from_mca(*pc_mca_locate_access_flags(registration)),
                             get_handle(registration));

    if (ret == 0)
        return OPAL_SUCCESS;
    errno = -ret;
    return pc_is_exhaustion_error(ret) ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
}

static int unpin_memory(void *context, mca_rcache_base_registration_t *registration)
{
    const struct pincache_registrar *registrar = context;

    registrar->unpin(registrar->context, get_handle(registration));
    return OPAL_SUCCESS;
}

static int open_cache(void *, const struct pincache_registrar *registrar,
                      const struct pincache_config *config, void **out)
{
    struct cache *cache = malloc(sizeof(*cache));

    if (!cache)
        return pincache_fail(-ENOMEM, "out of memory for a cache (%zu bytes)", sizeof(*cache));
    cache->registrar = *registrar;

    /* The name must be unique: closing a grdma module empties every cache of the same name. */
    char cache_name[64];

    snprintf(cache_name, sizeof(cache_name), PINCACHE_MCA_RESOURCES "%p", (void *)cache);

    const char *component_name = pc_mca_rcache_name ? pc_mca_rcache_name : "";
    struct pincache_mca_resources resources = {
        .super = {.cache_name = cache_name,
                  .reg_data = &cache->registrar,
                  .sizeof_reg = sizeof(struct registration) + registrar->handle_size,
                  .register_mem = pin_memory,
                  .deregister_mem = unpin_memory},
        .config = config,
        .flags = registrar->flags};

    pthread_mutex_lock(&module_list_mutex);
    cache->rcache = mca_rcache_base_module_create(component_name, nullptr, &resources.super);
    pthread_mutex_unlock(&module_list_mutex);
    if (!cache->rcache) {
        free(cache);
        return pincache_fail(-ENOENT,
                             "btl_pincache_rcache is \"%s\", but Open MPI could not create an "
                             "rcache of that name. Check that `ompi_info` lists it",
                             component_name);
    }
    *out = cache;
    return 0;
}

static void close_cache(void *context)
{
    struct cache *cache = context;

    pthread_mutex_lock(&module_list_mutex);
    (void)mca_rcache_base_module_destroy(cache->rcache);
    pthread_mutex_unlock(&module_list_mutex);
    free(cache);
}

static int acquire_region(void *context, void *address, size_t length, unsigned access, bool bypass,
                          void **region, void **handle)
{
    mca_rcache_base_module_t *rcache = ((struct cache *)context)->rcache;
    mca_rcache_base_registration_t *registration;

    if (OPAL_UNLIKELY(rcache->rcache_register(
                          rcache, address, length, bypass ? MCA_RCACHE_FLAGS_CACHE_BYPASS : 0,
                          pc_convert_access_to_mca(access), &registration) != OPAL_SUCCESS))
        return errno ? -errno : -EIO;
    *region = registration;
    *handle = get_handle(registration);
    return 0;
}

static void release_region(void *context, void *region)
{
    mca_rcache_base_module_t *rcache = ((struct cache *)context)->rcache;

    (void)rcache->rcache_deregister(rcache, region);
}

static bool is_region_cached(void *context, void *region, void *address, size_t length)
{
    mca_rcache_base_module_t *rcache = ((struct cache *)context)->rcache;
    mca_rcache_base_registration_t *found_region = nullptr;

    if (rcache->rcache_find(rcache, address, length, &found_region) != OPAL_SUCCESS ||
        !found_region)
        return false;
    release_region(context, found_region);
    return found_region == region;
}

const struct pincache_btl_cache_ops pc_mca_cache_ops = {
    .open = open_cache,
    .close = close_cache,
    .acquire = acquire_region,
    .release = release_region,
    .is_cached = is_region_cached,
};
