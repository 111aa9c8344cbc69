/* Selects the GID by which peers address a port. */
#ifndef BTL_VERBS_GID_H
#define BTL_VERBS_GID_H

#include "btl/verbs/port.h"

#include <pincache/settings.h>

/*
 * Sets the address, the GID index and the interface of an active port. Returns false, and sets
 * `port->unusable_reason`, if the port has no GID that `config` allows.
 */
[[nodiscard]] bool pc_verbs_select_gid(struct ibv_context *context,
                                       const struct pincache_btl_config *config,
                                       struct pc_verbs_port *port);

/* Returns the index that the selected GID of a RoCE port has now, or -1 if it has been removed. */
int pc_verbs_find_gid_index(struct ibv_context *context, const struct pc_verbs_port *port);

#endif
