/*
 * A shared receive queue whose low-water callback posts more buffers. A queue pair that is
 * connected to itself sends four times as many messages as there are receives at first.
 *
 *     cc verbs-shared-queue.c $(pkg-config --cflags --libs pincache-verbs)
 */
#include <pincache/verbs.h>

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { PORT = 1, BATCH_SIZE = 8, MESSAGE_COUNT = 4 * BATCH_SIZE };

static struct pincache_verbs_pool *pool;
static struct pincache_srq *srq;

static void check_step(bool has_succeeded, const char *step)
{
    if (!has_succeeded) {
        fprintf(stderr, "%s failed: %s\n", step, pincache_last_error());
        exit(1);
    }
}

static void refill_receive_queue(void *context, int status)
{
    struct ibv_recv_wr *bad;
    uint32_t index;

    if (status < 0)
        return;
    /* Each request yields one callback. Renew it before posting, so that no event is missed. */
    check_step(pincache_srq_notify(srq, refill_receive_queue, context) == 0,
               "requesting a notification");
    for (int i = 0; i < BATCH_SIZE; i++)
        check_step(pincache_verbs_pool_take(pool, &index) == 0 &&
                       !ibv_post_srq_recv(pincache_srq_verbs(srq),
                                          pincache_verbs_pool_at(pool, index)->receive, &bad),
                   "posting a receive");
    printf("posted %d receives\n", BATCH_SIZE);
}

static void connect_to_itself(struct ibv_qp *qp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .port_num = PORT,
                               .path_mtu = IBV_MTU_1024,
                               .dest_qp_num = qp->qp_num,
                               .ah_attr = {.is_global = 1, .grh.hop_limit = 1, .port_num = PORT},
                               .min_rnr_timer = 20,
                               .timeout = 18,
                               .retry_cnt = 7,
                               .rnr_retry = 7};
    struct ibv_port_attr port;
    struct ibv_gid_entry entry;

    check_step(!ibv_query_port(qp->context, PORT, &port), "querying the port");
    attr.ah_attr.dlid = port.lid;
    for (int i = 0; i < port.gid_tbl_len && i < 256; i++) {
        if (ibv_query_gid_ex(qp->context, PORT, i, &entry, 0) == 0) {
            attr.ah_attr.grh.dgid = entry.gid;
            attr.ah_attr.grh.sgid_index = i;
        }
    }
    check_step(!ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
               "initialising the queue pair");
    attr.qp_state = IBV_QPS_RTR;
    check_step(!ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
               "readying it to receive");
    attr.qp_state = IBV_QPS_RTS;
    check_step(!ibv_modify_qp(qp, &attr,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
               "readying it to send");
}

/* The program owns the device's events, and passes each one on. */
static void dispatch_events(struct ibv_context *context)
{
    struct ibv_async_event event;

    if (poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, 1) == 1 &&
        ibv_get_async_event(context, &event) == 0) {
        pincache_srq_dispatch(&event);
        ibv_ack_async_event(&event);
    }
}

int main(void)
{
    struct pincache_verbs_pool_config buffers = {
        .payload_size = 1024, .slab_buffers = 64, .flags = PINCACHE_VERBS_RECEIVE};
    struct pincache_srq_attributes sizes = {.size = 64, .low_water = BATCH_SIZE / 2};
    struct ibv_qp_init_attr init = {.cap = {.max_send_wr = MESSAGE_COUNT, .max_send_sge = 1},
                                    .qp_type = IBV_QPT_RC};
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_send_wr empty = {.opcode = IBV_WR_SEND}, *bad;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_qp *qp;
    struct ibv_wc wc;

    if (!devices || !devices[0] || devices[0]->transport_type != IBV_TRANSPORT_IB) {
        puts("no InfiniBand or RoCE device");
        return 77;
    }
    check_step((context = ibv_open_device(devices[0])) && (pd = ibv_alloc_pd(context)), "opening");
    check_step(pincache_verbs_pool_create(pd, &buffers, &pool) == 0, "creating the pool");
    check_step(pincache_srq_create(pd, &sizes, &srq) == 0, "creating the shared queue");
    refill_receive_queue(NULL, 0);

    init.send_cq = init.recv_cq = ibv_create_cq(context, 2 * MESSAGE_COUNT, NULL, NULL, 0);
    init.srq = pincache_srq_verbs(srq);
    check_step(init.send_cq && (qp = ibv_create_qp(pd, &init)), "creating a queue pair");
    connect_to_itself(qp);
    for (int i = 0; i < MESSAGE_COUNT; i++)
        check_step(!ibv_post_send(qp, &empty, &bad), "sending");

    for (int received = 0, turns = 0; received < MESSAGE_COUNT; turns++) {
        check_step(turns < 60000, "waiting for messages");
        dispatch_events(context);
        if (ibv_poll_cq(init.recv_cq, 1, &wc) == 1) {
            check_step(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
            check_step(pincache_verbs_pool_release(pool, (uint32_t)wc.wr_id) == 0, "release");
            received++;
        }
    }
    printf("received %d messages\n", MESSAGE_COUNT);

    ibv_destroy_qp(qp);
    check_step(pincache_srq_destroy(srq) == 0, "destroying the shared queue");
    pincache_verbs_pool_destroy(pool);
    ibv_destroy_cq(init.send_cq);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    ibv_free_device_list(devices);
    return 0;
}
