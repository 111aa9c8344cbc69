#include "btl/tcp/receive.h"

#include "btl/access_check.h"
#include "btl/module.h"
#include "btl/tcp/request.h"
#include "btl/tcp/response.h"
#include "btl/tcp/socket.h"
#include "btl/tcp/socket_io.h"
#include "btl/tcp/uring.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/param.h>

/* Bounds one call of pc_tcp_read_frames(), so that other connections are served too. */
static constexpr int MAX_READS_PER_CALL = 8;

/*
 * A read into the receive buffer asks for the rest of the current message and this many more bytes.
 * Many short frames then take one system call, and little of a long transfer is copied twice.
 */
static constexpr size_t BUFFERED_READ_SIZE = 32 << 10;

/* The length of an io_uring read, and its result, must fit in 32 bits. */
static constexpr size_t MAX_DIRECT_READ_SIZE = 1 << 30;

[[maybe_unused]] static bool receiver_is_valid(const struct pc_tcp_receiver *receiver)
{
    const struct pc_tcp_receive_target *target = &receiver->target;
    const struct pc_tcp_buffer *buffer = receiver->buffer;

    if (target->registration && target->frame_type == PC_FRAME_PUT &&
        (pc_tcp_get_key(target->registration)->transfer_count == 0 ||
         !pc_registration_contains(target->registration, (uintptr_t)target->destination,
                                   target->remaining_size)))
        return false;
    if (!buffer)
        return receiver->frame_size == 0;
    return (target->remaining_size == 0 || target->is_striped) &&
           receiver->frame_offset % PC_FRAME_ALIGNMENT == 0 &&
           receiver->frame_offset < buffer->used_size && buffer->used_size <= sizeof(buffer->bytes);
}

/* Discards the rest of the target's data. Its put is denied, or its get fails with -EFAULT. */
static void discard_target(struct pc_tcp_receive_target *target)
{
    if (target->registration && target->frame_type == PC_FRAME_PUT)
        pc_tcp_get_key(target->registration)->transfer_count--;
    target->is_discarded = true;
    target->destination = nullptr;
    target->registration = nullptr;
}

void pc_tcp_abort_put(struct pc_tcp_receiver *receiver, const struct pc_registration *registration)
{
    if (receiver->target.frame_type == PC_FRAME_PUT &&
        receiver->target.registration == registration)
        discard_target(&receiver->target);
}

void pc_tcp_destroy_receiver(struct pc_tcp_receiver *receiver)
{
    discard_target(&receiver->target);
    if (receiver->buffer)
        pc_tcp_release_buffer(receiver->buffers, receiver->buffer);
}

/* Records that `size` more bytes have reached the target, and ends the frame after its last. */
static void advance_target(struct pc_tcp_receiver *receiver, size_t size)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_receive_target *target = &receiver->target;

    if (target->destination)
        target->destination += size;
    target->remaining_size -= size;
    if (target->remaining_size > 0)
        return;
    if (target->frame_type == PC_FRAME_DATA)
        pc_op_complete(pc_op_dequeue(receiver->pending_requests),
                       target->is_discarded ? -EFAULT : 0);
    else if (!target->is_ordered)
        pc_tcp_queue_status(receiver->connection, target->is_discarded, 0);
    else if (target->is_discarded)
        pc_connection_fail(receiver->connection, -EACCES,
                           "it sent an ordered put whose key is deregistered, or does not cover "
                           "the range or the access right, or whose range is not writable");
    discard_target(target);
    *target = (struct pc_tcp_receive_target){};
}

/* Copies the part of the target's data that is already in the receive buffer. */
static void copy_buffered_data(struct pc_tcp_receiver *receiver) PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_receive_target *target = &receiver->target;
    size_t size = MIN(receiver->buffer->used_size - receiver->frame_offset, target->remaining_size);

    if (target->registration &&
        !pc_registration_is_accessible(target->registration, (uintptr_t)target->destination, size,
                                       true))
        discard_target(target);
    if (target->destination)
        memcpy(target->destination, receiver->buffer->bytes + receiver->frame_offset, size);
    receiver->frame_offset += size;
    advance_target(receiver, size);
}

/*
 * Starts to receive the data of `frame` at `destination`, which lies in `registration` unless that
 * is nullptr. A PUT without a registration is denied.
 */
static void start_target(struct pc_tcp_receiver *receiver, const struct pc_frame *frame,
                         void *destination, struct pc_registration *registration)
    PC_REQUIRES(pc_module_lock)
{
    bool is_put = frame->type == PC_FRAME_PUT;

    receiver->target =
        (struct pc_tcp_receive_target){.frame_type = frame->type,
                                       .is_ordered = frame->is_ordered,
                                       .is_striped = frame->is_striped,
                                       .is_discarded = is_put && !registration,
                                       .may_use_uring = frame->length >= PC_URING_MIN_LENGTH,
                                       .remaining_size = frame->length,
                                       .destination = destination,
                                       .registration = registration};
    if (is_put && registration)
        pc_tcp_get_key(registration)->transfer_count++;
    if (frame->is_striped)
        receiver->striped_frame_count++;
    else
        copy_buffered_data(receiver);
}

