/* Caches the layout and the element type of each MPI datatype that a window uses. */
#ifndef OPENMPI_OSC_DATATYPE_H
#define OPENMPI_OSC_DATATYPE_H

#include "openmpi/osc/flatten.h"

/* The element type of a datatype that mixes several, or whose elements have no reductions. */
constexpr enum pc_osc_type PC_MCA_NO_ELEMENT_TYPE = PC_OSC_TYPE_COUNT;

/* Prepares the cache at the first call, which must follow MPI's initialization. */
[[nodiscard]] int pc_mca_open_datatypes(void);

/* Frees the predefined types' entries. A derived type's entry is freed with the type. */
void pc_mca_close_datatypes(void);

/*
 * Returns the entry of the committed datatype `handle`, which is valid until that is freed. Returns
 * nullptr if memory is exhausted, and sets pincache_last_error().
 */
const struct pc_mca_datatype *pc_mca_get_datatype(MPI_Datatype handle);

#endif
