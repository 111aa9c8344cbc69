/*
 * The receiving side of a connection, which reads frames from the socket and executes them. The
 * socket is read even if the application is slow to take messages, because a put or a response may
 * follow them. The core limits the backlog by withholding credit instead.
 */
#ifndef BTL_TCP_RECEIVE_H
#define BTL_TCP_RECEIVE_H

#include "btl/connection.h"
#include "btl/tcp/keys.h"
#include "btl/tcp/receive_buffer.h"

/* Where the remaining data of a PUT or DATA frame goes, straight from the socket. */
struct pc_tcp_receive_target {
    enum pc_frame_type frame_type;
    bool is_ordered;       /* it is a PUT that gets no response */
    bool is_striped;       /* the data sockets carry its data, until the REMAINDER */
    bool is_discarded;     /* the PUT is denied, or the destination has faulted */
    bool may_use_uring;    /* it is long enough; `registration` must also have a valid handle */
    size_t remaining_size; /* 0 between frames */
    char *destination;     /* nullptr: the data is discarded */
    struct pc_registration *registration; /* contains `destination`; may be nullptr for DATA */
};

struct pc_tcp_receiver {
    /* Set by the owner, which zeroes the other fields. */
    struct pc_connection *connection;
    int fd;
    struct pc_tcp_buffer_pool *buffers;
    struct pc_tcp_key_table *keys;
    struct pc_op_queue *pending_requests; /* the sender's; each response finishes the first */

    bool has_read_bytes;
    size_t last_read_size;
    struct pc_tcp_buffer *buffer; /* between calls, nullptr unless it ends in an incomplete frame */
    size_t frame_offset;          /* of that frame in `buffer` */
    size_t frame_size;            /* of that frame, or 0 if its header is incomplete */
    struct pc_tcp_receive_target target;
    uint64_t striped_frame_count;
};

/*
 * Reads and executes a bounded number of frames. Returns 0, -EAGAIN if the socket had nothing more
 * to read, -ECONNRESET at the end of the stream, or another negative errno of the socket.
 */
[[nodiscard]] int pc_tcp_read_frames(struct pc_tcp_receiver *receiver) PC_REQUIRES(pc_module_lock);

/* If a PUT to `registration` is in progress, discards the rest of its data and denies it. */
void pc_tcp_abort_put(struct pc_tcp_receiver *receiver, const struct pc_registration *registration)
    PC_REQUIRES(pc_module_lock);

/* Drops the references to the buffer and to the registration of an incomplete frame. */
void pc_tcp_destroy_receiver(struct pc_tcp_receiver *receiver) PC_REQUIRES(pc_module_lock);

#endif
