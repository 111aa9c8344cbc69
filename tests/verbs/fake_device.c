#include "tests/verbs/fake_device.h"

#include "btl/verbs/wire.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#undef ibv_reg_mr
#define FIND_REAL_SYMBOL(name, version) ((typeof(name) *)dlvsym(RTLD_NEXT, #name, version))
#define FIND_REAL_VERB(name) FIND_REAL_SYMBOL(name, "IBVERBS_1.1")

static constexpr int SMALL_MAX_QP_WR = 8;
static constexpr int SMALL_MAX_CQE = 255;
static constexpr int SMALL_MAX_SRQ_WR = 16;
static constexpr int SMALL_MAX_INLINE = 32;
static constexpr int QP_LOCKED_BYTES = 256 << 10;
static constexpr unsigned QEDR_FLUSH_POLLS = 3;
static constexpr int REAL_GID_INDEX = 1;
static constexpr int TABLE_SIZE = 1 << 16;

static const uint16_t partition_keys[] = {0x7fff, 0, 0x8001, 0x8002};

struct fake_device fake_device;

static struct ibv_context_ops real_ops;
static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);

/*
 * State for each of the two devices, indexed by queue pair number or by key. It is in shared
 * memory, because the iWARP check needs to know whether another process's queue pair has sent.
 */
static struct device_state {
    struct qp_state {
        atomic_bool has_sent;
        bool is_destroyed;
        bool is_initiator;
        uint32_t peer_qp_number;
        uint32_t max_reads;
    } qp[TABLE_SIZE];
    bool has_remote_write[TABLE_SIZE];
} *device_states;

static bool has_mode(const char *mode)
{
    const char *device_modes = getenv("FAKE_DEVICE");

    return device_modes && strstr(device_modes, mode);
}

static void assert_rule(bool is_satisfied, const char *violation)
{
    if (!is_satisfied) {
        fprintf(stderr, "fake device: %s\n", violation);
        abort();
    }
}

static unsigned get_device_index(const struct ibv_context *context)
{
    return strcmp(context->device->name, "rxe0") != 0;
}

static struct device_state *get_device_state(const struct ibv_context *context)
{
    return &device_states[get_device_index(context)];
}

static struct qp_state *get_qp_state(const struct ibv_context *context, uint32_t qp_number)
{
    return &get_device_state(context)->qp[qp_number % TABLE_SIZE];
}

