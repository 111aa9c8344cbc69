#include "btl/verbs/gid.h"

#include "btl/verbs/gateway.h"
#include "util/filter.h"

#include <endian.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static constexpr unsigned DEFAULT_PREFIX_LENGTH = 64; /* of InfiniBand and of IPv6 */

struct gid_search {
    struct pc_verbs_port *port; /* has the best GID so far */
    const struct pincache_btl_config *config;
    struct ifaddrs *interfaces; /* nullptr if getifaddrs() failed */
    int best_score;
    bool has_excluded_gid;
};

/* Returns the entry that has the address `gid` in this network namespace, or nullptr. */
static const struct ifaddrs *find_interface(const struct ifaddrs *entry,
                                            const struct pc_ip_address *gid)
{
    struct pc_ip_address ip;

    while (entry && !(pc_ip_read_socket_address(entry->ifa_addr, &ip) && pc_ip_is_equal(&ip, gid)))
        entry = entry->ifa_next;
    return entry;
}

static unsigned get_prefix_length(const struct ifaddrs *interfaces,
                                  const struct pc_verbs_address *address)
{
    const struct ifaddrs *interface = find_interface(interfaces, &address->gid);

    if (interface && address->fabric != PC_INFINIBAND)
        return pc_ip_get_prefix_length(interface);
    return pc_ip_is_ipv4(&address->gid) ? PC_IP_BITS : DEFAULT_PREFIX_LENGTH;
}

/*
 * The GID table contains the addresses of every network namespace, so an address must also be on
 * one of our interfaces. All link-local addresses appear to be in one subnet, even on ports that
 * are not connected to each other, so they are used only if PINCACHE_VERBS_INCLUDE is set.
 */
static bool is_ip_usable(const struct gid_search *search, const struct pc_ip_address *gid)
{
    if (pc_ip_is_link_local(gid))
        return search->config->verbs_include[0];
    return !search->interfaces || find_interface(search->interfaces, gid);
}

static bool is_selected(const struct pc_verbs_port *port, const char *interface,
                        const struct pincache_btl_config *config)
{
    struct pc_filter_subject subject = {
        .names = {ibv_get_device_name(port->device), port->name, interface}};

    return pc_apply_filter((struct pc_filter_list){"PINCACHE_VERBS_INCLUDE", config->verbs_include},
                           (struct pc_filter_list){"PINCACHE_VERBS_EXCLUDE", config->verbs_exclude},
                           &subject) == PC_FILTER_SELECTED;
}

/* The criteria, in order of importance: not link-local, not RoCE v1, and IPv4. */
static void consider_gid(struct gid_search *search, enum pc_fabric fabric, const void *bytes,
                         unsigned gid_index, unsigned interface_index)
{
    const struct pc_ip_address *gid = bytes;
    struct pc_verbs_port *port = search->port;
    int score = 1 + 4 * !pc_ip_is_link_local(gid) + 2 * (fabric != PC_ROCE_V1) + pc_ip_is_ipv4(gid);
    size_t length = strlen(port->gid_list);
    char interface[IF_NAMESIZE] = "";

    if_indextoname(interface_index, interface);
    snprintf(port->gid_list + length, sizeof(port->gid_list) - length, "%s%s%s%s%s",
             length ? ", " : "", pc_ip_format_address(gid).text,
             fabric == PC_ROCE_V1 ? " (v1)" : "", *interface ? " on " : "", interface);
    if (!is_selected(port, interface, search->config)) {
        search->has_excluded_gid = true;
    } else if (score > search->best_score &&
               (fabric == PC_INFINIBAND || is_ip_usable(search, gid))) {
        search->best_score = score;
        port->address.fabric = fabric;
        port->address.gid = *gid;
        port->gid_index = gid_index;
        port->interface_index = interface_index;
    }
}

/*
 * Returns the GID entries of a RoCE port, which the caller frees, and stores their number in
 * `*count`. `sgid_index` in an address handle has 8 bits, so those from index 256 on are omitted.
 */
static struct ibv_gid_entry *list_roce_gids(struct ibv_context *context,
                                            const struct pc_verbs_port *port, size_t *count)
{
    size_t capacity = (size_t)port->attributes.gid_tbl_len * port->limits.phys_port_cnt;
    struct ibv_gid_entry *table = calloc(capacity + 1, sizeof(*table));
    ssize_t table_length = table ? ibv_query_gid_table(context, table, capacity, 0) : 0;

    *count = 0;
    for (ssize_t i = 0; i < table_length; i++)
        if (table[i].port_num == port->number && table[i].gid_index <= UINT8_MAX)
            table[(*count)++] = table[i];
    return table;
}

static enum pc_fabric get_roce_version(const struct ibv_gid_entry *entry)
{
    return entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? PC_ROCE_V2 : PC_ROCE_V1;
}

static void search_roce_gids(struct ibv_context *context, struct gid_search *search)
{
    size_t count;
    struct ibv_gid_entry *table = list_roce_gids(context, search->port, &count);

    for (size_t i = 0; i < count; i++)
        consider_gid(search, get_roce_version(&table[i]), &table[i].gid, table[i].gid_index,
                     table[i].ndev_ifindex);
    free(table);
}

