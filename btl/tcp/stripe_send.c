#include "btl/tcp/stripe_send.h"

#include "btl/handshake.h"
#include "btl/module.h"
#include "btl/tcp/close_on_fork.h"
#include "btl/tcp/links.h"
#include "btl/tcp/poll_entry.h"
#include "btl/tcp/socket.h"
#include "btl/tcp/socket_io.h"
#include "btl/tcp/wire.h"
#include "util/clock.h"
#include "util/compiler.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

/* A frame is striped if the connection's own link would need this long for it. */
static constexpr size_t MIN_STRIPED_DURATION_US = 200;

/* A round lasts about this long, so that the shares follow the rates, and little is sent twice. */
static constexpr double ROUND_DURATION_NS = 200e6;
static constexpr size_t MIN_ROUND_SIZE = 1 << 20;
static constexpr size_t INITIAL_SEGMENT_LENGTH = 64 << 10;
static constexpr size_t MAX_SEGMENT_GROWTH = 4;

/* Each link's share is at least this fraction of the fastest one's, so that it is measured again.
 */
static constexpr double MIN_RELATIVE_RATE = 1.0 / 64;

/* Each segment multiplies the weight of the earlier ones in a link's rate by this factor. */
static constexpr double RATE_DECAY = 0.8;

/* A write can take as long as its transmission, and the other links wait meanwhile. */
static constexpr size_t FIRST_WRITE_SIZE = 64 << 10;
static constexpr size_t MAX_WRITE_SIZE = 256 << 10;

/* A frame waits this long for a second link that is still connecting. */
static constexpr uint64_t CONNECT_WAIT_NS = 500'000'000;

/* A link has stalled if a reply is awaited, and no packet has arrived for this long. */
static constexpr uint32_t STALL_MS = 2000;

/* The delay before a closed link is opened again grows by this factor with each failure. */
static constexpr uint64_t RETRY_FACTOR = 4;
static constexpr uint64_t MIN_RETRY_DELAY_NS = 2'000'000'000;
static constexpr uint64_t MAX_RETRY_DELAY_NS = 600'000'000'000;

enum link_state : uint8_t {
    LINK_CLOSED,
    LINK_CONNECTING,
    LINK_AUTHENTICATING, /* waits for the handshake reply */
    LINK_IDLE,
    LINK_SENDING,
    LINK_AWAITING_ACKNOWLEDGEMENT
};

struct pc_tcp_outgoing_link {
    struct pc_tcp_poll_entry poll_entry;
    struct pc_tcp_stripe_sender *sender;
    struct pc_tcp_link addresses;
    enum link_state state;
    int fd;
    uint32_t watched_events;
    uint64_t start_time_ns; /* of the connect(), of the segment, or of being closed */
    uint64_t retry_delay_ns;
    double rate;                 /* in bytes per ns; 0 until it is measured */
    double measured_duration_ns; /* of the segments that `rate` is from, weighted by RATE_DECAY */
    size_t position;             /* in the handshake reply, or in the segment's header and data */
    size_t segment_offset, segment_length, max_acknowledged_length;
    uint8_t reply[PC_HANDSHAKE_SIZE];
};

static void close_link(struct pc_tcp_outgoing_link *link)
{
    if (link->state != LINK_CLOSED)
        pc_tcp_close_data_socket(link->sender->epoll_fd, link->fd);
    link->sender->has_round_failed |= link->state >= LINK_SENDING;
    link->state = LINK_CLOSED;
    link->start_time_ns = pc_get_time_ns();
    link->retry_delay_ns =
        MIN(MAX(link->retry_delay_ns * RETRY_FACTOR, MIN_RETRY_DELAY_NS), MAX_RETRY_DELAY_NS);
}

/* Enters a state other than LINK_CLOSED, or closes the link if epoll_ctl() fails. */
static void set_link_state(struct pc_tcp_outgoing_link *link, enum link_state state)
{
    uint32_t events = state == LINK_CONNECTING || state == LINK_SENDING ? EPOLLOUT : EPOLLIN;
    bool is_new = link->state == LINK_CLOSED;

    link->state = state;
    if ((is_new || events != link->watched_events) &&
        !pc_tcp_watch_socket(link->sender->epoll_fd, is_new ? EPOLL_CTL_ADD : EPOLL_CTL_MOD,
                             link->fd, events, &link->poll_entry))
        close_link(link);
    link->watched_events = events;
}

