/* One line of a statistics file. Every text is interned, or nullptr if its key is absent. */
#ifndef TOOLS_REPORT_RECORD_H
#define TOOLS_REPORT_RECORD_H

#include <stddef.h>
#include <stdint.h>

/* The counters that are summed, each as X(key). */
/* clang-format off */
#define FOR_EACH_COUNTER(X)                                                                        \
    X(hits) X(misses) X(hit_bytes) X(miss_bytes) X(evictions) X(invalidations) X(uncached) X(pins) \
    X(unpins) X(pin_ns) X(unpin_ns) X(saved_ns) X(pool_pins) X(pool_bytes) X(pool_pin_ns)          \
    X(peak_pinned_bytes) X(peers) X(sends) X(send_bytes) X(puts) X(put_bytes) X(gets) X(get_bytes) \
    X(atomics) X(copy_fallbacks) X(copy_fallback_bytes) X(fallback_peers) X(outranked_peers)
/* clang-format on */

#define DECLARE_COUNTER(key) uint64_t key;
struct counters {
    FOR_EACH_COUNTER(DECLARE_COUNTER)
};

struct miss_source {
    const char *function, *location, *call, *reason, *mapping;
    uint64_t size, misses, bytes, pin_ns;
};

struct advice {
    const char *text, *setting, *value;
    uint64_t saved_ns;
};

static constexpr uint64_t NO_RANK = UINT64_MAX;

struct record {
    const char *record_id, *job_id, *job_step, *user, *program, *version;
    const char *host, *transport, *note;
    uint64_t time, rank, pid, job_size, elapsed_ns;
    bool is_snapshot;
    bool is_version_1;     /* it has no job ID, elapsed time or message counts */
    unsigned inferred_job; /* distinguishes the jobs of version 1 records */
    struct counters counters;
    struct advice advice;
    struct miss_source *miss_sources;
    size_t miss_source_count;
};

/* Parses one line. Returns nullptr, or the reason why it is no record, until the next call. */
[[nodiscard]] const char *parse_record(const char *line, size_t length, struct record *out);

#endif
