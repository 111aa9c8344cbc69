#include "monitor/file/notifier.h"

#include "monitor/doorbell.h"
#include "monitor/file/inotify_quota.h"
#include "monitor/file/pagemap.h"
#include "monitor/file/poll_ring.h"
#include "monitor/lock.h"
#include "monitor/subscribers.h"
#include "util/clock.h"
#include "util/futex.h"
#include "util/raw_syscall.h"
#include "util/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/close_range.h>
#include <poll.h>
#include <stdcountof.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* An eighth of the lowest default of fs.inotify.max_user_watches. */
static constexpr size_t MAX_SUBSCRIBED_COUNT = 1024;

static constexpr uint64_t RETRY_INTERVAL_NS = 5'000'000'000;
static constexpr uint64_t WAIT_TIMEOUT_NS = 2'000'000'000;

/* After an event, the thread checks the pending word once more after this time. */
static constexpr long RECHECK_DELAY_NS = 100'000'000;

/* The thread pauses after scans that took this long, so that a busy writer cannot occupy it. */
static constexpr uint64_t LONG_SCAN_NS = 200'000;
static constexpr uint64_t MAX_PAUSE_NS = 50'000'000;

/* All inotify descriptors have one inode, so this otherwise meaningless flag identifies ours. */
static constexpr int DESCRIPTOR_MARK = O_APPEND;

/* These change only with the startup mutex held. */
static struct {
    bool is_running; /* accessed atomically */
    bool is_stopping;
    uint64_t retry_ns;
    pthread_t thread;
    struct pc_descriptor inotify; /* the thread has its own copy, under the same number */
    int quota_fd;
    struct pc_poll_ring ring;
    uintptr_t doorbell;
    int doorbell_watch;
    int pagemap_fd; /* in the thread's descriptor table */
} notifier = {.inotify.fd = -1};

static struct {
    LIST_HEAD(, pc_file_claim) claims;
    size_t claim_count;
    uint64_t modified_inodes[16]; /* a ring */
    unsigned modified_count;
    bool has_failed; /* the pending word no longer works */
} subscriptions PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Counts the reads of the inotify descriptor whose events have been applied. */
static uint32_t read_count;

static bool misses_memfd_punch;

PC_THREAD_LOCAL static bool is_notifier_thread;

/* The application may have closed the descriptor and reused its number. */
static bool can_use_inotify(void)
{
    if (is_notifier_thread)
        return true;
    long flags = PC_RAW_SYSCALL(SYS_fcntl, notifier.inotify.fd, F_GETFL);

    return flags >= 0 && (flags & DESCRIPTOR_MARK) && pc_descriptor_is_open(&notifier.inotify);
}

static void close_inotify(void)
{
    if (can_use_inotify())
        PC_RAW_SYSCALL(SYS_close, notifier.inotify.fd);
}

static void format_descriptor_path(int fd, char path[static 40])
{
    snprintf(path, 40, "/proc/thread-self/fd/%d", fd);
}

bool pc_notifier_subscribe(struct pc_file_claim *claim, int path_fd)
{
    char path[40];

    format_descriptor_path(path_fd, path);
    pc_monitor_acquire_lock();
    bool is_usable = !subscriptions.has_failed && subscriptions.claim_count < MAX_SUBSCRIBED_COUNT;
    /* The lock keeps another claim of the same file from removing the watch that both share. */
    claim->watch_descriptor =
        is_usable && path_fd >= 0 && can_use_inotify()
            ? (int)PC_RAW_SYSCALL(SYS_inotify_add_watch, notifier.inotify.fd, (long)path, IN_MODIFY)
            : -1;
    bool is_subscribed = claim->watch_descriptor >= 0 || (is_usable && claim->is_anonymous);
    if (is_subscribed) {
        LIST_INSERT_HEAD(&subscriptions.claims, claim, link);
        subscriptions.claim_count++;
        claim->is_subscribed = true;
    }
    pc_monitor_release_lock();
    return is_subscribed;
}

