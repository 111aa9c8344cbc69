/*
 * Open MPI's registration struct is stored in the region's handle, so a hit costs only the cache's
 * inline lookup.
 */
#include "openmpi/rcache/module.h"

#include "openmpi/access_rights.h"
#include "openmpi/parameter_source.h"
#include "openmpi/parameters.h"
#include "openmpi/rcache/component.h"
#include "openmpi/rcache/counters.h"
#include "openmpi/rcache_pincache.h"
#include "util/exhaustion.h"
#include "util/sized_struct.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>

struct rcache_module {
    mca_rcache_base_module_t super;
    struct pincache *cache;
    /* pc_convert_access_from_mca() of each index. A lookup saves a hit about ten instructions. */
    uint8_t access_table[MCA_RCACHE_ACCESS_ANY + 1];
    mca_rcache_base_resources_t resources;
    bool register_mem_sets_errno; /* the BTL passed a struct pincache_mca_resources */
    struct pc_mca_counter_source counter_source;
};

/*
 * A registration with one of these flags is not cached. Despite the name PERSIST, Open MPI expects
 * deregistration at the last release. No monitor reports the release of device memory.
 */
static constexpr uint32_t UNCACHED_FLAGS =
    MCA_RCACHE_FLAGS_CACHE_BYPASS | MCA_RCACHE_FLAGS_PERSIST | PC_MCA_RCACHE_DEVICE_MEMORY;

static struct pincache *get_cache(mca_rcache_base_module_t *rcache)
{
    return ((struct rcache_module *)rcache)->cache;
}

static int pin_region(void *context, void *base, size_t length, unsigned access, void *handle)
{
    struct rcache_module *module = context;
    mca_rcache_base_registration_t *registration = handle;

    memset(registration, 0, module->resources.sizeof_reg);
    OBJ_CONSTRUCT(registration, mca_rcache_base_registration_t);
    registration->rcache = &module->super;
    registration->base = base;
    registration->bound = registration->base + length - 1;
    registration->ref_count = 1;
    registration->flags =
        pincache_region_get_request(pincache_region_of(handle))->registration_flags;
    *pc_mca_locate_access_flags(registration) = pc_convert_access_to_mca(access);

    errno = 0;
    int ret =
        module->resources.register_mem(module->resources.reg_data, base, length, registration);
    int saved_errno = errno;

    if (ret == OPAL_SUCCESS)
        return 0;
    OBJ_DESTRUCT(registration);
    if (module->register_mem_sets_errno && saved_errno)
        return -saved_errno;
    return pincache_fail(ret == OPAL_ERR_OUT_OF_RESOURCE ? -ENOMEM : -EIO,
                         "the BTL's register_mem failed for %zu bytes at %p with OPAL error %d",
                         length, base, ret);
}

static void unpin_region(void *context, void *handle)
{
    struct rcache_module *module = context;
    mca_rcache_base_registration_t *registration = handle;

    registration->ref_count = 0;
    if (module->resources.deregister_mem(module->resources.reg_data, registration) != OPAL_SUCCESS)
        pincache_warn("the BTL's deregister_mem failed for %p-%p, which may remain pinned",
                      (void *)registration->base, (void *)registration->bound);
    OBJ_DESTRUCT(registration);
}

[[gnu::noinline, gnu::cold]] static int convert_error(int error,
                                                      mca_rcache_base_registration_t **out)
{
    *out = nullptr;
    errno = -error;
    if (pc_is_exhaustion_error(error))
        return OPAL_ERR_OUT_OF_RESOURCE;
    return error == -EINVAL || error == -EFAULT ? OPAL_ERR_BAD_PARAM : OPAL_ERROR;
}

/* Converts the result of an acquire call to an OPAL error code and a registration. */
static inline int convert_result(int ret, struct pincache_region *region,
                                 mca_rcache_base_registration_t **out)
{
    if (OPAL_UNLIKELY(ret < 0))
        return convert_error(ret, out);
    *out = pincache_handle(region);
    return OPAL_SUCCESS;
}

/* register_mem reads `flags`, so a cached registration serves only calls with the same value. */
[[gnu::noinline]] static int register_with_flags(mca_rcache_base_module_t *rcache, void *address,
                                                 size_t size, uint32_t flags, unsigned access,
                                                 mca_rcache_base_registration_t **out)
{
    const struct pincache_request request = {.size = sizeof(request),
                                             .address = address,
                                             .length = size,
                                             .access = access,
                                             .mode = flags & UNCACHED_FLAGS ? PINCACHE_MODE_BYPASS
                                                                            : PINCACHE_MODE_ACQUIRE,
                                             .registration_flags = flags};
    struct pincache_region *region = nullptr;
    int ret = pincache_acquire_request(get_cache(rcache), &request, &region);

    return convert_result(ret, region, out);
}

[[gnu::flatten]] static int acquire_registration(mca_rcache_base_module_t *rcache, void *address,
                                                 size_t size, uint32_t flags, int32_t mca_access,
                                                 mca_rcache_base_registration_t **out)
{
    unsigned access =
        ((struct rcache_module *)rcache)->access_table[mca_access & MCA_RCACHE_ACCESS_ANY];

    if (OPAL_UNLIKELY(flags))
        return register_with_flags(rcache, address, size, flags, access, out);

    struct pincache_region *region = nullptr;
    int ret = pincache_acquire(get_cache(rcache), address, size, access, &region);

    return convert_result(ret, region, out);
}

