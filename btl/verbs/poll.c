#include "btl/verbs/poll.h"

#include "btl/verbs/receive.h"
#include "btl/verbs/replay.h"

#include <errno.h>
#include <stdio.h>

static constexpr int BATCH_SIZE = 32;

/* An idle poll reposts the shared queue's free buffers once there are this many. */
static constexpr uint32_t MIN_REFILL_COUNT = 16;

/* Soft-RoCE reports IBV_WC_LOC_QP_OP_ERR, or only flushes the queue, when it has no route. */
static bool may_be_outage(enum ibv_wc_status status)
{
    return status == IBV_WC_RETRY_EXC_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
           status == IBV_WC_WR_FLUSH_ERR;
}

[[gnu::cold]] static void report_failed_request(struct pc_verbs_connection *connection,
                                                const struct ibv_wc *completion)
    PC_REQUIRES(pc_module_lock)
{
    const char *cause = "a request failed";
    int error = -EIO;
    char text[256];

    /* Reporting the peer's close destroys the ring, which may hold the peer's last messages. */
    if (connection->ring.slots)
        pc_eager_deliver_messages(&connection->ring);
    if (completion->status == IBV_WC_RETRY_EXC_ERR) {
        cause = "its host has not answered any retransmission; the peer process, its host or the "
                "network has failed";
        error = -ETIMEDOUT;
    } else if (completion->status == IBV_WC_REM_ACCESS_ERR) {
        cause = "it rejected a transfer's key, which is deregistered or does not cover the range "
                "or the access right";
        error = -EACCES;
    } else if (completion->status == IBV_WC_WR_FLUSH_ERR) {
        cause = "the queue pair is in the error state";
        error = -ECONNRESET;
    }
    snprintf(text, sizeof(text), "%s (completion status: %s, vendor code %#x)", cause,
             ibv_wc_status_str(completion->status), completion->vendor_err);
    if (!may_be_outage(completion->status) || !pc_verbs_suspend_connection(connection, error, text))
        pc_verbs_fail_connection(connection, error, "%s", text);
}

/* The requests of a terminated connection are retired when it is destroyed. */
static void complete_send(struct pc_verbs_module *module, const struct ibv_wc *completion)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = pc_verbs_get_connection(
        &module->connections, (completion->wr_id & ~PC_VERBS_SEND_FLAG) >> 32);

    if (completion->status != IBV_WC_SUCCESS || connection->phase != PC_VERBS_ESTABLISHED) {
        connection->send_queue.flushed_count = (uint32_t)completion->wr_id;
        if (completion->status != IBV_WC_SUCCESS)
            report_failed_request(connection, completion);
    } else {
        connection->idle_intervals = 0;
        if (pc_verbs_is_iwarp(&module->device))
            pc_verbs_retire_unordered(&connection->send_queue, &module->buffers,
                                      (uint32_t)completion->wr_id);
        else
            pc_verbs_retire_requests(&connection->send_queue, &module->buffers,
                                     (uint32_t)completion->wr_id, 0);
        if (connection->has_pending_control || pc_flow_has_operations(&connection->base->flow))
            pc_connection_schedule(connection->base);
    }
}

/* Returns the number of completions, which is at most BATCH_SIZE. */
static inline int poll_cq(struct pc_verbs_module *module, struct ibv_cq *cq)
    PC_REQUIRES(pc_module_lock)
{
    struct ibv_wc completions[BATCH_SIZE];
    int count = ibv_poll_cq(cq, BATCH_SIZE, completions);

    if (count < 0)
        pc_module_fail(&module->device.base, -EIO, "ibv_poll_cq() returned %d", count);
    for (int i = 0; i < count; i++) {
        if (completions[i].wr_id & PC_VERBS_SEND_FLAG)
            complete_send(module, &completions[i]);
        else
            pc_verbs_complete_receive(module, &completions[i]);
    }
    return count;
}

/* Returns the number of messages delivered. */
static inline int poll_rings(struct pc_eager_poll_set *set) PC_REQUIRES(pc_module_lock)
{
    int count = 0;

    for (unsigned i = 0; i < set->count; i++)
        if (pc_eager_has_message(set->rings[i]))
            count += pc_eager_deliver_messages(set->rings[i]);
    return count;
}

void pc_verbs_drain_completions(struct pc_verbs_module *module)
{
    struct pc_verbs_cq *cq;

    SLIST_FOREACH (cq, &module->cqs, list_entry)
        for (int count = 0; count < cq->verbs->cqe && poll_cq(module, cq->verbs) == BATCH_SIZE;)
            count += BATCH_SIZE;
    poll_rings(&module->rings);
}

void pc_verbs_poll_module(struct pincache_btl_module *base)
{
    struct pc_verbs_module *module = pc_verbs_get_module(base);
    int count = poll_rings(&module->rings);
    struct pc_verbs_cq *cq;

    /* A ring's message is returned without polling the queues, but never in two polls in a row. */
    module->has_skipped_cqs = count && !module->has_skipped_cqs;
    if (module->has_skipped_cqs)
        return;
    SLIST_FOREACH (cq, &module->cqs, list_entry)
        count += poll_cq(module, cq->verbs);
    if (count == 0 && module->shared_queue.unposted_count >= MIN_REFILL_COUNT)
        pc_verbs_refill_shared_queue(&module->shared_queue);
}

/* Only a completion that arrives after ibv_req_notify_cq() raises an event, so older ones are
 * drained. */
int pc_verbs_get_wait_fd(struct pincache_btl_module *base)
{
    struct pc_verbs_module *module = pc_verbs_get_module(base);
    struct pc_verbs_cq *cq;
    struct ibv_cq *event_cq;
    void *cq_context;

    while (ibv_get_cq_event(module->device.channel, &event_cq, &cq_context) == 0)
        ibv_ack_cq_events(event_cq, 1);
    if (errno != EAGAIN)
        return -1; /* the device is removed, and the descriptor would stay readable */
    SLIST_FOREACH (cq, &module->cqs, list_entry)
        if (ibv_req_notify_cq(cq->verbs, 0) != 0)
            return -1;
    pc_verbs_drain_completions(module);
    return module->device.channel->fd;
}