static void open_link(struct pc_tcp_outgoing_link *link)
{
    PC_DISABLE_CANCELLATION();
    link->fd = pc_tcp_connect_socket(&link->addresses.remote, &link->addresses.local);
    if (link->fd < 0) {
        close_link(link);
        return;
    }
    pc_tcp_set_close_on_fork(link->fd);
    link->start_time_ns = pc_get_time_ns();
    set_link_state(link, LINK_CONNECTING);
    if (!pc_tcp_is_spare_descriptor(link->fd))
        close_link(link);
}

static void send_handshake(struct pc_tcp_outgoing_link *link) PC_REQUIRES(pc_module_lock)
{
    struct pc_connection *connection = link->sender->connection;
    uint8_t request[PC_HANDSHAKE_SIZE];
    struct msghdr message = {.msg_iov = &(struct iovec){request, sizeof(request)}, .msg_iovlen = 1};

    pc_handshake_create_link_request(connection, (uint8_t)(link - link->sender->links), request);
    /* This reports the error of a failed connect(). A new socket has space for the request. */
    if (pc_tcp_send_segments(link->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
        close_link(link);
        return;
    }
    pc_tcp_configure_socket(link->fd, connection->module->config->timeout);
    link->position = 0;
    set_link_state(link, LINK_AUTHENTICATING);
}

static void send_segment(struct pc_tcp_outgoing_link *link)
{
    struct pc_segment_header header = {htole64(link->sender->frame_number),
                                       htole64(link->segment_offset),
                                       htole64(link->segment_length)};
    size_t header_position = MIN(link->position, sizeof(header));
    size_t data_position = link->position - header_position;
    size_t max_size = link->position == 0 ? FIRST_WRITE_SIZE : MAX_WRITE_SIZE;
    struct iovec parts[] = {
        {(char *)&header + header_position, sizeof(header) - header_position},
        {(char *)link->sender->transfer->local + link->segment_offset + data_position,
         MIN(link->segment_length - data_position, max_size)}};
    ssize_t size = pc_tcp_send_segments(
        link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL | MSG_DONTWAIT);

    link->position += MAX(size, 0);
    if (size < 0 && errno != EAGAIN) {
        link->sender->has_round_failed = true;
        close_link(link);
    } else {
        set_link_state(link, link->position < sizeof(header) + link->segment_length
                                 ? LINK_SENDING
                                 : LINK_AWAITING_ACKNOWLEDGEMENT);
    }
}

/* The rate is a ratio of sums, so a short segment that a buffer has absorbed hardly changes it. */
static void record_acknowledgement(struct pc_tcp_outgoing_link *link)
{
    double duration_ns = (double)(pc_get_time_ns() - link->start_time_ns + 1);
    double previous_duration_ns = RATE_DECAY * link->measured_duration_ns;

    link->measured_duration_ns = previous_duration_ns + duration_ns;
    link->rate = (link->rate * previous_duration_ns + (double)link->segment_length) /
                 link->measured_duration_ns;
    link->max_acknowledged_length = MAX(link->max_acknowledged_length, link->segment_length);

    /* A path that drops only full-sized packets also acknowledges a short segment. */
    if (link->segment_length >= INITIAL_SEGMENT_LENGTH)
        link->retry_delay_ns = 0;
}

static void receive_reply(struct pc_tcp_outgoing_link *link) PC_REQUIRES(pc_module_lock)
{
    size_t position = link->state == LINK_AUTHENTICATING ? link->position : 0;
    ssize_t size =
        pc_tcp_receive_bytes(link->fd, link->reply + position, sizeof(link->reply) - position);

    if (size < 0 && errno == EAGAIN)
        return;
    if (size > 0 && link->state == LINK_AUTHENTICATING) {
        link->position += size;
        if (link->position < sizeof(link->reply))
            return;
        if (pc_handshake_check_reply(link->sender->connection, link->reply) == 0)
            set_link_state(link, LINK_IDLE);
        else
            close_link(link);
    } else if (size == 1 && link->state == LINK_AWAITING_ACKNOWLEDGEMENT) {
        record_acknowledgement(link);
        set_link_state(link, LINK_IDLE);
    } else {
        close_link(link);
    }
}

/* Returns the number of links in the states from `first` to `last`. */
static unsigned count_links(const struct pc_tcp_stripe_sender *sender, enum link_state first,
                            enum link_state last)
{
    unsigned count = 0;

    for (unsigned i = 0; i < sender->link_count; i++)
        count += sender->links[i].state >= first && sender->links[i].state <= last;
    return count;
}

/* Returns whether two links are idle, or have only just started to connect. */
static bool has_several_links(const struct pc_tcp_stripe_sender *sender)
{
    unsigned count = 0;

    for (const struct pc_tcp_outgoing_link *link = sender->links;
         link < sender->links + sender->link_count; link++)
        count +=
            link->state == LINK_IDLE || (link->state != LINK_CLOSED &&
                                         pc_get_time_ns() - link->start_time_ns < CONNECT_WAIT_NS);
    return count >= 2;
}

/* Fills `rates`, with 0 for a link that is not idle, and returns their sum. */
static double estimate_rates(const struct pc_tcp_stripe_sender *sender,
                             double rates[PC_TCP_MAX_LINKS])
{
    double max_rate = MIN_ROUND_SIZE / ROUND_DURATION_NS / PC_TCP_MAX_LINKS, total_rate = 0;

    for (unsigned i = 0; i < sender->link_count; i++)
        max_rate = MAX(max_rate, sender->links[i].rate);
    for (unsigned i = 0; i < sender->link_count; i++) {
        const struct pc_tcp_outgoing_link *link = &sender->links[i];

        rates[i] = link->rate > 0 ? MAX(link->rate, max_rate * MIN_RELATIVE_RATE) : max_rate;
        if (link->state != LINK_IDLE)
            rates[i] = 0;
        total_rate += rates[i];
    }
    return total_rate;
}

/*
 * A rate that was measured with a short segment may be far too high, because of buffers on the
 * path. A link's share is therefore at most MAX_SEGMENT_GROWTH times its longest acknowledged
 * segment.
 */
static size_t select_round_size(const struct pc_tcp_stripe_sender *sender, const double *rates,
                                double total_rate)
{
    double size = MAX(MIN_ROUND_SIZE, total_rate * ROUND_DURATION_NS);

    for (unsigned i = 0; i < sender->link_count; i++) {
        size_t max_length = MAX(INITIAL_SEGMENT_LENGTH,
                                MAX_SEGMENT_GROWTH * sender->links[i].max_acknowledged_length);

        if (rates[i] > 0)
            size = MIN(size, (double)max_length * total_rate / rates[i]);
    }
    return (size_t)size;
}

/* Divides the next part of the frame among the idle links, of which there are `idle_count`. */
static void start_round(struct pc_tcp_stripe_sender *sender, unsigned idle_count)
{
    double rates[PC_TCP_MAX_LINKS], total_rate = estimate_rates(sender, rates);
    size_t offset = sender->acknowledged_size, remaining_size = sender->transfer->length - offset;
    size_t size = select_round_size(sender, rates, total_rate);

    sender->round_size = remaining_size < size + PC_TCP_MIN_STRIPED_LENGTH ? remaining_size : size;
    sender->has_round_failed = false;
    for (unsigned i = 0; i < sender->link_count; i++) {
        struct pc_tcp_outgoing_link *link = &sender->links[i];

        if (link->state != LINK_IDLE)
            continue;
        link->segment_offset = offset;
        link->segment_length = --idle_count
                                   ? (size_t)((double)sender->round_size * rates[i] / total_rate)
                                   : sender->acknowledged_size + sender->round_size - offset;
        link->position = 0;
        link->start_time_ns = pc_get_time_ns();
        offset += link->segment_length;
        send_segment(link);
    }
}

/* Once no segment is outstanding, ends the round, and starts the next one or finishes the frame. */
static void advance_frame(struct pc_tcp_stripe_sender *sender) PC_REQUIRES(pc_module_lock)
{
    while (sender->transfer && !count_links(sender, LINK_SENDING, LINK_AWAITING_ACKNOWLEDGEMENT)) {
        unsigned idle_count = count_links(sender, LINK_IDLE, LINK_IDLE);

        if (!sender->has_round_failed) {
            sender->acknowledged_size += sender->round_size;
            sender->total_acknowledged_size += sender->round_size;
        }
        sender->round_size = 0;
        if (sender->acknowledged_size == sender->transfer->length || !has_several_links(sender)) {
            sender->transfer = nullptr;
            sender->is_finished = true;
            pc_connection_schedule(sender->connection);
        } else if (idle_count > 0) {
            start_round(sender, idle_count);
        } else {
            return;
        }
    }
}

static void handle_link_events(struct pc_tcp_poll_entry *entry, uint32_t)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_outgoing_link *link =
        PC_CONTAINER_OF(entry, struct pc_tcp_outgoing_link, poll_entry);

    if (link->state == LINK_CLOSED || !pc_connection_is_open(link->sender->connection))
        return;
    if (link->state == LINK_CONNECTING)
        send_handshake(link);
    else if (link->state == LINK_SENDING)
        send_segment(link);
    else
        receive_reply(link);
    advance_frame(link->sender);
}

