/*
 * A streaming JSON writer that does not depend on the locale.
 *
 * `key` is the member's name inside an object, and nullptr for an array element or the top-level
 * value. The caller detects write errors with ferror().
 */
#ifndef UTIL_JSON_H
#define UTIL_JSON_H

#include <stdio.h>

/* Set `stream` and optionally `max_indent_depth`, and leave the other members zero. */
struct pc_json_writer {
    FILE *stream;
    int max_indent_depth; /* values up to this depth start a new line; 0 writes one compact line */
    int depth;            /* the number of open objects and arrays */
    bool needs_comma;     /* the innermost open object or array already has a value */
};

/* Opens an object if `bracket` is '{', or an array if it is '['. */
void pc_json_open_container(struct pc_json_writer *writer, const char *key, char bracket);

/* Closes the innermost container with '}' or ']'. A newline follows the top-level one. */
void pc_json_close_container(struct pc_json_writer *writer, char bracket);

/*
 * Writes a string, or nothing if `value` is nullptr. Control characters are escaped, and each byte
 * that is not valid UTF-8 becomes '?'.
 */
void pc_json_write_string(struct pc_json_writer *writer, const char *key, const char *value);

/* Writes a number, true, false or null, formatted as by printf(). %f follows the locale. */
[[gnu::format(printf, 3, 4)]] void pc_json_write_literal(struct pc_json_writer *writer,
                                                         const char *key, const char *format, ...);

#endif
