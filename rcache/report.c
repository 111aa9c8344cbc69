#include "rcache/report.h"

#include "rcache/advice.h"
#include "util/spelling.h"

#include <pincache/version.h>

#include <inttypes.h>
#include <stdcountof.h>
#include <string.h>
#include <unistd.h>

/* What later records may add to a snapshot: digits, advice and a note; and each miss source. */
static constexpr size_t SNAPSHOT_SPARE_SIZE = 1024;
static constexpr size_t SOURCE_SPARE_SIZE = 512;

/* Indexed by the PINCACHE_MONITOR_ bits. */
static const char *const monitor_names[] = {"none", "hooks", "userfaultfd", "hooks+userfaultfd"};

struct details {
    const struct pc_cache_report *report;
    struct pc_advice advice;
};

static void write_settings(struct pc_json_writer *json, const struct pincache_record *record)
{
    char name[PC_NAME_SIZE], value[PINCACHE_TEXT_MAX];

    pc_json_open_container(json, "settings", '{');
    for (size_t i = 0; i < countof(record->setting_configs); i++) {
        const struct pincache_setting *setting = pincache_setting_at(i);

        if (record->setting_configs[i] &&
            pincache_setting_format(setting, record->setting_configs[i], value, sizeof(value)) == 0)
            pc_json_write_string(json, pc_format_variable_name(setting->name, name), value);
    }
    pc_json_close_container(json, '}');
}

static void write_miss_sources(struct pc_json_writer *json, const struct pc_cache_report *report)
{
    pc_json_open_container(json, "miss_sources", '[');
    for (size_t i = 0; i < report->source_count; i++) {
        const struct pc_miss_source *source = &report->sources[i];

        pc_json_open_container(json, nullptr, '{');
        pc_json_write_string(json, "function", source->caller.function);
        pc_json_write_string(json, "location", source->caller.address);
        pc_json_write_string(json, "call", source->callee);
        pc_json_write_string(json, "reason", source->reason);
        pc_json_write_string(json, "mapping", source->mapping);
        pc_json_write_literal(json, "size", "%" PRIu64, source->max_length);
        pc_json_write_literal(json, "misses", "%" PRIu64, source->miss_count);
        pc_json_write_literal(json, "bytes", "%" PRIu64, source->byte_count);
        pc_json_write_literal(json, "pin_ns", "%" PRIu64,
                              (uint64_t)((double)source->pin_ticks * report->ns_per_tick));
        pc_json_close_container(json, '}');
    }
    pc_json_close_container(json, ']');
}

static void print_miss_sources(const struct pc_cache_report *report)
{
    char text[sizeof(struct pc_miss_source) + 256];

    for (size_t i = 0; i < report->source_count; i++) {
        const struct pc_miss_source *source = &report->sources[i];

        snprintf(text, sizeof(text),
                 "function=%s location=%s call=%s reason=%s size=%" PRIu64 " misses=%" PRIu64
                 " bytes=%" PRIu64 " pin_ns=%" PRIu64 " mapping=%s",
                 source->caller.function, source->caller.address, source->callee, source->reason,
                 source->max_length, source->miss_count, source->byte_count,
                 (uint64_t)((double)source->pin_ticks * report->ns_per_tick), source->mapping);
        pc_print_remark(report->identity, "miss source", text);
    }
}

/* pc_is_cache_report_key() lists the keys that this writes. */
static void write_details(struct pc_json_writer *json, const void *context)
{
    const struct pc_cache_report *report = ((const struct details *)context)->report;
    const struct pc_advice *advice = &((const struct details *)context)->advice;
    char record_id[sizeof(report->identity->host) + 32];

    if (advice->text)
        pc_json_write_literal(json, "advice_saved_ns", "%" PRIu64, advice->saved_ns);
    pc_json_write_string(json, "advice_setting", advice->setting);
    pc_json_write_string(json, "advice_value", advice->value);
    snprintf(record_id, sizeof(record_id), "%s-%d-%" PRIx64, report->identity->host, getpid(),
             report->open_ticks);
    pc_json_write_string(json, "record_id", record_id);
    pc_json_write_literal(json, "snapshot", "%s", report->is_snapshot ? "true" : "false");
    pc_json_write_literal(json, "version", "\"%d.%d.%d\"", PINCACHE_VERSION_MAJOR,
                          PINCACHE_VERSION_MINOR, PINCACHE_VERSION_PATCH);
    write_settings(json, &report->record);
    if (report->config->miss_profile)
        write_miss_sources(json, report);
}

/* The line omits a number that is 0. */
static void convert_fields(const struct pincache_record *record, struct pc_report_field *out)
{
    for (size_t i = 0; i < record->field_count; i++) {
        const struct pc_record_field *field = &record->fields[i];
        bool is_zero = field->is_number && strcmp(field->text, "0") == 0;

        out[i] = (struct pc_report_field){.key = field->key,
                                          .text = is_zero ? nullptr : field->text,
                                          .json_literal = field->is_number ? field->text : nullptr};
    }
}

bool pc_write_cache_report(const struct pc_cache_report *report, struct pc_record_slot *slot)
{
    const struct pincache_config *config = report->config;
    const struct pincache_stats *stats = &report->stats;
    double request_count = (double)stats->hits + (double)stats->misses;
    char percentage[16] = "none", fraction[16] = "null";
    char unused_note[32 + sizeof(config->unused_advice)];
    const char *note = *report->record.note ? report->record.note : nullptr;

    if (request_count > 0) {
        /* In units of 0.01%, because %f would use the decimal separator of the program's locale. */
        unsigned rate = (unsigned)(10000 * (double)stats->hits / request_count);

        snprintf(percentage, sizeof(percentage), "%u.%02u%%", rate / 100, rate % 100);
        snprintf(fraction, sizeof(fraction), "%u.%04u", rate / 10000, rate % 10000);
    } else if (!note && *config->unused_advice) {
        snprintf(unused_note, sizeof(unused_note), "Nothing was registered. %s",
                 config->unused_advice);
        note = unused_note;
    }

    const struct pc_report_field fields[] = {
        {.key = "monitor", .text = monitor_names[stats->monitors % countof(monitor_names)]},
        {.key = "hit_rate", .text = percentage, .json_literal = fraction},
        {},
    };
    struct pc_report_field owner_fields[PC_MAX_RECORD_FIELDS + 1] = {};
    const struct details details = {report, pc_get_advice(config, stats, report->is_malloc_tuned)};
    const struct pc_report output = {.identity = report->identity,
                                     .label = config->label,
                                     .fields = fields,
                                     .get_counter = pincache_counter_at,
                                     .counter_values = stats,
                                     .trailing_fields = owner_fields,
                                     .note = note,
                                     .advice = details.advice.text,
                                     .write_details = write_details,
                                     .is_detail_key = pc_is_cache_report_key,
                                     .context = &details};

    convert_fields(&report->record, owner_fields);
    if (report->is_snapshot) {
        size_t source_count = config->miss_profile ? PC_REPORTED_SOURCE_COUNT : 0;

        return pc_write_snapshot(&output, config->stats_file, slot,
                                 SNAPSHOT_SPARE_SIZE + source_count * SOURCE_SPARE_SIZE);
    }
    if (pc_write_report(&output, config->stats_file, slot,
                        config->print_stats || !*config->stats_file))
        print_miss_sources(report);
    return false;
}
