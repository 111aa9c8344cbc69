#include "btl/tcp/connection.h"

#include "btl/tcp/close_on_fork.h"
#include "btl/tcp/response.h"
#include "btl/tcp/socket.h"
#include "util/clock.h"
#include "util/compiler.h"

#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr int MAX_EVENTS_PER_POLL = 64;

/* While a reply is expected, the other sockets are still polled at this interval. */
static constexpr uint64_t EPOLL_INTERVAL_NS = 1500;

/* A recv() that polls contends for the socket's lock, which delays the arrival of longer input. */
static constexpr size_t MAX_POLLED_REPLY_SIZE = 512;

struct pc_tcp_connection *pc_tcp_create_connection(struct pc_tcp_connection_set *set,
                                                   struct pc_connection *connection)
{
    struct pc_tcp_connection *tcp = malloc(sizeof(*tcp));

    if (tcp)
        *tcp = (struct pc_tcp_connection){.connection = connection, .set = set};
    else
        pc_connection_fail(connection, -ENOMEM, "cannot allocate %zu bytes for the connection",
                           sizeof(*tcp));
    connection->transport_data = tcp;
    return tcp;
}

static void report_socket_error(struct pc_tcp_connection *tcp, int error)
    PC_REQUIRES(pc_module_lock)
{
    /* An initiator that times out just before the handshake reply arrives closes like this. */
    if (tcp->sender.written_bytes == 0 && !tcp->receiver.has_read_bytes)
        pc_connection_receive_close(tcp->connection, false);
    else if (error == -ECONNRESET || error == -EPIPE)
        pc_connection_fail(tcp->connection, -ECONNRESET,
                           "the connection ended without a close notification, so the peer process "
                           "has probably died; look for its own error message");
    else
        pc_connection_fail(tcp->connection, error, "cannot use socket %d: %s", tcp->sender.fd,
                           strerror(-error));
}

static void handle_socket_events(struct pc_tcp_poll_entry *entry, uint32_t events)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_connection *tcp = PC_CONTAINER_OF(entry, struct pc_tcp_connection, poll_entry);
    int ret = events & ~EPOLLOUT ? pc_tcp_read_frames(&tcp->receiver) : 0;

    if (events & EPOLLIN && ret != -EAGAIN && tcp->set->last_written) {
        tcp->set->is_reply_likely =
            tcp->set->last_written == tcp && tcp->receiver.last_read_size <= MAX_POLLED_REPLY_SIZE;
        tcp->set->last_written = nullptr;
    }
    /* A write error is reported once the input is exhausted, and has priority then. */
    if (ret < 0 && (ret != -EAGAIN || tcp->sender.error))
        report_socket_error(tcp, tcp->sender.error ? tcp->sender.error : ret);
    if (events & EPOLLOUT)
        pc_connection_schedule(tcp->connection);
    if (tcp->stripe_receiver.links)
        pc_tcp_resume_links(&tcp->stripe_receiver);
}

static void update_epoll(struct pc_tcp_connection *tcp, int operation) PC_REQUIRES(pc_module_lock)
{
    if (!pc_tcp_watch_socket(tcp->set->epoll_fd, operation, tcp->sender.fd,
                             EPOLLIN | (tcp->is_waiting_for_space ? EPOLLOUT : 0),
                             &tcp->poll_entry))
        pc_connection_fail(tcp->connection, -errno, "cannot poll socket %d: epoll_ctl(): %m",
                           tcp->sender.fd);
}

void pc_tcp_establish_connection(struct pc_tcp_connection *tcp, int fd)
{
    tcp->is_established = true;
    tcp->sender = (struct pc_tcp_sender){.connection = tcp->connection,
                                         .fd = fd,
                                         .stripes = {.connection = tcp->connection,
                                                     .network = tcp->set->network,
                                                     .epoll_fd = tcp->set->epoll_fd}};
    STAILQ_INIT(&tcp->sender.pending_requests);
    tcp->receiver = (struct pc_tcp_receiver){.connection = tcp->connection,
                                             .fd = fd,
                                             .buffers = &tcp->set->buffers,
                                             .keys = &tcp->set->keys,
                                             .pending_requests = &tcp->sender.pending_requests};
    tcp->stripe_receiver = (struct pc_tcp_stripe_receiver){.frame_receiver = &tcp->receiver,
                                                           .epoll_fd = tcp->set->epoll_fd};
    tcp->poll_entry.handle_events = handle_socket_events;
    LIST_INSERT_HEAD(&tcp->set->established_connections, tcp, list_entry);
    pc_tcp_set_close_on_fork(fd);
    pc_tcp_configure_socket(fd, tcp->connection->module->config->timeout);
    update_epoll(tcp, EPOLL_CTL_ADD);
    pc_flow_set_windows(&tcp->connection->flow, PC_FRAME_CREDIT_WINDOW, PC_FRAME_CREDIT_WINDOW);
    pc_connection_establish(tcp->connection);
}

