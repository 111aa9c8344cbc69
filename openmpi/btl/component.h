#ifndef OPENMPI_BTL_COMPONENT_H
#define OPENMPI_BTL_COMPONENT_H

#include "openmpi/btl_service.h"

/* The only symbol that mca_btl_pincache.so exports. Open MPI's loader looks it up by name. */
[[gnu::visibility("default")]] extern struct pc_mca_btl_component mca_btl_pincache_component;

#endif
