#include "btl/pairing.h"
#include "btl/validate.h"
#include "util/cancellation.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static struct pincache_btl_endpoint *create_endpoint(struct pincache_btl_module *module,
                                                     uint64_t name)
{
    struct pincache_btl_endpoint *endpoint = malloc(sizeof(*endpoint));
    int error = module->state->connections.error;

    if (!endpoint)
        return nullptr;
    *endpoint = (struct pincache_btl_endpoint){
        .name = name,
        .reference_count = 1,
        .rail = -ENOENT,
        .connection = {.module = module,
                       .endpoint = endpoint,
                       .state = error ? PC_CONNECTION_FAILED : PC_CONNECTION_IDLE,
                       .error = (int16_t)error,
                       .is_self = name == module->state->btl->local.name},
        .peer_entry.module = module};
    STAILQ_INIT(&endpoint->connection.flow.queues[PC_CLASS_MESSAGE]);
    STAILQ_INIT(&endpoint->connection.flow.queues[PC_CLASS_RMA]);
    STAILQ_INIT(&endpoint->connection.flow.paused_messages);
    return endpoint;
}

int pc_endpoint_find_or_create(struct pincache_btl_module *module, uint64_t name,
                               struct pc_bytes modex, struct pincache_btl_endpoint **out)
{
    struct pincache_btl_endpoint *created = create_endpoint(module, name);
    struct pc_peer_entry *entry;

    if (!created)
        return pincache_fail(-ENOMEM, "out of memory for the endpoint of peer " PC_NAME_FORMAT,
                             PC_NAME_ARGS(name));

    int ret =
        pc_peers_insert(&module->state->btl->peers, name, modex, &created->peer_entry, &entry);

    if (ret == 0)
        *out = PC_CONTAINER_OF(entry, struct pincache_btl_endpoint, peer_entry);
    if (ret == 0 && *out == created)
        LIST_INSERT_HEAD(&module->state->endpoints, created, list_entry);
    else
        free(created);
    assert(ret < 0 || pc_endpoint_is_valid(*out));
    return ret;
}

void pc_endpoint_remove(struct pincache_btl_endpoint *endpoint)
{
    pc_connection_abort(&endpoint->connection, PC_CONNECTION_CLOSED, -ECANCELED);
    pc_peers_remove(&endpoint->connection.module->state->btl->peers, endpoint->name,
                    &endpoint->peer_entry);
    LIST_REMOVE(endpoint, list_entry);
    pc_endpoint_release(endpoint);
}

/* Lists the ports of `peer` that have the transport of `module`. */
static void format_peer_ports(const struct pincache_btl_module *module, const struct pc_modex *peer,
                              char *text, size_t size)
{
    const struct pc_transport *transport = module->transport;
    size_t length = 0;

    snprintf(text, size, "it has no %s port", transport->name);
    for (unsigned i = 0; i < peer->port_count; i++) {
        char port_name[PC_DESCRIPTION_SIZE] = "an unreachable port";

        if (peer->ports[i].transport != transport->id)
            continue;
        if (transport->module.format_port)
            transport->module.format_port(&peer->ports[i], port_name);
        snprintf(text + length, size - length, "%s%s", length ? ", " : "it has ", port_name);
        length = strlen(text);
    }
}

static int report_unreachable_peer(const struct pincache_btl_module *module,
                                   const struct pc_modex *peer)
{
    char own_port[PC_DESCRIPTION_SIZE], peer_ports[2 * PC_DESCRIPTION_SIZE];

    snprintf(own_port, sizeof(own_port), "%s", module->attributes.name);
    if (module->transport->module.format_port)
        module->transport->module.format_port(&module->port, own_port);
    format_peer_ports(module, peer, peer_ports, sizeof(peer_ports));
    return pincache_fail(-EHOSTUNREACH,
                         "%s on %s reaches no port of peer " PC_NAME_FORMAT
                         " on %s (%s); run pincache-info on both",
                         own_port, module->state->btl->local.hostname, PC_NAME_ARGS(peer->name),
                         peer->hostname, peer_ports);
}

