/* Allocating and sending messages. */
#include "btl/module_state.h"
#include "util/clock.h"

#include <errno.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>

constexpr size_t SLAB_BYTES = 128 << 10;
constexpr size_t MIN_SLAB_BUFFERS = 4;
constexpr size_t MAX_POOL_BUFFERS = 1 << 17;
constexpr size_t MAX_POOL_BYTES = 256 << 20;
constexpr uint64_t GROWTH_RETRY_NS = 1'000'000'000;

/* Each is a power of two plus space for the application's header. `max_message` limits them. */
static constexpr size_t MESSAGE_SIZES[PC_MESSAGE_POOL_COUNT] = {360, 2152, 8296, 32872, SIZE_MAX};

/* A pool never shrinks, so a pinned one may use only a fraction of RLIMIT_MEMLOCK. */
static size_t get_max_pool_bytes(unsigned pool_index, bool is_pinned)
{
    struct rlimit limit;

    if (!is_pinned || getrlimit(RLIMIT_MEMLOCK, &limit) < 0)
        return MAX_POOL_BYTES;
    return MIN(limit.rlim_cur / (pool_index == 0 ? 4 : 8), MAX_POOL_BYTES);
}

/* Returns the size of everything in a message but its data. */
static size_t get_extra_size(const struct pincache_btl *btl)
{
    return sizeof(struct pc_message) + sizeof(struct pincache_btl_message) +
           btl->application.message_room;
}

int pc_message_pools_create(struct pincache_btl_module *module)
{
    struct pc_message_pools *pools = &module->state->message_pools;
    const struct pincache_btl *btl = module->state->btl;
    bool is_pinned = module->transport->memory.requires_pinning;

    for (size_t size = 0; size < module->attributes.max_message; pools->count++) {
        size = MIN(MESSAGE_SIZES[pools->count], module->attributes.max_message);

        size_t buffer_size = PC_HEADROOM + size + PC_TAILROOM;
        size_t slab_buffers = MAX(SLAB_BYTES / buffer_size, MIN_SLAB_BUFFERS);
        size_t max_buffers = get_max_pool_bytes(pools->count, is_pinned) / buffer_size;
        struct pincache_pool_config config = {
            .buffer_size = buffer_size,
            .extra_size = get_extra_size(btl),
            .slab_buffers = slab_buffers,
            .max_buffers = MIN(MAX(max_buffers, 2 * slab_buffers), MAX_POOL_BUFFERS),
            /*
             * A pinned pool gets its first slab now, before the application can use up the limit.
             */
            .flags = is_pinned ? 0 : PINCACHE_POOL_LAZY,
            .registrar = is_pinned ? module->slab_registrar : nullptr,
            .page_size = pc_module_get_slab_page_size(module),
            .access = PINCACHE_LOCAL_WRITE};
        int ret = pincache_pool_create(&config, &pools->pools[pools->count].buffers);

        if (ret == -ENOMEM && !is_pinned)
            return pincache_fail(ret,
                                 "no address space is left for the pool of %zu-byte messages; "
                                 "raise `ulimit -v`",
                                 size);
        if (ret < 0)
            return ret;
    }
    return 0;
}

void pc_message_pools_destroy(struct pc_message_pools *pools)
{
    for (unsigned i = 0; i < pools->count; i++)
        pincache_pool_force_destroy(pools->pools[i].buffers);
    for (struct pc_heap_message *next = LIST_FIRST(&pools->heap_messages), *message;
         (message = next); free(message))
        next = LIST_NEXT(message, list_entry);
    pthread_mutex_destroy(&pools->heap_mutex);
}

static int report_oversized(const struct pincache_btl_module *module, size_t length,
                            size_t payload_length)
{
    return pincache_fail(-EMSGSIZE,
                         "the message's length (%zu) plus payload_length (%zu) exceeds max_message "
                         "(%zu) of %s; use put or get",
                         length, payload_length, module->attributes.max_message,
                         module->attributes.name);
}

