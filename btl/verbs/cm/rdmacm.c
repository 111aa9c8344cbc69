/*
 * The connection method that uses rdma_cm. The queue pairs are created on the module's own device
 * context and only named to rdma_cm, because librdmacm shares its context, and so its asynchronous
 * events, with the rest of the process. A connection's `method_data` is its struct rdma_cm_id.
 */
#include "btl/verbs/cm/liveness.h"
#include "btl/verbs/cm/private_data.h"
#include "btl/verbs/lifecycle.h"
#include "btl/verbs/poll.h"
#include "btl/verbs/queue_pair.h"

#include <errno.h>
#include <limits.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

static constexpr int LISTEN_BACKLOG = 1024;
static constexpr int CONSUMER_REJECT_STATUS = 28; /* the peer called rdma_reject() */

struct pc_rdmacm_listener {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *id;
    ev_io watcher;
    uint16_t wire_port; /* big-endian, for the modex */
};

/* Converts the `result` of the librdmacm function `name` to 0 or a negative errno with a text. */
[[nodiscard]] static int check_call(int result, const char *name)
{
    return result < 0 ? pincache_fail(-errno, "rdma_cm: %s() failed: %m", name) : 0;
}

#define CHECK_CALL(function, ...) check_call(function(__VA_ARGS__), #function)

/* Half of PINCACHE_TIMEOUT, so that rdma_cm's more specific error precedes the core's timeout. */
static int get_step_timeout_ms(const struct pc_verbs_connection *connection)
{
    return (int)MIN(connection->base->module->config->timeout / 2, INT_MAX);
}

static struct pc_ip_text format_peer_address(struct rdma_cm_id *id)
{
    struct pc_ip_address ip;

    return pc_ip_read_socket_address(rdma_get_peer_addr(id), &ip) ? pc_ip_format_address(&ip)
                                                                  : (struct pc_ip_text){"the peer"};
}

/* `*out` may be set even on failure. */
[[nodiscard]] static int create_id(struct pc_verbs_module *module, void *context,
                                   struct rdma_cm_id **out)
{
    uint8_t traffic_class = module->device.base.config->verbs_traffic_class;
    int ret =
        CHECK_CALL(rdma_create_id, module->rdmacm_listener->channel, out, context, RDMA_PS_TCP);

    if (ret < 0 || !traffic_class)
        return ret;
    return CHECK_CALL(rdma_set_option, *out, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class,
                      sizeof(traffic_class));
}

static int start_connect(struct pc_verbs_connection *connection,
                         const struct pc_verbs_address *port_address, struct pc_bytes address)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_verbs_port *port = &connection->module->device.port;
    struct rdma_cm_id *id = nullptr;
    uint16_t wire_port;

    if (address.size != sizeof(wire_port))
        return pincache_fail(-EPROTO, "the rdma_cm address in its modex has %zu bytes, not %zu",
                             address.size, sizeof(wire_port));
    memcpy(&wire_port, address.data, sizeof(wire_port));

    union pc_socket_address source =
        pc_ip_make_socket_address(&port->address.gid, 0, port->interface_index);
    union pc_socket_address target =
        pc_ip_make_socket_address(&port_address->gid, be16toh(wire_port), port->interface_index);
    int ret = create_id(connection->module, connection, &id);

    connection->method_data = id;
    pc_connection_set_step(connection->base, "resolving the address %s with rdma_cm",
                           pc_ip_format_address(&port_address->gid).text);
    return ret < 0 ? ret
                   : CHECK_CALL(rdma_resolve_addr, id, &source.any, &target.any,
                                get_step_timeout_ms(connection));
}

/* Moves the queue pair through each state up to `last_state`, with rdma_cm's attributes. */
[[nodiscard]] static int advance_qp(struct pc_verbs_connection *connection,
                                    enum ibv_qp_state last_state) PC_REQUIRES(pc_module_lock)
{
    int ret = 0, mask;

    for (enum ibv_qp_state state = IBV_QPS_INIT; ret == 0 && state <= last_state; state++) {
        struct ibv_qp_attr attributes = {.qp_state = state};

        ret = CHECK_CALL(rdma_init_qp_attr, connection->method_data, &attributes, &mask);
        /* rdma_cm gives both ends the initiator's MTU, even if the acceptor's is smaller. */
        attributes.path_mtu = MIN(attributes.path_mtu, connection->peer.mtu);
        if (ret == 0)
            ret = pc_verbs_modify_qp(connection, &attributes, mask);
    }
    return ret;
}

