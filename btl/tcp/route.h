/*
 * The port record, which lists a process's listening addresses in its modex, and the choice among
 * the addresses in a peer's record.
 *
 * A record is network_id:16, followed for each address by size:1 (4 or 16), ip:size and port:2.
 * The numbers after the colons are byte counts, and the fields are in network order.
 */
#ifndef BTL_TCP_ROUTE_H
#define BTL_TCP_ROUTE_H

#include "btl/tcp/interfaces.h"
#include "proc/modex.h"

constexpr size_t PC_TCP_MAX_RECORD_SIZE =
    PC_TCP_NETWORK_ID_SIZE + PC_TCP_MAX_ADDRESSES * (1 + sizeof(struct pc_ip_address) + 2);

/* Writes the record for the selected addresses of `network`, and returns its size. */
size_t pc_tcp_encode_record(const struct pc_tcp_network *network,
                            uint8_t out[PC_TCP_MAX_RECORD_SIZE]);

/*
 * Lists the addresses in a peer's `record` that may be reachable from `network`, the most likely
 * first. Returns their count, which is 0 for a malformed record.
 */
unsigned pc_tcp_find_routes(const struct pc_tcp_network *network, struct pc_bytes record,
                            struct pc_tcp_address out[PC_TCP_MAX_ADDRESSES]);

#endif