/* Returns whether to take from a pool whose `retry_time_ns` is not 0. */
[[gnu::cold]] static bool may_take_buffer(struct pc_message_pool *pool)
{
    unsigned count = atomic_load_explicit(&pool->free_count, memory_order_relaxed);

    if (pc_get_time_ns() >= atomic_load_explicit(&pool->retry_time_ns, memory_order_relaxed)) {
        atomic_store_explicit(&pool->retry_time_ns, 0, memory_order_relaxed);
        return true;
    }
    while (count &&
           !atomic_compare_exchange_weak_explicit(&pool->free_count, &count, count - 1,
                                                  memory_order_relaxed, memory_order_relaxed))
        continue;
    return count > 0;
}

/* Returns nullptr if the pool is exhausted. */
static inline struct pincache_buffer *take_buffer(struct pc_message_pool *pool)
{
    struct pincache_buffer *buffer;

    if (atomic_load_explicit(&pool->retry_time_ns, memory_order_relaxed) && !may_take_buffer(pool))
        return nullptr;
    if (pincache_pool_take(pool->buffers, &buffer) == 0)
        return buffer;
    atomic_store_explicit(&pool->free_count, 0, memory_order_relaxed);
    atomic_store_explicit(&pool->retry_time_ns, pc_get_time_ns() + GROWTH_RETRY_NS,
                          memory_order_relaxed);
    return nullptr;
}

static struct pincache_buffer *allocate_heap_buffer(struct pc_module_state *state, size_t size)
{
    size_t offset = roundup(sizeof(struct pc_heap_message) + get_extra_size(state->btl), 8);
    struct pc_heap_message *message = malloc(offset + PC_HEADROOM + size + PC_TAILROOM);

    if (!message)
        return nullptr;
    message->buffer = (struct pincache_buffer){.address = (char *)message + offset};
    pthread_mutex_lock(&state->message_pools.heap_mutex);
    LIST_INSERT_HEAD(&state->message_pools.heap_messages, message, list_entry);
    pthread_mutex_unlock(&state->message_pools.heap_mutex);
    return &message->buffer;
}

/* `*pool` is exhausted. Takes from the heap or a later pool, and updates `*pool`. */
[[gnu::cold]] static struct pincache_buffer *take_fallback_buffer(struct pc_module_state *state,
                                                                  size_t size, bool may_use_heap,
                                                                  struct pc_message_pool **pool)
{
    struct pc_message_pools *pools = &state->message_pools;
    struct pincache_buffer *buffer = nullptr;

    if (may_use_heap || state->btl->application.heap_messages || pc_running_handlers) {
        *pool = nullptr;
        return allocate_heap_buffer(state, size);
    }
    while (!buffer && ++*pool < pools->pools + pools->count)
        buffer = take_buffer(*pool);
    return buffer;
}

static inline int allocate_message(struct pincache_btl_module *module, size_t size,
                                   bool may_use_heap, struct pincache_btl_message **out)
{
    unsigned index = 0;

    while (MESSAGE_SIZES[index] < size)
        index++;

    struct pc_message_pool *pool = &module->state->message_pools.pools[index];
    struct pincache_buffer *buffer = take_buffer(pool);

    if (!buffer && !(buffer = take_fallback_buffer(module->state, size, may_use_heap, &pool))) {
        pincache_fail(-ENOMEM,
                      "%s has no free buffer for a message of %zu bytes; make progress so "
                      "that earlier messages are sent, or raise `ulimit -l` and `ulimit -v`",
                      module->attributes.name, size);
        return -ENOMEM;
    }

    struct pc_message *header = pincache_buffer_extra(buffer);

    header->op.kind = PC_OP_SEND;
    header->module = module;
    header->pool = pool;
    header->capacity = size;
    *out = pc_op_get_message(&header->op);
    **out = (struct pincache_btl_message){.data = (char *)buffer->address + PC_HEADROOM,
                                          .length = size};
    return 0;
}

