#include "btl/connect.h"
#include "btl/module_state.h"
#include "btl/progress.h"

#include <errno.h>

static void destroy_state(struct pincache_btl_module *module)
{
    struct pc_module_state *state = module->state;

    pc_receive_queue_destroy(&state->receive_queue);
    pc_op_pool_destroy(&state->ops);
    pc_message_pools_destroy(&state->message_pools);
    pc_registration_free_all(module);
    pc_module_close_cache(module);
    pthread_mutex_destroy(&state->mutex);
    free(state);
    module->state = nullptr;
}

bool pc_btl_uses_atomics(const struct pincache_btl *btl)
{
    return !btl->application.no_atomics;
}

int pc_module_add(struct pincache_btl *btl, struct pincache_btl_module *module)
{
    if (btl->module_count == PC_MAX_PORTS)
        return pincache_fail(-E2BIG,
                             "more than %u ports are usable; exclude some with "
                             "PINCACHE_VERBS_EXCLUDE",
                             PC_MAX_PORTS);

    struct pc_module_state *state = malloc(sizeof(*state));

    if (!state)
        return pincache_fail(-ENOMEM, "out of memory for module %s", module->attributes.name);
    *state = (struct pc_module_state){.mutex = PTHREAD_MUTEX_INITIALIZER,
                                      .btl = btl,
                                      .index = (uint8_t)btl->module_count,
                                      .failures = STAILQ_HEAD_INITIALIZER(state->failures),
                                      .message_pools.heap_mutex = PTHREAD_MUTEX_INITIALIZER,
                                      .cache.open_mutex = PTHREAD_MUTEX_INITIALIZER};
    pc_receive_queue_init(&state->receive_queue);
    pc_op_pool_init(&state->ops);

    module->state = state;
    module->attributes.transport = module->transport->name;
    module->port.transport = module->transport->id;
    module->config = &btl->config;
    module->loop = btl->progress_thread.loop;
    module->slab_registrar = &state->cache.slab_registrar;

    pc_module_init_slab_registrar(module);

    int ret = module->transport->memory.requires_pinning && !btl->application.defer_start
                  ? pc_module_open_cache(module)
                  : 0;

    if (ret == 0)
        ret = pc_message_pools_create(module);
    if (ret == 0)
        ret = pc_async_progress_open(module);
    if (ret < 0) {
        destroy_state(module);
        return ret;
    }
    pc_connect_start_watcher(module);
    btl->modules[btl->module_count++] = module;
    return 0;
}

void pc_module_remove(struct pincache_btl_module *module)
{
    struct pc_module_state *state = module->state;

    assert(state->index == state->btl->module_count - 1);
    pc_module_acquire_lock(module);
    for (struct pincache_btl_endpoint *next = LIST_FIRST(&state->endpoints), *endpoint;
         (endpoint = next);) {
        next = LIST_NEXT(endpoint, list_entry);
        pc_endpoint_remove(endpoint);
    }
    pc_connect_run_deferred(module);
    pc_module_discard_events(module);
    pc_scheduler_post_connections(
        &state->scheduler); /* posts nothing, but releases the last references */
    assert(!state->connections.active_count && !state->connections.connecting_count &&
           !state->scheduler.blocked_count);
    pc_module_release_lock(module);

    ev_async_stop(module->loop, &state->connections.deferred_watcher);
    ev_timer_stop(module->loop, &state->keepalive_timer);
    pc_async_progress_close(module);
    if (module->transport->module.stop_module)
        module->transport->module.stop_module(module);
    state->btl->module_count--;
    destroy_state(module);
}

const struct pincache_btl_attributes *
pincache_btl_attributes(const struct pincache_btl_module *module)
{
    return &module->attributes;
}