static struct rdma_conn_param get_parameters(const struct pc_verbs_connection *connection,
                                             const struct pc_verbs_private_data *data)
{
    const struct pc_verbs_device *device = &connection->module->device;

    return (struct rdma_conn_param){.private_data = data,
                                    .private_data_len = sizeof(*data),
                                    .responder_resources = pc_verbs_get_responder_resources(device),
                                    .initiator_depth = connection->is_initiator
                                                           ? pc_verbs_get_initiator_depth(device)
                                                           : connection->peer.max_reads,
                                    .retry_count = PC_VERBS_RETRY_COUNT,
                                    .rnr_retry_count = PC_VERBS_RNR_RETRY_UNLIMITED,
                                    .srq = connection->qp->srq != nullptr,
                                    .qp_num = connection->qp->qp_num};
}

[[nodiscard]] static int send_request(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_private_data request = {};
    struct rdma_conn_param parameters = get_parameters(connection, &request);
    int ret = advance_qp(connection, IBV_QPS_INIT);

    pc_verbs_create_request(connection, &request);
    pc_connection_set_step(connection->base, "waiting for %s to reply to the rdma_cm request",
                           format_peer_address(connection->method_data).text);
    if (ret == 0 && (ret = CHECK_CALL(rdma_connect, connection->method_data, &parameters)) == 0)
        connection->awaits_cm_reply = pc_verbs_is_iwarp(&connection->module->device);
    return ret;
}

static void handle_request(struct pc_verbs_module *module, struct rdma_cm_id *id,
                           const struct pc_verbs_private_data *request) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_private_data reply;
    struct pc_verbs_connection *connection;

    if (pc_verbs_accept_request(module, &pc_verbs_rdmacm_method, request, &reply, &connection) <
        0) {
        rdma_reject(id, &reply, sizeof(reply));
        rdma_destroy_id(id);
        return;
    }
    connection->method_data = id;
    id->context = connection;
    pc_connection_set_step(connection->base, "waiting for %s to confirm the rdma_cm reply",
                           format_peer_address(id).text);

    struct rdma_conn_param parameters = get_parameters(connection, &reply);
    int ret = advance_qp(connection, IBV_QPS_RTS);

    pc_verbs_check_status(connection, ret < 0 ? ret : CHECK_CALL(rdma_accept, id, &parameters));
}

/* Performs the step that follows `event` for a connection in PC_VERBS_CONNECTING. */
[[nodiscard]] static int continue_connect(struct pc_verbs_connection *connection,
                                          const struct rdma_cm_event *event,
                                          const struct pc_verbs_private_data *reply)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_ip_text peer = format_peer_address(event->id);
    int ret = 0;

    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        pc_connection_set_step(connection->base, "resolving the route to %s with rdma_cm",
                               peer.text);
        return CHECK_CALL(rdma_resolve_route, event->id, get_step_timeout_ms(connection));
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_request(connection);
    case RDMA_CM_EVENT_CONNECT_RESPONSE: /* the initiator on RoCE */
        if (pc_verbs_process_reply(connection, reply) &&
            (ret = advance_qp(connection, IBV_QPS_RTS)) == 0 &&
            (ret = CHECK_CALL(rdma_establish, event->id)) == 0)
            pc_verbs_establish_connection(connection);
        return ret;
    case RDMA_CM_EVENT_ESTABLISHED: /* the acceptor; on iWARP, also the initiator, already in RTS */
        if (!connection->is_initiator || pc_verbs_process_reply(connection, reply))
            pc_verbs_establish_connection(connection);
        return 0;
    case RDMA_CM_EVENT_REJECTED:
        /* iWARP has no status for rdma_reject(), so there the reply itself must be recognized. */
        if (connection->is_initiator &&
            (event->status == CONSUMER_REJECT_STATUS ||
             pc_handshake_check_reply(connection->base, reply->handshake) == -EALREADY)) {
            pc_verbs_process_reply(connection, reply);
            return 0;
        }
        return pincache_fail(-ECONNREFUSED, "rdma_cm: %s rejected the connection (status %d)%s",
                             peer.text, event->status,
                             connection->is_initiator ? "; the peer process may have terminated"
                                                      : "");
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        /* The kernel's timeout must not end the wait for a stopped peer. The core's applies. */
        if (connection->is_initiator && event->status == -ETIMEDOUT) {
            connection->phase = PC_VERBS_TERMINATED;
            pc_connection_retry_connect(connection->base);
            pc_connection_set_step(connection->base, "repeating the rdma_cm request to %s",
                                   peer.text);
            return 0;
        }
        [[fallthrough]];
    default:
        return pincache_fail(-EHOSTUNREACH, "rdma_cm reported %s for %s (status %d)",
                             rdma_event_str(event->event), peer.text, event->status);
    }
}

