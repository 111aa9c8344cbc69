/* Records which processes can use this component, and the BTL endpoint of each. */
#ifndef OPENMPI_OSC_PEERS_H
#define OPENMPI_OSC_PEERS_H

#include "openmpi/btl_service.h"
#include "openmpi/osc/mpi_compat.h"

/* Publishes in the modex that this process has the component. Returns an OPAL error code. */
[[nodiscard]] int pc_mca_open_peers(const mca_base_component_t *component);

/* Discards what was recorded about all processes. */
void pc_mca_close_peers(void);

/*
 * Returns whether every member of `group` has this component and an open BTL. It depends only on
 * the modex, so all members get the same result without communicating.
 */
bool pc_mca_is_group_supported(const struct pc_mca_btl_service *btl, MPI_Group group);

/* Returns whether the BTL reaches every other member. The result can differ between members. */
bool pc_mca_is_group_reachable(const struct pc_mca_btl_service *btl, MPI_Group group);

/* Returns the endpoint of the process with the BTL name `name`, or nullptr if it is unreachable. */
struct pincache_btl_endpoint *pc_mca_get_peer_endpoint(const struct pc_mca_btl_service *btl,
                                                       uint64_t name);

#endif
