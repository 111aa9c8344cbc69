#include "btl/validate.h"
#include "util/cancellation.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void pc_connection_set_state(struct pc_connection *connection, enum pc_connection_state state)
{
    struct pc_connection_set *connections = &connection->module->state->connections;

    assert(connection->state < PC_CONNECTION_CLOSE_SENT || state > connection->state);
    connections->connecting_count += (unsigned)((state == PC_CONNECTION_CONNECTING) -
                                                (connection->state == PC_CONNECTION_CONNECTING));
    atomic_store_explicit(&connections->is_in_use, true, memory_order_relaxed);
    connection->state = state;
    pc_connection_update_readiness(connection);
    assert(pc_endpoint_is_valid(connection->endpoint));
}

void pc_connection_defer_state(struct pc_connection *connection, enum pc_connection_state state)
{
    PC_DISABLE_CANCELLATION();
    struct pc_connection_set *connections = &connection->module->state->connections;

    if (!connection->is_deferred) {
        connection->is_deferred = true;
        connection->endpoint->reference_count++;
        SLIST_INSERT_HEAD(&connections->deferred, connection, deferred_entry);
        ev_async_send(connection->module->loop, &connections->deferred_watcher);
    }
    pc_connection_set_state(connection, state);
}

void pc_connection_abort(struct pc_connection *connection, enum pc_connection_state state,
                         int error)
{
    connection->error = (int16_t)error;
    if (connection->has_transport_state || connection->attempt ||
        pc_flow_has_operations(&connection->flow))
        pc_connection_defer_state(connection, state);
    else
        pc_connection_set_state(connection, state);
}

int pc_connection_request_connect(struct pc_connection *connection)
{
    if (connection->state == PC_CONNECTION_IDLE)
        pc_connection_defer_state(connection, PC_CONNECTION_CONNECTING);
    if (!connection->error)
        return 0;
    return pincache_fail(connection->error,
                         "the connection to peer " PC_NAME_FORMAT " has failed: %s",
                         PC_NAME_ARGS(connection->endpoint->name), strerror(-connection->error));
}

const struct pc_port *pc_connection_get_remote_port(const struct pc_connection *connection,
                                                    struct pc_modex *modex)
{
    const struct pincache_btl_module *module = connection->module;
    unsigned index = connection->remote_port_index;

    /* The index is unchecked if it comes from the peer's connect request. */
    modex->hostname[0] = '\0';
    if (pc_peers_get_modex(&module->state->btl->peers, connection->endpoint->name, modex) < 0 ||
        index >= modex->port_count || modex->ports[index].transport != module->transport->id)
        return nullptr;
    return &modex->ports[index];
}

void pc_connection_fail_permanently(struct pc_connection *connection, int error, const char *cause)
{
    struct pincache_btl_module *module = connection->module;
    const struct pc_module_ops *ops = &module->transport->module;
    const char *previous_cause = connection->attempt ? connection->attempt->previous_cause : "";
    char text[2 * PC_ERROR_TEXT_SIZE], port_name[PC_DESCRIPTION_SIZE] = "";
    struct pc_modex peer;
    const struct pc_port *port = pc_connection_get_remote_port(connection, &peer);

    if (port && ops->format_port && ops->score_port(module, port))
        ops->format_port(port, port_name);
    snprintf(text, sizeof(text), "%s (%s) %s peer " PC_NAME_FORMAT "%s%s%s%s%s: %s%s%s",
             module->state->btl->local.hostname, module->attributes.name,
             pc_connection_is_open(connection) ? "lost" : "cannot connect to",
             PC_NAME_ARGS(connection->endpoint->name), *peer.hostname ? " on " : "", peer.hostname,
             *port_name ? " (" : "", port_name, *port_name ? ")" : "", previous_cause,
             *previous_cause ? "; then " : "", cause);
    pc_connection_abort(connection, PC_CONNECTION_FAILED, error);
    pc_failure_enqueue(module, connection->endpoint, error, text);
}

