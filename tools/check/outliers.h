/* Compares each pair with the other pairs of the job. */
#ifndef TOOLS_CHECK_OUTLIERS_H
#define TOOLS_CHECK_OUTLIERS_H

#include "tools/check/result.h"

enum outlier_flag : uint8_t {
    OUTLIER_TRANSPORT = 1, /* it uses tcp between hosts, while another pair uses verbs */
    OUTLIER_LATENCY = 2,
    OUTLIER_BANDWIDTH = 4
};

struct rated_pair {
    const struct result *initiator, *responder;
    bool is_remote;
    unsigned outlier_flags;
    double typical_latency_us, typical_bandwidth_mib_per_s; /* of comparable pairs */
};

/* `results` is indexed by position. Returns count_pairs() elements, which the caller frees. */
struct rated_pair *rate_pairs(const struct ring *ring, const struct result *results);

#endif
