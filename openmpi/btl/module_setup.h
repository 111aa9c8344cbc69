/* Creates the Open MPI modules, and sets their functions, priority, size limits and flags. */
#ifndef OPENMPI_BTL_MODULE_SETUP_H
#define OPENMPI_BTL_MODULE_SETUP_H

#include <pincache/settings.h>

#include "openmpi/ompi_compat.h"

/*
 * Registers the MCA parameters that every BTL has, such as btl_pincache_eager_limit. Where one is
 * 0, each module takes the value from its transport. Returns an OPAL error code.
 */
[[nodiscard]] int pc_mca_register_module_parameters(void);

/* Fills pc_mca_btl.modules from the open pc_mca_btl.library. Returns 0 or -ENOMEM. */
[[nodiscard]] int pc_mca_create_modules(const struct pincache_btl_config *config);

/*
 * Returns a module for a BTL that has not started. It carries no data, and exists so that Open MPI
 * reports the peers to which PINCACHE_FALLBACK applies.
 */
mca_btl_base_module_t *pc_mca_create_policy_module(void);

#endif
