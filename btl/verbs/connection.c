#include "btl/verbs/module.h"

#include <stdarg.h>
#include <stdio.h>

void pc_verbs_fail_connection(struct pc_verbs_connection *connection, int error, const char *format,
                              ...)
{
    char cause[512];
    va_list arguments;

    if (!pc_verbs_is_active(connection))
        return;
    connection->phase = PC_VERBS_TERMINATED;
    va_start(arguments, format);
    vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    /* On iWARP, an initiator that abandons its attempt does so after the acceptor is established.
     */
    if (connection->control->remote.is_closing ||
        (connection->awaits_first_write && !connection->control->remote.is_open))
        pc_connection_receive_close(connection->base,
                                    pc_verbs_has_unfinished_ops(&connection->send_queue));
    else
        pc_connection_fail(connection->base, error, "%s", cause);
}

void pc_verbs_check_status(struct pc_verbs_connection *connection, int status)
{
    if (status < 0)
        pc_verbs_fail_connection(connection, status, "%s", pincache_last_error());
}

void pc_verbs_release_connection(struct pc_verbs_connection *connection)
{
    if (connection->phase == PC_VERBS_UNUSED && !connection->ring.reference_count)
        pincache_pool_release(connection->module->connections.pool, pincache_buffer_of(connection));
}

#ifndef NDEBUG
bool pc_verbs_connection_is_valid(const struct pc_verbs_connection *connection)
{
    const struct pc_verbs_send_queue *queue = &connection->send_queue;
    const struct pc_eager_ring *ring = &connection->ring;
    uint32_t posted_count = queue->posted_count - queue->completed_count;
    uint64_t unexplained_reads = queue->read_mask;
    const struct pc_verbs_receive_metadata *buffer;
    unsigned bounce_count = 0, receive_count = 0;

    if (posted_count > connection->module->device.queue_depth)
        return false;
    for (uint32_t i = queue->completed_count; i != queue->posted_count; i++) {
        bounce_count += queue->slots[i % PC_VERBS_SEND_SLOTS].bounce_buffer != nullptr;
        unexplained_reads &= ~pc_verbs_get_slot_bit(i);
    }
    LIST_FOREACH (buffer, &connection->receive_queue.posted_buffers, posted_entry)
        receive_count++;
    return receive_count <= connection->receive_queue.buffer_count &&
           bounce_count == queue->bounce_count && !unexplained_reads &&
           queue->posted_count - queue->signalled_count <= posted_count &&
           connection->receive_queue.buffer_count <= PC_VERBS_MAX_CREDITS &&
           ring->reference_count <= PC_EAGER_SLOTS &&
           (!pc_verbs_is_active(connection) || connection->base);
}
#endif
