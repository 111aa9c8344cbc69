/* The list of subscribers. Every callback into a higher layer is made here. */
#ifndef MONITOR_SUBSCRIBERS_H
#define MONITOR_SUBSCRIBERS_H

#include "monitor/types.h"
#include "util/process.h"

LIST_HEAD(pc_subscriber_list, pc_subscriber);

extern struct pc_subscriber_list pc_subscribers PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Set before the first subscriber is added; nullptr until then. Accessed atomically. */
extern const struct pc_process_callbacks *pc_process_callbacks;

static constexpr struct pc_range PC_ALL_ADDRESSES = {0, UINTPTR_MAX};

/*
 * Invalidates the regions that overlap `range` and have all of `required_flags`, in each subscriber
 * that does not ignore the backends. Returns whether one of those regions had no validation flags.
 * Unless `required_flags` selects regions by their claims, it also retires the claims in `range`.
 */
bool pc_subscribers_invalidate(struct pc_range range, unsigned required_flags)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Retires `claim`, and invalidates those of its regions that overlap `range`. */
void pc_subscribers_invalidate_claim(struct pc_claim *claim, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Invalidates `range` in `target` alone, unless `target` has been removed from the list. */
void pc_subscribers_invalidate_one(const struct pc_subscriber *target, struct pc_range range)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Invalidates all regions of each subscriber that has lost an event addressed to it alone. */
void pc_subscribers_handle_overflow(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Calls review_regions() of each subscriber that does not ignore the backends. */
void pc_subscribers_review_regions(pc_range_reviewer *review_range) PC_REQUIRES(PC_PROCESS_LOCK);

bool pc_subscribers_have_non_evictable(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/* Sets the pending word of all subscribers, or withdraws it if `word` is nullptr. */
void pc_subscribers_set_pending_word(const uint32_t *word) PC_REQUIRES(PC_PROCESS_LOCK);

/* Gives a new subscriber the current pending word. */
void pc_subscribers_update_pending_word(const struct pc_subscriber *subscriber)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Safe in any context. */
void pc_subscribers_schedule_dispatch(void);

/* Empties the list, and has the higher layer discard the state that it has inherited. */
void pc_subscribers_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
