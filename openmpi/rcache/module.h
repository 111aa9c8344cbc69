/* Implements Open MPI's rcache module interface. Each module has one pincache cache. */
#ifndef OPENMPI_RCACHE_MODULE_H
#define OPENMPI_RCACHE_MODULE_H

#include "openmpi/ompi_compat.h"

/*
 * The component's rcache_init. Copies `resources`. On failure, warns and returns nullptr. The
 * module's rcache_finalize frees it.
 */
mca_rcache_base_module_t *pc_mca_create_rcache(mca_rcache_base_resources_t *resources);

#endif
