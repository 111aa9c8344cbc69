#ifndef MONITOR_FILE_FORK_RELATIVES_H
#define MONITOR_FILE_FORK_RELATIVES_H

#include "util/process.h"

/* Call it once in each process, before its hooks record any mapping. */
void pc_fork_relatives_reset(void) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Returns false only if no other process can have a mapping of this one: every process that is
 * related to it by fork has exited or called exec. If `is_mapped_here`, the mapping was created
 * after pc_fork_relatives_reset(), so only the children since then count.
 */
bool pc_may_have_fork_relatives(bool is_mapped_here) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
