/* Keeps pthread_cancel() from ending a thread while it holds a lock or other resources. */
#ifndef UTIL_CANCELLATION_H
#define UTIL_CANCELLATION_H

#include <pthread.h>

/* Returns the previous state. */
static inline int pc_disable_cancellation(void)
{
    int saved_state;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_state);
    return saved_state;
}

static inline void pc_restore_cancellation(const int *saved_state)
{
    pthread_setcancelstate(*saved_state, nullptr);
}

/*
 * Disables cancellation until the end of the enclosing block. A request that arrives meanwhile
 * takes effect at the thread's next cancellation point after the block.
 */
#define PC_DISABLE_CANCELLATION()                                                                  \
    [[maybe_unused, gnu::cleanup(pc_restore_cancellation)]] const int saved_cancellation_state =   \
        pc_disable_cancellation()

#endif
