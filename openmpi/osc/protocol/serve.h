/* The target's side: applying a batch. It runs in the BTL's handler, and never waits for a peer. */
#ifndef OPENMPI_OSC_PROTOCOL_SERVE_H
#define OPENMPI_OSC_PROTOCOL_SERVE_H

#include "openmpi/osc/protocol/state.h"
#include "openmpi/osc/protocol/wire.h"

/*
 * Applies the `length` bytes of `records`, and sends the response. An access outside the window is
 * skipped, fetches zeros, and is reported to the origin. A result below 0 means that the batch is
 * malformed or the response could not be sent.
 */
[[nodiscard]] int pc_osc_serve_batch(struct pc_osc_window *window,
                                     struct pincache_btl_endpoint *origin,
                                     const struct pc_osc_header *header, const char *records,
                                     size_t length) PC_OSC_LOCKED;

#endif
