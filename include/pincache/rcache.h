/*
 * The registration cache.
 *
 * Calls return 0 or a negative errno, and pincache_last_error() then describes the cause. Every
 * call is thread-safe, and any thread may release a region. Each successful acquire adds a
 * reference to a region, and only pincache_force_close() unpins a region that has a reference.
 */
#ifndef PINCACHE_RCACHE_H
#define PINCACHE_RCACHE_H

#include <pincache/error.h>
#include <pincache/settings.h>
#include <pincache/stats.h>
#include <pincache/version.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * The calls that are marked PINCACHE_INLINE compile into the caller. The library also exports
 * them. Define PINCACHE_NO_INLINE before including any pincache header to call the exported ones.
 */
#ifndef PINCACHE_INLINE
#ifdef PINCACHE_NO_INLINE
#define PINCACHE_INLINE
#else
#define PINCACHE_INLINE static inline __attribute__((always_inline))
#endif
#endif

struct pincache;
struct pincache_region;

/* Access rights, with the values of IBV_ACCESS_. Local reading is implied, so 0 is valid. */
enum {
    PINCACHE_LOCAL_WRITE = 1,
    PINCACHE_REMOTE_WRITE = 2,
    PINCACHE_REMOTE_READ = 4,
    PINCACHE_REMOTE_ATOMIC = 8
};

/* Flags of a registrar. */
enum {
    /* `unpin` runs only inside calls on this cache, never on the library's background thread. */
    PINCACHE_UNPIN_IN_CALLS = 1,
    /*
     * The cache uses no monitor and caches any memory. Its owner reports every change with
     * pincache_invalidate(). Use it for memory whose allocator the owner controls, such as a GPU's.
     */
    PINCACHE_OWNER_INVALIDATES = 2,
    /* For a PINCACHE_MEMORY_DMABUF request, `pin` registers the dma-buf and not the address. */
    PINCACHE_PIN_SUPPORTS_DMABUF = 4
};

/*
 * The callbacks that register memory. `pin` and `unpin` may run on any thread, several at once, and
 * may allocate. They never run inside a memory hook or under a lock that a hit needs. Each must
 * return on the kernel thread that called it. `pin` may also throw a C++ exception or be cancelled.
 *
 * `pin` gets whole pages, and `handle_size` bytes (64 KiB at most) at `handle` to fill. Those bytes
 * are aligned as malloc's are, and keep their address until `unpin` returns. `pin` returns 0 or a
 * negative errno. After three errors the cache evicts idle regions and retries: -ENOMEM and -EAGAIN
 * mean the locked-memory limit, which the process's other caches share, and -ENOSPC means a limit
 * of this registrar alone.
 *
 * Later versions add fields only at the end, and read such a field only if its own new bit is set
 * in `flags`. A library rejects a bit that it does not know.
 */
struct pincache_registrar {
    void *context;
    size_t handle_size;
    int (*pin)(void *context, void *base, size_t length, unsigned access, void *handle);
    void (*unpin)(void *context, void *handle);
    unsigned flags;
};

/*
 * Opens a cache, copying both structs. A NULL config means the defaults and the environment. The
 * cache starts its monitors and threads at its first miss.
 *
 * -EINVAL: an invalid registrar, config or setting, which pincache_last_error() names.
 * -ENOMEM: no memory for the cache's metadata.
 */
int pincache_open(const struct pincache_registrar *registrar, const struct pincache_config *config,
                  struct pincache **out);

/*
 * Unpins every region, reports the statistics if the settings ask for it, and frees the cache. No
 * other call on the cache may be in progress. Returns -EBUSY, and the cache stays usable, if a
 * region has a reference. Returns -EDEADLK inside `unpin`.
 */
int pincache_close(struct pincache *cache);

/*
 * Closes the cache even if regions have references, for an application that is shutting down. Those
 * regions are unpinned and must not be used or released again. Returns their number. Inside `unpin`
 * it does nothing.
 */
size_t pincache_force_close(struct pincache *cache);

/*
 * Adds a reference to a region that covers the range with at least the rights in `access`. Pins a
 * new region if the cache has none.
 *
 * -EINVAL: `length` is 0, the range wraps around the address space, or `access` has unknown bits.
 * -EFAULT: part of the range is not mapped.
 * Any other error comes from `pin`. An exhaustion error is returned only once no region is idle, or
 * if the request alone exceeds the locked-memory limit.
 */
PINCACHE_INLINE int pincache_acquire(struct pincache *cache, void *address, size_t length,
                                     unsigned access, struct pincache_region **out);

/* Returns the bytes that `pin` filled for a region to which the caller has a reference. */
PINCACHE_INLINE void *pincache_handle(struct pincache_region *region);

/* Drops one reference to a region. */
PINCACHE_INLINE void pincache_release(struct pincache *cache, struct pincache_region *region);

/*
 * As pincache_acquire(), but returns -ENOENT instead of pinning. It is counted as neither a hit nor
 * a miss.
 */
int pincache_find(struct pincache *cache, void *address, size_t length, unsigned access,
                  struct pincache_region **out);

/*
 * As pincache_acquire(), but always pins a new region, which no other call finds and which its
 * release unpins. Only `pin` checks the address, so it need not be mapped in this process.
 */
int pincache_acquire_bypass(struct pincache *cache, void *address, size_t length, unsigned access,
                            struct pincache_region **out);

/*
 * As pincache_acquire(), but the region is never evicted or flushed. It stays cached until it is
 * revoked or invalidated; any call that tries to unmap, remap or discard its pages invalidates it.
 * Memory that no monitor can watch is cached too, and the caller must then revoke the region before
 * the memory changes.
 *
 * -EAGAIN: other threads changed the memory during every attempt to pin it.
 */
