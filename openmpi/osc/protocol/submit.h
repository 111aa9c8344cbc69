/* Turning an operation into the records of batches. */
#ifndef OPENMPI_OSC_PROTOCOL_SUBMIT_H
#define OPENMPI_OSC_PROTOCOL_SUBMIT_H

#include "openmpi/osc/protocol/channel.h"

/*
 * Submits an operation on the next `length` bytes of its target. It waits, and so releases the
 * lock, while too much is in flight. `request`, if there is one, gets a reference for each part
 * that still uses the origin's buffers after the call.
 */
[[nodiscard]] int pc_osc_submit_operation(struct pc_osc_channel *channel,
                                          struct pc_osc_operation *operation, uint64_t length,
                                          struct pc_osc_request *request) PC_OSC_LOCKED;

/* Makes `request` wait for the reply to everything that has been submitted. */
void pc_osc_attach_request(struct pc_osc_channel *channel,
                           struct pc_osc_request *request) PC_OSC_LOCKED;

/*
 * Adds a put or an accumulate of one contiguous block to the open batch, if that has space for it
 * in its current allocation. Otherwise it returns false, and pc_osc_submit_operation() must add it.
 */
[[nodiscard]] bool pc_osc_try_append_block(struct pc_osc_channel *channel,
                                           struct pc_osc_action action, uint64_t address,
                                           const void *operand, size_t length) PC_OSC_LOCKED;

#endif
