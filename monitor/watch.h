/*
 * A range is *watched* while the kernel reports its changes, through the backend that implements
 * enable_events(). The kernel splits a mapping that is watched in part, and does not merge a
 * watched mapping with an unwatched one, so whole mappings are watched.
 *
 * A watch has side effects on the application, so that backend runs only on request: for memory
 * that the hooks did not see being mapped, and for all memory once a call can bypass them.
 */
#ifndef MONITOR_WATCH_H
#define MONITOR_WATCH_H

#include "monitor/backend.h"
#include "monitor/proc_maps.h"

/* Set by monitor.c before the first range is watched, and not changed afterwards. */
extern const struct pc_monitor_backend *pc_watch_backend;

/* Set if the kernel may be watching a range that lacks PC_VMA_WATCHED in the VMA map. */
extern bool pc_has_untracked_watches PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Set once any range has been watched, and never cleared. Accessed atomically. */
extern bool pc_has_enabled_watches;

/* Describes code in this process that can change mappings without libc; nullptr if it has none. */
extern const char *pc_bypass_cause PC_GUARDED_BY(PC_PROCESS_LOCK);

/* The state from which monitor.c starts and stops pc_watch_backend. */
struct pc_watch_demand {
    bool is_requested;       /* accessed atomically */
    unsigned conflict_count; /* the calls of pc_watch_withdraw_all() */
    uint64_t retry_ns;       /* the earliest time to repeat a start that has failed, or 0 */
};

extern struct pc_watch_demand pc_watch_demand;

/* Asks for the inactive backend to be started. Returns false if its last start has failed. */
bool pc_watch_request_backend(void) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Sets pc_bypass_cause for the life of the process. `cause` is a clause that must stay valid.
 * Returns true for the first bypass; the caller must then handle the regions that are not watched.
 * Safe in a hook.
 */
[[nodiscard]] bool pc_watch_record_bypass(const char *cause) PC_REQUIRES(PC_PROCESS_LOCK);

/* Does the same for code that may already have run, and invalidates all of those regions. */
void pc_watch_report_bypass(const char *cause) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Makes the backend inactive, invalidates the watched memory, and disables its events. Leaves
 * pc_has_untracked_watches set if that fails. Safe in a hook.
 */
void pc_watch_withdraw_all(void) PC_REQUIRES(PC_PROCESS_LOCK);

/* These two do not update the VMA map. The first returns 0 or a negative errno. */
[[nodiscard]] int pc_watch_enable(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);
void pc_watch_disable(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Watches `mapping`, of which the caller's thread owns `owned_range`, and shrinks
 * `mapping->range` to the part that is certainly watched. Returns the flag for the VMA map:
 * PC_VMA_WATCHED, PC_VMA_UNWATCHABLE, or 0 after any other failure.
 */
unsigned pc_watch_mapping(struct pc_mapping *mapping, struct pc_range owned_range)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns the flags of a watched entry of the VMA map that is adjacent to `range`, or 0. */
unsigned pc_watch_get_neighbor_flags(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
