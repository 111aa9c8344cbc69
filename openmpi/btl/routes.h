/* Records which transport Open MPI uses for each peer. All functions are thread-safe. */
#ifndef OPENMPI_BTL_ROUTES_H
#define OPENMPI_BTL_ROUTES_H

#include "openmpi/btl/module.h"

/* Records that `module` reaches `proc`, or that it does not. */
void pc_mca_record_route(const struct pc_mca_module *module, const opal_proc_t *proc,
                         bool is_reachable);

/* Records that Open MPI has rejected the endpoint of `module` because it prefers another module. */
void pc_mca_record_rejection(const struct pc_mca_module *module, const opal_proc_t *proc);

/*
 * Returns the number of peers on other hosts for which Open MPI prefers another BTL. If that is
 * not 0, stores the name of that BTL in *btl_name.
 */
size_t pc_mca_get_outranked_count(const char **btl_name);

/* Discards all records. */
void pc_mca_clear_routes(void);

/*
 * For programs, which find it with dlsym(). Returns "verbs" or "tcp" if this BTL carries the
 * messages to the rank `world_rank` of MPI_COMM_WORLD, and "other" if it does not. Returns nullptr
 * if the BTL is not in use, or if Open MPI has not added that rank yet.
 */
[[gnu::visibility("default")]] const char *mca_btl_pincache_get_transport(int world_rank);

#endif
