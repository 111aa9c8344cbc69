#include "rcache/savings.h"

#include <sys/param.h>

void pc_record_pin_cost(struct pc_pin_costs *costs, uint64_t ticks, size_t length)
{
    struct pc_pin_sample sample = {(double)ticks, (double)length};

    /* The measurement is 0 if the thread has moved to a processor whose counter is behind. */
    if (!ticks)
        return;
    if (costs->shortest.length == 0 || sample.ticks < costs->shortest.ticks)
        costs->shortest = sample;
    if (sample.ticks * costs->best_rate.length <= costs->best_rate.ticks * sample.length)
        costs->best_rate = sample;
}

/* Returns the average time of an unpin, as a fraction of that of a pin. It is at most 1. */
static double get_unpin_ratio(const struct pincache_stats *stats)
{
    if (!stats->unpins || !stats->pin_ns)
        return 0;

    double ratio = (double)stats->unpin_ns / (double)stats->unpins /
                   ((double)stats->pin_ns / (double)stats->pins);

    return MIN(ratio, 1);
}

/*
 * A pin costs a constant plus a time per byte. So it takes no less than the best rate gives, and no
 * less than the shortest pin, which is scaled down for a shorter range.
 */
uint64_t pc_estimate_saved_ticks(const struct pc_pin_costs *costs,
                                 const struct pincache_stats *stats)
{
    if (!stats->hits || costs->shortest.length == 0)
        return 0;

    double length = (double)stats->hit_bytes / (double)stats->hits;
    double ticks_by_rate = length * costs->best_rate.ticks / costs->best_rate.length;
    double ticks_by_count = costs->shortest.ticks * MIN(1, length / costs->shortest.length);

    return (uint64_t)((double)stats->hits * MAX(ticks_by_rate, ticks_by_count) *
                      (1 + get_unpin_ratio(stats)));
}
