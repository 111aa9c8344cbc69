#include "btl/module_state.h"
#include "util/atomic.h"
#include "util/cancellation.h"
#include "util/memlock.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

int pc_module_acquire_region(struct pincache_btl_module *module, void *address, size_t length,
                             unsigned access, bool bypass, void **region, void **handle)
{
    return module->state->btl->application.cache->acquire(module->state->cache.instance, address,
                                                          length, access, bypass, region, handle);
}

void pc_module_release_region(struct pincache_btl_module *module, void *region)
{
    module->state->btl->application.cache->release(module->state->cache.instance, region);
}

/* A slab's handle is a copy of the transport's handle, followed at this offset by the region. */
static size_t get_region_offset(const struct pincache_btl_module *module)
{
    return roundup(module->registrar.handle_size, sizeof(void *));
}

/* A slab that is pinned before the cache is open has no region. */
static int pin_slab(void *context, void *base, size_t length, unsigned access, void *slab_handle)
{
    PC_DISABLE_CANCELLATION();
    struct pincache_btl_module *module = context;
    void **region = (void **)((char *)slab_handle + get_region_offset(module));
    void *handle;

    *region = nullptr;
    if (!pincache_btl_module_cache(module))
        return module->registrar.pin(module->registrar.context, base, length, access, slab_handle);

    int ret = pc_module_acquire_region(module, base, length, access, true, region, &handle);

    if (ret == 0)
        memcpy(slab_handle, handle, module->registrar.handle_size);
    return ret;
}

static void unpin_slab(void *context, void *slab_handle)
{
    struct pincache_btl_module *module = context;
    void *region = *(void **)((char *)slab_handle + get_region_offset(module));

    if (region)
        pc_module_release_region(module, region);
    else
        module->registrar.unpin(module->registrar.context, slab_handle);
}

void pc_module_init_slab_registrar(struct pincache_btl_module *module)
{
    module->state->cache.slab_registrar =
        (struct pincache_registrar){.context = module,
                                    .handle_size = get_region_offset(module) + sizeof(void *),
                                    .pin = pin_slab,
                                    .unpin = unpin_slab};
}

size_t pc_module_get_slab_page_size(const struct pincache_btl_module *module)
{
    size_t page_size = module->state->btl->cache_config.page_size;

    return module->transport->memory.requires_pinning && !pc_can_pin_pages(page_size)
               ? (size_t)getpagesize()
               : page_size;
}

static int create_cache(struct pincache_btl_module *module)
{
    PC_DISABLE_CANCELLATION();
    const struct pincache_btl *btl = module->state->btl;
    struct pincache_config config = btl->cache_config;
    bool requires_pinning = module->transport->memory.requires_pinning;
    void *instance;

    config.pinning_is_optional = !requires_pinning;
    config.extend_record = pc_module_extend_record;
    config.record_context = module;
    if (!requires_pinning && !module->config->tcp_pin)
        snprintf(config.unused_advice, sizeof(config.unused_advice),
                 "tcp needs no pinned memory; set PINCACHE_TCP_PIN=on to pin through the cache.");
    snprintf(config.label, sizeof(config.label), "transport=%.8s%s%.39s", module->transport->name,
             requires_pinning ? " port=" : "", requires_pinning ? module->attributes.name : "");

    int ret = btl->application.cache->open(btl->application.context, &module->registrar, &config,
                                           &instance);

    if (ret < 0)
        return ret;

    /* Pairs with the load in pincache_btl_module_cache(). */
    PC_STORE_RELEASE(module->state->cache.instance, instance);
    return 0;
}

void *pincache_btl_module_cache(struct pincache_btl_module *module)
{
    /* Pairs with the store in create_cache(), so that the caller sees an initialized cache. */
    return PC_LOAD_ACQUIRE(module->state->cache.instance);
}

int pc_module_open_cache(struct pincache_btl_module *module)
{
    struct pc_module_cache *cache = &module->state->cache;

    if (pincache_btl_module_cache(module))
        return 0;
    pthread_mutex_lock(&cache->open_mutex);

    int ret = cache->instance ? 0 : create_cache(module);

    pthread_mutex_unlock(&cache->open_mutex);
    return ret;
}

void pc_module_close_cache(struct pincache_btl_module *module)
{
    if (module->state->cache.instance)
        module->state->btl->application.cache->close(module->state->cache.instance);
    pthread_mutex_destroy(&module->state->cache.open_mutex);
}
