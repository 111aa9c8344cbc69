/*
 * The adapter for libfabric's MR cache, with its default monitor.
 *
 * The cache is internal: the static library has its symbols, but no package has its header. This
 * file therefore declares the structs with the layout of release 1.17.0 on 64-bit machines, and
 * configure accepts no other release. The static library can be linked only into a program, so this
 * adapter is not a module. It installs no hook until a cache is opened.
 */
#define CACHE_TITLE "libfabric 1.17"
#define OPS_SYMBOL libfabric_adapter_ops
#include "tests/cache_adapters/adapter.h"

#include <stdlib.h>
#include <sys/uio.h>

struct fabric_key {
    struct iovec range;
    char device[88]; /* all zero for host memory */
};

struct fabric_entry {
    struct fabric_key key;
    char internal[40];
    char handle[];
};

struct fabric_cache {
    char before_size[152];
    size_t handle_size;
    char before_callbacks[208];
    int (*pin)(struct fabric_cache *cache, struct fabric_entry *entry);
    void (*unpin)(struct fabric_cache *cache, struct fabric_entry *entry);

    /* The adapter's own members. The cache uses only the domain's reference count and provider. */
    struct pincache_registrar registrar;
    void *domain[128];
};

static constexpr int DOMAIN_PROVIDER_INDEX = 19;
static constexpr int MEMORY_TYPE_COUNT = 6;

extern struct {
    size_t max_entries, max_bytes;
} cache_params;
extern void *default_monitor;
extern char core_prov[];

void fi_param_init(void);
void ofi_mem_init(void);
void ofi_hmem_init(void);
void ofi_monitors_init(void);
int ofi_mr_cache_init(void *domain, void **monitors, struct fabric_cache *cache);
void ofi_mr_cache_cleanup(struct fabric_cache *cache);
int ofi_mr_cache_search(struct fabric_cache *cache, const struct fabric_key *key,
                        struct fabric_entry **entry);
void ofi_mr_cache_delete(struct fabric_cache *cache, struct fabric_entry *entry);

/* These stubs keep the providers, and the libraries that they need, out of the link. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it defines a function. */
#define STUB_PROVIDER(provider)                                                                    \
    void *fi_##provider##_ini(void)                                                                \
    {                                                                                              \
        return nullptr;                                                                            \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
STUB_PROVIDER(efa)
STUB_PROVIDER(psm)
STUB_PROVIDER(psm2)
STUB_PROVIDER(verbs)
STUB_PROVIDER(shm)
STUB_PROVIDER(rxm)

static int pin_region(struct fabric_cache *cache, struct fabric_entry *entry)
{
    return cache->registrar.pin(cache->registrar.context, entry->key.range.iov_base,
                                entry->key.range.iov_len, PINCACHE_LOCAL_WRITE, entry->handle);
}

static void unpin_region(struct fabric_cache *cache, struct fabric_entry *entry)
{
    cache->registrar.unpin(cache->registrar.context, entry->handle);
}

static void *open_cache(const struct cache_setup *setup)
{
    struct fabric_cache *cache = calloc(1, sizeof(*cache));
    void *monitors[MEMORY_TYPE_COUNT] = {};

    if (!cache)
        return nullptr;
    /* Run only the initialization that the cache needs. No provider is started. */
    if (!default_monitor) {
        fi_param_init();
        ofi_mem_init();
        ofi_hmem_init();
        ofi_monitors_init();
    }
    monitors[0] = default_monitor;
    cache_params.max_entries = setup->max_entries ? setup->max_entries : SIZE_MAX;
    cache_params.max_bytes = SIZE_MAX;

    cache->handle_size = setup->registrar.handle_size;
    cache->pin = pin_region;
    cache->unpin = unpin_region;
    cache->registrar = setup->registrar;
    cache->domain[DOMAIN_PROVIDER_INDEX] = core_prov;
    if (ofi_mr_cache_init((void *)cache->domain, monitors, cache) != 0) {
        free(cache);
        return nullptr;
    }
    return cache;
}

static void close_cache(void *cache)
{
    ofi_mr_cache_cleanup(cache);
    free(cache);
}

ALWAYS_INLINE void *acquire_region(void *cache, void *address, size_t length)
{
    struct fabric_key key = {.range = {address, length}};
    struct fabric_entry *entry;

    return ofi_mr_cache_search(cache, &key, &entry) == 0 ? entry : nullptr;
}

ALWAYS_INLINE void *get_handle(void *region)
{
    return ((struct fabric_entry *)region)->handle;
}

ALWAYS_INLINE void release_region(void *cache, void *region)
{
    ofi_mr_cache_delete(cache, region);
}