void pc_connection_fail(struct pc_connection *connection, int error, const char *format, ...)
{
    struct pc_connect_attempt *attempt = connection->attempt;
    enum pc_connection_state state = connection->state;
    char cause[PC_ERROR_TEXT_SIZE];
    va_list arguments;

    if (state == PC_CONNECTION_IDLE || state == PC_CONNECTION_RESETTING ||
        state >= PC_CONNECTION_FAILED)
        return;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);

    if (state == PC_CONNECTION_CONNECTING && attempt &&
        attempt->method_index + 1 < attempt->method_count) {
        snprintf(attempt->previous_cause, sizeof(attempt->previous_cause), "%.*s",
                 (int)sizeof(attempt->previous_cause) - 1, cause);
        attempt->method_index++;
        attempt->is_retrying = false;
        pc_connection_defer_state(connection, PC_CONNECTION_RESETTING);
    } else if (state == PC_CONNECTION_ACCEPTING && !connection->has_received) {
        /* Nothing is lost. The initiator tries its next method, or reports the failure. */
        pc_connection_defer_state(connection, PC_CONNECTION_RESETTING);
    } else if (state == PC_CONNECTION_CLOSE_SENT) {
        pc_connection_abort(connection, PC_CONNECTION_FAILED, -ECANCELED);
    } else {
        pc_connection_fail_permanently(connection, error, cause);
    }
}

void pc_module_fail(struct pincache_btl_module *module, int error, const char *format, ...)
{
    struct pc_module_state *state = module->state;
    struct pincache_btl_endpoint *endpoint;
    char cause[PC_ERROR_TEXT_SIZE], text[2 * PC_ERROR_TEXT_SIZE];
    va_list arguments;

    if (state->connections.error)
        return;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    snprintf(text, sizeof(text), "%s (%s): %s", state->btl->local.hostname, module->attributes.name,
             cause);

    state->connections.error = error;
    atomic_store_explicit(&state->connections.is_in_use, true, memory_order_relaxed);
    pc_failure_enqueue(module, nullptr, error, text);
    LIST_FOREACH (endpoint, &state->endpoints, list_entry)
        if (endpoint->connection.state != PC_CONNECTION_FAILED)
            pc_connection_abort(&endpoint->connection, PC_CONNECTION_FAILED, error);
}

/* Returns whether the application has operations in `queue` that a new connection cannot carry. */
static bool has_lost_operations(const struct pc_op_queue *queue, bool can_reconnect)
{
    const struct pc_op *op;

    STAILQ_FOREACH (op, queue, queue_entry)
        if (op->kind != PC_OP_INTERNAL && (op->posted_bytes || !can_reconnect))
            return true;
    return false;
}

void pc_connection_receive_close(struct pc_connection *connection, bool has_unfinished_ops)
{
    const struct pc_flow_control *flow = &connection->flow;

    /* A peer that has paused this process has dropped its backlog, so later messages must fail. */
    bool can_reconnect = !connection->endpoint->is_closing && !connection->is_paused;

    if (!pc_connection_is_open(connection) && connection->state != PC_CONNECTION_ACCEPTING)
        return;
    if (has_unfinished_ops || has_lost_operations(&flow->queues[PC_CLASS_RMA], can_reconnect) ||
        has_lost_operations(&flow->queues[PC_CLASS_MESSAGE], can_reconnect) ||
        !STAILQ_EMPTY(&flow->paused_messages) || connection->state == PC_CONNECTION_CLOSE_SENT)
        pc_connection_fail(connection, -ECONNRESET,
                           "it closed the connection while operations to it were unfinished");
    else
        pc_connection_defer_state(connection, PC_CONNECTION_RESETTING);
}

void pc_connection_set_step(struct pc_connection *connection, const char *format, ...)
{
    va_list arguments;

    if (!connection->attempt)
        return;
    va_start(arguments, format);
    vsnprintf(connection->attempt->step, sizeof(connection->attempt->step), format, arguments);
    va_end(arguments);
}
