/* Creates and destroys the transport's part of connections. Progress thread only. */
#ifndef BTL_CONNECT_H
#define BTL_CONNECT_H

#include "btl/connection.h"

/* Starts the watcher that calls pc_connect_run_deferred(). */
void pc_connect_start_watcher(struct pincache_btl_module *module);

/* Does what the state of each deferred connection requires: connects, or destroys. */
void pc_connect_run_deferred(struct pincache_btl_module *module) PC_REQUIRES(pc_module_lock);

/* Decides on an authenticated connect request. The results are pc_handshake_accept_request()'s. */
[[nodiscard]] int pc_connection_accept(struct pc_connection *connection, uint8_t remote_port_index)
    PC_REQUIRES(pc_module_lock);

#endif
