/* Captures what the library prints to standard error. */
#ifndef TESTS_SETTINGS_STDERR_CAPTURE_H
#define TESTS_SETTINGS_STDERR_CAPTURE_H

/* A Check fixture: clears the environment, and redirects standard error to a memory file. */
void start_stderr_capture(void);

/* Returns all output since start_stderr_capture(). */
const char *get_captured_stderr(void);

int count_occurrences(const char *text, const char *substring);

#define ASSERT_CONTAINS(text, substring)                                                           \
    ck_assert_msg(strstr(text, substring), "\"%s\" is not in: %s", substring, text)

#endif
