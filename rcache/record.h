/* The values that a cache's owner adds to the cache's statistics. */
#ifndef RCACHE_RECORD_H
#define RCACHE_RECORD_H

#include <pincache/settings.h>

constexpr size_t PC_MAX_RECORD_FIELDS = 32;
constexpr size_t PC_MAX_RECORD_SETTINGS = 128;

/* It starts zeroed. */
struct pincache_record {
    size_t field_count;
    struct pc_record_field {
        char key[32];
        char text[64];
        bool is_number;
    } fields[PC_MAX_RECORD_FIELDS];

    /* Indexed as by pincache_setting_at(). The config in which that setting is not the default. */
    const void *setting_configs[PC_MAX_RECORD_SETTINGS];

    char note[256];
};

/* Returns whether `key` is one of the JSON keys that rcache/report.c writes, but not a counter. */
bool pc_is_cache_report_key(const char *key);

#endif
