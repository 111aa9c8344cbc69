/*
 * An io_uring that polls one descriptor, and defers its work to the thread that created it. The
 * system call that makes the descriptor readable, in whatever process, then sets a flag in this
 * process's memory before it returns. The flag stays set until pc_poll_ring_arm(). Needs Linux 6.1.
 */
#ifndef MONITOR_FILE_POLL_RING_H
#define MONITOR_FILE_POLL_RING_H

#include <linux/io_uring.h>
#include <stddef.h>

struct pc_poll_ring {
    int fd;
    char *queues; /* the mapping of both queues */
    size_t queue_bytes;
    struct io_uring_params parameters;
    const unsigned *flags; /* has PC_PENDING_MASK set while the ring has deferred work */
    bool is_armed;
};

/* Returns 0 or a negative errno. Only the calling thread may arm the ring. */
[[nodiscard]] int pc_poll_ring_create(int polled_fd, struct pc_poll_ring *out);

/*
 * Clears the flag. Returns 1 if the next event will set it, 0 if the call must be repeated after
 * the descriptor has been read, or a negative errno.
 */
[[nodiscard]] int pc_poll_ring_arm(struct pc_poll_ring *ring);

/* Unmaps the ring. Its descriptor is closed with its thread's descriptor table. */
void pc_poll_ring_unmap(const struct pc_poll_ring *ring);

#endif
