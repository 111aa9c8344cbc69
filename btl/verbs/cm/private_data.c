#include "btl/verbs/cm/private_data.h"

#include "btl/verbs/cm/datagram.h"
#include "btl/verbs/control.h"
#include "btl/verbs/lifecycle.h"
#include "btl/verbs/queue_pair.h"
#include "btl/verbs/replay.h"

#include <errno.h>
#include <stdlib.h>

static constexpr uint32_t MAX_TRANSFER = 1 << 30;

/* On iWARP, keep-alive relies on completions, so no request may take long. */
static constexpr uint32_t MAX_IWARP_TRANSFER = 1 << 20;

static uint32_t get_max_transfer(const struct pc_verbs_device *device)
{
    uint32_t limit = pc_verbs_is_iwarp(device) ? MAX_IWARP_TRANSFER : MAX_TRANSFER;

    return device->port.attributes.max_msg_sz ? MIN(device->port.attributes.max_msg_sz, limit)
                                              : limit;
}

/*
 * On iWARP, a write completes when it is transmitted. Elsewhere it completes when our adapter has
 * received it, so only a message through another adapter can reach memory before it.
 */
static bool needs_flush_read(const struct pc_verbs_module *module)
{
    return pc_verbs_is_iwarp(&module->device) || module->has_sibling_modules;
}

/* Fills every field but `handshake`. */
static void write_local_parameters(struct pc_verbs_connection *connection,
                                   struct pc_verbs_private_data *data)
{
    const struct pc_verbs_module *module = connection->module;

    data->control_address = htole64((uintptr_t)connection->control);
    data->control_key = htole32(pc_verbs_get_control_key(connection)->rkey);
    data->connection_index = htole32(connection->index);
    data->datagram_qp_number = htole32(pc_datagram_get_qp_number(module->datagram_socket));
    data->max_transfer_log2 = 31 - __builtin_clzg(get_max_transfer(&module->device));
    data->max_reads = pc_verbs_get_responder_resources(&module->device);
    data->mtu = module->device.port.address.mtu;
    data->capabilities =
        (module->shared_queue.srq ? 0 : PC_VERBS_NEEDS_CREDITS) |
        (needs_flush_read(module) ? PC_VERBS_NEEDS_FLUSH_READ : 0) |
        (module->device.port.address.flags & PC_ADDRESS_ATOMICS ? PC_VERBS_HAS_ATOMICS : 0);
}

/* The lower bounds ensure that an atomic is never split, and that a read is always possible. */
static void read_peer_parameters(struct pc_verbs_connection *connection,
                                 const struct pc_verbs_private_data *data)
{
    const struct pc_verbs_device *device = &connection->module->device;

    connection->peer = (struct pc_verbs_peer){
        .control_address = le64toh(data->control_address),
        .control_key = le32toh(data->control_key),
        .wire_index = data->connection_index,
        .max_transfer = MIN(MAX(UINT32_C(1) << data->max_transfer_log2 % 32, sizeof(uint64_t)),
                            get_max_transfer(device)),
        .datagram_qp_number = le32toh(data->datagram_qp_number),
        .max_reads = MIN(MAX(data->max_reads, 1), pc_verbs_get_initiator_depth(device)),
        .capabilities = data->capabilities,
        .mtu = MIN(MAX(data->mtu, IBV_MTU_256), device->port.address.mtu)};
    pc_flow_set_windows(&connection->base->flow,
                        data->capabilities & PC_VERBS_NEEDS_CREDITS ? PC_VERBS_INITIAL_CREDITS : 0,
                        connection->receive_queue.buffer_count);

    /* The records stay uninitialized, so that an idle connection touches few of their pages. */
    if (connection->peer.datagram_qp_number && connection->module->datagram_socket &&
        !connection->base->is_self &&
        (connection->replay_log = malloc(sizeof(struct pc_replay_log))))
        memset(connection->replay_log, 0, offsetof(struct pc_replay_log, records));
}

void pc_verbs_create_request(struct pc_verbs_connection *connection,
                             struct pc_verbs_private_data *request)
{
    pc_handshake_create_request(connection->base, request->handshake);
    write_local_parameters(connection, request);
}

int pc_verbs_accept_request(struct pc_verbs_module *module, const struct pc_verbs_method *method,
                            const struct pc_verbs_private_data *request,
                            struct pc_verbs_private_data *reply, struct pc_verbs_connection **out)
{
    struct pc_connection *base;

    *reply = (struct pc_verbs_private_data){};
    *out = nullptr;

    int ret = pc_handshake_accept_request(&module->device.base, request->handshake,
                                          reply->handshake, &base);

    if (ret < 0 && ret != -EALREADY)
        return ret;

    struct pc_verbs_connection *existing = base->transport_data;

    /* A connection to this process accepts one request, while its initiating end exists. */
    if (ret < 0 || (base->is_self && (!existing || existing->loopback_end))) {
        /* The peer may have closed and be connecting again. Its next request then succeeds. */
        if (existing)
            pc_verbs_check_peer_close(existing);
        *out = existing && existing->loopback_end ? existing->loopback_end : existing;
        return -EALREADY;
    }
    ret = pc_verbs_create_connection(base, method, out);
    if (!*out) {
        *reply = (struct pc_verbs_private_data){};
        pc_connection_fail(base, ret, "%s", pincache_last_error());
        return ret;
    }
    if (existing)
        existing->loopback_end = *out;
    else
        base->transport_data = *out;
    read_peer_parameters(*out, request);
    write_local_parameters(*out, reply);
    return 0;
}

bool pc_verbs_process_reply(struct pc_verbs_connection *connection,
                            const struct pc_verbs_private_data *reply)
{
    int ret = pc_handshake_check_reply(connection->base, reply->handshake);

    if (ret == 0 && reply->control_address) {
        read_peer_parameters(connection, reply);
        return true;
    }
    if (ret == -EALREADY) {
        connection->phase = PC_VERBS_TERMINATED;
        pc_connection_retry_connect(connection->base);
    } else {
        pc_verbs_fail_connection(connection, -EACCES,
                                 "%s: the connect request was refused; the process at that address "
                                 "belongs to another job, or cannot create a queue pair",
                                 connection->method->name);
    }
    return false;
}

void pc_verbs_establish_connection(struct pc_verbs_connection *connection)
{
    if (connection->phase != PC_VERBS_CONNECTING)
        return;
    connection->phase = PC_VERBS_ESTABLISHED;
    /* iWARP requires the initiator to send first. Its write also replaces a lost confirmation. */
    if (connection->is_initiator)
        pc_verbs_post_control(connection);
    else
        connection->awaits_first_write = pc_verbs_is_iwarp(&connection->module->device);
    if (connection == connection->base->transport_data) /* and not its `loopback_end` */
        pc_connection_establish(connection->base);
}
