#include "btl/tcp/response.h"

#include "btl/access_check.h"
#include "btl/tcp/keys.h"
#include "btl/tcp/request.h"

#include <errno.h>

/* The `transport_data` of a PC_OP_INTERNAL. */
struct response {
    uint64_t header[3]; /* the longest is that of DATA, with its padding */
    size_t header_size;
    void *data_copy; /* set by pc_tcp_detach_responses() */
};

static_assert(sizeof(struct response) <= sizeof((struct pc_op){}.transport_data));

static struct response *get_response(struct pc_op *op)
{
    return (struct response *)op->transport_data;
}

/* Returns the new operation's transfer, which has no data, or nullptr. */
static struct pincache_btl_transfer *queue_frame(struct pc_connection *connection,
                                                 const struct pc_frame *frame)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_op *op = pc_connection_create_operation(connection);

    if (!op) {
        pc_connection_fail(connection, -ENOMEM, "out of memory for a frame of type %d",
                           frame->type);
        return nullptr;
    }
    get_response(op)->header_size = pc_frame_encode(frame, get_response(op)->header);
    get_response(op)->data_copy = nullptr;
    pc_op_get_transfer(op)->public = (struct pincache_btl_transfer){};
    return &pc_op_get_transfer(op)->public;
}

void pc_tcp_queue_control(struct pc_connection *connection, struct pc_control control)
{
    queue_frame(connection, &(struct pc_frame){.type = PC_FRAME_CONTROL,
                                               .state = control.is_closing  ? PC_FRAME_CLOSING
                                                        : control.is_paused ? PC_FRAME_PAUSED
                                                                            : PC_FRAME_RECEIVING,
                                               .credit_limit = control.credit_limit});
}

void pc_tcp_queue_status(struct pc_connection *connection, bool is_denied, uint64_t value)
{
    if (connection->state == PC_CONNECTION_CONNECTED)
        queue_frame(
            connection,
            &(struct pc_frame){.type = PC_FRAME_STATUS, .is_denied = is_denied, .value = value});
}

void pc_tcp_queue_data(struct pc_connection *connection, struct pc_registration *registration,
                       void *data, size_t length)
{
    struct pincache_btl_transfer *transfer =
        connection->state == PC_CONNECTION_CONNECTED
            ? queue_frame(connection, &(struct pc_frame){.type = PC_FRAME_DATA, .length = length})
            : nullptr;

    if (!transfer)
        return;
    *transfer = (struct pincache_btl_transfer){
        .local = data, .registration = &registration->public, .length = length};
    pc_tcp_get_key(registration)->transfer_count++;
}

struct iovec pc_tcp_get_response_header(struct pc_op *op)
{
    return (struct iovec){get_response(op)->header, get_response(op)->header_size};
}

void pc_tcp_release_response(struct pc_op *op)
{
    if (pc_tcp_get_local_registration(op))
        pc_tcp_get_key(pc_tcp_get_local_registration(op))->transfer_count--;
    pc_op_get_transfer(op)->public.registration = nullptr;
    free(get_response(op)->data_copy);
}

void pc_tcp_detach_responses(struct pc_connection *connection, struct pc_registration *registration)
{
    struct pc_op *op;

    STAILQ_FOREACH (op, &connection->flow.queues[PC_CLASS_RMA], queue_entry) {
        struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;

        if (op->kind != PC_OP_INTERNAL || pc_tcp_get_local_registration(op) != registration)
            continue;
        pc_tcp_release_response(op);
        if (transfer->length == 0)
            continue;
        if (!pc_registration_is_accessible(registration, (uintptr_t)transfer->local,
                                           transfer->length, false)) {
            pc_connection_fail(connection, -EFAULT,
                               "its get of %zu bytes at %p includes a page that is not readable",
                               transfer->length, transfer->local);
            continue;
        }
        get_response(op)->data_copy = malloc(transfer->length);
        if (get_response(op)->data_copy)
            transfer->local =
                memcpy(get_response(op)->data_copy, transfer->local, transfer->length);
        else
            pc_connection_fail(
                connection, -ENOMEM,
                "cannot allocate %zu bytes to finish the peer's get from memory that "
                "is being deregistered",
                transfer->length);
    }
}
