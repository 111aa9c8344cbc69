#include "btl/verbs/lifecycle.h"

#include "btl/verbs/cm/method.h"
#include "btl/verbs/queue_pair.h"

#include <errno.h>
#include <stdlib.h>

static constexpr uint32_t MAX_CONNECTIONS = 1 << 18;

int pc_verbs_create_connection_table(struct pc_verbs_module *module)
{
    struct pincache_pool_config config = {.buffer_size = sizeof(struct pc_verbs_control_block),
                                          .extra_size = sizeof(struct pc_verbs_connection),
                                          .page_size = 4096,
                                          .slab_buffers = 16,
                                          .max_buffers = MAX_CONNECTIONS,
                                          .flags = PINCACHE_POOL_SERIAL,
                                          .registrar = module->device.base.slab_registrar,
                                          .access = PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ |
                                                    PINCACHE_REMOTE_WRITE};

    return pincache_pool_create(&config, &module->connections.pool);
}

void pc_verbs_destroy_connection_table(struct pc_verbs_module *module)
{
    pc_module_acquire_lock(&module->device.base);
    while (!LIST_EMPTY(&module->connections.list))
        pc_verbs_free_connection(LIST_FIRST(&module->connections.list), -ECANCELED);
    pc_module_release_lock(&module->device.base);
    if (module->connections.pool)
        pincache_pool_force_destroy(module->connections.pool);
}

int pc_verbs_create_connection(struct pc_connection *base, const struct pc_verbs_method *method,
                               struct pc_verbs_connection **out)
{
    struct pc_verbs_module *module = pc_verbs_get_module(base->module);
    struct pincache_buffer *buffer = nullptr;
    int ret = atomic_load_explicit(&base->module->is_removed, memory_order_relaxed)
                  ? pincache_fail(-ENODEV, "the device of %s has failed or has been removed",
                                  module->device.port.name)
                  : pincache_pool_take(module->connections.pool, &buffer);

    if (!buffer)
        return ret;

    struct pc_verbs_connection *connection = pincache_buffer_extra(buffer);

    *connection = (struct pc_verbs_connection){.module = module,
                                               .base = base,
                                               .control = buffer->address,
                                               .index = buffer->index,
                                               .generation = connection->generation + 1,
                                               .phase = PC_VERBS_CONNECTING,
                                               .method = method};
    *connection->control = (struct pc_verbs_control_block){
        .remote.credit_limit = PC_VERBS_INITIAL_CREDITS,
        .local = {.is_open = true, .credit_limit = PC_VERBS_INITIAL_CREDITS}};
    LIST_INSERT_HEAD(&module->connections.list, connection, list_entry);
    if ((ret = pc_verbs_create_qp(connection)) < 0 ||
        (ret = pc_verbs_grow_receive_queue(connection, PC_VERBS_INITIAL_CREDITS)) < 0)
        pc_verbs_free_connection(connection, ret);
    else
        *out = connection;
    return ret;
}

/* From here on, the connection's completions deliver nothing and report nothing. */
static void detach_connection(struct pc_verbs_connection *connection)
{
    connection->phase = PC_VERBS_TERMINATED;
    connection->base = nullptr;
}

void pc_verbs_free_connection(struct pc_verbs_connection *connection, int status)
{
    assert(pc_verbs_connection_is_valid(connection));
    detach_connection(connection);
    pc_verbs_destroy_qp(connection);
    if (connection->method_data)
        connection->method->free_method_data(connection);
    pc_verbs_retire_requests(&connection->send_queue, &connection->module->buffers,
                             connection->send_queue.posted_count, status);
    pc_verbs_clear_receive_queue(connection);
    pc_eager_close_ring(connection);
    free(connection->replay_log);
    LIST_REMOVE(connection, list_entry);
    connection->phase = PC_VERBS_UNUSED;
    pc_verbs_release_connection(connection);
}

void pc_verbs_destroy_connection(struct pc_connection *base, int status)
{
    struct pc_verbs_connection *connection = base->transport_data;

    if (!connection)
        return;
    detach_connection(connection);
    if (connection->loopback_end)
        pc_verbs_free_connection(connection->loopback_end, status);
    /* Otherwise cm/rdmacm.c frees it when the reply or the adapter's timeout arrives. */
    if (!connection->awaits_cm_reply)
        pc_verbs_free_connection(connection, status);
}
