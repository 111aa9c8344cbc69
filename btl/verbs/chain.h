/*
 * A chain: work requests that are posted with one ibv_post_send(), and so with one doorbell. Only
 * its last request is ever signalled, apart from reads on iWARP. The functions are inline because
 * every message uses them.
 */
#ifndef BTL_VERBS_CHAIN_H
#define BTL_VERBS_CHAIN_H

#include "btl/verbs/module.h"
#include "btl/verbs/replay.h"
#include "util/cancellation.h"

constexpr unsigned PC_MAX_CHAIN_LENGTH = 16;

struct pc_chain {
    struct pc_verbs_connection *connection;
    unsigned length;
    bool needs_signal;     /* an operation, a buffer or the core waits for its completion */
    bool needs_flush_read; /* it must end with a read, which proves that its writes are in memory */
    struct ibv_send_wr requests[PC_MAX_CHAIN_LENGTH];
    struct ibv_sge entries[PC_MAX_CHAIN_LENGTH];
};

/*
 * Starts an empty chain, and returns how many requests may be added. That excludes one slot for a
 * flush read. If the send queue is full, it contains a signalled request, whose completion
 * schedules the connection again. So does the end of an outage.
 */
static inline unsigned pc_chain_start(struct pc_chain *chain,
                                      struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_verbs_send_queue *queue = &connection->send_queue;
    unsigned free_count =
        connection->module->device.queue_depth - (queue->posted_count - queue->completed_count);

    chain->connection = connection;
    chain->length = 0;
    chain->needs_signal = chain->needs_flush_read = false;
    if (connection->phase != PC_VERBS_ESTABLISHED || connection->control->remote.is_closing ||
        !free_count || connection->is_suspended || connection->module->is_port_down)
        return 0;
    if (connection->awaits_first_write &&
        (connection->awaits_first_write = !connection->control->remote.is_open)) {
        pc_connection_schedule(connection->base); /* an incoming write has no completion */
        return 0;
    }
    return MIN(free_count, PC_MAX_CHAIN_LENGTH) - 1;
}

/* Appends a request for the local range `entry`. The caller sets the remote address, if any. */
static inline struct ibv_send_wr *pc_chain_add_request(struct pc_chain *chain,
                                                       enum ibv_wr_opcode opcode,
                                                       struct ibv_sge entry,
                                                       struct pc_verbs_send_slot slot)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct pc_verbs_send_queue *queue = &connection->send_queue;
    struct ibv_send_wr *request = &chain->requests[chain->length];
    bool is_inline = (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE) &&
                     entry.length <= connection->module->device.max_inline;

    assert(chain->length < PC_MAX_CHAIN_LENGTH);
    if (opcode == IBV_WR_RDMA_READ)
        queue->read_mask |= pc_verbs_get_slot_bit(queue->posted_count);
    queue->slots[queue->posted_count++ % PC_VERBS_SEND_SLOTS] = slot;
    request->wr_id = pc_verbs_make_send_id(connection->index, queue->posted_count);
    request->next = request + 1;
    request->sg_list = &chain->entries[chain->length++];
    *request->sg_list = entry;
    request->num_sge = 1;
    request->opcode = opcode;
    request->send_flags = is_inline ? IBV_SEND_INLINE : 0;
    if (opcode == IBV_WR_RDMA_READ && pc_verbs_is_iwarp(&connection->module->device))
        request->send_flags = IBV_SEND_SIGNALED; /* see pc_verbs_retire_unordered() */
    request->imm_data = 0;
    return request;
}

/* Appends a write or read between `local`, in our control block, and the peer's `remote` field. */
static inline void pc_chain_add_control_access(struct pc_chain *chain, enum ibv_wr_opcode opcode,
                                               const void *local)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct ibv_sge entry = pc_verbs_get_control_entry(connection, local);

    connection->send_queue.control_mask |=
        pc_verbs_get_slot_bit(connection->send_queue.posted_count);
    pc_verbs_set_control_target(
        connection, pc_chain_add_request(chain, opcode, entry, (struct pc_verbs_send_slot){}));
}

/*
 * Posts a chain that is not empty, and returns whether that succeeded. An unsignalled request keeps
 * its slot until a later one completes, so a signal is added after each quarter of the queue.
 */
static inline bool pc_chain_post(struct pc_chain *chain) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct pc_verbs_send_queue *queue = &connection->send_queue;
    struct pc_verbs_device *device = &connection->module->device;

    if (chain->needs_flush_read)
        pc_chain_add_control_access(chain, IBV_WR_RDMA_READ, &connection->control->scratch);

    struct ibv_send_wr *last = &chain->requests[chain->length - 1], *failed_request;

    last->next = nullptr;
    if (chain->needs_signal ||
        queue->posted_count - queue->signalled_count >= device->queue_depth / 4) {
        last->send_flags |= IBV_SEND_SIGNALED;
        queue->signalled_count = queue->posted_count;
    }

    PC_DISABLE_CANCELLATION(); /* a software provider calls write() */
    int error = ibv_post_send(connection->qp, chain->requests, &failed_request);

    /* The copy follows the doorbell, so it adds nothing to a message's latency. */
    if (connection->replay_log)
        pc_replay_record_requests(connection->replay_log, chain->requests);
    if (error)
        pc_verbs_check_status(connection, pc_verbs_report_error(device, "post a send", error));
    return !error;
}

#endif
