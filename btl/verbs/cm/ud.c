/*
 * The connection method that uses unreliable datagrams, and so needs no IP address. The initiator
 * retransmits a request until it gets a reply, and then sends one confirmation. If that is lost,
 * the acceptor detects the initiator's first write to its control block instead.
 */
#include "btl/verbs/cm/datagram.h"
#include "btl/verbs/cm/private_data.h"
#include "btl/verbs/cm/resume.h"
#include "btl/verbs/control.h"
#include "btl/verbs/queue_pair.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

/* The retransmission interval doubles from the first to the second. */
static constexpr double MIN_RETRANSMIT_SECONDS = 0.05;
static constexpr double MAX_RETRANSMIT_SECONDS = 1.0;

static constexpr uint8_t HOP_LIMIT = 255;

/* A connection's `method_data`. */
struct ud_handshake {
    struct pc_verbs_packet last_packet; /* kept for retransmission */
    struct ibv_ah_attr path;
    uint32_t peer_socket_qp; /* the number of the peer's datagram queue pair */
    ev_timer timer;
};

static struct ibv_ah_attr get_path(const struct pc_verbs_device *device,
                                   const struct pc_verbs_address *target)
{
    struct ibv_ah_attr path = {
        .grh = {.sgid_index = device->port.gid_index,
                .hop_limit = HOP_LIMIT,
                .traffic_class = device->base.config->verbs_traffic_class},
        .dlid = be16toh(target->lid),
        .sl = device->base.config->verbs_service_level,
        .is_global = !!((device->port.address.flags | target->flags) & PC_ADDRESS_GLOBAL),
        .port_num = device->port.number};

    memcpy(&path.grh.dgid, &target->gid, sizeof(path.grh.dgid));
    return path;
}

static int send_last_packet(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct ud_handshake *handshake = connection->method_data;

    return pc_datagram_send_packet(connection->module->datagram_socket, &handshake->last_packet,
                                   &handshake->path, handshake->peer_socket_qp);
}

/* Scales by 0.75 to 1.25, so that initiators that start together do not retransmit together. */
static double add_jitter(double seconds, const struct ud_handshake *handshake)
{
    return seconds * (0.75 + (double)(handshake->last_packet.token >> 56) / 512);
}

static void on_handshake_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    struct pc_verbs_connection *connection = timer->data;

    pc_module_acquire_lock(&connection->module->device.base);
    timer->repeat =
        MIN(2 * timer->repeat, add_jitter(MAX_RETRANSMIT_SECONDS, connection->method_data));
    ev_timer_again(loop, timer);
    if (connection->phase != PC_VERBS_CONNECTING)
        ev_timer_stop(loop, timer);
    else if (connection->is_initiator)
        send_last_packet(connection); /* the first one was sent, so a failure means an outage */
    else if (connection->control->remote.is_open)
        pc_verbs_establish_connection(connection);
    pc_module_release_lock(&connection->module->device.base);
}

/* Completes and sends `packet`, which is a request or a reply, and starts the timer. */
[[nodiscard]] static int start_handshake(struct pc_verbs_connection *connection,
                                         struct pc_verbs_packet packet,
                                         const struct pc_verbs_address *target,
                                         uint32_t peer_socket_qp) PC_REQUIRES(pc_module_lock)
{
    const struct pc_verbs_device *device = &connection->module->device;
    struct ud_handshake *handshake = connection->method_data = malloc(sizeof(*handshake));

    if (!handshake)
        return pc_verbs_report_error(device, "allocate a handshake", ENOMEM);
    packet.address = device->port.address;
    packet.qp_number = htole32(connection->qp->qp_num);
    *handshake = (struct ud_handshake){packet, get_path(device, target), peer_socket_qp,
                                       .timer.data = connection};
    pc_connection_set_step(
        connection->base, "waiting for %s to %s", pc_verbs_format_address(target).text,
        connection->is_initiator ? "reply to the request datagram" : "confirm the reply datagram");
    ev_timer_init(&handshake->timer, on_handshake_timer,
                  add_jitter(MIN_RETRANSMIT_SECONDS, handshake), MIN_RETRANSMIT_SECONDS);
    ev_timer_start(device->base.loop, &handshake->timer);
    return send_last_packet(connection);
}

static int start_connect(struct pc_verbs_connection *connection,
                         const struct pc_verbs_address *port_address, struct pc_bytes address)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_packet request = {.kind = PC_PACKET_REQUEST};
    uint32_t wire_qp_number;

    if (address.size != sizeof(wire_qp_number))
        return pincache_fail(-EPROTO, "the datagram address in its modex has %zu bytes, not %zu",
                             address.size, sizeof(wire_qp_number));
    memcpy(&wire_qp_number, address.data, sizeof(wire_qp_number));
    if (getrandom(&request.token, sizeof(request.token), 0) < 0)
        return pc_verbs_report_error(&connection->module->device, "get a random token", errno);
    pc_verbs_create_request(connection, &request.private_data);
    return start_handshake(connection, request, port_address, le32toh(wire_qp_number));
}

/*
 * Moves the queue pair to RTS, with the peer's request or reply. The random first sequence number
 * rejects delayed packets of an earlier queue pair that had the same number.
 */
