/* The function through which the library writes all warnings and statistics. */
#ifndef UTIL_OUTPUT_H
#define UTIL_OUTPUT_H

/*
 * Writes `text` in one system call, so that the lines of several ranks do not interleave. It never
 * raises SIGPIPE or SIGXFSZ. Returns 0 or a negative errno, which is -ENOSPC after a partial write.
 */
int pc_write_text(int fd, const char *text);

#endif
