/* The calls for a region that is in use for long: more references, validation and publication. */
#include "rcache/miss.h"
#include "rcache/region_lifecycle.h"
#include "rcache/validate.h"
#include "rcache/worker.h"

#include <pincache/mover.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

/* Returns 0, or a negative errno if `region` is not one of this process's regions in `cache`. */
[[nodiscard]] static int enter_with_region(struct pincache *cache, struct pincache_region *region)
{
    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    if (region && pc_region_get_entry(region) && pc_region_get_cache(region) == cache)
        return 0;
    return pincache_fail(-EINVAL,
                         "region (%p) does not belong to cache (%p) in this process: pass a region "
                         "that this process has acquired from it",
                         (void *)region, (void *)cache);
}

int pincache_retain(struct pincache *cache, struct pincache_region *region)
{
    int ret = enter_with_region(cache, region);

    if (ret < 0)
        return ret;
    if (!pc_thread_has_counter(region->counter_offset) &&
        pc_counters_grow_table(region->counter_offset) < 0)
        return pc_report_metadata_exhaustion();
    /* Without the lock, a sum could miss this increment and yet see another thread's release. */
    pc_cache_lock(cache);
    pc_entry_update_state(pc_region_get_entry(region), 0, pc_thread_get_group_bit());
    pc_thread_add_count(region->counter_offset, 1);
    pc_cache_unlock(cache);
    return 0;
}

static int report_stale_region(const struct pincache_region *region)
{
    return pincache_fail(-ESTALE,
                         "the region of %zu bytes at address %p is not cached: its memory has "
                         "changed, or cannot be monitored. Acquire the range again",
                         region->length, (void *)region->start);
}

int pincache_validate(struct pincache *cache, struct pincache_region *region)
{
    int ret = enter_with_region(cache, region);

    if (ret < 0)
        return ret;
    ret = pc_validate_whole_region(cache, region);
    /* Pairs with pc_entry_update_state() in the thread that has applied the events. */
    if (!(PC_LOAD_ACQUIRE(region->state) & PC_STATE_VALID))
        return report_stale_region(region);
    if (ret < 0)
        return pincache_fail(-EAGAIN,
                             "cannot validate the region of %zu bytes at address %p while another "
                             "memory call is in progress: try again",
                             region->length, (void *)region->start);
    return 0;
}

/* Returns 0, -ESTALE or -ENOMEM. */
[[nodiscard]] static int attach_publication(struct pincache *cache,
                                            struct pincache_publication *publication)
{
    struct pc_entry *entry = pc_region_get_entry(publication->region);

    pc_cache_lock(cache);
    if (!pc_region_get_slab(entry->region)->extensions) {
        pc_cache_unlock(cache);
        if (pc_slab_allocate_attributes(pc_region_get_slab(entry->region)) < 0)
            return pc_report_metadata_exhaustion();
        pc_cache_lock(cache);
    }
    bool is_valid = pc_lifecycle_is_indexed(entry->lifecycle);
    if (is_valid) {
        struct pc_entry_publications *list = &pc_entry_get_extension(entry)->publications;

        if (!entry->is_published)
            LIST_INIT(list);
        entry->is_published = true;
        LIST_INSERT_HEAD(list, publication, entry_link);
        TAILQ_INSERT_TAIL(&cache->publications.others, publication, state_link);
    }
    pc_cache_unlock(cache);
    return is_valid ? 0 : report_stale_region(entry->region);
}

static void detach_publication(struct pincache *cache, struct pincache_publication *publication)
{
    struct pc_publications *publications = &cache->publications;
    struct pc_entry *entry = pc_region_get_entry(publication->region);

    pc_cache_lock(cache);
    if (publication->state == PC_PUBLICATION_QUEUED) {
        TAILQ_REMOVE(&publications->queued, publication, state_link);
        pc_publications_update_descriptor(publications);
    } else {
        TAILQ_REMOVE(&publications->others, publication, state_link);
    }
    if (publication->state == PC_PUBLICATION_VALID) {
        LIST_REMOVE(publication, entry_link);
        entry->is_published = !LIST_EMPTY(&pc_entry_get_extension(entry)->publications);
    }
    pc_cache_unlock(cache);
}

int pincache_publish(struct pincache *cache, struct pincache_region *region, void *context,
                     struct pincache_publication **out)
{
    if (!out)
        return pincache_fail(-EINVAL, "pincache_publish: out is NULL");
    int ret = pincache_retain(cache, region);
    if (ret < 0)
        return ret;
    struct pincache_publication *publication = malloc(sizeof(*publication));
    if (!publication) {
        ret = pc_report_metadata_exhaustion();
        goto err_release;
    }
    *publication = (struct pincache_publication){.region = region, .context = context};
    ret = attach_publication(cache, publication);
    if (ret < 0)
        goto err_free;
    /* No event reports a change of such a region, so the worker has to look for one. */
    if (PC_LOAD_RELAXED(pc_region_get_entry(region)->validation_flags) & PC_VALIDATE_CLAIM)
        ret = pc_worker_add_publication(cache, publication);
    if (ret < 0)
        goto err_detach;
    *out = publication;
    return 0;

err_detach:
    detach_publication(cache, publication);
err_free:
    free(publication);
err_release:
    pincache_release(cache, region);
    return ret;
}

int pincache_unpublish(struct pincache *cache, struct pincache_publication *publication)
{
    if (!publication)
        return 0;
    int ret = enter_with_region(cache, publication->region);
    if (ret < 0)
        return ret;
    pc_worker_remove_publication(cache, publication);
    detach_publication(cache, publication);
    pincache_release(cache, publication->region);
    free(publication);
    return 0;
}

int pincache_get_invalidation_fd(struct pincache *cache)
{
    struct pc_publications *publications = &cache->publications;
    int ret = pc_monitor_enter();

    if (ret < 0 || (ret = pc_worker_start(cache)) < 0)
        return ret;
    pc_cache_lock(cache);
    int fd = publications->event_fd;
    if (fd < 0) {
        fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        publications->event_fd = fd = fd < 0 ? -errno : fd;
        pc_publications_update_descriptor(publications);
    }
    pc_cache_unlock(cache);
    return fd < 0
               ? pincache_fail(fd, "cannot create an eventfd: %s. Check `ulimit -n`", strerror(-fd))
               : fd;
}

int pincache_take_invalidations(struct pincache *cache, void **contexts, int capacity)
{
    struct pc_publications *publications = &cache->publications;
    int count = 0;

    if (capacity <= 0 || !contexts)
        return pincache_fail(-EINVAL,
                             "contexts (%p) with capacity %d has no room: pass an array of at "
                             "least one element",
                             (void *)contexts, capacity);
    if (pc_monitor_enter() < 0)
        return -EDEADLK;
    /* A store to `contexts` could fault, so none is made under the lock. */
    for (; count < capacity; count++) {
        pc_cache_lock(cache);
        struct pincache_publication *publication = TAILQ_FIRST(&publications->queued);
        void *context = publication ? publication->context : nullptr;
        if (publication) {
            TAILQ_REMOVE(&publications->queued, publication, state_link);
            TAILQ_INSERT_TAIL(&publications->others, publication, state_link);
            publication->state = PC_PUBLICATION_TAKEN;
            if (TAILQ_EMPTY(&publications->queued))
                pc_publications_update_descriptor(publications);
        }
        pc_cache_unlock(cache);
        if (!publication)
            break;
        contexts[count] = context;
    }
    return count;
}
