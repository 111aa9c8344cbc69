/* Private futexes. These calls are raw system calls, so hooks and signal handlers may use them. */
#ifndef UTIL_FUTEX_H
#define UTIL_FUTEX_H

#include <stdint.h>

/*
 * Sleeps while `*word == value`, for at most `timeout_ns` (below one second; 0 means no timeout).
 * Returns false if the timeout expired or a signal arrived. It can return early, so it guarantees
 * no minimum delay.
 */
bool pc_futex_wait(const uint32_t *word, uint32_t value, long timeout_ns);

/* Wakes one thread that sleeps on `word`. */
void pc_futex_wake(const uint32_t *word);

/* Pauses a polling loop. `attempt` counts from 0: early attempts yield, and later ones sleep. */
void pc_back_off(unsigned attempt);

#endif
