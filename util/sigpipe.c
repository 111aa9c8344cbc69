#include "util/sigpipe.h"

#include <time.h>

static sigset_t make_signal_set(int signal_number)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, signal_number);
    return signals;
}

void pc_block_write_signal(int signal_number, struct pc_sigpipe_state *state)
{
    sigset_t signals = make_signal_set(signal_number);

    pthread_sigmask(SIG_BLOCK, &signals, &state->saved_mask);
    state->signal_number = signal_number;
    /* A signal that was not blocked cannot be pending, which saves a system call. */
    state->was_pending = sigismember(&state->saved_mask, signal_number) &&
                         sigpending(&signals) == 0 && sigismember(&signals, signal_number);
}

void pc_restore_write_signal(const struct pc_sigpipe_state *state, bool was_raised)
{
    sigset_t signals = make_signal_set(state->signal_number);

    if (was_raised && !state->was_pending)
        sigtimedwait(&signals, nullptr, &(struct timespec){});
    pthread_sigmask(SIG_SETMASK, &state->saved_mask, nullptr);
}
