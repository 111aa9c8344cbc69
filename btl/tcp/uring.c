#include "btl/tcp/uring.h"

#include "util/cancellation.h"
#include "util/sigpipe.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* The kernel's limits for registered buffers. A handle is an index in the table of slots. */
static constexpr unsigned SLOT_COUNT = 16384;
static constexpr size_t MAX_BUFFER_LENGTH = 1 << 30;

/* The `user_data` of a request. */
enum request_type : uint64_t { REQUEST_TRANSFER, REQUEST_CANCEL };

struct pc_uring {
    /* Used by pc_uring_transfer(), whose caller serializes the calls. */
    struct io_uring ring;
    bool lacks_nowait; /* Linux 6.1 rejects RWF_NOWAIT on a socket, so poll() is called first */
    bool has_failed;   /* a request may be left in the submission queue, and must never run */

    pthread_mutex_t mutex; /* guards the fields below; no other lock is taken under it */
    bool is_started;
    int start_error;        /* the errno of a setup that must not be repeated */
    bool has_memlock_limit; /* a pin has failed with ENOMEM, so RLIMIT_MEMLOCK applies */
    unsigned used_slot_count, free_slot_count;
    uint16_t free_slots[SLOT_COUNT];
};

static int set_up_ring(struct io_uring *ring)
{
    PC_DISABLE_CANCELLATION();
    int ret = io_uring_queue_init(2, ring, 0);

    if (ret == 0 && (ret = io_uring_register_buffers_sparse(ring, SLOT_COUNT)) < 0)
        io_uring_queue_exit(ring);
    return ret == -EINVAL ? -ENOSYS : ret;
}

/* The kernel pins every page before it checks the limit, so a pin that must fail is expensive. */
static bool exceeds_memlock_limit(size_t length)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && length > limit.rlim_cur;
}

/* Returns a slot for a buffer of `length` bytes, or a negative errno. */
static int allocate_slot(struct pc_uring *uring, size_t length)
{
    pthread_mutex_lock(&uring->mutex);

    int ret =
        uring->has_memlock_limit && exceeds_memlock_limit(length) ? -ENOMEM : uring->start_error;

    if (ret == 0 && !uring->is_started) {
        ret = set_up_ring(&uring->ring);
        uring->is_started = ret == 0;
        /* A ring counts against RLIMIT_MEMLOCK, of which other processes may free their share. */
        uring->start_error = ret == -ENOMEM ? 0 : ret;
    }
    if (ret == 0 && uring->free_slot_count > 0)
        ret = uring->free_slots[--uring->free_slot_count];
    else if (ret == 0)
        ret = uring->used_slot_count < SLOT_COUNT ? (int)uring->used_slot_count++ : -ENOSPC;
    pthread_mutex_unlock(&uring->mutex);
    return ret;
}

static void free_slot(struct pc_uring *uring, int slot, bool has_memlock_limit)
{
    pthread_mutex_lock(&uring->mutex);
    uring->free_slots[uring->free_slot_count++] = (uint16_t)slot;
    uring->has_memlock_limit |= has_memlock_limit;
    pthread_mutex_unlock(&uring->mutex);
}

static int set_slot(struct pc_uring *uring, int slot, struct iovec buffer)
{
    return io_uring_register_buffers_update_tag(&uring->ring, slot, &buffer, nullptr, 1);
}

static int pin_range(void *context, void *base, size_t length, unsigned, void *handle)
{
    if (length > MAX_BUFFER_LENGTH)
        return pincache_fail(-E2BIG, "io_uring cannot pin %zu bytes: its limit is 1 GiB", length);

    int slot = allocate_slot(context, length);
    int ret = slot;

    if (slot >= 0 && (ret = set_slot(context, slot, (struct iovec){base, length})) < 0)
        free_slot(context, slot, ret == -ENOMEM);
    if (ret < 0)
        return pincache_fail(ret, "io_uring cannot pin %zu bytes at %p: %s%s", length, base,
                             strerror(-ret), ret == -ENOMEM ? "; raise `ulimit -l`" : "");
    *(int *)handle = slot;
    return 0;
}

