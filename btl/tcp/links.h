/* Finds the links to a peer's host: pairs of addresses that do not share a local interface. */
#ifndef BTL_TCP_LINKS_H
#define BTL_TCP_LINKS_H

#include "btl/tcp/route.h"
#include "btl/tcp/wire.h"

struct pc_tcp_link {
    struct pc_ip_address local;
    struct pc_tcp_address remote; /* a listener of the peer, in the subnet of `local` */
};

/*
 * Lists the links to the peer with the port `record`, and returns their count. The first is that of
 * the connected socket `fd`, and `*speed_mbps` is its speed. Returns 0 unless `fd` leads to another
 * host in a local subnet.
 */
unsigned pc_tcp_find_links(const struct pc_tcp_network *network, struct pc_bytes record, int fd,
                           struct pc_tcp_link out[PC_TCP_MAX_LINKS], uint32_t *speed_mbps);

#endif
