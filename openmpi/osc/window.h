/* Creates and frees windows, and attaches memory to dynamic ones. */
#ifndef OPENMPI_OSC_WINDOW_H
#define OPENMPI_OSC_WINDOW_H

#include "openmpi/btl_service.h"
#include "openmpi/osc/mpi_compat.h"
#include "openmpi/osc/protocol/osc.h"

/*
 * Collective. Creates the module of `win`, and returns an MPI error code. The parameters after
 * `win` are those of osc_select.
 */
[[nodiscard]] int pc_mca_create_window(struct pc_osc_engine *engine,
                                       const struct pc_mca_btl_service *btl, MPI_Win win,
                                       void **base, size_t size, int displacement_unit,
                                       MPI_Comm comm, int flavor);

/* Destroys the modules that Open MPI has not freed, as after an error in MPI_Win_free. */
void pc_mca_destroy_remaining_windows(void);

#endif
