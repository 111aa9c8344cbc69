#include "btl/tcp/send.h"

#include "btl/module.h"
#include "btl/tcp/request.h"
#include "btl/tcp/response.h"
#include "btl/tcp/socket_io.h"
#include "btl/tcp/uring.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

static constexpr unsigned MAX_SEGMENTS = 256;
static constexpr unsigned MAX_SEGMENTS_PER_FRAME = 3;

/* Copying this many bytes next to the previous segment is faster than one more iovec. */
static constexpr size_t MAX_COPIED_LENGTH = 256;

/* io_uring copies page by page, which is slower than send() beyond the processor's cache size. */
static constexpr size_t MAX_URING_LENGTH = 1 << 20;

/* One call of pc_tcp_write_operations() stops after this many bytes, so that input is read too. */
static constexpr size_t MAX_BYTES_PER_CALL = 4 << 20;

/* The bytes for one system call, and the operations that they belong to. */
struct batch {
    struct batch_totals {
        unsigned segment_count, op_count;
        size_t size;          /* of all segments */
        size_t copied_size;   /* the used part of `copy_buffer` */
        size_t skip_size;     /* bytes still to omit, because an earlier call has written them */
        size_t deferred_size; /* the last operation's data, if it is left for the next batch */
        bool is_striping;     /* that data is on the links, so no batch follows at once */
        const void *handle;   /* if set, the only segment is written through io_uring */
    } totals;
    struct iovec segments[MAX_SEGMENTS];
    struct batch_entry {
        struct pc_op *op;
        size_t unwritten_size;
    } entries[MAX_SEGMENTS];
    char stripe_headers[2 * PC_FRAME_MAX_HEADER_SIZE];
    char copy_buffer[8 << 10];
};

static void append_segment(struct batch *batch, const void *data, size_t length)
{
    struct batch_totals *totals = &batch->totals;
    size_t skipped_size = MIN(totals->skip_size, length);

    totals->skip_size -= skipped_size;
    if (skipped_size == length)
        return;

    struct iovec segment = {(char *)data + skipped_size, length - skipped_size};

    totals->size += segment.iov_len;
    if (totals->segment_count > 0 && segment.iov_len <= MAX_COPIED_LENGTH &&
        totals->copied_size + segment.iov_len <= sizeof(batch->copy_buffer)) {
        struct iovec *previous = &batch->segments[totals->segment_count - 1];

        segment.iov_base =
            memcpy(batch->copy_buffer + totals->copied_size, segment.iov_base, segment.iov_len);
        totals->copied_size += segment.iov_len;
        if ((char *)previous->iov_base + previous->iov_len == segment.iov_base) {
            previous->iov_len += segment.iov_len;
            return;
        }
    }
    batch->segments[totals->segment_count++] = segment;
}

static size_t get_message_length(struct pc_op *op)
{
    return pc_op_get_message(op)->length + pc_op_get_message(op)->payload_length;
}

/* The header goes in the buffer's headroom. Without a payload, the padding goes in its tailroom. */
static void append_message(struct batch *batch, struct pc_op *op)
{
    static_assert(PC_FRAME_MIN_HEADER_SIZE <= PC_HEADROOM && PC_FRAME_ALIGNMENT <= PC_TAILROOM);
    static const char zeros[PC_FRAME_ALIGNMENT];
    const struct pincache_btl_message *message = pc_op_get_message(op);
    size_t length = get_message_length(op), padding = pc_frame_get_padding(length);
    char *header = (char *)message->data - PC_FRAME_MIN_HEADER_SIZE;

    pc_frame_encode(&(struct pc_frame){.type = PC_FRAME_MESSAGE, .tag = op->tag, .length = length},
                    header);
    if (message->payload_length) {
        append_segment(batch, header, PC_FRAME_MIN_HEADER_SIZE + message->length);
        append_segment(batch, message->payload, message->payload_length);
        append_segment(batch, zeros, padding);
    } else {
        memset((char *)message->data + length, 0, padding);
        append_segment(batch, header, PC_FRAME_MIN_HEADER_SIZE + length + padding);
    }
}

