/* Acquiring the lock of a passive-target epoch, which is deferred until it is needed. */
#ifndef OPENMPI_OSC_PROTOCOL_EPOCH_LOCK_H
#define OPENMPI_OSC_PROTOCOL_EPOCH_LOCK_H

#include "openmpi/osc/protocol/state.h"

/* Waits until the lock on the member `rank` is held, if it is deferred or has been requested. */
[[nodiscard]] int pc_osc_acquire_epoch_lock(struct pc_osc_window *window, int rank) PC_OSC_LOCKED;

/*
 * Precedes each lock on `window`. A thread avoids deadlock by the order of its locks, over all
 * windows, so this waits until the calling thread's last one is held. It does not wait for the lock
 * of another thread, and does not return the error of another window.
 */
[[nodiscard]] int pc_osc_acquire_previous_lock(struct pc_osc_window *window) PC_OSC_LOCKED;

/* Records the lock on the member `rank` as the calling thread's last one. */
[[nodiscard]] int pc_osc_add_last_lock(struct pc_osc_window *window, int rank) PC_OSC_LOCKED;

/* Removes the record of the lock on the member `rank`, which may be PC_OSC_ALL_RANKS. */
void pc_osc_remove_last_locks(struct pc_osc_window *window, int rank) PC_OSC_LOCKED;

#endif
