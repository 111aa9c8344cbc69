#include "btl/verbs/module.h"

uint32_t pc_verbs_get_receive_depth(const struct pc_verbs_module *module)
{
    return module->shared_queue.srq ? 0 : MIN(PC_VERBS_MAX_CREDITS, module->device.queue_depth);
}

/* Frees the buffer on failure. */
[[nodiscard]] static int post_buffer(struct pc_verbs_connection *connection,
                                     struct pincache_verbs_buffer *buffer)
{
    struct pc_verbs_receive_metadata *metadata = buffer->extra;
    struct ibv_recv_wr *failed_request;
    int error = ibv_post_recv(connection->qp, buffer->receive, &failed_request);

    if (error) {
        pc_verbs_free_receive_buffer(&connection->module->buffers, metadata);
        return pc_verbs_report_error(&connection->module->device, "post a receive", error);
    }
    metadata->connection = connection;
    metadata->generation = connection->generation;
    LIST_INSERT_HEAD(&connection->receive_queue.posted_buffers, metadata, posted_entry);
    return 0;
}

int pc_verbs_grow_receive_queue(struct pc_verbs_connection *connection, uint32_t buffer_count)
{
    struct pc_verbs_receive_queue *queue = &connection->receive_queue;
    struct pc_verbs_buffers *buffers = &connection->module->buffers;
    struct pincache_verbs_buffer *buffer;
    int ret = 0;

    /* The initial buffers are not charged to the budget. */
    buffer_count =
        MIN(MIN(buffer_count, pc_verbs_get_receive_depth(connection->module)),
            MAX(queue->buffer_count, PC_VERBS_INITIAL_CREDITS) + buffers->receive_budget);
    while (queue->buffer_count < buffer_count &&
           (ret = pc_verbs_take_receive_buffer(buffers, &buffer)) == 0 &&
           (ret = post_buffer(connection, buffer)) == 0)
        buffers->receive_budget -= ++queue->buffer_count > PC_VERBS_INITIAL_CREDITS;
    return ret;
}

static void free_posted_buffers(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_receive_queue *queue = &connection->receive_queue;

    for (struct pc_verbs_receive_metadata *metadata;
         (metadata = LIST_FIRST(&queue->posted_buffers)); queue->flushed_count++) {
        LIST_REMOVE(metadata, posted_entry);
        pc_verbs_free_receive_buffer(&connection->module->buffers, metadata);
    }
}

int pc_verbs_refill_receive_queue(struct pc_verbs_connection *connection)
{
    struct pc_verbs_receive_queue *queue = &connection->receive_queue;
    struct pincache_verbs_buffer *buffer;
    int ret = 0;

    free_posted_buffers(connection);
    while (queue->flushed_count &&
           (ret = pc_verbs_take_receive_buffer(&connection->module->buffers, &buffer)) == 0 &&
           (ret = post_buffer(connection, buffer)) == 0)
        queue->flushed_count--;
    return ret;
}

void pc_verbs_clear_receive_queue(struct pc_verbs_connection *connection)
{
    struct pc_verbs_receive_queue *queue = &connection->receive_queue;
    struct pc_verbs_buffers *buffers = &connection->module->buffers;

    free_posted_buffers(connection);
    buffers->receive_budget +=
        MAX(queue->buffer_count, PC_VERBS_INITIAL_CREDITS) - PC_VERBS_INITIAL_CREDITS;
}

void pc_verbs_consume_own_buffer(struct pc_verbs_receive_metadata *metadata)
{
    struct pc_verbs_connection *connection = metadata->connection;
    uint32_t old_count = connection->receive_queue.buffer_count;

    LIST_REMOVE(metadata, posted_entry);
    /* This SEND used the peer's last credit. If the queue cannot grow, it keeps its size. */
    if (pc_verbs_is_active(connection) &&
        connection->received_count + 1 == connection->base->flow.granted_limit) {
        pc_verbs_grow_receive_queue(connection, 2 * old_count);
        pc_connection_return_credits(connection->base, 0,
                                     connection->receive_queue.buffer_count - old_count);
    }
}

void pc_verbs_return_own_buffer(struct pc_verbs_buffers *buffers,
                                struct pincache_verbs_buffer *buffer)
{
    const struct pc_verbs_receive_metadata *metadata = buffer->extra;
    struct pc_verbs_connection *connection = metadata->connection;
    int ret;

    if (connection->generation != metadata->generation || !pc_verbs_is_active(connection))
        pc_verbs_free_receive_buffer(buffers, metadata);
    else if ((ret = post_buffer(connection, buffer)) < 0)
        pc_verbs_check_status(connection, ret);
    else
        pc_connection_return_credits(connection->base, 1, 0);
}
