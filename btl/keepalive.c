#include "btl/keepalive.h"

#include "btl/module_state.h"

#include <errno.h>

static void check_connection(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    const struct pc_connection_ops *ops = &connection->module->transport->connection;
    size_t timeout_ms = connection->module->config->timeout;
    struct pc_connection_status status = {};

    if (connection->state == PC_CONNECTION_CONNECTED && ops->probe_peer)
        ops->probe_peer(connection);
    if (connection->state == PC_CONNECTION_CONNECTED)
        ops->query_status(connection, &status);
    if (status.unanswered_ms >= timeout_ms)
        pc_connection_fail(connection, -ETIMEDOUT,
                           "its host has not answered for %.3g s; check the network, or raise "
                           "PINCACHE_TIMEOUT",
                           (double)timeout_ms / 1000);
}

static void on_keepalive_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct pincache_btl_module *module = timer->data;
    struct pincache_btl_endpoint *endpoint;

    pc_module_acquire_lock(module);
    LIST_FOREACH (endpoint, &module->state->endpoints, list_entry)
        check_connection(&endpoint->connection);
    if (module->state->connections.active_count == 0)
        ev_timer_stop(loop, timer);
    pc_module_release_lock(module);
}

void pc_keepalive_start(struct pincache_btl_module *module)
{
    ev_timer *timer = &module->state->keepalive_timer;
    double period = (double)module->config->timeout / 1000 / PC_PROBES_PER_TIMEOUT;

    if (ev_is_active(timer))
        return;
    ev_timer_init(timer, on_keepalive_timer, period, period);
    timer->data = module;
    ev_timer_start(module->loop, timer);
}
