/* Opening and closing a BTL. */
#include "btl/btl.h"

#include "btl/close.h"
#include "btl/module_cache.h"
#include "btl/transport_select.h"
#include "util/atomic.h"
#include "util/cancellation.h"
#include "util/sized_struct.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

constexpr size_t MAX_MESSAGE_ROOM = 4096;

/* `config` may be nullptr or from an older header. Its missing members come from the settings. */
static int resolve_config(const struct pincache_btl_config *config, struct pincache_btl_config *out)
{
    int ret = pc_get_struct_size(config) < sizeof(*out) ? pincache_btl_config_init(out) : 0;

    if (ret == 0)
        ret = pc_copy_sized_struct("config", config, sizeof(*out), out);
    if (ret < 0)
        return ret;
    if (out->transport < PINCACHE_TRANSPORT_AUTO || out->transport > PINCACHE_TRANSPORT_TCP)
        return pincache_fail(-EINVAL, "config->transport (%d) is not a PINCACHE_TRANSPORT_ value",
                             out->transport);
    if (out->timeout == 0)
        return pincache_fail(-EINVAL, "config->timeout is 0; set it to a number of milliseconds");
    return 0;
}

static int resolve_cache_config(const struct pincache_config *config, struct pincache_config *out)
{
    int ret = pc_get_struct_size(config) < sizeof(*out) ? pincache_config_init(out) : 0;

    return ret < 0 ? ret : pc_copy_sized_struct("host->cache_config", config, sizeof(*out), out);
}

static int create_modex(struct pincache_btl *btl)
{
    struct pc_modex *local = &btl->local;

    local->name = btl->application.name;
    if (getentropy(local->request_secret, PC_SECRET_SIZE) < 0 ||
        getentropy(local->reply_secret, PC_SECRET_SIZE) < 0)
        return pincache_fail(-errno, "cannot generate the handshake secrets: getentropy: %m");
    gethostname(local->hostname, PC_MAX_HOSTNAME_LENGTH);
    local->port_count = btl->module_count;
    for (unsigned i = 0; i < btl->module_count; i++)
        local->ports[i] = btl->modules[i]->port;
    return pc_modex_encode(local, &btl->modex, &btl->modex_size);
}

/* The progress thread is not running. */
static void destroy_btl(struct pincache_btl *btl)
{
    while (btl->module_count) {
        struct pincache_btl_module *module = btl->modules[btl->module_count - 1];

        pc_module_remove(module);
        module->transport->module.destroy_module(module);
    }
    pc_progress_thread_destroy(&btl->progress_thread);
    pc_peers_destroy(&btl->peers);
    pthread_mutex_destroy(&btl->handlers.mutex);
    pthread_mutex_destroy(&btl->start_mutex);
    free(btl->modex);
    free(btl);
}

int pincache_btl_open(const struct pincache_btl_host *host,
                      const struct pincache_btl_config *config, struct pincache_btl **out)
{
    PC_DISABLE_CANCELLATION();
    if (!host || !host->receive || !host->error)
        return pincache_fail(-EINVAL, "%s is NULL; both callbacks are required",
                             !host            ? "host"
                             : !host->receive ? "host->receive"
                                              : "host->error");
    if (host->message_room > MAX_MESSAGE_ROOM)
        return pincache_fail(-EINVAL, "host->message_room (%zu) exceeds the limit of %zu bytes",
                             host->message_room, MAX_MESSAGE_ROOM);

    struct pincache_btl *btl = calloc(1, sizeof(*btl));

    if (!btl)
        return pincache_fail(-ENOMEM, "out of memory for a BTL");
    pc_peers_init(&btl->peers);
    pthread_mutex_init(&btl->handlers.mutex, nullptr);
    pthread_mutex_init(&btl->start_mutex, nullptr);
    btl->application = *host;
    if (!host->cache)
        btl->application.cache = &pc_default_cache_ops;

    int ret = resolve_config(config, &btl->config);

    if (ret == 0)
        ret = resolve_cache_config(host->cache_config, &btl->cache_config);
    if (ret == 0)
        ret = pc_progress_thread_init(&btl->progress_thread);
    if (ret == 0)
        ret = pc_open_transports(btl);
    if (ret == 0)
        ret = create_modex(btl);
    if (ret == 0 && !host->defer_start)
        ret = pincache_btl_start(btl);
    if (ret < 0) {
        destroy_btl(btl);
        return ret;
    }
    PC_STORE_RELAXED(btl->is_open, true);
    *out = btl;
    return 0;
}

void pincache_btl_close(struct pincache_btl *btl)
{
    PC_DISABLE_CANCELLATION();
    if (!btl)
        return;
    pc_stop_handlers(&btl->handlers);
    for (unsigned i = 0; i < btl->module_count; i++)
        pc_close_connections(btl->modules[i], nullptr, PC_CLOSE_DRAIN);

    /* No connection is accepted from here on, so every connected peer gets the notification. */
    if (btl->is_started)
        pc_progress_thread_stop(&btl->progress_thread);
    for (unsigned i = 0; i < btl->module_count; i++)
        pc_close_connections(btl->modules[i], nullptr, PC_CLOSE_NOTIFY);
    destroy_btl(btl);
}

int pincache_btl_describe(const struct pincache_btl_config *config, pc_report_fn *report,
                          void *context)
{
    PC_DISABLE_CANCELLATION();
    struct pincache_btl_config resolved;
    int ret = resolve_config(config, &resolved);

    if (ret == 0)
        pc_describe_transports(&resolved, report, context);
    return ret;
}

struct pincache_btl_module *pincache_btl_module_at(struct pincache_btl *btl, size_t index)
{
    return index < btl->module_count ? btl->modules[index] : nullptr;
}

const void *pincache_btl_modex(const struct pincache_btl *btl, size_t *size)
{
    *size = btl->modex_size;
    return btl->modex;
}
