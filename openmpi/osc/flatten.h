/* Converts an MPI datatype to the protocol's layout: runs of equally spaced blocks. */
#ifndef OPENMPI_OSC_FLATTEN_H
#define OPENMPI_OSC_FLATTEN_H

#include "openmpi/osc/mpi_compat.h"
#include "openmpi/osc/protocol/types.h"

struct pc_mca_datatype {
    struct pc_osc_layout layout;
    enum pc_osc_type element_type;
    struct pc_osc_run runs[];
};

/*
 * Returns the layout of the committed datatype `handle` for free(), without its `element_type`.
 * Returns nullptr if memory is exhausted, and sets pincache_last_error().
 */
struct pc_mca_datatype *pc_mca_flatten_datatype(MPI_Datatype handle);

#endif
