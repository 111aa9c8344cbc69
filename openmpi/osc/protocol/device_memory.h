/* Window memory on a GPU, which only its driver or an RDMA adapter can access. */
#ifndef OPENMPI_OSC_PROTOCOL_DEVICE_MEMORY_H
#define OPENMPI_OSC_PROTOCOL_DEVICE_MEMORY_H

#include "openmpi/osc/protocol/types.h"

#include <pincache/btl.h>
#include <pincache/device.h>

#include <sys/types.h>

/* In place of the ID of the process that has the memory: this process's device. */
constexpr pid_t PC_OSC_DEVICE_PID = -1;

/* Returns 0 for this process's own memory, or PC_OSC_DEVICE_PID. */
static inline pid_t pc_osc_get_local_pid(bool may_be_on_device, uint64_t address)
{
    return may_be_on_device && pincache_device_contains((void *)address) > 0 ? PC_OSC_DEVICE_PID
                                                                             : 0;
}

/* As pincache_btl_register(), but fails if the processor would then access device memory. */
[[nodiscard]] int pc_osc_register_memory(struct pincache_btl_endpoint *endpoint, void *address,
                                         size_t length, unsigned access, bool is_on_device,
                                         struct pincache_btl_registration **out);

/* Reads the blocks of `run` into `packed`, or writes them from it. */
[[nodiscard]] int pc_osc_copy_device_memory(const struct pc_osc_run *run, char *packed,
                                            bool is_write);

#endif
