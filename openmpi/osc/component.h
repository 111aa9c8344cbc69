#ifndef OPENMPI_OSC_COMPONENT_H
#define OPENMPI_OSC_COMPONENT_H

#include "openmpi/osc/mpi_compat.h"

/* The only symbol that mca_osc_pincache.so exports. Open MPI's loader looks it up by name. */
[[gnu::visibility("default")]] extern ompi_osc_base_component_t mca_osc_pincache_component;

#endif
