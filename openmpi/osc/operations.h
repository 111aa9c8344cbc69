/* Implements put, get and the accumulate calls, with and without a request. */
#ifndef OPENMPI_OSC_OPERATIONS_H
#define OPENMPI_OSC_OPERATIONS_H

#include "openmpi/osc/mpi_compat.h"

void pc_mca_set_operation_functions(ompi_osc_base_module_t *module);

#endif