void pc_notifier_unsubscribe(struct pc_file_claim *claim)
{
    const struct pc_file_claim *other;

    if (!claim->is_subscribed)
        return;
    LIST_REMOVE(claim, link);
    subscriptions.claim_count--;
    claim->is_subscribed = false;
    LIST_FOREACH (other, &subscriptions.claims, link)
        if (other->watch_descriptor == claim->watch_descriptor)
            return;
    if (claim->watch_descriptor >= 0 && can_use_inotify())
        PC_RAW_SYSCALL(SYS_inotify_rm_watch, notifier.inotify.fd, claim->watch_descriptor);
}

static void invalidate_claim(struct pc_file_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_subscribers_invalidate_claim(&claim->base, claim->base.range);
    pc_notifier_unsubscribe(claim);
}

/* The claim stays subscribed for the regions that lie outside the holes. */
static void invalidate_removed_pages(struct pc_file_claim *claim) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range hole;

    for (struct pc_range rest = claim->base.range; rest.start < rest.end; rest.start = hole.end) {
        int ret = pc_shadow_find_hole(&claim->shadow, notifier.pagemap_fd, rest, &hole);

        if (ret < 0)
            invalidate_claim(claim);
        if (ret <= 0)
            return;
        pc_subscribers_invalidate_claim(&claim->base, hole);
    }
}

static void apply_event(const struct inotify_event *event) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (struct pc_file_claim *claim = LIST_FIRST(&subscriptions.claims), *next; claim;
         claim = next) {
        next = LIST_NEXT(claim, link);
        if (!(event->mask & IN_Q_OVERFLOW) && event->wd != claim->watch_descriptor &&
            !(event->wd == notifier.doorbell_watch && claim->is_anonymous))
            continue;
        /* Any other event means that the watch has ended, or that such an event may be lost. */
        if (event->mask == IN_MODIFY && pc_file_claim_has_shadow(claim)) {
            invalidate_removed_pages(claim);
        } else {
            subscriptions.modified_inodes[subscriptions.modified_count++ %
                                          countof(subscriptions.modified_inodes)] = claim->inode;
            invalidate_claim(claim);
        }
    }
}

bool pc_notifier_was_modified(uint64_t inode)
{
    bool was_modified = false;

    pc_monitor_acquire_lock();
    for (size_t i = 0; i < countof(subscriptions.modified_inodes); i++)
        was_modified |= subscriptions.modified_inodes[i] == inode;
    pc_monitor_release_lock();
    return was_modified;
}

/* Applies the events that are queued now. Returns whether there were any. */
static bool read_events(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    /* An event of a watch on a file has no name, and so has a fixed size. */
    alignas(struct inotify_event) char events[64 * sizeof(struct inotify_event)] = {};
    bool has_events = false;
    long size;

    do {
        size = PC_RAW_SYSCALL(SYS_read, notifier.inotify.fd, (long)events, sizeof(events));
        if (size <= 0)
            break;
        has_events = true;
        pc_monitor_acquire_lock();
        for (long offset = 0; offset < size; offset += sizeof(struct inotify_event))
            apply_event((const struct inotify_event *)(const void *)(events + offset));
        pc_monitor_release_lock();
    } while (size == sizeof(events));
    /* Pairs with the loads in pc_notifier_wait_for_events(). */
    __atomic_fetch_add(&read_count, 1, __ATOMIC_SEQ_CST);
    return has_events;
}

/* Invalidates all claims and refuses new ones, because events can no longer stop hits. */
static void disable_subscriptions(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    pc_monitor_acquire_lock();
    subscriptions.has_failed = true;
    while (!LIST_EMPTY(&subscriptions.claims))
        invalidate_claim(LIST_FIRST(&subscriptions.claims));
    pc_subscribers_set_pending_word(nullptr);
    pc_monitor_release_lock();
}

/* Applies events until none is left and the next will set the pending word. False if that fails. */
static bool process_events(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    int armed;

    /* Arming clears the pending word, so the status word takes over first. */
    pc_status_set_bits(PC_STATUS_READING_FILE_EVENTS);
    for (;;) {
        uint64_t start_ns = pc_get_time_ns();

        armed = pc_poll_ring_arm(&notifier.ring);
        if (armed < 0 || (!read_events() && armed))
            break;
        uint64_t duration_ns = pc_get_time_ns() - start_ns;
        struct pollfd request = {.fd = notifier.inotify.fd, .events = POLLIN};
        if (duration_ns > LONG_SCAN_NS &&
            PC_RAW_SYSCALL(SYS_ppoll, (long)&request, 1, (long)&(struct timespec){}) > 0)
            pc_futex_wait(&(uint32_t){0}, 0, (long)MIN(4 * duration_ns, MAX_PAUSE_NS));
    }
    if (armed < 0)
        disable_subscriptions();
    pc_status_clear_bits(PC_STATUS_READING_FILE_EVENTS);
    return armed > 0;
}