int pc_verbs_find_gid_index(struct ibv_context *context, const struct pc_verbs_port *port)
{
    size_t count;
    struct ibv_gid_entry *table = list_roce_gids(context, port, &count);
    int index = -1;

    for (size_t i = 0; i < count; i++)
        if (get_roce_version(&table[i]) == port->address.fabric &&
            table[i].ndev_ifindex == port->interface_index &&
            memcmp(&table[i].gid, &port->address.gid, sizeof(table[i].gid)) == 0)
            index = (int)table[i].gid_index;
    free(table);
    return index;
}

/*
 * The GID of an iWARP port is not an IP address. To find the port's addresses, this binds an
 * rdma_cm identifier to each local address and checks which port rdma_cm selects.
 */
static void search_iwarp_addresses(struct gid_search *search)
{
    struct pc_ip_address ip;
    struct rdma_cm_id *id;

    for (struct ifaddrs *entry = search->interfaces; entry; entry = entry->ifa_next) {
        if (!pc_ip_read_socket_address(entry->ifa_addr, &ip) || (entry->ifa_flags & IFF_LOOPBACK) ||
            rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) < 0)
            continue;
        if (rdma_bind_addr(id, entry->ifa_addr) == 0 &&
            pc_verbs_is_same_port(search->port, id->verbs, id->port_num))
            consider_gid(search, PC_IWARP, &ip, 0, if_nametoindex(entry->ifa_name));
        rdma_destroy_id(id);
    }
}

/*
 * Sets the partition of an InfiniBand port: the first that `config` allows, preferring one with
 * full membership. Returns false if there is none.
 */
static bool select_partition(struct ibv_context *context, const struct pincache_btl_config *config,
                             struct pc_verbs_port *port)
{
    unsigned required_partition = config->verbs_partition_key & ~PC_FULL_MEMBER;
    uint16_t selected_key = 0, wire_key;

    for (uint16_t i = 0; i < port->attributes.pkey_tbl_len && !(selected_key & PC_FULL_MEMBER) &&
                         ibv_query_pkey(context, port->number, i, &wire_key) == 0;
         i++) {
        uint16_t key = be16toh(wire_key);
        unsigned partition = key & ~PC_FULL_MEMBER; /* 0 in an unused entry */

        if (partition && (!required_partition || partition == required_partition) &&
            (!selected_key || (key & PC_FULL_MEMBER))) {
            selected_key = key;
            port->partition_index = i;
        }
    }
    port->address.partition_key = htobe16(selected_key);
    return selected_key;
}

bool pc_verbs_select_gid(struct ibv_context *context, const struct pincache_btl_config *config,
                         struct pc_verbs_port *port)
{
    struct pc_verbs_address *address = &port->address;
    struct gid_search search = {.port = port, .config = config};
    union ibv_gid gid;

    address->partition_key = 0xffff; /* on Ethernet */
    if (port->attributes.link_layer != IBV_LINK_LAYER_ETHERNET &&
        !select_partition(context, config, port)) {
        PC_VERBS_REJECT_PORT(port,
                             "it is not a member of the partition that "
                             "PINCACHE_VERBS_PARTITION_KEY (%#zx) selects",
                             config->verbs_partition_key);
        return false;
    }
    if (getifaddrs(&search.interfaces) < 0)
        search.interfaces = nullptr;
    if (port->device->transport_type == IBV_TRANSPORT_IWARP)
        search_iwarp_addresses(&search);
    else if (port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET)
        search_roce_gids(context, &search);
    else if (ibv_query_gid(context, port->number, 0, &gid) == 0)
        consider_gid(&search, PC_INFINIBAND, &gid, 0, 0);

    if (address->fabric != PC_INFINIBAND || (port->attributes.flags & IBV_QPF_GRH_REQUIRED))
        address->flags |= PC_ADDRESS_GLOBAL;
    address->mtu = port->attributes.active_mtu;
    address->lid = htobe16(port->attributes.lid);
    address->prefix_length = get_prefix_length(search.interfaces, address);
    freeifaddrs(search.interfaces);

    if (!search.best_score && search.has_excluded_gid)
        PC_VERBS_REJECT_PORT(port,
                             "PINCACHE_VERBS_INCLUDE (\"%.100s\") or PINCACHE_VERBS_EXCLUDE "
                             "(\"%.100s\") excludes it",
                             config->verbs_include, config->verbs_exclude);
    else if (!search.best_score)
        PC_VERBS_REJECT_PORT(port, "it has no address in this network namespace, or only a "
                                   "link-local one; assign an address to its interface, or list "
                                   "the port in PINCACHE_VERBS_INCLUDE");
    else if (address->fabric >= PC_ROCE_V2 && !pc_ip_is_link_local(&address->gid) &&
             pc_interface_has_gateway(port->interface_index,
                                      pc_ip_is_ipv4(&address->gid) ? AF_INET : AF_INET6))
        address->flags |= PC_ADDRESS_ROUTED;
    return search.best_score;
}
