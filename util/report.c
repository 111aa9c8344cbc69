#include "util/report.h"

#include "util/output.h"
#include "util/system_info.h"

#include <pincache/error.h>

#include <errno.h>
#include <inttypes.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static constexpr size_t LABEL_SIZE = 128;

void pc_read_identity(struct pc_identity *out)
{
    const char *job_id = pc_get_job_id(), *job_step = pc_get_job_step(), *user = pc_get_user_name();

    *out = (struct pc_identity){.rank = pc_get_job_rank(), .job_size = pc_get_job_size()};
    gethostname(out->host, sizeof(out->host) - 1);
    snprintf(out->job_id, sizeof(out->job_id), "%s", job_id ? job_id : "");
    snprintf(out->job_step, sizeof(out->job_step), "%s", job_step ? job_step : "");
    if (user)
        snprintf(out->user, sizeof(out->user), "%s", user);
    else
        snprintf(out->user, sizeof(out->user), "%u", getuid());
}

/* Prints `line`, which is terminated, after replacing each control character with '?'. */
static void print_line(char line[PIPE_BUF])
{
    size_t length = strnlen(line, PIPE_BUF - 2);

    for (size_t i = 0; i < length; i++)
        if ((unsigned char)line[i] < ' ' || line[i] == 0x7f)
            line[i] = '?';
    line[length] = '\n';
    line[length + 1] = '\0';
    pc_write_text(STDERR_FILENO, line); /* up to PIPE_BUF bytes are atomic on a pipe */
}

void pc_print_remark(const struct pc_identity *identity, const char *kind, const char *text)
{
    char line[PIPE_BUF];

    if (!text)
        return;
    if (identity->rank >= 0)
        snprintf(line, sizeof(line), "pincache %s for rank %ld: %s", kind, identity->rank, text);
    else
        snprintf(line, sizeof(line), "pincache %s: %s", kind, text);
    print_line(line);
}

static void format_fields(FILE *stream, const struct pc_report_field *fields)
{
    for (; fields->key; fields++)
        if (fields->text)
            fprintf(stream, " %s=%s", fields->key, fields->text);
}

static void print_report(const struct pc_report *report)
{
    char line[PIPE_BUF] = "";
    FILE *stream = fmemopen(line, sizeof(line) - 1, "w");
    const struct pincache_counter *counter;

    if (!stream)
        return;
    fprintf(stream, "pincache: host=%s", report->identity->host);
    if (report->identity->rank >= 0)
        fprintf(stream, " rank=%ld", report->identity->rank);
    fprintf(stream, " pid=%d%s%s", getpid(), *report->label ? " " : "", report->label);
    format_fields(stream, report->fields);
    for (size_t i = 0; (counter = report->get_counter(i)); i++) {
        uint64_t value = pincache_counter_value(counter, report->counter_values);

        if (value || !counter->is_detail)
            fprintf(stream, " %s=%" PRIu64, counter->name, value);
    }
    format_fields(stream, report->trailing_fields);
    fclose(stream);
    print_line(line);
    pc_print_remark(report->identity, "advice", report->advice);
    pc_print_remark(report->identity, "note", report->note);
}

