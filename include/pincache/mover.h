/*
 * Calls for programs that keep registrations for long and give their keys to peers, such as storage
 * servers. They follow the rules of <pincache/rcache.h>, and are all thread-safe.
 */
#ifndef PINCACHE_MOVER_H
#define PINCACHE_MOVER_H

#include <pincache/rcache.h>

#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Adds a reference to a region to which the caller has one, even if it has been invalidated. Each
 * reference needs its own pincache_release().
 */
int pincache_retain(struct pincache *cache, struct pincache_region *region);

/*
 * Checks that a region to which the caller has a reference still has the pages that are mapped at
 * its addresses.
 *
 * -ESTALE: its memory has changed, or the cache does not monitor this region. Acquire a new one.
 * -EAGAIN: another thread's memory call is in progress, so the answer is not known yet.
 */
int pincache_validate(struct pincache *cache, struct pincache_region *region);

struct pincache_publication;

/*
 * Records that peers have the key of a region to which the caller has a reference. The publication
 * has a reference of its own, so the key works until pincache_unpublish(). When the region is
 * invalidated, pincache_take_invalidations() returns `context` once.
 *
 * -ESTALE: as for pincache_validate().
 */
int pincache_publish(struct pincache *cache, struct pincache_region *region, void *context,
                     struct pincache_publication **out);

/* Frees a publication, drops its reference, and discards its invalidation if one is waiting. */
int pincache_unpublish(struct pincache *cache, struct pincache_publication *publication);

/*
 * Returns a descriptor that is readable while pincache_take_invalidations() has something to
 * return. The cache owns it: poll it, but do not read or close it.
 */
int pincache_get_invalidation_fd(struct pincache *cache);

/*
 * Stores the contexts of up to `capacity` publications whose regions have been invalidated, oldest
 * first, and returns their number. It does not block.
 */
int pincache_take_invalidations(struct pincache *cache, void **contexts, int capacity);

/*
 * Has a background thread acquire and release what `request` describes, so that a later acquire is
 * a hit. The mode must be PINCACHE_MODE_ACQUIRE or PINCACHE_MODE_KEPT. A failure of that acquire
 * shows only in the statistics.
 *
 * -EAGAIN: too many requests are waiting, or the thread cannot be started.
 * -EOPNOTSUPP: the registrar has PINCACHE_UNPIN_IN_CALLS, or the request is for a dma-buf.
 */
int pincache_prefetch(struct pincache *cache, const struct pincache_request *request);

/* A part of a buffer, and the region that covers it. */
struct pincache_segment {
    void *address;
    size_t length;
    struct pincache_region *region;
};

/*
 * Acquires all of `buffers`, or none. `options` has the rights and the other arguments; its
 * `length` is ignored, and its `address` only goes with `dmabuf_offset`. Unless `max_length` is 0,
 * a buffer whose pages exceed it is split at the multiples of `max_length`. Empty buffers are
 * skipped.
 *
 * `*segment_count` is the capacity of `segments`, and receives the number of segments.
 *
 * -ENOBUFS: that number exceeds the capacity. Nothing has been acquired.
 * -EINVAL: `max_length` is less than a page, or as for pincache_acquire_request().
 */
int pincache_acquire_vector(struct pincache *cache, const struct pincache_request *options,
                            const struct iovec *buffers, size_t buffer_count, size_t max_length,
                            struct pincache_segment *segments, size_t *segment_count);

/* Releases the region of each segment. */
void pincache_release_vector(struct pincache *cache, const struct pincache_segment *segments,
                             size_t segment_count);

/*
 * Promises, for all caches of this process, that no process punches, truncates or removes the pages
 * of a shared or file mapping. Its hits then cost what those of private memory do. Its regions are
 * still evicted, and invalidated by this process's memory calls. An unmap ends the promise.
 *
 * -EFAULT: part of the range is not mapped.
 * -EOPNOTSUPP: it is device memory, or no monitor can detect its unmap.
 * -EAGAIN: other threads kept remapping it.
 */
int pincache_promise_stable(struct pincache *cache, void *address, size_t length);

/*
 * Inside `pin`, returns what pincache_region_get_request() does, without the need for the region.
 * A registrar that may be called with another registrar's handle uses it. Otherwise returns NULL.
 */
const struct pincache_request *pincache_get_pin_request(void);

#ifdef __cplusplus
}
#endif

#endif
