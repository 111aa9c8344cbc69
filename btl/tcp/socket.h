/* The socket options and queries of the tcp transport. No function here blocks. */
#ifndef BTL_TCP_SOCKET_H
#define BTL_TCP_SOCKET_H

#include "btl/tcp/address.h"

#include <sys/types.h>

/*
 * Starts a non-blocking connect(), from `source` unless that is nullptr. Returns the socket or a
 * negative errno.
 */
[[nodiscard]] int pc_tcp_connect_socket(const struct pc_tcp_address *address,
                                        const struct pc_ip_address *source);

/*
 * Returns whether `fd` is within the lowest quarter of the descriptors that the process may open.
 * A socket that is only an optimization must not take one that a connection may need.
 */
bool pc_tcp_is_spare_descriptor(int fd);

/* Removes `fd` from `epoll_fd` and closes it, which drops its unsent data. */
void pc_tcp_close_data_socket(int epoll_fd, int fd);

/*
 * Listens on `address`. If its `port` is 0, stores an ephemeral port there. For `timeout_ms`, the
 * kernel does not report a connection that has sent nothing. Returns the socket or a negative
 * errno.
 */
[[nodiscard]] int pc_tcp_open_listen_socket(struct pc_tcp_address *address, size_t timeout_ms);

/* Disables Nagle's algorithm, and makes the kernel probe the peer several times in `timeout_ms`. */
void pc_tcp_configure_socket(int fd, size_t timeout_ms);

/* The time since the peer's host last sent a packet, or 0 if the kernel does not wait for one. */
uint32_t pc_tcp_get_unanswered_ms(int fd);

/* The time since the peer's host last sent a packet on `fd`. */
uint32_t pc_tcp_get_silence_ms(int fd);

/* The number of written bytes that closing `fd` now could lose. */
size_t pc_tcp_get_unacknowledged_bytes(int fd);

/* As recv(), but discards the bytes. */
ssize_t pc_tcp_discard_input(int fd, size_t size);

#endif
