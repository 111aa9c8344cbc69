/*
 * Asks a peer's kernel whether it is reachable, which needs no help from the peer process. That
 * tells a stopped process from a silent host.
 */
#ifndef BTL_VERBS_CM_LIVENESS_H
#define BTL_VERBS_CM_LIVENESS_H

#include "btl/verbs/device.h"

/*
 * Returns whether the host of the rdma_cm listener at `listener` answers through `device`. It
 * blocks for one round trip, or for a few seconds if there is no answer.
 */
bool pc_verbs_probe_host(const struct pc_verbs_device *device, union pc_socket_address listener);

#endif
