/* The address range of the executable. */
#ifndef MONITOR_EXECUTABLE_H
#define MONITOR_EXECUTABLE_H

#include "monitor/proc_maps.h"

/* Finds the inode number of the executable's file. */
void pc_executable_init(void) PC_EXCLUDES(PC_PROCESS_LOCK);

/* Returns whether `mapping` maps the executable's own file, as the kernel or the loader did. */
bool pc_executable_has_mapping(const struct pc_mapping *mapping) PC_REQUIRES(PC_PROCESS_LOCK);

#endif
