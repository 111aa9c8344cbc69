#include "util/task_count.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The numbers of fields in a stat file; see proc_pid_stat(5). */
static constexpr int STATE_FIELD = 3;
static constexpr int FLAGS_FIELD = 9;
static constexpr int THREAD_COUNT_FIELD = 20;

static constexpr unsigned long PF_IO_WORKER_FLAG = 0x10;

struct task_status {
    bool is_ignored;            /* it has exited, or is a kernel thread of io_uring */
    unsigned long thread_count; /* of its process; 0 if the file cannot be read */
};

static struct task_status read_task_status(const char *path)
{
    struct task_status status = {};
    char text[512] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return status;
    /* The second field is the name in parentheses, and only it can contain a ')'. */
    const char *separator = read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : nullptr;
    close(fd);
    for (int field = STATE_FIELD; separator && (separator = strchr(separator + 1, ' ')); field++) {
        if (field == STATE_FIELD)
            status.is_ignored = separator[1] == 'Z';
        else if (field == FLAGS_FIELD)
            status.is_ignored |= !!(strtoul(separator, nullptr, 10) & PF_IO_WORKER_FLAG);
        else if (field == THREAD_COUNT_FIELD)
            status.thread_count = strtoul(separator, nullptr, 10);
    }
    return status;
}

struct ignored_tasks {
    unsigned long count;
    uint64_t checksum; /* of their identifiers */
};

/* Stops early once it has seen more than `max_count` other tasks. */
static struct ignored_tasks list_ignored_tasks(unsigned long max_count)
{
    DIR *directory = opendir("/proc/self/task");
    struct ignored_tasks tasks = {};
    unsigned long other_count = 0;

    if (!directory)
        return tasks;
    for (const struct dirent *entry; other_count <= max_count && (entry = readdir(directory));) {
        unsigned long id = strtoul(entry->d_name, nullptr, 10);
        char path[64];

        snprintf(path, sizeof(path), "/proc/self/task/%lu/stat", id);
        if (id && read_task_status(path).is_ignored)
            tasks = (struct ignored_tasks){tasks.count + 1,
                                           tasks.checksum * UINT64_C(0x100000001b3) + id};
        else
            other_count += id != 0;
    }
    closedir(directory);
    return tasks;
}

/*
 * A listing can omit a thread while others start and exit, so the total is the kernel's own count.
 * Two equal listings prove that the ignored tasks existed when that count was read.
 */
bool pc_has_at_most_threads(unsigned long max_count)
{
    /* This link exists until the main thread exits, and reading it takes no descriptor. */
    if (readlink("/proc/self/cwd", &(char){0}, 1) > 0)
        return false;
    struct ignored_tasks ignored = list_ignored_tasks(max_count);
    unsigned long total_count = read_task_status("/proc/self/stat").thread_count;

    return total_count && total_count <= max_count + ignored.count &&
           list_ignored_tasks(max_count).checksum == ignored.checksum;
}
