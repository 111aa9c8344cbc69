/* Operations that the origin applies itself, to a member on its host. They finish in the call. */
#ifndef OPENMPI_OSC_PROTOCOL_DIRECT_H
#define OPENMPI_OSC_PROTOCOL_DIRECT_H

#include "openmpi/osc/protocol/action.h"
#include "openmpi/osc/protocol/state.h"

/* Applies an operation to the next `length` bytes of its target, the member `rank`. */
[[nodiscard]] int pc_osc_apply_directly(struct pc_osc_window *window, int rank,
                                        struct pc_osc_operation *operation, uint64_t length)
    PC_EXCLUDES(pc_osc_engine_lock);

#endif
