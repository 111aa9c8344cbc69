/*
 * send(), sendmsg() and recv() for callers that hold the module lock. They are no cancellation
 * points. The raw system calls also skip libc's cancellation logic, which takes about 40
 * instructions. A sanitizer must see libc's calls, so its builds disable cancellation instead.
 */
#ifndef BTL_TCP_SOCKET_IO_H
#define BTL_TCP_SOCKET_IO_H

#include "util/cancellation.h"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool PC_TCP_USES_RAW_CALLS = false;
#else
constexpr bool PC_TCP_USES_RAW_CALLS = true;
#endif

static inline ssize_t pc_tcp_send_segments(int fd, const struct msghdr *message, int flags)
{
    const struct iovec *first = message->msg_iov;

    if (PC_TCP_USES_RAW_CALLS)
        return message->msg_iovlen == 1
                   ? syscall(SYS_sendto, fd, first->iov_base, first->iov_len, flags, nullptr, 0)
                   : syscall(SYS_sendmsg, fd, message, flags);
    PC_DISABLE_CANCELLATION();
    return sendmsg(fd, message, flags);
}

static inline ssize_t pc_tcp_receive_bytes(int fd, void *data, size_t size)
{
    if (PC_TCP_USES_RAW_CALLS)
        return syscall(SYS_recvfrom, fd, data, size, MSG_DONTWAIT, nullptr, nullptr);
    PC_DISABLE_CANCELLATION();
    return recv(fd, data, size, MSG_DONTWAIT);
}

#endif
