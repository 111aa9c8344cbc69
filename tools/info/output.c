#include "tools/info/output.h"

#include "config.h"
#include "util/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free
#include <obstack.h>

static constexpr int NAME_WIDTH = 32;
static constexpr int STATUS_WIDTH = 8;

static const struct {
    const char *text, *json;
} status_names[] = {
    [STATUS_NONE] = {"", nullptr},          [STATUS_OK] = {"ok", "ok"},
    [STATUS_UNUSED] = {"unused", "unused"}, [STATUS_WARNING] = {"warning", "warning"},
    [STATUS_FAULT] = {"FAULT", "fault"},
};

static struct {
    bool is_json;
    bool is_section_empty;
    int fault_count;
    struct pc_json_writer json;
    struct obstack strings; /* the results of format_text() */
} report;

char *format_text(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    obstack_vprintf(&report.strings, format, arguments);
    va_end(arguments);
    obstack_1grow(&report.strings, '\0');
    return obstack_finish(&report.strings);
}

/*
 * Replaces unprintable characters and invalid UTF-8 with '?', so that user input cannot send escape
 * sequences to a terminal. Prints `newline_replacement` for each newline.
 */
static void print_sanitized_text(const char *text, const char *newline_replacement)
{
    for (size_t length; *text; text += length) {
        wchar_t character;

        length = mbrtowc(&character, text, strlen(text), &(mbstate_t){});
        if (length > MB_CUR_MAX) {
            length = 1;
            putchar('?');
        } else if (iswprint(character)) {
            fwrite(text, 1, length, stdout);
        } else {
            fputs(character == '\n' ? newline_replacement : "?", stdout);
        }
    }
}

void begin_report(bool is_json)
{
    char host[256] = "";

    report.is_json = is_json;
    report.json = (struct pc_json_writer){.stream = stdout, .max_indent_depth = 2};
    obstack_init(&report.strings);
    gethostname(host, sizeof(host) - 1);
    if (is_json) {
        pc_json_open_container(&report.json, nullptr, '{');
        pc_json_write_string(&report.json, "version", PACKAGE_VERSION);
        pc_json_write_string(&report.json, "host", host);
    } else {
        print_sanitized_text(format_text("%s on %s", PACKAGE_STRING, host), "?");
        putchar('\n');
    }
}

static void end_section(void)
{
    if (report.json.depth > 1) /* the top-level object and a section are open */
        pc_json_close_container(&report.json, ']');
    else if (!report.is_json && report.is_section_empty)
        puts("  none");
}

void begin_section(const char *key, const char *title)
{
    end_section();
    report.is_section_empty = true;
    if (report.is_json)
        pc_json_open_container(&report.json, key, '[');
    else
        printf("\n%s\n", title);
}

static void print_json_entry(const struct report_entry *entry)
{
    pc_json_open_container(&report.json, nullptr, '{');
    pc_json_write_string(&report.json, "name", entry->name);
    pc_json_write_string(&report.json, "status", status_names[entry->status].json);
    pc_json_write_string(&report.json, "value", entry->value);
    pc_json_write_string(&report.json, "origin", entry->origin);
    pc_json_write_string(&report.json, "remedy", entry->remedy);
    pc_json_close_container(&report.json, '}');
}

static void print_text_entry(const struct report_entry *entry)
{
    print_sanitized_text(format_text("  %-*s%-*s %s", STATUS_WIDTH,
                                     status_names[entry->status].text, NAME_WIDTH, entry->name,
                                     *entry->value ? entry->value : "not set"),
                         "?");
    if (entry->origin)
        print_sanitized_text(format_text(" (%s)", entry->origin), "?");
    if (entry->remedy)
        print_sanitized_text(format_text("\n%s", entry->remedy),
                             format_text("\n%*s", STATUS_WIDTH + 4, ""));
    putchar('\n');
}

void print_entry(struct report_entry entry)
{
    (report.is_json ? print_json_entry : print_text_entry)(&entry);
    fflush(stdout);
    report.is_section_empty = false;
    report.fault_count += entry.status == STATUS_FAULT;
    obstack_free(&report.strings, nullptr);
    obstack_init(&report.strings);
}

int end_report(void)
{
    end_section();
    if (report.is_json) {
        pc_json_write_literal(&report.json, "faults", "%d", report.fault_count);
        pc_json_close_container(&report.json, '}');
    } else if (report.fault_count) {
        printf("\n%d fault%s found.\n", report.fault_count, report.fault_count > 1 ? "s" : "");
    }
    obstack_free(&report.strings, nullptr);
    return report.fault_count;
}
