#include "tests/cache_adapters/caches.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *const cache_names[] = {"pincache",  "mca",   "ucx",  "newucx",
                                   "libfabric", "grdma", nullptr};

#ifdef WITH_LIBFABRIC
extern const struct cache_ops libfabric_adapter_ops;
#define LIBFABRIC_OPS (&libfabric_adapter_ops)
#else
#define LIBFABRIC_OPS nullptr
#endif

static const struct cache_ops *find_linked_ops(const char *name)
{
    return strcmp(name, "libfabric") == 0 ? LIBFABRIC_OPS : nullptr;
}

static void get_module_path(char path[static PATH_MAX], const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s.so", ADAPTER_DIRECTORY, name);
}

bool is_cache_built(const char *name)
{
    char path[PATH_MAX];

    get_module_path(path, name);
    return find_linked_ops(name) || access(path, R_OK) == 0;
}

bool load_cache(struct cache *cache, const char *name, const struct cache_setup *setup)
{
    char path[PATH_MAX];

    *cache = (struct cache){.ops = find_linked_ops(name)};
    if (!cache->ops) {
        get_module_path(path, name);
        /* Open MPI's components look for its symbols in the global scope. */
        cache->module = dlopen(path, RTLD_LAZY | RTLD_GLOBAL);
        if (!cache->module) {
            fprintf(stderr, "%s\n", dlerror());
            return false;
        }
        cache->ops = dlsym(cache->module, "cache_adapter_ops");
    }
    cache->instance = cache->ops->open(setup);
    if (!cache->instance)
        fprintf(stderr, "cannot open the cache \"%s\"\n", cache->ops->title);
    return cache->instance != nullptr;
}

void unload_cache(struct cache *cache)
{
    cache->ops->close(cache->instance);
    if (cache->module)
        dlclose(cache->module);
}
