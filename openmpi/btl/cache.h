/* Implements libpincache-btl's cache interface on an Open MPI rcache module. */
#ifndef OPENMPI_BTL_CACHE_H
#define OPENMPI_BTL_CACHE_H

#include <pincache/btl.h>

/* The value of btl_pincache_rcache: the name of the rcache component to use. */
extern char *pc_mca_rcache_name;

extern const struct pincache_btl_cache_ops pc_mca_cache_ops;

#endif
