#include "btl/verbs/replay.h"

#include "btl/verbs/module.h"
#include "util/cancellation.h"
#include "util/clock.h"

#include <errno.h>
#include <stdio.h>

static const struct pc_replay_record *get_record(const struct pc_verbs_connection *connection,
                                                 uint32_t request_number)
{
    return &connection->replay_log->records[request_number % PC_VERBS_SEND_SLOTS];
}

/* Neither end can tell whether such an atomic was executed, and a repetition changes the result. */
static bool has_uncompleted_atomic(const struct pc_verbs_connection *connection)
{
    const struct pc_verbs_send_queue *queue = &connection->send_queue;

    for (uint32_t i = queue->completed_count; i != queue->posted_count; i++)
        if (get_record(connection, i)->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
            get_record(connection, i)->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
            return true;
    return false;
}

bool pc_verbs_suspend_connection(struct pc_verbs_connection *connection, int error,
                                 const char *cause)
{
    PC_DISABLE_CANCELLATION();
    struct pincache_btl_module *base = &connection->module->device.base;
    struct pc_replay_log *log = connection->replay_log;

    if (!log || connection->phase != PC_VERBS_ESTABLISHED ||
        connection->control->remote.is_closing || has_uncompleted_atomic(connection))
        return false;
    if (connection->is_suspended)
        return true;
    connection->is_suspended = true;
    log->state.epoch = htole32(le32toh(log->state.epoch) + 1);
    log->step = PC_RESUME_FAILED;
    /* The adapter's retransmissions have taken up to the other quarter of the timeout. */
    log->deadline_ns = pc_get_time_ns() + (uint64_t)base->config->timeout * 750'000;
    log->error = error;
    snprintf(log->cause, sizeof(log->cause), "%s", cause);
    ev_async_send(base->loop, &connection->module->suspension_watcher);
    return true;
}

static bool is_ring_write(const struct pc_verbs_connection *connection,
                          const struct pc_replay_record *record)
{
    return record->opcode == IBV_WR_RDMA_WRITE &&
           record->remote_key == connection->peer.control_key &&
           record->remote_address - connection->peer.control_address <
               sizeof(connection->control->ring);
}

/*
 * Stores in `*out` the number of the request after the last message that the peer has received. The
 * peer has executed all earlier requests. Returns false if it lacks a message that has completed.
 */
static bool find_first_unexecuted(const struct pc_verbs_connection *connection,
                                  const struct pc_verbs_resume_state *state, uint32_t *out)
{
    const struct pc_verbs_send_queue *queue = &connection->send_queue;
    uint32_t missing_sends = connection->sent_count - le32toh(state->received_count);
    uint8_t missing_writes = connection->ring.written_count - state->ring_count;

    for (*out = queue->posted_count; *out != queue->completed_count; --*out) {
        const struct pc_replay_record *record = get_record(connection, *out - 1);
        bool is_send = record->opcode == IBV_WR_SEND, is_write = is_ring_write(connection, record);

        if ((is_send && !missing_sends) || (is_write && !missing_writes))
            break;
        missing_sends -= is_send;
        missing_writes -= is_write;
    }
    return !missing_sends && !missing_writes;
}

/*
 * Every request is posted with its old `wr_id` and signal, so the send queue's bookkeeping stays
 * valid. A read is always repeated, because its response may have been lost. An executed send or
 * write is replaced by a write of the control block's current state, which is idempotent.
 */
[[nodiscard]] static int post_record(struct pc_verbs_connection *connection,
                                     uint32_t request_number, bool is_executed)
{
    const struct pc_replay_record *record = get_record(connection, request_number);
    struct ibv_sge entry = record->entry;
    struct ibv_send_wr *failed_request,
        request = {.wr_id = pc_verbs_make_send_id(connection->index, request_number + 1),
                   .sg_list = &entry,
                   .num_sge = 1,
                   .opcode = record->opcode,
                   .send_flags = record->send_flags,
                   .wr.rdma = {record->remote_address, record->remote_key}};

    if (record->opcode != IBV_WR_RDMA_READ &&
        (is_executed ||
         (connection->send_queue.control_mask & pc_verbs_get_slot_bit(request_number)))) {
        entry = pc_verbs_get_control_entry(connection, &connection->control->local);
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags &= IBV_SEND_SIGNALED;
        pc_verbs_set_control_target(connection, &request);
    } else if (record->send_flags & IBV_SEND_INLINE) {
        entry.addr = (uintptr_t)record->inline_data;
    }

    int error = ibv_post_send(connection->qp, &request, &failed_request);

    return error ? pc_verbs_report_error(&connection->module->device, "repeat a send", error) : 0;
}

int pc_replay_post_requests(struct pc_verbs_connection *connection,
                            const struct pc_verbs_resume_state *state)
{
    const struct pc_verbs_send_queue *queue = &connection->send_queue;
    uint32_t first_unexecuted;
    int ret = 0;

    if (!find_first_unexecuted(connection, state, &first_unexecuted))
        return pincache_fail(-EPROTO,
                             "it reports %u received sends after an outage, which does not match "
                             "the %u that were posted",
                             le32toh(state->received_count), connection->sent_count);
    for (uint32_t i = queue->completed_count; ret == 0 && i != queue->posted_count; i++)
        ret = post_record(connection, i, (int32_t)(i - first_unexecuted) < 0);
    return ret;
}
