/*
 * A device that really pins: the kernel copies from an io_uring fixed buffer, as an adapter would.
 */
#include "tests/invalidation/oracle.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

static constexpr int SLOT_COUNT = 4096;

const bool device_is_real = true;

static struct {
    pid_t owner;
    pthread_mutex_t lock; /* guards the ring's queues, the pipe and free_slots */
    struct io_uring ring;
    int pipe[2];
    unsigned free_slots[SLOT_COUNT], free_count;
} device;

/* An inherited ring acts on the parent's memory, so a child creates its own at its first pin. */
int device_start(void)
{
    if (device.owner == getpid())
        return 0;
    int ret = io_uring_queue_init(MAX_PATTERN_WORDS, &device.ring, 0);
    if (ret < 0)
        return ret;
    ret = io_uring_register_buffers_sparse(&device.ring, SLOT_COUNT);
    if (ret == 0 && pipe2(device.pipe, O_NONBLOCK | O_CLOEXEC) < 0)
        ret = -errno;
    if (ret < 0) {
        io_uring_queue_exit(&device.ring);
        return ret;
    }
    for (device.free_count = 0; device.free_count < SLOT_COUNT; device.free_count++)
        device.free_slots[device.free_count] = device.free_count;
    pthread_mutex_init(&device.lock, nullptr);
    device.owner = getpid();
    return 0;
}

/* Registers `range` in `slot`. The slot becomes free if that fails or if `range` is empty. */
static int set_slot(unsigned slot, struct iovec range)
{
    int ret = io_uring_register_buffers_update_tag(&device.ring, slot, &range, nullptr, 1);

    if (ret < 0 || !range.iov_base) {
        pthread_mutex_lock(&device.lock);
        device.free_slots[device.free_count++] = slot;
        pthread_mutex_unlock(&device.lock);
    }
    return ret < 0 ? ret : 0;
}

int device_pin(struct oracle_handle *handle)
{
    int ret = device_start();

    if (ret < 0)
        return ret;
    pthread_mutex_lock(&device.lock);
    if (device.free_count == 0)
        ret = -ENOSPC;
    else
        handle->slot = device.free_slots[--device.free_count];
    pthread_mutex_unlock(&device.lock);
    return ret < 0 ? ret : set_slot(handle->slot, (struct iovec){handle->base, handle->length});
}

void device_unpin(const struct oracle_handle *handle)
{
    set_slot(handle->slot, (struct iovec){nullptr, 0});
}

bool device_matches_pattern(const struct oracle_handle *handle, char **words, size_t count,
                            uint64_t pattern)
{
    uint64_t copies[MAX_PATTERN_WORDS] = {};

    pthread_mutex_lock(&device.lock);
    for (size_t i = 0; i < count; i++)
        io_uring_prep_write_fixed(io_uring_get_sqe(&device.ring), device.pipe[1], words[i],
                                  sizeof(pattern), 0, (int)handle->slot);
    while (io_uring_cq_ready(&device.ring) < count)
        io_uring_submit_and_wait(&device.ring, (unsigned)count);
    io_uring_cq_advance(&device.ring, (unsigned)count);
    /* NOLINTBEGIN(clang-analyzer-unix.BlockInCriticalSection): the pipe has O_NONBLOCK. */
    bool is_match =
        read(device.pipe[0], copies, sizeof(copies)) == (ssize_t)(count * sizeof(pattern));
    /* NOLINTEND(clang-analyzer-unix.BlockInCriticalSection) */
    pthread_mutex_unlock(&device.lock);

    for (size_t i = 0; i < count; i++)
        is_match &= copies[i] == pattern;
    return is_match;
}

void device_expect_change(void)
{
}

int device_drop_pages(void *address, size_t length)
{
    struct io_uring_cqe *completion;
    struct io_uring ring;
    int ret = io_uring_queue_init(1, &ring, 0);

    if (ret < 0)
        return ret;
    io_uring_prep_madvise(io_uring_get_sqe(&ring), address, (off_t)length, MADV_DONTNEED);
    while (io_uring_peek_cqe(&ring, &completion) != 0)
        io_uring_submit_and_wait(&ring, 1);
    ret = completion->res;
    io_uring_queue_exit(&ring);
    return ret;
}
