/* The state of one MPI window, and the conversion of its errors. */
#ifndef OPENMPI_OSC_MODULE_H
#define OPENMPI_OSC_MODULE_H

#include "openmpi/btl_service.h"
#include "openmpi/osc/mpi_compat.h"
#include "openmpi/osc/protocol/osc.h"

#include <sys/queue.h>

struct pc_mca_window {
    ompi_osc_base_module_t super;
    struct pc_osc_window *protocol;
    const struct pc_mca_btl_service *btl;
    MPI_Comm comm;             /* the program's communicator; valid only during creation */
    bool allows_device_memory; /* as in the protocol's config */
    LIST_ENTRY(pc_mca_window) list_entry;
};

static inline struct pc_mca_window *pc_mca_get_window(MPI_Win win)
{
    return (struct pc_mca_window *)win->w_osc_module;
}

/* Returns the MPI error class of the protocol's negative errno `error`. */
int pc_mca_get_error_class(int error);

/*
 * As pc_mca_get_error_class(), for the result of a call on `win`. Also prints
 * pincache_last_error() if the window's error handler will end the job.
 */
[[gnu::cold]] int pc_mca_report_window_error(MPI_Win win, int error);

/* Converts the protocol's result into the code that Open MPI passes to the window's handler. */
static inline int pc_mca_convert_result(MPI_Win win, int ret)
{
    return OPAL_LIKELY(ret >= 0) ? MPI_SUCCESS : pc_mca_report_window_error(win, ret);
}

#endif
