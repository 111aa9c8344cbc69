#include "openmpi/osc/protocol/shared_memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

struct pc_osc_memory_file pc_osc_create_memory_file(void)
{
    int fd = memfd_create("pincache-window", MFD_CLOEXEC);
    struct stat status = {};

    if (fd >= 0)
        fstat(fd, &status);
    return (struct pc_osc_memory_file){status.st_dev, status.st_ino, getpid(), fd};
}

void pc_osc_close_memory_file(const struct pc_osc_memory_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
}

/* In another PID namespace the path may name an unrelated file, which must not even be opened. */
static int open_memory_file(const struct pc_osc_memory_file *file)
{
    struct stat status;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/fd/%d", file->pid, file->fd);
    if (stat(path, &status) < 0 || status.st_dev != file->device || status.st_ino != file->inode)
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

void *pc_osc_map_memory_file(const struct pc_osc_memory_file *file, size_t size)
{
    struct rlimit limit;

    /* Growing a file beyond this limit would raise SIGXFSZ. */
    if (size > PTRDIFF_MAX || getrlimit(RLIMIT_FSIZE, &limit) < 0 || size > limit.rlim_cur)
        return nullptr;

    int fd = open_memory_file(file);
    void *address = MAP_FAILED;

    if (fd < 0)
        return nullptr;
    if (ftruncate(fd, (off_t)size) == 0)
        address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return address == MAP_FAILED ? nullptr : address;
}
