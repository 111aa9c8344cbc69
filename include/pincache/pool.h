/*
 * Pools of fixed-size buffers in memory that is registered once.
 *
 * A pool maps and registers its memory in large blocks, called slabs, and divides each slab into
 * buffers. A function that returns int returns 0 or a negative errno, and after a failure
 * pincache_last_error() describes the cause.
 */
#ifndef PINCACHE_POOL_H
#define PINCACHE_POOL_H

#include <pincache/rcache.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pincache_pool;

#define PINCACHE_POOL_MAX_BUFFERS (UINT32_C(1) << 24)

/*
 * The descriptor of one buffer, which the caller must not modify. It is stored outside the slab, so
 * that a peer with access to the slab cannot overwrite it.
 */
struct pincache_buffer {
    void *address;
    void *key;      /* the handle that `pin` filled for the slab; NULL if it is not registered */
    uint32_t index; /* the pool's buffers are numbered consecutively from 0 */
    uint32_t link;  /* for the pool's internal use */
    uint64_t reserved;
};

/* Bits of pincache_pool_config.flags. */
enum {
    /* The caller serializes all calls on the pool, so the pool uses no atomic instruction. */
    PINCACHE_POOL_SERIAL = 1,
    /* The first pincache_pool_take() creates the first slab, instead of pincache_pool_create(). */
    PINCACHE_POOL_LAZY = 2
};

/*
 * `slab_buffers` is required, and so is `buffer_size` or `extra_size`. In the other fields, zero
 * selects the default.
 */
struct pincache_pool_config {
    size_t buffer_size;
    size_t extra_size;     /* bytes for the caller's use after each descriptor; at most 65536 */
    size_t alignment;      /* of a buffer: a power of two up to the page size; by default 64 */
    size_t page_size;      /* of a slab; by default the PAGE_SIZE setting */
    uint32_t slab_buffers; /* buffers per slab; more if its last page has space for them */
    uint32_t max_buffers;  /* by default `slab_buffers`, so that the pool never grows */
    unsigned flags;

    /*
     * Set at most one of `cache` and `registrar`, to register each slab with the rights in
     * `access`. The registrar is copied. With neither, the slabs are not registered.
     */
    struct pincache *cache;
    const struct pincache_registrar *registrar;
    unsigned access;

    /*
     * Optional. Called once for each buffer of a new slab, with the extra bytes set to zero. It
     * must not call pincache_pool_take() on this pool.
     */
    void (*init)(void *context, struct pincache_buffer *buffer);
    void *context;
};

/*
 * Creates a pool and, unless PINCACHE_POOL_LAZY is set, its first slab.
 *
 * If config->cache is set, that cache must stay open until the pool is destroyed.
 *
 * -EINVAL: `config` or `out` is NULL, or a field of `config` is out of range.
 * Any other error comes from mapping or registering the slab.
 */
int pincache_pool_create(const struct pincache_pool_config *config, struct pincache_pool **out);

/*
 * Unpins the slabs and frees the pool.
 *
 * No other call on the pool may be in progress.
 *
 * -EBUSY: a buffer has been taken and not released. The pool stays usable.
 */
int pincache_pool_destroy(struct pincache_pool *pool);

/*
 * Destroys the pool even if buffers are still taken, and returns the number of those buffers.
 *
 * Use it after destroying the device queues on which the buffers were posted. No other call on the
 * pool may be in progress.
 */
size_t pincache_pool_force_destroy(struct pincache_pool *pool);

/*
 * Takes a free buffer from the pool.
 *
 * It returns the most recently released buffer, and adds a slab if no buffer is free. The call is
 * thread-safe, and lock-free unless it adds a slab.
 *
 * -ENOBUFS: all `max_buffers` buffers are taken.
 * Any other error comes from mapping or registering a slab, and a later call tries again.
 */
int pincache_pool_take(struct pincache_pool *pool, struct pincache_buffer **out);

/*
 * Returns a buffer to its pool.
 *
 * Any thread may release a buffer. A failed call changes nothing.
 *
 * -EINVAL: `buffer` does not belong to `pool`.
 * -EALREADY: `buffer` is already free.
 */
int pincache_pool_release(struct pincache_pool *pool, struct pincache_buffer *buffer);

/*
 * Returns the buffer at `index`, whether it is taken or free.
 *
 * The result is NULL unless `index` is less than pincache_pool_capacity(). The call is thread-safe
 * and takes constant time.
 */
struct pincache_buffer *pincache_pool_at(const struct pincache_pool *pool, uint32_t index);

/* Returns the number of buffers in the pool's current slabs, taken or free. Thread-safe. */
uint32_t pincache_pool_capacity(const struct pincache_pool *pool);

/*
 * Returns the address of a buffer's `extra_size` bytes.
 *
 * They are aligned for any type, and keep their contents when the buffer is released and taken.
 */
static inline void *pincache_buffer_extra(struct pincache_buffer *buffer)
{
    return buffer + 1;
}

/* Returns the buffer for which pincache_buffer_extra() returns `extra`. */
static inline struct pincache_buffer *pincache_buffer_of(void *extra)
{
    return (struct pincache_buffer *)extra - 1;
}

#ifdef __cplusplus
}
#endif

#endif