int pincache_btl_alloc(struct pincache_btl_module *module, size_t size,
                       struct pincache_btl_message **out)
{
    if (size > module->attributes.max_message)
        return report_oversized(module, size, 0);
    return allocate_message(module, size, false, out);
}

static int check_message(const struct pincache_btl_module *module,
                         struct pincache_btl_message *message)
{
    const struct pc_message *header = pc_message_get_header(message);

    if (header->module != module)
        return pincache_fail(-EINVAL,
                             "the message was allocated from another module (%s) than the "
                             "endpoint's (%s)",
                             header->module->attributes.name, module->attributes.name);
    if (message->length > header->capacity)
        return pincache_fail(
            -EINVAL, "message->length (%zu) exceeds the size passed to pincache_btl_alloc() (%zu)",
            message->length, header->capacity);
    if (message->payload_length == 0)
        return 0;
    if (module->attributes.copy_limit == SIZE_MAX)
        return pincache_fail(-EINVAL,
                             "message->payload_length is %zu, but %s cannot send a payload in "
                             "place; copy it into message->data",
                             message->payload_length, module->attributes.name);
    if (!message->done)
        return pincache_fail(-EINVAL,
                             "message->done is NULL, but message->payload_length is %zu; a payload "
                             "that is sent in place needs the callback",
                             message->payload_length);
    if (message->payload_length > module->attributes.max_message - message->length)
        return report_oversized(module, message->length, message->payload_length);
    return 0;
}

int pincache_btl_send(struct pincache_btl_endpoint *endpoint, uint8_t tag,
                      struct pincache_btl_message *message)
{
    struct pincache_btl_module *module = endpoint->connection.module;
    struct pc_op_pool *ops = &module->state->ops;
    struct pc_op *op = &pc_message_get_header(message)->op;
    int ret = check_message(module, message);

    if (ret < 0)
        return ret;
    op->tag = tag;
    op->is_for_handler = pc_has_handler(&module->state->btl->handlers, tag);
    pc_module_acquire_lock(module);
    ret = pc_connection_request_connect(&endpoint->connection);
    if (ret == 0) {
        ops->current_send = op;
        pc_connection_submit_operation(&endpoint->connection, op,
                                       message->length + message->payload_length);
        /* The result is 1 if the send has completed: pc_op_complete() clears `current_send`. */
        ret = ops->current_send == nullptr;
        ops->current_send = nullptr;
    }
    pc_module_release_lock(module);
    return ret;
}

static int report_not_ready(struct pincache_btl_endpoint *endpoint)
{
    pc_module_acquire_lock(endpoint->connection.module);

    int ret = pc_connection_request_connect(&endpoint->connection);

    pc_module_release_lock(endpoint->connection.module);
    return ret < 0 ? ret
                   : pincache_fail(-EAGAIN, "the endpoint is connecting, or its send queue is "
                                            "blocked; make progress and try again");
}

int pincache_btl_send_now(struct pincache_btl_endpoint *endpoint, uint8_t tag, const void *header,
                          size_t header_length, const void *payload, size_t payload_length)
{
    struct pincache_btl_message *message;
    size_t size;

    if (ckd_add(&size, header_length, payload_length) ||
        size > endpoint->connection.module->attributes.max_message)
        return report_oversized(endpoint->connection.module, header_length, payload_length);
    if (!pincache_btl_ready(endpoint))
        return report_not_ready(endpoint);

    /* The endpoint's readiness bounds the use of the heap, even if other peers hold the pools. */
    int ret = allocate_message(endpoint->connection.module, size, true, &message);

    if (ret < 0)
        return ret;
    if (header_length)
        memcpy(message->data, header, header_length);
    if (payload_length)
        memcpy((char *)message->data + header_length, payload, payload_length);
    ret = pincache_btl_send(endpoint, tag, message);
    if (ret < 0)
        pincache_btl_free(message);
    return ret;
}