bool pc_is_fixed_report_key(const char *key)
{
    static const char *const keys[] = {"time",     "host", "rank",    "pid",  "job_id", "job_step",
                                       "job_size", "user", "program", "note", "advice"};

    for (size_t i = 0; i < countof(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

static bool has_field(const struct pc_report_field *fields, const char *key)
{
    while (fields->key && strcmp(fields->key, key) != 0)
        fields++;
    return fields->key != nullptr;
}

/* Returns whether the JSON object may have `key` for a value that is not from the label. */
static bool is_reserved_key(const struct pc_report *report, const char *key)
{
    const struct pincache_counter *counter;
    bool is_reserved = pc_is_fixed_report_key(key) || report->is_detail_key(key) ||
                       has_field(report->fields, key) || has_field(report->trailing_fields, key);

    for (size_t i = 0; (counter = report->get_counter(i)); i++)
        is_reserved |= strcmp(key, counter->name) == 0;
    return is_reserved;
}

/* Writes each key=value word. A key that is taken becomes labelN_key, for word number N from 1. */
static void write_label_members(struct pc_json_writer *json, const struct pc_report *report)
{
    const char *keys[LABEL_SIZE];
    char label[LABEL_SIZE], *words = label;

    snprintf(label, sizeof(label), "%s", report->label);
    for (size_t index = 0; words; index++) {
        char *value = strsep(&words, " "), renamed_key[LABEL_SIZE + 32];
        const char *key = keys[index] = strsep(&value, "=");
        /* A key in the renamed form is renamed too, so that it cannot collide with one. */
        bool is_taken = is_reserved_key(report, key) ||
                        (strncmp(key, "label", 5) == 0 && strspn(key + 5, "0123456789") &&
                         key[5 + strspn(key + 5, "0123456789")] == '_');

        for (size_t i = 0; i < index; i++)
            is_taken |= strcmp(key, keys[i]) == 0;
        snprintf(renamed_key, sizeof(renamed_key), "label%zu_%s", index + 1, key);
        pc_json_write_string(json, is_taken ? renamed_key : key, value); /* none without '=' */
    }
}

static void write_field_members(struct pc_json_writer *json, const struct pc_report_field *fields)
{
    for (; fields->key; fields++)
        if (fields->json_literal)
            pc_json_write_literal(json, fields->key, "%s", fields->json_literal);
        else
            pc_json_write_string(json, fields->key, fields->text);
}

static void write_job_members(struct pc_json_writer *json, const struct pc_identity *identity)
{
    pc_json_write_string(json, "job_id", *identity->job_id ? identity->job_id : nullptr);
    pc_json_write_string(json, "job_step", *identity->job_step ? identity->job_step : nullptr);
    if (identity->job_size >= 0)
        pc_json_write_literal(json, "job_size", "%ld", identity->job_size);
    pc_json_write_string(json, "user", identity->user);
    pc_json_write_string(json, "program", program_invocation_short_name);
}

/* Closes `stream`, which is from open_memstream(text). Returns *text, or nullptr after an error. */
static char *close_text_stream(FILE *stream, char **text)
{
    bool has_failed = ferror(stream);

    if (fclose(stream) == 0 && !has_failed)
        return *text;
    free(*text);
    return nullptr;
}

/* Returns a line that the caller frees, or nullptr. */
static char *format_json(const struct pc_report *report)
{
    char *text = nullptr;
    size_t length;
    struct pc_json_writer json = {.stream = open_memstream(&text, &length)};
    const struct pincache_counter *counter;

    if (!json.stream)
        return nullptr;
    pc_json_open_container(&json, nullptr, '{');
    pc_json_write_literal(&json, "time", "%lld", (long long)time(nullptr));
    pc_json_write_string(&json, "host", report->identity->host);
    if (report->identity->rank >= 0)
        pc_json_write_literal(&json, "rank", "%ld", report->identity->rank);
    pc_json_write_literal(&json, "pid", "%d", getpid());
    write_label_members(&json, report);
    write_field_members(&json, report->fields);
    for (size_t i = 0; (counter = report->get_counter(i)); i++)
        pc_json_write_literal(&json, counter->name, "%" PRIu64,
                              pincache_counter_value(counter, report->counter_values));
    write_field_members(&json, report->trailing_fields);
    write_job_members(&json, report->identity);
    pc_json_write_string(&json, "note", report->note);
    pc_json_write_string(&json, "advice", report->advice);
    report->write_details(&json, report->context);
    pc_json_close_container(&json, '}');
    return close_text_stream(json.stream, &text);
}

/* Writes a value from the environment. A '/' in it must not select another directory. */
static void write_path_component(FILE *stream, const char *text)
{
    for (; *text; text++)
        fputc(*text == '/' ? '_' : *text, stream);
}

static bool is_pattern_letter(char letter)
{
    return letter && strchr("%hrpju", letter);
}

static void write_pattern_value(FILE *stream, char letter, const struct pc_identity *identity)
{
    if (letter == 'h')
        write_path_component(stream, identity->host);
    else if (letter == 'r')
        fprintf(stream, "%ld", identity->rank < 0 ? 0 : identity->rank);
    else if (letter == 'p')
        fprintf(stream, "%d", getpid());
    else if (letter == 'j')
        write_path_component(stream, *identity->job_id ? identity->job_id : "0");
    else if (letter == 'u')
        write_path_component(stream, identity->user);
    else
        fputc(letter, stream);
}

void pc_check_path_pattern(const char *path_pattern, const struct pc_identity *identity)
{
    for (const char *rest = path_pattern; identity->rank <= 0 && (rest = strchr(rest, '%'));) {
        if (!is_pattern_letter(rest[1]))
            pincache_warn(
                "PINCACHE_STATS_FILE has the unknown pattern \"%.2s\", which stays in the "
                "file name. Use %%h, %%r, %%p, %%j, %%u or %%%%",
                rest);
        rest += is_pattern_letter(rest[1]) ? 2 : 1;
    }
}

/* Substitutes the patterns. Returns a string that the caller frees, or nullptr. */
static char *expand_path(const char *pattern, const struct pc_identity *identity)
{
    char *path = nullptr;
    size_t length;
    FILE *stream = open_memstream(&path, &length);

    if (!stream)
        return nullptr;
    for (; *pattern; pattern++)
        if (*pattern == '%' && is_pattern_letter(pattern[1]))
            write_pattern_value(stream, *++pattern, identity);
        else
            fputc(*pattern, stream);
    return close_text_stream(stream, &path);
}

/* Warns and returns false if it fails. */
static bool write_final_json(const struct pc_report *report, const char *path_pattern,
                             struct pc_record_slot *slot)
{
    char *path = expand_path(path_pattern, report->identity), *text = format_json(report);
    int ret = path && text ? 0 : -ENOMEM;

    if (ret == 0 && !pc_replace_record(path, text, slot))
        ret = pc_append_record(path, text);
    if (ret < 0)
        pincache_warn("cannot write to PINCACHE_STATS_FILE \"%.500s\": %s. Printing the "
                      "statistics to standard error instead",
                      path ? path : path_pattern, strerror(-ret));
    free(text);
    free(path);
    return ret == 0;
}

bool pc_write_report(const struct pc_report *report, const char *path_pattern,
                     struct pc_record_slot *slot, bool should_print)
{
    if (*path_pattern && !write_final_json(report, path_pattern, slot))
        should_print = true;
    if (should_print)
        print_report(report);
    return should_print;
}

bool pc_write_snapshot(const struct pc_report *report, const char *path_pattern,
                       struct pc_record_slot *slot, size_t spare_size)
{
    char *path = expand_path(path_pattern, report->identity), *text = format_json(report);
    bool is_replaced = path && text && pc_replace_record(path, text, slot);

    if (path && text && !is_replaced)
        (void)pc_reserve_record(path, text, spare_size, slot);
    free(text);
    free(path);
    return is_replaced;
}
