#include "monitor/proc_maps.h"

#include "monitor/descriptor.h"
#include "monitor/mapping_probe.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

/* A hook may run on a small stack, so a line is cut after its numbers and a prefix of its name. */
static constexpr size_t LINE_BYTES = 128;
static constexpr size_t READ_BYTES = 1024;

/* The PROCMAP_QUERY ioctl of Linux 6.11, which older headers lack. */
struct mapping_query {
    uint64_t size, flags, address;
    uint64_t start, end, permissions, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};

static constexpr unsigned QUERY_REQUEST = _IOWR('f', 17, struct mapping_query);
static constexpr uint64_t QUERY_WRITABLE = 2;
static constexpr uint64_t QUERY_ACCESSIBLE = 7;
static constexpr uint64_t QUERY_SHARED = 8;

static struct pc_descriptor query_file PC_GUARDED_BY(PC_PROCESS_LOCK) = {.fd = -1};

/* False if the kernel refuses the ioctl. Written with the process lock held. */
static bool uses_query_file;

static bool is_probe_disabled;

static long open_maps_file(const char *path)
{
    return PC_RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC);
}

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static enum pc_mapping_kind get_mapping_kind(bool is_accessible, bool is_shared, uint64_t inode,
                                             const char *name)
{
    bool is_dev_zero = has_prefix(name, "/dev/zero");

    if (has_prefix(name, "anon_inode:") || has_prefix(name, "/dmabuf") ||
        (has_prefix(name, "/dev/") && !is_dev_zero && !has_prefix(name, "/dev/shm/") &&
         !has_prefix(name, "/dev/hugepages")))
        return PC_MAPPING_DEVICE;
    if (is_shared)
        return PC_MAPPING_SHARED;
    if (has_prefix(name, "/anon_hugepage"))
        return PC_MAPPING_HUGETLB;
    if (inode && !is_dev_zero)
        return PC_MAPPING_FILE;
    if (has_prefix(name, "[stack]") && is_accessible)
        return PC_MAPPING_STACK;
    /* GPU memory appears as an anonymous PROT_NONE reservation. */
    return is_accessible && (!*name || is_dev_zero || has_prefix(name, "[heap]") ||
                             has_prefix(name, "[anon:"))
               ? PC_MAPPING_ANONYMOUS
               : PC_MAPPING_DEVICE;
}

