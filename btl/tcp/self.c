#include "btl/tcp/self.h"

#include "btl/access_check.h"
#include "btl/tcp/request.h"

#include <errno.h>

static void deliver_message(struct pc_op *op, struct pc_tcp_buffer_pool *buffers)
    PC_REQUIRES(pc_module_lock)
{
    const struct pincache_btl_message *message = pc_op_get_message(op);
    size_t length = message->length + message->payload_length;
    struct pc_tcp_buffer *buffer = pc_tcp_borrow_buffer(buffers);

    if (!buffer) {
        pc_connection_fail(op->connection, -ENOMEM, "cannot allocate a receive buffer of %zu bytes",
                           sizeof(*buffer));
        pc_op_complete(op, -ENOMEM);
        return;
    }

    char *data = buffer->bytes + buffer->used_size;

    memcpy(data, message->data, message->length);
    if (message->payload_length)
        memcpy(data + message->length, message->payload, message->payload_length);
    buffer->used_size += length;
    buffer->reference_count++;
    pc_connection_deliver_message(op->connection, op->tag, data, length, buffer);
    pc_tcp_return_buffer(buffers, buffer);
    pc_op_complete(op, 0);
}

static void execute_transfer(struct pc_op *op, struct pc_tcp_key_table *keys)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_frame request = pc_tcp_make_request(op);
    void *local = pc_op_get_transfer(op)->public.local;
    void *remote = (void *)(uintptr_t)request.address;
    struct pc_registration *local_registration = pc_tcp_get_local_registration(op);
    struct pc_registration *registration = pc_tcp_authorize_request(keys, &request);
    bool is_denied = !registration ||
                     !pc_registration_is_accessible(registration, request.address, request.length,
                                                    request.type != PC_FRAME_GET);
    uint64_t value = 0;

    if (local_registration && (request.type != PC_FRAME_ATOMIC || local) &&
        !pc_registration_is_accessible(local_registration, (uintptr_t)local, request.length,
                                       request.type != PC_FRAME_PUT)) {
        pc_op_complete(op, -EFAULT);
        return;
    }
    if (!is_denied && request.length > 0) {
        if (request.type == PC_FRAME_PUT)
            memmove(remote, local, request.length);
        else if (request.type == PC_FRAME_GET)
            memmove(local, remote, request.length);
        else
            value = pc_tcp_execute_atomic(&request);
    }
    pc_tcp_complete_request(op, is_denied, value);
}

void pc_tcp_post_to_self(struct pc_connection *connection, struct pc_tcp_buffer_pool *buffers,
                         struct pc_tcp_key_table *keys)
{
    for (struct pc_op *op;
         pc_connection_is_open(connection) && (op = pc_flow_peek_operation(&connection->flow));) {
        pc_flow_commit_operation(&connection->flow, op, 0);
        if (op->kind == PC_OP_SEND)
            deliver_message(op, buffers);
        else
            execute_transfer(op, keys);
    }
}
