#include "btl/connect.h"

#include "btl/keepalive.h"
#include "btl/pairing.h"
#include "btl/validate.h"

#include <errno.h>

/* How long a rejected initiator waits for the peer's own request before it connects again. */
constexpr double RETRY_SECONDS = 0.1;

/* A timer that is later than this shows that this process was stopped. */
constexpr double MAX_TIMER_DELAY_SECONDS = 1;

static void mark_active(struct pc_connection *connection)
{
    connection->has_transport_state = true;
    connection->module->state->connections.active_count++;
}

static void destroy_transport_state(struct pc_connection *connection, int status)
    PC_REQUIRES(pc_module_lock)
{
    if (!connection->has_transport_state)
        return;
    connection->module->transport->connection.destroy_connection(connection, status);
    pc_connection_reset_queues(connection);
    connection->transport_data = nullptr;
    connection->has_transport_state = false;
    connection->module->state->connections.active_count--;
}

static void end_attempt(struct pc_connection *connection)
{
    struct pc_connect_attempt *attempt = connection->attempt;

    if (!attempt)
        return;
    ev_timer_stop(connection->module->loop, &attempt->timeout_timer);
    ev_timer_stop(connection->module->loop, &attempt->retry_timer);
    ev_timer_stop(connection->module->loop, &attempt->probe_timer);
    if (attempt->probe)
        attempt->probe->destroy(attempt->probe);
    free(attempt);
    connection->attempt = nullptr;
}

void pc_connection_establish(struct pc_connection *connection)
{
    if (connection->state != PC_CONNECTION_CONNECTING &&
        connection->state != PC_CONNECTION_ACCEPTING)
        return;
    end_attempt(connection);
    pc_connection_set_state(connection, PC_CONNECTION_CONNECTED);
    if (!connection->endpoint->has_connected && !connection->is_self)
        pc_count_peer(&connection->module->state->statistics);
    connection->endpoint->has_connected = true;
    pc_async_progress_start(connection->module);
    pc_keepalive_start(connection->module);
    pc_connection_post_operations(connection);
}

void pc_connection_retry_connect(struct pc_connection *connection)
{
    if (connection->state != PC_CONNECTION_CONNECTING)
        return;
    pc_connection_set_step(connection, "waiting for the peer's own connect request");
    connection->attempt->is_retrying = true;
    pc_connection_defer_state(connection, PC_CONNECTION_RESETTING);
}

/* Each connect method gets an equal part of the timeout. */
static void start_timeout(struct pc_connection *connection)
{
    struct pc_connect_attempt *attempt = connection->attempt;

    attempt->timeout_timer.repeat =
        (double)connection->module->config->timeout / 1000 / attempt->method_count;
    attempt->deadline = ev_now(connection->module->loop) + attempt->timeout_timer.repeat;
    ev_timer_again(connection->module->loop, &attempt->timeout_timer);
}

/*
 * A stopped process cannot reply to a request that its kernel does not handle, such as a datagram
 * on InfiniBand. The last module, which is tcp's if that is open, can tell it from a silent host.
 */
static void on_probe_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_connection *connection = timer->data;
    const struct pincache_btl *btl = connection->module->state->btl;
    struct pincache_btl_module *prober = btl->modules[btl->module_count - 1];
    const struct pc_module_ops *ops = &prober->transport->module;
    struct pc_modex peer;

    if (prober == connection->module || !ops->start_process_probe)
        return;
    pc_module_acquire_lock(connection->module);
    if (connection->state == PC_CONNECTION_CONNECTING &&
        pc_connection_get_remote_port(connection, &peer)) {
        int index = pc_find_paired_port(prober, &peer);

        if (index >= 0)
            connection->attempt->probe = ops->start_process_probe(prober, &peer.ports[index]);
    }
    pc_module_release_lock(connection->module);
}

