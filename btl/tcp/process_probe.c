#include "btl/tcp/process_probe.h"

#include "btl/tcp/route.h"
#include "btl/tcp/socket.h"
#include "util/compiler.h"

#include <stdlib.h>
#include <unistd.h>

struct tcp_probe {
    struct pc_process_probe base;
    struct pincache_btl_module *module;
    /* An active watcher owns its socket. It waits for EV_WRITE until the socket is connected. */
    ev_io watchers[PC_TCP_MAX_ADDRESSES];
};

static void close_socket(struct tcp_probe *probe, ev_io *watcher)
{
    if (!ev_is_active(watcher))
        return;
    ev_io_stop(probe->module->loop, watcher);
    close(watcher->fd);
}

static void close_all_sockets(struct tcp_probe *probe)
{
    for (unsigned i = 0; i < PC_TCP_MAX_ADDRESSES; i++)
        close_socket(probe, &probe->watchers[i]);
}

static void on_socket_ready(struct ev_loop *loop, ev_io *watcher, int events)
{
    struct tcp_probe *probe = watcher->data;

    if (events & EV_READ) { /* the process has closed the socket, so it runs or has ended */
        close_all_sockets(probe);
    } else if (send(watcher->fd, "", 1, MSG_NOSIGNAL) < 0 || shutdown(watcher->fd, SHUT_WR) < 0) {
        close_socket(probe, watcher); /* send() reports the error of a failed connect() */
    } else {
        pc_tcp_configure_socket(watcher->fd, probe->module->config->timeout);
        ev_io_stop(loop, watcher);
        ev_io_set(watcher, watcher->fd, EV_READ);
        ev_io_start(loop, watcher);
    }
}

static bool is_process_stopped(struct pc_process_probe *base)
{
    struct tcp_probe *probe = PC_CONTAINER_OF(base, struct tcp_probe, base);

    for (ev_io *watcher = probe->watchers; watcher < probe->watchers + PC_TCP_MAX_ADDRESSES;
         watcher++)
        if (ev_is_active(watcher) && (watcher->events & EV_READ) &&
            pc_tcp_get_unanswered_ms(watcher->fd) < probe->module->config->timeout)
            return true;
    return false;
}

static void destroy_probe(struct pc_process_probe *base)
{
    struct tcp_probe *probe = PC_CONTAINER_OF(base, struct tcp_probe, base);

    close_all_sockets(probe);
    free(probe);
}

struct pc_process_probe *pc_tcp_start_process_probe(struct pincache_btl_module *module,
                                                    const struct pc_tcp_network *network,
                                                    struct pc_bytes record)
{
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
    unsigned route_count = pc_tcp_find_routes(network, record, routes);
    struct tcp_probe *probe = malloc(sizeof(*probe));

    if (!probe)
        return nullptr;
    *probe = (struct tcp_probe){.base = {is_process_stopped, destroy_probe}, .module = module};
    for (unsigned i = 0; i < route_count; i++) {
        ev_io *watcher = &probe->watchers[i];
        int fd = pc_tcp_connect_socket(&routes[i], nullptr);

        if (fd < 0)
            continue;
        ev_io_init(watcher, on_socket_ready, fd, EV_WRITE);
        watcher->data = probe;
        ev_io_start(module->loop, watcher);
    }
    return &probe->base;
}
