#include "btl/tcp/links.h"

#include <string.h>

/* An interface that is this many times slower than the first link's adds too little. */
static constexpr uint32_t MAX_SPEED_RATIO = 4;

struct link_search {
    const struct pc_tcp_network *network;
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
    unsigned route_count, link_count;
    struct pc_tcp_link *links;
    const char *interface_names[PC_TCP_MAX_LINKS]; /* of each link */
};

static bool is_disjoint(const struct link_search *search, const char *interface_name,
                        const struct pc_ip_address *remote)
{
    for (unsigned i = 0; i < search->link_count; i++)
        if (strcmp(search->interface_names[i], interface_name) == 0 ||
            pc_ip_is_equal(&search->links[i].remote.ip, remote))
            return false;
    return true;
}

/*
 * Adds a link from the selected address `index`, if it has one that is disjoint from the others.
 * It must lead to `required_ip`, unless that is nullptr.
 */
static void add_link(struct link_search *search, unsigned index,
                     const struct pc_ip_address *required_ip)
{
    const struct pc_tcp_address *local = &search->network->selected[index];
    const char *interface_name = search->network->interface_names[index];

    for (unsigned i = 0; i < search->route_count && search->link_count < PC_TCP_MAX_LINKS; i++) {
        const struct pc_ip_address *remote = &search->routes[i].ip;

        if (pc_ip_shares_subnet(remote, &local->ip, local->prefix_length) &&
            (!required_ip || pc_ip_is_equal(remote, required_ip)) &&
            is_disjoint(search, interface_name, remote)) {
            search->interface_names[search->link_count] = interface_name;
            search->links[search->link_count++] =
                (struct pc_tcp_link){local->ip, search->routes[i]};
        }
    }
}

unsigned pc_tcp_find_links(const struct pc_tcp_network *network, struct pc_bytes record, int fd,
                           struct pc_tcp_link out[PC_TCP_MAX_LINKS], uint32_t *speed_mbps)
{
    struct link_search search = {.network = network, .links = out};
    union pc_socket_address local = {}, remote = {};
    struct pc_ip_address local_ip, remote_ip;

    search.route_count = pc_tcp_find_routes(network, record, search.routes);
    if (search.route_count < 2 || memcmp(record.data, network->id, sizeof(network->id)) == 0 ||
        getsockname(fd, &local.any, &(socklen_t){sizeof(local)}) < 0 ||
        getpeername(fd, &remote.any, &(socklen_t){sizeof(remote)}) < 0 ||
        !pc_ip_read_socket_address(&local.any, &local_ip) ||
        !pc_ip_read_socket_address(&remote.any, &remote_ip))
        return 0;
    for (unsigned i = 0; i < network->selected_count; i++)
        if (pc_ip_is_equal(&network->selected[i].ip, &local_ip))
            add_link(&search, i, &remote_ip);
    if (search.link_count == 0)
        return 0;
    *speed_mbps = pc_tcp_get_speed_mbps(fd, search.interface_names[0]);
    for (unsigned i = 0; i < network->selected_count; i++)
        if (pc_tcp_get_speed_mbps(fd, network->interface_names[i]) >= *speed_mbps / MAX_SPEED_RATIO)
            add_link(&search, i, nullptr);
    return search.link_count;
}
