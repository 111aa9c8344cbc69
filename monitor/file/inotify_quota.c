/*
 * A reservation is a lock on one byte of the file that has the limit. It needs no shared state, and
 * the kernel ends it when its process exits. The file can be opened only for reading, so the lock
 * is a read lock, and counts only if no other process has one on the same byte.
 */
#include "monitor/file/inotify_quota.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static constexpr long MAX_SLOT_COUNT = 1024;

static bool try_lock_byte(int fd, off_t offset)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = offset, .l_len = 1}, other = lock;

    other.l_type = F_WRLCK;
    if (fcntl(fd, F_OFD_SETLK, &lock) < 0)
        return false;
    if (fcntl(fd, F_OFD_GETLK, &other) == 0 && other.l_type == F_UNLCK)
        return true;
    lock.l_type = F_UNLCK;
    fcntl(fd, F_OFD_SETLK, &lock);
    return false;
}

int pc_reserve_inotify_instance(void)
{
    int fd = open("/proc/sys/fs/inotify/max_user_instances", O_RDONLY | O_CLOEXEC);
    char text[32] = "";

    if (fd < 0)
        return -errno;
    long limit = read(fd, text, sizeof(text) - 1) > 0 ? strtol(text, nullptr, 10) : 0;
    long slot_count = MIN(limit / 4, MAX_SLOT_COUNT), first_slot = getpid();
    off_t user_offset = (off_t)geteuid() * MAX_SLOT_COUNT;

    for (long i = 0; i < slot_count; i++)
        if (try_lock_byte(fd, user_offset + (first_slot + i) % slot_count))
            return fd;
    close(fd);
    return -EBUSY;
}
