#include "btl/verbs/queue_pair.h"

#include "btl/verbs/poll.h"
#include "btl/verbs/replay.h"

#include <errno.h>
#include <unistd.h>

static constexpr uint32_t PSN_MASK = 0xffffff; /* packet sequence numbers have 24 bits */

static constexpr unsigned MAX_DRAIN_MS = 1000;

static constexpr size_t MIN_EVICTION_BYTES = 64 << 10;
static constexpr size_t MAX_EVICTION_BYTES = 64 << 20;

/*
 * One transmission waits 4.096 us << the result for its acknowledgement. The 7 transmissions
 * take less than a quarter of PINCACHE_TIMEOUT. Each lost packet costs one wait, so it is limited
 * to 4.3 s.
 */
static uint8_t get_ack_timeout(const struct pc_verbs_device *device)
{
    uint64_t wait_ns = (uint64_t)device->base.config->timeout * 1'000'000 / 4 / 8;

    return MIN(63 - __builtin_clzg(wait_ns / 4096), 20);
}

/*
 * After an RNR NAK, a sender waits about as long as the link needs to fill the shared queue. With a
 * shorter wait, the retransmissions of many senders would displace other traffic. The code 12 means
 * 0.64 ms, which suits 100 Gb/s, and adding 2 doubles the time.
 */
static uint8_t get_rnr_timer(const struct pc_verbs_device *device)
{
    uint8_t code = 12;

    for (unsigned mbps = device->port.bandwidth_mbps; mbps < 100'000; mbps *= 2)
        code += 2;
    return code;
}

int pc_verbs_modify_qp(struct pc_verbs_connection *connection, struct ibv_qp_attr *attributes,
                       int mask)
{
    const struct pc_verbs_device *device = &connection->module->device;

    attributes->qp_access_flags =
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
        (device->port.address.flags & PC_ADDRESS_ATOMICS ? IBV_ACCESS_REMOTE_ATOMIC : 0);
    attributes->max_dest_rd_atomic = pc_verbs_get_responder_resources(device);
    attributes->max_rd_atomic = connection->peer.max_reads;
    attributes->min_rnr_timer = get_rnr_timer(device);
    attributes->rnr_retry = PC_VERBS_RNR_RETRY_UNLIMITED;
    attributes->retry_cnt = PC_VERBS_RETRY_COUNT;
    attributes->timeout = get_ack_timeout(device);

    if (connection->replay_log && (mask & IBV_QP_AV)) {
        connection->replay_log->path = attributes->ah_attr;
        connection->replay_log->path_mtu = attributes->path_mtu;
        connection->replay_log->peer_qp_number = attributes->dest_qp_num;
    }

    int error = mask ? ibv_modify_qp(connection->qp, attributes, mask) : 0;
    const char *action = attributes->qp_state == IBV_QPS_RTR ? "resolve the path of a queue pair"
                                                             : "change the state of a queue pair";

    return error ? pc_verbs_report_error(device, action, error) : 0;
}

/* iWARP has no partitions. */
[[nodiscard]] static int initialize_qp(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_verbs_device *device = &connection->module->device;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .pkey_index = device->port.partition_index,
                                     .port_num = device->port.number};

    return pc_verbs_modify_qp(connection, &attributes,
                              IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT |
                                  (pc_verbs_is_iwarp(device) ? 0 : IBV_QP_PKEY_INDEX));
}

