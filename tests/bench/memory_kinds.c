#include "tests/bench/memory_kinds.h"

#include "util/linux_abi.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

const char *const memory_kind_names[MEMORY_KIND_COUNT] = {
    "tmpfs file", "sealed memfd", "shared anonymous", "disk file",
    "memfd",      "closed memfd", "System V"};

static void *attach_segment(size_t length)
{
    int segment = shmget(IPC_PRIVATE, length, 0600);
    void *address = shmat(segment, nullptr, 0);

    shmctl(segment, IPC_RMID, nullptr);
    return address;
}

static void *map_file(enum memory_kind kind, size_t length)
{
    int fd = kind == TMPFS_FILE || kind == DISK_FILE
                 ? open(kind == DISK_FILE ? "." : "/dev/shm", O_TMPFILE | O_RDWR, 0600)
                 : memfd_create("buffer", MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, (off_t)length) < 0)
        return MAP_FAILED;
    void *address = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                         kind == DISK_FILE ? MAP_PRIVATE : MAP_SHARED, fd, 0);
    if (kind == SEALED_MEMFD && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE) < 0)
        return MAP_FAILED;
    if (kind == CLOSED_MEMFD)
        close(fd);
    return address;
}

char *map_memory_kind(enum memory_kind kind, size_t length)
{
    void *address = kind == SYSTEM_V_SEGMENT   ? attach_segment(length)
                    : kind == SHARED_ANONYMOUS ? mmap(nullptr, length, PROT_READ | PROT_WRITE,
                                                      MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                                               : map_file(kind, length);

    if (address == MAP_FAILED) {
        perror(memory_kind_names[kind]);
        _exit(EXIT_FAILURE);
    }
    return memset(address, 1, length);
}
