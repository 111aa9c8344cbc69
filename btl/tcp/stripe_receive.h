/*
 * The receiving side of a connection's data sockets; see stripe_send.h. A segment is read only
 * while its frame is the receiver's target, so striped data is written in the order of the frames,
 * and a late segment from a failed link is never written.
 */
#ifndef BTL_TCP_STRIPE_RECEIVE_H
#define BTL_TCP_STRIPE_RECEIVE_H

#include "btl/tcp/receive.h"

struct pc_tcp_stripe_receiver {
    /* Set by the owner, which zeroes the other fields. */
    const struct pc_tcp_receiver *frame_receiver;
    int epoll_fd;

    struct pc_tcp_incoming_link *links; /* PC_TCP_MAX_LINKS of them, or nullptr */
};

/*
 * Takes ownership of the authenticated data socket `fd`, which replaces any earlier one with the
 * same `link_index`. Returns false if it has closed `fd` instead.
 */
[[nodiscard]] bool pc_tcp_add_data_socket(struct pc_tcp_stripe_receiver *receiver,
                                          unsigned link_index, int fd) PC_REQUIRES(pc_module_lock);

/* Continues with the segments that have preceded their frame. Call it after reading frames. */
void pc_tcp_resume_links(struct pc_tcp_stripe_receiver *receiver) PC_REQUIRES(pc_module_lock);

void pc_tcp_destroy_stripe_receiver(struct pc_tcp_stripe_receiver *receiver);

#endif