[[nodiscard]] static int connect_qp(struct pc_verbs_connection *connection,
                                    const struct pc_verbs_packet *packet)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_verbs_device *device = &connection->module->device;

    return pc_verbs_connect_qp(connection, get_path(device, &packet->address),
                               MIN(device->port.address.mtu, packet->address.mtu),
                               le32toh(packet->qp_number), (uint32_t)le64toh(packet->token));
}

/*
 * Returns whether `connection`, which may be nullptr, last sent a packet of `kind` with the token
 * of `packet`. The token is what authenticates a confirmation.
 */
static bool has_sent(const struct pc_verbs_connection *connection, enum pc_verbs_packet_kind kind,
                     const struct pc_verbs_packet *packet)
{
    if (!connection || connection->phase == PC_VERBS_UNUSED ||
        connection->method != &pc_verbs_ud_method)
        return false;

    const struct ud_handshake *handshake = connection->method_data;

    return handshake && handshake->last_packet.kind == kind &&
           handshake->last_packet.token == packet->token;
}

static void handle_request(struct pc_verbs_module *module, const struct pc_verbs_packet *request,
                           struct ibv_wc *completion) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_packet reply = {.kind = PC_PACKET_REPLY,
                                    .token = request->token,
                                    .target_index = request->private_data.connection_index};
    struct pc_verbs_connection *connection;
    int ret = pc_verbs_accept_request(module, &pc_verbs_ud_method, &request->private_data,
                                      &reply.private_data, &connection);

    if (ret < 0 && has_sent(connection, PC_PACKET_REPLY, request)) /* that reply was lost */
        send_last_packet(connection);
    else if (ret < 0)
        pc_datagram_send_reply(module->datagram_socket, &reply, completion);
    else if ((ret = connect_qp(connection, request)) < 0 ||
             (ret = start_handshake(connection, reply, &request->address, completion->src_qp)) < 0)
        pc_verbs_check_status(connection, ret);
}

static void handle_reply(struct pc_verbs_connection *connection,
                         const struct pc_verbs_packet *reply) PC_REQUIRES(pc_module_lock)
{
    struct ud_handshake *handshake = connection->method_data;

    if (pc_verbs_process_reply(connection, &reply->private_data))
        pc_verbs_check_status(connection, connect_qp(connection, reply));
    if (connection->phase != PC_VERBS_CONNECTING)
        return;
    handshake->last_packet =
        (struct pc_verbs_packet){.kind = PC_PACKET_CONFIRM,
                                 .token = reply->token,
                                 .target_index = reply->private_data.connection_index};
    send_last_packet(connection);
    pc_verbs_establish_connection(connection);
}

static void on_packet(struct pc_verbs_device *device, const struct pc_verbs_packet *packet,
                      struct ibv_wc *completion) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_module *module = pc_verbs_get_module(&device->base);
    struct pc_verbs_connection *connection =
        pc_verbs_get_connection(&module->connections, le32toh(packet->target_index));

    if (packet->kind == PC_PACKET_REQUEST)
        handle_request(module, packet, completion);
    else if (packet->kind == PC_PACKET_REPLY && has_sent(connection, PC_PACKET_REQUEST, packet) &&
             connection->phase == PC_VERBS_CONNECTING)
        handle_reply(connection, packet);
    else if (packet->kind == PC_PACKET_CONFIRM && has_sent(connection, PC_PACKET_REPLY, packet))
        pc_verbs_establish_connection(connection);
    else if (packet->kind == PC_PACKET_CLOSE && connection)
        pc_verbs_check_peer_close(connection);
    else if (packet->kind >= PC_PACKET_RESUME_REQUEST && packet->kind <= PC_PACKET_RESUME_REFUSAL)
        pc_resume_handle_packet(module, connection, packet, completion);
}

static int open_listener(struct pc_verbs_module *module, struct pc_bytes *address)
{
    return pc_datagram_open_socket(&module->device, on_packet, address, &module->datagram_socket);
}

static void close_listener(struct pc_verbs_module *module)
{
    pc_datagram_close_socket(module->datagram_socket);
    module->datagram_socket = nullptr;
}

/*
 * The close packet only makes the peer check its control block for our close notification now
 * instead of at its next probe. It therefore needs no token, and may be lost.
 */
static void free_handshake(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct ud_handshake *handshake = connection->method_data;

    ev_timer_stop(connection->module->device.base.loop, &handshake->timer);
    handshake->last_packet = (struct pc_verbs_packet){.kind = PC_PACKET_CLOSE,
                                                      .target_index = connection->peer.wire_index};
    if (connection->control->local.is_closing && !connection->control->remote.is_closing)
        send_last_packet(connection);
    free(handshake);
}

const struct pc_verbs_method pc_verbs_ud_method = {.name = "ud",
                                                   .id = PINCACHE_CONNECT_UD,
                                                   .priority = 10,
                                                   .unsupported_fabric = PC_IWARP,
                                                   .open_listener = open_listener,
                                                   .close_listener = close_listener,
                                                   .start_connect = start_connect,
                                                   .free_method_data = free_handshake};
