#include "btl/module_state.h"

#include <errno.h>
#include <string.h>

/* What a copied message takes beside its data: its struct, and the overhead of two allocations. */
constexpr size_t MESSAGE_OVERHEAD_BYTES = sizeof(struct pc_received_message) + 40;

void pc_receive_queue_init(struct pc_receive_queue *queue)
{
    STAILQ_INIT(&queue->messages);
    STAILQ_INIT(&queue->free_messages);
    STAILQ_INIT(&queue->handler_messages);
}

void pc_receive_queue_destroy(struct pc_receive_queue *queue)
{
    struct pc_received_message *message;

    assert(queue->backlog_bytes == 0);
    while ((message = pc_received_message_dequeue(&queue->free_messages)))
        free(message);
}

static void set_peer_pause(struct pc_connection *connection, bool must_pause)
    PC_REQUIRES(pc_module_lock)
{
    connection->must_pause_peer = must_pause;
    pc_connection_schedule(connection);
}

void pc_connection_deliver_message(struct pc_connection *connection, uint8_t tag, void *data,
                                   size_t length, void *buffer)
{
    struct pincache_btl_module *module = connection->module;
    struct pc_receive_queue *queue = &module->state->receive_queue;
    struct pc_received_message *message = pc_received_message_dequeue(&queue->free_messages);

    assert((uintptr_t)data % 8 == 0);
    if (!message && !(message = malloc(sizeof(*message)))) {
        module->transport->memory.release_buffer(module, buffer);
        pc_connection_fail(connection, -ENOMEM, "out of memory for a received message");
        return;
    }
    *message = (struct pc_received_message){.connection = connection,
                                            .data = data,
                                            .buffer = buffer,
                                            .length = (uint32_t)length,
                                            .tag = tag};
    connection->has_received = true;
    connection->endpoint->reference_count++;
    connection->endpoint->backlog_bytes += length + MESSAGE_OVERHEAD_BYTES;
    queue->backlog_bytes += length + MESSAGE_OVERHEAD_BYTES;
    if (pc_has_handler(&module->state->btl->handlers, tag)) {
        STAILQ_INSERT_TAIL(&queue->handler_messages, message, queue_entry);
        queue->handler_message_count++;
        pc_async_progress_wake(&module->state->async_progress);
        return;
    }
    pc_receive_queue_append(queue, message);
    if (queue->backlog_bytes >= PC_MAX_BACKLOG_BYTES && !connection->must_pause_peer &&
        connection->endpoint->backlog_bytes >= PC_MAX_PEER_BACKLOG_BYTES)
        set_peer_pause(connection, true);
}

void pc_receive_queue_copy_backlog(struct pc_receive_queue *queue)
{
    for (struct pc_received_message *message; (message = queue->first_uncopied);
         queue->first_uncopied = STAILQ_NEXT(message, queue_entry)) {
        struct pincache_btl_module *module = message->connection->module;
        void *copy = malloc(message->length ? message->length : 1);

        if (!copy)
            return;
        message->data = memcpy(copy, message->data, message->length);
        message->is_copy = true;
        module->transport->memory.release_buffer(module, message->buffer);
    }
}

void pc_received_message_free(struct pc_received_message *message)
{
    struct pc_connection *connection = message->connection;
    struct pincache_btl_module *module = connection->module;
    struct pc_receive_queue *queue = &module->state->receive_queue;

    queue->backlog_bytes -= message->length + MESSAGE_OVERHEAD_BYTES;
    connection->endpoint->backlog_bytes -= message->length + MESSAGE_OVERHEAD_BYTES;
    if (message->is_copy) {
        free(message->data);
        free(message);
    } else {
        module->transport->memory.release_buffer(module, message->buffer);
        STAILQ_INSERT_HEAD(&queue->free_messages, message, queue_entry);
    }
    if (connection->must_pause_peer &&
        (queue->backlog_bytes <= PC_MAX_BACKLOG_BYTES / 2 ||
         connection->endpoint->backlog_bytes <= PC_MAX_PEER_BACKLOG_BYTES / 2))
        set_peer_pause(connection, false);
    pc_endpoint_release(connection->endpoint);
}

/* Frees the messages of closing endpoints, and returns how many others remain. */
static unsigned discard_closing(struct pc_received_messages *messages) PC_REQUIRES(pc_module_lock)
{
    struct pc_received_messages retained = STAILQ_HEAD_INITIALIZER(retained);
    unsigned retained_count = 0;

    for (struct pc_received_message *message; (message = pc_received_message_dequeue(messages));) {
        if (message->connection->endpoint->is_closing) {
            pc_received_message_free(message);
        } else {
            STAILQ_INSERT_TAIL(&retained, message, queue_entry);
            retained_count++;
        }
    }
    STAILQ_CONCAT(messages, &retained);
    return retained_count;
}

void pc_receive_queue_discard_closing(struct pc_receive_queue *queue)
{
    queue->handler_message_count = discard_closing(&queue->handler_messages);
    discard_closing(&queue->messages);
    STAILQ_FOREACH (queue->first_uncopied, &queue->messages, queue_entry)
        if (!queue->first_uncopied->is_copy)
            break;
}