static int release_registration(mca_rcache_base_module_t *rcache,
                                mca_rcache_base_registration_t *registration)
{
    pincache_release(get_cache(rcache), pincache_region_of(registration));
    return OPAL_SUCCESS;
}

/* If no registration covers the range, returns OPAL_SUCCESS with *out == nullptr, as grdma does. */
static int find_registration(mca_rcache_base_module_t *rcache, void *address, size_t size,
                             mca_rcache_base_registration_t **out)
{
    struct pincache_region *region = nullptr;
    int ret = pincache_find(get_cache(rcache), address, size, 0, &region);

    if (ret != -ENOENT)
        return convert_result(ret, region, out);
    *out = nullptr;
    return OPAL_SUCCESS;
}

/*
 * Open MPI's memory hooks call this, and exit the process if it returns an error. The only possible
 * error is a range that wraps around, which the hooked system call will reject too.
 */
static int invalidate_range(mca_rcache_base_module_t *rcache, void *address, size_t size)
{
    (void)pincache_invalidate(get_cache(rcache), address, size);
    return OPAL_SUCCESS;
}

static bool evict_registration(mca_rcache_base_module_t *rcache)
{
    return pincache_evict(get_cache(rcache)) == 0;
}

static void finalize_module(mca_rcache_base_module_t *rcache)
{
    struct rcache_module *module = (struct rcache_module *)rcache;

    pc_mca_remove_counter_source(&module->counter_source);

    size_t referenced_count = pincache_force_close(module->cache);

    if (referenced_count)
        pincache_warn("registered regions still in use at MPI_Finalize: %zu. Complete every "
                      "request and free every window first",
                      referenced_count);
    OBJ_DESTRUCT(&rcache->lock);
    free(module);
}

/* `resources` is the caller's struct, which may be larger than the copy in module->resources. */
[[nodiscard]] static int open_cache(struct rcache_module *module,
                                    const mca_rcache_base_resources_t *resources)
{
    struct pincache_registrar registrar = {.context = module,
                                           .handle_size = resources->sizeof_reg,
                                           .pin = pin_region,
                                           .unpin = unpin_region,
                                           .flags = PINCACHE_UNPIN_IN_CALLS};
    struct pincache_config config;
    int ret = pincache_config_init(&config);

    if (ret == 0 && resources->cache_name &&
        strncmp(resources->cache_name, PINCACHE_MCA_RESOURCES, strlen(PINCACHE_MCA_RESOURCES)) ==
            0) {
        const struct pincache_mca_resources *extended = (const void *)resources;

        module->register_mem_sets_errno = true;
        registrar.flags = extended->flags;
        ret = pc_copy_sized_struct("resources->config", extended->config, sizeof(config), &config);
    }
    if (ret < 0 || (ret = pc_mca_apply_parameters(&config)) < 0)
        return ret;

    /*
     * opal_leave_pinned is 0 if the user turned caching off. It is -1 if Open MPI's memory hooks do
     * not work, which does not affect pincache's own monitors.
     */
    if (opal_leave_pinned == 0 && !opal_leave_pinned_pipeline &&
        !(pincache_setting_getenv(pincache_setting_find("leave_pinned")) &&
          pc_mca_is_parameter_from_file("mpi_leave_pinned")))
        config.leave_pinned = false;
    return pincache_open(&registrar, &config, &module->cache);
}

/* A BTL that selects this component by name keeps working, with Open MPI's own cache. */
static mca_rcache_base_module_t *create_grdma_rcache(mca_rcache_base_resources_t *resources)
{
    mca_base_component_list_item_t *item;

    OPAL_LIST_FOREACH(item, &opal_rcache_base_framework.framework_components,
                      mca_base_component_list_item_t)
    {
        if (strcmp(item->cli_component->mca_component_name, "grdma") == 0)
            return ((const mca_rcache_base_component_t *)item->cli_component)
                ->rcache_init(resources);
    }
    return nullptr;
}

mca_rcache_base_module_t *pc_mca_create_rcache(mca_rcache_base_resources_t *resources)
{
    if (!pc_mca_is_enabled())
        return create_grdma_rcache(resources);
    if (!resources || !resources->register_mem || !resources->deregister_mem ||
        resources->sizeof_reg < pc_mca_get_registration_size()) {
        pincache_warn("cannot open a cache: the BTL must set resources->register_mem and "
                      "deregister_mem, and sizeof_reg (%zu) must be at least %zu",
                      resources ? resources->sizeof_reg : 0, pc_mca_get_registration_size());
        return nullptr;
    }

    struct rcache_module *module = malloc(sizeof(*module));

    if (!module)
        return nullptr;
    *module = (struct rcache_module){.super = {.rcache_component = &mca_rcache_pincache_component,
                                               .rcache_register = acquire_registration,
                                               .rcache_deregister = release_registration,
                                               .rcache_find = find_registration,
                                               .rcache_invalidate_range = invalidate_range,
                                               .rcache_finalize = finalize_module,
                                               .rcache_evict = evict_registration},
                                     .resources = *resources};

    for (size_t i = 0; i < countof(module->access_table); i++)
        module->access_table[i] = pc_convert_access_from_mca(i);
    if (open_cache(module, resources) < 0) {
        pincache_warn("cannot open a cache: %s", pincache_last_error());
        free(module);
        return nullptr;
    }
    OBJ_CONSTRUCT(&module->super.lock, opal_mutex_t);
    module->counter_source.cache = module->cache;
    pc_mca_add_counter_source(&module->counter_source);
    return &module->super;
}
