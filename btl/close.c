#include "btl/close.h"

#include "btl/module_state.h"
#include "util/cancellation.h"
#include "util/clock.h"

#include <errno.h>
#include <sched.h>
#include <unistd.h>

constexpr useconds_t IDLE_SLEEP_US = 200;

/* What one pass over the connections finds. */
struct close_status {
    unsigned pending_count;
    unsigned connecting_count;   /* of those; each has the connect timeout instead of this one */
    uint64_t acknowledged_bytes; /* the sum over the pending connections */
};

/* Advances the connection's state. Returns whether `phase` is still incomplete for it. */
static bool advance_close(struct pc_connection *connection, enum pc_close_phase phase,
                          struct close_status *total) PC_REQUIRES(pc_module_lock)
{
    const struct pc_connection_ops *ops = &connection->module->transport->connection;
    struct pc_connection_status status = {};

    if (connection->state < PC_CONNECTION_CONNECTED) {
        bool is_pending = phase == PC_CLOSE_DRAIN && pc_flow_has_operations(&connection->flow);

        total->connecting_count += is_pending;
        return is_pending;
    }
    if (connection->state == PC_CONNECTION_CONNECTED)
        pc_connection_set_state(connection, PC_CONNECTION_DRAINING);
    if (pc_connection_is_open(connection))
        ops->query_status(connection, &status);
    if (!pc_connection_is_open(connection))
        return false;
    if (status.unacknowledged_bytes || pc_flow_has_operations(&connection->flow)) {
        total->acknowledged_bytes += status.acknowledged_bytes;
        return true;
    }
    if (phase == PC_CLOSE_DRAIN || connection->state == PC_CONNECTION_CLOSE_SENT)
        return false;

    connection->error = -ECANCELED;
    pc_connection_set_state(connection, PC_CONNECTION_CLOSE_SENT);
    ops->send_control(
        connection,
        (struct pc_control){.credit_limit = connection->flow.granted_limit, .is_closing = true});
    pc_connection_post_operations(connection);
    return true;
}

/* It sends no close notification, so the peer gets an error in place of the missing data. */
static void abort_after_timeout(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    if (connection->state == PC_CONNECTION_DRAINING)
        pincache_warn("closing with data unsent: peer " PC_NAME_FORMAT
                      " has acknowledged none for %.3g s; have it make progress, or raise "
                      "PINCACHE_TIMEOUT",
                      PC_NAME_ARGS(connection->endpoint->name),
                      (double)connection->module->config->timeout / 1000);
    if (connection->state < PC_CONNECTION_FAILED)
        pc_connection_abort(connection, PC_CONNECTION_FAILED, -ECANCELED);
}

static struct close_status advance_endpoints(struct pincache_btl_module *module,
                                             struct pincache_btl_endpoint *only,
                                             enum pc_close_phase phase, bool has_timed_out)
    PC_REQUIRES(pc_module_lock)
{
    struct pincache_btl_endpoint *endpoint = only ? only : LIST_FIRST(&module->state->endpoints);
    struct close_status total = {};

    for (; endpoint; endpoint = only ? nullptr : LIST_NEXT(endpoint, list_entry)) {
        endpoint->is_closing = true;
        if (!advance_close(&endpoint->connection, phase, &total))
            continue;
        if (has_timed_out)
            abort_after_timeout(&endpoint->connection);
        else
            total.pending_count++;
    }
    return total;
}

void pc_close_connections(struct pincache_btl_module *module,
                          struct pincache_btl_endpoint *endpoint, enum pc_close_phase phase)
{
    uint64_t last_progress_ns = pc_get_time_ns();
    struct close_status status, previous = {};
    bool has_timed_out = false;

    pc_module_acquire_lock(module);
    pc_scheduler_post_connections(&module->state->scheduler);
    while ((status = advance_endpoints(module, endpoint, phase, has_timed_out)).pending_count) {
        bool has_advanced = status.acknowledged_bytes != previous.acknowledged_bytes ||
                            status.pending_count != previous.pending_count;

        if (has_advanced || status.connecting_count)
            last_progress_ns = pc_get_time_ns();
        has_timed_out = (pc_get_time_ns() - last_progress_ns) / 1'000'000 > module->config->timeout;
        previous = status;

        pc_module_release_lock(module);
        if (has_advanced)
            sched_yield();
        else
            usleep(IDLE_SLEEP_US);
        pc_module_acquire_lock(module);

        /* The peer may be closing too, and must not stay paused while it drains its queue. */
        if (!endpoint || endpoint->backlog_bytes)
            pc_receive_queue_discard_closing(&module->state->receive_queue);
        pc_module_poll(module);
    }
    pc_module_release_lock(module);
}

void pincache_btl_remove_endpoint(struct pincache_btl_endpoint *endpoint)
{
    PC_DISABLE_CANCELLATION();
    struct pincache_btl_module *module = endpoint->connection.module;

    pc_close_connections(module, endpoint, PC_CLOSE_DRAIN);
    pc_close_connections(module, endpoint, PC_CLOSE_NOTIFY);
    pc_module_acquire_lock(module);
    pc_endpoint_remove(endpoint);
    pc_module_release_lock(module);
}
