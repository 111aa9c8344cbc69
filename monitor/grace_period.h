/*
 * Finds out when the pages of a direct madvise are gone, so that their range can be cached again.
 *
 * The kernel reports that call before it discards the pages, and names neither its thread nor its
 * end. A *grace period* starts after the event, and ends once each other thread has been seen to
 * sleep interruptibly or to run in user mode. A thread does neither between the event and the
 * discard.
 */
#ifndef MONITOR_GRACE_PERIOD_H
#define MONITOR_GRACE_PERIOD_H

#include "util/process.h"
#include "util/range.h"

/*
 * Advances the grace period, and starts one if necessary. At its end, clears PC_VMA_DROPPED for all
 * discards that preceded it. Returns whether `range` is then free of that flag.
 */
[[nodiscard]] bool pc_grace_clear_discards(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

void pc_grace_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
