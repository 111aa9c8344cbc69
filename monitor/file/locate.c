#include "monitor/file/locate.h"

#include "util/linux_abi.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static constexpr size_t PROC_PATH_BYTES = 64;
static constexpr size_t NAME_BYTES = 4096;

static const struct {
    const char *name;
    uint32_t magic;
    enum pc_file_kind kind;
} file_systems[] = {
    {"tmpfs", TMPFS_MAGIC, PC_FILE_MEMORY},     {"hugetlbfs", HUGETLBFS_MAGIC, PC_FILE_MEMORY},
    {"ext4", EXT4_SUPER_MAGIC, PC_FILE_DISK},   {"xfs", 0x58465342, PC_FILE_DISK},
    {"btrfs", BTRFS_SUPER_MAGIC, PC_FILE_DISK}, {"overlay", OVERLAYFS_SUPER_MAGIC, PC_FILE_DISK},
};

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Returns the kind of a file on the mounted file system `device`, or PC_FILE_UNKNOWN. */
static enum pc_file_kind find_mount(uint64_t device)
{
    FILE *mounts = fopen("/proc/thread-self/mountinfo", "re");
    enum pc_file_kind kind = PC_FILE_UNKNOWN;
    char *line = nullptr, device_text[32];
    size_t capacity = 0;

    if (!mounts)
        return kind;
    snprintf(device_text, sizeof(device_text), " %u:%u /", major(device), minor(device));
    /* The format of a line is "id parent major:minor root path options - type source options". */
    while (kind == PC_FILE_UNKNOWN && getline(&line, &capacity, mounts) > 0) {
        char *type = strstr(line, " - ");

        if (!type || !strstr(line, device_text))
            continue;
        type += strlen(" - ");
        *strchrnul(type, ' ') = '\0';
        kind = PC_FILE_OTHER;
        for (size_t i = 0; i < countof(file_systems); i++)
            if (strcmp(type, file_systems[i].name) == 0)
                kind = file_systems[i].kind;
    }
    free(line);
    fclose(mounts);
    return kind;
}

/* Returns the kind of a file that the kernel has named itself, or else PC_FILE_UNKNOWN. */
static enum pc_file_kind get_internal_kind(const char *name)
{
    if (has_prefix(name, "/memfd:"))
        return PC_FILE_MEMFD;
    if (has_prefix(name, "/SYSV"))
        return PC_FILE_SYSTEM_V;
    return strcmp(name, "/dev/zero (deleted)") == 0 || strcmp(name, "/anon_hugepage (deleted)") == 0
               ? PC_FILE_ANONYMOUS
               : PC_FILE_UNKNOWN;
}

/*
 * Sets the members of `file` that follow from the file system of file->path_fd. 9p reports the type
 * of its server's file system, so a type without a block device is confirmed in the list of mounts.
 */
static void identify_file_system(struct pc_file *file, uint64_t device)
{
    static uint64_t confirmed_mounts[8]; /* hashes of the device, the type and the identifier */
    struct statfs file_system = {};
    enum pc_file_kind kind = PC_FILE_UNKNOWN;
    uint64_t hash = 0;

    fstatfs(file->path_fd, &file_system);
    if ((uint32_t)file_system.f_type == HUGETLBFS_MAGIC)
        file->huge_page_size = (size_t)file_system.f_bsize;
    for (size_t i = 0; i < countof(file_systems); i++)
        if ((uint32_t)file_system.f_type == file_systems[i].magic)
            kind = file_systems[i].kind;
    if (file->kind != PC_FILE_UNKNOWN || kind == PC_FILE_UNKNOWN)
        return;
    memcpy(&hash, &file_system.f_fsid, sizeof(hash));
    hash ^= (device << 32 | (uint32_t)file_system.f_type) * 0x9e3779b97f4a7c15;
    uint64_t *slot = &confirmed_mounts[device % countof(confirmed_mounts)];

    file->kind = major(device) || PC_LOAD_RELAXED(*slot) == hash ? kind : find_mount(device);
    if (file->kind == kind)
        PC_STORE_RELAXED(*slot, hash);
}

