/* What one rank has found. Rank 0 gathers these records, so they contain no pointers. */
#ifndef TOOLS_CHECK_RESULT_H
#define TOOLS_CHECK_RESULT_H

#include "tools/check/ring.h"

#include <stdint.h>

enum check : uint8_t {
    CHECK_MESSAGES,
    CHECK_INVALIDATION,
    CHECK_WINDOWS,
    CHECK_ATOMICS,
    CHECK_COUNT
};

enum transport : uint8_t { TRANSPORT_OTHER, TRANSPORT_TCP, TRANSPORT_VERBS };

struct cache_counts {
    unsigned long long pins, hits, invalidations;
};

struct result {
    struct member member;
    bool is_running; /* pincache's BTL is running in this process */
    bool is_running_in_all_ranks;
    struct cache_counts counts;    /* during the invalidation check */
    char faults[CHECK_COUNT][192]; /* the first fault of each check, or an empty string */

    /* The pair with the next rank of the ring. */
    enum transport transport;
    double latency_us, bandwidth_mib_per_s;
};

/* Describes a fault, unless `check` already has one. */
[[gnu::format(printf, 3, 4)]] void record_fault(struct result *result, enum check check,
                                                const char *format, ...);

bool has_fault(const struct result *result);

#endif
