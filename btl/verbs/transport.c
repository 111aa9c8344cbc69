/*
 * The verbs transport's table of operations, and which ports get a module.
 *
 * A file of this directory calls only files in later lines:
 *
 *   transport, module, port_list, events   opening and closing; device events
 *   cm/                                    connection methods; resuming after an outage
 *   lifecycle, queue_pair                  creating and destroying connections
 *   send, rma, control                     posting work requests, with chain.h
 *   poll, receive                          completions
 *   replay                                 repeating work requests after an outage
 *   eager_rdma, receive_queue, connection, send_queue      the parts of a connection
 *   shared_queue, buffers, cq, device                      the parts of a module
 *   ranking, gid, gateway, address                         addresses
 */
#include "btl/verbs/cm/method_table.h"
#include "btl/verbs/control.h"
#include "btl/verbs/lifecycle.h"
#include "btl/verbs/poll.h"
#include "btl/verbs/port_list.h"
#include "btl/verbs/receive.h"
#include "btl/verbs/rma.h"
#include "btl/verbs/send.h"

#include <errno.h>
#include <stdio.h>

static constexpr size_t MAX_MODULES = PC_MAX_PORTS - 1; /* tcp needs one */
static constexpr size_t TEXT_SIZE = 1024;

static int report_no_usable_port(const struct pc_verbs_port_list *list)
{
    char reasons[TEXT_SIZE] = "";
    int error = -ENODEV; /* needs no warning: devices such as EFA are meant for other libraries */

    for (size_t i = 0; i < list->count; i++)
        if (pc_verbs_has_reliable_connections(&list->ports[i]))
            error = -ENETDOWN;
    for (size_t i = 0, length = 0; i < list->count; i++, length = strlen(reasons))
        snprintf(reasons + length, sizeof(reasons) - length, "%s%s: %s", i ? "; " : "",
                 list->ports[i].name, list->ports[i].unusable_reason);
    return pincache_fail(error, "no RDMA port is usable (%s)", reasons);
}

/*
 * Opens a module for each usable port, and returns their number. An adapter's atomics are atomic
 * only against each other, so the first adapter that has atomics executes all of them: its first
 * module issues them, and any of its ports can be their target.
 */
static size_t open_usable_ports(struct pincache_btl *btl, struct pc_verbs_port_list *list,
                                bool uses_atomics)
{
    struct pc_verbs_module *modules[MAX_MODULES];
    struct ibv_device *atomic_device = nullptr;
    size_t count = 0;

    for (size_t i = 0; i < list->count && count < MAX_MODULES; i++) {
        struct pc_verbs_port *port = &list->ports[i];
        bool issues_atomics =
            uses_atomics && !atomic_device && port->limits.atomic_cap != IBV_ATOMIC_NONE;

        if (!pc_verbs_is_port_usable(port))
            continue;
        if (issues_atomics || port->device == atomic_device)
            port->address.flags |= PC_ADDRESS_ATOMICS;
        if (pc_verbs_open_module(btl, port, issues_atomics, &modules[count]) < 0) {
            PC_VERBS_REJECT_PORT(port, "%s", pincache_last_error());
            port->has_open_failed = true;
            continue;
        }
        if (issues_atomics)
            atomic_device = port->device;
        count++;
    }
    for (size_t i = 0; i < count; i++)
        modules[i]->has_sibling_modules = count > 1;
    return count;
}

static int open_modules(struct pincache_btl *btl, const struct pincache_btl_config *config)
{
    struct pc_verbs_port_list list;
    bool uses_atomics = pc_btl_uses_atomics(btl);
    int ret = pc_verbs_list_ports(config, uses_atomics, &list);

    if (ret < 0)
        return ret;
    if (open_usable_ports(btl, &list, uses_atomics) == 0)
        ret = report_no_usable_port(&list);
    for (size_t i = 0; ret == 0 && i < list.count; i++)
        if (list.ports[i].has_open_failed)
            pincache_warn("not using the port %s: %s", list.ports[i].name,
                          list.ports[i].unusable_reason);
    pc_verbs_free_port_list(&list);
    return ret;
}

static const char *describe_port(const struct pc_verbs_port *port,
                                 const struct pincache_btl_config *config, char text[TEXT_SIZE])
{
    static const char *const fabric_names[] = {"InfiniBand", "RoCE v1", "RoCE v2", "iWARP"};

    snprintf(text, TEXT_SIZE,
             "%s, %g Gb/s, MTU %d, as %s (GID index %u)%s, connects by %s; GIDs: %s",
             fabric_names[port->address.fabric], port->bandwidth_mbps / 1000.0,
             128 << port->address.mtu, pc_verbs_format_address(&port->address).text,
             port->gid_index, port->address.flags & PC_ADDRESS_ROUTED ? ", routed" : "",
             pc_verbs_format_methods(port, config).text, port->gid_list);
    return text;
}

static int describe_ports(const struct pincache_btl_config *config, pc_report_fn *report,
                          void *context)
{
    struct pc_verbs_port_list list;
    char text[TEXT_SIZE];
    bool has_usable_port = false;
    int ret = pc_verbs_list_ports(config, false, &list);

    if (ret < 0)
        return ret;
    for (const struct pc_verbs_port *port = list.ports; port < list.ports + list.count; port++) {
        bool is_usable = pc_verbs_is_port_usable(port);
        const char *detail = is_usable ? describe_port(port, config, text) : port->unusable_reason;

        report(context,
               &(struct pincache_btl_finding){"verbs", "port", port->name, is_usable, detail});
        has_usable_port |= is_usable;
    }
    ret = has_usable_port ? 0 : report_no_usable_port(&list);
    pc_verbs_free_port_list(&list);
    return ret;
}

static int score_port(const struct pincache_btl_module *module, const struct pc_port *remote)
{
    if (remote->bytes.size < sizeof(struct pc_verbs_address))
        return 0;
    return pc_verbs_score_addresses(module->port.bytes.data, remote->bytes.data);
}

static void format_port(const struct pc_port *remote, char text[PC_DESCRIPTION_SIZE])
{
    const struct pc_verbs_record *record = remote->bytes.data;
    int name_length = (int)MIN(remote->bytes.size - sizeof(record->address), sizeof(record->name));

    if (remote->bytes.size < sizeof(record->address))
        snprintf(text, PC_DESCRIPTION_SIZE, "a port with a truncated address");
    else
        snprintf(text, PC_DESCRIPTION_SIZE, "%.*s at %s", name_length, record->name,
                 pc_verbs_format_address(&record->address).text);
}

const struct pc_transport pc_verbs_transport = {
    .name = "verbs",
    .id = PINCACHE_TRANSPORT_VERBS,
    .module = {.open_modules = open_modules,
               .stop_module = pc_verbs_stop_module,
               .destroy_module = pc_verbs_destroy_module,
               .describe_ports = describe_ports,
               .score_port = score_port,
               .format_port = format_port,
               .poll_module = pc_verbs_poll_module,
               .get_wait_fd = pc_verbs_get_wait_fd},
    .connection = {.start_connect = pc_verbs_start_connect,
                   .destroy_connection = pc_verbs_destroy_connection,
                   .is_peer_host_responsive = pc_verbs_is_peer_host_responsive,
                   .post_operations = pc_verbs_post_operations,
                   .send_control = pc_verbs_send_control,
                   .probe_peer = pc_verbs_probe_peer,
                   .query_status = pc_verbs_query_status},
    .memory = {.requires_pinning = true,
               .create_key = pc_verbs_create_key,
               .release_buffer = pc_verbs_release_buffer}};
