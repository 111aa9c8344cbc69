/* Extensions to Open MPI's rcache interface, for a BTL that uses the pincache rcache component. */
#ifndef PINCACHE_OPENMPI_RCACHE_H
#define PINCACHE_OPENMPI_RCACHE_H

#include <pincache/rcache.h>

/* pincache's own components include their declarations of the framework first. */
#ifndef OPENMPI_ABI_RCACHE_H
#include <opal/mca/rcache/rcache.h>
#endif

/* A `cache_name` with this prefix marks the resources as a struct pincache_mca_resources. */
#define PINCACHE_MCA_RESOURCES "pincache-resources:"

/*
 * Pass &super to mca_rcache_base_module_create(). Other rcache components read only `super`.
 *
 * With these resources, a failed `register_mem` may set errno to the cause; the values mean the
 * same as the results of `pin` in <pincache/rcache.h>. A failed `rcache_register` also sets errno.
 */
struct pincache_mca_resources {
    mca_rcache_base_resources_t super;
    const struct pincache_config *config; /* may be NULL; MCA parameters override its fields */
    unsigned flags; /* registrar flags; without this struct they are PINCACHE_UNPIN_IN_CALLS */
};

#endif
