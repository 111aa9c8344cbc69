#include "btl/verbs/device.h"

#include "btl/verbs/wire.h"
#include "verbs/registrar.h"

#include <pincache/mover.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

static constexpr int MIN_QUEUE_DEPTH = 8;

int pc_verbs_report_error(const struct pc_verbs_device *device, const char *action, int error)
{
    errno = error > 0 ? error : EIO;
    return pincache_fail(-errno, "%s cannot %s: %m%s", device->port.name, action,
                         error == ENOMEM ? "; if ulimit -l is not unlimited, raise it" : "");
}

/*
 * Relaxed ordering raises the bandwidth on some processors. It suits memory that no peer writes:
 * there, the application learns of each write from a completion, which follows it in any case. On
 * iWARP, a peer may write the destination of a get.
 */
static int pin_memory(void *context, void *base, size_t length, unsigned access, void *handle)
{
    const struct pincache_request *request = pincache_get_pin_request();
    struct ibv_pd *pd = context;
    struct pincache_registrar registrar;

    pincache_verbs_registrar(pd, &registrar);
    if (!(access & (PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC)) &&
        pd->context->device->transport_type != IBV_TRANSPORT_IWARP)
        access |= PC_VERBS_RELAXED_ORDERING;
    ((struct pc_verbs_handle *)handle)->is_device_memory =
        request && request->memory_type == PINCACHE_MEMORY_DEVICE;
    return registrar.pin(pd, base, length, access, handle);
}

static void set_attributes(struct pc_verbs_device *device, bool issues_atomics)
{
    constexpr size_t max_message = PC_VERBS_BUFFER_SIZE - sizeof(struct pc_verbs_send_header);
    unsigned atomics = 1 << PINCACHE_BTL_ADD | 1 << PINCACHE_BTL_COMPARE_SWAP;
    const struct pc_verbs_port *port = &device->port;
    struct pincache_btl_module *base = &device->base;

    base->attributes = (struct pincache_btl_attributes){
        .latency_us = 2,
        .bandwidth_mbps = port->bandwidth_mbps,
        .max_message = max_message,
        .eager_limit = max_message,
        .copy_limit = SIZE_MAX,
        .atomics = issues_atomics ? atomics : 0,
        .atomics_global = issues_atomics && port->limits.atomic_cap == IBV_ATOMIC_GLOB};
    snprintf(base->attributes.name, sizeof(base->attributes.name), "%s", port->name);
    device->record.address = port->address;
    memcpy(device->record.name, port->name, sizeof(port->name));
    base->port.bytes =
        (struct pc_bytes){&device->record, sizeof(port->address) + strlen(port->name)};
    base->max_coalesced_bytes = PC_VERBS_BUFFER_SIZE / 2;
    pincache_verbs_registrar(device->pd, &base->registrar);
    base->registrar.pin = pin_memory;
    base->registrar.handle_size = sizeof(struct pc_verbs_handle);
}

int pc_verbs_open_device(struct pc_verbs_device *device, const struct pc_verbs_port *port,
                         bool issues_atomics)
{
    if (port->limits.max_qp_wr < MIN_QUEUE_DEPTH || port->limits.max_qp_rd_atom < 1)
        return pincache_fail(-EOPNOTSUPP,
                             "%s has max_qp_wr %d and max_qp_rd_atom %d, but pincache needs at "
                             "least %d and 1; list it in PINCACHE_VERBS_EXCLUDE",
                             port->name, port->limits.max_qp_wr, port->limits.max_qp_rd_atom,
                             MIN_QUEUE_DEPTH);
    device->port = *port;
    /* Some devices add one entry to a queue and then round its size up to a power of two. */
    device->queue_depth = MIN(PC_VERBS_SEND_SLOTS - 1, (uint32_t)port->limits.max_qp_wr);
    if (!(device->context = ibv_open_device(port->device)) ||
        !(device->pd = ibv_alloc_pd(device->context)) ||
        !(device->channel = ibv_create_comp_channel(device->context)))
        return pc_verbs_report_error(device, "be opened", errno);
    fcntl(device->channel->fd, F_SETFL, O_NONBLOCK);
    set_attributes(device, issues_atomics);
    return 0;
}

void pc_verbs_close_device(struct pc_verbs_device *device)
{
    if (device->channel)
        ibv_destroy_comp_channel(device->channel);
    if (device->pd)
        ibv_dealloc_pd(device->pd);
    if (device->context)
        ibv_close_device(device->context);
}

void pc_verbs_watch_fd(struct pc_verbs_device *device, ev_io *watcher, int fd,
                       void (*callback)(struct ev_loop *, ev_io *, int), void *watcher_data)
{
    fcntl(fd, F_SETFL, O_NONBLOCK);
    ev_io_init(watcher, callback, fd, EV_READ);
    watcher->data = watcher_data;
    ev_io_start(device->base.loop, watcher);
}
