/*
 * pincache for programs that use libibverbs: a registrar, pools with prebuilt work requests, and
 * shared receive queues. Link with pkg-config's pincache-verbs.
 *
 * Calls return 0 or a negative errno, and pincache_last_error() then describes the cause.
 */
#ifndef PINCACHE_VERBS_H
#define PINCACHE_VERBS_H

#include <pincache/rcache.h>

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The handle that pincache_handle() returns for a region of the verbs registrar. */
struct pincache_verbs_key {
    uint32_t lkey;
    uint32_t rkey;
    struct ibv_mr *mr;
};

/*
 * Initializes a registrar that registers memory in a protection domain. `pd` must outlive every
 * cache that uses the registrar. Thread-safe.
 *
 * PINCACHE_REMOTE_WRITE and PINCACHE_REMOTE_ATOMIC imply local write access, which verbs requires
 * for them. On iWARP, PINCACHE_LOCAL_WRITE also implies remote write access, which the destination
 * of an RDMA read requires there. Read-only memory can be registered with an `access` of 0 or
 * PINCACHE_REMOTE_READ.
 *
 * A key covers whole pages. It stays valid while its region is cached, even after
 * pincache_release(). Call pincache_revoke() to invalidate it.
 */
void pincache_verbs_registrar(struct ibv_pd *pd, struct pincache_registrar *out);

/*
 * Bits of a request's `registration_flags` for the verbs registrars, which ignore the lower 24
 * bits. They also register the dma-buf of a PINCACHE_MEMORY_DMABUF request.
 */
enum {
    /* The device may reorder its accesses to the region. A device that cannot ignores the bit. */
    PINCACHE_VERBS_RELAXED_ORDERING = 1 << 24,
    /* The pages are not pinned. Gives -EOPNOTSUPP on a device without on-demand paging. */
    PINCACHE_VERBS_ON_DEMAND = 1 << 25
};

/*
 * As pincache_verbs_registrar(), but registers each region in all of `pds`, an array that ends with
 * NULL and outlives the caches too. A handle is an array of keys, in the order of `pds`. Returns
 * -EINVAL if `pds` is empty.
 */
int pincache_verbs_group_registrar(struct ibv_pd *const *pds, struct pincache_registrar *out);

struct pincache_verbs_pool;

/* Flags of a verbs pool. With neither of the first two, buffers have keys but no work requests. */
enum {
    PINCACHE_VERBS_SEND = 1,
    PINCACHE_VERBS_RECEIVE = 2,
    /* For UD queue pairs: each receive request includes 40 bytes for the routing header. */
    PINCACHE_VERBS_DATAGRAM = 4
};

/* Zero is the default of every field but `payload_size` and `slab_buffers`. */
struct pincache_verbs_pool_config {
    uint32_t payload_size;
    uint32_t slab_buffers; /* as in struct pincache_pool_config */
    uint32_t max_buffers;
    unsigned flags;
    unsigned access;      /* remote access rights; local write access is always granted */
    uint64_t first_wr_id; /* each work request's wr_id is this plus its buffer's index */
    size_t extra_size;    /* bytes for the caller's use in each buffer, initially zero */

    /*
     * By default the pool registers its slabs directly. If `cache` is set, it must use the same
     * protection domain; the pool then registers through it, which evicts idle regions when memory
     * runs short. If `registrar` is set, its handle must be a struct pincache_verbs_key.
     */
    struct pincache *cache;
    const struct pincache_registrar *registrar;

    size_t page_size; /* as in struct pincache_pool_config */
};

/* The pool initializes this once. Changes that the caller makes to a work request persist. */
struct pincache_verbs_buffer {
    void *payload;          /* aligned to 64 bytes */
    struct ibv_grh *header; /* a received datagram's routing header; NULL in other pools */
    uint32_t lkey;
    uint32_t rkey;
    struct ibv_send_wr *send;    /* a signalled IBV_WR_SEND of the whole payload, or NULL */
    struct ibv_recv_wr *receive; /* a receive request for the whole payload, or NULL */
    void *extra;
};

/*
 * Creates a pool and registers its first slab. `pd` must outlive the pool. Thread-safe.
 *
 * -EINVAL: a field of `config` is out of range.
 * -ENOMEM: memory or the locked-memory limit is exhausted.
 * Any other error comes from the registration.
 */
int pincache_verbs_pool_create(struct ibv_pd *pd, const struct pincache_verbs_pool_config *config,
                               struct pincache_verbs_pool **out);

/*
 * Deregisters and frees the pool, including buffers that are still taken. First destroy the queues
 * on which its buffers are posted. No other call on `pool` may be in progress.
 */
void pincache_verbs_pool_destroy(struct pincache_verbs_pool *pool);

/*
 * Takes a free buffer and stores its index in `index`. Errors and thread safety are as in
 * pincache_pool_take().
 */
int pincache_verbs_pool_take(struct pincache_verbs_pool *pool, uint32_t *index);

