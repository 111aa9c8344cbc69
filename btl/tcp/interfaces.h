/* This host's addresses, and those that PINCACHE_TCP_INCLUDE and PINCACHE_TCP_EXCLUDE select. */
#ifndef BTL_TCP_INTERFACES_H
#define BTL_TCP_INTERFACES_H

#include "btl/tcp/address.h"

#include <pincache/btl.h>

#include <net/if.h>

constexpr unsigned PC_TCP_MAX_ADDRESSES = 32;
constexpr size_t PC_TCP_NETWORK_ID_SIZE = 16;

struct pc_tcp_network {
    uint8_t id[PC_TCP_NETWORK_ID_SIZE]; /* equal in processes that share a loopback interface */
    struct pc_tcp_address selected[PC_TCP_MAX_ADDRESSES];
    char interface_names[PC_TCP_MAX_ADDRESSES][IF_NAMESIZE]; /* of each selected address */
    unsigned selected_count;
    struct pc_ip_address *local_ips; /* every address of this host, selected or not */
    size_t local_ip_count;
};

/*
 * Fills `out`, and calls `report` for each address unless `report` is nullptr. Returns -EINVAL for
 * a malformed subnet in `config`, and -ENODEV if no address is selected.
 */
[[nodiscard]] int pc_tcp_scan_network(const struct pincache_btl_config *config,
                                      void (*report)(void *, const struct pincache_btl_finding *),
                                      void *context, struct pc_tcp_network *out);

/* Asks the socket `fd` for the speed of the interface `name`. An unknown one counts as 10 Gbit/s.
 */
uint32_t pc_tcp_get_speed_mbps(int fd, const char *name);

void pc_tcp_free_network(struct pc_tcp_network *network);

#endif
