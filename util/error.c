#include "util/error.h"

#include "util/output.h"
#include "util/process.h"

#include <pincache/error.h>

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static constexpr size_t ERROR_TEXT_SIZE = 1024;

/*
 * Each thread's error text is allocated on demand. A thread_local array would use the static TLS
 * area, which has little space for a library that is loaded with dlopen().
 */
static pthread_key_t text_key;
static pthread_once_t text_once = PTHREAD_ONCE_INIT;
static int key_error;

/* The text of this thread's latest failure if that is not in its buffer, and otherwise nullptr. */
PC_THREAD_LOCAL static const char *constant_text;

PC_THREAD_LOCAL unsigned pc_failure_count;

static void create_text_key(void)
{
    key_error = pthread_key_create(&text_key, free);
}

/* Returns nullptr if the buffer cannot be allocated. */
static char *get_thread_buffer(void)
{
    pthread_once(&text_once, create_text_key);
    if (key_error)
        return nullptr;

    char *text = pthread_getspecific(text_key);

    if (!text && (text = calloc(1, ERROR_TEXT_SIZE)) && pthread_setspecific(text_key, text)) {
        free(text);
        return nullptr;
    }
    return text;
}

/*
 * Replaces control characters with '?', so that user input in a message can neither add a line nor
 * send an escape sequence to a terminal.
 */
[[gnu::format(printf, 2, 0)]] static void format_line(char *line, const char *format,
                                                      va_list arguments)
{
    vsnprintf(line, ERROR_TEXT_SIZE, format, arguments);
    for (; *line; line++)
        if ((unsigned char)*line < ' ' || *line == 0x7f)
            *line = '?';
}

const char *pincache_last_error(void)
{
    if (constant_text)
        return constant_text;

    const char *text = get_thread_buffer();

    return text ? text : "out of memory";
}

int pincache_fail(int code, const char *format, ...)
{
    char line[ERROR_TEXT_SIZE]; /* an argument may point to the text that this call replaces */
    int saved_errno = errno;
    va_list arguments;

    pc_failure_count++;
    /*
     * This is pc_monitor_enter() in a signal handler, and `format` is a literal with no conversion.
     * The interrupted code may be a memory hook inside malloc(), so nothing may be allocated.
     */
    if (code == -EDEADLK && pc_process && pc_lock_is_owner(PC_PROCESS_LOCK)) {
        constant_text = format;
        return code;
    }
    va_start(arguments, format);
    format_line(line, format, arguments);
    va_end(arguments);

    char *text = get_thread_buffer();

    if (text)
        memcpy(text, line, strlen(line) + 1);
    constant_text = nullptr;
    errno = saved_errno;
    return code;
}

void pincache_warn(const char *format, ...)
{
    char line[ERROR_TEXT_SIZE + 32] = "pincache warning: ";
    int saved_errno = errno;
    va_list arguments;

    va_start(arguments, format);
    format_line(line + strlen(line), format, arguments);
    va_end(arguments);
    line[strlen(line)] = '\n';
    pc_write_text(STDERR_FILENO, line);
    errno = saved_errno;
}
