/* Access to the private memory of another process of this host, which need make no call. */
#ifndef OPENMPI_OSC_PROTOCOL_PROCESS_MEMORY_H
#define OPENMPI_OSC_PROTOCOL_PROCESS_MEMORY_H

#include "openmpi/osc/protocol/types.h"

#include <sys/types.h>

/* Reads the blocks of `run` in the process `pid` into `packed`, or writes them from it. */
[[nodiscard]] int pc_osc_copy_process_memory(pid_t pid, const struct pc_osc_run *run, void *packed,
                                             bool is_write);

#endif
