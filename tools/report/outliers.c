#include "tools/report/outliers.h"

#include <math.h>

/* A hit rate from fewer requests is not compared. */
static constexpr uint64_t MIN_REQUEST_COUNT = 16;

static double measure_registration_time(const struct counters *counters)
{
    return (double)get_registration_ns(counters);
}

static double measure_hit_rate(const struct counters *counters)
{
    return counters->hits + counters->misses >= MIN_REQUEST_COUNT ? get_hit_rate(counters) : NAN;
}

static double measure_copy_fallbacks(const struct counters *counters)
{
    return (double)counters->copy_fallbacks;
}

static double measure_fallback_peers(const struct counters *counters)
{
    return (double)counters->fallback_peers;
}

/* An outlier is worse than `factor` times the median, and worse than the median by `margin`. */
static const struct rule {
    const char *key;
    double (*measure)(const struct counters *); /* returns NaN to leave the process out */
    double sign;                                /* -1 if lower values are worse */
    double factor, margin;
} rules[OUTLIER_CAUSE_COUNT] = {
    [OUTLIER_REGISTRATION_TIME] = {"registration_ns", measure_registration_time, 1, 3, 10e6},
    [OUTLIER_HIT_RATE] = {"hit_rate", measure_hit_rate, -1, 1, 0.2},
    [OUTLIER_COPY_FALLBACKS] = {"copy_fallbacks", measure_copy_fallbacks, 1, 3, 1},
    [OUTLIER_FALLBACK_PEERS] = {"fallback_peers", measure_fallback_peers, 1, 1.5, 1},
};

static int compare_worst_first(const void *left, const void *right, void *sign)
{
    const struct outlier *a = left, *b = right;
    double difference = (b->value - a->value) * *(double *)sign;

    if (difference != 0)
        return difference > 0 ? 1 : -1;
    return (a->process > b->process) - (a->process < b->process);
}

struct outliers find_outliers(const struct job *job, enum outlier_cause cause)
{
    struct rule rule = rules[cause];
    struct outlier *candidates = allocate_array(job->process_count, sizeof(*candidates));
    struct outliers outliers = {.key = rule.key};
    size_t count = 0;

    for (size_t i = 0; i < job->process_count; i++) {
        double value = rule.measure(&job->processes[i].counters);

        if (!isnan(value))
            candidates[count++] = (struct outlier){&job->processes[i], value};
    }
    qsort_r(candidates, count, sizeof(*candidates), compare_worst_first, &rule.sign);

    /* Of two middle values this is the better one, so one rank of two can be an outlier. */
    outliers.median = candidates[count / 2].value;
    for (; outliers.count < count; outliers.count++) {
        double value = candidates[outliers.count].value;

        if ((value - outliers.median * rule.factor) * rule.sign <= 0 ||
            (value - outliers.median) * rule.sign < rule.margin)
            break;
        if (outliers.count < MAX_LISTED_COUNT)
            outliers.worst[outliers.count] = candidates[outliers.count];
    }
    free(candidates);
    return outliers;
}
