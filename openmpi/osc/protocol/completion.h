/* Waiting until operations are complete. Operations that need no message always are. */
#ifndef OPENMPI_OSC_PROTOCOL_COMPLETION_H
#define OPENMPI_OSC_PROTOCOL_COMPLETION_H

#include "openmpi/osc/protocol/channel.h"

enum pc_osc_completion : uint8_t {
    PC_OSC_AT_ORIGIN, /* the origin's buffers are free again */
    PC_OSC_AT_TARGET, /* the target has applied the operations, too */
};

/*
 * Sends the open batch with `flags`, and asks for a reply if `completion` needs one. Flags that end
 * an epoch first wait for the zero-copy transfers, which the target finishes out of order.
 */
[[nodiscard]] int pc_osc_request_completion(struct pc_osc_channel *channel,
                                            enum pc_osc_completion completion,
                                            uint8_t flags) PC_OSC_LOCKED;

/* Waits for what that call requested. Returns any error that the target has reported, once. */
[[nodiscard]] int pc_osc_wait_for_completion(struct pc_osc_channel *channel,
                                             enum pc_osc_completion completion) PC_OSC_LOCKED;

/* Does both for the member `rank`, or for all members concurrently if it is PC_OSC_ALL_RANKS. */
[[nodiscard]] int pc_osc_complete_operations(struct pc_osc_window *window, int rank,
                                             enum pc_osc_completion completion) PC_OSC_LOCKED;

#endif
