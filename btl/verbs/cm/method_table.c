#include "btl/verbs/cm/method_table.h"

#include "btl/verbs/cm/method.h"
#include "btl/verbs/lifecycle.h"

#include <errno.h>
#include <stdcountof.h>
#include <stdio.h>

/* Indexed by `id` - 1. */
static const struct pc_verbs_method *const methods[] = {&pc_verbs_rdmacm_method,
                                                        &pc_verbs_ud_method};

static bool is_offered(const struct pc_verbs_method *method, const struct pc_verbs_port *port,
                       const struct pincache_btl_config *config)
{
    return port->address.fabric != method->unsupported_fabric &&
           (config->verbs_connect == PINCACHE_CONNECT_AUTO || config->verbs_connect == method->id);
}

struct pc_verbs_method_names pc_verbs_format_methods(const struct pc_verbs_port *port,
                                                     const struct pincache_btl_config *config)
{
    struct pc_verbs_method_names names = {};

    for (size_t i = 0, length = 0; i < countof(methods); i++, length = strlen(names.text))
        if (is_offered(methods[i], port, config))
            snprintf(names.text + length, sizeof(names.text) - length, "%s%s", length ? " or " : "",
                     methods[i]->name);
    return names;
}

int pc_verbs_open_methods(struct pc_verbs_module *module)
{
    struct pc_port *record = &module->device.base.port;
    int ret = -EOPNOTSUPP;

    for (size_t i = 0; i < countof(methods); i++) {
        struct pc_method entry = {.id = methods[i]->id, .priority = methods[i]->priority};

        if (is_offered(methods[i], &module->device.port, module->device.base.config) &&
            (ret = methods[i]->open_listener(module, &entry.bytes)) == 0)
            record->methods[record->method_count++] = entry;
        else
            methods[i]->close_listener(module);
    }
    return record->method_count ? 0 : ret;
}

void pc_verbs_close_methods(struct pc_verbs_module *module)
{
    for (size_t i = 0; i < countof(methods); i++)
        methods[i]->close_listener(module);
}

/* The core selects only a method that both ports offer, so its `id` is one of ours. */
void pc_verbs_start_connect(struct pc_connection *base, const struct pc_connect_target *target)
{
    const struct pc_verbs_method *method = methods[target->method->id - 1];
    const struct pc_verbs_module *module = pc_verbs_get_module(base->module);
    struct pc_verbs_connection *connection = nullptr;

    if (module->is_port_down) {
        pc_connection_retry_connect(base);
        pc_connection_set_step(base, "waiting for the port %s, which is down",
                               module->device.port.name);
        return;
    }

    int ret = pc_verbs_create_connection(base, method, &connection);

    if (connection) {
        base->transport_data = connection;
        connection->is_initiator = true;
        ret = method->start_connect(connection, target->port->bytes.data, target->method->bytes);
    }
    if (ret < 0)
        pc_connection_fail(base, ret, "%s", pincache_last_error());
}

bool pc_verbs_is_peer_host_responsive(struct pc_connection *base)
{
    struct pc_verbs_connection *connection = base->transport_data;

    return connection && connection->method->is_peer_host_responsive &&
           connection->method->is_peer_host_responsive(connection);
}
