#include "btl/verbs/control.h"

#include "btl/verbs/chain.h"
#include "btl/verbs/poll.h"

#include <errno.h>

void pc_verbs_post_control(struct pc_verbs_connection *connection)
{
    struct pc_chain chain;

    connection->has_pending_control = pc_chain_start(&chain, connection) == 0;
    if (connection->has_pending_control)
        return;
    chain.needs_signal = connection->needs_signal;
    connection->needs_signal = false;
    /* On iWARP a write completes when it is transmitted. Only a read proves that it arrived. */
    chain.needs_flush_read = chain.needs_signal && pc_verbs_is_iwarp(&connection->module->device);
    pc_chain_add_control_access(&chain, IBV_WR_RDMA_WRITE, &connection->control->local);
    pc_chain_post(&chain);
}

/* The completion of a signalled write acknowledges every earlier request as well. */
static void request_acknowledgement(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock)
{
    connection->needs_signal = true;
    pc_verbs_post_control(connection);
}

/* The core calls pc_verbs_post_operations() next, which posts the write. */
void pc_verbs_send_control(struct pc_connection *base, struct pc_control control)
{
    struct pc_verbs_connection *connection = base->transport_data;

    if (base->is_self) { /* this end is also the one that needs the credit */
        connection->control->remote.credit_limit = control.credit_limit;
        connection->control->remote.is_paused = control.is_paused;
        return;
    }
    connection->control->local.credit_limit = control.credit_limit;
    connection->control->local.is_paused = control.is_paused;
    connection->control->local.is_closing |= control.is_closing;
    connection->needs_signal |= control.is_closing;
    connection->has_pending_control = true;
}

/* The peer writes only the low byte. The limit never grows by more than PC_VERBS_MAX_CREDITS. */
void pc_verbs_read_credits(struct pc_verbs_connection *connection)
{
    uint32_t limit = connection->base->flow.send_limit;

    pc_connection_receive_credit(
        connection->base, limit + (uint8_t)(connection->control->remote.credit_limit - limit));
}

void pc_verbs_check_peer_close(struct pc_verbs_connection *connection)
{
    if (connection->phase == PC_VERBS_ESTABLISHED && connection->control->remote.is_closing) {
        pc_verbs_drain_completions(connection->module);
        pc_verbs_fail_connection(connection, -ECONNRESET, "it closed the connection");
    }
}

/* A reliable connection detects a dead peer only when it sends, so an idle one sends a probe. */
void pc_verbs_probe_peer(struct pc_connection *base)
{
    struct pc_verbs_connection *connection = base->transport_data;
    const struct pc_verbs_send_queue *queue = &connection->send_queue;

    pc_verbs_drain_completions(connection->module);
    pc_verbs_check_peer_close(connection);
    if (connection->idle_intervals && queue->signalled_count == queue->completed_count)
        request_acknowledgement(connection);
    connection->idle_intervals += connection->idle_intervals < PC_PROBES_PER_TIMEOUT;
}

/* The unit of both byte counts is one work request. */
void pc_verbs_query_status(struct pc_connection *base, struct pc_connection_status *out)
{
    struct pc_verbs_connection *connection = base->transport_data;
    const struct pc_verbs_send_queue *queue = &connection->send_queue;

    if (connection->control->remote.is_closing)
        return;
    if (base->state != PC_CONNECTION_CONNECTED && queue->signalled_count != queue->posted_count)
        request_acknowledgement(connection);
    out->unacknowledged_bytes =
        queue->posted_count - queue->completed_count + connection->has_pending_control;
    /* If credit writes counted, a peer that keeps sending could delay a close forever. */
    out->acknowledged_bytes = queue->completed_data_count;
    /*
     * On InfiniBand and RoCE, the adapter reports a dead peer with IBV_WC_RETRY_EXC_ERR, and a live
     * peer without receive buffers can delay a completion indefinitely. iWARP has neither property.
     */
    if (pc_verbs_is_iwarp(&connection->module->device))
        out->unanswered_ms =
            MIN(connection->idle_intervals * base->module->config->timeout / PC_PROBES_PER_TIMEOUT,
                UINT32_MAX);
}
