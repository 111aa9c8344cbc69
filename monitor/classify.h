/* Decides whether memory can be cached, and under which conditions. */
#ifndef MONITOR_CLASSIFY_H
#define MONITOR_CLASSIFY_H

#include "monitor/proc_maps.h"
#include "monitor/types.h"
#include "util/process.h"

/* Reads the system's limits and finds the executable, once. The caller holds the startup mutex. */
void pc_classify_init(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/* How changes can reach one subscriber. */
struct pc_coverage {
    bool has_hooks;      /* a backend intercepts libc's calls now */
    bool has_watches;    /* a backend can watch memory now */
    bool allows_watches; /* if false, the user has chosen to rely on the hooks alone */
};

/* The negative errno of the first failure to read the kernel's mappings, or 0. */
extern int pc_classify_error PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Implements pc_monitor_query_range(). */
[[nodiscard]] int pc_classify_range(struct pc_range range, struct pc_coverage coverage,
                                    struct pc_range_info *out) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Makes sure that an unmap or a discard of `range` is noticed, for a shared, file or device mapping
 * whose other changes are ruled out or detected by a claim. Sets all of `out`.
 */
void pc_classify_monitor_unmaps(struct pc_range range, struct pc_coverage coverage,
                                struct pc_range_info *out) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Returns the flags for the VMA map with which a mapping that libc has created can be classified
 * without a query of the kernel.
 */
unsigned pc_classify_get_vma_flags(const struct pc_mapping *mapping) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
