/* Cleans up if a callback does not return, because it throws or its thread is cancelled. */
#ifndef UTIL_UNWIND_H
#define UTIL_UNWIND_H

/*
 * Returns body(argument). If the stack is unwound through this call instead, by a C++ exception,
 * pthread_cancel() or pthread_exit(), it calls on_unwind(argument) and lets the unwinding continue.
 */
[[nodiscard]] int pc_call_with_cleanup(int (*body)(void *), void (*on_unwind)(void *),
                                       void *argument);

#endif