int pincache_acquire_kept(struct pincache *cache, void *address, size_t length, unsigned access,
                          struct pincache_region **out);

/* Values of a request's `mode`. Each selects the behaviour of one call. */
enum {
    PINCACHE_MODE_ACQUIRE, /* pincache_acquire() */
    PINCACHE_MODE_FIND,    /* pincache_find() */
    PINCACHE_MODE_KEPT,    /* pincache_acquire_kept() */
    PINCACHE_MODE_BYPASS   /* pincache_acquire_bypass() */
};

/* Values of a request's `memory_type`. */
enum {
    PINCACHE_MEMORY_UNKNOWN,
    PINCACHE_MEMORY_HOST,
    PINCACHE_MEMORY_DEVICE,
    PINCACHE_MEMORY_DMABUF /* `dmabuf_fd` and `dmabuf_offset` identify the pages */
};

/*
 * The arguments of pincache_acquire_request(). Zero the struct, then set `size`, `address`,
 * `length` and any other field that applies. Later versions add fields only at the end, and zero
 * always selects the earlier behaviour.
 */
struct pincache_request {
    size_t size; /* sizeof(struct pincache_request) */
    void *address;
    size_t length;
    void *registrar_argument;    /* for `pin` only; it does not affect matching */
    uint64_t key;                /* any value; separates regions, such as those of two tenants */
    uint64_t dmabuf_offset;      /* the offset in the dma-buf of the byte at `address` */
    uint32_t access;             /* access rights */
    uint32_t mode;               /* a PINCACHE_MODE_ value */
    uint32_t registration_flags; /* defined by the registrar, such as relaxed ordering */
    uint32_t memory_type;        /* a PINCACHE_MEMORY_ value */
    int32_t device;              /* for `pin` only: the index of the device that has the memory */
    int32_t dmabuf_fd;
};

/*
 * As the call that `request->mode` selects, with additional arguments. A region serves a request
 * only if both have the same `registration_flags`, `key` and dma-buf. The other acquire calls use 0
 * for the first two, and no dma-buf. Apart from PINCACHE_MEMORY_DMABUF, `memory_type` is a hint for
 * `pin`, and the cache still checks the memory itself.
 *
 * A dma-buf is matched by its file, not by the descriptor's number, and by the difference between
 * `address` and `dmabuf_offset`, which must be a multiple of the page size. `address` need not be
 * mapped. `pin` must keep a reference to the file until `unpin`, as ibv_reg_dmabuf_mr() does. A
 * cached region therefore keeps the memory allocated: revoke its range before freeing the buffer.
 *
 * -EINVAL: as for pincache_acquire(); or `size`, `mode`, `memory_type` or `dmabuf_offset` is
 * invalid; or a field that this version of the library does not know is not zero.
 * -EBADF: `dmabuf_fd` is not an open descriptor.
 * -EOPNOTSUPP: the request is for a dma-buf, and the registrar lacks PINCACHE_PIN_SUPPORTS_DMABUF.
 */
int pincache_acquire_request(struct pincache *cache, const struct pincache_request *request,
                             struct pincache_region **out);

/*
 * Inside `pin`, returns the request that the region is being pinned for, whichever acquire call
 * made it. Pass pincache_region_of(handle). The result is valid until `pin` returns. For a region
 * that is already pinned, returns NULL. A pool makes a PINCACHE_MODE_BYPASS request for each slab.
 *
 * The range given to `pin` may start below the request's `address`. In a dma-buf, the offset of
 * `base` is dmabuf_offset - (address - base).
 */
const struct pincache_request *pincache_region_get_request(const struct pincache_region *region);

/*
 * Ensures that no later acquire gets a region that overlaps the range and was pinned before this
 * call. It never allocates or unpins, so a memory hook may call it. Idle regions are unpinned soon
 * afterwards, and the others at their last release. Returns -EINVAL if the range wraps around the
 * address space. An empty range has no effect.
 */
int pincache_invalidate(struct pincache *cache, void *address, size_t length);

/*
 * Unpins every region that overlaps the range before it returns, so that keys given to peers stop
 * working. Returns -EBUSY, and changes nothing, if one of those regions has a reference. Returns
 * -EDEADLK inside `unpin`.
 */
int pincache_revoke(struct pincache *cache, void *address, size_t length);

/* Unpins every idle region, except those from pincache_acquire_kept(). */
int pincache_flush(struct pincache *cache);

/* Unpins the least recently used idle region. Returns -ENOENT if there is none. */
int pincache_evict(struct pincache *cache);

/*
 * Return the range and the rights that were pinned. Call them with a reference to the region, or
 * inside `pin` or `unpin`.
 */
void *pincache_region_base(const struct pincache_region *region);
size_t pincache_region_length(const struct pincache_region *region);
unsigned pincache_region_access(const struct pincache_region *region);

/* Returns the region that a handle belongs to: the inverse of pincache_handle(). */
PINCACHE_INLINE struct pincache_region *pincache_region_of(void *handle);

/*
 * Tries to start one monitor, named by a PINCACHE_MONITOR_ value, as a cache's first miss would.
 *
 * -EOPNOTSUPP: the monitor does not work in this process, and pincache_last_error() says why.
 * -EINVAL: `monitor` is not a PINCACHE_MONITOR_ value.
 */
int pincache_monitor_probe(unsigned monitor);

#ifndef PINCACHE_NO_INLINE
#include <pincache/hit.h>
#endif

#ifdef __cplusplus
}
#endif

#endif
