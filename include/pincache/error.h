/*
 * Error texts, which describe why a call failed.
 *
 * Each thread has its own error text, so these functions are thread-safe. A text is one line of up
 * to 1023 bytes, in which each control character is replaced by '?'. The functions may allocate
 * memory, so a signal handler or a memory hook must not call them.
 */
#ifndef PINCACHE_ERROR_H
#define PINCACHE_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Returns the error text of the calling thread's most recent failed call.
 *
 * The result is never NULL. The library owns the text, and any later pincache call on this thread
 * may replace it, even a call that succeeds.
 */
const char *pincache_last_error(void);

/*
 * Sets the calling thread's error text, formatted as by printf(), and returns `code`.
 *
 * A registrar's `pin` callback can use it to explain a failure. It preserves errno.
 */
int pincache_fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

/*
 * Prints one line to standard error, with the prefix "pincache warning: ".
 *
 * The line is formatted as by printf(). The call preserves errno and never raises SIGPIPE.
 */
void pincache_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#ifdef __cplusplus
}
#endif

#endif
