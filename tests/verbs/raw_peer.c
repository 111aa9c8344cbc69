#include "tests/verbs/raw_peer.h"

#include <pincache/verbs.h>

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static constexpr int RECEIVE_COUNT = 64;
static constexpr int GID_INDEX = 1;
static constexpr int UNUSED_QP_NUMBER = 0xfffff0;

struct raw_peer {
    struct pc_modex target;
    struct ibv_cq *send_cq, *receive_cq;
    struct ibv_qp *qp;
    /* buffer RECEIVE_COUNT is for sends, and the others for receives */
    struct pincache_verbs_pool *pool;
};

static void abort_unless(bool has_succeeded)
{
    if (!has_succeeded)
        abort();
}

struct pc_bytes raw_get_method_data(const struct raw_peer *raw_peer, int method)
{
    const struct pc_port *port = &raw_peer->target.ports[0];

    for (unsigned i = 0; i < port->method_count; i++)
        if (port->methods[i].id == method)
            return port->methods[i].bytes;
    abort();
}

static void post_receive(struct raw_peer *raw_peer, uint32_t index)
{
    struct ibv_recv_wr *bad_request;

    abort_unless(ibv_post_recv(raw_peer->qp, pincache_verbs_pool_at(raw_peer->pool, index)->receive,
                               &bad_request) == 0);
}

static void create_qp(struct raw_peer *raw_peer, struct ibv_pd *pd)
{
    static const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    struct ibv_qp_init_attr init_attr = {.cap = {1, RECEIVE_COUNT, 1, 1, 0}, .qp_type = IBV_QPT_UD};

    raw_peer->send_cq = init_attr.send_cq = ibv_create_cq(pd->context, 1, nullptr, nullptr, 0);
    raw_peer->receive_cq = init_attr.recv_cq =
        ibv_create_cq(pd->context, RECEIVE_COUNT, nullptr, nullptr, 0);
    raw_peer->qp = ibv_create_qp(pd, &init_attr);
    abort_unless(raw_peer->qp);
    for (int step = 0; step < 3; step++) {
        struct ibv_qp_attr attr = {
            .qp_state = IBV_QPS_INIT + step, .port_num = 1, .qkey = PC_VERBS_QKEY};

        abort_unless(ibv_modify_qp(raw_peer->qp, &attr, IBV_QP_STATE | masks[step]) == 0);
    }
}

struct raw_peer *raw_open_peer(struct pincache_btl *target)
{
    struct pincache_verbs_pool_config config = {
        .payload_size = 2 * sizeof(struct pc_verbs_packet),
        .slab_buffers = RECEIVE_COUNT + 1,
        .flags = PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE | PINCACHE_VERBS_DATAGRAM};
    struct ibv_ah_attr ah_attr = {
        .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    struct ibv_device **device = ibv_get_device_list(nullptr);
    struct raw_peer *raw_peer = calloc(1, sizeof(*raw_peer));
    struct ibv_send_wr *send;
    uint32_t qp_number;
    size_t size;
    const void *modex = pincache_btl_modex(target, &size);

    abort_unless(pc_modex_decode(RAW_TARGET_NAME, modex, size, &raw_peer->target) == 0);
    while (strcmp(ibv_get_device_name(*device), "rxe0") != 0)
        device++;
    struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*device));
    abort_unless(pincache_verbs_pool_create(pd, &config, &raw_peer->pool) == 0);
    create_qp(raw_peer, pd);
    for (uint32_t i = 0; i < RECEIVE_COUNT; i++)
        post_receive(raw_peer, i);

    abort_unless(ibv_query_gid(pd->context, 1, GID_INDEX, &ah_attr.grh.dgid) == 0);
    memcpy(&qp_number, raw_get_method_data(raw_peer, PINCACHE_CONNECT_UD).data, sizeof(qp_number));
    send = pincache_verbs_pool_at(raw_peer->pool, RECEIVE_COUNT)->send;
    send->wr.ud.ah = ibv_create_ah(pd, &ah_attr);
    send->wr.ud.remote_qpn = le32toh(qp_number);
    send->wr.ud.remote_qkey = PC_VERBS_QKEY;
    return raw_peer;
}

struct pc_verbs_packet raw_make_request(const struct raw_peer *raw_peer, uint64_t name)
{
    struct pc_verbs_packet request = {.private_data = {.handshake = "PCB\2\1",
                                                       .control_address = 4096,
                                                       .max_transfer_log2 = 12,
                                                       .max_reads = 1},
                                      .token = name,
                                      .qp_number = htole32(UNUSED_QP_NUMBER),
                                      .kind = PC_PACKET_REQUEST};

    name = htobe64(name);
    memcpy(request.private_data.handshake + 8, &name, sizeof(name));
    memcpy(request.private_data.handshake + 16, raw_peer->target.request_secret, PC_SECRET_SIZE);
    memcpy(&request.address, raw_peer->target.ports[0].bytes.data, sizeof(request.address));
    return request;
}

void raw_send_datagram(struct raw_peer *raw_peer, const void *data, size_t size)
{
    struct pincache_verbs_buffer *buffer = pincache_verbs_pool_at(raw_peer->pool, RECEIVE_COUNT);
    struct ibv_send_wr *bad_request;
    struct ibv_wc wc;

    memcpy(buffer->payload, data, size);
    abort_unless(
        ibv_post_send(raw_peer->qp, pincache_verbs_send_request(buffer, size), &bad_request) == 0);
    while (ibv_poll_cq(raw_peer->send_cq, 1, &wc) == 0)
        sched_yield();
    abort_unless(wc.status == IBV_WC_SUCCESS);
}

struct pc_verbs_packet raw_send_and_wait(struct raw_peer *raw_peer,
                                         const struct pc_verbs_packet *request)
{
    struct pc_verbs_packet response = {.token = ~request->token};
    struct ibv_wc wc;

    for (time_t send_time = 0; response.token != request->token;) {
        if (time(nullptr) > send_time + 1) {
            raw_send_datagram(raw_peer, request, sizeof(*request));
            send_time = time(nullptr);
        }
        if (ibv_poll_cq(raw_peer->receive_cq, 1, &wc) == 0) {
            sched_yield();
            continue;
        }
        abort_unless(wc.status == IBV_WC_SUCCESS);
        memcpy(&response, pincache_verbs_pool_at(raw_peer->pool, wc.wr_id)->payload,
               sizeof(response));
        post_receive(raw_peer, wc.wr_id);
    }
    return response;
}

void raw_add_idle_connection(struct raw_peer *raw_peer, uint64_t name)
{
    struct pc_verbs_packet packet = raw_make_request(raw_peer, name),
                           response = raw_send_and_wait(raw_peer, &packet);

    abort_unless(response.private_data.control_address);
    packet.kind = PC_PACKET_CONFIRM;
    packet.target_index = response.private_data.connection_index;
    raw_send_datagram(raw_peer, &packet, sizeof(packet));
}
