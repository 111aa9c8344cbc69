#include "util/json.h"

#include <assert.h>
#include <stdarg.h>

/* Returns the length of the UTF-8 sequence at `bytes`, or 0 if RFC 3629 does not allow it. */
static int get_utf8_length(const unsigned char *bytes)
{
    int length = *bytes < 0x80 ? 1 : *bytes < 0xc2 ? 0 : *bytes < 0xe0 ? 2 : *bytes < 0xf0 ? 3 : 4;
    /* The second byte's range excludes overlong forms, surrogates and values above U+10FFFF. */
    int second_min = *bytes == 0xe0 ? 0xa0 : *bytes == 0xf0 ? 0x90 : 0x80;
    int second_max = *bytes == 0xed ? 0x9f : *bytes == 0xf4 ? 0x8f : 0xbf;

    for (int i = 1; i < length; i++)
        if (bytes[i] < (i == 1 ? second_min : 0x80) || bytes[i] > (i == 1 ? second_max : 0xbf))
            return 0;
    return *bytes > 0xf4 ? 0 : length;
}

static void write_quoted_text(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (const unsigned char *bytes = (const unsigned char *)text; *bytes;) {
        int length = get_utf8_length(bytes);

        if (!length)
            fputc('?', stream);
        else if (*bytes == '\n')
            fputs("\\n", stream);
        else if (*bytes < ' ' || *bytes == 0x7f || (*bytes == 0xc2 && bytes[1] < 0xa0))
            fprintf(stream, "\\u%04x", bytes[length - 1]);
        else
            fprintf(stream, "%s%.*s", *bytes == '"' || *bytes == '\\' ? "\\" : "", length, bytes);
        bytes += length ? length : 1;
    }
    fputc('"', stream);
}

/* Writes the comma, the indentation and the key that precede a value. */
static void begin_value(struct pc_json_writer *writer, const char *key)
{
    bool starts_line = writer->depth > 0 && writer->depth <= writer->max_indent_depth;

    if (writer->needs_comma)
        fputs(writer->max_indent_depth && !starts_line ? ", " : ",", writer->stream);
    if (starts_line)
        fprintf(writer->stream, "\n%*s", 2 * writer->depth, "");
    if (key) {
        write_quoted_text(writer->stream, key);
        fputs(writer->max_indent_depth ? ": " : ":", writer->stream);
    }
    writer->needs_comma = true;
}

void pc_json_open_container(struct pc_json_writer *writer, const char *key, char bracket)
{
    begin_value(writer, key);
    fputc(bracket, writer->stream);
    writer->depth++;
    writer->needs_comma = false;
}

void pc_json_close_container(struct pc_json_writer *writer, char bracket)
{
    assert(writer->depth > 0);
    if (writer->depth-- <= writer->max_indent_depth && writer->needs_comma)
        fprintf(writer->stream, "\n%*s", 2 * writer->depth, "");
    fprintf(writer->stream, "%c%s", bracket, writer->depth ? "" : "\n");
    writer->needs_comma = writer->depth > 0;
}

void pc_json_write_string(struct pc_json_writer *writer, const char *key, const char *value)
{
    if (!value)
        return;
    begin_value(writer, key);
    write_quoted_text(writer->stream, value);
}

void pc_json_write_literal(struct pc_json_writer *writer, const char *key, const char *format, ...)
{
    va_list arguments;

    begin_value(writer, key);
    va_start(arguments, format);
    vfprintf(writer->stream, format, arguments);
    va_end(arguments);
}