/*
 * Appends a request or a response. io_uring writes only one registered buffer per call, so it is
 * used only if no other operation follows, and only after the preceding bytes have been written.
 */
static void append_transfer(struct batch *batch, struct pc_op *op, bool is_last)
{
    static_assert(PC_FRAME_MAX_HEADER_SIZE <= sizeof(op->transport_data));
    const struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;
    const void *handle = nullptr;

    if (op->kind == PC_OP_INTERNAL) {
        struct iovec header = pc_tcp_get_response_header(op);

        append_segment(batch, header.iov_base, header.iov_len);
    } else {
        struct pc_frame request = pc_tcp_make_request(op);

        append_segment(batch, op->transport_data, pc_frame_encode(&request, op->transport_data));
        if (op->kind != PC_OP_PUT)
            return;
    }
    if (is_last && transfer->length >= PC_URING_MIN_LENGTH && transfer->length <= MAX_URING_LENGTH)
        handle = pc_registration_get_valid_handle(pc_tcp_get_local_registration(op));
    if (handle) {
        if (batch->totals.segment_count > 0) {
            batch->totals.deferred_size = transfer->length;
            return;
        }
        batch->totals.handle = handle;
    }
    append_segment(batch, transfer->local, transfer->length);
}

/* Appends the striped operation's header, and its REMAINDER if the links have finished. */
static void append_striped_transfer(struct batch *batch, const struct pc_tcp_sender *sender)
{
    struct pc_op *op = sender->striped_op;
    const struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;
    struct pc_frame frame = op->kind == PC_OP_PUT ? pc_tcp_make_request(op)
                                                  : (struct pc_frame){.type = PC_FRAME_DATA,
                                                                      .length = transfer->length};

    frame.is_striped = true;

    size_t header_size = pc_frame_encode(&frame, batch->stripe_headers);

    if (!sender->stripes.is_finished) {
        append_segment(batch, batch->stripe_headers, header_size);
        batch->totals.deferred_size = transfer->length;
        batch->totals.is_striping = true;
        return;
    }
    frame = (struct pc_frame){.type = PC_FRAME_REMAINDER,
                              .length = transfer->length - sender->stripes.acknowledged_size};
    header_size += pc_frame_encode(&frame, batch->stripe_headers + header_size);
    append_segment(batch, batch->stripe_headers, header_size);
    append_segment(batch, (char *)transfer->local + sender->stripes.acknowledged_size,
                   frame.length);
}

static bool should_stripe(struct pc_tcp_sender *sender, struct pc_op *op)
    PC_REQUIRES(pc_module_lock)
{
    return (op->kind == PC_OP_PUT || op->kind == PC_OP_INTERNAL) &&
           pc_op_get_transfer(op)->public.length >= PC_TCP_MIN_STRIPED_LENGTH &&
           !sender->striped_op && op->posted_bytes == 0 &&
           pc_tcp_prepare_striping(&sender->stripes, sender->fd,
                                   pc_op_get_transfer(op)->public.length);
}

/* Returns false if there is nothing to write. */
static bool fill_batch(struct batch *batch, struct pc_tcp_sender *sender)
    PC_REQUIRES(pc_module_lock)
{
    const struct pc_flow_control *flow = &sender->connection->flow;
    struct pc_flow_cursor cursor = pc_flow_create_cursor(flow);
    struct batch_totals *totals = &batch->totals;

    *totals = (struct batch_totals){}; /* zeroing the arrays too would cost more than a send() */
    for (struct pc_op *op; totals->segment_count + MAX_SEGMENTS_PER_FRAME <= MAX_SEGMENTS &&
                           totals->op_count < MAX_SEGMENTS && totals->size < MAX_BYTES_PER_CALL &&
                           (op = pc_flow_advance_cursor(&cursor));) {
        size_t previous_size = totals->size;

        assert(op->posted_bytes == 0 || totals->op_count == 0);
        /* Without credit, a partly written message is finished, but no other one may start. */
        if (op->kind == PC_OP_SEND && !pc_flow_has_credit(flow))
            cursor.message = nullptr;
        totals->skip_size = op->posted_bytes;
        if (should_stripe(sender, op))
            sender->striped_op = op;
        if (op->kind == PC_OP_SEND)
            append_message(batch, op);
        else if (op == sender->striped_op)
            append_striped_transfer(batch, sender);
        else
            append_transfer(batch, op, !cursor.message && !cursor.rma);
        batch->entries[totals->op_count++] =
            (struct batch_entry){op, totals->size - previous_size + totals->deferred_size};
        if (op == sender->striped_op)
            break;
    }
    return totals->size > 0;
}

