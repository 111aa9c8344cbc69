/*
 * The adapter for the Open MPI rcache component named COMPONENT, called as a BTL calls it. Open
 * MPI's access flags and pincache's have different values, so each side uses its own name for local
 * write access, and no value is passed through.
 */
#include "openmpi/abi/rcache.h"

#define CACHE_TITLE COMPONENT " (MCA)"
#include "tests/cache_adapters/adapter.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Open MPI keeps a pointer to this state, so it is static. No test opens more than 8 caches. */
static struct registrar_state {
    struct pincache_registrar registrar;
    size_t free_entries; /* grdma has no entry limit; it evicts when a pin fails at 0 */
} registrar_states[8];
static size_t state_count;

static int pin_region(void *context, void *base, size_t length,
                      mca_rcache_base_registration_t *region)
{
    struct registrar_state *state = context;

    if (state->free_entries == 0)
        return OPAL_ERR_OUT_OF_RESOURCE;
    int ret = state->registrar.pin(state->registrar.context, base, length, PINCACHE_LOCAL_WRITE,
                                   get_handle(region));
    if (ret < 0)
        return ret == -ENOMEM || ret == -ENOSPC ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    if (state->free_entries != SIZE_MAX)
        state->free_entries--;
    return OPAL_SUCCESS;
}

static int unpin_region(void *context, mca_rcache_base_registration_t *region)
{
    struct registrar_state *state = context;

    state->registrar.unpin(state->registrar.context, get_handle(region));
    if (state->free_entries != SIZE_MAX)
        state->free_entries++;
    return OPAL_SUCCESS;
}

static void *open_cache(const struct cache_setup *setup)
{
    struct registrar_state *state = &registrar_states[state_count];
    char name[32], limit[32];
    mca_rcache_base_resources_t resources = {
        .cache_name = name,
        .reg_data = state,
        .sizeof_reg = sizeof(mca_rcache_base_registration_t) + setup->registrar.handle_size,
        .register_mem = pin_region,
        .deregister_mem = unpin_region,
    };

    if (state_count == countof(registrar_states))
        return nullptr;
    snprintf(name, sizeof(name), COMPONENT "%zu", state_count++);
    *state = (struct registrar_state){setup->registrar, SIZE_MAX};
    if (setup->max_entries && strcmp(COMPONENT, "grdma") == 0) {
        state->free_entries = setup->max_entries;
    } else if (setup->max_entries) {
        snprintf(limit, sizeof(limit), "%zu", setup->max_entries);
        setenv("OMPI_MCA_rcache_pincache_max_entries", limit, 1);
    }

    setenv("OMPI_MCA_mca_base_component_path", COMPONENT_PATH, 1);
    setenv("OMPI_MCA_rcache", COMPONENT, 1);
    /* Without the full opal_init(), Open MPI discards most events from its memory hooks. */
    if (opal_init(nullptr, nullptr) != OPAL_SUCCESS)
        return nullptr;
    opal_uses_threads = setup->is_multithreaded;
    if (mca_base_framework_open(&opal_rcache_base_framework, 0) != OPAL_SUCCESS)
        return nullptr;
    return mca_rcache_base_module_create(COMPONENT, nullptr, &resources);
}

static void close_cache(void *cache)
{
    mca_rcache_base_module_destroy(cache);
    mca_base_framework_close(&opal_rcache_base_framework);
    opal_finalize();
}

ALWAYS_INLINE void *acquire_region(void *cache, void *address, size_t length)
{
    mca_rcache_base_module_t *module = cache;
    mca_rcache_base_registration_t *region;

    if (module->rcache_register(module, address, length, 0, MCA_RCACHE_ACCESS_LOCAL_WRITE,
                                &region) != OPAL_SUCCESS)
        return nullptr;
    return region;
}

ALWAYS_INLINE void *get_handle(void *region)
{
    return (mca_rcache_base_registration_t *)region + 1;
}

ALWAYS_INLINE void release_region(void *cache, void *region)
{
    mca_rcache_base_module_t *module = cache;

    module->rcache_deregister(module, region);
}
