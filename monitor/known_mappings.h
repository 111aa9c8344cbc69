/*
 * Remembers the files of shared and file mappings. Before Linux 6.11, the kernel tells them only in
 * the list of all mappings, which is slow to read. On later kernels nothing is recorded.
 *
 * A record is tied to the identifier bits of the VMA map, so a hooked unmap ends it.
 */
#ifndef MONITOR_KNOWN_MAPPINGS_H
#define MONITOR_KNOWN_MAPPINGS_H

#include "monitor/proc_maps.h"

/* Records `mapping` if it is a shared or file mapping. No call in progress may overlap it. */
void pc_known_mappings_add(const struct pc_mapping *mapping) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Returns whether one recorded mapping contains `range`, and stores it in `out` if so. The result
 * is right only if no call has bypassed the hooks. The kernel may have split or merged the mapping.
 */
[[nodiscard]] bool pc_known_mappings_find(struct pc_range range, struct pc_mapping *out)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Ends the record of the mapping that contains `range`. */
void pc_known_mappings_remove(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