/*
 * Returns a buffer to the pool. Any thread may call it.
 *
 * -EINVAL: no buffer has this `index`.
 * -EALREADY: the buffer is not taken.
 */
int pincache_verbs_pool_release(struct pincache_verbs_pool *pool, uint32_t index);

/*
 * Returns the buffer with this index, or NULL if there is none. It takes constant time.
 * Thread-safe.
 */
struct pincache_verbs_buffer *pincache_verbs_pool_at(const struct pincache_verbs_pool *pool,
                                                     uint32_t index);

/*
 * Sets the number of payload bytes to send, and returns the request for ibv_post_send(). The pool
 * must have PINCACHE_VERBS_SEND, and `length` must not exceed its payload_size.
 */
static inline struct ibv_send_wr *pincache_verbs_send_request(struct pincache_verbs_buffer *buffer,
                                                              uint32_t length)
{
    /* Some adapters take a scatter entry of length 0 to mean 2 GiB. */
    buffer->send->num_sge = length != 0;
    buffer->send->sg_list->length = length;
    return buffer->send;
}

struct pincache_srq;

/* For pincache_srq_modify(): keeps the current value of this parameter. */
#define PINCACHE_SRQ_KEEP UINT32_MAX

struct pincache_srq_attributes {
    uint32_t size;      /* maximum number of posted receives */
    uint32_t max_sge;   /* maximum number of scatter entries in a receive; 0 means 1 */
    uint32_t low_water; /* notifications fire when fewer receives than this remain posted */
};

/*
 * Creates a shared receive queue. `pd` must outlive it. Thread-safe.
 *
 * -EOPNOTSUPP: the device does not support shared receive queues.
 * -EINVAL: `size` is 0, `size` or `max_sge` exceeds the device's limit, or `low_water` exceeds
 * `size`.
 */
int pincache_srq_create(struct ibv_pd *pd, const struct pincache_srq_attributes *attributes,
                        struct pincache_srq **out);

/*
 * Destroys a shared receive queue. It first completes the pending notifications with -ECANCELED,
 * and then blocks until every reference from pincache_srq_acquire() is released. Only the queue's
 * creator may call it, and never from a notification callback.
 *
 * -EBUSY: a queue pair is still attached. The queue stays usable.
 */
int pincache_srq_destroy(struct pincache_srq *srq);

/* Returns the queue's id. An id is never 0 and never reused in a process. Thread-safe. */
uint64_t pincache_srq_id(const struct pincache_srq *srq);

/*
 * Looks up a queue by its id, and takes a reference to it. Thread-safe.
 *
 * -ENOENT: no queue has this `id`, or the queue is being destroyed.
 */
int pincache_srq_acquire(uint64_t id, struct pincache_srq **out);

/*
 * Releases one reference from pincache_srq_acquire(). Any thread may call it.
 *
 * -EALREADY: `srq` has no reference.
 */
int pincache_srq_release(struct pincache_srq *srq);

/*
 * Returns the verbs queue, for ibv_create_qp() and ibv_post_srq_recv(). Do not change its
 * srq_context, which the library uses.
 */
struct ibv_srq *pincache_srq_verbs(const struct pincache_srq *srq);

/* Stores the sizes that the device granted, and the low-water mark, in `out`. Thread-safe. */
int pincache_srq_query(struct pincache_srq *srq, struct pincache_srq_attributes *out);

/*
 * Changes the size, the low-water mark or both. PINCACHE_SRQ_KEEP keeps a value. The new
 * `low_water` also applies to pending notifications. Thread-safe.
 *
 * -EOPNOTSUPP: the device cannot resize a queue.
 * -EINVAL: `low_water` would exceed `size`, or would be 0 while notifications are pending; or the
 * device rejects `size`.
 */
int pincache_srq_modify(struct pincache_srq *srq, uint32_t size, uint32_t low_water);

/*
 * Requests one notification when the queue runs low on receives. The callback `notice` is called
 * once with `context`. Its `status` is 0 when a message leaves fewer than `low_water` receives
 * posted, -ECANCELED after pincache_srq_cancel() or pincache_srq_destroy(), and -EIO if the queue
 * has failed. It runs inside one of those two calls or pincache_srq_dispatch(), with no lock held,
 * and may request another notification. Thread-safe.
 *
 * -EINVAL: the queue's `low_water` is 0.
 * -ECANCELED: the queue is being destroyed.
 * -EIO: the queue has failed.
 * Any other error comes from the device, which may not support the limit event.
 */
int pincache_srq_notify(struct pincache_srq *srq, void (*notice)(void *context, int status),
                        void *context);

/* Completes the pending notifications with -ECANCELED. Returns how many there were. Thread-safe. */
size_t pincache_srq_cancel(struct pincache_srq *srq);

/*
 * Completes the notifications that an asynchronous device event triggers. Pass the `event` from
 * ibv_get_async_event(), and acknowledge it afterwards. Returns true if the event belongs to a
 * queue of this library. Thread-safe.
 */
bool pincache_srq_dispatch(const struct ibv_async_event *event);

#ifdef __cplusplus
}
#endif

#endif
