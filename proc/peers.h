/*
 * The peer table. It maps a process name to that peer's modex and to its endpoint on each module.
 * Modules and endpoints are opaque to it. All functions but init and destroy are thread-safe.
 */
#ifndef PROC_PEERS_H
#define PROC_PEERS_H

#include "proc/modex.h"

#include <pthread.h>
#include <sys/queue.h>

/* Embedded in an endpoint. A peer has at most one per module, and exists while it has any. */
struct pc_peer_entry {
    const void *module;
    SLIST_ENTRY(pc_peer_entry) list_entry;
};

struct pc_peer {
    uint64_t name;
    SLIST_HEAD(, pc_peer_entry) entries;
    struct pc_stored_modex *modex; /* nullptr until it is known */
};

struct pc_peers {
    pthread_mutex_t mutex; /* guards the table and its peers; no other lock is taken under it */
    void *table;           /* the root of a tsearch() tree of struct pc_peer */
};

void pc_peers_init(struct pc_peers *peers);

/* Every entry must have been removed. */
void pc_peers_destroy(struct pc_peers *peers);

/*
 * Adds `entry` to peer `name`, unless that has an entry of the same module. `*out` is the one that
 * the peer has afterwards. `modex` is copied; it is empty, or has passed pc_modex_decode().
 *
 * Returns -EEXIST if the peer has a different modex, or -ENOMEM. The table is then unchanged.
 */
[[nodiscard]] int pc_peers_insert(struct pc_peers *peers, uint64_t name, struct pc_bytes modex,
                                  struct pc_peer_entry *entry, struct pc_peer_entry **out);

/* Removes an entry of peer `name`. Removing the last one frees the peer. */
void pc_peers_remove(struct pc_peers *peers, uint64_t name, struct pc_peer_entry *entry);

/* Decodes a peer's modex. `*out` is valid while the peer exists. Returns -ENOENT if it has none. */
[[nodiscard]] int pc_peers_get_modex(struct pc_peers *peers, uint64_t name, struct pc_modex *out);

#endif
