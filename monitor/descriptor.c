#include "monitor/descriptor.h"

#include "util/atomic.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

PC_THREAD_LOCAL bool pc_has_private_descriptors;

struct pc_descriptor pc_descriptor_identify(long fd)
{
    struct stat status = {};
    int saved_errno = errno;

    /*
     * libc's fstat() neither allocates nor blocks, so it is safe under the process lock. The raw
     * call's struct differs between processors, and seccomp profiles often deny statx.
     */
    if (fd >= 0)
        fstat((int)fd, &status);
    errno = saved_errno;
    return (struct pc_descriptor){(int)fd, status.st_dev, status.st_ino};
}

struct pc_descriptor pc_descriptor_adopt(long fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return pc_descriptor_identify(fd);
    long new_fd = PC_RAW_SYSCALL(SYS_fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    PC_RAW_SYSCALL(SYS_close, fd);
    return pc_descriptor_identify(new_fd);
}

bool pc_descriptor_is_open(const struct pc_descriptor *descriptor)
{
    struct pc_descriptor current = pc_descriptor_identify(descriptor->fd);

    return current.inode && current.inode == descriptor->inode &&
           current.device == descriptor->device;
}

void pc_descriptor_close(struct pc_descriptor *descriptor)
{
    if (pc_descriptor_is_open(descriptor))
        PC_RAW_SYSCALL(SYS_close, descriptor->fd);
    PC_STORE_RELAXED(descriptor->fd, -1);
}

void pc_descriptor_get_name(int fd, char name[static PC_FILE_NAME_BYTES])
{
    char path[sizeof("/proc/thread-self/fd/4294967295")] = "/proc/thread-self/fd/";
    char *digit = path + strlen(path);

    /* snprintf() is not safe in a hook. */
    for (unsigned rest = (unsigned)fd / 10; rest; rest /= 10)
        digit++;
    for (unsigned rest = (unsigned)fd; *digit != '/'; rest /= 10)
        *digit-- = (char)('0' + rest % 10);
    memset(name, 0, PC_FILE_NAME_BYTES);
    PC_RAW_SYSCALL(SYS_readlinkat, AT_FDCWD, (long)path, (long)name, PC_FILE_NAME_BYTES - 1);
}
