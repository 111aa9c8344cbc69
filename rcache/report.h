/* Formats a cache's statistics, and writes them. */
#ifndef RCACHE_REPORT_H
#define RCACHE_REPORT_H

#include "rcache/miss_profile.h"
#include "rcache/record.h"
#include "util/report.h"

/* A cache's statistics at one moment. */
struct pc_cache_report {
    const struct pincache_config *config;
    const struct pc_identity *identity;
    struct pincache_stats stats;
    struct pincache_record record;
    uint64_t open_ticks; /* when the cache was opened, which identifies it within the process */
    double ns_per_tick;
    bool is_snapshot;
    bool is_malloc_tuned; /* from pc_is_malloc_tuned() */
    size_t source_count;
    struct pc_miss_source sources[PC_REPORTED_SOURCE_COUNT];
};

/*
 * Writes a final report as its config asks, or a snapshot to the config's file. `slot` is the
 * position of the previous snapshot. For a snapshot, returns whether it has overwritten that one.
 * It allocates and may block.
 */
bool pc_write_cache_report(const struct pc_cache_report *report, struct pc_record_slot *slot)
    PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
