#include "tools/report/outliers.h"
#include "tools/report/output.h"
#include "util/json.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

static void write_number(struct pc_json_writer *writer, const char *key, uint64_t value)
{
    pc_json_write_literal(writer, key, "%" PRIu64, value);
}

static void write_counters(struct pc_json_writer *writer, const struct counters *counters)
{
    double hit_rate = get_hit_rate(counters);

    pc_json_write_literal(writer, "hit_rate", isnan(hit_rate) ? "null" : "%.4f", hit_rate);
#define WRITE_COUNTER(key) write_number(writer, #key, counters->key);
    FOR_EACH_COUNTER(WRITE_COUNTER)
}

static void write_transport(struct pc_json_writer *writer, const struct group *group)
{
    pc_json_write_string(writer, "transport", group->key.texts[0]);
    write_counters(writer, &group->counters);
}

static void write_miss_source(struct pc_json_writer *writer, const struct group *group)
{
    const struct miss_source *source = &group->miss_source;

    pc_json_write_string(writer, "function", source->function);
    pc_json_write_string(writer, "location", source->location);
    pc_json_write_string(writer, "call", source->call);
    pc_json_write_string(writer, "reason", source->reason);
    pc_json_write_string(writer, "mapping", source->mapping);
    write_number(writer, "size", source->size);
    write_number(writer, "misses", source->misses);
    write_number(writer, "bytes", source->bytes);
    write_number(writer, "pin_ns", source->pin_ns);
}

static void write_advice(struct pc_json_writer *writer, const struct group *group)
{
    pc_json_write_string(writer, "text", group->advice.text);
    pc_json_write_string(writer, "setting", group->advice.setting);
    pc_json_write_string(writer, "value", group->advice.value);
    write_number(writer, "saved_ns", group->weight);
}

static void write_note(struct pc_json_writer *writer, const struct group *group)
{
    pc_json_write_string(writer, "text", group->key.texts[0]);
}

static void write_groups(struct pc_json_writer *writer, const char *key, const struct group *group,
                         void (*write_members)(struct pc_json_writer *, const struct group *))
{
    pc_json_open_container(writer, key, '[');
    for (size_t i = 0; group && i < MAX_LISTED_COUNT; group = group->hh.next, i++) {
        pc_json_open_container(writer, nullptr, '{');
        write_members(writer, group);
        write_number(writer, "ranks", group->process_count);
        pc_json_close_container(writer, '}');
    }
    pc_json_close_container(writer, ']');
}

static void write_outliers(struct pc_json_writer *writer, const struct outliers *outliers)
{
    pc_json_open_container(writer, nullptr, '{');
    pc_json_write_string(writer, "measure", outliers->key);
    pc_json_write_literal(writer, "median", "%.15g", outliers->median);
    write_number(writer, "ranks", outliers->count);
    pc_json_open_container(writer, "worst", '[');
    for (size_t i = 0; i < MIN(outliers->count, MAX_LISTED_COUNT); i++) {
        const struct record *record = outliers->worst[i].process->first;

        pc_json_open_container(writer, nullptr, '{');
        if (record->rank != NO_RANK)
            write_number(writer, "rank", record->rank);
        pc_json_write_string(writer, "host", record->host);
        write_number(writer, "pid", record->pid);
        pc_json_write_literal(writer, "value", "%.15g", outliers->worst[i].value);
        pc_json_close_container(writer, '}');
    }
    pc_json_close_container(writer, ']');
    pc_json_close_container(writer, '}');
}

void print_job_as_json(const struct job *job, void *writer)
{
    pc_json_open_container(writer, nullptr, '{');
    pc_json_write_string(writer, "job_id", job->first->job_id);
    pc_json_write_string(writer, "job_step", job->first->job_step);
    pc_json_write_string(writer, "user", job->first->user);
    pc_json_write_string(writer, "program", job->first->program);
    pc_json_write_string(writer, "version", job->first->version);
    write_number(writer, "time", job->end_time);
    if (job->job_size)
        write_number(writer, "job_size", job->job_size);
    if (!job->first->is_version_1)
        write_number(writer, "elapsed_ns", job->elapsed_ns);
    write_number(writer, "ranks", job->process_count);
    write_number(writer, "unfinished_ranks", job->unfinished_count);
    write_number(writer, "hosts", job->host_count);
    write_number(writer, "max_peak_pinned_bytes", job->max_peak_pinned_bytes);
    pc_json_open_container(writer, "totals", '{');
    write_counters(writer, &job->totals);
    pc_json_close_container(writer, '}');
    write_groups(writer, "transports", job->transports, write_transport);
    pc_json_open_container(writer, "outliers", '[');
    for (enum outlier_cause cause = 0; cause < OUTLIER_CAUSE_COUNT; cause++) {
        struct outliers outliers = find_outliers(job, cause);

        if (outliers.count)
            write_outliers(writer, &outliers);
    }
    pc_json_close_container(writer, ']');
    write_groups(writer, "miss_sources", job->miss_sources, write_miss_source);
    write_groups(writer, "notes", job->notes, write_note);
    write_groups(writer, "advice", job->advice, write_advice);
    pc_json_close_container(writer, '}');
}
