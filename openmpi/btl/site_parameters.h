/* The parameters that a site has set for Open MPI's tcp and openib BTLs, which pincache replaces.
 */
#ifndef OPENMPI_BTL_SITE_PARAMETERS_H
#define OPENMPI_BTL_SITE_PARAMETERS_H

#include <pincache/settings.h>

/* Copies those parameters into `config`, unless pincache's corresponding settings are given. */
void pc_mca_apply_site_parameters(struct pincache_btl_config *config);

/*
 * Returns whether the tcp transport must leave the site's port range in `config` to btl/tcp, which
 * is loaded and takes one port in each process too.
 */
bool pc_mca_is_port_range_reserved(const struct pincache_btl_config *config);

#endif
