#include "btl/tcp/socket.h"

#include "btl/tcp/close_on_fork.h"
#include "util/cancellation.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15; an older kernel rejects it and probes less often */
#endif

/* The kernel's limits for the socket options. */
static constexpr size_t MAX_KEEPALIVE_SECONDS = 32767;
static constexpr size_t MAX_KEEPALIVE_PROBES = 127;
static constexpr size_t MIN_RTO_MS = 1000;
static constexpr size_t MAX_RTO_MS = 120'000;

/* Every option that is set here only tunes the socket, so a failure is ignored. */
static void set_option(int fd, int level, int option, size_t value)
{
    setsockopt(fd, level, option, &(int){(int)MIN(value, INT_MAX)}, sizeof(int));
}

static size_t clamp_value(size_t value, size_t min, size_t max)
{
    return MIN(MAX(value, min), max);
}

static int create_socket(const struct pc_ip_address *ip)
{
    int fd = socket(pc_ip_is_ipv4(ip) ? AF_INET : AF_INET6,
                    SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    /* Loopback has no congestion, and a default algorithm that paces, such as BBR, slows it. */
    if (fd >= 0 && pc_ip_is_loopback(ip))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    return fd;
}

/* Closes `fd`, unless it is negative. Returns the negated errno of the call that has failed. */
static int close_after_error(int fd)
{
    int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

/* Leaves the choice of the port to connect(), which can use one port for many destinations. */
static int bind_source(int fd, const struct pc_ip_address *source)
{
    union pc_socket_address local = pc_ip_make_socket_address(source, 0, 0);

    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, true);
    return bind(fd, &local.any, sizeof(local));
}

int pc_tcp_connect_socket(const struct pc_tcp_address *address, const struct pc_ip_address *source)
{
    union pc_socket_address remote = pc_ip_make_socket_address(&address->ip, address->port, 0);
    int fd = create_socket(&address->ip);

    if (fd < 0 || (source && bind_source(fd, source) < 0) ||
        (connect(fd, &remote.any, sizeof(remote)) < 0 && errno != EINPROGRESS))
        return close_after_error(fd);
    return fd;
}

bool pc_tcp_is_spare_descriptor(int fd)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd < limit.rlim_cur / 4;
}

void pc_tcp_close_data_socket(int epoll_fd, int fd)
{
    PC_DISABLE_CANCELLATION();
    /* close() does not remove it if a child of clone() shares the socket. */
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, nullptr);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = true}, sizeof(struct linger));
    pc_tcp_close_socket(fd);
}

int pc_tcp_open_listen_socket(struct pc_tcp_address *address, size_t timeout_ms)
{
    union pc_socket_address local = pc_ip_make_socket_address(&address->ip, address->port, 0);
    socklen_t size = sizeof(local);
    int fd = create_socket(&address->ip);

    if (fd < 0)
        return -errno;
    /* Without IP_FREEBIND, a new IPv6 address is unusable during duplicate address detection. */
    set_option(fd, IPPROTO_IP, IP_FREEBIND, true);
    /* Otherwise an earlier job's connections, in TIME_WAIT, would keep a given port in use. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, address->port != 0);
    set_option(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, timeout_ms / 1000);
    if (bind(fd, &local.any, size) < 0 || listen(fd, INT_MAX) < 0 ||
        getsockname(fd, &local.any, &size) < 0)
        return close_after_error(fd);
    address->port = ntohs(local.v6.sin6_port); /* sin_port has the same offset */
    return fd;
}

/*
 * The kernel only probes; the caller decides when the peer is lost. TCP_USER_TIMEOUT is unsuitable,
 * because it also aborts a connection to a healthy peer that has not read for that long.
 */
void pc_tcp_configure_socket(int fd, size_t timeout_ms)
{
    size_t seconds = timeout_ms / 1000;

    set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, clamp_value(seconds / 4, 1, MAX_KEEPALIVE_SECONDS));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, clamp_value(seconds / 8, 1, MAX_KEEPALIVE_SECONDS));
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, MAX_KEEPALIVE_PROBES);
    set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
               clamp_value(timeout_ms / 4, MIN_RTO_MS, MAX_RTO_MS));
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
}

/* Returns the same as pc_tcp_get_silence_ms(), and fills `*info`, with zeros after a failure. */
static uint32_t query_socket(int fd, struct tcp_info *info)
{
    *info = (struct tcp_info){};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){sizeof(*info)});
    return MIN(info->tcpi_last_ack_recv, info->tcpi_last_data_recv);
}

uint32_t pc_tcp_get_silence_ms(int fd)
{
    return query_socket(fd, &(struct tcp_info){});
}

uint32_t pc_tcp_get_unanswered_ms(int fd)
{
    struct tcp_info info;
    uint32_t silence_ms = query_socket(fd, &info);

    /* A single outstanding probe may just have been sent, so it does not count as unanswered. */
    return info.tcpi_retransmits == 0 && info.tcpi_probes <= 1 ? 0 : silence_ms;
}

/*
 * A closed socket answers incoming data with a reset, and then no longer retransmits. So a byte is
 * safe only once it is acknowledged. A delayed acknowledgement takes 40 ms, and loopback loses no
 * packet, so there a byte is safe as soon as it is sent.
 */
size_t pc_tcp_get_unacknowledged_bytes(int fd)
{
    union pc_socket_address local = {};
    struct pc_ip_address ip;
    bool is_loopback = getsockname(fd, &local.any, &(socklen_t){sizeof(local)}) == 0 &&
                       pc_ip_read_socket_address(&local.any, &ip) && pc_ip_is_loopback(&ip);
    int bytes = 0;

    ioctl(fd, is_loopback ? SIOCOUTQNSD : SIOCOUTQ, &bytes);
    return bytes;
}

/* The raw system call avoids the sanitizers' recv(), which reports a write to the null buffer. */
ssize_t pc_tcp_discard_input(int fd, size_t size)
{
    return syscall(SYS_recvfrom, fd, nullptr, size, MSG_DONTWAIT | MSG_TRUNC, nullptr, nullptr);
}