/* Executes the frame that follows a striped one, which must be its REMAINDER. */
static void execute_remainder(struct pc_tcp_receiver *receiver, const struct pc_frame *frame)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_receive_target *target = &receiver->target;

    if (!target->is_striped || frame->type != PC_FRAME_REMAINDER ||
        frame->length > target->remaining_size) {
        pc_connection_fail(receiver->connection, -EPROTO,
                           "protocol error: the peer's frame (type %d, length %" PRIu64
                           ") is not the remainder of a striped frame",
                           frame->type, frame->length);
        return;
    }
    if (target->destination)
        target->destination += target->remaining_size - frame->length;
    target->remaining_size = frame->length;
    target->is_striped = false;
    copy_buffered_data(receiver);
}

static void execute_request(struct pc_tcp_receiver *receiver, const struct pc_frame *request)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_registration *registration = pc_tcp_authorize_request(receiver->keys, request);
    void *address = registration ? (void *)(uintptr_t)request->address : nullptr;

    if (request->type == PC_FRAME_PUT)
        start_target(receiver, request, address, registration);
    else if (!registration)
        pc_tcp_queue_status(receiver->connection, true, 0);
    else if (request->type == PC_FRAME_GET)
        pc_tcp_queue_data(receiver->connection, registration, address, request->length);
    else
        pc_tcp_queue_status(receiver->connection, false, pc_tcp_execute_atomic(request));
}

static void execute_response(struct pc_tcp_receiver *receiver, const struct pc_frame *response)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_op *op = STAILQ_FIRST(receiver->pending_requests);

    if (op && response->type == PC_FRAME_STATUS && (op->kind != PC_OP_GET || response->is_denied))
        pc_tcp_complete_request(pc_op_dequeue(receiver->pending_requests), response->is_denied,
                                response->value);
    else if (op && response->type == PC_FRAME_DATA && op->kind == PC_OP_GET &&
             response->length == pc_op_get_transfer(op)->public.length)
        start_target(receiver, response, pc_op_get_transfer(op)->public.local,
                     pc_tcp_get_local_registration(op));
    else
        pc_connection_fail(receiver->connection, -EPROTO,
                           "protocol error: the peer's response (frame type %d, length %" PRIu64
                           ") matches no pending request",
                           response->type, response->length);
}

/* Executes the frame at `frame_offset` and advances past it. Returns false if it cannot. */
static bool execute_frame(struct pc_tcp_receiver *receiver) PC_REQUIRES(pc_module_lock)
{
    struct pc_connection *connection = receiver->connection;
    struct pc_tcp_buffer *buffer = receiver->buffer;
    char *bytes = buffer->bytes + receiver->frame_offset;
    size_t available_size = buffer->used_size - receiver->frame_offset;
    struct pc_frame frame;
    ssize_t header_size = pc_frame_decode(bytes, available_size, &frame);

    if (header_size < 0)
        pc_connection_fail(connection, -EPROTO,
                           "protocol error: the peer sent an invalid frame header (type %d, second "
                           "byte %d, length %" PRIu64 ")",
                           frame.type, frame.tag, frame.length);
    if (header_size <= 0)
        return false;

    /* A message is delivered in place, so it waits in the buffer until all of it has arrived. */
    receiver->frame_size =
        header_size +
        (frame.type == PC_FRAME_MESSAGE ? frame.length + pc_frame_get_padding(frame.length) : 0);
    if (available_size < receiver->frame_size)
        return false;
    receiver->frame_offset += receiver->frame_size;
    receiver->frame_size = 0;

    if (receiver->target.is_striped || frame.type == PC_FRAME_REMAINDER) {
        execute_remainder(receiver, &frame);
    } else if (frame.type == PC_FRAME_MESSAGE) {
        buffer->reference_count++;
        pc_connection_deliver_message(connection, frame.tag, bytes + header_size, frame.length,
                                      buffer);
        pc_connection_return_credits(connection, frame.length + PC_FRAME_MESSAGE_OVERHEAD, 0);
    } else if (frame.type == PC_FRAME_CONTROL && frame.state == PC_FRAME_CLOSING) {
        pc_connection_receive_close(connection, !STAILQ_EMPTY(receiver->pending_requests));
    } else if (frame.type == PC_FRAME_CONTROL) {
        pc_connection_receive_credit(connection, frame.credit_limit);
        pc_connection_receive_pause(connection, frame.state == PC_FRAME_PAUSED);
    } else if (frame.type == PC_FRAME_STATUS || frame.type == PC_FRAME_DATA) {
        execute_response(receiver, &frame);
    } else {
        execute_request(receiver, &frame);
    }
    return true;
}

