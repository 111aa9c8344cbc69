#include "btl/verbs/events.h"

#include "btl/verbs/cm/method_table.h"
#include "btl/verbs/gid.h"
#include "btl/verbs/poll.h"
#include "btl/verbs/queue_pair.h"
#include "btl/verbs/replay.h"

#include <errno.h>

static constexpr double QUERY_INTERVAL_SECONDS = 0.5;

static void on_outage_timeout(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_verbs_module *module = timer->data;
    struct pc_verbs_connection *connection;

    pc_module_acquire_lock(&module->device.base);
    pc_verbs_drain_completions(module);
    LIST_FOREACH (connection, &module->connections.list, list_entry)
        pc_verbs_fail_connection(connection, -ENETDOWN,
                                 "the port %s has been down, or has lacked its address, for "
                                 "PINCACHE_TIMEOUT (%zu ms)",
                                 module->device.port.name, module->device.base.config->timeout);
    pc_module_release_lock(&module->device.base);
}

/* Returns false if a RoCE port has lost its address. When that returns, its GID index may differ.
 */
static bool refresh_gid_index(struct pc_verbs_module *module) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_port *port = &module->device.port;
    struct pc_verbs_connection *connection;

    if (port->address.fabric != PC_ROCE_V1 && port->address.fabric != PC_ROCE_V2)
        return true;

    int index = pc_verbs_find_gid_index(module->device.context, port);

    if (index < 0 || index == port->gid_index)
        return index >= 0;
    port->gid_index = (uint8_t)index;
    LIST_FOREACH (connection, &module->connections.list, list_entry)
        if (connection->phase == PC_VERBS_ESTABLISHED &&
            !pc_verbs_suspend_connection(connection, -ENETDOWN, "the local address was reassigned"))
            pc_verbs_check_status(connection, pc_verbs_update_gid_index(connection));
    return true;
}

/*
 * Soft-RoCE fails a request that it cannot route, but Linux 6.1 never reports that failure if an
 * earlier request is unacknowledged.
 */
static void end_outage(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock)
{
    if (connection->module->device.port.limits.vendor_id != PC_VENDOR_SOFT_ROCE ||
        connection->send_queue.posted_count == connection->send_queue.completed_count ||
        !pc_verbs_suspend_connection(connection, -ENETDOWN, "the local port was down"))
        pc_connection_schedule(connection->base);
}

/*
 * During an outage nothing is posted, and the adapters retransmit what was posted before it. No
 * further event follows a failed query, so `query_timer` repeats it.
 */
static void refresh_port(struct pc_verbs_module *module) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_device *device = &module->device;
    struct pc_verbs_connection *connection;
    struct ibv_port_attr attributes;

    ev_timer_again(device->base.loop, &module->query_timer);
    if (ibv_query_port(device->context, device->port.number, &attributes) != 0)
        return;

    bool is_down = !refresh_gid_index(module) || attributes.state != IBV_PORT_ACTIVE;

    if (!is_down)
        ev_timer_stop(device->base.loop, &module->query_timer);
    if (is_down == module->is_port_down)
        return;
    module->is_port_down = is_down;
    if (is_down) {
        ev_timer_set(&module->outage_timer, (double)device->base.config->timeout / 1000, 0);
        ev_timer_start(device->base.loop, &module->outage_timer);
        return;
    }
    ev_timer_stop(device->base.loop, &module->outage_timer);
    LIST_FOREACH (connection, &module->connections.list, list_entry)
        if (connection->phase == PC_VERBS_ESTABLISHED)
            end_outage(connection);
}

static void on_query_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_verbs_module *module = timer->data;

    pc_module_acquire_lock(&module->device.base);
    refresh_port(module);
    pc_module_release_lock(&module->device.base);
}

/* The failure of a device that has no connection loses nothing, so it does not end the job. */
static void handle_device_failure(struct pc_verbs_module *module, int error, const char *cause)
    PC_REQUIRES(pc_module_lock)
{
    ev_timer_stop(module->device.base.loop, &module->query_timer);
    if (!LIST_EMPTY(&module->connections.list)) {
        pc_module_fail(&module->device.base, error, "%s", cause);
    } else if (!atomic_exchange_explicit(&module->device.base.is_removed, true,
                                         memory_order_relaxed)) {
        pincache_warn("no longer using the port %s: %s", module->device.port.name, cause);
        pc_verbs_close_methods(module);
    }
}

/* Before a connection fails, the completions are drained so that its last messages are delivered.
 */
static void handle_event(struct pc_verbs_module *module, const struct ibv_async_event *event)
    PC_REQUIRES(pc_module_lock)
{
    const char *event_name = ibv_event_type_str(event->event_type);
    struct pc_verbs_connection *connection;

    switch (event->event_type) {
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        if (event->element.port_num == module->device.port.number)
            refresh_port(module);
        break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        pc_verbs_drain_completions(module);
        /* The datagram queue pair has no context. */
        if ((connection = event->element.qp->qp_context))
            pc_verbs_fail_connection(connection, -EIO, "the device reported the event \"%s\"",
                                     event_name);
        break;
    case IBV_EVENT_CQ_ERR:
        pc_module_fail(&module->device.base, -EIO, "the device reported the event \"%s\"",
                       event_name);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        handle_device_failure(module, -EIO, "the device has failed or is being removed");
        break;
    default:
        pincache_srq_dispatch(event);
    }
}

/*
 * ibv_destroy_qp() blocks until the queue pair's events are acknowledged. That cannot deadlock,
 * because only this thread destroys queue pairs, and handle_event() destroys none for an event of
 * a queue pair.
 */
static void on_async_event(struct ev_loop *loop, ev_io *watcher, int)
{
    struct pc_verbs_module *module = watcher->data;
    struct ibv_async_event event;

    pc_module_acquire_lock(&module->device.base);
    while (ibv_get_async_event(module->device.context, &event) == 0) {
        handle_event(module, &event);
        ibv_ack_async_event(&event);
    }
    if (errno != EAGAIN && errno != EINTR) {
        handle_device_failure(module, -ENODEV, "the device has been removed");
        ev_io_stop(loop, watcher);
    }
    pc_module_release_lock(&module->device.base);
}

void pc_verbs_watch_events(struct pc_verbs_module *module)
{
    ev_init(&module->outage_timer, on_outage_timeout);
    ev_timer_init(&module->query_timer, on_query_timer, 0, QUERY_INTERVAL_SECONDS);
    module->outage_timer.data = module->query_timer.data = module;
    pc_verbs_watch_fd(&module->device, &module->event_watcher, module->device.context->async_fd,
                      on_async_event, module);
}
