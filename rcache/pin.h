/* Calls the registrar's `pin`, and handles its failures. */
#ifndef RCACHE_PIN_H
#define RCACHE_PIN_H

#include "rcache/cache.h"

/* Calls `pin` once for a region whose range and rights are set, and returns its result. */
[[nodiscard]] static inline int pc_pin_region(const struct pincache *cache,
                                              struct pincache_region *region)
    PC_EXCLUDES(PC_PROCESS_LOCK)
{
    assert(!pc_lock_is_owner(PC_PROCESS_LOCK));
    return cache->registrar.pin(cache->registrar.context, (void *)region->start, region->length,
                                PC_LOAD_RELAXED(region->state) & PINCACHE_HIT_ACCESS_MASK,
                                pincache_handle(region));
}

/* Whether `length` alone exceeds `ulimit -l`, and that limit appears to apply to this cache. */
bool pc_exceeds_memlock_limit(const struct pincache *cache, size_t length)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Continues after `pin` has returned `error`. While the error means exhaustion, it unpins idle
 * regions and calls `pin` again. Returns the last result of `pin`.
 */
[[nodiscard]] int pc_pin_retry(struct pincache *cache, struct pincache_region *region, int error)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Counts a final failure to pin `range`, and returns a negative errno for it. Sets the error
 * message, unless `has_message` says that `pin` has set one and the error is not the memory limit.
 * `counter` is the one to increment, or nullptr if `error` selects it.
 */
[[nodiscard]] int pc_pin_report_failure(struct pincache *cache, struct pc_range range, int error,
                                        bool has_message, uint64_t *counter)
    PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
