/* Suppresses SIGPIPE around a write that cannot take MSG_NOSIGNAL, and likewise SIGXFSZ. */
#ifndef UTIL_SIGPIPE_H
#define UTIL_SIGPIPE_H

#include <signal.h>

struct pc_sigpipe_state {
    sigset_t saved_mask;
    int signal_number;
    bool was_pending; /* that signal is the application's, and must stay pending */
};

/* `signal_number` is one that a failed write raises: SIGPIPE or SIGXFSZ. */
void pc_block_write_signal(int signal_number, struct pc_sigpipe_state *state);

/* Restores the signal mask. If `was_raised`, it first discards the signal that the write raised. */
void pc_restore_write_signal(const struct pc_sigpipe_state *state, bool was_raised);

static inline void pc_block_sigpipe(struct pc_sigpipe_state *state)
{
    pc_block_write_signal(SIGPIPE, state);
}

static inline void pc_restore_sigpipe(const struct pc_sigpipe_state *state, bool has_epipe)
{
    pc_restore_write_signal(state, has_epipe);
}

#endif
