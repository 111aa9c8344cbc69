/*
 * A module's registered buffers of PC_VERBS_BUFFER_SIZE bytes. Most are receive buffers. A fixed
 * number are bounce buffers, which hold coalesced messages or a copy of unregistered memory.
 */
#ifndef BTL_VERBS_BUFFERS_H
#define BTL_VERBS_BUFFERS_H

#include "btl/verbs/device.h"

constexpr unsigned PC_VERBS_BOUNCE_BUFFERS = 16;

struct pc_verbs_buffers {
    struct pincache_verbs_pool *pool;
    struct pincache_verbs_buffer *free_bounce_buffers[PC_VERBS_BOUNCE_BUFFERS]; /* a stack */
    unsigned free_bounce_count;

    /*
     * The maximum size of the shared receive queue. Without one, the number of buffers by which the
     * connections' receive queues may still grow in total.
     */
    uint32_t receive_budget;
};

/* The `extra` bytes of a receive buffer. */
struct pc_verbs_receive_metadata {
    uint32_t index;           /* in the pool */
    uint32_t reference_count; /* messages in it that the core has not released */

    /* Without a shared receive queue: the owner, if its `generation` is still this one. */
    struct pc_verbs_connection *connection;
    uint32_t generation;
    LIST_ENTRY(pc_verbs_receive_metadata) posted_entry;
};

/* The `extra` bytes of a bounce buffer: where its data is copied when a get or atomic completes. */
struct pc_verbs_bounce_metadata {
    void *destination; /* nullptr: there is nothing to copy */
    size_t length;
};

[[nodiscard]] int pc_verbs_create_buffers(struct pc_verbs_buffers *buffers,
                                          struct pc_verbs_device *device);
void pc_verbs_destroy_buffers(struct pc_verbs_buffers *buffers);

/* The `wr_id` of the buffer's receive request is the buffer's address. */
[[nodiscard]] int pc_verbs_take_receive_buffer(struct pc_verbs_buffers *buffers,
                                               struct pincache_verbs_buffer **out);
void pc_verbs_free_receive_buffer(struct pc_verbs_buffers *buffers,
                                  const struct pc_verbs_receive_metadata *metadata);

static inline struct pincache_verbs_buffer *pc_verbs_get_receive_buffer(uint64_t wr_id)
{
    return (struct pincache_verbs_buffer *)(uintptr_t)wr_id;
}

#endif
