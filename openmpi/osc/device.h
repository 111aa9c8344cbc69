/* Copies the origin's buffers in device memory to and from the host, through Open MPI's driver. */
#ifndef OPENMPI_OSC_DEVICE_H
#define OPENMPI_OSC_DEVICE_H

#include "openmpi/osc/mpi_compat.h"
#include "openmpi/osc/protocol/osc.h"

#include <pincache/device.h>

/* A buffer as the program passed it to a one-sided call. */
struct pc_mca_buffer {
    void *address;
    int count;
    MPI_Datatype datatype;
};

/* Returns whether `buffer` has data, and that is in device memory. */
static inline bool pc_mca_is_device_buffer(const struct pc_osc_buffer *buffer)
{
    return buffer->count && buffer->layout->size &&
           pc_mca_is_device_memory(
               (void *)((uintptr_t)buffer->address + (uintptr_t)buffer->layout->lower_bound));
}

/* Returns whether `address` is on a device whose driver pincache cannot use for a window's memory.
 */
static inline bool pc_mca_is_foreign_device_memory(const void *address)
{
    return pc_mca_is_device_memory(address) && pincache_device_contains(address) <= 0;
}

/*
 * If `buffer`, which describes `source`, is in device memory, replaces it by a packed copy on the
 * host, whose address is also stored in *copy for free(). Returns 0 or a negative errno.
 */
[[nodiscard]] int pc_mca_stage_buffer(const struct pc_mca_buffer *source,
                                      struct pc_osc_buffer *buffer, void **copy);

/* Copy between `buffer` and its packed data on the host. They return 0 or a negative errno. */
[[nodiscard]] int pc_mca_pack_buffer(const struct pc_mca_buffer *buffer, void *packed);
[[nodiscard]] int pc_mca_unpack_buffer(const void *packed, const struct pc_mca_buffer *buffer);

#endif
