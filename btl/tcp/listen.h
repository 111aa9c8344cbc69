/*
 * The target's side of connection setup. Until a socket's handshake request has been verified,
 * nothing else is read from it. Only the progress thread uses a listener, so it has no lock.
 */
#ifndef BTL_TCP_LISTEN_H
#define BTL_TCP_LISTEN_H

#include "btl/tcp/connection.h"
#include "btl/tcp/interfaces.h"

struct pc_tcp_listener {
    struct pincache_btl_module *module;
    struct pc_tcp_connection_set *connections;
    ev_io watchers[PC_TCP_MAX_ADDRESSES]; /* one for each listening socket */
    unsigned watcher_count;
    TAILQ_HEAD(, pc_tcp_unauthenticated_socket) unauthenticated_sockets; /* the oldest first */
    unsigned unauthenticated_count;
    ev_timer resume_timer; /* runs while accepting is suspended for lack of descriptors */
    bool has_warned;       /* about that lack */
};

/*
 * Listens on each selected address of `network`, and stores the ports there. `*listener` must be
 * zeroed. Call pc_tcp_close_listener() even if this fails.
 */
[[nodiscard]] int pc_tcp_open_listener(struct pc_tcp_listener *listener,
                                       struct pc_tcp_network *network,
                                       const struct pincache_btl_config *config);

/* Starts to accept connections into `connections`. pc_module_add() has been called for `module`. */
void pc_tcp_start_listener(struct pc_tcp_listener *listener, struct pincache_btl_module *module,
                           struct pc_tcp_connection_set *connections);

/* Accepts a zeroed listener too. */
void pc_tcp_close_listener(struct pc_tcp_listener *listener);

#endif
