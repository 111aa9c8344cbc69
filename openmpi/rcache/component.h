#ifndef OPENMPI_RCACHE_COMPONENT_H
#define OPENMPI_RCACHE_COMPONENT_H

#include "openmpi/ompi_compat.h"

/* The only symbol that mca_rcache_pincache.so exports. Open MPI's loader looks it up by name. */
[[gnu::visibility("default")]] extern mca_rcache_base_component_t mca_rcache_pincache_component;

#endif
