/* Allocating and sending the protocol's messages. These calls never wait. */
#ifndef OPENMPI_OSC_PROTOCOL_MESSAGE_H
#define OPENMPI_OSC_PROTOCOL_MESSAGE_H

#include "openmpi/osc/protocol/state.h"
#include "openmpi/osc/protocol/wire.h"

/* Returns a header for a message from this member to the member `rank`. */
struct pc_osc_header pc_osc_make_header(const struct pc_osc_window *window, int rank,
                                        enum pc_osc_message_kind kind);

/* Sends a message from pincache_btl_alloc(), and frees it once it is sent or has failed. */
[[nodiscard]] int pc_osc_send_message(struct pc_osc_engine *engine,
                                      struct pincache_btl_endpoint *endpoint,
                                      struct pincache_btl_message *message);

/* Sends a message that has only a header. */
[[nodiscard]] int pc_osc_send_header(struct pc_osc_engine *engine,
                                     struct pincache_btl_endpoint *endpoint,
                                     const struct pc_osc_header *header);

#endif