static char *skip_field(char *text)
{
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

/* The format of `line` is "start-end permissions offset device inode name". */
static struct pc_mapping parse_line(char *line)
{
    char *permissions = skip_field(line), *offset_text = skip_field(permissions),
         *device_text = skip_field(offset_text), *inode_text = skip_field(device_text),
         *name = skip_field(inode_text), *separator, *minor_text;
    unsigned major_number = (unsigned)strtoul(device_text, &minor_text, 16);
    uintptr_t start = strtoul(line, &separator, 16);
    uint64_t inode = strtoull(inode_text, nullptr, 10);

    return (struct pc_mapping){
        .range = {start, strtoul(separator + 1, nullptr, 16)},
        .device = makedev(major_number, (unsigned)strtoul(minor_text + 1, nullptr, 16)),
        .inode = inode,
        .origin = *name == '/' || inode ? start - strtoul(offset_text, nullptr, 16) : 0,
        .kind =
            get_mapping_kind(!has_prefix(permissions, "---"), permissions[3] == 's', inode, name),
        .is_system_v = has_prefix(name, "/SYSV"),
        .is_writable = permissions[1] == 'w',
    };
}

static int parse_maps_file(const char *path,
                           bool (*visit_mapping)(const struct pc_mapping *mapping, void *context),
                           void *context)
{
    char buffer[READ_BYTES] = "", line[LINE_BYTES] = "";
    long fd = open_maps_file(path), byte_count = 0;
    bool continues = true;
    size_t line_length = 0;
    int ret = -ESRCH; /* the file is empty */

    if (fd < 0)
        return (int)fd;
    while (continues && (byte_count = PC_RAW_SYSCALL(SYS_read, fd, (long)buffer, READ_BYTES)) > 0) {
        for (long i = 0; continues && i < byte_count; i++) {
            if (buffer[i] == '\n') {
                line[line_length] = '\0';
                struct pc_mapping mapping = parse_line(line);
                continues = visit_mapping(&mapping, context);
                line_length = 0;
                ret = 0;
            } else if (line_length < LINE_BYTES - 1) {
                line[line_length++] = buffer[i];
            }
        }
    }
    PC_RAW_SYSCALL(SYS_close, fd);
    return byte_count < 0 ? (int)byte_count : ret;
}

int pc_maps_for_each(bool (*visit_mapping)(const struct pc_mapping *mapping, void *context),
                     void *context)
{
    int ret = parse_maps_file("/proc/self/maps", visit_mapping, context);

    /* The first file is empty once the main thread has exited. qemu-user emulates only that one. */
    return ret == -ESRCH ? parse_maps_file("/proc/thread-self/maps", visit_mapping, context) : ret;
}

enum pc_mapping_kind pc_maps_predict_kind(int fd, bool is_shared)
{
    char name[PC_FILE_NAME_BYTES];

    pc_descriptor_get_name(fd, name);
    return get_mapping_kind(true, is_shared, 1, name);
}

static int query_mapping(uintptr_t address, struct pc_mapping *out) PC_REQUIRES(PC_PROCESS_LOCK)
{
    char name[LINE_BYTES] = "";
    struct mapping_query query = {.size = sizeof(query),
                                  .address = address,
                                  .name_size = sizeof(name),
                                  .name = (uintptr_t)name};
    long ret = PC_RAW_SYSCALL(SYS_ioctl, query_file.fd, QUERY_REQUEST, (long)&query);

    if (ret == -ENAMETOOLONG) {
        /* Only a file has such a long name, and its inode number classifies it. */
        query.name = query.name_size = 0;
        name[0] = '\0';
        ret = PC_RAW_SYSCALL(SYS_ioctl, query_file.fd, QUERY_REQUEST, (long)&query);
    }
    if (ret == 0)
        *out = (struct pc_mapping){
            .range = {query.start, query.end},
            .device = makedev(query.major, query.minor),
            .inode = query.inode,
            .origin = *name == '/' || query.inode ? query.start - query.offset : 0,
            .is_system_v = has_prefix(name, "/SYSV"),
            .kind = get_mapping_kind(query.permissions & QUERY_ACCESSIBLE,
                                     query.permissions & QUERY_SHARED, query.inode, name),
            .is_writable = query.permissions & QUERY_WRITABLE,
        };
    return (int)ret;
}

/* `context` is the result. Until a mapping matches, its `range.start` is the address to find. */
static bool match_address(const struct pc_mapping *mapping, void *context)
{
    struct pc_mapping *result = context;

    if (mapping->range.end <= result->range.start)
        return true;
    if (mapping->range.start <= result->range.start)
        *result = *mapping;
    return false;
}

int pc_maps_find(uintptr_t address, struct pc_mapping *out)
{
    int ret = uses_query_file ? query_mapping(address, out) : -EBADF;

    /* The application may have closed the descriptor, or none was free earlier. */
    if (ret < 0 && ret != -ENOENT && uses_query_file) {
        pc_maps_close();
        pc_maps_open();
        ret = uses_query_file ? query_mapping(address, out) : -EBADF;
    }
    if (ret == 0 || ret == -ENOENT)
        return ret;
    *out = (struct pc_mapping){.range.start = address};
    ret = pc_maps_for_each(match_address, out);
    /* Here -ENOENT means that /proc is not mounted. */
    if (ret < 0)
        return ret == -ENOENT ? -ENODEV : ret;
    return out->range.end ? 0 : -ENOENT;
}

int pc_maps_find_quickly(uintptr_t address, bool is_accessible, struct pc_mapping *out)
{
    struct pc_range range;

    if (uses_query_file || PC_LOAD_RELAXED(is_probe_disabled) ||
        !pc_probe_anonymous_mapping(address, &range))
        return pc_maps_find(address, out);
    is_accessible = is_accessible || pc_probe_is_readable(address);
    *out = (struct pc_mapping){.range = range,
                               .kind = is_accessible ? PC_MAPPING_ANONYMOUS : PC_MAPPING_DEVICE,
                               .is_writable = is_accessible};
    return 0;
}

void pc_maps_disable_probe(void)
{
    PC_STORE_RELAXED(is_probe_disabled, true);
}

bool pc_maps_has_same_object(struct pc_range range, const struct pc_mapping *mapping)
{
    for (struct pc_mapping current; range.start < range.end; range.start = current.range.end)
        if (pc_maps_find(range.start, &current) < 0 ||
            !pc_mappings_have_same_object(&current, mapping))
            return false;
    return true;
}

bool pc_maps_has_fast_query(void)
{
    return PC_LOAD_RELAXED(uses_query_file);
}

void pc_maps_open(void)
{
    struct pc_mapping mapping;

    query_file = pc_descriptor_adopt(open_maps_file("/proc/thread-self/maps"));
    PC_STORE_RELAXED(uses_query_file, true);
    if (query_file.fd >= 0 && query_mapping((uintptr_t)pc_process, &mapping) < 0)
        pc_maps_close();
}

void pc_maps_close(void)
{
    pc_descriptor_close(&query_file);
    PC_STORE_RELAXED(uses_query_file, false);
}
