#include "btl/verbs/receive.h"

#include <errno.h>

static inline void drop_reference(struct pc_verbs_module *module,
                                  struct pincache_verbs_buffer *buffer) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_receive_metadata *metadata = buffer->extra;

    assert(metadata->reference_count > 0);
    if (--metadata->reference_count)
        return;
    if (module->shared_queue.srq)
        pc_verbs_return_shared_buffer(&module->shared_queue, buffer);
    else
        pc_verbs_return_own_buffer(&module->buffers, buffer);
}

void pc_verbs_release_buffer(struct pincache_btl_module *base, void *buffer)
{
    if ((uintptr_t)buffer & PC_EAGER_BUFFER_FLAG)
        pc_eager_release_message((void *)((uintptr_t)buffer & ~PC_EAGER_BUFFER_FLAG));
    else
        drop_reference(pc_verbs_get_module(base), buffer);
}

/* Delivers each record in the first `size` bytes of `buffer`. */
static void deliver_records(struct pc_verbs_connection *connection,
                            struct pincache_verbs_buffer *buffer, size_t size)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_receive_metadata *metadata = buffer->extra;
    size_t offset = 0;

    /* The ring's earlier messages come first. The SEND's completion shows that they are whole. */
    if (connection->ring.slots)
        pc_eager_deliver_messages(&connection->ring);
    else
        pc_eager_try_open_ring(connection);
    connection->idle_intervals = 0;
    connection->received_count++;
    do {
        struct pc_verbs_send_header *header = (void *)((char *)buffer->payload + offset);
        size_t length = le16toh(header->length);

        if (offset + sizeof(*header) + length > size) {
            pc_verbs_fail_connection(connection, -EPROTO,
                                     "it sent a message whose length (%zu) at offset %zu exceeds "
                                     "the %zu bytes received",
                                     length, offset, size);
            return;
        }
        offset += pc_verbs_get_record_size(length);
        connection->ring.write_limit = header->ring_limit;
        metadata->reference_count++;
        pc_connection_deliver_message(connection->base, header->tag, header + 1, length, buffer);
    } while (offset < size);
}

static bool has_qp_number(const struct pc_verbs_connection *connection, uint32_t qp_number)
{
    return connection && connection->qp && connection->qp->qp_num == qp_number;
}

/* Fails the connection on which a SEND with a wrong `connection_index` arrived, if it exists. */
[[gnu::cold]] static void reject_send(struct pc_verbs_module *module, uint32_t qp_number,
                                      uint32_t index) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection;

    LIST_FOREACH (connection, &module->connections.list, list_entry)
        if (has_qp_number(connection, qp_number))
            pc_verbs_fail_connection(connection, -EPROTO,
                                     "it sent a message with connection_index %u instead of %u",
                                     index, connection->index);
}

/*
 * A failed receive is not reported here, since its status rarely gives the cause. The connection's
 * next send or an asynchronous event reports the failure.
 */
void pc_verbs_complete_receive(struct pc_verbs_module *module, const struct ibv_wc *completion)
{
    struct pincache_verbs_buffer *buffer = pc_verbs_get_receive_buffer(completion->wr_id);
    struct pc_verbs_receive_metadata *metadata = buffer->extra;
    struct pc_verbs_connection *connection = metadata->connection;
    uint32_t index = le32toh(((struct pc_verbs_send_header *)buffer->payload)->connection_index);
    bool has_succeeded = completion->status == IBV_WC_SUCCESS;

    if (module->shared_queue.srq) {
        pc_verbs_consume_shared_buffer(&module->shared_queue);
        connection = pc_verbs_get_connection(&module->connections, index);
    } else {
        pc_verbs_consume_own_buffer(metadata);
        if (!has_succeeded) { /* the queue pair is in the error state, and would flush it again */
            connection->receive_queue.flushed_count++;
            pc_verbs_free_receive_buffer(&module->buffers, metadata);
            return;
        }
    }
    metadata->reference_count = 1;
    if (has_succeeded && !has_qp_number(connection, completion->qp_num))
        reject_send(module, completion->qp_num, index);
    else if (has_succeeded && connection->base)
        deliver_records(connection, buffer, completion->byte_len);
    drop_reference(module, buffer);
}
