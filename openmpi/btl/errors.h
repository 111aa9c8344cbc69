/* Passes fatal errors to Open MPI, or aborts the job where Open MPI has no error handler. */
#ifndef OPENMPI_BTL_ERRORS_H
#define OPENMPI_BTL_ERRORS_H

#include "openmpi/btl_service.h"

#include <pincache/btl.h>

/* btl_register_error. All modules share one `callback`; nullptr removes it. `btl` is unused. */
int pc_mca_set_error_callback(mca_btl_base_module_t *btl,
                              mca_btl_base_module_error_cb_fn_t callback);

/* Implements struct pc_mca_btl_service. */
void pc_mca_set_failure_callback(pc_mca_failure_callback *callback);

/* Calls the failure callback, if one is set. */
void pc_mca_notify_peer_failure(struct pincache_btl_endpoint *peer, int error);

/* Has the effect of MPI_Abort with status 1. The runtime prints `text`. */
[[noreturn]] void pc_mca_abort_job(const char *text);

/*
 * Call this before passing the negative errno `error` to Open MPI. If it means that a peer has
 * died, sleeps once per process so that mpirun can end the job first. mpirun reports only the first
 * cause, so an abort by this rank would hide the dead rank's exit status. It does not sleep
 * under fault tolerance.
 */
void pc_mca_wait_for_runtime_abort(int error);

/*
 * Prints `text` with the ranks and hosts involved, and calls Open MPI's error handler, which
 * normally ends the job. `peer` may be nullptr. `error` is a negative errno.
 */
void pc_mca_report_fatal_error(struct pincache_btl_endpoint *peer, int error, const char *text);

/* Returns whether Open MPI 5's fault tolerance is on, so that the job outlives a dead rank. */
bool pc_mca_is_fault_tolerant(void);

#endif
