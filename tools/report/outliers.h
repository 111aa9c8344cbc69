/* Finds the processes of a job that do worse than the typical one. */
#ifndef TOOLS_REPORT_OUTLIERS_H
#define TOOLS_REPORT_OUTLIERS_H

#include "tools/report/summary.h"

static constexpr size_t MAX_LISTED_COUNT = 10;

enum outlier_cause : uint8_t {
    OUTLIER_REGISTRATION_TIME,
    OUTLIER_HIT_RATE,
    OUTLIER_COPY_FALLBACKS,
    OUTLIER_FALLBACK_PEERS,
    OUTLIER_CAUSE_COUNT
};

struct outliers {
    const char *key; /* names the measure in JSON */
    double median;
    size_t count;
    struct outlier {
        const struct process *process;
        double value;
    } worst[MAX_LISTED_COUNT]; /* the first MIN(count, MAX_LISTED_COUNT) are set, worst first */
};

struct outliers find_outliers(const struct job *job, enum outlier_cause cause);

#endif
