/* Background threads, as the pincache libraries start them. */
#ifndef PINCACHE_THREAD_H
#define PINCACHE_THREAD_H

#include <pthread.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Starts a joinable thread that has all signals blocked, and stores its identifier in `*out`.
 * Returns 0 or a negative errno. `name` has at most 15 characters.
 *
 * The thread calls `init_thread`, unless that is NULL, before this call returns. It then calls
 * `run_thread(argument)`. It does not keep the process alive: when all other threads have ended, as
 * after pthread_exit() in main(), the process exits.
 */
int pincache_start_thread(const char *name, void (*init_thread)(void), void (*run_thread)(void *),
                          void *argument, pthread_t *out);

#ifdef __cplusplus
}
#endif

#endif
