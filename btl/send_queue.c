#include "btl/validate.h"
#include "util/clock.h"

#include <errno.h>

/*
 * The coalescing rule. A burst is a run of operations on one connection with no poll between them.
 * Its first IMMEDIATE_OP_COUNT operations are posted at once, and so is any that comes more than
 * MAX_BURST_GAP_NS after the one before. The others, and those that a callback submits, are queued
 * until they reach the module's `max_coalesced_bytes`, the next poll or the flush timer.
 */
constexpr unsigned IMMEDIATE_OP_COUNT = 2;
constexpr uint32_t MAX_BURST_GAP_NS = 10'000;
constexpr size_t OP_OVERHEAD_BYTES = 64; /* added to each operation's length */

thread_local const struct pincache_btl_module *pc_callback_module;
thread_local const struct pc_handler_table *pc_running_handlers;

void pc_connection_update_readiness(struct pc_connection *connection)
{
    struct pc_module_state *state = connection->module->state;
    bool is_blocked =
        pc_connection_is_open(connection) && pc_flow_has_operations(&connection->flow);

    state->scheduler.blocked_count += (unsigned)(is_blocked - connection->is_blocked);
    connection->is_blocked = is_blocked;
    connection->is_stalled = is_blocked && pc_flow_peek_operation(&connection->flow);
    if (is_blocked)
        pc_async_progress_wake(&state->async_progress);
    atomic_store_explicit(&connection->endpoint->is_ready,
                          connection->state == PC_CONNECTION_CONNECTED && !is_blocked,
                          memory_order_relaxed);
}

void pc_connection_post_operations(struct pc_connection *connection)
{
    const struct pc_connection_ops *ops = &connection->module->transport->connection;
    struct pc_flow_control *flow = &connection->flow;

    connection->coalesced_bytes = 0;
    if ((pc_flow_is_grant_due(flow) ||
         connection->must_pause_peer != connection->has_paused_peer) &&
        pc_connection_is_open(connection) && connection->state != PC_CONNECTION_CLOSE_SENT) {
        flow->granted_limit = flow->freed_count + flow->receive_window;
        connection->has_paused_peer = connection->must_pause_peer;
        ops->send_control(connection,
                          (struct pc_control){.credit_limit = flow->granted_limit,
                                              .is_paused = connection->has_paused_peer});
    }
    if (pc_connection_is_open(connection))
        ops->post_operations(connection);
    pc_connection_update_readiness(connection);
    assert(pc_endpoint_is_valid(connection->endpoint));
}

static void add_to_schedule(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    if (connection->is_scheduled)
        return;
    connection->is_scheduled = true;
    connection->endpoint->reference_count++;
    SLIST_INSERT_HEAD(&connection->module->state->scheduler.connections, connection,
                      scheduled_entry);
}

void pc_connection_schedule(struct pc_connection *connection)
{
    add_to_schedule(connection);
    pc_async_progress_wake(&connection->module->state->async_progress);
}

void pc_scheduler_drain_list(struct pc_send_scheduler *scheduler)
{
    struct pc_connection *next = SLIST_FIRST(&scheduler->connections);

    /* A connection that schedules itself again goes on the new list, so the loop is bounded. */
    SLIST_INIT(&scheduler->connections);
    for (struct pc_connection *connection; (connection = next);) {
        next = SLIST_NEXT(connection, scheduled_entry);
        connection->is_scheduled = false;
        pc_connection_post_operations(connection);
        pc_endpoint_release(connection->endpoint);
    }
}

void pc_connection_receive_credit(struct pc_connection *connection, uint32_t credit_limit)
{
    struct pc_flow_control *flow = &connection->flow;

    if ((int32_t)(credit_limit - flow->send_limit) <= 0)
        return;
    if (!pc_flow_has_credit(flow))
        pc_connection_schedule(connection);
    flow->send_limit = credit_limit;
}

/* Returns the queue in which `op` waits. A message that is partly posted must be finished. */
static inline struct pc_op_queue *select_queue(struct pc_connection *connection,
                                               const struct pc_op *op)
{
    if (connection->is_paused && op->kind == PC_OP_SEND && !op->is_for_handler && !op->posted_bytes)
        return &connection->flow.paused_messages;
    return &connection->flow.queues[pc_op_get_class(op)];
}

