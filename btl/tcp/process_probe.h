/*
 * Tells a stopped process from a running one and from a silent host, for another transport whose
 * connect request gets no reply. The probe sends an incomplete handshake to the process's
 * listeners. A running process closes such a socket at once, whereas only the kernel answers for a
 * stopped one. Progress thread only; nothing here blocks.
 */
#ifndef BTL_TCP_PROCESS_PROBE_H
#define BTL_TCP_PROCESS_PROBE_H

#include "btl/tcp/interfaces.h"
#include "btl/transport.h"

/* Probes the addresses in the peer's port `record`. Returns nullptr if memory is exhausted. */
struct pc_process_probe *pc_tcp_start_process_probe(struct pincache_btl_module *module,
                                                    const struct pc_tcp_network *network,
                                                    struct pc_bytes record);

#endif
