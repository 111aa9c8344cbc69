/* Implements fence, post and start, locks and flushes. */
#ifndef OPENMPI_OSC_SYNCHRONIZATION_H
#define OPENMPI_OSC_SYNCHRONIZATION_H

#include "openmpi/osc/mpi_compat.h"

void pc_mca_set_synchronization_functions(ompi_osc_base_module_t *module);

#endif
