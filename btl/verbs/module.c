#include "btl/verbs/module.h"

#include "btl/verbs/cm/method_table.h"
#include "btl/verbs/cm/resume.h"
#include "btl/verbs/events.h"
#include "btl/verbs/lifecycle.h"
#include "btl/verbs/queue_pair.h"

#include <errno.h>
#include <stdlib.h>

/* Creates the parts that pin memory through the cache, which exists only after pc_module_add(). */
[[nodiscard]] static int start_module(struct pc_verbs_module *module)
{
    struct pc_verbs_device *device = &module->device;
    int ret;

    pc_verbs_watch_events(module);
    pc_resume_start_watcher(module);
    if ((ret = pc_verbs_create_buffers(&module->buffers, device)) < 0 ||
        (ret = pc_verbs_create_shared_queue(&module->shared_queue, device, &module->buffers)) < 0 ||
        (ret = pc_verbs_create_connection_table(module)) < 0 ||
        (ret = pc_verbs_probe_max_inline(module)) < 0)
        return ret;
    device->base.attributes.unregistered_put_limit = device->max_inline;
    return pc_verbs_open_methods(module);
}

int pc_verbs_open_module(struct pincache_btl *btl, const struct pc_verbs_port *port,
                         bool issues_atomics, struct pc_verbs_module **out)
{
    struct pc_verbs_module *module = calloc(1, sizeof(*module));
    int ret;

    if (!module)
        return pincache_fail(-ENOMEM, "out of memory for the module of %s", port->name);
    module->device.base.transport = &pc_verbs_transport;
    if ((ret = pc_verbs_open_device(&module->device, port, issues_atomics)) < 0 ||
        (ret = pc_module_add(btl, &module->device.base)) < 0)
        goto err_destroy;
    ret = start_module(module);
    if (ret < 0)
        goto err_remove;
    *out = module;
    return 0;

err_remove:
    pc_module_remove(&module->device.base);
err_destroy:
    pc_verbs_destroy_module(&module->device.base);
    return ret;
}

void pc_verbs_stop_module(struct pincache_btl_module *base)
{
    struct pc_verbs_module *module = pc_verbs_get_module(base);

    pc_verbs_destroy_connection_table(module);
    pc_verbs_close_methods(module);
    ev_io_stop(base->loop, &module->event_watcher);
    ev_timer_stop(base->loop, &module->outage_timer);
    ev_timer_stop(base->loop, &module->query_timer);
    pc_resume_stop_watcher(module);
    pc_verbs_destroy_shared_queue(&module->shared_queue);
    pc_verbs_destroy_buffers(&module->buffers);
}

void pc_verbs_destroy_module(struct pincache_btl_module *base)
{
    struct pc_verbs_module *module = pc_verbs_get_module(base);

    pc_verbs_destroy_cqs(&module->cqs);
    pc_verbs_close_device(&module->device);
    free(module);
}
