#include "btl/tcp/connect.h"

#include "btl/tcp/route.h"
#include "btl/tcp/socket.h"

#include <errno.h>
#include <unistd.h>

/* The delay between the starts of the attempts on two addresses. */
static constexpr double ATTEMPT_DELAY_SECONDS = 0.25;

/* A listener with too many unauthenticated sockets closes the oldest, so a reset is retried. */
static constexpr unsigned MAX_TRIES_PER_ADDRESS = 4;

/* The connect() and the handshake on one address. */
struct attempt {
    struct pc_tcp_connector *connector;
    struct pc_tcp_address address;
    ev_io watcher; /* active, and owner of the socket, while the attempt is in progress */
    int error;     /* why the attempt has ended */
    unsigned try_count;
    bool has_sent_request;
    size_t reply_size;
    uint8_t reply[PC_HANDSHAKE_SIZE];
};

struct pc_tcp_connector {
    struct pc_tcp_connection *tcp;
    struct pincache_btl_module *module;
    ev_timer delay_timer;
    bool is_peer_busy; /* the peer has replied that it has, or is making, another connection */
    unsigned started_count, attempt_count;
    struct attempt attempts[] __attribute__((counted_by(attempt_count)));
};

static void stop_attempt(struct attempt *attempt, int error)
{
    if (ev_is_active(&attempt->watcher)) {
        ev_io_stop(attempt->connector->module->loop, &attempt->watcher);
        close(attempt->watcher.fd);
    }
    attempt->error = error;
}

void pc_tcp_cancel_connect(struct pc_tcp_connection *tcp)
{
    struct pc_tcp_connector *connector = tcp->connector;

    if (!connector)
        return;
    ev_timer_stop(connector->module->loop, &connector->delay_timer);
    for (unsigned i = 0; i < connector->started_count; i++)
        stop_attempt(&connector->attempts[i], -ECANCELED);
    free(connector);
    tcp->connector = nullptr;
}

static void watch_socket(struct attempt *attempt, int fd, int events)
{
    ev_io_stop(attempt->connector->module->loop, &attempt->watcher);
    ev_io_set(&attempt->watcher, fd, events);
    ev_io_start(attempt->connector->module->loop, &attempt->watcher);
}

static void start_attempt(struct attempt *attempt)
{
    int fd = pc_tcp_connect_socket(&attempt->address, nullptr);

    attempt->try_count++;
    attempt->has_sent_request = false;
    attempt->reply_size = 0;
    if (fd < 0)
        attempt->error = fd;
    else
        watch_socket(attempt, fd, EV_WRITE);
}

static const char *describe_attempt(const struct attempt *attempt)
{
    if (ev_is_active(&attempt->watcher))
        return attempt->has_sent_request ? "no reply to the handshake" : "no response";
    if (attempt->error == -EMFILE)
        return "too many open files: raise `ulimit -n`";
    return attempt->has_sent_request && attempt->error == -EACCES
               ? "handshake rejected: another process listens there, or the peer's endpoint failed"
               : strerror(-attempt->error);
}

/* Writes each started attempt's address and state to `text`. Returns whether any is in progress. */
static bool describe_attempts(const struct pc_tcp_connector *connector, char *text, size_t size)
{
    bool has_active_attempt = false;
    size_t length = 0;

    for (unsigned i = 0; i < connector->started_count; i++) {
        const struct attempt *attempt = &connector->attempts[i];

        has_active_attempt |= ev_is_active(&attempt->watcher);
        if (length < size)
            length +=
                snprintf(text + length, size - length, "%s%s (%s)", i ? ", " : "",
                         pc_tcp_format_address(&attempt->address).text, describe_attempt(attempt));
    }
    return has_active_attempt;
}

/*
 * Returns whether a short network outage explains why every attempt has failed. It does not if a
 * host has responded: a refusal means that the peer process no longer listens.
 */
static bool is_transient_failure(const struct pc_tcp_connector *connector)
{
    bool has_unanswered_attempt = false;

    for (unsigned i = 0; i < connector->attempt_count; i++) {
        const struct attempt *attempt = &connector->attempts[i];

        if (attempt->error == -ECONNREFUSED || attempt->has_sent_request)
            return false;
        has_unanswered_attempt |= attempt->error == -EHOSTUNREACH || attempt->error == -ETIMEDOUT;
    }
    return has_unanswered_attempt;
}

/*
 * Starts the next attempt if `is_next_due` or if none is in progress. Then reports the state of the
 * attempts to the core, or their result if all have ended.
 */
static void advance_connector(struct pc_tcp_connector *connector, bool is_next_due)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_connection *connection = connector->tcp->connection;
    char text[4 * PC_DESCRIPTION_SIZE] = "";

    while ((is_next_due || !describe_attempts(connector, text, sizeof(text))) &&
           connector->started_count < connector->attempt_count && !connector->is_peer_busy) {
        struct attempt *attempt = &connector->attempts[connector->started_count++];

        attempt->try_count = 0;
        start_attempt(attempt);
        is_next_due = !ev_is_active(&attempt->watcher);
    }

    bool has_active_attempt = describe_attempts(connector, text, sizeof(text));

    pc_connection_set_step(connection, "connecting to %s", text);
    if (has_active_attempt)
        return;
    if (connector->is_peer_busy) {
        pc_connection_retry_connect(connection);
    } else if (is_transient_failure(connector)) {
        /* The timer starts again with the first address, until the core's timeout expires. */
        connector->started_count = 0;
        ev_timer_again(connector->module->loop, &connector->delay_timer);
    } else {
        pc_connection_fail(connection, connector->attempts[0].error,
                           "tried %s; check that the peer process still runs, and check routes and "
                           "firewalls",
                           text);
    }
}