/* On these file systems, stat() reports another device than the list of mappings does. */
static bool has_virtual_device(int fd)
{
    struct statfs file_system;

    return fstatfs(fd, &file_system) == 0 &&
           ((uint32_t)file_system.f_type == BTRFS_SUPER_MAGIC ||
            (uint32_t)file_system.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* Opens `path` with O_PATH, or returns -1. It has the name of the file of `mapping`. */
static int open_if_same_file(const char *path, const struct pc_mapping *mapping)
{
    int fd = open(path, O_PATH | O_CLOEXEC);
    struct stat status;

    if (fd < 0 ||
        (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == mapping->inode &&
         (status.st_dev == mapping->device || has_virtual_device(fd))))
        return fd;
    close(fd);
    return -1;
}

/* Compares names first, because fstat() on a network file could wait for its server. */
static void search_descriptors(const struct pc_mapping *mapping, const char *name,
                               struct pc_file *file)
{
    DIR *directory = opendir("/proc/thread-self/fd");
    size_t name_length = strlen(name);
    char link_target[NAME_BYTES], path[PROC_PATH_BYTES];

    if (!directory)
        return;
    for (const struct dirent *entry; file->application_fd < 0 && (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, nullptr, 10);

        snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
        if (readlink(path, link_target, sizeof(link_target)) != (ssize_t)name_length ||
            memcmp(link_target, name, name_length) != 0)
            continue;
        int path_fd = open_if_same_file(path, mapping);
        if (path_fd < 0)
            continue;
        if (file->path_fd >= 0)
            close(file->path_fd);
        file->path_fd = path_fd;
        if (!(fcntl(fd, F_GETFL) & O_PATH))
            file->application_fd = fd;
    }
    closedir(directory);
}

static bool has_seals(int fd, const struct pc_mapping *mapping)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    /* The application may have reused the descriptor's number since the search. */
    return seals > 0 && (seals & F_SEAL_SHRINK) && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) &&
           fstat(fd, &status) == 0 && status.st_ino == mapping->inode &&
           status.st_dev == mapping->device;
}

int pc_file_locate(const struct pc_claim_request *request, struct pc_file *out)
{
    const struct pc_mapping *mapping = &request->mapping;
    char link_path[PROC_PATH_BYTES], name[NAME_BYTES];

    snprintf(link_path, sizeof(link_path), "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR,
             mapping->range.start, request->first_mapping_end);
    ssize_t name_length = readlink(link_path, name, sizeof(name) - 1);
    /* ENOENT: another thread has split or merged the mapping. */
    if (name_length < 0)
        return errno == ENOENT ? -EAGAIN : -EOPNOTSUPP;
    name[name_length] = '\0';

    *out = (struct pc_file){.kind = get_internal_kind(name), .path_fd = -1, .application_fd = -1};
    if (out->kind == PC_FILE_SYSTEM_V || *name != '/')
        return 0;
    if (out->kind == PC_FILE_UNKNOWN)
        out->path_fd = open_if_same_file(name, mapping);
    if (out->path_fd < 0 && out->kind != PC_FILE_ANONYMOUS)
        search_descriptors(mapping, name, out);
    /* Only a privileged process may follow this link. */
    if (out->path_fd < 0)
        out->path_fd = open_if_same_file(link_path, mapping);
    if (out->path_fd >= 0)
        identify_file_system(out, mapping->device);
    if (out->huge_page_size && out->application_fd < 0)
        search_descriptors(mapping, name, out);
    if (out->kind == PC_FILE_UNKNOWN)
        out->kind = find_mount(mapping->device);
    out->is_sealed = out->kind == PC_FILE_MEMFD && out->application_fd >= 0 &&
                     has_seals(out->application_fd, mapping);
    return 0;
}
