/* Exchanges addresses through Open MPI's modex, and creates and removes the peers' endpoints. */
#ifndef OPENMPI_BTL_PEERS_H
#define OPENMPI_BTL_PEERS_H

#include "openmpi/ompi_compat.h"

#include <pincache/btl.h>

/* Publishes the addresses of the open BTL. Returns 0 or -EIO. */
[[nodiscard]] int pc_mca_publish_addresses(void);

/*
 * Publishes that this process does not use the BTL. PMIx would make each peer wait several seconds
 * for a missing key.
 */
void pc_mca_publish_unavailable(void);

/* Returns whether the job's PML is ob1, the only one that uses BTLs. Open MPI must have chosen. */
bool pc_mca_is_ob1_selected(void);

/*
 * btl_add_procs, which starts the BTL. Under another PML it starts nothing, and no peer is
 * reachable. Sets endpoints[i] to nullptr for an unreachable peer. `reachable` may be nullptr.
 */
int pc_mca_add_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable);

/* btl_add_procs for a BTL that has not started. It reaches no peer, but applies the policy. */
int pc_mca_check_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                       struct mca_btl_base_endpoint_t **endpoints, opal_bitmap_t *reachable);

/* btl_del_procs. Does nothing once pc_mca_retain_endpoint() has been called. */
int pc_mca_remove_peers(mca_btl_base_module_t *btl, size_t count, opal_proc_t **procs,
                        struct mca_btl_base_endpoint_t **endpoints);

/* These two implement struct pc_mca_btl_service. */
bool pc_mca_has_addresses(opal_process_name_t name);
struct pincache_btl_endpoint *pc_mca_retain_endpoint(opal_process_name_t name);

/*
 * Returns the next rail to the peer of `endpoint` that may carry a stripe, or nullptr. Open MPI has
 * the endpoint of the first rail.
 */
struct pincache_btl_endpoint *pc_mca_get_next_rail(struct pincache_btl_endpoint *endpoint);

#endif
