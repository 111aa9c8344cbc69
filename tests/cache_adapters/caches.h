/*
 * One interface to pincache and to the caches that it is compared with.
 *
 * Each adapter is a module that is loaded by name, because all the caches patch libc, and because
 * two versions of UCX cannot share a process. A process therefore contains only the caches that it
 * loads, in the order in which it loads them.
 */
#ifndef TESTS_CACHE_ADAPTERS_CACHES_H
#define TESTS_CACHE_ADAPTERS_CACHES_H

#include <pincache/rcache.h>

struct cache_setup {
    struct pincache_registrar registrar; /* only pincache reads the flags */
    size_t max_entries;                  /* 0 for no limit */
    bool is_multithreaded;               /* several threads will call concurrently */
};

struct request {
    char *address;
    size_t length;
};

struct cache_ops {
    const char *title;

    /* open() and acquire() return nullptr on failure. Every acquire requests local write access. */
    void *(*open)(const struct cache_setup *setup);
    void *(*acquire)(void *cache, void *address, size_t length);
    void *(*get_handle)(void *region);
    void (*release)(void *cache, void *region);
    void (*close)(void *cache);

    /*
     * Loops for benchmarks. They are compiled inside the adapter, so they call the cache directly,
     * as its users do. acquire_and_release_each() makes `round_count` passes over `requests`, and
     * acquires each, reads its handle and releases it.
     */
    bool (*acquire_and_release_each)(void *cache, const struct request *requests, size_t count,
                                     size_t round_count);
    bool (*acquire_each)(void *cache, const struct request *requests, size_t count, void **regions);
    void (*release_each)(void *cache, void **regions, size_t count);
};

/* An open cache. */
struct cache {
    void *module; /* from dlopen(); nullptr for an adapter that is linked in */
    const struct cache_ops *ops;
    void *instance; /* what ops->open() returned */
};

/* pincache's C API, its MCA component, and then the other caches. It ends with nullptr. */
extern const char *const cache_names[];

/* Returns whether the adapter `name` was built, which depends on what configure found. */
bool is_cache_built(const char *name);

/*
 * Loads the adapter `name` and opens its cache. On failure it prints the cause and returns false.
 */
bool load_cache(struct cache *cache, const char *name, const struct cache_setup *setup);

/* Closes the cache and unloads its module. */
void unload_cache(struct cache *cache);

#endif
