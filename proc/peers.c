#include "proc/peers.h"

#include <pincache/error.h>

#include <assert.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A modex is stored encoded, which is its smallest form. */
struct pc_stored_modex {
    uint32_t size;
    uint8_t bytes[];
};

void pc_peers_init(struct pc_peers *peers)
{
    *peers = (struct pc_peers){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void pc_peers_destroy(struct pc_peers *peers)
{
    assert(!peers->table);
    pthread_mutex_destroy(&peers->mutex);
}

static int compare_names(const void *first, const void *second)
{
    const struct pc_peer *left = first, *right = second;

    return (left->name > right->name) - (left->name < right->name);
}

static struct pc_peer *find_peer(struct pc_peers *peers, uint64_t name)
{
    struct pc_peer **node = tfind(&(struct pc_peer){.name = name}, &peers->table, compare_names);

    return node ? *node : nullptr;
}

/* Returns nullptr if memory is exhausted. */
static struct pc_peer *find_or_create_peer(struct pc_peers *peers, uint64_t name)
{
    struct pc_peer *peer = find_peer(peers, name);

    if (peer || !(peer = calloc(1, sizeof(*peer))))
        return peer;
    peer->name = name;
    if (tsearch(peer, &peers->table, compare_names))
        return peer;
    free(peer);
    return nullptr;
}

static void free_peer_if_unused(struct pc_peers *peers, struct pc_peer *peer)
{
    if (!SLIST_EMPTY(&peer->entries))
        return;
    tdelete(peer, &peers->table, compare_names);
    free(peer->modex);
    free(peer);
}

static int report_out_of_memory(uint64_t name)
{
    return pincache_fail(-ENOMEM, "out of memory for peer " PC_NAME_FORMAT, PC_NAME_ARGS(name));
}

static int set_modex(struct pc_peer *peer, struct pc_bytes modex)
{
    if (peer->modex) {
        if (modex.size == peer->modex->size &&
            memcmp(modex.data, peer->modex->bytes, modex.size) == 0)
            return 0;
        return pincache_fail(-EEXIST,
                             "peer " PC_NAME_FORMAT " was added with a different modex; remove its "
                             "endpoints first, or give each process a unique name",
                             PC_NAME_ARGS(peer->name));
    }
    peer->modex = malloc(sizeof(*peer->modex) + modex.size);
    if (!peer->modex)
        return report_out_of_memory(peer->name);
    memcpy(peer->modex->bytes, modex.data, modex.size);
    peer->modex->size = (uint32_t)modex.size;
    return 0;
}

static struct pc_peer_entry *find_or_add_entry(struct pc_peer *peer, struct pc_peer_entry *entry)
{
    struct pc_peer_entry *existing;

    SLIST_FOREACH (existing, &peer->entries, list_entry)
        if (existing->module == entry->module)
            return existing;
    SLIST_INSERT_HEAD(&peer->entries, entry, list_entry);
    return entry;
}

int pc_peers_insert(struct pc_peers *peers, uint64_t name, struct pc_bytes modex,
                    struct pc_peer_entry *entry, struct pc_peer_entry **out)
{
    pthread_mutex_lock(&peers->mutex);

    struct pc_peer *peer = find_or_create_peer(peers, name);
    int ret = !peer ? report_out_of_memory(name) : modex.size ? set_modex(peer, modex) : 0;

    if (peer && ret == 0)
        *out = find_or_add_entry(peer, entry);
    else if (peer)
        free_peer_if_unused(peers, peer);
    pthread_mutex_unlock(&peers->mutex);
    return ret;
}

void pc_peers_remove(struct pc_peers *peers, uint64_t name, struct pc_peer_entry *entry)
{
    pthread_mutex_lock(&peers->mutex);

    struct pc_peer *peer = find_peer(peers, name);

    assert(peer);
    SLIST_REMOVE(&peer->entries, entry, pc_peer_entry, list_entry);
    free_peer_if_unused(peers, peer);
    pthread_mutex_unlock(&peers->mutex);
}

int pc_peers_get_modex(struct pc_peers *peers, uint64_t name, struct pc_modex *out)
{
    pthread_mutex_lock(&peers->mutex);

    const struct pc_peer *peer = find_peer(peers, name);
    int ret = peer && peer->modex
                  ? pc_modex_decode(name, peer->modex->bytes, peer->modex->size, out)
                  : -ENOENT;

    pthread_mutex_unlock(&peers->mutex);
    return ret;
}
