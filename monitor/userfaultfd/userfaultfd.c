/*
 * The backend for system calls that bypass libc. The kernel blocks a thread that unmaps or discards
 * watched memory until the reader thread has read the event.
 */
#include "monitor/conflict.h"
#include "monitor/descriptor.h"
#include "monitor/event_queue.h"
#include "monitor/in_flight.h"
#include "monitor/lock.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"
#include "util/futex.h"
#include "util/raw_syscall.h"
#include "util/thread.h"

#include <pincache/error.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/close_range.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/uio.h>

static constexpr uint64_t EVENT_FEATURES =
    UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;

/* UFFD_FEATURE_WP_ASYNC (Linux 6.7), with which the executable's data can be watched too. */
static constexpr uint64_t WP_ASYNC_FEATURE = 1U << 15;

static constexpr size_t MESSAGES_PER_READ = 16;
static constexpr unsigned MAX_BACKPRESSURE_ATTEMPTS = 10000;
static constexpr unsigned MAX_FLUSH_ATTEMPTS = 32;
static constexpr long POLL_INTERVAL_NS = 1'000'000;

/* Written with both the startup mutex and the process lock held. */
static struct pc_descriptor userfaultfd = {.fd = -1};

static pthread_t reader_thread;

/*
 * The address of a watched page whose unmap event tells the reader to exit, or 0. An event needs no
 * descriptor, which the application could have closed.
 */
static uintptr_t stop_page;

/* Set for the reader if it must disable the remaining watches before it exits. */
static bool has_remaining_watches;

static enum : uint8_t { READER_RUNNING, READER_STOPPING, READER_EXITING } reader_state;

/* The reader's copy of `userfaultfd.fd`, which is never 0. */
PC_THREAD_LOCAL static int reader_fd;

static long invoke_ioctl(unsigned long request, void *argument)
{
    long ret = PC_RAW_SYSCALL(SYS_ioctl, reader_fd ? reader_fd : PC_LOAD_RELAXED(userfaultfd.fd),
                              (long)request, (long)argument);

    /* retest_backend() finds out whether the application has closed the descriptor. */
    if (ret == -EBADF || ret == -ENOTTY)
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
    return ret;
}

/* Uses write-protect mode and protects no page, so that no access of the application faults. */
static int enable_events(struct pc_range range)
{
    struct uffdio_register request = {.range = {range.start, range.end - range.start},
                                      .mode = UFFDIO_REGISTER_MODE_WP};
    int ret = (int)invoke_ioctl(UFFDIO_REGISTER, &request);

    /* Some files that could have the descriptor's number now fail with other errors. */
    if (ret == -EINVAL && !reader_fd && !pc_descriptor_is_open(&userfaultfd)) {
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
        return -EBADF;
    }
    return ret;
}

static int disable_events(struct pc_range range)
{
    return (int)invoke_ioctl(UFFDIO_UNREGISTER,
                             &(struct uffdio_range){range.start, range.end - range.start});
}

/*
 * An unmapped address can be mapped again before the kernel queues the event. From before the unmap
 * until its event is read, UFFDIO_WRITEPROTECT fails with EAGAIN. At any other time it rejects the
 * empty range with EINVAL.
 */
static int flush_events(void)
{
    if (PC_LOAD_RELAXED(userfaultfd.fd) < 0)
        return 0;
    for (unsigned attempt = 0;; attempt++) {
        long ret = invoke_ioctl(UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){});

        if (ret != -EAGAIN || attempt == MAX_FLUSH_ATTEMPTS)
            return ret == -EINVAL ? 1 : -EAGAIN;
        pc_back_off(attempt);
    }
}

/* A hooked call that could not take the lock leaves its range watched, and so causes events. */
static void post_unmap(uintptr_t start, uintptr_t end, bool is_hooked)
{
    pc_events_post_range(is_hooked ? PC_EVENT_HOOKED_UNMAP : PC_EVENT_UNHOOKED_UNMAP, start, end);
}

/* Returns whether this is the message that tells the reader to exit. */
static bool post_message(const struct uffd_msg *message)
{
    struct pc_range range = {message->arg.remove.start, message->arg.remove.end};

    if (message->event == UFFD_EVENT_UNMAP) {
        if (range.start == PC_LOAD_RELAXED(stop_page))
            return true;
        post_unmap(range.start, range.end, pc_in_flight_contains(range));
    } else if (message->event == UFFD_EVENT_REMOVE) {
        pc_events_post_range(pc_in_flight_contains(range) ? PC_EVENT_PAGES_CHANGED
                                                          : PC_EVENT_UNHOOKED_DISCARD,
                             range.start, range.end);
    } else if (message->event == UFFD_EVENT_REMAP) {
        uintptr_t source = message->arg.remap.from, target = message->arg.remap.to,
                  length = message->arg.remap.len;
        bool is_hooked = pc_in_flight_contains((struct pc_range){source, source + length});

        post_unmap(source, source + length, is_hooked);
        post_unmap(target, target + length, is_hooked);
    }
    return false;
}

/*
 * The reader waits for the lock only if the queue is filling up, and then for a bounded time. A
 * signal handler that has interrupted the lock's owner may itself be waiting for the reader.
 */
