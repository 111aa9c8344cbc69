#include "btl/verbs/cm/liveness.h"

#include <errno.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

static constexpr int STEP_TIMEOUT_MS = 2000;

/* No reliable queue pair has this number, so the peer cannot take the probe for a duplicate. */
static constexpr uint32_t PROBE_QP_NUMBER = 1;

static bool wait_for_descriptor(int fd, short events)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, STEP_TIMEOUT_MS) == 1;
}

/* Returns whether the next event of `channel` is `expected_type`. */
static bool wait_for_event(struct rdma_event_channel *channel,
                           enum rdma_cm_event_type expected_type)
{
    struct rdma_cm_event *event;

    if (!wait_for_descriptor(channel->fd, POLLIN) || rdma_get_cm_event(channel, &event) < 0)
        return false;

    bool is_expected = event->event == expected_type;

    rdma_ack_cm_event(event);
    return is_expected;
}

static bool probe_roce_host(union pc_socket_address *source, union pc_socket_address *target)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *id = nullptr;
    bool has_answered =
        channel && rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP) == 0 &&
        rdma_resolve_addr(id, &source->any, &target->any, STEP_TIMEOUT_MS) == 0 &&
        wait_for_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED) &&
        rdma_resolve_route(id, STEP_TIMEOUT_MS) == 0 &&
        wait_for_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED) &&
        rdma_connect(id, &(struct rdma_conn_param){.qp_num = PROBE_QP_NUMBER}) == 0 &&
        wait_for_event(channel, RDMA_CM_EVENT_REJECTED);

    if (id)
        rdma_destroy_id(id);
    if (channel)
        rdma_destroy_event_channel(channel);
    return has_answered;
}

static bool probe_iwarp_host(const union pc_socket_address *source,
                             const union pc_socket_address *target)
{
    int fd = socket(target->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error = 0;

    if (fd < 0)
        return false;
    if (bind(fd, &source->any, sizeof(*source)) == 0 &&
        connect(fd, &target->any, sizeof(*target)) < 0)
        error = errno;
    if (error == EINPROGRESS && wait_for_descriptor(fd, POLLOUT))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    close(fd);
    return error == ECONNREFUSED;
}

/*
 * Nothing can listen on port 0, so the peer's kernel rejects a request for it at once. The listener
 * itself must not be probed: on Linux 6.1, connections that close without an iWARP request corrupt
 * siw's listener, and can crash the peer's kernel.
 */
bool pc_verbs_probe_host(const struct pc_verbs_device *device, union pc_socket_address listener)
{
    const struct pc_verbs_port *port = &device->port;
    struct pc_ip_address ip;

    if (!pc_ip_read_socket_address(&listener.any, &ip))
        return false;

    union pc_socket_address source =
        pc_ip_make_socket_address(&port->address.gid, 0, port->interface_index);
    union pc_socket_address target = pc_ip_make_socket_address(&ip, 0, port->interface_index);
    bool has_answered = pc_verbs_is_iwarp(device) ? probe_iwarp_host(&source, &target)
                                                  : probe_roce_host(&source, &target);

    ev_now_update(device->base.loop);
    return has_answered;
}
