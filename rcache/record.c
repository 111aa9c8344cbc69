#include "rcache/record.h"

#include "util/report.h"
#include "util/settings.h"

#include <pincache/error.h>

#include <errno.h>
#include <inttypes.h>
#include <stdcountof.h>
#include <string.h>

bool pc_is_cache_report_key(const char *key)
{
    static const char *const keys[] = {
        "monitor",  "hit_rate",       "version",      "record_id",       "snapshot",
        "settings", "advice_setting", "advice_value", "advice_saved_ns", "miss_sources"};

    for (size_t i = 0; i < countof(keys); i++)
        if (strcmp(key, keys[i]) == 0)
            return true;
    return false;
}

static bool is_key_taken(const struct pincache_record *record, const char *key)
{
    const struct pincache_counter *counter;
    bool is_taken = pc_is_fixed_report_key(key) || pc_is_cache_report_key(key);

    for (size_t i = 0; (counter = pincache_counter_at(i)); i++)
        is_taken |= strcmp(key, counter->name) == 0;
    for (size_t i = 0; i < record->field_count; i++)
        is_taken |= strcmp(key, record->fields[i].key) == 0;
    return is_taken;
}

[[nodiscard]] static int add_field(struct pincache_record *record, const char *key,
                                   const char *text, bool is_number)
{
    if (!record || !key || !text)
        return pincache_fail(-EINVAL, "%s is NULL", !record ? "record" : !key ? "key" : "text");
    if (record->field_count == PC_MAX_RECORD_FIELDS)
        return pincache_fail(-ENOSPC, "cannot add the key \"%.40s\": a record takes %zu values",
                             key, PC_MAX_RECORD_FIELDS);

    struct pc_record_field *field = &record->fields[record->field_count];
    size_t key_length = strspn(key, "abcdefghijklmnopqrstuvwxyz_");

    if (!key_length || key[key_length] || key_length >= sizeof(field->key))
        return pincache_fail(-EINVAL,
                             "key (\"%.40s\") must have 1 to %zu lower-case letters or underscores",
                             key, sizeof(field->key) - 1);
    if (is_key_taken(record, key))
        return pincache_fail(-EEXIST, "key (\"%s\") is in the record already; choose another", key);
    snprintf(field->key, sizeof(field->key), "%s", key);
    snprintf(field->text, sizeof(field->text), "%s", text);
    field->is_number = is_number;
    record->field_count++;
    return 0;
}

int pincache_record_add_number(struct pincache_record *record, const char *key, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return add_field(record, key, text, true);
}

int pincache_record_add_text(struct pincache_record *record, const char *key, const char *text)
{
    return add_field(record, key, text, false);
}

void pincache_record_add_settings(struct pincache_record *record, enum pincache_scope scope,
                                  const void *config)
{
    const struct pincache_setting *setting;

    for (size_t i = 0; i < PC_MAX_RECORD_SETTINGS && (setting = pincache_setting_at(i)); i++)
        if (setting->scope == scope)
            record->setting_configs[i] = pc_has_default_value(setting, config) ? nullptr : config;
}

void pincache_record_set_note(struct pincache_record *record, const char *text)
{
    snprintf(record->note, sizeof(record->note), "%s", text);
}
