/*
 * The ranges of the hooked memory calls that are in progress. A hook invalidates its range before
 * it makes the system call, so a miss in between would cache pages that are about to be replaced.
 */
#ifndef MONITOR_IN_FLIGHT_H
#define MONITOR_IN_FLIGHT_H

#include "util/process.h"
#include "util/range.h"

/*
 * Records a call, and returns the slot for pc_in_flight_remove(). Safe in any context. A caller
 * without the process lock must then post an event, to invalidate a miss that has not seen the
 * slot.
 */
[[nodiscard]] unsigned pc_in_flight_add(struct pc_range range);
void pc_in_flight_remove(unsigned slot);

/* Returns whether the range of one call contains all of `range`. Safe in any context. */
bool pc_in_flight_contains(struct pc_range range);

/*
 * Returns false if a call in progress or a queued event may change part of `range`. Otherwise it
 * shrinks `extent`, which contains `range`, until no call in progress overlaps it either.
 */
[[nodiscard]] bool pc_in_flight_exclude(struct pc_range range, struct pc_range *extent)
    PC_REQUIRES(PC_PROCESS_LOCK);

void pc_in_flight_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
