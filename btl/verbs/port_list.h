/* Lists the machine's RDMA ports, and decides which of them are usable. */
#ifndef BTL_VERBS_PORT_LIST_H
#define BTL_VERBS_PORT_LIST_H

#include "btl/verbs/port.h"

#include <pincache/settings.h>

struct pc_verbs_port_list {
    struct ibv_device **devices;
    struct pc_verbs_port *ports; /* sorted by descending bandwidth */
    size_t count;
};

/*
 * Lists every port, usable or not. Returns -ENODEV if the kernel has no RDMA device, and -ENETDOWN
 * if libibverbs can use none of the kernel's devices. For `uses_atomics`, see ranking.h.
 */
[[nodiscard]] int pc_verbs_list_ports(const struct pincache_btl_config *config, bool uses_atomics,
                                      struct pc_verbs_port_list *out);
void pc_verbs_free_port_list(struct pc_verbs_port_list *list);

#endif