static void handle_connection_event(struct pc_verbs_connection *connection,
                                    const struct rdma_cm_event *event,
                                    const struct pc_verbs_private_data *data)
    PC_REQUIRES(pc_module_lock)
{
    connection->awaits_cm_reply = false;
    if (!connection->base) { /* pc_verbs_destroy_connection() left it for this event */
        pc_verbs_free_connection(connection, -ECANCELED);
    } else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
        pc_verbs_drain_completions(connection->module);
        pc_verbs_fail_connection(connection, -ECONNRESET,
                                 "rdma_cm reported a disconnect before the peer sent its close "
                                 "notification; the peer process probably terminated");
    } else if (connection->phase == PC_VERBS_CONNECTING) {
        pc_verbs_check_status(connection, continue_connect(connection, event, data));
    }
}

static void on_cm_event(struct ev_loop *, ev_io *watcher, int)
{
    struct pc_verbs_module *module = watcher->data;
    struct pc_verbs_private_data data = {};
    struct rdma_cm_event *original;

    if (rdma_get_cm_event(module->rdmacm_listener->channel, &original) < 0)
        return;

    /* rdma_destroy_id() blocks until the event is acknowledged, so the handlers get a copy. */
    struct rdma_cm_event event = *original;

    if (event.param.conn.private_data_len >= sizeof(data))
        memcpy(&data, event.param.conn.private_data, sizeof(data));
    rdma_ack_cm_event(original);

    pc_module_acquire_lock(&module->device.base);
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST)
        handle_request(module, event.id, &data);
    else if (event.id->context && event.event != RDMA_CM_EVENT_ADDR_CHANGE)
        handle_connection_event(event.id->context, &event, &data);
    pc_module_release_lock(&module->device.base);
}

/* If the peer process had terminated, its kernel would have rejected the connection's request. */
static bool is_peer_host_responsive(struct pc_verbs_connection *connection)
{
    union pc_socket_address listener;

    if (!connection->method_data)
        return false;
    memcpy(&listener, rdma_get_peer_addr(connection->method_data), sizeof(listener));
    return pc_verbs_probe_host(&connection->module->device, listener);
}

static void destroy_id(struct pc_verbs_connection *connection)
{
    rdma_destroy_id(connection->method_data);
}

static int open_listener(struct pc_verbs_module *module, struct pc_bytes *address)
{
    const struct pc_verbs_port *port = &module->device.port;
    union pc_socket_address local =
        pc_ip_make_socket_address(&port->address.gid, 0, port->interface_index);
    struct pc_rdmacm_listener *listener = module->rdmacm_listener = calloc(1, sizeof(*listener));
    int ret;

    if (!listener || !(listener->channel = rdma_create_event_channel()))
        return pincache_fail(-errno, "rdma_cm: cannot create an event channel: %m; load the kernel "
                                     "module rdma_ucm");
    if ((ret = create_id(module, nullptr, &listener->id)) < 0 ||
        (ret = CHECK_CALL(rdma_bind_addr, listener->id, &local.any)) < 0 ||
        (ret = CHECK_CALL(rdma_listen, listener->id, LISTEN_BACKLOG)) < 0)
        return ret;
    if (!pc_verbs_is_same_port(port, listener->id->verbs, listener->id->port_num))
        return pincache_fail(-EADDRNOTAVAIL,
                             "rdma_cm maps the address %s of %s to another port; give each port "
                             "its own address",
                             pc_ip_format_address(&port->address.gid).text, port->name);
    listener->wire_port = rdma_get_src_port(listener->id);
    pc_verbs_watch_fd(&module->device, &listener->watcher, listener->channel->fd, on_cm_event,
                      module);
    *address = (struct pc_bytes){&listener->wire_port, sizeof(listener->wire_port)};
    return 0;
}

static void close_listener(struct pc_verbs_module *module)
{
    struct pc_rdmacm_listener *listener = module->rdmacm_listener;

    if (!listener)
        return;
    ev_io_stop(module->device.base.loop, &listener->watcher);
    if (listener->id)
        rdma_destroy_id(listener->id);
    if (listener->channel)
        rdma_destroy_event_channel(listener->channel);
    free(listener);
    module->rdmacm_listener = nullptr;
}

const struct pc_verbs_method pc_verbs_rdmacm_method = {.name = "rdma_cm",
                                                       .id = PINCACHE_CONNECT_RDMACM,
                                                       .priority = 20,
                                                       .unsupported_fabric = PC_INFINIBAND,
                                                       .open_listener = open_listener,
                                                       .close_listener = close_listener,
                                                       .start_connect = start_connect,
                                                       .is_peer_host_responsive =
                                                           is_peer_host_responsive,
                                                       .free_method_data = destroy_id};
