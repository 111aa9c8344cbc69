#include "btl/tcp/receive_buffer.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

static constexpr unsigned MAX_FREE_BUFFERS = 8;

void pc_tcp_release_buffer(struct pc_tcp_buffer_pool *pool, struct pc_tcp_buffer *buffer)
{
    assert(buffer->reference_count > 0);
    if (--buffer->reference_count > 0)
        return;
    if (pool->free_count == MAX_FREE_BUFFERS) {
        free(buffer);
        return;
    }
    SLIST_INSERT_HEAD(&pool->free_buffers, buffer, free_entry);
    pool->free_count++;
}

struct pc_tcp_buffer *pc_tcp_borrow_buffer(struct pc_tcp_buffer_pool *pool)
{
    struct pc_tcp_buffer *buffer = pool->shared_buffer;

    pool->shared_buffer = nullptr;
    if (buffer) {
        /* A buffer without messages restarts at 0, which is likely in the processor's cache. */
        buffer->used_size =
            buffer->reference_count == 1 ? 0 : roundup(buffer->used_size, PC_FRAME_ALIGNMENT);
        if (buffer->used_size < PC_TCP_FRAME_START_LIMIT)
            return buffer;
        pc_tcp_release_buffer(pool, buffer);
    }

    buffer = SLIST_FIRST(&pool->free_buffers);
    if (buffer) {
        SLIST_REMOVE_HEAD(&pool->free_buffers, free_entry);
        pool->free_count--;
    } else if (!(buffer = aligned_alloc(alignof(struct pc_tcp_buffer), sizeof(*buffer)))) {
        return nullptr;
    }
    buffer->reference_count = 1;
    buffer->used_size = 0;
    return buffer;
}

void pc_tcp_return_buffer(struct pc_tcp_buffer_pool *pool, struct pc_tcp_buffer *buffer)
{
    if (pool->shared_buffer)
        pc_tcp_release_buffer(pool, buffer);
    else
        pool->shared_buffer = buffer;
}

void pc_tcp_destroy_buffer_pool(struct pc_tcp_buffer_pool *pool)
{
    free(pool->shared_buffer);
    for (struct pc_tcp_buffer *buffer; (buffer = SLIST_FIRST(&pool->free_buffers)); free(buffer))
        SLIST_REMOVE_HEAD(&pool->free_buffers, free_entry);
}
