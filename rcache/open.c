/* Opens and closes caches. */
#include "rcache/growth.h"
#include "rcache/invalidate.h"
#include "rcache/reporter.h"
#include "rcache/revoke.h"
#include "rcache/settings.h"
#include "rcache/startup.h"
#include "rcache/stats.h"
#include "rcache/unpin.h"
#include "rcache/worker.h"
#include "util/cancellation.h"
#include "util/page_alloc.h"

#include <errno.h>
#include <stdlib.h>

constexpr size_t MAX_HANDLE_SIZE = 64 * 1024;
constexpr unsigned KNOWN_REGISTRAR_FLAGS =
    PINCACHE_UNPIN_IN_CALLS | PINCACHE_OWNER_INVALIDATES | PINCACHE_PIN_SUPPORTS_DMABUF;

[[nodiscard]] static int check_registrar(const struct pincache_registrar *registrar)
{
    if (!registrar || !registrar->pin || !registrar->unpin)
        return pincache_fail(-EINVAL,
                             "%s is NULL: a cache needs a registrar with both pin and unpin",
                             !registrar        ? "registrar"
                             : !registrar->pin ? "registrar->pin"
                                               : "registrar->unpin");
    if (registrar->handle_size > MAX_HANDLE_SIZE)
        return pincache_fail(-EINVAL,
                             "registrar->handle_size (%zu) exceeds the limit of %zu: store a "
                             "pointer to the data in the handle",
                             registrar->handle_size, MAX_HANDLE_SIZE);
    if (registrar->flags & ~KNOWN_REGISTRAR_FLAGS)
        return pincache_fail(-EINVAL,
                             "registrar->flags (0x%x) has unknown bits: zero the fields that you "
                             "do not set, or upgrade libpincache",
                             registrar->flags);
    return 0;
}

static int report_out_of_memory(void)
{
    return pincache_fail(-ENOMEM, "cannot allocate a new cache: the process is out of memory");
}

static void free_cache(struct pincache *cache)
{
    /* In a forked child, the cache's hit counters are in a slab that it no longer owns. */
    pc_lock_caches();
    if (cache->slabs.end_number)
        pc_counters_clear(cache->head.hit_counter_offset, PC_SLAB_RESERVED_COUNTERS);
    pc_unlock_caches();
    pc_slabs_release(&cache->slabs);
    pc_free_pages(cache->index.buckets, sizeof(*cache->index.buckets) << cache->index.bucket_bits);
    pc_lookup_destroy_table(&cache->lookup_table);
    pc_destroy_reporter(cache);
    pc_worker_destroy(cache);
    pc_publications_destroy(&cache->publications);
    free(cache);
}

/* Whether or not this succeeds, free_cache() can follow it. */
[[nodiscard]] static int init_cache(struct pincache *cache,
                                    const struct pincache_registrar *registrar,
                                    const struct pincache_config *config)
{
    /* The monitor sets `pending_word` when it has one. Until then, a second test does no harm. */
    *cache = (struct pincache){.head.status_word = &pc_process->monitor_status,
                               .head.pending_word = &pc_process->monitor_status,
                               .head.pending_mask = PC_PENDING_MASK,
                               .registrar = *registrar};
    pc_slabs_init(&cache->slabs, registrar->handle_size);
    pc_cache_reset(cache);
    pc_init_subscriber(cache);
    if (pc_lookup_init_table(&cache->lookup_table, &cache->head) < 0 || pc_grow_entries(cache) < 0)
        return report_out_of_memory();
    cache->head.hit_counter_offset = (cache->slabs.end_number - 1) * PC_SLAB_COUNTER_BYTES;

    int ret = pc_config_resolve(config, &cache->config);
    /* A config has only the number that `auto` was resolved to. */
    cache->shares_max_bytes = cache->config.max_bytes == pc_get_automatic_max_bytes();
    return ret == 0 && pc_create_reporter(cache) < 0 ? report_out_of_memory() : ret;
}

int pincache_open(const struct pincache_registrar *registrar, const struct pincache_config *config,
                  struct pincache **out)
{
    int ret = check_registrar(registrar);

    if (ret < 0)
        return ret;
    if (!out)
        return pincache_fail(-EINVAL, "pincache_open: out is NULL");
    if (pc_init_shared_state() < 0)
        return report_out_of_memory();
    if (pc_monitor_enter() < 0)
        return -EDEADLK;

    struct pincache *cache = aligned_alloc(alignof(struct pincache), sizeof(*cache));
    if (!cache)
        return report_out_of_memory();
    ret = init_cache(cache, registrar, config);
    if (ret < 0) {
        free_cache(cache);
        return ret;
    }
    pc_lock_caches();
    SLIST_NEXT(cache, link) = SLIST_FIRST(&pc_open_caches);
    /* Pairs with reset_after_fork() in a child that is forked now, which walks the list. */
    PC_STORE_RELEASE(SLIST_FIRST(&pc_open_caches), cache);
    pc_unlock_caches();
    pc_start_snapshots(cache);
    if (cache->config.starts_at_open)
        pc_start_cache(cache);
    *out = cache;
    return 0;
}

/* Returns the number of regions with references. Closes the cache if that is 0 or `force` is set.
 */
static size_t close_cache(struct pincache *cache, bool force)
{
    PC_DISABLE_CANCELLATION();
    struct pc_unpin_batch batch = STAILQ_HEAD_INITIALIZER(batch);
    struct pincache_stats stats;

    pc_worker_stop(cache);
    pc_cache_lock(cache);
    pc_collect_stats(cache, &stats);
    size_t busy_count = pc_revoke_range(cache, (struct pc_range){0, UINTPTR_MAX}, force, &batch);
    if (!busy_count || force)
        SLIST_REMOVE(&pc_open_caches, cache, pincache, link);
    pc_unlock_and_unpin(cache, &batch);
    if (!busy_count || force) {
        pc_wait_for_unpins(cache);
        pc_finish_reporter(cache, &stats);
        pc_stop_cache(cache);
        free_cache(cache);
    } else {
        pc_worker_resume(cache);
    }
    return busy_count;
}

int pincache_close(struct pincache *cache)
{
    if (!cache)
        return 0;
    if (pc_enter_revoke() < 0)
        return -EDEADLK;

    size_t busy_count = close_cache(cache, false);
    if (busy_count)
        return pincache_fail(-EBUSY,
                             "cannot close the cache: %zu regions have references. Call "
                             "pincache_release() for them first",
                             busy_count);
    return 0;
}

size_t pincache_force_close(struct pincache *cache)
{
    return cache && pc_enter_revoke() == 0 ? close_cache(cache, true) : 0;
}
