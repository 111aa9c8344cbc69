/* Fills a record from the events of YAJL's streaming parser. Unknown keys are ignored. */
#include "tools/report/record.h"

#include "tools/report/memory.h"

#include <stdckdint.h>
#include <stdcountof.h>
#include <stdio.h>
#include <yajl/yajl_parse.h>

/* The nesting depths of a record's members, and of a miss source's. */
static constexpr int RECORD_DEPTH = 1;
static constexpr int MISS_SOURCE_DEPTH = 3;

/* Version 1 advised even if little could be saved. Later versions require this much. */
static constexpr uint64_t MIN_ADVICE_SAVED_NS = 50'000'000;

enum field_type : uint8_t { TYPE_TEXT, TYPE_NUMBER, TYPE_SNAPSHOT_FLAG, TYPE_MISS_SOURCES };

struct field {
    const char *key;
    enum field_type type;
    size_t offset;
    UT_hash_handle hh;
};

#define FIELD(owner, name, member)                                                                 \
    {.key = (name),                                                                                \
     .type = _Generic((owner){}.member, const char *: TYPE_TEXT, uint64_t: TYPE_NUMBER),           \
     .offset = offsetof(owner, member)}
#define RECORD_FIELD(member) FIELD(struct record, #member, member)
#define COUNTER_FIELD(member) FIELD(struct record, #member, counters.member),
#define SOURCE_FIELD(member) FIELD(struct miss_source, #member, member)

static struct field record_fields[] = {RECORD_FIELD(record_id),
                                       RECORD_FIELD(job_id),
                                       RECORD_FIELD(job_step),
                                       RECORD_FIELD(job_size),
                                       RECORD_FIELD(user),
                                       RECORD_FIELD(program),
                                       RECORD_FIELD(version),
                                       RECORD_FIELD(host),
                                       RECORD_FIELD(transport),
                                       RECORD_FIELD(note),
                                       RECORD_FIELD(time),
                                       RECORD_FIELD(rank),
                                       RECORD_FIELD(pid),
                                       RECORD_FIELD(elapsed_ns),
                                       FIELD(struct record, "advice", advice.text),
                                       FIELD(struct record, "advice_setting", advice.setting),
                                       FIELD(struct record, "advice_value", advice.value),
                                       FIELD(struct record, "advice_saved_ns", advice.saved_ns),
                                       {.key = "snapshot", .type = TYPE_SNAPSHOT_FLAG},
                                       {.key = "miss_sources", .type = TYPE_MISS_SOURCES},
                                       FOR_EACH_COUNTER(COUNTER_FIELD)};

static struct field source_fields[] = {
    SOURCE_FIELD(function), SOURCE_FIELD(location), SOURCE_FIELD(call),
    SOURCE_FIELD(reason),   SOURCE_FIELD(mapping),  SOURCE_FIELD(size),
    SOURCE_FIELD(misses),   SOURCE_FIELD(bytes),    SOURCE_FIELD(pin_ns),
};

static struct field *record_table, *source_table;
static char error_text[256];

struct parser {
    struct record *record;
    int depth;
    bool is_in_miss_sources;
    bool has_hits;
    const struct field *field; /* the one that the next value belongs to, if any */
    char *owner;               /* the struct that has `field` */
    struct miss_source sources[64];
};

static struct field *create_table(struct field *fields, size_t count)
{
    struct field *table = nullptr;

    for (struct field *field = fields; field < fields + count; field++)
        HASH_ADD_STR(table, key, field);
    return table;
}

static int on_key(void *context, const unsigned char *key, size_t length)
{
    struct parser *parser = context;
    size_t source_count = parser->record->miss_source_count;
    struct field *field = nullptr;

    if (parser->depth == RECORD_DEPTH) {
        HASH_FIND(hh, record_table, key, length, field);
        parser->owner = (char *)parser->record;
        parser->is_in_miss_sources = field && field->type == TYPE_MISS_SOURCES;
    } else if (parser->depth == MISS_SOURCE_DEPTH && parser->is_in_miss_sources && source_count) {
        HASH_FIND(hh, source_table, key, length, field);
        parser->owner = (char *)&parser->sources[source_count - 1];
    }
    parser->field = field;
    return true;
}

/* In version 1, a label could repeat any key, always with a string and after the host. */
static int on_string(void *context, const unsigned char *text, size_t length)
{
    struct parser *parser = context;

    if (parser->field && parser->field->type == TYPE_TEXT) {
        const char **member = (const char **)(parser->owner + parser->field->offset);

        if (!*member)
            *member = intern_text((const char *)text, length);
    }
    return true;
}

