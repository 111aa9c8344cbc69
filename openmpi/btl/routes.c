#include "openmpi/btl/routes.h"

#include "util/atomic.h"

#include <pthread.h>
#include <search.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A module can only raise a peer's route to a later value. */
enum route : uint8_t { ROUTE_UNREACHABLE, ROUTE_TCP, ROUTE_VERBS, ROUTE_OUTRANKED };

struct peer {
    uint64_t name;
    enum route route;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *peers; /* a tsearch() tree of struct peer, guarded by `mutex` */

/* Writers hold `mutex`. The name is constant while the count is not 0. */
static size_t outranked_count;
static char outranking_btl_name[64];

static int compare_peers(const void *left, const void *right)
{
    uint64_t left_name = ((const struct peer *)left)->name;
    uint64_t right_name = ((const struct peer *)right)->name;

    return (left_name > right_name) - (left_name < right_name);
}

static struct peer *find_peer(opal_process_name_t name)
{
    struct peer **node =
        tfind(&(struct peer){.name = pc_mca_encode_name(name)}, &peers, compare_peers);

    return node ? *node : nullptr;
}

/* Returns nullptr if memory is exhausted. The peer then has no record. */
static struct peer *find_or_add_peer(opal_process_name_t name)
{
    struct peer *peer = find_peer(name);

    if (peer || !(peer = malloc(sizeof(*peer))))
        return peer;
    *peer = (struct peer){.name = pc_mca_encode_name(name)};
    if (tsearch(peer, &peers, compare_peers))
        return peer;
    free(peer);
    return nullptr;
}

static enum route get_module_route(const struct pc_mca_module *module)
{
    return pc_mca_is_verbs_module(module->library_module) ? ROUTE_VERBS : ROUTE_TCP;
}

void pc_mca_record_route(const struct pc_mca_module *module, const opal_proc_t *proc,
                         bool is_reachable)
{
    pthread_mutex_lock(&mutex);

    struct peer *peer = find_or_add_peer(proc->proc_name);

    if (peer && is_reachable && peer->route < get_module_route(module))
        peer->route = get_module_route(module);
    pthread_mutex_unlock(&mutex);
}

static bool reaches_other_hosts(const char *btl_name)
{
    static const char *const local_names[] = {"self", "vader", "sm", "smcuda"};

    for (size_t i = 0; i < countof(local_names); i++)
        if (strcmp(btl_name, local_names[i]) == 0)
            return false;
    return true;
}

/* Returns the name of the network BTL that has the highest exclusivity above that of `module`. */
static const char *find_outranking_btl(const struct pc_mca_module *module)
{
    uint32_t exclusivity = module->super.btl_exclusivity;
    const char *best_name = "unknown";
    mca_btl_base_selected_module_t *item;

    OPAL_LIST_FOREACH(item, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
    {
        const char *name = item->btl_component->btl_version.mca_component_name;

        if (item->btl_component != module->super.btl_component && reaches_other_hosts(name) &&
            item->btl_module->btl_exclusivity > exclusivity) {
            exclusivity = item->btl_module->btl_exclusivity;
            best_name = name;
        }
    }
    return best_name;
}

void pc_mca_record_rejection(const struct pc_mca_module *module, const opal_proc_t *proc)
{
    pthread_mutex_lock(&mutex);

    struct peer *peer = find_peer(proc->proc_name);

    /* If the routes differ, Open MPI only prefers this BTL's verbs to its tcp. */
    if (peer && peer->route == get_module_route(module)) {
        peer->route = ROUTE_OUTRANKED;
        if (!pc_mca_is_on_this_host(proc)) {
            if (!outranked_count)
                snprintf(outranking_btl_name, sizeof(outranking_btl_name), "%s",
                         find_outranking_btl(module));
            /* Pairs with the load in pc_mca_get_outranked_count(). */
            PC_STORE_RELEASE(outranked_count, outranked_count + 1);
        }
    }
    pthread_mutex_unlock(&mutex);
}

size_t pc_mca_get_outranked_count(const char **btl_name)
{
    *btl_name = outranking_btl_name;
    /* Pairs with the store in pc_mca_record_rejection(), which publishes the name. */
    return PC_LOAD_ACQUIRE(outranked_count);
}

void pc_mca_clear_routes(void)
{
    pthread_mutex_lock(&mutex);
    tdestroy(peers, free);
    peers = nullptr;
    PC_STORE_RELAXED(outranked_count, 0);
    pthread_mutex_unlock(&mutex);
}

const char *mca_btl_pincache_get_transport(int world_rank)
{
    static const char *const names[] = {[ROUTE_UNREACHABLE] = "other",
                                        [ROUTE_TCP] = "tcp",
                                        [ROUTE_VERBS] = "verbs",
                                        [ROUTE_OUTRANKED] = "other"};

    pthread_mutex_lock(&mutex);

    const struct peer *peer =
        peers ? find_peer((opal_process_name_t){OPAL_PROC_MY_NAME.jobid, (uint32_t)world_rank})
              : nullptr;
    const char *name = peer ? names[peer->route] : nullptr;

    pthread_mutex_unlock(&mutex);
    return name;
}