static void unpin_range(void *context, void *handle)
{
    set_slot(context, *(int *)handle, (struct iovec){});
    free_slot(context, *(int *)handle, false);
}

int pc_uring_create(struct pincache_registrar *out)
{
    struct pc_uring *uring = calloc(1, sizeof(*uring));

    if (!uring)
        return pincache_fail(-ENOMEM, "cannot allocate %zu bytes for the io_uring registrar",
                             sizeof(*uring));
    pthread_mutex_init(&uring->mutex, nullptr);
    *out = (struct pincache_registrar){
        .context = uring, .handle_size = sizeof(int), .pin = pin_range, .unpin = unpin_range};
    return 0;
}

void pc_uring_destroy(struct pc_uring *uring)
{
    if (!uring)
        return;
    if (uring->is_started)
        io_uring_queue_exit(&uring->ring);
    pthread_mutex_destroy(&uring->mutex);
    free(uring);
}

/* Consumes one completion, and stores its result if it is the transfer's. Returns success. */
static bool wait_for_completion(struct io_uring *ring, int *transfer_result)
{
    struct io_uring_cqe *completion;
    int ret;

    while ((ret = io_uring_wait_cqe(ring, &completion)) == -EINTR)
        ;
    if (ret < 0)
        return false;
    if (completion->user_data == REQUEST_TRANSFER)
        *transfer_result = completion->res;
    io_uring_cqe_seen(ring, completion);
    return true;
}

/*
 * Submits the prepared transfer, and cancels it unless it completes at once. A request that stayed
 * pending would later interrupt a system call of the application.
 */
static int submit_transfer(struct pc_uring *uring)
{
    struct io_uring *ring = &uring->ring;
    bool is_ok = io_uring_submit(ring) == 1;
    int result = -EIO;

    if (is_ok && !io_uring_cq_ready(ring)) {
        struct io_uring_sqe *request = io_uring_get_sqe(ring);

        io_uring_prep_cancel64(request, REQUEST_TRANSFER, 0);
        io_uring_sqe_set_data64(request, REQUEST_CANCEL);
        is_ok = io_uring_submit(ring) == 1 && wait_for_completion(ring, &result);
    }
    uring->has_failed = !is_ok || !wait_for_completion(ring, &result);
    return result == -ECANCELED ? -EAGAIN : result;
}

static int try_transfer(struct pc_uring *uring, enum pc_uring_direction direction, int fd, int slot,
                        void *data, size_t size)
{
    bool is_write = direction == PC_URING_WRITE;

    if (uring->has_failed)
        return -EIO;
    if (uring->lacks_nowait &&
        poll(&(struct pollfd){.fd = fd, .events = is_write ? POLLOUT : POLLIN}, 1, 0) == 0)
        return -EAGAIN;

    struct io_uring_sqe *request = io_uring_get_sqe(&uring->ring);

    if (is_write)
        io_uring_prep_write_fixed(request, fd, data, size, 0, slot);
    else
        io_uring_prep_read_fixed(request, fd, data, size, 0, slot);
    io_uring_sqe_set_data64(request, REQUEST_TRANSFER);
    request->rw_flags = uring->lacks_nowait ? 0 : RWF_NOWAIT;
    if (!is_write)
        return submit_transfer(uring);

    /* A write from a registered buffer cannot take MSG_NOSIGNAL. */
    struct pc_sigpipe_state sigpipe;

    pc_block_sigpipe(&sigpipe);

    int ret = submit_transfer(uring);

    pc_restore_sigpipe(&sigpipe, ret == -EPIPE);
    return ret;
}

ssize_t pc_uring_transfer(struct pc_uring *uring, enum pc_uring_direction direction, int fd,
                          const void *handle, void *data, size_t size)
{
    int ret = try_transfer(uring, direction, fd, *(const int *)handle, data, size);

    if (ret != -EOPNOTSUPP || uring->lacks_nowait)
        return ret;
    uring->lacks_nowait = true;
    return try_transfer(uring, direction, fd, *(const int *)handle, data, size);
}
