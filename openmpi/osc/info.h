/* The info keys of a window. */
#ifndef OPENMPI_OSC_INFO_H
#define OPENMPI_OSC_INFO_H

#include "openmpi/osc/mpi_compat.h"

/*
 * Applies the keys that `win` was created with, and subscribes to MPI_Win_set_info.
 * MPI_Win_get_info then reports them.
 */
void pc_mca_subscribe_to_info(MPI_Win win);

/* Returns the value of the key mpi_minimum_memory_alignment if it is a power of two, or else 0. */
size_t pc_mca_get_alignment(MPI_Win win);

#endif