/* Applies the `fallback` setting to a `peer` that only tcp reaches. */
[[nodiscard]] static int apply_fallback_policy(struct pincache_btl *btl,
                                               const struct pc_modex *peer)
{
    bool has_verbs = btl->modules[0]->transport->id == PINCACHE_TRANSPORT_VERBS;

    if (btl->application.verbs_failure || btl->config.transport != PINCACHE_TRANSPORT_AUTO ||
        btl->config.fallback == PINCACHE_FALLBACK_ALLOW ||
        strcmp(peer->hostname, btl->local.hostname) == 0)
        return 0;
    if (has_verbs)
        report_unreachable_peer(btl->modules[0], peer);
    if (btl->config.fallback == PINCACHE_FALLBACK_ABORT)
        return pincache_fail(
            -EHOSTUNREACH, "PINCACHE_FALLBACK is abort, and verbs does not reach %s: %s",
            peer->hostname, has_verbs ? pincache_last_error() : "it has not started on this host");
    /* Without verbs, pc_open_transports() has warned. */
    if (has_verbs &&
        !atomic_flag_test_and_set_explicit(&btl->has_warned_about_fallback, memory_order_relaxed))
        pincache_warn("using tcp, not verbs: %s", pincache_last_error());
    return 0;
}

/* If `module` is tcp and no verbs module reaches `peer`, applies the policy and opens its cache. */
static int prepare_fallback(struct pincache_btl_module *module, const struct pc_modex *peer)
{
    struct pincache_btl *btl = module->state->btl;

    if (module->transport->id == PINCACHE_TRANSPORT_VERBS)
        return 0;
    for (unsigned i = 0; btl->modules[i]->transport != module->transport; i++)
        if (pc_find_paired_port(btl->modules[i], peer) >= 0)
            return 0;

    int ret = apply_fallback_policy(btl, peer);

    return ret < 0 ? ret : pc_module_open_cache(module);
}

int pincache_btl_add_endpoint(struct pincache_btl_module *module, uint64_t name, const void *modex,
                              size_t size, struct pincache_btl_endpoint **out)
{
    PC_DISABLE_CANCELLATION();
    const struct pc_modex *local = &module->state->btl->local;
    struct pc_modex peer;
    int ret = pc_modex_decode(name, modex, size, &peer);

    if (ret < 0)
        return ret;
    if (name == local->name &&
        memcmp(peer.request_secret, local->request_secret, PC_SECRET_SIZE) != 0)
        return pincache_fail(-EEXIST,
                             "peer " PC_NAME_FORMAT " on %s has the same name as this process; "
                             "give each process a unique host->name",
                             PC_NAME_ARGS(name), peer.hostname);

    struct pc_pair pair = pc_find_pair(module, &peer);

    if (pair.remote_index < 0)
        return report_unreachable_peer(module, &peer);
    ret = pincache_btl_start(module->state->btl);
    if (ret == 0)
        ret = prepare_fallback(module, &peer);
    if (ret < 0)
        return ret;

    pc_module_acquire_lock(module);
    ret = pc_endpoint_find_or_create(module, name, (struct pc_bytes){modex, size}, out);
    if (ret == 0 && !(*out)->connection.has_transport_state)
        (*out)->connection.remote_port_index = (uint8_t)pair.remote_index;
    if (ret == 0)
        atomic_store_explicit(&(*out)->rail, pair.rail, memory_order_relaxed);
    pc_module_release_lock(module);
    return ret;
}

int pincache_btl_add_peer(struct pincache_btl *btl, uint64_t name, const void *modex, size_t size,
                          struct pincache_btl_endpoint **out)
{
    struct pc_modex peer;
    int ret = pc_modex_decode(name, modex, size, &peer);

    if (ret < 0)
        return ret;
    return pincache_btl_add_endpoint(pc_find_best_module(btl, &peer), name, modex, size, out);
}

bool pincache_btl_ready(const struct pincache_btl_endpoint *endpoint)
{
    return atomic_load_explicit(&endpoint->is_ready, memory_order_relaxed);
}

uint64_t pincache_btl_endpoint_name(const struct pincache_btl_endpoint *endpoint)
{
    return endpoint->name;
}

struct pincache_btl_module *pincache_btl_endpoint_module(struct pincache_btl_endpoint *endpoint)
{
    return endpoint->connection.module;
}

int pincache_btl_endpoint_rail(const struct pincache_btl_endpoint *endpoint)
{
    return atomic_load_explicit(&endpoint->connection.module->is_removed, memory_order_relaxed)
               ? -ENODEV
               : atomic_load_explicit(&endpoint->rail, memory_order_relaxed);
}

void **pincache_btl_endpoint_context(struct pincache_btl_endpoint *endpoint)
{
    return &endpoint->context;
}
