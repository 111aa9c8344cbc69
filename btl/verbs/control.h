/*
 * The mechanism behind the core's flow control, keep-alive and closing. All three use one RDMA
 * write of struct pc_verbs_control into the peer's control block, which the peer's adapter
 * acknowledges even if the peer's process does not run.
 */
#ifndef BTL_VERBS_CONTROL_H
#define BTL_VERBS_CONTROL_H

#include "btl/verbs/connection.h"

/* Posts the write, or leaves `has_pending_control` set if the send queue cannot take it yet. */
void pc_verbs_post_control(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

/* Passes the credit limit that the peer last wrote to the core. */
void pc_verbs_read_credits(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

/* If the peer's close notification has arrived, delivers the preceding messages and reports it. */
void pc_verbs_check_peer_close(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

/* Members of struct pc_connection_ops. */
void pc_verbs_send_control(struct pc_connection *base, struct pc_control control)
    PC_REQUIRES(pc_module_lock);
void pc_verbs_probe_peer(struct pc_connection *base) PC_REQUIRES(pc_module_lock);
void pc_verbs_query_status(struct pc_connection *base, struct pc_connection_status *out)
    PC_REQUIRES(pc_module_lock);

#endif