[[gnu::constructor]] static void map_device_states(void)
{
    int fd = open("/dev/shm/fake-device", O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    assert_rule(fd >= 0 && ftruncate(fd, 2 * sizeof(*device_states)) == 0,
                "cannot create /dev/shm/fake-device");
    device_states =
        mmap(nullptr, 2 * sizeof(*device_states), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static void check_iwarp(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
    struct device_state *device_state = get_device_state(qp->context);
    typeof(&device_state->qp[0]) qp_state = &device_state->qp[qp->qp_num % TABLE_SIZE];

    if (qp_state->is_initiator && !qp_state->has_sent)
        usleep(50000); /* lets an accepting side that wrongly sends first do so */
    assert_rule(qp_state->is_initiator ||
                    device_state->qp[qp_state->peer_qp_number % TABLE_SIZE].has_sent,
                "iWARP: the accepting side sent before the initiator");
    qp_state->has_sent = true;
    assert_rule(request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_RDMA_WRITE ||
                    request->opcode == IBV_WR_RDMA_READ,
                "iWARP: the opcode is not send, RDMA write or RDMA read");
    assert_rule(request->opcode != IBV_WR_RDMA_READ ||
                    device_state->has_remote_write[(request->sg_list->lkey >> 8) % TABLE_SIZE],
                "iWARP: the destination of an RDMA read lacks IBV_ACCESS_REMOTE_WRITE");
    /* Writes of up to 128 bytes are the transport's own, which need no proof of delivery. */
    assert_rule(
        request->opcode != IBV_WR_RDMA_WRITE || !(request->send_flags & IBV_SEND_SIGNALED) ||
            request->sg_list->length <= 128,
        "iWARP: a write above 128 bytes is signalled, but its completion does not imply delivery");
    assert_rule(request->sg_list->length != sizeof(struct pc_verbs_control) ||
                    request->opcode != IBV_WR_RDMA_WRITE || request->next ||
                    !((const struct pc_verbs_control *)request->sg_list->addr)->is_closing,
                "iWARP: no read follows the close notification, so a reset could discard it");
}

/*
 * Counts the reads of one ibv_post_send() call only, so it needs a small max_reads to be effective.
 */
static void check_reads(struct ibv_qp *qp, const struct ibv_send_wr *request)
{
    uint32_t read_count = 0;

    for (; request; request = request->next)
        read_count += request->opcode == IBV_WR_RDMA_READ;
    assert_rule(
        read_count <= get_qp_state(qp->context, qp->qp_num)->max_reads,
        "iWARP: reads exceed max_rd_atomic, which blocks the responses to the peer's reads");
}

static int post_datagram(struct ibv_qp *qp, struct ibv_send_wr *request,
                         struct ibv_send_wr **bad_request)
{
    static unsigned seed = 1;
    struct ibv_send_wr copy = *request;
    const struct pc_verbs_packet *packet = (void *)request->sg_list->addr;

    fake_device.datagrams++;
    if (request->sg_list->length == sizeof(*packet) && packet->kind == PC_PACKET_REQUEST) {
        fake_device.has_skipped_request |=
            le32toh(packet->private_data.connection_index) > fake_device.sequential_requests;
        fake_device.sequential_requests +=
            le32toh(packet->private_data.connection_index) == fake_device.sequential_requests;
    }
    if (has_mode("no-ud") || (has_mode("lossy") && rand_r(&seed) % 2))
        copy.wr.ud.remote_qkey++;
    return real_ops.post_send(qp, &copy, bad_request);
}

static struct {
    void *address;
    uint64_t bytes;
} withheld_tail;

static void withhold_write_tail(struct ibv_send_wr *write)
{
    uint32_t written_length = write->sg_list->length -= sizeof(withheld_tail.bytes);

    withheld_tail.address = (void *)(write->wr.rdma.remote_addr + written_length);
    memcpy(&withheld_tail.bytes, (void *)(write->sg_list->addr + written_length),
           sizeof(withheld_tail.bytes));
    fake_device.partial_writes++;
}

void fake_complete_partial_write(void)
{
    memcpy(withheld_tail.address, &withheld_tail.bytes, sizeof(withheld_tail.bytes));
}

static void corrupt_payload(const struct ibv_sge *entry)
{
    static unsigned seed = 1;

    if (entry->length >= 8 && rand_r(&seed) % 4 == 0)
        ((uint8_t *)entry->addr)[rand_r(&seed) % MIN(entry->length, 16)] ^= 1 + rand_r(&seed) % 255;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad_request)
{
    bool (*edit_request)(struct ibv_send_wr *) = fake_device.edit_request;

    if (edit_request && edit_request(first))
        fake_device.edit_request = nullptr;
    if (qp->qp_type == IBV_QPT_UD)
        return post_datagram(qp, first, bad_request);
    if (!first->num_sge)
        return real_ops.post_send(qp, first, bad_request);
    fake_device.doorbells++;
    if (has_mode("iwarp"))
        check_reads(qp, first);
    for (struct ibv_send_wr *request = first; request; request = request->next) {
        fake_device.requests++;
        fake_device.inline_requests += !!(request->send_flags & IBV_SEND_INLINE);
        fake_device.signalled_requests += !!(request->send_flags & IBV_SEND_SIGNALED);
        fake_device.reads += request->opcode == IBV_WR_RDMA_READ;
        fake_device.writes += request->opcode == IBV_WR_RDMA_WRITE;
        assert_rule(!has_mode("small-limits") ||
                        request->sg_list->length <= FAKE_SMALL_MAX_TRANSFER,
                    "the request's length exceeds max_msg_sz");
        assert_rule(!has_mode("no-extensions") || !(request->send_flags & IBV_SEND_INLINE),
                    "IBV_SEND_INLINE is set, but max_inline_data is 0");
        assert_rule(!has_mode("small-limits") || !(request->send_flags & IBV_SEND_INLINE) ||
                        request->sg_list->length <= SMALL_MAX_INLINE,
                    "an inline request's length exceeds max_inline_data");
        assert_rule(!has_mode("mana") || !(request->send_flags & IBV_SEND_INLINE),
                    "mana: IBV_SEND_INLINE is set, but the data would be read later");
        if (has_mode("corrupt") && request->opcode != IBV_WR_RDMA_READ)
            corrupt_payload(request->sg_list);
        if (has_mode("iwarp"))
            check_iwarp(qp, request);
        if (has_mode("partial-write") && request->opcode == IBV_WR_RDMA_WRITE &&
            request->sg_list->length > 8)
            withhold_write_tail(request);
    }
    return real_ops.post_send(qp, first, bad_request);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first,
                         struct ibv_recv_wr **bad_request)
{
    fake_device.receive_doorbells++;
    for (struct ibv_recv_wr *request = first; request; request = request->next)
        fake_device.receives++;
    return real_ops.post_srq_recv(srq, first, bad_request);
}

/* The completions that "late-reads" withholds. Only one completion queue may have reads. */
static struct {
    struct ibv_cq *_Atomic cq;
    struct ibv_wc completions[64];
    int count, returned_count;
} late_reads;

/* Moves the reads among the `count` completions in `wc` to `late_reads`. Returns the new count. */
static int withhold_reads(struct ibv_cq *cq, struct ibv_wc *wc, int count)
{
    int kept_count = 0;

    for (int i = 0; i < count; i++) {
        if (wc[i].opcode == IBV_WC_RDMA_READ) {
            late_reads.cq = cq;
            late_reads.completions[late_reads.count++] = wc[i];
        } else {
            wc[kept_count++] = wc[i];
        }
    }
    return kept_count;
}

/* With "qedr", the queue of the last queue pair that was moved to the error state. */
static struct {
    struct ibv_cq *_Atomic cq;
    atomic_uint empty_poll_count;
} slow_flush;

static int poll_cq(struct ibv_cq *cq, int max_count, struct ibv_wc *wc)
{
    if (cq == late_reads.cq && late_reads.returned_count < late_reads.count &&
        !has_mode("late-reads")) {
        *wc = late_reads.completions[late_reads.returned_count++];
        return 1;
    }

    if (cq == slow_flush.cq && slow_flush.empty_poll_count++ < QEDR_FLUSH_POLLS)
        return 0;

    int count = real_ops.poll_cq(cq, max_count, wc);

    if (count > 0 && has_mode("late-reads"))
        count = withhold_reads(cq, wc, count);
    for (int i = 0; i < count && fake_device.next_send_status && cq->cq_context; i++)
        if (!(wc[i].opcode & IBV_WC_RECV))
            wc[i].status = atomic_exchange(&fake_device.next_send_status, 0);
    for (int i = 0; i < count; i++) {
        if (wc[i].opcode == IBV_WC_FETCH_ADD && has_mode("lost-atomics"))
            wc[i].status = IBV_WC_RETRY_EXC_ERR;
        assert_rule(!has_mode("qedr") || !get_qp_state(cq->context, wc[i].qp_num)->is_destroyed,
                    "qedr: a completion of a destroyed queue pair was polled");
    }
    return count;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    int ret = real_query_port(context, port, attr, size);

    if (has_mode("no-query"))
        return EIO;
    fake_device.inactive_port_queries += attr->state != IBV_PORT_ACTIVE;
    if (has_mode("small-limits"))
        attr->max_msg_sz = FAKE_SMALL_MAX_TRANSFER;
    if (has_mode("partitions"))
        attr->pkey_tbl_len = countof(partition_keys);
    if (has_mode("small-mtu"))
        attr->active_mtu = IBV_MTU_1024;
    if (has_mode("infiniband")) {
        attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
        attr->lid = 1 + get_device_index(context);
        attr->flags &= ~IBV_QPF_GRH_REQUIRED;
    }
    return ret;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = FIND_REAL_VERB(ibv_open_device)(device);

    if (!context)
        return nullptr;
    device->transport_type = has_mode("iwarp") ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    real_ops = context->ops;
    real_query_port = verbs_get_ctx(context)->query_port;
    context->ops.post_send = post_send;
    context->ops.post_srq_recv = post_srq_recv;
    context->ops.poll_cq = poll_cq;
    verbs_get_ctx(context)->query_port = query_port;
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    int ret = FIND_REAL_VERB(ibv_query_device)(context, device_attr);

    if (has_mode("iwarp")) {
        device_attr->atomic_cap = IBV_ATOMIC_NONE;
        device_attr->max_qp_rd_atom = 4;
    }
    if (has_mode("mana"))
        device_attr->vendor_id = 0x1414;
    if (has_mode("qedr"))
        device_attr->vendor_id = 0x1077;
    if (has_mode("bnxt_re"))
        device_attr->vendor_id = 0x14e4;
    if (has_mode("no-srq"))
        device_attr->max_srq = device_attr->max_srq_wr = 0;
    if (has_mode("no-extensions"))
        device_attr->device_cap_flags &= ~IBV_DEVICE_SRQ_RESIZE;
    if (has_mode("small-limits")) {
        device_attr->max_qp_wr = SMALL_MAX_QP_WR;
        device_attr->max_srq_wr = SMALL_MAX_SRQ_WR;
        device_attr->max_cqe = SMALL_MAX_CQE;
        device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom = 1;
    }
    return ret;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    int ret = FIND_REAL_VERB(ibv_get_async_event)(context, event);

    if (ret == 0 && event->event_type == IBV_EVENT_PORT_ERR && has_mode("removal"))
        event->event_type = IBV_EVENT_DEVICE_FATAL;
    return ret;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (!has_mode("partitions"))
        return FIND_REAL_VERB(ibv_query_pkey)(context, port_num, index, pkey);
    *pkey = htobe16(partition_keys[index]);
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    int ret = FIND_REAL_VERB(ibv_query_gid)(context, port_num, index, gid);

    if (has_mode("infiniband"))
        gid->raw[7] = get_device_index(context);
    return ret;
}

/* Soft-RoCE needs a GID. Each fake subnet has one device, so dlid must be that device's LID. */
static void convert_lid_to_gid(struct ibv_context *context, struct ibv_ah_attr *path)
{
    if (!has_mode("infiniband"))
        return;
    assert_rule(!path->is_global && path->dlid == 1 + get_device_index(context),
                "the address is global, or dlid is not the port's LID");
    path->is_global = 1;
    path->grh = (struct ibv_global_route){.sgid_index = REAL_GID_INDEX, .hop_limit = 1};
    FIND_REAL_VERB(ibv_query_gid)(context, 1, REAL_GID_INDEX, &path->grh.dgid);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    struct ibv_ah_attr path = *attr;
    static unsigned call_count;

    if (has_mode("slow-arp") && !call_count++) {
        errno = ETIMEDOUT;
        return nullptr;
    }
    convert_lid_to_gid(pd->context, &path);
    return FIND_REAL_VERB(ibv_create_ah)(pd, &path);
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
                        struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
    if (!has_mode("infiniband"))
        return FIND_REAL_VERB(ibv_init_ah_from_wc)(context, port_num, wc, grh, ah_attr);
    *ah_attr = (struct ibv_ah_attr){.dlid = 1 + get_device_index(context), .port_num = port_num};
    return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct ibv_mr *mr = FIND_REAL_VERB(ibv_reg_mr)(pd, addr, length, access);

    if (mr)
        get_device_state(pd->context)->has_remote_write[(mr->lkey >> 8) % TABLE_SIZE] =
            access & IBV_ACCESS_REMOTE_WRITE;
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    if (access & IBV_ACCESS_RELAXED_ORDERING) {
        assert_rule(!(access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)),
                    "memory that a peer writes has relaxed ordering, so its data may arrive late");
        fake_device.relaxed_registrations++;
    }
    return FIND_REAL_SYMBOL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, addr, length, iova, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    assert_rule(!has_mode("small-limits") || cqe <= SMALL_MAX_CQE, "cqe exceeds max_cqe");
    fake_device.completion_queues += cq_context != nullptr; /* the datagram queue has none */
    return FIND_REAL_VERB(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    assert_rule(!has_mode("small-limits") || cqe <= SMALL_MAX_CQE, "cqe exceeds max_cqe");
    assert_rule(!has_mode("bnxt_re"), "bnxt_re: ibv_resize_cq() may free the queue");
    return has_mode("no-extensions") ? EOPNOTSUPP : FIND_REAL_VERB(ibv_resize_cq)(cq, cqe);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    assert_rule(!has_mode("no-srq"), "ibv_create_srq() was called, but max_srq is 0");
    assert_rule(!has_mode("small-limits") || srq_init_attr->attr.max_wr <= SMALL_MAX_SRQ_WR,
                "max_wr exceeds max_srq_wr");
    return FIND_REAL_VERB(ibv_create_srq)(pd, srq_init_attr);
}

int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    return has_mode("no-extensions") ? EOPNOTSUPP
                                     : FIND_REAL_VERB(ibv_modify_srq)(srq, srq_attr, srq_attr_mask);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    const struct ibv_qp_cap *cap = &qp_init_attr->cap;

    assert_rule(!has_mode("iwarp") || qp_init_attr->qp_type == IBV_QPT_RC,
                "iWARP: qp_type is not IBV_QPT_RC");
    assert_rule(!has_mode("small-limits") ||
                    (cap->max_send_wr <= SMALL_MAX_QP_WR && cap->max_recv_wr <= SMALL_MAX_QP_WR),
                "max_send_wr or max_recv_wr exceeds max_qp_wr");
    if (has_mode("no-extensions") && cap->max_inline_data) {
        errno = EINVAL;
        return nullptr;
    }
    /* The registration is never freed, which is the worst case for RLIMIT_MEMLOCK. */
    if (has_mode("qp-memlock") && !ibv_reg_mr(pd, malloc(QP_LOCKED_BYTES), QP_LOCKED_BYTES, 0))
        return nullptr;
    struct ibv_qp *qp = FIND_REAL_VERB(ibv_create_qp)(pd, qp_init_attr);
    if (has_mode("small-limits"))
        qp_init_attr->cap.max_inline_data = MIN(cap->max_inline_data, SMALL_MAX_INLINE);
    if (qp) {
        fake_device.newest_qp = qp;
        memset(&get_device_state(pd->context)->qp[qp->qp_num % TABLE_SIZE], 0,
               sizeof(device_states->qp[0]));
        fake_device.queue_pairs += qp->qp_type == IBV_QPT_RC;
    }
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    fake_device.destroyed_queue_pairs++;
    get_qp_state(qp->context, qp->qp_num)->is_destroyed = true;
    return FIND_REAL_VERB(ibv_destroy_qp)(qp);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    struct ibv_qp_attr copy = *attr;

    if ((attr_mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR && has_mode("qedr")) {
        slow_flush.empty_poll_count = 0;
        slow_flush.cq = qp->send_cq;
    }
    if (attr_mask & IBV_QP_AV)
        convert_lid_to_gid(qp->context, &copy.ah_attr);
    if (attr_mask & IBV_QP_PKEY_INDEX) {
        fake_device.partition_index_mask |= 1U << attr->pkey_index;
        copy.pkey_index = 0;
    }
    if (attr_mask & IBV_QP_PATH_MTU)
        fake_device.path_mtu_mask |= 1U << attr->path_mtu;
    if (attr_mask & IBV_QP_DEST_QPN)
        get_qp_state(qp->context, qp->qp_num)->peer_qp_number = attr->dest_qp_num;
    if (attr_mask & IBV_QP_MAX_QP_RD_ATOMIC)
        get_qp_state(qp->context, qp->qp_num)->max_reads = attr->max_rd_atomic;
    assert_rule(!has_mode("small-limits") || !(attr_mask & IBV_QP_MAX_QP_RD_ATOMIC) ||
                    attr->max_rd_atomic == 1,
                "max_rd_atomic is not 1, the device's limit");
    if (has_mode("iwarp")) {
        copy.rnr_retry = 0;
        copy.timeout = 0;
        if (qp->state == IBV_QPS_RESET)
            attr_mask |= IBV_QP_PKEY_INDEX;
    }
    return FIND_REAL_VERB(ibv_modify_qp)(qp, &copy, attr_mask);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    fake_device.rdma_connect_calls++;
    get_qp_state(id->verbs, conn_param->qp_num)->is_initiator = true;
    return has_mode("no-cm") ? 0 : FIND_REAL_SYMBOL(rdma_connect, "RDMACM_1.0")(id, conn_param);
}

/* On iWARP, the request that probes a host is a TCP connection to port 0. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc abbreviates. */
int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    const struct sockaddr_in *target = address.__sockaddr_in__;

    if (has_mode("no-cm") && target->sin_family == AF_INET && target->sin_port == 0) {
        errno = ETIMEDOUT;
        return -1;
    }
    return ((typeof(connect) *)dlsym(RTLD_NEXT, "connect"))(fd, address, length);
}

int rdma_establish(struct rdma_cm_id *id)
{
    errno = ENOMEM;
    return has_mode("no-establish") ? -1 : FIND_REAL_SYMBOL(rdma_establish, "RDMACM_1.2")(id);
}
