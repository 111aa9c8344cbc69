/* The invariants of connections and endpoints, for assertions. Each check takes constant time. */
#ifndef BTL_VALIDATE_H
#define BTL_VALIDATE_H

#include "btl/module_state.h"

static inline bool pc_queue_is_valid(const struct pc_connection *connection,
                                     enum pc_traffic_class traffic_class)
{
    const struct pc_op_queue *queue = &connection->flow.queues[traffic_class];
    const struct pc_op *first = STAILQ_FIRST(queue);

    if (!first)
        return queue->stqh_last == &queue->stqh_first;
    return !*queue->stqh_last && first->connection == connection &&
           pc_op_get_class(first) == traffic_class &&
           (!first->posted_bytes || connection->has_transport_state ||
            connection->state >= PC_CONNECTION_FAILED);
}

static inline bool pc_connection_is_valid(const struct pc_connection *connection)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_module_state *module_state = connection->module->state;
    enum pc_connection_state state = connection->state;
    bool is_open = pc_connection_is_open(connection);

    /* Resources that the state does not need are about to be freed by the progress thread. */
    if ((state == PC_CONNECTION_IDLE || state >= PC_CONNECTION_FAILED) &&
        (connection->has_transport_state || connection->attempt) && !connection->is_deferred)
        return false;
    if (is_open && (!connection->has_transport_state || connection->attempt))
        return false;
    if (connection->has_transport_state ? !module_state->connections.active_count
                                        : connection->transport_data != nullptr)
        return false;
    if (connection->is_blocked ? !is_open || !module_state->scheduler.blocked_count
                               : connection->is_stalled)
        return false;
    if (!connection->is_paused && !STAILQ_EMPTY(&connection->flow.paused_messages))
        return false;
    return (connection->error < 0) == (state >= PC_CONNECTION_CLOSE_SENT) &&
           pc_queue_is_valid(connection, PC_CLASS_MESSAGE) &&
           pc_queue_is_valid(connection, PC_CLASS_RMA);
}

static inline bool pc_endpoint_is_valid(const struct pincache_btl_endpoint *endpoint)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_connection *connection = &endpoint->connection;
    unsigned min_references = (connection->state != PC_CONNECTION_CLOSED) +
                              connection->is_scheduled + connection->is_deferred +
                              (endpoint->backlog_bytes > 0);

    return connection->endpoint == endpoint && endpoint->reference_count >= min_references &&
           endpoint->backlog_bytes <=
               endpoint->connection.module->state->receive_queue.backlog_bytes &&
           atomic_load_explicit(&endpoint->is_ready, memory_order_relaxed) ==
               (connection->state == PC_CONNECTION_CONNECTED && !connection->is_blocked) &&
           pc_connection_is_valid(connection);
}

#endif