void pc_tcp_destroy_connection(struct pc_tcp_connection *tcp, int status)
{
    assert(!tcp->connector);
    if (tcp->is_established) {
        int fd = tcp->sender.fd;
        struct pc_op *op;

        /* With unread input, close() would reset the connection and drop the unsent output. */
        pc_tcp_discard_input(fd, INT_MAX);
        /* close() has neither of these effects if a child of clone() shares the socket. */
        epoll_ctl(tcp->set->epoll_fd, EPOLL_CTL_DEL, fd, nullptr);
        shutdown(fd, SHUT_WR);
        pc_tcp_close_socket(fd);

        LIST_REMOVE(tcp, list_entry);
        if (tcp->set->last_written == tcp)
            tcp->set->last_written = nullptr;
        pc_tcp_destroy_stripe_sender(&tcp->sender.stripes);
        pc_tcp_destroy_stripe_receiver(&tcp->stripe_receiver);
        pc_tcp_destroy_receiver(&tcp->receiver);
        pc_op_complete_all(&tcp->sender.pending_requests, status);
        STAILQ_FOREACH (op, &tcp->connection->flow.queues[PC_CLASS_RMA], queue_entry)
            if (op->kind == PC_OP_INTERNAL)
                pc_tcp_release_response(op);
    }
    free(tcp);
}

void pc_tcp_post_operations(struct pc_tcp_connection *tcp)
{
    uint64_t written_bytes = tcp->sender.written_bytes;
    bool needs_space = pc_tcp_write_operations(&tcp->sender);

    if (tcp->sender.written_bytes != written_bytes)
        tcp->set->last_written = needs_space ? nullptr : tcp;
    if (needs_space != tcp->is_waiting_for_space) {
        tcp->is_waiting_for_space = needs_space;
        update_epoll(tcp, EPOLL_CTL_MOD);
    }
}

void pc_tcp_send_control(struct pc_tcp_connection *tcp, struct pc_control control)
{
    tcp->control_bytes += PC_FRAME_MIN_HEADER_SIZE;
    pc_tcp_queue_control(tcp->connection, control);
}

void pc_tcp_query_status(struct pc_tcp_connection *tcp, struct pc_connection_status *out)
{
    size_t unacknowledged_bytes = pc_tcp_get_unacknowledged_bytes(tcp->sender.fd);

    /* The close notification is not waited for, because a delayed acknowledgement takes 40 ms. */
    out->unacknowledged_bytes =
        tcp->connection->state == PC_CONNECTION_CLOSE_SENT ? 0 : unacknowledged_bytes;
    /*
     * CONTROL frames are not counted, or a peer that keeps sending and is granted credit could
     * delay a close forever. The difference is too low while one is queued or unacknowledged.
     */
    tcp->max_acknowledged_bytes =
        MAX(tcp->max_acknowledged_bytes,
            (int64_t)(tcp->sender.written_bytes - tcp->control_bytes - unacknowledged_bytes));
    out->acknowledged_bytes =
        tcp->max_acknowledged_bytes + tcp->sender.stripes.total_acknowledged_size;
    out->unanswered_ms = pc_tcp_get_unanswered_ms(tcp->sender.fd);
    pc_tcp_close_stalled_links(&tcp->sender.stripes);
}

/*
 * Returns the connection that this poll reads in place of asking epoll, or nullptr. That saves one
 * system call between the arrival of a reply and its delivery. It applies only while the peer that
 * was written to last also sends the next input, which is short, and only to a caller that polls
 * continuously.
 */
static struct pc_tcp_connection *find_expected_sender(struct pc_tcp_connection_set *set)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_connection *tcp = set->last_written;

    if (!tcp || !set->is_reply_likely || tcp->connection->state != PC_CONNECTION_CONNECTED)
        return nullptr;

    uint64_t now_ns = pc_get_time_ns();

    if (now_ns - set->epoll_time_ns < EPOLL_INTERVAL_NS)
        return tcp;
    set->epoll_time_ns = now_ns;
    return nullptr;
}

void pc_tcp_poll_connections(struct pc_tcp_connection_set *set)
{
    struct pc_tcp_connection *expected_sender = find_expected_sender(set);
    struct epoll_event events[MAX_EVENTS_PER_POLL];

    if (expected_sender) {
        handle_socket_events(&expected_sender->poll_entry, EPOLLIN);
        return;
    }

    /* Unlike epoll_wait(), syscall() is no cancellation point. */
    long event_count =
        LIST_EMPTY(&set->established_connections)
            ? 0
            : syscall(SYS_epoll_pwait, set->epoll_fd, events, MAX_EVENTS_PER_POLL, 0, nullptr, 0);

    for (int i = 0; i < event_count; i++) {
        struct pc_tcp_poll_entry *entry = events[i].data.ptr;

        entry->handle_events(entry, events[i].events);
    }
}

void pc_tcp_revoke_key(struct pc_tcp_connection_set *set, struct pc_registration *registration)
{
    for (struct pc_tcp_connection *tcp = LIST_FIRST(&set->established_connections);
         tcp && pc_tcp_get_key(registration)->transfer_count > 0;
         tcp = LIST_NEXT(tcp, list_entry)) {
        pc_tcp_abort_put(&tcp->receiver, registration);
        pc_tcp_detach_responses(tcp->connection, registration);
    }
    pc_tcp_remove_key(&set->keys, registration);
}
