/* What a module's epoll instance reports for each of its sockets. */
#ifndef BTL_TCP_POLL_ENTRY_H
#define BTL_TCP_POLL_ENTRY_H

#include <stdint.h>
#include <sys/epoll.h>

/*
 * It is freed only with its connection, never during a poll. `handle_events` runs with the module
 * lock held, and may get the events of a socket that the same poll has already closed.
 */
struct pc_tcp_poll_entry {
    void (*handle_events)(struct pc_tcp_poll_entry *entry, uint32_t events);
};

/* As epoll_ctl(). Returns false, and sets errno, if that fails. */
[[nodiscard]] static inline bool pc_tcp_watch_socket(int epoll_fd, int operation, int fd,
                                                     uint32_t events,
                                                     struct pc_tcp_poll_entry *entry)
{
    return epoll_ctl(epoll_fd, operation, fd, &(struct epoll_event){events, {.ptr = entry}}) == 0;
}

#endif
