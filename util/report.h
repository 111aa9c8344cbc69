/*
 * Writes a set of counters as a line of key=value words, or as a line of JSON. Each report starts
 * with the host, the rank and the process ID. All functions allocate and may block.
 */
#ifndef UTIL_REPORT_H
#define UTIL_REPORT_H

#include "util/json.h"
#include "util/record_file.h"

#include <pincache/stats.h>

#include <limits.h>

/* Initializers for a struct pincache_counter that describes a uint64_t `member` of `type`. */
#define PC_COUNTER(type, member, counter_kind, help_text)                                          \
    .name = #member, .help = (help_text), .offset = offsetof(type, member), .kind = (counter_kind)

/* A copy of the environment's values, which a background thread could not read safely. */
struct pc_identity {
    long rank, job_size; /* -1 if unknown */
    char host[HOST_NAME_MAX + 1];
    char job_id[128], job_step[128]; /* empty if unknown */
    char user[64];
};

/* A value that is not a counter. */
struct pc_report_field {
    const char *key;
    const char *text;         /* if nullptr, the line omits the field */
    const char *json_literal; /* a number or null; if nullptr, JSON has `text` as a string */
};

/* The members appear in the output in this order. Each array ends with a key of nullptr. */
struct pc_report {
    const struct pc_identity *identity;
    const char *label; /* key=value words, separated by spaces */
    const struct pc_report_field *fields;
    const struct pincache_counter *(*get_counter)(size_t index); /* nullptr after the last */
    const void *counter_values; /* the struct that the counters' offsets refer to */
    const struct pc_report_field *trailing_fields;
    const char *note, *advice; /* optional */

    /* Writes further JSON members. `is_detail_key` returns whether it may use `key`. */
    void (*write_details)(struct pc_json_writer *json, const void *context);
    bool (*is_detail_key)(const char *key);
    const void *context;
};

void pc_read_identity(struct pc_identity *out);

/* Returns whether `key` is one that this file writes from the identity, the note or the advice. */
bool pc_is_fixed_report_key(const char *key);

/* Warns, in the job's first rank, about each unknown '%' pattern in `path_pattern`. */
void pc_check_path_pattern(const char *path_pattern, const struct pc_identity *identity);

/* Prints "pincache `kind` for rank N: `text`" to standard error. Does nothing for a null `text`. */
void pc_print_remark(const struct pc_identity *identity, const char *kind, const char *text);

/*
 * Writes JSON to the file that `path_pattern` names, unless that is empty: over the record in
 * `slot` if possible, and otherwise at the end. Prints the line to standard error if `should_print`
 * is set or the file cannot be written, and returns whether it has.
 */
bool pc_write_report(const struct pc_report *report, const char *path_pattern,
                     struct pc_record_slot *slot, bool should_print);

/*
 * Writes JSON that a later report overwrites, and that may grow by `spare_size` bytes. It ignores
 * errors. Returns whether it has overwritten the record in `slot`, and so has not grown the file.
 */
bool pc_write_snapshot(const struct pc_report *report, const char *path_pattern,
                       struct pc_record_slot *slot, size_t spare_size);

#endif
