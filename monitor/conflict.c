#include "monitor/conflict.h"

#include "monitor/descriptor.h"

#include <pincache/error.h>

#include <dirent.h>
#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>

static const struct conflict {
    const char *name_prefix, *description;
} conflicts[] = {
    {"/dev/nvidia", "an NVIDIA GPU, which cannot access memory that userfaultfd watches"},
    {"anon_inode:[userfaultfd]", "another userfaultfd, and a mapping can have only one"},
};

static const struct conflict *find_conflict(int fd)
{
    char name[PC_FILE_NAME_BYTES];

    pc_descriptor_get_name(fd, name);
    for (size_t i = 0; i < countof(conflicts); i++)
        if (strncmp(name, conflicts[i].name_prefix, strlen(conflicts[i].name_prefix)) == 0)
            return &conflicts[i];
    return nullptr;
}

bool pc_conflict_matches_descriptor(int fd)
{
    return find_conflict(fd);
}

int pc_conflict_check_descriptors(int own_fd)
{
    DIR *directory = opendir("/proc/thread-self/fd");
    int ret = 0;

    if (!directory)
        return pincache_fail(-errno,
                             "cannot list /proc/thread-self/fd (%m): mount /proc, and check "
                             "`ulimit -n`");
    for (const struct dirent *entry; ret == 0 && (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, nullptr, 10);
        const struct conflict *conflict = fd == own_fd ? nullptr : find_conflict(fd);

        if (conflict)
            ret = pincache_fail(-EBUSY, "descriptor %d refers to %s", fd, conflict->description);
    }
    closedir(directory);
    return ret;
}
