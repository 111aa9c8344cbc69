/*
 * The sending side of a connection, which writes queued operations to the socket. An operation
 * stays in the connection's queue until its last byte is written.
 */
#ifndef BTL_TCP_SEND_H
#define BTL_TCP_SEND_H

#include "btl/tcp/stripe_send.h"

struct pc_tcp_sender {
    struct pc_connection *connection;
    int fd;

    /*
     * The negative errno of a failed write, which stops sending. The connection fails only after
     * the socket's input is read, which may hold the peer's last messages and close notification.
     */
    int error;
    uint64_t written_bytes;
    struct pc_op_queue pending_requests; /* written completely, and waiting for their responses */

    /* Nothing follows the header of this queued operation until `stripes` has finished with it. */
    struct pc_op *striped_op;
    struct pc_tcp_stripe_sender stripes;
};

/*
 * Writes until no operation may be posted, the socket is full, or a few MiB are written. Returns
 * whether it must be called again when the socket has space.
 */
[[nodiscard]] bool pc_tcp_write_operations(struct pc_tcp_sender *sender)
    PC_REQUIRES(pc_module_lock);

#endif