/* Returns -EAGAIN if the attempt continues, and otherwise the reason for its failure. */
static int send_handshake(struct attempt *attempt) PC_REQUIRES(pc_module_lock)
{
    uint8_t request[PC_HANDSHAKE_SIZE];

    pc_handshake_create_request(attempt->connector->tcp->connection, request);
    /* send() reports the error of a failed connect(). A new socket has space for the request. */
    if (send(attempt->watcher.fd, request, sizeof(request), MSG_NOSIGNAL) < 0)
        return -errno;
    attempt->has_sent_request = true;
    pc_tcp_configure_socket(attempt->watcher.fd, attempt->connector->module->config->timeout);
    watch_socket(attempt, attempt->watcher.fd, EV_READ);
    return -EAGAIN;
}

/* As send_handshake(), but returns 0 once the peer has accepted the connection. */
static int receive_handshake(struct attempt *attempt) PC_REQUIRES(pc_module_lock)
{
    ssize_t size = recv(attempt->watcher.fd, attempt->reply + attempt->reply_size,
                        PC_HANDSHAKE_SIZE - attempt->reply_size, 0);

    if (size <= 0)
        return size < 0 ? -errno : -ECONNRESET;
    attempt->reply_size += size;
    return attempt->reply_size < PC_HANDSHAKE_SIZE
               ? -EAGAIN
               : pc_handshake_check_reply(attempt->connector->tcp->connection, attempt->reply);
}

static void advance_attempt(struct attempt *attempt) PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_connector *connector = attempt->connector;
    int ret = attempt->has_sent_request ? receive_handshake(attempt) : send_handshake(attempt);

    if (ret == 0) {
        struct pc_tcp_connection *tcp = connector->tcp;

        ev_io_stop(connector->module->loop, &attempt->watcher);
        pc_tcp_establish_connection(tcp, attempt->watcher.fd);
        pc_tcp_cancel_connect(tcp);
        return;
    }
    if (ret != -EAGAIN)
        stop_attempt(attempt, ret);
    if (ret == -EALREADY) {
        /* The peer may have accepted another attempt, so those that sent a request continue. */
        connector->is_peer_busy = true;
        for (unsigned i = 0; i < connector->started_count; i++)
            if (!connector->attempts[i].has_sent_request)
                stop_attempt(&connector->attempts[i], -ECANCELED);
    }
    if (ret == -ECONNRESET && attempt->try_count < MAX_TRIES_PER_ADDRESS &&
        !connector->is_peer_busy)
        start_attempt(attempt);
    advance_connector(connector, false);
}

static void on_socket_ready(struct ev_loop *, ev_io *watcher, int)
{
    struct attempt *attempt = PC_CONTAINER_OF(watcher, struct attempt, watcher);
    struct pincache_btl_module *module = attempt->connector->module;

    pc_module_acquire_lock(module);
    if (attempt->connector->tcp->connection->state == PC_CONNECTION_CONNECTING)
        advance_attempt(attempt);
    pc_module_release_lock(module);
}

static void on_delay_expired(struct ev_loop *, ev_timer *timer, int)
{
    struct pc_tcp_connector *connector =
        PC_CONTAINER_OF(timer, struct pc_tcp_connector, delay_timer);

    pc_module_acquire_lock(connector->module);
    if (connector->tcp->connection->state == PC_CONNECTION_CONNECTING)
        advance_connector(connector, true);
    pc_module_release_lock(connector->module);
}

/* The peer's kernel accepts the connection for a stopped process, and answers keep-alive probes. */
bool pc_tcp_is_peer_host_responsive(struct pc_connection *connection)
{
    const struct pc_tcp_connection *tcp = connection->transport_data;

    for (unsigned i = 0; tcp && tcp->connector && i < tcp->connector->started_count; i++) {
        const struct attempt *attempt = &tcp->connector->attempts[i];

        if (ev_is_active(&attempt->watcher) && attempt->has_sent_request &&
            pc_tcp_get_unanswered_ms(attempt->watcher.fd) < connection->module->config->timeout)
            return true;
    }
    return false;
}

void pc_tcp_start_connect(struct pc_tcp_connection *tcp, const struct pc_tcp_network *network,
                          struct pc_bytes record)
{
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
    unsigned route_count = pc_tcp_find_routes(network, record, routes);

    if (route_count == 0) {
        pc_connection_fail(
            tcp->connection, -EHOSTUNREACH,
            "none of the peer's addresses is reachable from the selected interfaces; "
            "check PINCACHE_TCP_INCLUDE and PINCACHE_TCP_EXCLUDE on both hosts");
        return;
    }

    struct pc_tcp_connector *connector =
        malloc(sizeof(*connector) + route_count * sizeof(struct attempt));

    if (!connector) {
        pc_connection_fail(tcp->connection, -ENOMEM, "out of memory to connect to %u addresses",
                           route_count);
        return;
    }
    *connector = (struct pc_tcp_connector){
        .tcp = tcp, .module = tcp->connection->module, .attempt_count = route_count};
    for (unsigned i = 0; i < route_count; i++) {
        connector->attempts[i] = (struct attempt){.connector = connector, .address = routes[i]};
        ev_init(&connector->attempts[i].watcher, on_socket_ready);
    }
    tcp->connector = connector;
    ev_timer_init(&connector->delay_timer, on_delay_expired, 0, ATTEMPT_DELAY_SECONDS);
    ev_timer_again(connector->module->loop, &connector->delay_timer);
    advance_connector(connector, true);
}
