/*
 * Watches new memory that is adjacent to a watched mapping, before the application touches it.
 *
 * The kernel never merges two mappings that were both written while their watch state differed. A
 * process may have only vm.max_map_count mappings, and mremap cannot span two of them.
 */
#ifndef MONITOR_EAGER_WATCH_H
#define MONITOR_EAGER_WATCH_H

#include "util/process.h"
#include "util/range.h"

/* How a range became mapped or accessible. */
enum pc_map_flags : uint8_t {
    PC_MAP_ANONYMOUS = 1,  /* private, anonymous and writable */
    PC_MAP_FIXED = 2,      /* at an address that the application chose */
    PC_MAP_MERGED = 4,     /* already merged with neighbors that were unwatched during the call */
    PC_MAP_RESERVED = 8,   /* private, anonymous and not writable */
    PC_MAP_COMMITTED = 16, /* was PC_MAP_RESERVED until an mprotect */
    PC_MAP_POPULATED = 32, /* has pages already */
    /* These are not cacheable. Without either, the kind of other memory is queried when needed. */
    PC_MAP_SHARED = 64,
    PC_MAP_FILE = 128
};

/* Tells the policy that a miss has just watched the existing mapping `range`. */
void pc_eager_record_late_watch(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/* Watches the new mapping `range` if it has a watched neighbor and the policy allows it. */
void pc_eager_watch_new_range(struct pc_range range, unsigned map_flags)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Does the same for each unwatched part of a `range` that mprotect has made writable. */
void pc_eager_watch_writable_range(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

/* Returns whether new memory has been seen to be populated at once, as it is after mlockall. */
bool pc_eager_expects_populated_memory(void);

#endif
