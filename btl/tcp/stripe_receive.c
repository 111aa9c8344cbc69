#include "btl/tcp/stripe_receive.h"

#include "btl/module.h"
#include "btl/tcp/close_on_fork.h"
#include "btl/tcp/poll_entry.h"
#include "btl/tcp/socket.h"
#include "btl/tcp/socket_io.h"
#include "util/compiler.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>

struct pc_tcp_incoming_link {
    struct pc_tcp_poll_entry poll_entry;
    struct pc_tcp_stripe_receiver *receiver;
    int fd;
    bool is_open;
    bool is_paused;  /* its segment's frame has not arrived, so epoll does not watch it */
    size_t position; /* in the segment's header and data */
    struct pc_segment_header header;
};

static void close_link(struct pc_tcp_incoming_link *link)
{
    if (link->is_open)
        pc_tcp_close_data_socket(link->receiver->epoll_fd, link->fd);
    link->is_open = link->is_paused = false;
}

static void set_paused(struct pc_tcp_incoming_link *link, bool is_paused)
{
    link->is_paused = is_paused;
    if (!pc_tcp_watch_socket(link->receiver->epoll_fd, is_paused ? EPOLL_CTL_DEL : EPOLL_CTL_ADD,
                             link->fd, EPOLLIN, &link->poll_entry))
        close_link(link);
}

static bool is_segment_early(const struct pc_tcp_incoming_link *link)
{
    return le64toh(link->header.frame_number) > link->receiver->frame_receiver->striped_frame_count;
}

/* Reads up to `size` bytes, or discards them if `data` is nullptr. Returns whether all have come.
 */
static bool read_bytes(struct pc_tcp_incoming_link *link, void *data, size_t size)
{
    ssize_t ret =
        data ? pc_tcp_receive_bytes(link->fd, data, size) : pc_tcp_discard_input(link->fd, size);

    if (ret > 0)
        link->position += ret;
    else if (ret == 0 || errno != EAGAIN)
        close_link(link);
    return ret > 0 && (size_t)ret == size;
}

/*
 * Any error closes the link, including a fault of the destination. The sender then repeats the
 * data, finally on the connection's own socket, where such a fault fails the transfer.
 */
static void read_segment_data(struct pc_tcp_incoming_link *link)
{
    const struct pc_tcp_receiver *frame_receiver = link->receiver->frame_receiver;
    const struct pc_tcp_receive_target *target = &frame_receiver->target;
    uint64_t offset = le64toh(link->header.offset), length = le64toh(link->header.length);
    size_t position = link->position - sizeof(link->header);
    struct msghdr acknowledgement = {.msg_iov = &(struct iovec){&(char){}, 1}, .msg_iovlen = 1};

    if (!target->is_striped ||
        le64toh(link->header.frame_number) != frame_receiver->striped_frame_count ||
        offset > target->remaining_size || length > target->remaining_size - offset) {
        close_link(link);
        return;
    }
    if (!read_bytes(link, target->destination ? target->destination + offset + position : nullptr,
                    length - position))
        return;
    link->position = 0;
    if (pc_tcp_send_segments(link->fd, &acknowledgement, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        close_link(link);
}

static void handle_link_events(struct pc_tcp_poll_entry *entry, uint32_t)
{
    struct pc_tcp_incoming_link *link =
        PC_CONTAINER_OF(entry, struct pc_tcp_incoming_link, poll_entry);

    if (!link->is_open || !pc_connection_is_open(link->receiver->frame_receiver->connection))
        return;
    if (link->position < sizeof(link->header) &&
        !read_bytes(link, (char *)&link->header + link->position,
                    sizeof(link->header) - link->position))
        return;
    if (is_segment_early(link))
        set_paused(link, true);
    else
        read_segment_data(link);
}

bool pc_tcp_add_data_socket(struct pc_tcp_stripe_receiver *receiver, unsigned link_index, int fd)
{
    if (!receiver->links)
        receiver->links = calloc(PC_TCP_MAX_LINKS, sizeof(*receiver->links));
    if (!receiver->links || link_index >= PC_TCP_MAX_LINKS || !pc_tcp_is_spare_descriptor(fd)) {
        close(fd);
        return false;
    }

    struct pc_tcp_incoming_link *link = &receiver->links[link_index];

    close_link(link);
    *link = (struct pc_tcp_incoming_link){
        .poll_entry = {handle_link_events}, .receiver = receiver, .fd = fd, .is_open = true};
    pc_tcp_set_close_on_fork(fd);
    pc_tcp_configure_socket(fd, receiver->frame_receiver->connection->module->config->timeout);
    set_paused(link, false);
    return link->is_open;
}

void pc_tcp_resume_links(struct pc_tcp_stripe_receiver *receiver)
{
    for (unsigned i = 0; receiver->links && i < PC_TCP_MAX_LINKS; i++)
        if (receiver->links[i].is_paused && !is_segment_early(&receiver->links[i]))
            set_paused(&receiver->links[i], false);
}

void pc_tcp_destroy_stripe_receiver(struct pc_tcp_stripe_receiver *receiver)
{
    for (unsigned i = 0; receiver->links && i < PC_TCP_MAX_LINKS; i++)
        close_link(&receiver->links[i]);
    free(receiver->links);
}