static void start_connect(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pincache_btl_module *module = connection->module;
    struct pc_connect_attempt *attempt = connection->attempt;
    const struct pc_method *methods[PC_MAX_METHODS];
    struct pc_modex peer;
    const struct pc_port *port = pc_connection_get_remote_port(connection, &peer);
    unsigned method_count = port ? pc_list_common_methods(&module->port, port, methods) : 0;

    if (attempt->method_index >= method_count) {
        pc_connection_fail_permanently(connection, -ENOTCONN,
                                       "it closed its connection, and its modex is unknown; pass "
                                       "that to pincache_btl_add_endpoint()");
        return;
    }
    attempt->method_count = method_count;
    if (!attempt->is_retrying)
        start_timeout(connection);
    if (!attempt->probe && !ev_is_active(&attempt->probe_timer)) {
        ev_timer_set(&attempt->probe_timer, attempt->timeout_timer.repeat / 2, 0);
        ev_timer_start(module->loop, &attempt->probe_timer);
    }
    mark_active(connection);
    module->transport->connection.start_connect(
        connection,
        &(struct pc_connect_target){port, methods[attempt->method_index], peer.hostname});
}

static void on_retry_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_connection *connection = timer->data;

    pc_module_acquire_lock(connection->module);
    if (connection->state == PC_CONNECTION_CONNECTING && !connection->has_transport_state)
        start_connect(connection);
    pc_module_release_lock(connection->module);
}

static bool is_peer_stopped(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    const struct pc_connection_ops *ops = &connection->module->transport->connection;
    struct pc_process_probe *probe = connection->attempt->probe;

    return (probe && probe->is_stopped(probe)) ||
           (ops->is_peer_host_responsive && ops->is_peer_host_responsive(connection));
}

/*
 * Returns whether an attempt that has reached its timeout continues, because either process was
 * stopped. A peer that has just resumed gets one more period. A close does not wait for it.
 */
static bool extend_attempt(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pc_connect_attempt *attempt = connection->attempt;
    bool was_extended = attempt->was_extended;

    if (ev_now(connection->module->loop) > attempt->deadline + MAX_TIMER_DELAY_SECONDS)
        return true;
    if (connection->endpoint->is_closing)
        return false;
    attempt->was_extended = connection->state == PC_CONNECTION_CONNECTING &&
                            connection->has_transport_state && is_peer_stopped(connection);
    if (attempt->was_extended && !was_extended)
        pincache_warn("peer " PC_NAME_FORMAT " has not replied for %.3g s while %s; its host "
                      "answers, so the process is probably stopped, and the attempt continues",
                      PC_NAME_ARGS(connection->endpoint->name), attempt->timeout_timer.repeat,
                      attempt->step);
    return attempt->was_extended || was_extended;
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_connection *connection = timer->data;

    pc_module_acquire_lock(connection->module);
    if (extend_attempt(connection))
        start_timeout(connection);
    else
        pc_connection_fail(connection, -ETIMEDOUT,
                           "timed out after %.3g s while %s; check routes and firewalls, or raise "
                           "PINCACHE_TIMEOUT",
                           timer->repeat, connection->attempt->step);
    pc_module_release_lock(connection->module);
}

/* Returns false, and fails the connection, if memory is exhausted. */
static bool begin_attempt(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pc_connect_attempt *attempt = malloc(sizeof(*attempt));

    if (!attempt) {
        pc_connection_fail_permanently(connection, -ENOMEM, "out of memory for a connect attempt");
        return false;
    }
    *attempt = (struct pc_connect_attempt){.method_count = 1, .step = "connecting"};
    ev_init(&attempt->timeout_timer, on_timeout);
    ev_init(&attempt->retry_timer, on_retry_timer);
    ev_init(&attempt->probe_timer, on_probe_timer);
    attempt->timeout_timer.data = attempt->retry_timer.data = attempt->probe_timer.data =
        connection;
    connection->attempt = attempt;
    return true;
}

