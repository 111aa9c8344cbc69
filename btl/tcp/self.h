/* The connection from a process to itself, which copies memory and has no socket. */
#ifndef BTL_TCP_SELF_H
#define BTL_TCP_SELF_H

#include "btl/connection.h"
#include "btl/tcp/keys.h"
#include "btl/tcp/receive_buffer.h"

/* Executes and completes every queued operation. */
void pc_tcp_post_to_self(struct pc_connection *connection, struct pc_tcp_buffer_pool *buffers,
                         struct pc_tcp_key_table *keys) PC_REQUIRES(pc_module_lock);

#endif