static bool is_pending_word_set(void)
{
    /* Pairs with the kernel's clearing in pc_poll_ring_arm(), which follows the status word's set.
     */
    return PC_LOAD_ACQUIRE(*notifier.ring.flags) & PC_PENDING_MASK;
}

static void run_thread(void *)
{
    struct pollfd requests[] = {{.fd = notifier.inotify.fd, .events = POLLIN},
                                {.fd = notifier.ring.fd, .events = POLLIN}};

    /* The kernel queues an event before it sets the pending word, hence the second check. */
    for (bool had_event = false;
         PC_LOAD_RELAXED(notifier.is_running) && !PC_LOAD_RELAXED(notifier.is_stopping);) {
        struct timespec timeout = {.tv_nsec = RECHECK_DELAY_NS};
        long ret = PC_RAW_SYSCALL(SYS_ppoll, (long)requests, countof(requests),
                                  had_event ? (long)&timeout : 0);

        /* A system-call filter may deny ppoll. */
        if (ret < 0)
            pc_futex_wait(&(uint32_t){0}, 0, RECHECK_DELAY_NS / 10);
        had_event = ret > 0 || is_pending_word_set();
        if (had_event && !process_events())
            return;
    }
}

/* Gives this thread a descriptor table with only these two, which the application cannot close. */
static bool unshare_descriptors(int first_fd, int second_fd)
{
    int low = MIN(first_fd, second_fd), high = MAX(first_fd, second_fd);

    if (PC_RAW_SYSCALL(SYS_close_range, high + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return false;
    if (low > 0)
        PC_RAW_SYSCALL(SYS_close_range, 0, low - 1);
    if (low + 1 < high)
        PC_RAW_SYSCALL(SYS_close_range, low + 1, high - 1);
    return true;
}

/* Returns whether an event has set the pending word, which it then clears. */
static bool take_test_event(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    bool has_event = is_pending_word_set();

    return process_events() && has_event;
}

/* Creates the doorbell, and tests with it that an event sets the pending word in time. */
static bool create_doorbell(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    int memfd = (int)PC_RAW_SYSCALL(SYS_memfd_create, (long)"pincache-doorbell", MFD_CLOEXEC);
    char path[40];

    format_descriptor_path(memfd, path);
    notifier.doorbell_watch =
        (int)PC_RAW_SYSCALL(SYS_inotify_add_watch, notifier.inotify.fd, (long)path, IN_MODIFY);
    /* Recent kernels raise no events through a memfd's first descriptor, so this opens another. */
    long fd = PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)path, O_RDWR | O_CLOEXEC);
    long page =
        PC_RAW_SYSCALL(SYS_mmap, 0, (long)pc_page_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
    if (pc_is_syscall_error(page))
        return false;
    notifier.doorbell = (uintptr_t)page;
    if (notifier.doorbell_watch < 0 || !process_events())
        return false;
    PC_RAW_SYSCALL(SYS_fallocate, memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1);
    PC_STORE_RELAXED(misses_memfd_punch, !take_test_event());
    pc_doorbell_ring(notifier.doorbell);
    return take_test_event();
}

static void init_thread(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    is_notifier_thread = pc_has_private_descriptors = true;
    if (!unshare_descriptors(notifier.inotify.fd, notifier.quota_fd) ||
        pc_poll_ring_create(notifier.inotify.fd, &notifier.ring) < 0 || !create_doorbell() ||
        !pc_doorbell_add(notifier.doorbell))
        return;
    notifier.pagemap_fd = pc_pagemap_open();
    pc_monitor_acquire_lock();
    pc_subscribers_set_pending_word(notifier.ring.flags);
    pc_monitor_release_lock();
    /* Pairs with the first load in pc_notifier_start(). */
    PC_STORE_RELEASE(notifier.is_running, true);
}

/* The caller holds the startup mutex. */
static void start_thread(void) PC_EXCLUDES(PC_PROCESS_LOCK)
{
    notifier.retry_ns = pc_get_time_ns() + RETRY_INTERVAL_NS;
    /* With no parameters, io_uring_setup fails with EFAULT unless io_uring is denied. */
    if (PC_RAW_SYSCALL(SYS_io_uring_setup, 0) != -EFAULT ||
        (notifier.quota_fd = pc_reserve_inotify_instance()) < 0)
        return;
    notifier.inotify =
        pc_descriptor_adopt(PC_RAW_SYSCALL(SYS_inotify_init1, IN_NONBLOCK | IN_CLOEXEC));
    bool has_thread = PC_RAW_SYSCALL(SYS_fcntl, notifier.inotify.fd, F_SETFL,
                                     O_NONBLOCK | DESCRIPTOR_MARK) == 0 &&
                      pincache_start_thread("pincache-files", init_thread, run_thread, nullptr,
                                            &notifier.thread) == 0;

    close(notifier.quota_fd);
    if (PC_LOAD_RELAXED(notifier.is_running))
        return;
    if (has_thread)
        pthread_join(notifier.thread, nullptr);
    pc_descriptor_close(&notifier.inotify);
    pc_poll_ring_unmap(&notifier.ring);
    if (notifier.doorbell)
        PC_RAW_SYSCALL(SYS_munmap, (long)notifier.doorbell, (long)pc_page_size);
    notifier.ring = (struct pc_poll_ring){};
    notifier.doorbell = 0;
}

bool pc_notifier_start(void)
{
    /* Pairs with the store in init_thread(). */
    if (PC_LOAD_ACQUIRE(notifier.is_running))
        return true;
    pthread_mutex_lock(&pc_process->startup_mutex);
    if (!PC_LOAD_RELAXED(notifier.is_running) && pc_get_time_ns() >= notifier.retry_ns)
        start_thread();
    bool is_running = PC_LOAD_RELAXED(notifier.is_running);
    pthread_mutex_unlock(&pc_process->startup_mutex);
    return is_running;
}

static void reset_state(void) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_subscribers_set_pending_word(nullptr);
    notifier = (typeof(notifier)){.inotify.fd = -1};
    subscriptions = (typeof(subscriptions)){};
}

