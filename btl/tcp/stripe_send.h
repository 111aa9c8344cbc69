/*
 * Sends the data of a long PUT or DATA frame over all links to the peer's host. Each link has a
 * data socket, which the sender opens at first use. The data goes in rounds. A round has one
 * segment for each link, in proportion to that link's measured rate, and ends when all are
 * acknowledged.
 *
 * The failure of a link is not an error. Its round is repeated on the other links, or the data that
 * remains goes on the connection's own socket. The link is tried again after a growing delay.
 */
#ifndef BTL_TCP_STRIPE_SEND_H
#define BTL_TCP_STRIPE_SEND_H

#include "btl/connection.h"
#include "btl/tcp/interfaces.h"

/* Below this length, the round trip of an acknowledgement costs more than a second link saves. */
constexpr size_t PC_TCP_MIN_STRIPED_LENGTH = 128 << 10;

struct pc_tcp_stripe_sender {
    /* Set by the owner, which zeroes the other fields. */
    struct pc_connection *connection;
    const struct pc_tcp_network *network;
    int epoll_fd;

    bool has_searched_links;
    bool is_finished; /* the links carry no more of the current frame */
    unsigned link_count;
    struct pc_tcp_outgoing_link *links;
    size_t min_length; /* of a striped frame, for the speed of these links */

    const struct pincache_btl_transfer *transfer; /* the current frame's data, until it finishes */
    uint64_t frame_number;                        /* counts the striped frames, from 1 */
    size_t acknowledged_size;                     /* of the current frame's data, from its start */
    size_t round_size;                            /* 0 between rounds */
    bool has_round_failed;
    uint64_t total_acknowledged_size; /* of all frames */
};

/*
 * Returns whether a frame with `length` bytes of data should be striped, and opens the data sockets
 * that are due. `fd` is the connection's own socket.
 */
bool pc_tcp_prepare_striping(struct pc_tcp_stripe_sender *sender, int fd, size_t length)
    PC_REQUIRES(pc_module_lock);

/*
 * Starts to send the local range of `transfer`, whose address may change meanwhile. When the links
 * are done with it, sets `is_finished` and schedules the connection.
 */
void pc_tcp_start_striping(struct pc_tcp_stripe_sender *sender,
                           const struct pincache_btl_transfer *transfer)
    PC_REQUIRES(pc_module_lock);

/* Closes each data socket on which an awaited reply is overdue. Call it periodically. */
void pc_tcp_close_stalled_links(struct pc_tcp_stripe_sender *sender) PC_REQUIRES(pc_module_lock);

void pc_tcp_destroy_stripe_sender(struct pc_tcp_stripe_sender *sender);

#endif
