/* A preloaded library that opens every cache without monitors, so that --check gets stale data. */
#include <pincache/rcache.h>

#include <dlfcn.h>

int pincache_open(const struct pincache_registrar *registrar, const struct pincache_config *config,
                  struct pincache **out)
{
    typeof(pincache_open) *real_open = dlsym(RTLD_NEXT, "pincache_open");
    struct pincache_registrar unmonitored_registrar = *registrar;

    unmonitored_registrar.flags |= PINCACHE_OWNER_INVALIDATES;
    return real_open(&unmonitored_registrar, config, out);
}