/* Gives the receiver a buffer in which its next frame fits. Returns false if out of memory. */
[[nodiscard]] static bool prepare_buffer(struct pc_tcp_receiver *receiver)
{
    struct pc_tcp_buffer *old_buffer = receiver->buffer;

    if (old_buffer && receiver->frame_offset < PC_TCP_FRAME_START_LIMIT)
        return true;

    struct pc_tcp_buffer *buffer = pc_tcp_borrow_buffer(receiver->buffers);

    if (!buffer)
        return false;

    size_t offset = buffer->used_size;

    if (old_buffer) {
        size_t size = old_buffer->used_size - receiver->frame_offset;

        memcpy(buffer->bytes + offset, old_buffer->bytes + receiver->frame_offset, size);
        buffer->used_size += size;
        pc_tcp_release_buffer(receiver->buffers, old_buffer);
    }
    receiver->buffer = buffer;
    receiver->frame_offset = offset;
    return true;
}

/* Converts the result of a read into a positive byte count or a negative errno. */
static ssize_t convert_read_result(ssize_t result)
{
    return result > 0 ? result : result == 0 ? -ECONNRESET : -errno;
}

/* Returns a byte count or a negative errno. `*has_more` tells whether the read was not short. */
static ssize_t read_into_buffer(struct pc_tcp_receiver *receiver, bool *has_more)
    PC_REQUIRES(pc_module_lock)
{
    if (!prepare_buffer(receiver))
        return -ENOMEM;

    /* Beyond the limit, at most one more header is read, so prepare_buffer() copies little. */
    struct pc_tcp_buffer *buffer = receiver->buffer;
    size_t frame_end = receiver->frame_offset + receiver->frame_size;
    size_t size = MAX(MIN(frame_end + BUFFERED_READ_SIZE, PC_TCP_FRAME_START_LIMIT),
                      frame_end + PC_FRAME_MAX_HEADER_SIZE) -
                  buffer->used_size;

    assert(size > 0 && size <= sizeof(buffer->bytes) - buffer->used_size);

    ssize_t ret = convert_read_result(
        pc_tcp_receive_bytes(receiver->fd, buffer->bytes + buffer->used_size, size));

    buffer->used_size += MAX(ret, 0);
    *has_more = ret == (ssize_t)size;
    while (receiver->frame_offset < buffer->used_size &&
           pc_connection_is_open(receiver->connection) && execute_frame(receiver))
        ;
    if (receiver->frame_offset == buffer->used_size) {
        pc_tcp_return_buffer(receiver->buffers, buffer);
        receiver->buffer = nullptr;
    }
    return ret;
}

/* Returns a byte count or a negative errno. */
static ssize_t read_into_target(struct pc_tcp_receiver *receiver) PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_receive_target *target = &receiver->target;
    size_t size = MIN(target->remaining_size, MAX_DIRECT_READ_SIZE);
    const void *handle =
        target->may_use_uring ? pc_registration_get_valid_handle(target->registration) : nullptr;
    ssize_t ret =
        handle ? pc_uring_transfer(receiver->connection->module->registrar.context, PC_URING_READ,
                                   receiver->fd, handle, target->destination, size)
               : 0;

    /* If io_uring has failed, recv() either succeeds or reports the socket's error. */
    if (ret <= 0 && ret != -EAGAIN)
        ret = convert_read_result(
            target->destination ? pc_tcp_receive_bytes(receiver->fd, target->destination, size)
                                : pc_tcp_discard_input(receiver->fd, size));
    if (ret == -EFAULT) { /* the bytes are still in the socket */
        discard_target(target);
        return 0;
    }
    if (ret > 0)
        advance_target(receiver, ret);
    return ret;
}

/*
 * A short read has emptied the socket, so no call is spent to get EAGAIN. A read into a target ends
 * the call too, so that the response to a finished put is sent at once.
 */
int pc_tcp_read_frames(struct pc_tcp_receiver *receiver)
{
    bool has_more = true;

    for (int i = 0;
         i < MAX_READS_PER_CALL && has_more && pc_connection_is_open(receiver->connection); i++) {
        has_more = false;

        ssize_t ret = receiver->target.remaining_size > 0 && !receiver->target.is_striped
                          ? read_into_target(receiver)
                          : read_into_buffer(receiver, &has_more);

        assert(!pc_connection_is_open(receiver->connection) || receiver_is_valid(receiver));
        if (ret < 0)
            return (int)ret;
        receiver->has_read_bytes = true;
        receiver->last_read_size = (size_t)ret;
    }
    return 0;
}
