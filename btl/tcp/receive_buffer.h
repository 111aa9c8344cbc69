/*
 * Sockets are read into receive buffers, and messages are delivered in place. The connections of a
 * module take turns to append to one buffer. A connection keeps a buffer between polls only while
 * it ends in an incomplete frame, so an idle connection has none.
 */
#ifndef BTL_TCP_RECEIVE_BUFFER_H
#define BTL_TCP_RECEIVE_BUFFER_H

#include "btl/tcp/wire.h"

#include <sys/queue.h>

/* A frame that starts below this offset fits in the buffer, and so does the header after it. */
constexpr size_t PC_TCP_FRAME_START_LIMIT = 124 << 10;

struct pc_tcp_buffer {
    SLIST_ENTRY(pc_tcp_buffer) free_entry;
    size_t reference_count; /* 1 for the writer, and 1 for each message that is not yet released */
    size_t used_size;
    alignas(64) char bytes[PC_TCP_FRAME_START_LIMIT + PC_FRAME_MAX_MESSAGE_LENGTH +
                           2 * PC_FRAME_MAX_HEADER_SIZE];
};

/* A zeroed pool is empty. The module lock guards the pool and its buffers. */
struct pc_tcp_buffer_pool {
    struct pc_tcp_buffer *shared_buffer; /* has the writer's reference, for the next writer */
    SLIST_HEAD(, pc_tcp_buffer) free_buffers;
    unsigned free_count;
};

/*
 * Returns a buffer with the writer's reference, or nullptr if memory is exhausted. A frame may
 * start at its `used_size`, which is aligned and below PC_TCP_FRAME_START_LIMIT.
 */
struct pc_tcp_buffer *pc_tcp_borrow_buffer(struct pc_tcp_buffer_pool *pool);

/* Gives up the writer's reference, and lets the next writer append to `buffer`. */
void pc_tcp_return_buffer(struct pc_tcp_buffer_pool *pool, struct pc_tcp_buffer *buffer);

/* Drops one reference. */
void pc_tcp_release_buffer(struct pc_tcp_buffer_pool *pool, struct pc_tcp_buffer *buffer);

/* No buffer may be borrowed, or hold a message. */
void pc_tcp_destroy_buffer_pool(struct pc_tcp_buffer_pool *pool);

#endif
