/*
 * A connection's send queues and credits. The module lock guards them.
 *
 * Operations are posted in the order of their submission, except that the RMA class passes messages
 * that have no credit. The transport chooses the unit of credit: bytes on tcp, receive buffers on
 * verbs. Counts and limits are cumulative modulo 2^32, so a repeated or merged update is harmless.
 *
 * Credits are returned without the application's help. A receiver whose application does not keep
 * up pauses the sender instead, which then holds back the messages that are not for a handler.
 *
 * A transport's `post_operations` is a loop of pc_flow_peek_operation() and
 * pc_flow_commit_operation(). It uses a cursor to look further ahead.
 */
#ifndef BTL_FLOW_CONTROL_H
#define BTL_FLOW_CONTROL_H

#include "btl/op.h"

#include <assert.h>

enum pc_traffic_class : uint8_t {
    PC_CLASS_MESSAGE, /* PC_OP_SEND; needs credit */
    PC_CLASS_RMA,     /* every other kind; needs none */
    PC_CLASS_COUNT
};

struct pc_flow_control {
    struct pc_op_queue queues[PC_CLASS_COUNT];
    struct pc_op_queue paused_messages; /* private to the core */

    /* Sending: a message may start while `sent_count` is below `send_limit`. */
    uint32_t send_window; /* 0: messages need no credit */
    uint32_t send_limit, sent_count;

    /* Receiving: the peer may be granted up to `freed_count + receive_window`. */
    uint32_t receive_window; /* 0: the peer needs no credit */
    uint32_t granted_limit, freed_count;
};

/* A position in the order of posting. Committing an operation leaves it valid. */
struct pc_flow_cursor {
    struct pc_op *message, *rma; /* the next of each class, or nullptr */
};

static inline enum pc_traffic_class pc_op_get_class(const struct pc_op *op)
{
    return op->kind == PC_OP_SEND ? PC_CLASS_MESSAGE : PC_CLASS_RMA;
}

/*
 * Sets the initial credits of both directions, each below 2^31, and zeroes the counts. The
 * transport calls it once per connection, before it posts or receives a message. Without this call,
 * neither direction needs credit.
 */
static inline void pc_flow_set_windows(struct pc_flow_control *flow, uint32_t send_window,
                                       uint32_t receive_window)
{
    flow->send_window = flow->send_limit = send_window;
    flow->receive_window = flow->granted_limit = receive_window;
    flow->sent_count = flow->freed_count = 0;
}

static inline bool pc_flow_has_credit(const struct pc_flow_control *flow)
{
    return !flow->send_window || (int32_t)(flow->send_limit - flow->sent_count) > 0;
}

/* Returns whether enough credits were freed to be worth a control update: half of the window. */
static inline bool pc_flow_is_grant_due(const struct pc_flow_control *flow)
{
    return flow->receive_window && flow->freed_count + flow->receive_window - flow->granted_limit >=
                                       (flow->receive_window + 1) / 2;
}

/* Returns whether any operation is queued, including messages that may not be posted yet. */
static inline bool pc_flow_has_operations(const struct pc_flow_control *flow)
{
    return !STAILQ_EMPTY(&flow->queues[PC_CLASS_MESSAGE]) ||
           !STAILQ_EMPTY(&flow->queues[PC_CLASS_RMA]) || !STAILQ_EMPTY(&flow->paused_messages);
}

/* Credit is tested only here, so the messages of one cursor may together overdraw it. */
static inline struct pc_flow_cursor pc_flow_create_cursor(const struct pc_flow_control *flow)
{
    struct pc_op *message = STAILQ_FIRST(&flow->queues[PC_CLASS_MESSAGE]);

    if (message && !message->posted_bytes && !pc_flow_has_credit(flow))
        message = nullptr;
    return (struct pc_flow_cursor){message, STAILQ_FIRST(&flow->queues[PC_CLASS_RMA])};
}

/*
 * Returns the cursor's operation, or nullptr at the end, and advances the cursor. An operation with
 * nonzero `posted_bytes` comes first, so that a byte stream never interleaves two.
 */
static inline struct pc_op *pc_flow_advance_cursor(struct pc_flow_cursor *cursor)
{
    struct pc_op *message = cursor->message, *rma = cursor->rma;

    if (message && (!rma || message->posted_bytes ||
                    (!rma->posted_bytes && (int32_t)(message->sequence - rma->sequence) < 0))) {
        cursor->message = STAILQ_NEXT(message, queue_entry);
        return message;
    }
    if (rma)
        cursor->rma = STAILQ_NEXT(rma, queue_entry);
    return rma;
}

/* Returns the operation to post next, which stays queued, or nullptr if none may be posted. */
static inline struct pc_op *pc_flow_peek_operation(const struct pc_flow_control *flow)
{
    struct pc_flow_cursor cursor = pc_flow_create_cursor(flow);

    return pc_flow_advance_cursor(&cursor);
}

/*
 * Dequeues `op`, which is the first of its class, and charges `credit_cost` (0 for the RMA class).
 * The transport then owns it until pc_op_complete().
 */
static inline void pc_flow_commit_operation(struct pc_flow_control *flow, struct pc_op *op,
                                            uint32_t credit_cost)
{
    struct pc_op_queue *queue = &flow->queues[pc_op_get_class(op)];

    assert(op == STAILQ_FIRST(queue));
    STAILQ_REMOVE_HEAD(queue, queue_entry);
    flow->sent_count += credit_cost;
}

#endif
