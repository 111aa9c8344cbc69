/* The engine's table of windows, and waiting for peers. */
#ifndef OPENMPI_OSC_PROTOCOL_ENGINE_H
#define OPENMPI_OSC_PROTOCOL_ENGINE_H

#include "openmpi/osc/protocol/state.h"

/* Gives a window its ID, under which it receives messages until it is removed. */
[[nodiscard]] int pc_osc_add_window(struct pc_osc_window *window) PC_OSC_LOCKED;
void pc_osc_remove_window(struct pc_osc_window *window) PC_OSC_LOCKED;

/* Returns 0, or the error with which the window has failed. */
[[nodiscard]] int pc_osc_check_window(const struct pc_osc_window *window) PC_OSC_LOCKED;

/*
 * One step of a loop that waits for a condition. As pthread_cond_wait() does, it releases the lock
 * and takes it again. `*poll_count` starts at 0. Returns pc_osc_check_window().
 */
[[nodiscard]] int pc_osc_poll_window(struct pc_osc_window *window,
                                     unsigned *poll_count) PC_OSC_LOCKED;

/*
 * Polls in one of several calls. A program may repeat a call that never waits until a peer has
 * changed its window, and that peer's message should not have to wait for the progress thread.
 */
void pc_osc_poll_occasionally(struct pc_osc_engine *engine) PC_EXCLUDES(pc_osc_engine_lock);

/* Creates the channel to `rank` unless it exists. It may release the lock meanwhile. */
[[nodiscard]] int pc_osc_connect_peer(struct pc_osc_window *window, int rank) PC_OSC_LOCKED;

#endif