void pc_notifier_stop(void)
{
    if (notifier.is_running) {
        PC_STORE_RELAXED(notifier.is_stopping, true);
        pc_doorbell_ring(notifier.doorbell);
        pthread_join(notifier.thread, nullptr);
        pc_doorbell_remove();
        pc_poll_ring_unmap(&notifier.ring);
        close_inotify();
    }
    pc_monitor_acquire_lock();
    reset_state();
    pc_monitor_release_lock();
}

void pc_notifier_reset_after_fork(void)
{
    /* Another thread's hit may be about to read the pending word, so its page stays mapped. */
    if (notifier.is_running) {
        PC_RAW_SYSCALL(SYS_mmap, (long)notifier.ring.queues, (long)notifier.ring.queue_bytes,
                       PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
        close_inotify();
    }
    reset_state();
}

bool pc_notifier_may_see_memfd_punch(void)
{
    return !PC_LOAD_RELAXED(misses_memfd_punch);
}

bool pc_notifier_has_pending_event(void)
{
    return is_pending_word_set() || (pc_monitor_get_status() & PC_STATUS_READING_FILE_EVENTS);
}

int pc_notifier_wait_for_events(void)
{
    /* The read in progress may have missed an event, but the next has not. See read_events(). */
    uint32_t first_count = __atomic_load_n(&read_count, __ATOMIC_SEQ_CST);
    uint64_t deadline = pc_get_time_ns() + WAIT_TIMEOUT_NS;

    /* Pairs with the increment in read_events(). */
    for (unsigned attempt = 0;
         pc_notifier_has_pending_event() && PC_LOAD_ACQUIRE(read_count) - first_count < 2;
         attempt++) {
        if (pc_get_time_ns() > deadline)
            return -EAGAIN;
        pc_back_off(attempt);
    }
    return 0;
}
