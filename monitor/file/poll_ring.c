#include "monitor/file/poll_ring.h"

#include "monitor/types.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/param.h>

/* IORING_SETUP_TASKRUN_FLAG, _SINGLE_ISSUER and _DEFER_TASKRUN, which older headers lack. */
static constexpr unsigned SETUP_FLAGS = 1U << 9 | 1U << 12 | 1U << 13;

static_assert(PC_PENDING_MASK == 1U << 2, "the value of IORING_SQ_TASKRUN");

static unsigned *get_field(const struct pc_poll_ring *ring, unsigned offset)
{
    return (unsigned *)(void *)(ring->queues + offset);
}

static long map_ring(int fd, size_t size, long offset)
{
    return PC_RAW_SYSCALL(SYS_mmap, 0, (long)size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
}

/* The queue has one entry, which each submission reuses. */
static long write_poll_request(int ring_fd, int polled_fd)
{
    long request = map_ring(ring_fd, sizeof(struct io_uring_sqe), IORING_OFF_SQES);

    if (pc_is_syscall_error(request))
        return request;
    *(struct io_uring_sqe *)request =
        (struct io_uring_sqe){.opcode = IORING_OP_POLL_ADD, .fd = polled_fd, .poll_events = POLLIN};
    return PC_RAW_SYSCALL(SYS_munmap, request, sizeof(struct io_uring_sqe));
}

int pc_poll_ring_create(int polled_fd, struct pc_poll_ring *out)
{
    struct io_uring_params parameters = {.flags = SETUP_FLAGS};
    int fd = (int)PC_RAW_SYSCALL(SYS_io_uring_setup, 1, (long)&parameters);

    if (fd < 0)
        return fd;
    size_t size = MAX(parameters.sq_off.array + parameters.sq_entries * sizeof(unsigned),
                      parameters.cq_off.cqes + parameters.cq_entries * sizeof(struct io_uring_cqe));
    long ret = write_poll_request(fd, polled_fd);

    if (ret == 0)
        ret = map_ring(fd, size, IORING_OFF_SQ_RING);
    if (pc_is_syscall_error(ret))
        return (int)ret;
    *out = (struct pc_poll_ring){
        .fd = fd, .queues = (char *)ret, .queue_bytes = size, .parameters = parameters};
    out->flags = get_field(out, parameters.sq_off.flags);
    return 0;
}

int pc_poll_ring_arm(struct pc_poll_ring *ring)
{
    unsigned *completion_head = get_field(ring, ring->parameters.cq_off.head);

    /* The kernel accesses the queues only on this thread, so they need no ordering. */
    *get_field(ring, ring->parameters.sq_off.tail) =
        *get_field(ring, ring->parameters.sq_off.head) + !ring->is_armed;
    long ret =
        PC_RAW_SYSCALL(SYS_io_uring_enter, ring->fd, !ring->is_armed, 0, IORING_ENTER_GETEVENTS);
    if (ret != !ring->is_armed)
        return ret < 0 ? (int)ret : -EIO;

    ring->is_armed = *completion_head == *get_field(ring, ring->parameters.cq_off.tail);
    if (ring->is_armed)
        return 1;
    const struct io_uring_cqe *completions = (void *)get_field(ring, ring->parameters.cq_off.cqes);
    int result = completions[(*completion_head)++ % ring->parameters.cq_entries].res;
    return MIN(result, 0);
}

void pc_poll_ring_unmap(const struct pc_poll_ring *ring)
{
    if (ring->queues)
        PC_RAW_SYSCALL(SYS_munmap, (long)ring->queues, (long)ring->queue_bytes);
}
