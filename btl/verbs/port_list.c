#include "btl/verbs/port_list.h"

#include "btl/verbs/cm/method_table.h"
#include "btl/verbs/gid.h"
#include "btl/verbs/ranking.h"

#include <pincache/rcache.h>

#include <errno.h>
#include <glob.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `active_width` and `active_speed` each have one bit set, whose position indexes these tables. */
static unsigned get_bandwidth_mbps(const struct ibv_port_attr *attributes)
{
    static const unsigned lane_counts[] = {1, 1, 4, 8, 12, 2};
    static const unsigned lane_mbps[] = {2500,  2500,  5000,  10000,  10000,
                                         14000, 25000, 50000, 100000, 200000};
    unsigned width = (unsigned)ffs(attributes->active_width);
    unsigned speed = (unsigned)ffs(attributes->active_speed);

#ifdef HAVE_STRUCT_IBV_PORT_ATTR_ACTIVE_SPEED_EX
    if (attributes->active_speed_ex) /* `active_speed` ends at NDR */
        speed = (unsigned)ffs((int)attributes->active_speed_ex);
#endif
    return lane_counts[width < countof(lane_counts) ? width : 0] *
           lane_mbps[MIN(speed, countof(lane_mbps) - 1)];
}

static void query_port(struct ibv_context *context, const struct pincache_btl_config *config,
                       struct pc_verbs_port *port)
{
    int error = ibv_query_port(context, port->number, &port->attributes);

    port->bandwidth_mbps = get_bandwidth_mbps(&port->attributes);
    port->address.bandwidth_gbps = htobe16(port->bandwidth_mbps / 1000);
    if (error)
        PC_VERBS_REJECT_PORT(port, "ibv_query_port() failed: %s", strerror(error));
    else if (!pc_verbs_has_reliable_connections(port))
        PC_VERBS_REJECT_PORT(port, "its transport type (%d) has no reliable connections",
                             port->device->transport_type);
    else if (port->attributes.state != IBV_PORT_ACTIVE)
        PC_VERBS_REJECT_PORT(
            port, "it is not active (state %s)%s", ibv_port_state_str(port->attributes.state),
            port->attributes.state == IBV_PORT_INIT ? "; check that a subnet manager runs" : "");
    else if (pc_verbs_select_gid(context, config, port) &&
             !pc_verbs_format_methods(port, config).text[0])
        PC_VERBS_REJECT_PORT(port, "it does not support the method that PINCACHE_VERBS_CONNECT "
                                   "selects; set that to auto");
}

/* A device that cannot be opened is listed as one unusable port, so that the cause is reported. */
[[nodiscard]] static int add_device_ports(struct ibv_device *device,
                                          const struct pincache_btl_config *config,
                                          struct pc_verbs_port_list *list)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_device_attr limits = {};
    int error = context ? ibv_query_device(context, &limits) : errno;
    size_t count = error || !limits.phys_port_cnt ? 1 : limits.phys_port_cnt;
    struct pc_verbs_port *ports = reallocarray(list->ports, list->count + count, sizeof(*ports));

    if (ports)
        list->ports = ports;
    for (size_t number = 1; ports && number <= count; number++) {
        struct pc_verbs_port *port = &ports[list->count++];

        *port = (struct pc_verbs_port){.device = device, .number = number, .limits = limits};
        snprintf(port->name, sizeof(port->name), "%s:%zu", ibv_get_device_name(device), number);
        if (error || !context)
            PC_VERBS_REJECT_PORT(port, "its device cannot be opened: %s", strerror(error));
        else
            query_port(context, config, port);
    }
    if (context)
        ibv_close_device(context);
    return ports ? 0 : pincache_fail(-ENOMEM, "out of memory for the list of RDMA ports");
}

/* A process that is not bound is taken to stay on its current processor. */
static void rank_ports(struct pc_verbs_port_list *list, size_t rail_count, bool uses_atomics)
{
    unsigned cpu = 0, node = 0;

    syscall(SYS_getcpu, &cpu, &node, nullptr); /* glibc 2.28 has no getcpu() */
    for (size_t i = 0; i < list->count && rail_count; i++)
        list->ports[i].address.distance = pc_verbs_read_distance(list->ports[i].device->ibdev_path,
                                                                 "/sys/devices/system/node", node);
    pc_verbs_rank_ports(list->ports, list->count, rail_count, cpu, uses_atomics);
}

/* libibverbs silently omits a device for which it has no device file or no provider. */
static int report_missing_device(void)
{
    glob_t paths;

    if (glob("/sys/class/infiniband/*", 0, nullptr, &paths) != 0)
        return pincache_fail(-ENODEV, "this machine has no RDMA device");
    pincache_fail(-ENETDOWN,
                  "the kernel has the RDMA device %s, but libibverbs does not list it; load "
                  "ib_uverbs, pass /dev/infiniband into the container, or install the device's "
                  "provider (ibverbs-providers)",
                  basename(paths.gl_pathv[0]));
    globfree(&paths);
    return -ENETDOWN;
}

int pc_verbs_list_ports(const struct pincache_btl_config *config, bool uses_atomics,
                        struct pc_verbs_port_list *out)
{
    struct pc_verbs_port_list list = {.devices = ibv_get_device_list(nullptr)};
    int ret = 0;

    for (size_t i = 0; ret == 0 && list.devices && list.devices[i]; i++)
        ret = add_device_ports(list.devices[i], config, &list);
    if (ret < 0 || !list.ports) {
        pc_verbs_free_port_list(&list);
        return ret < 0 ? ret : report_missing_device();
    }
    rank_ports(&list, config->verbs_rails, uses_atomics);
    *out = list;
    return 0;
}

void pc_verbs_free_port_list(struct pc_verbs_port_list *list)
{
    free(list->ports);
    if (list->devices)
        ibv_free_device_list(list->devices);
}
