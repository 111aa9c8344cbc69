/* Searches the routing tables with libnl. Routed RoCE ports usually have one table each. */
#include "btl/verbs/gateway.h"

#include <netlink/route/route.h>

struct gateway_search {
    int interface_index;
    bool is_found;
};

static void check_next_hop(struct rtnl_nexthop *hop, void *context)
{
    struct gateway_search *search = context;

    search->is_found |= rtnl_route_nh_get_ifindex(hop) == search->interface_index &&
                        (rtnl_route_nh_get_gateway(hop) || rtnl_route_nh_get_via(hop));
}

static int check_route(struct nl_msg *message, void *search)
{
    struct rtnl_route *route;

    if (rtnl_route_parse(nlmsg_hdr(message), &route) == 0) {
        rtnl_route_foreach_nexthop(route, check_next_hop, search);
        rtnl_route_put(route);
    }
    return NL_OK;
}

/* libnl's route cache is not used: it keeps only one of several routes with the same metric. */
bool pc_interface_has_gateway(unsigned interface_index, int family)
{
    struct gateway_search search = {.interface_index = (int)interface_index};
    struct rtmsg request = {.rtm_family = family};
    struct nl_sock *socket = nl_socket_alloc();

    if (socket && nl_connect(socket, NETLINK_ROUTE) == 0 &&
        nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, check_route, &search) == 0 &&
        nl_send_simple(socket, RTM_GETROUTE, NLM_F_DUMP, &request, sizeof(request)) >= 0)
        nl_recvmsgs_default(socket);
    nl_socket_free(socket);
    return search.is_found;
}
