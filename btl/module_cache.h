/* A module's registration cache. Call these functions without the module lock. */
#ifndef BTL_MODULE_CACHE_H
#define BTL_MODULE_CACHE_H

#include <pincache/btl.h>

#include <pthread.h>

struct pc_module_cache {
    pthread_mutex_t open_mutex; /* held, with no other lock, while the cache is opened */
    void *instance;             /* from the cache table's `open`; atomic; nullptr until then */
    struct pincache_registrar slab_registrar;
};

/* The cache table of an application that supplies none. It uses <pincache/rcache.h>. */
extern const struct pincache_btl_cache_ops pc_default_cache_ops;

/* Fills `slab_registrar`. Until the cache is open, it pins with the module's registrar alone. */
void pc_module_init_slab_registrar(struct pincache_btl_module *module);

/* Does nothing if the cache is open. After success, the caller may read `instance` directly. */
[[nodiscard]] int pc_module_open_cache(struct pincache_btl_module *module);
void pc_module_close_cache(struct pincache_btl_module *module);

/* The cache table's `acquire` and `release`, on the module's open cache. */
[[nodiscard]] int pc_module_acquire_region(struct pincache_btl_module *module, void *address,
                                           size_t length, unsigned access, bool bypass,
                                           void **region, void **handle);
void pc_module_release_region(struct pincache_btl_module *module, void *region);

#endif
