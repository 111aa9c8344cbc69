#include "btl/verbs/cm/datagram.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/queue.h>

static constexpr int MAX_RECEIVE_BUFFERS = 256;
static constexpr int MAX_SEND_BUFFERS = 64;
static constexpr uint32_t MAX_BACKLOG_LENGTH = 1 << 16;

/* A packet that waits for a free send buffer. */
struct backlog_entry {
    STAILQ_ENTRY(backlog_entry) list_entry;
    struct ibv_ah_attr path;
    uint32_t qp_number;
    struct pc_verbs_packet packet;
};

struct pc_datagram_socket {
    struct pc_verbs_device *device;
    pc_datagram_handler *handler;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    ev_io watcher;
    uint32_t wire_qp_number; /* little-endian, for the modex */

    /* The first `receive_count` buffers are always taken. The others are send buffers. */
    struct pincache_verbs_pool *pool;
    uint32_t receive_count;
    uint32_t free_send_count;

    STAILQ_HEAD(, backlog_entry) backlog;
    uint32_t backlog_length;
};

/* A send buffer owns the address handle of its request until the request completes. */
static void release_send_buffer(struct pc_datagram_socket *socket, uint32_t index)
{
    struct ibv_send_wr *request = pincache_verbs_pool_at(socket->pool, index)->send;

    if (request->wr.ud.ah)
        ibv_destroy_ah(request->wr.ud.ah);
    request->wr.ud.ah = nullptr;
    pincache_verbs_pool_release(socket->pool, index);
    socket->free_send_count++;
}

static int post_packet(struct pc_datagram_socket *socket, const struct pc_verbs_packet *packet,
                       struct ibv_ah_attr *path, uint32_t qp_number)
{
    uint32_t index;

    pincache_verbs_pool_take(socket->pool, &index);
    socket->free_send_count--;

    struct pincache_verbs_buffer *buffer = pincache_verbs_pool_at(socket->pool, index);
    struct ibv_send_wr *request = buffer->send, *failed_request;

    memcpy(buffer->payload, packet, sizeof(*packet));
    request->wr.ud =
        (typeof(request->wr.ud)){ibv_create_ah(socket->device->pd, path), qp_number, PC_VERBS_QKEY};

    int error = request->wr.ud.ah ? ibv_post_send(socket->qp, request, &failed_request) : errno;

    if (!error)
        return 0;
    release_send_buffer(socket, index);
    /* On RoCE, ETIMEDOUT means that ARP has no reply yet. That is treated as packet loss. */
    return error == ETIMEDOUT ? 0 : pc_verbs_report_error(socket->device, "send a datagram", error);
}

int pc_datagram_send_packet(struct pc_datagram_socket *socket, const struct pc_verbs_packet *packet,
                            struct ibv_ah_attr *path, uint32_t qp_number)
{
    struct backlog_entry *entry;

    if (socket->free_send_count)
        return post_packet(socket, packet, path, qp_number);
    /* A packet that cannot be queued is dropped, like one that the network loses. */
    if (socket->backlog_length < MAX_BACKLOG_LENGTH && (entry = malloc(sizeof(*entry)))) {
        *entry = (struct backlog_entry){.path = *path, .qp_number = qp_number, .packet = *packet};
        STAILQ_INSERT_TAIL(&socket->backlog, entry, list_entry);
        socket->backlog_length++;
    }
    return 0;
}

static void remove_backlog_head(struct pc_datagram_socket *socket)
{
    struct backlog_entry *entry = STAILQ_FIRST(&socket->backlog);

    STAILQ_REMOVE_HEAD(&socket->backlog, list_entry);
    socket->backlog_length--;
    free(entry);
}

void pc_datagram_send_reply(struct pc_datagram_socket *socket, const struct pc_verbs_packet *packet,
                            struct ibv_wc *completion)
{
    struct ibv_grh *header = pincache_verbs_pool_at(socket->pool, completion->wr_id)->header;
    struct ibv_ah_attr path;

