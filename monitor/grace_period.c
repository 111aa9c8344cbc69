#include "monitor/grace_period.h"

#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "util/clock.h"
#include "util/futex.h"
#include "util/raw_syscall.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

static constexpr size_t MAX_PENDING_THREADS = 1024;

/* How often a new grace period yields the processor to the threads that it waits for. */
static constexpr unsigned MAX_YIELDS = 4;

/* Polling takes at most one part in COST_FACTOR of the time, averaged over COST_WINDOW_NS. */
static constexpr uint64_t COST_FACTOR = 10;
static constexpr uint64_t COST_WINDOW_NS = 1'000'000'000;

struct pending_thread {
    char stat_path[sizeof("4294967295/stat")]; /* relative to /proc/self/task */
    pid_t id;
    int64_t user_ns; /* its time in user mode at the start of the grace period */
};

static struct {
    bool is_running;
    uint64_t next_poll_ns;
    size_t pending_count;
    struct pending_thread pending[MAX_PENDING_THREADS];
} grace PC_GUARDED_BY(PC_PROCESS_LOCK);

/* Reads the thread's CPUCLOCK_VIRT, which advances only in user mode. Returns -1 on failure. */
static int64_t get_user_time_ns(pid_t thread_id)
{
    constexpr unsigned THREAD_USER_CLOCK = 5;
    struct timespec time = {};

    if (PC_RAW_SYSCALL(SYS_clock_gettime, (int)(~(unsigned)thread_id << 3 | THREAD_USER_CLOCK),
                       (long)&time) < 0)
        return -1;
    return time.tv_sec * INT64_C(1'000'000'000) + time.tv_nsec;
}

/* Returns whether the thread sleeps interruptibly, is stopped or has exited. */
static bool is_thread_quiescent(long directory_fd, const struct pending_thread *thread)
{
    char text[64] = ""; /* "id (name) state ...", in which only the name can contain a ')' */
    long fd =
        PC_RAW_SYSCALL(SYS_openat, directory_fd, (long)thread->stat_path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return fd == -ENOENT || fd == -ESRCH;
    long ret = PC_RAW_SYSCALL(SYS_read, fd, (long)text, sizeof(text) - 3);
    PC_RAW_SYSCALL(SYS_close, fd);

    const char *name_end = strrchr(text, ')');
    return ret == -ESRCH || (name_end && name_end[2] && strchr("STtXZ", name_end[2]));
}

/* Returns false if the thread is not quiescent, and grace.pending is full. */
static bool add_pending_thread(long directory_fd, const char *name, pid_t id)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pending_thread thread = {.id = id};

    memcpy(mempcpy(thread.stat_path, name, strnlen(name, sizeof("4294967295") - 1)), "/stat",
           sizeof("/stat"));
    if (is_thread_quiescent(directory_fd, &thread))
        return true;
    if (grace.pending_count == MAX_PENDING_THREADS)
        return false;
    thread.user_ns = get_user_time_ns(id);
    grace.pending[grace.pending_count++] = thread;
    return true;
}

/*
 * Returns a checksum of the process's thread identifiers, or 0 on failure. With `adds_pending`, it
 * also fills grace.pending.
 */
static uint64_t list_threads(long directory_fd, bool adds_pending) PC_REQUIRES(PC_PROCESS_LOCK)
{
    alignas(struct dirent64) char buffer[1024] = "";
    long own_id = PC_RAW_SYSCALL(SYS_gettid, 0), byte_count;
    uint64_t checksum = 0;

    PC_RAW_SYSCALL(SYS_lseek, directory_fd, 0, SEEK_SET);
    while ((byte_count =
                PC_RAW_SYSCALL(SYS_getdents64, directory_fd, (long)buffer, sizeof(buffer))) > 0) {
        for (long offset = 0; offset < byte_count;) {
            const struct dirent64 *entry = (const void *)(buffer + offset);
            pid_t id = (pid_t)strtol(entry->d_name, nullptr, 10);

            if (adds_pending && id && id != own_id &&
                !add_pending_thread(directory_fd, entry->d_name, id))
                return 0;
            checksum = checksum * UINT64_C(0x100000001b3) + (uint64_t)id;
            offset += entry->d_reclen;
        }
    }
    return byte_count < 0 ? 0 : checksum;
}

static void start_grace_period(long directory_fd) PC_REQUIRES(PC_PROCESS_LOCK)
{
    grace.pending_count = 0;
    /* A listing can omit a thread if another exits meanwhile. A second listing then differs. */
    uint64_t checksum = list_threads(directory_fd, true);

    grace.is_running = checksum && checksum == list_threads(directory_fd, false);
    if (grace.is_running)
        pc_vma_update_matching(PC_ALL_ADDRESSES, PC_VMA_DROPPED, 0, PC_VMA_IN_GRACE_PERIOD);
}

/* Ends the running grace period if no thread is pending any more. */
static void poll_pending_threads(long directory_fd) PC_REQUIRES(PC_PROCESS_LOCK)
{
    long own_id = PC_RAW_SYSCALL(SYS_gettid, 0);

    for (; grace.pending_count; grace.pending_count--) {
        const struct pending_thread *thread = &grace.pending[grace.pending_count - 1];

        if (thread->id != own_id &&
            (thread->user_ns < 0 || get_user_time_ns(thread->id) <= thread->user_ns) &&
            !is_thread_quiescent(directory_fd, thread))
            return;
    }
    pc_vma_update_matching(PC_ALL_ADDRESSES, PC_VMA_IN_GRACE_PERIOD,
                           PC_VMA_DROPPED | PC_VMA_IN_GRACE_PERIOD, 0);
    grace.is_running = false;
}

bool pc_grace_clear_discards(struct pc_range range)
{
    uint64_t start_ns = pc_get_time_ns();

    if (start_ns < grace.next_poll_ns)
        return false;
    long directory_fd =
        PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)"/proc/self/task", O_RDONLY | O_CLOEXEC);
    if (directory_fd < 0)
        return false;
    if (grace.is_running)
        poll_pending_threads(directory_fd);
    if (!grace.is_running && pc_vma_find(range, PC_VMA_DROPPED)) {
        start_grace_period(directory_fd);
        for (unsigned attempt = 0; grace.is_running && attempt <= MAX_YIELDS; attempt++) {
            if (attempt)
                pc_back_off(attempt);
            poll_pending_threads(directory_fd);
        }
    }
    PC_RAW_SYSCALL(SYS_close, directory_fd);
    grace.next_poll_ns = MAX(grace.next_poll_ns, start_ns - MIN(start_ns, COST_WINDOW_NS)) +
                         COST_FACTOR * (pc_get_time_ns() - start_ns);
    return !pc_vma_find(range, PC_VMA_DROPPED);
}

void pc_grace_reset_after_fork(void)
{
    grace.is_running = false;
    grace.next_poll_ns = 0;
}
