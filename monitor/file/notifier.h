/*
 * The notifier invalidates the regions of files that inotify reports as modified. The pending word
 * (poll_ring.h) stops inline hits from the moment of an event until the thread `pincache-files` has
 * applied it, so a hit needs no system call.
 */
#ifndef MONITOR_FILE_NOTIFIER_H
#define MONITOR_FILE_NOTIFIER_H

#include "monitor/file/file_claim.h"

/* Starts the notifier unless it runs, and returns whether it does. Takes the startup mutex. */
bool pc_notifier_start(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/* No claim may be subscribed. The caller holds the startup mutex. */
void pc_notifier_stop(void) PC_EXCLUDES(PC_PROCESS_LOCK);

void pc_notifier_reset_after_fork(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns false if this kernel is known to raise no event for a punch of a memfd. */
bool pc_notifier_may_see_memfd_punch(void);

/* Returns whether a recent event for `inode` has invalidated a claim that had no shadow. */
bool pc_notifier_was_modified(uint64_t inode) PC_EXCLUDES(PC_PROCESS_LOCK);

/*
 * Subscribes `claim` to the events of the file `path_fd`, unless that is negative, and to the
 * doorbell if claim->is_anonymous is set. An event invalidates the removed pages if the claim has a
 * shadow, and otherwise all of it. Returns false if that is not possible.
 */
[[nodiscard]] bool pc_notifier_subscribe(struct pc_file_claim *claim, int path_fd)
    PC_EXCLUDES(PC_PROCESS_LOCK);

/* Does nothing if the claim is not subscribed. */
void pc_notifier_unsubscribe(struct pc_file_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns whether an event may not have been applied yet. */
bool pc_notifier_has_pending_event(void);

/* Waits until all earlier events have been applied. Returns 0, or -EAGAIN after a timeout. */
[[nodiscard]] int pc_notifier_wait_for_events(void) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
