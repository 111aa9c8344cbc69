#include "tests/settings/stderr_capture.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void start_stderr_capture(void)
{
    int fd = memfd_create("stderr", 0);

    ck_assert_int_eq(dup2(fd, STDERR_FILENO), STDERR_FILENO);
    close(fd);
    clearenv();
}

const char *get_captured_stderr(void)
{
    static char text[16384];
    ssize_t length = pread(STDERR_FILENO, text, sizeof(text) - 1, 0);

    ck_assert_int_ge(length, 0);
    text[length] = '\0';
    return text;
}

int count_occurrences(const char *text, const char *substring)
{
    int count = 0;

    for (; (text = strstr(text, substring)); text++)
        count++;
    return count;
}
