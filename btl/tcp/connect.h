/*
 * The initiator's side of connection setup. It is not known which of the peer's addresses is
 * reachable, and an unreachable one often causes no error. So the addresses are tried one after
 * another while the earlier attempts continue, as in RFC 8305. The peer accepts only one of them.
 * Progress thread only.
 */
#ifndef BTL_TCP_CONNECT_H
#define BTL_TCP_CONNECT_H

#include "btl/tcp/connection.h"
#include "btl/tcp/interfaces.h"

/* Connects to the addresses in the peer's port `record`. See pc_connection_ops.start_connect. */
void pc_tcp_start_connect(struct pc_tcp_connection *tcp, const struct pc_tcp_network *network,
                          struct pc_bytes record) PC_REQUIRES(pc_module_lock);

/* Closes the socket of each attempt, and frees `tcp->connector`, which may be nullptr. */
void pc_tcp_cancel_connect(struct pc_tcp_connection *tcp) PC_REQUIRES(pc_module_lock);

/* A member of struct pc_connection_ops. */
bool pc_tcp_is_peer_host_responsive(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

#endif