    if (ibv_init_ah_from_wc(socket->device->context, socket->device->port.number, completion,
                            header, &path) == 0)
        pc_datagram_send_packet(socket, packet, &path, completion->src_qp);
}

uint32_t pc_datagram_get_qp_number(const struct pc_datagram_socket *socket)
{
    return socket ? socket->qp->qp_num : 0;
}

/* Moves the queue pair from RESET to RTS, and posts its receives. Returns 0 or a positive errno. */
static int start_queue_pair(struct pc_datagram_socket *socket)
{
    /* The attributes that the transitions to INIT, RTR and RTS require. */
    static const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    struct ibv_qp_attr attributes = {.pkey_index = socket->device->port.partition_index,
                                     .port_num = socket->device->port.number,
                                     .qkey = PC_VERBS_QKEY};
    struct ibv_recv_wr *failed_request;
    int error = 0;

    for (size_t i = 0; i < countof(masks) && !error; i++) {
        attributes.qp_state = IBV_QPS_INIT + i;
        error = ibv_modify_qp(socket->qp, &attributes, IBV_QP_STATE | masks[i]);
    }
    for (uint32_t i = 0; i < socket->receive_count && !error; i++)
        error = ibv_post_recv(socket->qp, pincache_verbs_pool_at(socket->pool, i)->receive,
                              &failed_request);
    return error;
}

/* For a queue pair that reports no more completions. */
static void release_send_buffers(struct pc_datagram_socket *socket)
{
    struct pincache_verbs_buffer *buffer;

    for (uint32_t i = 0; (buffer = pincache_verbs_pool_at(socket->pool, i)); i++)
        if (buffer->send->wr.ud.ah)
            release_send_buffer(socket, i);
}

/*
 * After a failed send, a queue pair sends nothing, and on Soft-RoCE it receives nothing either. The
 * reset keeps its number, which peers know, and drops the packets in its queues.
 */
static void restart_queue_pair(struct pc_datagram_socket *socket)
{
    struct ibv_wc completion;

    if (ibv_modify_qp(socket->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE))
        return; /* the device has failed, which events.c reports */
    while (ibv_poll_cq(socket->cq, 1, &completion) == 1) {
    }
    release_send_buffers(socket);
    start_queue_pair(socket);
}

static void complete_send(struct pc_datagram_socket *socket, const struct ibv_wc *completion)
{
    release_send_buffer(socket, completion->wr_id);
    if (completion->status != IBV_WC_SUCCESS)
        restart_queue_pair(socket);
    for (struct backlog_entry *entry;
         socket->free_send_count && (entry = STAILQ_FIRST(&socket->backlog));
         remove_backlog_head(socket))
        post_packet(socket, &entry->packet, &entry->path, entry->qp_number);
}

static void complete_receive(struct pc_datagram_socket *socket, struct ibv_wc *completion)
    PC_REQUIRES(pc_module_lock)
{
    struct pincache_verbs_buffer *buffer = pincache_verbs_pool_at(socket->pool, completion->wr_id);
    struct ibv_recv_wr *failed_request;

    if (completion->status == IBV_WC_SUCCESS &&
        completion->byte_len == sizeof(struct ibv_grh) + sizeof(struct pc_verbs_packet))
        socket->handler(socket->device, buffer->payload, completion);
    if (completion->status != IBV_WC_WR_FLUSH_ERR)
        ibv_post_recv(socket->qp, buffer->receive, &failed_request);
}

