/*
 * Closes sockets in the child of a fork(). A child that kept them and outlived its parent would
 * hold the connections open, and the peers would never detect that the parent has terminated.
 */
#ifndef BTL_TCP_CLOSE_ON_FORK_H
#define BTL_TCP_CLOSE_ON_FORK_H

/* Both functions are thread-safe and take no lock. */
void pc_tcp_set_close_on_fork(int fd);

/* Replaces close() for a descriptor that was passed to pc_tcp_set_close_on_fork(). */
void pc_tcp_close_socket(int fd);

#endif
