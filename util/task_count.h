/* Counts the process's threads through /proc. */
#ifndef UTIL_TASK_COUNT_H
#define UTIL_TASK_COUNT_H

/*
 * Returns true only if, at some time during the call, at most `max_count` threads were alive. An
 * exited main thread and io_uring's kernel threads are not counted. Returns false without /proc,
 * and while the main thread is alive.
 */
bool pc_has_at_most_threads(unsigned long max_count);

#endif