static int on_number(void *context, const char *text, size_t length)
{
    struct parser *parser = context;
    uint64_t value = 0;

    if (!parser->field || parser->field->type != TYPE_NUMBER)
        return true;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9' || ckd_mul(&value, value, 10) ||
            ckd_add(&value, value, text[i] - '0')) {
            snprintf(error_text, sizeof(error_text),
                     "\"%s\" is %.*s, but must be an unsigned 64-bit integer", parser->field->key,
                     length < 40 ? (int)length : 40, text);
            return false;
        }
    }
    uint64_t *member = (uint64_t *)(parser->owner + parser->field->offset);

    *member = value;
    parser->has_hits |= member == &parser->record->counters.hits;
    return true;
}

/* Version 1 has no Boolean value. */
static int on_boolean(void *context, int value)
{
    struct parser *parser = context;

    if (parser->field && parser->field->type == TYPE_SNAPSHOT_FLAG) {
        parser->record->is_snapshot = value;
        parser->record->is_version_1 = false;
    }
    return true;
}

static int on_container_start(void *context)
{
    struct parser *parser = context;
    size_t *source_count = &parser->record->miss_source_count;

    parser->field = nullptr;
    if (++parser->depth != MISS_SOURCE_DEPTH || !parser->is_in_miss_sources)
        return true;
    /* The sources are sorted by pin time, so any that do not fit are the least important. */
    if (*source_count < countof(parser->sources))
        parser->sources[(*source_count)++] = (struct miss_source){};
    else
        parser->is_in_miss_sources = false;
    return true;
}

static int on_container_end(void *context)
{
    struct parser *parser = context;

    parser->field = nullptr;
    parser->depth--;
    return true;
}

/* Discards the labels that have the names of later keys, and estimates the time saved. */
static void upgrade_version_1(struct record *record)
{
    struct counters *counters = &record->counters;

    record->record_id = record->job_id = record->job_step = nullptr;
    record->user = record->program = record->version = record->note = nullptr;
    record->advice = (struct advice){
        .text = counters->pin_ns >= MIN_ADVICE_SAVED_NS ? record->advice.text : nullptr};
    if (counters->pins &&
        ckd_mul(&counters->saved_ns, counters->hits, counters->pin_ns / counters->pins))
        counters->saved_ns = UINT64_MAX;
}

static const char *run_parser(struct parser *parser, const char *line, size_t length)
{
    static const yajl_callbacks callbacks = {
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_map_key = on_key,
        .yajl_start_map = on_container_start,
        .yajl_end_map = on_container_end,
        .yajl_start_array = on_container_start,
        .yajl_end_array = on_container_end,
    };
    yajl_handle handle = yajl_alloc(&callbacks, nullptr, parser);
    yajl_status status = yajl_parse(handle, (const unsigned char *)line, length);

    if (status == yajl_status_error)
        snprintf(error_text, sizeof(error_text), "it is not valid JSON at column %zu",
                 yajl_get_bytes_consumed(handle) + 1);
    else if (status == yajl_status_ok && (status = yajl_complete_parse(handle)) != yajl_status_ok)
        snprintf(error_text, sizeof(error_text), "it is truncated");
    yajl_free(handle);
    return status == yajl_status_ok ? nullptr : error_text;
}

const char *parse_record(const char *line, size_t length, struct record *out)
{
    static struct parser parser;

    if (!record_table) {
        record_table = create_table(record_fields, countof(record_fields));
        source_table = create_table(source_fields, countof(source_fields));
    }
    *out = (struct record){.rank = NO_RANK, .is_version_1 = true};
    memset(&parser, 0, offsetof(struct parser, sources));
    parser.record = out;

    const char *error = run_parser(&parser, line, length);
    if (error)
        return error;
    if (!parser.has_hits || !out->host)
        return "it is not a record of PINCACHE_STATS_FILE, which has the keys \"host\" and "
               "\"hits\"";
    if (out->is_version_1)
        upgrade_version_1(out);
    if (out->miss_source_count) {
        out->miss_sources = allocate_array(out->miss_source_count, sizeof(*out->miss_sources));
        memcpy(out->miss_sources, parser.sources,
               out->miss_source_count * sizeof(*out->miss_sources));
    }
    return nullptr;
}
