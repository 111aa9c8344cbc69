#include "btl/tcp/listen.h"

#include "btl/tcp/close_on_fork.h"
#include "btl/tcp/socket.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

/* Above this count the oldest is closed, so that they cannot exhaust the process's descriptors. */
static constexpr unsigned MAX_UNAUTHENTICATED_SOCKETS = 64;

static constexpr int MAX_ACCEPTS_PER_EVENT = 64;
static constexpr double SUSPEND_SECONDS = 0.1;

/* An accepted socket whose handshake request is incomplete. */
struct pc_tcp_unauthenticated_socket {
    struct pc_tcp_listener *listener;
    TAILQ_ENTRY(pc_tcp_unauthenticated_socket) list_entry;
    ev_io watcher;
    ev_timer timeout_timer;
    size_t request_size;
    uint8_t request[PC_HANDSHAKE_SIZE];
};

/* Frees `socket`, and returns its descriptor, which the caller then owns. */
static int detach_socket(struct pc_tcp_unauthenticated_socket *socket)
{
    struct pc_tcp_listener *listener = socket->listener;
    int fd = socket->watcher.fd;

    ev_io_stop(listener->module->loop, &socket->watcher);
    ev_timer_stop(listener->module->loop, &socket->timeout_timer);
    TAILQ_REMOVE(&listener->unauthenticated_sockets, socket, list_entry);
    listener->unauthenticated_count--;
    free(socket);
    return fd;
}

static void close_oldest_socket(struct pc_tcp_listener *listener)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE updates the head */
    close(detach_socket(TAILQ_FIRST(&listener->unauthenticated_sockets)));
}