int pc_verbs_connect_qp(struct pc_verbs_connection *connection, struct ibv_ah_attr path,
                        enum ibv_mtu mtu, uint32_t peer_qp_number, uint32_t first_psn)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RTR,
                                     .path_mtu = mtu,
                                     .dest_qp_num = peer_qp_number,
                                     .rq_psn = first_psn & PSN_MASK,
                                     .sq_psn = first_psn & PSN_MASK,
                                     .ah_attr = path};
    int ret =
        pc_verbs_modify_qp(connection, &attributes,
                           IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                               IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

    if (ret < 0)
        return ret;
    attributes.qp_state = IBV_QPS_RTS;
    return pc_verbs_modify_qp(connection, &attributes,
                              IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                  IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

/* Some drivers discard the queue pair's completions at a reset, and others still report them. */
int pc_verbs_reset_qp(struct pc_verbs_connection *connection)
{
    pc_verbs_drain_completions(connection->module);

    int ret = pc_verbs_modify_qp(connection, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET},
                                 IBV_QP_STATE);

    pc_verbs_drain_completions(connection->module);
    if (ret == 0)
        ret = initialize_qp(connection);
    return ret < 0 ? ret : pc_verbs_refill_receive_queue(connection);
}

static int get_cq_entry_count(const struct pc_verbs_module *module)
{
    return (int)(module->device.queue_depth + pc_verbs_get_receive_depth(module));
}

/* Reserves `entry_count` entries unless `*cq` is set, and creates a queue pair on `*cq`. */
[[nodiscard]] static int allocate_qp(struct pc_verbs_module *module, void *context, int entry_count,
                                     struct pc_verbs_cq **cq, struct ibv_qp **out)
{
    struct pc_verbs_device *device = &module->device;
    struct pincache_srq *srq = module->shared_queue.srq;
    int ret = *cq ? 0
                  : pc_verbs_reserve_cq(&module->cqs, device, entry_count,
                                        (int)module->shared_queue.max_buffers, cq);

    if (ret < 0)
        return ret;

    struct ibv_qp_init_attr init = {.qp_context = context,
                                    .send_cq = (*cq)->verbs,
                                    .recv_cq = (*cq)->verbs,
                                    .srq = srq ? pincache_srq_verbs(srq) : nullptr,
                                    .cap = {.max_send_wr = device->queue_depth,
                                            .max_recv_wr = pc_verbs_get_receive_depth(module),
                                            .max_send_sge = 1,
                                            .max_recv_sge = 1,
                                            .max_inline_data = device->max_inline},
                                    .qp_type = IBV_QPT_RC};

    if (!(*out = ibv_create_qp(device->pd, &init)))
        return pc_verbs_report_error(device, "create a reliable queue pair", errno);
    /* Some drivers, such as hns, reduce the inline size instead of rejecting it. */
    device->max_inline = MIN(device->max_inline, init.cap.max_inline_data);
    return 0;
}

/*
 * mana accepts any inline size but never copies the data, and cxgb4 does not copy it in some
 * chains. Older kernels report no vendor for mana.
 */
static bool ignores_inline_flag(const struct pc_verbs_port *port)
{
    return port->limits.vendor_id == PC_VENDOR_MICROSOFT ||
           port->limits.vendor_id == PC_VENDOR_CHELSIO || strncmp(port->name, "mana", 4) == 0;
}

/* Verbs has no query for the inline size, so this tries smaller multiples of 32 bytes in turn. */
int pc_verbs_probe_max_inline(struct pc_verbs_module *module)
{
    struct pc_verbs_cq *cq = nullptr;
    struct ibv_qp *qp = nullptr;
    int ret;

    module->device.max_inline = ignores_inline_flag(&module->device.port) ? 0 : PC_VERBS_MAX_INLINE;
    while ((ret = allocate_qp(module, nullptr, 0, &cq, &qp)) < 0 && module->device.max_inline)
        module->device.max_inline = (module->device.max_inline - 1) & ~31U;
    if (qp)
        ibv_destroy_qp(qp);
    return ret;
}

/*
 * Frees `size` bytes of RLIMIT_MEMLOCK, by pinning and unpinning a slab for which the cache evicts
 * idle regions. Returns false if the cache could not evict enough.
 */
static bool evict_idle_regions(struct pc_verbs_device *device, size_t size)
{
    struct pincache_pool_config config = {.buffer_size = size,
                                          .page_size = 4096,
                                          .slab_buffers = 1,
                                          .registrar = device->base.slab_registrar};
    struct pincache_pool *pool;

    return pincache_pool_create(&config, &pool) == 0 && pincache_pool_destroy(pool) == 0;
}

/* Adapters charge their queues to RLIMIT_MEMLOCK, which the cache's idle regions may have used up.
 */
int pc_verbs_create_qp(struct pc_verbs_connection *connection)
{
    struct pc_verbs_module *module = connection->module;
    bool can_evict = true;
    int ret;

    for (size_t size = MIN_EVICTION_BYTES;
         (ret = allocate_qp(module, connection, get_cq_entry_count(module), &connection->cq,
                            &connection->qp)) == -ENOMEM &&
         can_evict && size <= MAX_EVICTION_BYTES;
         size *= 2)
        can_evict = evict_idle_regions(&module->device, size);
    return ret < 0 ? ret : initialize_qp(connection);
}

/* A path can be changed only in the state SQD, once the send queue has drained. */
int pc_verbs_update_gid_index(struct pc_verbs_connection *connection)
{
    const struct pc_verbs_device *device = &connection->module->device;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_SQD};
    struct ibv_qp *qp = connection->qp;
    struct ibv_qp_init_attr init;
    int error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE);

    for (unsigned i = 0; !error && i < MAX_DRAIN_MS; i++) {
        error = ibv_query_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_AV, &init);
        if (!attributes.sq_draining)
            break;
        usleep(1000);
    }
    attributes.ah_attr.grh.sgid_index = device->port.gid_index;
    if (!error)
        error = ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_AV);
    if (!error)
        error = ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
    return error ? pc_verbs_report_error(device, "move a queue pair to its address's new GID index",
                                         error)
                 : 0;
}

/*
 * qedr's provider accesses a queue pair when it polls one of its completions, even after
 * ibv_destroy_qp(). A last request is flushed after all the others, so this waits for its
 * completion. If it cannot be posted, the queue is full and ends with a signalled request.
 */
static void wait_for_flush(struct pc_verbs_connection *connection, struct ibv_qp *qp)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_send_queue *queue = &connection->send_queue;
    struct ibv_send_wr *failed_request,
        request = {.wr_id = pc_verbs_make_send_id(connection->index, queue->posted_count + 1),
                   .opcode = IBV_WR_RDMA_WRITE,
                   .send_flags = IBV_SEND_SIGNALED};
    uint32_t last_count = queue->posted_count + (ibv_post_send(qp, &request, &failed_request) == 0);

    for (unsigned i = 0; i < MAX_DRAIN_MS; i++, usleep(1000)) {
        pc_verbs_drain_completions(connection->module);
        if (queue->flushed_count == last_count &&
            LIST_EMPTY(&connection->receive_queue.posted_buffers))
            return;
    }
}

void pc_verbs_destroy_qp(struct pc_verbs_connection *connection)
{
    struct ibv_qp *qp = connection->qp;

    connection->qp = nullptr;
    if (qp) {
        /*
         * Some drivers discard the completions of a destroyed queue pair, which would leak their
         * shared receive buffers. The first drain collects them, and the second any late ones.
         */
        ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        if (connection->module->device.port.limits.vendor_id == PC_VENDOR_QLOGIC)
            wait_for_flush(connection, qp);
        pc_verbs_drain_completions(connection->module);
        ibv_destroy_qp(qp);
        pc_verbs_drain_completions(connection->module);
    }
    if (connection->cq)
        pc_verbs_release_cq(connection->cq, get_cq_entry_count(connection->module));
}
