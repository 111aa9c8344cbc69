#ifndef MONITOR_HOOKS_INITIAL_SCAN_H
#define MONITOR_HOOKS_INITIAL_SCAN_H

#include "util/process.h"

/*
 * Gives PC_VMA_HOOKED to the mappings that existed before the hooks did, or whose events were lost.
 * Clears pc_has_unrecorded_mappings, or sets it if /proc cannot be read.
 */
void pc_scan_existing_mappings(void) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
