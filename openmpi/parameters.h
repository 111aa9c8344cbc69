/* Exposes pincache's settings as the MCA parameters of a component. */
#ifndef OPENMPI_PARAMETERS_H
#define OPENMPI_PARAMETERS_H

#include "openmpi/ompi_compat.h"

#include <pincache/settings.h>

/* All ranks have the same parameters, so only one rank per host warns about an invalid one. */
static inline bool pc_mca_is_first_local_rank(void)
{
    return opal_process_info.my_local_rank == 0;
}

/*
 * Registers an MCA parameter for each setting of `scope`, and returns an OPAL error code. That is
 * OPAL_ERR_NOT_AVAILABLE if pc_mca_check_openmpi() fails, so a component calls this first.
 */
[[nodiscard]] int pc_mca_register_parameters(const mca_base_component_t *component,
                                             enum pincache_scope scope);

/* Warns about each OMPI_MCA_<framework>_pincache_* environment variable that is no parameter. */
void pc_mca_warn_unknown_parameters(const mca_base_component_t *component);

/*
 * Copies the parameters that the user has set into `config`, the config struct of the registered
 * scope. A valid PINCACHE_ variable takes precedence over a value from a parameter file. Ignores
 * an invalid value with a warning. Returns 0, or -E2BIG if a value is too long.
 */
[[nodiscard]] int pc_mca_apply_parameters(void *config);

/* Returns the value of PINCACHE_ENABLE or btl_pincache_enable. Any component may call it. */
bool pc_mca_is_enabled(void);

#endif
