/*
 * A verbs pool wraps a pincache_pool. The extra bytes of each pool buffer hold its keys and its
 * prebuilt work requests, followed by the caller's own extra bytes.
 */
#include "verbs/registrar.h"

#include <pincache/pool.h>

#include <errno.h>
#include <stdckdint.h>
#include <stdlib.h>

/*
 * The offset of the payload in a datagram buffer. It keeps the payload aligned to 64 bytes, and
 * leaves space for the 40-byte routing header (struct ibv_grh) directly before it.
 */
static constexpr size_t DATAGRAM_OFFSET = 64;

static constexpr unsigned KNOWN_FLAGS =
    PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE | PINCACHE_VERBS_DATAGRAM;

struct pincache_verbs_pool {
    struct pincache_pool *buffers;
    struct pincache_verbs_pool_config config;
};

/* A pool allocates only the leading members that its flags require; see get_metadata_size(). */
struct buffer_metadata {
    struct pincache_verbs_buffer buffer;
    struct ibv_sge receive_entry;
    struct ibv_recv_wr receive;
    struct ibv_sge send_entry;
    struct ibv_send_wr send;
};

/* Returns the bytes of struct buffer_metadata that `flags` requires, rounded up to max_align_t. */
static size_t get_metadata_size(unsigned flags)
{
    size_t size = flags & PINCACHE_VERBS_SEND ? sizeof(struct buffer_metadata)
                  : flags & PINCACHE_VERBS_RECEIVE
                      ? offsetof(struct buffer_metadata, send_entry)
                      : offsetof(struct buffer_metadata, receive_entry);

    return size + (-size & (alignof(max_align_t) - 1));
}

/* The pool's `init` callback. It runs once for each buffer, after its slab is registered. */
static void init_work_requests(void *context, struct pincache_buffer *pool_buffer)
{
    const struct pincache_verbs_pool_config *config = context;
    const struct pincache_verbs_key *key = pool_buffer->key;
    struct buffer_metadata *metadata = pincache_buffer_extra(pool_buffer);
    struct pincache_verbs_buffer *buffer = &metadata->buffer;
    uint64_t wr_id = config->first_wr_id + pool_buffer->index;
    uint32_t header_size = 0;

    *buffer = (struct pincache_verbs_buffer){.payload = pool_buffer->address,
                                             .lkey = key->lkey,
                                             .rkey = key->rkey,
                                             .extra = (char *)metadata +
                                                      get_metadata_size(config->flags)};
    if (config->flags & PINCACHE_VERBS_DATAGRAM) {
        buffer->payload = (char *)pool_buffer->address + DATAGRAM_OFFSET;
        buffer->header = (struct ibv_grh *)buffer->payload - 1;
        header_size = sizeof(*buffer->header);
    }
    if (config->flags & PINCACHE_VERBS_RECEIVE) {
        metadata->receive_entry = (struct ibv_sge){(uintptr_t)buffer->payload - header_size,
                                                   config->payload_size + header_size, key->lkey};
        metadata->receive =
            (struct ibv_recv_wr){.wr_id = wr_id, .sg_list = &metadata->receive_entry, .num_sge = 1};
        buffer->receive = &metadata->receive;
    }
    if (config->flags & PINCACHE_VERBS_SEND) {
        metadata->send_entry =
            (struct ibv_sge){(uintptr_t)buffer->payload, config->payload_size, key->lkey};
        metadata->send = (struct ibv_send_wr){.wr_id = wr_id,
                                              .sg_list = &metadata->send_entry,
                                              .num_sge = 1,
                                              .opcode = IBV_WR_SEND,
                                              .send_flags = IBV_SEND_SIGNALED};
        buffer->send = &metadata->send;
    }
}

int pincache_verbs_pool_create(struct ibv_pd *pd, const struct pincache_verbs_pool_config *config,
                               struct pincache_verbs_pool **out)
{
    size_t extra_size;

    if (config->flags & ~KNOWN_FLAGS)
        return pincache_fail(-EINVAL,
                             "config->flags (%#x) has bits that are not PINCACHE_VERBS_ flags; the "
                             "valid bits are %#x",
                             config->flags, KNOWN_FLAGS);
    if (config->payload_size == 0 || config->payload_size > INT32_MAX)
        return pincache_fail(-EINVAL, "config->payload_size (%u) must be between 1 and %d",
                             config->payload_size, INT32_MAX);
    if (ckd_add(&extra_size, config->extra_size, get_metadata_size(config->flags)))
        return pincache_fail(-EINVAL,
                             "config->extra_size (%zu) is too large: adding the work requests' "
                             "size overflows size_t",
                             config->extra_size);

    struct pincache_verbs_pool *pool = malloc(sizeof(*pool));
    if (!pool)
        return pincache_fail(-ENOMEM, "cannot allocate %zu bytes for a verbs pool", sizeof(*pool));
    pool->config = *config;

    struct pincache_registrar registrar;
    pc_verbs_init_message_registrar(pd, &registrar);
    struct pincache_pool_config pool_config = {
        .buffer_size =
            config->payload_size + (config->flags & PINCACHE_VERBS_DATAGRAM ? DATAGRAM_OFFSET : 0),
        .extra_size = extra_size,
        .slab_buffers = config->slab_buffers,
        .max_buffers = config->max_buffers,
        .cache = config->cache,
        .registrar = config->cache || config->registrar ? config->registrar : &registrar,
        .access = config->access | PINCACHE_LOCAL_WRITE,
        .page_size = config->page_size,
        .init = init_work_requests,
        .context = &pool->config,
    };
    int ret = pincache_pool_create(&pool_config, &pool->buffers);
    if (ret < 0) {
        free(pool);
        return ret;
    }
    *out = pool;
    return 0;
}

void pincache_verbs_pool_destroy(struct pincache_verbs_pool *pool)
{
    pincache_pool_force_destroy(pool->buffers);
    free(pool);
}

int pincache_verbs_pool_take(struct pincache_verbs_pool *pool, uint32_t *index)
{
    struct pincache_buffer *buffer;
    int ret = pincache_pool_take(pool->buffers, &buffer);

    if (ret == 0)
        *index = buffer->index;
    return ret;
}

int pincache_verbs_pool_release(struct pincache_verbs_pool *pool, uint32_t index)
{
    struct pincache_buffer *buffer = pincache_pool_at(pool->buffers, index);

    if (!buffer)
        return pincache_fail(-EINVAL, "index (%u) is not the index of a buffer in this pool",
                             index);
    return pincache_pool_release(pool->buffers, buffer);
}

struct pincache_verbs_buffer *pincache_verbs_pool_at(const struct pincache_verbs_pool *pool,
                                                     uint32_t index)
{
    struct pincache_buffer *buffer = pincache_pool_at(pool->buffers, index);

    return buffer ? pincache_buffer_extra(buffer) : nullptr;
}