void pc_connection_receive_pause(struct pc_connection *connection, bool is_paused)
{
    struct pc_op_queue *messages = &connection->flow.queues[PC_CLASS_MESSAGE];
    struct pc_op_queue unsorted = STAILQ_HEAD_INITIALIZER(unsorted);

    if (connection->is_paused == is_paused)
        return;
    connection->is_paused = is_paused;
    if (is_paused)
        STAILQ_CONCAT(&unsorted, messages);
    else
        STAILQ_CONCAT(messages, &connection->flow.paused_messages);
    for (struct pc_op *op; (op = pc_op_dequeue(&unsorted));) {
        struct pc_op_queue *queue = select_queue(connection, op);

        STAILQ_INSERT_TAIL(queue, op, queue_entry);
    }
    pc_connection_schedule(connection);
}

void pc_connection_return_credits(struct pc_connection *connection, uint32_t count,
                                  uint32_t window_growth)
{
    connection->flow.freed_count += count;
    connection->flow.receive_window += window_growth;
    if (pc_flow_is_grant_due(&connection->flow))
        pc_connection_schedule(connection);
}

static inline void enqueue_operation(struct pc_connection *connection, struct pc_op *op)
{
    op->connection = connection;
    op->sequence = connection->module->state->scheduler.next_sequence++;
    op->posted_bytes = 0;

    struct pc_op_queue *queue = select_queue(connection, op);

    STAILQ_INSERT_TAIL(queue, op, queue_entry);
}

/* Counts one more operation in the current burst, and returns whether it may be coalesced. */
static bool extend_burst(struct pc_connection *connection)
{
    uint16_t poll_count = (uint16_t)connection->module->state->poll_count;

    if (connection->burst_poll_count != poll_count) {
        connection->burst_poll_count = poll_count;
        connection->burst_length = 0;
    }
    if (connection->burst_length < IMMEDIATE_OP_COUNT) {
        connection->burst_length++;
        return false;
    }

    uint32_t previous_time_ns = connection->burst_time_ns;

    connection->burst_time_ns = (uint32_t)pc_get_time_ns();
    return connection->burst_time_ns - previous_time_ns <= MAX_BURST_GAP_NS;
}

void pc_connection_submit_operation(struct pc_connection *connection, struct pc_op *op,
                                    size_t length)
{
    struct pincache_btl_module *module = connection->module;
    bool is_in_callback = pc_callback_module == module;
    size_t coalesced_bytes = connection->coalesced_bytes + length + OP_OVERHEAD_BYTES;

    pc_count_operation(&module->state->statistics, op->kind, length);
    enqueue_operation(connection, op);
    if (!pc_connection_is_open(connection) || connection->is_stalled)
        return;
    if (coalesced_bytes <= module->max_coalesced_bytes &&
        (is_in_callback || extend_burst(connection))) {
        /*
         * The progress call that runs a callback posts the scheduled connections afterwards. An
         * armed timer is not restarted while connections are scheduled, since that delays them.
         */
        if (!is_in_callback && (SLIST_EMPTY(&module->state->scheduler.connections) ||
                                !module->state->async_progress.armed_time_ns))
            pc_async_progress_arm_timer(&module->state->async_progress);
        connection->coalesced_bytes = (uint32_t)coalesced_bytes;
        add_to_schedule(connection);
        return;
    }
    pc_connection_post_operations(connection);

    /* The gap to the next operation must not include the time that posting took. */
    if (connection->burst_length >= IMMEDIATE_OP_COUNT)
        connection->burst_time_ns = (uint32_t)pc_get_time_ns();
}

struct pc_op *pc_connection_create_operation(struct pc_connection *connection)
{
    struct pc_transfer *transfer = pc_transfer_allocate(connection, PC_OP_INTERNAL);

    if (!transfer)
        return nullptr;
    enqueue_operation(connection, &transfer->op);
    pc_connection_schedule(connection);
    return &transfer->op;
}

void pc_connection_reset_queues(struct pc_connection *connection)
{
    struct pc_op_queue ops = STAILQ_HEAD_INITIALIZER(ops);

    pc_flow_set_windows(&connection->flow, 0, 0);
    connection->is_paused = connection->has_paused_peer = false;
    STAILQ_CONCAT(&ops, &connection->flow.queues[PC_CLASS_MESSAGE]);
    STAILQ_CONCAT(&ops, &connection->flow.paused_messages);
    STAILQ_CONCAT(&ops, &connection->flow.queues[PC_CLASS_RMA]);
    for (struct pc_op *op; (op = pc_op_dequeue(&ops));) {
        op->posted_bytes = 0; /* `sequence` stays, and so does the order across the classes */
        if (op->kind == PC_OP_INTERNAL)
            pc_op_complete(op, -ECANCELED);
        else
            STAILQ_INSERT_TAIL(&connection->flow.queues[pc_op_get_class(op)], op, queue_entry);
    }
}