/* Leaves RESETTING. The connection connects again if it has an attempt or operations left. */
static void finish_reset(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    destroy_transport_state(connection, -ECONNRESET);
    if (connection->attempt && connection->attempt->is_accepted)
        end_attempt(connection);
    if (!connection->error) /* the module may have failed inside `destroy_connection` */
        pc_connection_set_state(connection,
                                connection->attempt || pc_flow_has_operations(&connection->flow)
                                    ? PC_CONNECTION_CONNECTING
                                    : PC_CONNECTION_IDLE);
}

int pc_connection_accept(struct pc_connection *connection, uint8_t remote_port_index)
{
    const struct pincache_btl_endpoint *endpoint = connection->endpoint;

    if (connection->state == PC_CONNECTION_RESETTING)
        finish_reset(connection);

    /* An endpoint that is closing is about to be removed, and the peer's retry gets a new one. */
    if (connection->state >= PC_CONNECTION_FAILED)
        return endpoint->is_closing ? -EALREADY : -EACCES;
    if (connection->is_self)
        return connection->has_transport_state ? 0 : -EACCES;

    /* If both sides connect at once, the request from the lower name has priority. */
    if (connection->state == PC_CONNECTION_CONNECTING
            ? connection->module->state->btl->local.name < endpoint->name
            : connection->state != PC_CONNECTION_IDLE)
        return -EALREADY;

    pc_connection_set_state(connection, PC_CONNECTION_RESETTING);
    destroy_transport_state(connection, -ECANCELED);
    end_attempt(connection);
    if (connection->error || !begin_attempt(connection))
        return -EACCES;
    pc_connection_set_state(connection, PC_CONNECTION_ACCEPTING);
    connection->attempt->is_accepted = true;
    connection->has_received = false;
    connection->remote_port_index = remote_port_index;
    pc_connection_set_step(connection, "accepting the peer's connect request");
    start_timeout(connection);
    mark_active(connection);
    return 0;
}

/* Destroys the transport's part if the state no longer needs it. */
static void free_unused_resources(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    if (connection->state == PC_CONNECTION_RESETTING)
        finish_reset(connection);
    if (connection->state < PC_CONNECTION_FAILED)
        return;
    destroy_transport_state(connection, connection->error);
    end_attempt(connection);
    pc_op_complete_all(&connection->flow.queues[PC_CLASS_MESSAGE], connection->error);
    pc_op_complete_all(&connection->flow.queues[PC_CLASS_RMA], connection->error);
}

static void continue_connecting(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct ev_loop *loop = connection->module->loop;

    if (!connection->attempt && !begin_attempt(connection))
        return;
    ev_timer_stop(loop, &connection->attempt->retry_timer);
    if (connection->attempt->is_retrying) {
        ev_timer_set(&connection->attempt->retry_timer, RETRY_SECONDS, 0);
        ev_timer_start(loop, &connection->attempt->retry_timer);
    } else {
        start_connect(connection);
    }
}

void pc_connect_run_deferred(struct pincache_btl_module *module)
{
    struct pc_connection_set *connections = &module->state->connections;

    for (struct pc_connection *connection; (connection = SLIST_FIRST(&connections->deferred));) {
        SLIST_REMOVE_HEAD(&connections->deferred, deferred_entry);
        free_unused_resources(connection);

        /* From here on, a failure puts the connection on the list again. */
        connection->is_deferred = false;
        if (connection->state == PC_CONNECTION_CONNECTING && !connection->has_transport_state)
            continue_connecting(connection);
        assert(pc_endpoint_is_valid(connection->endpoint));
        pc_endpoint_release(connection->endpoint);
    }
}

static void on_deferred_work(struct ev_loop *, ev_async *watcher, int)
{
    pc_module_acquire_lock(watcher->data);
    pc_connect_run_deferred(watcher->data);
    pc_module_release_lock(watcher->data);
}

void pc_connect_start_watcher(struct pincache_btl_module *module)
{
    ev_async *watcher = &module->state->connections.deferred_watcher;

    ev_async_init(watcher, on_deferred_work);
    watcher->data = module;
    ev_async_start(module->loop, watcher);
}
