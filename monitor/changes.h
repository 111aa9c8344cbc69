/*
 * How a backend reports a memory call that it intercepts. These functions are safe inside malloc
 * and signal handlers: they take the process lock if they can, and otherwise queue events.
 */
#ifndef MONITOR_CHANGES_H
#define MONITOR_CHANGES_H

#include "monitor/eager_watch.h"

enum pc_change_kind : uint8_t {
    PC_CHANGE_UNMAP,      /* the call removes the mapping */
    PC_CHANGE_DROP_PAGES, /* the call discards the pages, and the mapping stays */
    /* The range is only unwatched during the call, unless a non-evictable region overlaps it. */
    PC_CHANGE_SUSPEND_WATCH
};

/* One range of one call, from before the system call until after it. */
struct pc_change {
    struct pc_range range;
    unsigned slot;      /* from pc_in_flight_add() */
    unsigned vma_flags; /* of the entry of the VMA map that contained all of `range`, or 0 */
    enum pc_change_kind kind;
    bool is_in_flight; /* false if there was nothing to do */
    bool was_hooked;   /* all of `range` had PC_VMA_HOOKED */
    bool was_watched;  /* part of `range` had PC_VMA_WATCHED */
};

/* The bodies of the next two functions. Most calls have several empty ranges, which skip them. */
void pc_change_begin_nonempty(struct pc_change *change);
void pc_change_end_in_flight(const struct pc_change *change, uintptr_t retained_end);

/*
 * Invalidates [start, end), and keeps it from being cached until pc_change_end(). Does nothing if
 * the range is empty.
 */
static inline void pc_change_begin(struct pc_change *change, enum pc_change_kind kind,
                                   uintptr_t start, uintptr_t end)
{
    *change = (struct pc_change){.kind = kind, .range = {start, end}};
    if (start < end)
        pc_change_begin_nonempty(change);
}

/* After the call, the old mapping still covers [change->range.start, retained_end). */
static inline void pc_change_end(const struct pc_change *change, uintptr_t retained_end)
{
    if (change->is_in_flight)
        pc_change_end_in_flight(change, retained_end);
}

/*
 * Leaves the range of a PC_CHANGE_UNMAP unwatched after the call, if it is large. Disabling a watch
 * walks the range's page tables, which a call that is repeated on it should not do each time.
 */
void pc_change_abandon_large_watch(struct pc_change *change);

/* Reports that mprotect has set the protection of `range`. */
void pc_change_report_protection(struct pc_range range, int protection);

/* Reports that the application has mapped or created the file `fd`; see conflict.h. */
void pc_change_report_file(int fd);

/* Calls pc_watch_report_bypass(), or queues the event that will. */
void pc_change_report_bypass(const char *cause);

/* Reports that a call has mapped [start, end). `map_flags` has enum pc_map_flags bits. */
void pc_change_report_mapping(uintptr_t start, uintptr_t end, unsigned map_flags);

#endif
