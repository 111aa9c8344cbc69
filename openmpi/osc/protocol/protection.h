/*
 * Checking that this process may read or write its own window memory, so that an operation on
 * read-only or unmapped memory is an error instead of a signal.
 *
 * A probe of one page is a system call, and a scan of /proc/self/maps costs as much as thousands.
 * Accesses are therefore probed until they have cost one scan. If that scan finds every attachment
 * accessible, nothing is checked until the next attach.
 */
#ifndef OPENMPI_OSC_PROTOCOL_PROTECTION_H
#define OPENMPI_OSC_PROTOCOL_PROTECTION_H

#include "openmpi/osc/protocol/action.h"
#include "openmpi/osc/protocol/state.h"

/* Returns whether `action` is known to fault in none of the window's attachments. */
static inline bool pc_osc_is_access_verified(const struct pc_osc_window *window,
                                             struct pc_osc_action action) PC_OSC_LOCKED
{
    return action.reduction == PC_OSC_NO_OP ? window->protection.is_readable
                                            : window->protection.is_writable;
}

/* The part of pc_osc_is_accessible() for an action that is not verified. */
bool pc_osc_probe_run(struct pc_osc_window *window, struct pc_osc_action action,
                      const struct pc_osc_run *run) PC_OSC_LOCKED;

/* Returns whether `run` is attached to this member's window, and its pages permit `action`. */
static inline bool pc_osc_is_accessible(struct pc_osc_window *window, struct pc_osc_action action,
                                        struct pc_osc_run run) PC_OSC_LOCKED
{
    return pc_osc_is_attached(&window->control->attachments, run) &&
           (pc_osc_is_access_verified(window, action) || pc_osc_probe_run(window, action, &run));
}

#endif
