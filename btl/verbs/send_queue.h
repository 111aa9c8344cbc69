/* The bookkeeping of a connection's send queue: what each posted work request holds. */
#ifndef BTL_VERBS_SEND_QUEUE_H
#define BTL_VERBS_SEND_QUEUE_H

#include "btl/verbs/buffers.h"

/*
 * The `wr_id` of a send-queue request is this flag, the connection's index in bits 32 to 62, and in
 * the low 32 bits the value that `completed_count` has once the request has completed.
 */
constexpr uint64_t PC_VERBS_SEND_FLAG = UINT64_C(1) << 63;

static inline uint64_t pc_verbs_make_send_id(uint32_t connection_index, uint32_t completed_count)
{
    return PC_VERBS_SEND_FLAG | (uint64_t)connection_index << 32 | completed_count;
}

/* What is released when a request completes. Each member may be nullptr. */
struct pc_verbs_send_slot {
    struct pc_op *op;
    struct pincache_verbs_buffer *bounce_buffer;
};

struct pc_verbs_send_queue {
    /* Cumulative counts of requests, modulo 2^32. Request n uses slot n % PC_VERBS_SEND_SLOTS. */
    uint32_t posted_count;
    uint32_t signalled_count; /* `posted_count` after the last signalled request */
    uint32_t completed_count;
    uint32_t completed_data_count; /* `completed_count` without the control block's requests */
    uint32_t reported_count;       /* on iWARP, the highest count that a completion has reported */
    uint32_t flushed_count;        /* that of the last completion that retired nothing */
    uint32_t bounce_count;         /* bounce buffers in the slots */
    uint64_t read_mask;            /* a bit for each slot that has an RDMA read */
    uint64_t control_mask; /* a bit for each slot whose request accesses the control block */
    struct pc_verbs_send_slot slots[PC_VERBS_SEND_SLOTS];
};

static inline uint64_t pc_verbs_get_slot_bit(uint32_t request_number)
{
    return UINT64_C(1) << request_number % PC_VERBS_SEND_SLOTS;
}

/* `buffers` must have a free bounce buffer. The caller puts it into a slot of `queue`. */
static inline struct pincache_verbs_buffer *
pc_verbs_take_bounce_buffer(struct pc_verbs_send_queue *queue, struct pc_verbs_buffers *buffers)
{
    assert(buffers->free_bounce_count > 0);
    queue->bounce_count++;
    return buffers->free_bounce_buffers[--buffers->free_bounce_count];
}

/* Releases the slots of all requests up to `completed_count`. Their operations get `status`. */
void pc_verbs_retire_requests(struct pc_verbs_send_queue *queue, struct pc_verbs_buffers *buffers,
                              uint32_t completed_count, int status) PC_REQUIRES(pc_module_lock);

/*
 * Handles the successful completion with `count` in its `wr_id`, on iWARP. There a send or a write
 * may complete before an earlier read, so it is retired only once every earlier read has completed.
 * All reads must be signalled.
 */
void pc_verbs_retire_unordered(struct pc_verbs_send_queue *queue, struct pc_verbs_buffers *buffers,
                               uint32_t count) PC_REQUIRES(pc_module_lock);

/* Returns whether a posted request still holds an operation. */
bool pc_verbs_has_unfinished_ops(const struct pc_verbs_send_queue *queue)
    PC_REQUIRES(pc_module_lock);

#endif
