/*
 * A verbs pool in datagram mode, between two UD queue pairs on the first device's first port.
 *
 *     cc verbs-datagram.c $(pkg-config --cflags --libs pincache-verbs)
 */
#include <pincache/verbs.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PORT = 1, QKEY = 0x1234, PAYLOAD_SIZE = 256 };

static void check_step(bool has_succeeded, const char *step)
{
    if (!has_succeeded) {
        fprintf(stderr, "%s failed: %s\n", step, pincache_last_error());
        exit(1);
    }
}

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {4, 4, 1, 1, 0}, .qp_type = IBV_QPT_UD};
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY};
    struct ibv_qp *qp = ibv_create_qp(pd, &init);

    check_step(qp && !ibv_modify_qp(qp, &attr,
                                    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
               "creating a queue pair");
    attr.qp_state = IBV_QPS_RTR;
    check_step(!ibv_modify_qp(qp, &attr, IBV_QP_STATE), "readying it to receive");
    attr.qp_state = IBV_QPS_RTS;
    check_step(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), "readying it to send");
    return qp;
}

/* The port's own address. The last GID is the least likely to be link-local. */
static struct ibv_ah *create_local_address_handle(struct ibv_pd *pd,
                                                  const struct ibv_port_attr *port)
{
    struct ibv_ah_attr attr = {.dlid = port->lid, .is_global = 1, .port_num = PORT};
    struct ibv_gid_entry entry;

    for (int i = 0; i < port->gid_tbl_len && i < 256; i++)
        if (ibv_query_gid_ex(pd->context, PORT, i, &entry, 0) == 0)
            attr.grh = (struct ibv_global_route){entry.gid, .sgid_index = i, .hop_limit = 1};
    return ibv_create_ah(pd, &attr);
}

int main(void)
{
    struct pincache_verbs_pool_config config = {
        .payload_size = PAYLOAD_SIZE,
        .slab_buffers = 16,
        .flags = PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE | PINCACHE_VERBS_DATAGRAM};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct pincache_verbs_buffer *in, *out;
    struct pincache_verbs_pool *pool;
    struct ibv_qp *sender, *receiver;
    struct ibv_context *context;
    struct ibv_send_wr *bad_send;
    struct ibv_recv_wr *bad_receive;
    struct ibv_port_attr port;
    struct ibv_pd *pd;
    struct ibv_cq *cq;
    struct ibv_ah *ah;
    struct ibv_wc wc;
    uint32_t index;

    if (!devices || !devices[0] || devices[0]->transport_type != IBV_TRANSPORT_IB) {
        puts("no RDMA device with datagrams");
        return 77;
    }
    check_step((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)) &&
                   (cq = ibv_create_cq(context, 16, NULL, NULL, 0)) &&
                   !ibv_query_port(context, PORT, &port) &&
                   (ah = create_local_address_handle(pd, &port)),
               "opening the port");
    sender = create_qp(pd, cq);
    receiver = create_qp(pd, cq);
    check_step(pincache_verbs_pool_create(pd, &config, &pool) == 0, "creating the pool");

    check_step(pincache_verbs_pool_take(pool, &index) == 0, "take");
    in = pincache_verbs_pool_at(pool, index);
    check_step(!ibv_post_recv(receiver, in->receive, &bad_receive), "posting a receive");

    check_step(pincache_verbs_pool_take(pool, &index) == 0, "take");
    out = pincache_verbs_pool_at(pool, index);
    memcpy(out->payload, "hello", 6);
    out->send->wr.ud.ah = ah;
    out->send->wr.ud.remote_qpn = receiver->qp_num;
    out->send->wr.ud.remote_qkey = QKEY;
    check_step(!ibv_post_send(sender, pincache_verbs_send_request(out, 6), &bad_send),
               "posting a send");

    for (time_t start = time(NULL), left = 2; left;) {
        check_step(time(NULL) - start < 60, "waiting for the datagram");
        if (ibv_poll_cq(cq, 1, &wc) != 1)
            continue;
        check_step(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
        if (wc.opcode == IBV_WC_RECV) {
            printf("%zu bytes: %s\n", wc.byte_len - sizeof(*in->header), (char *)in->payload);
            check_step(strcmp(in->payload, "hello") == 0, "comparing");
        }
        /* A work request's id is its buffer's index. */
        check_step(pincache_verbs_pool_release(pool, (uint32_t)wc.wr_id) == 0, "release");
        left--;
    }

    ibv_destroy_qp(sender);
    ibv_destroy_qp(receiver);
    pincache_verbs_pool_destroy(pool);
    ibv_destroy_ah(ah);
    ibv_destroy_cq(cq);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
    return 0;
}