/* Returns false if the request is not for a data socket. Otherwise replies, and frees `socket`. */
static bool answer_link_request(struct pc_tcp_unauthenticated_socket *socket)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_connection *connection;
    uint8_t reply[PC_HANDSHAKE_SIZE];
    int link_index = pc_handshake_accept_link_request(socket->listener->module, socket->request,
                                                      reply, &connection);

    if (link_index < 0)
        return false;

    struct pc_tcp_connection *tcp = connection->transport_data;
    int fd = detach_socket(socket);

    if (pc_tcp_add_data_socket(&tcp->stripe_receiver, link_index, fd))
        send(fd, reply, sizeof(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
    return true;
}

/* Replies to a complete request, and then establishes a connection or closes the socket. */
static void answer_connect_request(struct pc_tcp_unauthenticated_socket *socket)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_listener *listener = socket->listener;
    struct pc_tcp_connection *tcp = nullptr;
    struct pc_connection *connection;
    uint8_t reply[PC_HANDSHAKE_SIZE];

    /* A process never uses a socket to reach itself. */
    if (pc_handshake_accept_request(listener->module, socket->request, reply, &connection) == 0 &&
        !connection->is_self)
        tcp = pc_tcp_create_connection(listener->connections, connection);

    int fd = detach_socket(socket);

    /* A new socket has space for the reply, and the next read reports any error. */
    send(fd, reply, sizeof(reply), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (tcp)
        pc_tcp_establish_connection(tcp, fd);
    else
        close(fd);
}

static void answer_handshake(struct pc_tcp_unauthenticated_socket *socket)
{
    struct pincache_btl_module *module = socket->listener->module;

    pc_module_acquire_lock(module);
    if (!answer_link_request(socket))
        answer_connect_request(socket);
    pc_module_release_lock(module);
}

static void on_socket_readable(struct ev_loop *, ev_io *watcher, int)
{
    struct pc_tcp_unauthenticated_socket *socket = watcher->data;
    ssize_t size = recv(watcher->fd, socket->request + socket->request_size,
                        PC_HANDSHAKE_SIZE - socket->request_size, 0);

    if (size > 0 && (socket->request_size += size) == PC_HANDSHAKE_SIZE)
        answer_handshake(socket);
    else if (size == 0 || (size < 0 && errno != EAGAIN))
        close(detach_socket(socket));
}

static void on_handshake_timeout(struct ev_loop *, ev_timer *timer, int)
{
    close(detach_socket(timer->data));
}

static void add_socket(struct pc_tcp_listener *listener, int fd)
{
    struct pc_tcp_unauthenticated_socket *socket = calloc(1, sizeof(*socket));
    struct ev_loop *loop = listener->module->loop;

    if (!socket) {
        close(fd);
        return;
    }
    socket->listener = listener;
    ev_io_init(&socket->watcher, on_socket_readable, fd, EV_READ);
    ev_timer_init(&socket->timeout_timer, on_handshake_timeout,
                  (double)listener->module->config->timeout / 1000, 0);
    socket->watcher.data = socket->timeout_timer.data = socket;
    ev_io_start(loop, &socket->watcher);
    ev_timer_start(loop, &socket->timeout_timer);
    TAILQ_INSERT_TAIL(&listener->unauthenticated_sockets, socket, list_entry);
    listener->unauthenticated_count++;

    /* With TCP_DEFER_ACCEPT, a peer's request has usually arrived, so no other socket is closed. */
    on_socket_readable(loop, &socket->watcher, EV_READ);
    if (listener->unauthenticated_count > MAX_UNAUTHENTICATED_SOCKETS)
        close_oldest_socket(listener);
}

static void set_accepting(struct pc_tcp_listener *listener, bool is_accepting)
{
    for (unsigned i = 0; i < listener->watcher_count; i++)
        (is_accepting ? ev_io_start : ev_io_stop)(listener->module->loop, &listener->watchers[i]);
}

static void on_suspension_end(struct ev_loop *, ev_timer *timer, int)
{
    set_accepting(PC_CONTAINER_OF(timer, struct pc_tcp_listener, resume_timer), true);
}

/*
 * The connection stays in the kernel's accept queue, and would wake the loop continuously. So this
 * frees a descriptor if it can, and otherwise suspends accepting.
 */
static void handle_fd_exhaustion(struct pc_tcp_listener *listener)
{
    if (listener->unauthenticated_count > 0) {
        close_oldest_socket(listener);
        return;
    }
    if (!listener->has_warned)
        pincache_warn("cannot accept a tcp connection: %m; raise `ulimit -n`");
    listener->has_warned = true;
    set_accepting(listener, false);
    ev_timer_init(&listener->resume_timer, on_suspension_end, SUSPEND_SECONDS, 0);
    ev_timer_start(listener->module->loop, &listener->resume_timer);
}

static void on_incoming_connection(struct ev_loop *, ev_io *watcher, int)
{
    for (int i = 0; i < MAX_ACCEPTS_PER_EVENT; i++) {
        int fd = accept4(watcher->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);

        if (fd < 0) {
            /* These errors occur with an empty queue too. Only for i == 0 is it known not to be. */
            if (i == 0 &&
                (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM))
                handle_fd_exhaustion(watcher->data);
            return;
        }
        add_socket(watcher->data, fd);
    }
}

/* Listens on the first free port that `config` allows. Returns the socket or a negative errno. */
static int listen_on_free_port(struct pc_tcp_address *address,
                               const struct pincache_btl_config *config)
{
    size_t first_port = config->tcp_port_min;
    size_t last_port = config->tcp_port_range
                           ? MIN(first_port + config->tcp_port_range - 1, UINT16_MAX)
                           : UINT16_MAX;
    size_t port = first_port;
    int fd;

    /* EACCES means a privileged port, and a later one of the range may not be. */
    do {
        address->port = (uint16_t)port;
        fd = pc_tcp_open_listen_socket(address, config->timeout);
    } while ((fd == -EADDRINUSE || fd == -EACCES) && first_port && ++port <= last_port);
    if (fd >= 0)
        return fd;
    address->port = 0;
    if (port > last_port)
        return pincache_fail(fd,
                             "no port from %zu to %zu is free on %s; each process needs one, so "
                             "raise PINCACHE_TCP_PORT_RANGE or btl_tcp_port_range_v4, or stop "
                             "loading Open MPI's btl/tcp, which takes one too",
                             first_port, last_port, pc_tcp_format_address(address).text);
    return pincache_fail(fd, "cannot listen on %s: %s; exclude it with PINCACHE_TCP_EXCLUDE",
                         pc_tcp_format_address(address).text, strerror(-fd));
}

int pc_tcp_open_listener(struct pc_tcp_listener *listener, struct pc_tcp_network *network,
                         const struct pincache_btl_config *config)
{
    TAILQ_INIT(&listener->unauthenticated_sockets);
    for (unsigned i = 0; i < network->selected_count; i++) {
        int fd = listen_on_free_port(&network->selected[i], config);

        if (fd < 0)
            return fd;
        pc_tcp_set_close_on_fork(fd);
        ev_io_init(&listener->watchers[i], on_incoming_connection, fd, EV_READ);
        listener->watchers[listener->watcher_count++].data = listener;
    }
    return 0;
}

void pc_tcp_start_listener(struct pc_tcp_listener *listener, struct pincache_btl_module *module,
                           struct pc_tcp_connection_set *connections)
{
    listener->module = module;
    listener->connections = connections;
    set_accepting(listener, true);
}

void pc_tcp_close_listener(struct pc_tcp_listener *listener)
{
    if (listener->module) {
        set_accepting(listener, false);
        ev_timer_stop(listener->module->loop, &listener->resume_timer);
    }
    while (listener->unauthenticated_count > 0)
        close_oldest_socket(listener);
    for (unsigned i = 0; i < listener->watcher_count; i++)
        pc_tcp_close_socket(listener->watchers[i].fd);
}
