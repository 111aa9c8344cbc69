/*
 * The first bytes in each direction of a connection, which authenticate both sides. The initiator
 * sends the request secret from the target's modex, and the target replies with the reply secret
 * from the same modex. Requests are accepted only on the progress thread.
 */
#ifndef BTL_HANDSHAKE_H
#define BTL_HANDSHAKE_H

#include "btl/connection.h"

constexpr size_t PC_HANDSHAKE_SIZE = 32;

void pc_handshake_create_request(struct pc_connection *connection,
                                 uint8_t request[PC_HANDSHAKE_SIZE]) PC_REQUIRES(pc_module_lock);

/*
 * Verifies `request`, and always fills a `reply` to send back.
 *
 * 0: `*out` is ACCEPTING, its `transport_data` is nullptr, and the transport continues up to
 * pc_connection_establish() or pc_connection_fail(). Any attempt of this process was destroyed.
 * If `is_self` is set, both ends belong to one connection, which is left unchanged.
 * -EALREADY: `*out` is connected, or its own attempt has priority. Reject the request, unless it is
 * a retransmission.
 * -EACCES: the request is not authenticated, or the connection has failed. `*out` is not valid.
 */
[[nodiscard]] int pc_handshake_accept_request(struct pincache_btl_module *module,
                                              const uint8_t request[PC_HANDSHAKE_SIZE],
                                              uint8_t reply[PC_HANDSHAKE_SIZE],
                                              struct pc_connection **out)
    PC_REQUIRES(pc_module_lock);

/* A link request adds one more channel, with the number `link_index`, to an open connection. */
void pc_handshake_create_link_request(struct pc_connection *connection, uint8_t link_index,
                                      uint8_t request[PC_HANDSHAKE_SIZE])
    PC_REQUIRES(pc_module_lock);

/*
 * If `request` is an authenticated link request for an open connection, fills `reply` and `*out`,
 * and returns its `link_index`. Otherwise returns -EACCES.
 */
[[nodiscard]] int pc_handshake_accept_link_request(struct pincache_btl_module *module,
                                                   const uint8_t request[PC_HANDSHAKE_SIZE],
                                                   uint8_t reply[PC_HANDSHAKE_SIZE],
                                                   struct pc_connection **out)
    PC_REQUIRES(pc_module_lock);

/*
 * Returns 0 if the peer accepted, -EALREADY if pc_connection_retry_connect() must follow, or
 * -EACCES if `reply` is a refusal or does not come from the expected peer.
 */
[[nodiscard]] int pc_handshake_check_reply(struct pc_connection *connection,
                                           const uint8_t reply[PC_HANDSHAKE_SIZE])
    PC_REQUIRES(pc_module_lock);

#endif
