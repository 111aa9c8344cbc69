/* Exposes the cache counters as MPI_T performance variables, summed over the process's caches. */
#ifndef OPENMPI_RCACHE_COUNTERS_H
#define OPENMPI_RCACHE_COUNTERS_H

#include "openmpi/ompi_compat.h"

#include <pincache/rcache.h>

#include <sys/queue.h>

/* An entry in the list of open caches. The caller provides the storage and sets `cache`. */
struct pc_mca_counter_source {
    struct pincache *cache;
    LIST_ENTRY(pc_mca_counter_source) link;
};

void pc_mca_register_counters(const mca_base_component_t *component);

void pc_mca_add_counter_source(struct pc_mca_counter_source *source);

/* Call this before closing source->cache. Its totals and peaks remain part of the sums. */
void pc_mca_remove_counter_source(struct pc_mca_counter_source *source);

#endif
