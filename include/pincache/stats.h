/* A cache's counters, and the table that describes them. */
#ifndef PINCACHE_STATS_H
#define PINCACHE_STATS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct pincache;

enum { PINCACHE_MONITOR_HOOKS = 1, PINCACHE_MONITOR_USERFAULTFD = 2 };

/* pincache-stats(7) describes each counter. Later versions only append fields. */
struct pincache_stats {
    uint64_t hits;
    uint64_t misses;
    uint64_t evictions;
    uint64_t invalidations;
    uint64_t uncached;

    uint64_t uncached_shared;
    uint64_t uncached_file;
    uint64_t uncached_device;
    uint64_t uncached_dropped;
    uint64_t uncached_unmonitored;
    uint64_t uncached_raced;
    uint64_t uncached_limit;
    uint64_t uncached_denied;
    uint64_t uncached_failed;

    uint64_t checked_hits;
    uint64_t limit_evictions;
    uint64_t bypassed;
    uint64_t pins;
    uint64_t unpins;
    uint64_t pin_ns;

    uint64_t regions;
    uint64_t pinned_bytes;
    uint64_t peak_pinned_bytes;

    uint64_t monitors; /* the PINCACHE_MONITOR_ bits in use; 0 before the first miss */

    uint64_t elapsed_ns;
    uint64_t unpin_ns;
    uint64_t hit_bytes;
    uint64_t miss_bytes;
    uint64_t saved_ns;
    uint64_t pool_pins;
    uint64_t pool_bytes;
    uint64_t pool_pin_ns;
    uint64_t peak_cached_bytes;
    uint64_t uncached_managed;
    uint64_t uncached_no_rdma;
};

/*
 * Takes a snapshot of a cache's counters.
 *
 * The call is thread-safe. The snapshot is not atomic, so the fields may be inconsistent with each
 * other while other threads use the cache. The sized form is for callers in other languages, and
 * writes `size` bytes.
 */
int pincache_get_stats_sized(struct pincache *cache, struct pincache_stats *out, size_t size);

static inline int pincache_get_stats(struct pincache *cache, struct pincache_stats *out)
{
    return pincache_get_stats_sized(cache, out, sizeof(*out));
}

enum pincache_counter_kind {
    PINCACHE_COUNTER_TOTAL, /* a cumulative count, which never decreases */
    PINCACHE_COUNTER_LEVEL, /* a current value, which can increase and decrease */
    PINCACHE_COUNTER_PEAK   /* the maximum that a level has reached */
};

/* Describes one counter. The library owns it, and it stays valid until the process exits. */
struct pincache_counter {
    const char *name; /* the field's name, which is also its key in the statistics line and JSON */
    const char *help;
    size_t offset; /* of the field in struct pincache_stats */
    enum pincache_counter_kind kind;
    bool is_detail; /* the statistics line omits the counter while it is 0 */
};

/* Returns the counter at `index`, or NULL if `index` is past the last counter. Thread-safe. */
const struct pincache_counter *pincache_counter_at(size_t index);

/* Returns one counter's value in a snapshot. Thread-safe. */
static inline uint64_t pincache_counter_value(const struct pincache_counter *counter,
                                              const struct pincache_stats *stats)
{
    return ((const uint64_t *)stats)[counter->offset / sizeof(uint64_t)];
}

#ifdef __cplusplus
}
#endif

#endif