/* Returns the number of bytes written, or a negative errno. */
static ssize_t write_batch(const struct pc_tcp_sender *sender, struct batch *batch)
{
    int flags = MSG_NOSIGNAL | MSG_DONTWAIT |
                (batch->totals.deferred_size && !batch->totals.is_striping ? MSG_MORE : 0);
    struct msghdr message = {.msg_iov = batch->segments, .msg_iovlen = batch->totals.segment_count};
    const struct iovec *first = &batch->segments[0];
    ssize_t ret;

    if (batch->totals.handle) {
        ret = pc_uring_transfer(sender->connection->module->registrar.context, PC_URING_WRITE,
                                sender->fd, batch->totals.handle, first->iov_base, first->iov_len);
        if (ret >= 0 || ret == -EAGAIN)
            return ret;
        /* If io_uring is at fault, send() succeeds. Otherwise it reports the socket's error. */
    }
    ret = pc_tcp_send_segments(sender->fd, &message, flags);
    return ret < 0 ? -errno : ret;
}

/* Dequeues the operations that the first `written_size` bytes of `batch` finish. */
static void commit_batch(struct pc_tcp_sender *sender, const struct batch *batch,
                         size_t written_size) PC_REQUIRES(pc_module_lock)
{
    sender->written_bytes += written_size;
    for (unsigned i = 0; i < batch->totals.op_count; i++) {
        struct pc_op *op = batch->entries[i].op;

        if (written_size < batch->entries[i].unwritten_size) {
            if (op == sender->striped_op && op->posted_bytes == 0 && written_size > 0)
                pc_tcp_start_striping(&sender->stripes, &pc_op_get_transfer(op)->public);
            op->posted_bytes += written_size;
            return;
        }
        if (op == sender->striped_op) {
            sender->striped_op = nullptr;
            sender->stripes.is_finished = false;
        }
        written_size -= batch->entries[i].unwritten_size;
        pc_flow_commit_operation(
            &sender->connection->flow, op,
            op->kind == PC_OP_SEND ? get_message_length(op) + PC_FRAME_MESSAGE_OVERHEAD : 0);
        if (op->kind == PC_OP_INTERNAL)
            pc_tcp_release_response(op);
        if (op->kind == PC_OP_INTERNAL || op->kind == PC_OP_SEND ||
            (op->kind == PC_OP_PUT && op->tag))
            pc_op_complete(op, 0);
        else
            STAILQ_INSERT_TAIL(&sender->pending_requests, op, queue_entry);
    }
}

bool pc_tcp_write_operations(struct pc_tcp_sender *sender)
{
    uint64_t limit = sender->written_bytes + MAX_BYTES_PER_CALL;
    struct batch batch;

    while (!sender->error && sender->written_bytes < limit) {
        if (!fill_batch(&batch, sender))
            return false;

        ssize_t ret = write_batch(sender, &batch);

        if (ret >= 0)
            commit_batch(sender, &batch, ret);
        else if (ret == -EFAULT)
            pc_connection_fail(sender->connection, -EFAULT,
                               "a buffer to send is unmapped or not readable; keep each buffer "
                               "mapped until its operation completes");
        else if (ret != -EAGAIN && ret != -ENOBUFS && ret != -ENOMEM)
            sender->error = (int)ret;
        if (ret < (ssize_t)batch.totals.size)
            break;
    }
    return pc_flow_peek_operation(&sender->connection->flow);
}
