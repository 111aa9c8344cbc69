/*
 * Estimates the time that a cache's hits have saved.
 *
 * An average over the misses would be too high, since the first pin of a buffer often includes page
 * faults that the program would take anyway. The estimate therefore uses the cheapest pins.
 */
#ifndef RCACHE_SAVINGS_H
#define RCACHE_SAVINGS_H

#include <pincache/stats.h>

struct pc_pin_sample {
    double ticks, length; /* both 0 before the first pin */
};

/* It starts zeroed. */
struct pc_pin_costs {
    struct pc_pin_sample shortest;  /* the pin that took the least time */
    struct pc_pin_sample best_rate; /* the pin that took the least time per byte */
};

void pc_record_pin_cost(struct pc_pin_costs *costs, uint64_t ticks, size_t length);

/* Returns the ticks that pinning and unpinning would have taken for each of the hits in `stats`. */
uint64_t pc_estimate_saved_ticks(const struct pc_pin_costs *costs,
                                 const struct pincache_stats *stats);

#endif