/* Without the peer's modex this finds nothing, and the next long frame tries again. */
static void search_links(struct pc_tcp_stripe_sender *sender, int fd) PC_REQUIRES(pc_module_lock)
{
    struct pc_modex peer;
    const struct pc_port *port = pc_connection_get_remote_port(sender->connection, &peer);
    struct pc_tcp_link links[PC_TCP_MAX_LINKS];
    uint32_t speed_mbps = 0;
    unsigned count =
        port ? pc_tcp_find_links(sender->network, port->bytes, fd, links, &speed_mbps) : 0;

    sender->has_searched_links = port != nullptr;
    sender->min_length = MIN_STRIPED_DURATION_US * speed_mbps / 8;
    if (count < 2 || !(sender->links = malloc(count * sizeof(*sender->links))))
        return;
    sender->link_count = count;
    for (unsigned i = 0; i < count; i++)
        sender->links[i] = (struct pc_tcp_outgoing_link){
            .poll_entry = {handle_link_events}, .sender = sender, .addresses = links[i]};
}

bool pc_tcp_prepare_striping(struct pc_tcp_stripe_sender *sender, int fd, size_t length)
{
    if (!sender->has_searched_links)
        search_links(sender, fd);
    if (length < sender->min_length)
        return false;
    for (unsigned i = 0; i < sender->link_count; i++) {
        struct pc_tcp_outgoing_link *link = &sender->links[i];

        if (link->state == LINK_CLOSED &&
            pc_get_time_ns() - link->start_time_ns >= link->retry_delay_ns)
            open_link(link);
    }
    return sender->link_count > 0 && has_several_links(sender);
}

void pc_tcp_start_striping(struct pc_tcp_stripe_sender *sender,
                           const struct pincache_btl_transfer *transfer)
{
    assert(!sender->transfer && !sender->is_finished && sender->round_size == 0);
    sender->transfer = transfer;
    sender->frame_number++;
    sender->acknowledged_size = 0;
    advance_frame(sender);
}

void pc_tcp_close_stalled_links(struct pc_tcp_stripe_sender *sender)
{
    for (unsigned i = 0; i < sender->link_count; i++) {
        struct pc_tcp_outgoing_link *link = &sender->links[i];

        if (link->state != LINK_CLOSED && link->state != LINK_IDLE &&
            (pc_get_time_ns() - link->start_time_ns) / 1'000'000 >= STALL_MS &&
            (link->state < LINK_IDLE || pc_tcp_get_silence_ms(link->fd) >= STALL_MS))
            close_link(link);
    }
    advance_frame(sender);
}

void pc_tcp_destroy_stripe_sender(struct pc_tcp_stripe_sender *sender)
{
    for (unsigned i = 0; i < sender->link_count; i++)
        close_link(&sender->links[i]);
    free(sender->links);
}