static void on_cq_event(struct ev_loop *loop, ev_io *watcher, int)
{
    struct pc_datagram_socket *socket = watcher->data;
    struct ibv_wc completion;
    struct ibv_cq *cq;
    void *cq_context;

    if (ibv_get_cq_event(socket->channel, &cq, &cq_context) < 0) {
        /* The device has been removed, which events.c reports. */
        if (errno != EAGAIN && errno != EINTR)
            ev_io_stop(loop, watcher);
        return;
    }
    ibv_ack_cq_events(cq, 1);
    ibv_req_notify_cq(cq, 0);
    /* A completion beyond the first `cqe` arrived after the rearming, so it has its own event. */
    for (int i = 0; i < cq->cqe && ibv_poll_cq(cq, 1, &completion) == 1; i++) {
        pc_module_acquire_lock(&socket->device->base);
        if (completion.wr_id < socket->receive_count)
            complete_receive(socket, &completion);
        else
            complete_send(socket, &completion);
        pc_module_release_lock(&socket->device->base);
    }
}

/* Returns 0 or a positive errno. */
[[nodiscard]] static int create_queue_pair(struct pc_datagram_socket *socket)
{
    struct pc_verbs_device *device = socket->device;
    struct ibv_qp_init_attr init = {.cap = {.max_send_wr = socket->free_send_count,
                                            .max_recv_wr = socket->receive_count,
                                            .max_send_sge = 1,
                                            .max_recv_sge = 1},
                                    .qp_type = IBV_QPT_UD};
    int cq_size = (int)(socket->free_send_count + socket->receive_count);

    if (!(socket->channel = ibv_create_comp_channel(device->context)) ||
        !(socket->cq = init.send_cq = init.recv_cq =
              ibv_create_cq(device->context, cq_size, nullptr, socket->channel, 0)) ||
        !(socket->qp = ibv_create_qp(device->pd, &init)))
        return errno;

    int error = start_queue_pair(socket);

    return error ? error : ibv_req_notify_cq(socket->cq, 0);
}

int pc_datagram_open_socket(struct pc_verbs_device *device, pc_datagram_handler *handler,
                            struct pc_bytes *address, struct pc_datagram_socket **out)
{
    int max_depth = MIN(device->port.limits.max_qp_wr, device->port.limits.max_cqe / 2);
    struct pc_datagram_socket *socket = *out = malloc(sizeof(*socket));

    if (!socket)
        return pc_verbs_report_error(device, "allocate a datagram socket", ENOMEM);
    *socket = (struct pc_datagram_socket){.device = device,
                                          .handler = handler,
                                          .receive_count = MIN(MAX_RECEIVE_BUFFERS, max_depth),
                                          .free_send_count = MIN(MAX_SEND_BUFFERS, max_depth),
                                          .backlog = STAILQ_HEAD_INITIALIZER(socket->backlog)};

    struct pincache_verbs_pool_config config = {
        .payload_size = sizeof(struct pc_verbs_packet),
        .slab_buffers = socket->receive_count + socket->free_send_count,
        .flags = PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE | PINCACHE_VERBS_DATAGRAM,
        .registrar = device->base.slab_registrar};
    int ret = pincache_verbs_pool_create(device->pd, &config, &socket->pool);

    if (ret < 0)
        return ret;
    for (uint32_t i = 0, index; i < socket->receive_count; i++)
        pincache_verbs_pool_take(socket->pool, &index);

    int error = create_queue_pair(socket);

    if (error)
        return pc_verbs_report_error(device, "create a datagram queue pair", error);
    pc_verbs_watch_fd(device, &socket->watcher, socket->channel->fd, on_cq_event, socket);
    socket->wire_qp_number = htole32(socket->qp->qp_num);
    *address = (struct pc_bytes){&socket->wire_qp_number, sizeof(socket->wire_qp_number)};
    return 0;
}

void pc_datagram_close_socket(struct pc_datagram_socket *socket)
{
    if (!socket)
        return;
    ev_io_stop(socket->device->base.loop, &socket->watcher);
    while (socket->backlog_length)
        remove_backlog_head(socket);
    if (socket->qp)
        ibv_destroy_qp(socket->qp);
    if (socket->cq)
        ibv_destroy_cq(socket->cq);
    if (socket->channel)
        ibv_destroy_comp_channel(socket->channel);
    if (socket->pool) {
        release_send_buffers(socket);
        pincache_verbs_pool_destroy(socket->pool);
    }
    free(socket);
}