static void try_dispatch_events(void)
{
    for (unsigned attempt = 0; attempt < MAX_BACKPRESSURE_ATTEMPTS; attempt++) {
        if (pc_lock_try_acquire(PC_PROCESS_LOCK)) {
            pc_dispatch_events();
            pc_monitor_release_lock();
            return;
        }
        if (!pc_events_need_backpressure())
            return;
        pc_back_off(attempt);
    }
}

/*
 * Gives the reader a descriptor table with only the userfaultfd in it. If the application closes
 * the descriptor and reuses its number, the reader does not read the application's file.
 */
static void unshare_descriptors(void)
{
    reader_fd = userfaultfd.fd;
    pc_has_private_descriptors = true;
    if (PC_RAW_SYSCALL(SYS_close_range, reader_fd + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0)
        PC_RAW_SYSCALL(SYS_close_range, 0, reader_fd - 1);
}

/* Returns whether the reader has been told to exit. */
static bool read_messages(void)
{
    struct uffd_msg messages[MESSAGES_PER_READ] = {};
    bool is_stopping = false;

    pc_events_begin_read();
    long byte_count = PC_RAW_SYSCALL(SYS_read, reader_fd, (long)messages, sizeof(messages));
    /* A system-call filter may deny read. A thread that unmaps would then wait forever. */
    if (byte_count < 0 && byte_count != -EAGAIN)
        byte_count = PC_RAW_SYSCALL(SYS_readv, reader_fd,
                                    (long)&(struct iovec){messages, sizeof(messages)}, 1);
    for (long i = 0; i < byte_count / (long)sizeof(*messages); i++)
        is_stopping |= post_message(&messages[i]);
    if (is_stopping)
        PC_STORE_RELAXED(reader_state, READER_STOPPING);
    pc_events_end_read();
    try_dispatch_events();
    return is_stopping;
}

/* Clears the bool at `context` if `mapping` may still be watched. */
static bool unwatch_own_mapping(const struct pc_mapping *mapping, void *context)
{
    int ret = enable_events(mapping->range);

    if (ret == 0)
        disable_events(mapping->range);
    /* The kernel itself returns -EPERM only for a shared mapping. */
    else if (ret == -ENOSYS || (ret == -EPERM && mapping->kind == PC_MAPPING_ANONYMOUS))
        *(bool *)context = false;
    return true;
}

/*
 * A forked child may keep the userfaultfd open, and without a reader an unmap of memory that is
 * still watched would then block forever. Returns false if the reader must therefore keep running.
 */
static bool prepare_reader_exit(void)
{
    bool is_all_unwatched = true;

    /* Pairs with the store in stop_backend(). */
    if (PC_LOAD_ACQUIRE(has_remaining_watches) &&
        (pc_maps_for_each(unwatch_own_mapping, &is_all_unwatched) < 0 || !is_all_unwatched))
        return false;
    /* A call that began before its watch ended may not have queued its event yet. */
    for (unsigned attempt = 0;
         invoke_ioctl(UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){}) == -EAGAIN; attempt++) {
        read_messages();
        pc_back_off(attempt);
    }
    return true;
}

/* Must not allocate, unmap or unpin: free() holds its arena's lock while it waits for the read. */
static void run_reader(void *)
{
    for (;;) {
        struct pollfd request = {.fd = reader_fd, .events = POLLIN};
        long ret = PC_RAW_SYSCALL(SYS_ppoll, (long)&request, 1);

        /* If a system-call filter denies ppoll, the reader polls the descriptor by reading it. */
        if (ret < 0)
            pc_futex_wait(&(uint32_t){0}, 0, POLL_INTERVAL_NS);
        else if (request.revents != POLLIN)
            break;
        if (!read_messages())
            continue;
        if (prepare_reader_exit())
            break;
        PC_STORE_RELAXED(reader_state, READER_RUNNING);
    }
    PC_STORE_RELAXED(reader_state, READER_EXITING);
}

