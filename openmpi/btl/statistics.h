/* Adds what only the component knows to the statistics of the BTL's first module. */
#ifndef OPENMPI_BTL_STATISTICS_H
#define OPENMPI_BTL_STATISTICS_H

#include <pincache/settings.h>

/* The `extend_record` function of the host's cache config. */
bool pc_mca_extend_record(void *context, struct pincache_record *record);

#endif