/* Returns a descriptor or a negative errno. */
static long open_userfaultfd(uint64_t features)
{
    struct uffdio_api api = {.api = UFFD_API, .features = features};
    long fd = PC_RAW_SYSCALL(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (fd < 0)
        return fd;
    long ret = PC_RAW_SYSCALL(SYS_ioctl, fd, UFFDIO_API, (long)&api);
    if (ret == 0 && (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
        return fd;
    PC_RAW_SYSCALL(SYS_close, fd);
    return ret < 0 ? ret : -EOPNOTSUPP;
}

/* Also runs in a forked child, where any ioctl on the descriptor would act on the parent. */
static void close_userfaultfd(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_descriptor_close(&userfaultfd);
    PC_STORE_RELAXED(stop_page, 0);
    pc_has_untracked_watches = false;
}

/* Maps `stop_page`, which a child does not inherit. */
static int create_stop_page(void)
{
    long page =
        PC_RAW_SYSCALL(SYS_mmap, 0, (long)pc_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);

    if (pc_is_syscall_error(page))
        return pincache_fail((int)page, "cannot map one page for the userfaultfd's reader: check "
                                        "`ulimit -v` and vm.max_map_count");
    PC_RAW_SYSCALL(SYS_madvise, page, (long)pc_page_size, MADV_DONTFORK);
    PC_STORE_RELAXED(stop_page, (uintptr_t)page);
    return 0;
}

static void watch_stop_page(void)
{
    enable_events((struct pc_range){stop_page, stop_page + pc_page_size});
}

static int start_reader(void)
{
    int ret = create_stop_page();

    if (ret < 0)
        return ret;
    PC_STORE_RELAXED(reader_state, READER_RUNNING);
    ret = pincache_start_thread("pincache-events", unshare_descriptors, run_reader, nullptr,
                                &reader_thread);
    if (ret == 0) {
        watch_stop_page();
        return 0;
    }
    PC_RAW_SYSCALL(SYS_munmap, (long)stop_page, (long)pc_page_size);
    return pincache_fail(ret, "cannot start the thread that reads the userfaultfd: %s. %s",
                         strerror(-ret), pc_get_thread_failure_advice());
}

static int start_backend(void)
{
    long fd = open_userfaultfd(EVENT_FEATURES | WP_ASYNC_FEATURE);

    if (fd == -EINVAL)
        fd = open_userfaultfd(EVENT_FEATURES);
    struct pc_descriptor descriptor = pc_descriptor_adopt(fd);

    fd = descriptor.fd;
    if (fd == -EMFILE || fd == -ENFILE)
        return pincache_fail((int)fd, "no descriptor is free for a userfaultfd: raise `ulimit -n`");
    if (fd == -EPERM || fd == -EACCES || fd == -ENOSYS)
        return pincache_fail((int)fd,
                             "the userfaultfd call is denied or missing (%s): allow it in "
                             "the container's seccomp profile",
                             strerror((int)-fd));
    if (fd < 0)
        return pincache_fail((int)fd,
                             "cannot open a userfaultfd in write-protect mode (%s): it "
                             "needs Linux 5.11 on x86-64, or 6.10 on arm64",
                             strerror((int)-fd));
    pc_monitor_acquire_lock();
    userfaultfd.device = descriptor.device;
    userfaultfd.inode = descriptor.inode;
    PC_STORE_RELAXED(userfaultfd.fd, descriptor.fd);
    unsigned conflict_count = pc_watch_demand.conflict_count;
    pc_monitor_release_lock();

    int ret = pc_conflict_check_descriptors(descriptor.fd);
    if (ret == 0)
        ret = start_reader();
    pc_monitor_acquire_lock();
    if (ret < 0)
        close_userfaultfd();
    /* After a conflict that the check may have missed, the next miss restarts the backend. */
    else if (conflict_count == pc_watch_demand.conflict_count)
        pc_active_backends |= PINCACHE_MONITOR_USERFAULTFD;
    pc_monitor_release_lock();
    return ret;
}

/* Makes the backend inactive if the application has closed its descriptor, so that it restarts. */
static void retest_backend(void)
{
    pc_monitor_acquire_lock();
    if ((pc_active_backends & PINCACHE_MONITOR_USERFAULTFD) && userfaultfd.inode &&
        !pc_descriptor_is_open(&userfaultfd)) {
        PC_STORE_RELAXED(userfaultfd.fd, INT_MAX); /* keeps the ioctls from the reused number */
        pc_watch_withdraw_all();
    }
    pc_monitor_release_lock();
}

static void stop_backend(void)
{
    retest_backend();
    pc_events_wait_for_reader();
    pc_monitor_acquire_lock();
    pc_watch_withdraw_all();
    /* Pairs with the load in prepare_reader_exit(). */
    PC_STORE_RELEASE(has_remaining_watches,
                     pc_has_untracked_watches || !pc_descriptor_is_open(&userfaultfd));
    pc_monitor_release_lock();

    /* pc_watch_withdraw_all() may have unwatched the page. The munmap waits for the reader. */
    watch_stop_page();
    PC_RAW_SYSCALL(SYS_munmap, (long)stop_page, (long)pc_page_size);
    pc_events_wait_for_reader();
    for (unsigned attempt = 0; PC_LOAD_RELAXED(reader_state) == READER_STOPPING; attempt++)
        pc_back_off(attempt);
    if (PC_LOAD_RELAXED(reader_state) == READER_EXITING)
        pthread_join(reader_thread, nullptr);
    else
        pthread_detach(reader_thread);

    pc_monitor_acquire_lock();
    /* A reader that keeps running may share the descriptor table. */
    if (PC_LOAD_RELAXED(reader_state) != READER_EXITING)
        PC_STORE_RELAXED(userfaultfd.fd, -1);
    close_userfaultfd();
    pc_monitor_release_lock();
}

const struct pc_monitor_backend pc_userfaultfd_backend = {
    .mask = PINCACHE_MONITOR_USERFAULTFD,
    .start_backend = start_backend,
    .stop_backend = stop_backend,
    .retest_backend = retest_backend,
    .reset_after_fork = close_userfaultfd,
    .enable_events = enable_events,
    .disable_events = disable_events,
    .flush_events = flush_events,
};
