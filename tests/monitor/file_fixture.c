#include "tests/monitor/file_fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/utsname.h>
#include <sys/wait.h>

static constexpr size_t HUGE_PAGE_BYTES = 2 << 20;
static constexpr size_t PIPE_BYTES = 64 << 10;
static constexpr size_t BUFFER_PAGES = 16;
static constexpr size_t HUGE_BUFFER_PAGES = 2;

struct pincache *cache;

/* CAP_IPC_LOCK stays, since `ulimit -l` is shared with the user's other processes. */
static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {};

    ck_assert_int_eq(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= 1U << CAP_IPC_LOCK;
    sets[1].effective = 0;
    ck_assert_int_eq(syscall(SYS_capset, &header, sets), 0);
}

static void deny_inotify(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_inotify_init1, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EMFILE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {countof(instructions), instructions};

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

/* `pipe_fd` is negative if the oracle has pinned the region. */
struct test_handle {
    struct oracle_handle oracle;
    int pipe_fd;
};

/*
 * Before Linux 6.5, io_uring refuses System V segments and disk files. A pipe then holds references
 * to the pages instead. Unlike a pin, those do not keep a fork from sharing a private page.
 */
static int pin_region(void *context, void *base, size_t length, unsigned access, void *storage)
{
    struct test_handle *handle = storage;
    int fds[2];

    handle->pipe_fd = -1;
    if (oracle_registrar.pin(context, base, length, access, &handle->oracle) == 0)
        return 0;
    if (length > PIPE_BYTES || pipe(fds) < 0 ||
        vmsplice(fds[1], &(struct iovec){base, length}, 1, 0) != (ssize_t)length)
        return -EFAULT;
    close(fds[1]);
    handle->pipe_fd = fds[0];
    oracle_counters.pins++;
    return 0;
}

static void unpin_region(void *context, void *storage)
{
    struct test_handle *handle = storage;

    if (handle->pipe_fd < 0) {
        oracle_registrar.unpin(context, &handle->oracle);
        return;
    }
    close(handle->pipe_fd);
    oracle_counters.unpins++;
}

static bool pipe_matches_memory(const struct test_handle *handle, const char *address,
                                size_t length)
{
    static char copy[PIPE_BYTES];
    int fds[2];

    if (pipe(fds) < 0)
        return false;
    bool is_match = tee(handle->pipe_fd, fds[1], sizeof(copy), 0) > 0 &&
                    read(fds[0], copy, sizeof(copy)) == (ssize_t)handle->oracle.length &&
                    memcmp(copy + (address - handle->oracle.base), address, length) == 0;
    close(fds[0]);
    close(fds[1]);
    return is_match;
}

void open_cache(enum environment environment)
{
    const struct pincache_registrar registrar = {
        .handle_size = sizeof(struct test_handle), .pin = pin_region, .unpin = unpin_region};
    struct pincache_config config;

    drop_capabilities();
    ck_assert_int_eq(device_start(), 0);
    if (environment == WITHOUT_INOTIFY)
        deny_inotify();
    if (environment == WITH_GENERATED_CODE)
        ck_assert_ptr_ne(mmap(nullptr, 1, PROT_READ | PROT_WRITE | PROT_EXEC,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                         MAP_FAILED);
    ck_assert_int_eq(pincache_config_init(&config), 0);
    config.use_kernel_cache = environment == WITH_IO_URING || environment == WITH_GENERATED_CODE;
    ck_assert_int_eq(pincache_open(&registrar, &config, &cache), 0);
}

void close_cache(void)
{
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert_uint_eq(oracle_counters.pins, oracle_counters.unpins);
}

/* Returns nullptr if this machine has no such directory. */
static const char *get_directory(enum storage storage)
{
    struct statfs file_system;

    if (storage == TMPFS)
        return "/dev/shm";
    if (storage != DISK)
        return getenv(storage == HUGETLBFS ? "TEST_HUGETLB_DIRECTORY" : "TEST_NETWORK_DIRECTORY");
    const char *directory = getenv("TEST_DISK_DIRECTORY") ?: ".";
    ck_assert_int_eq(statfs(directory, &file_system), 0);
    uint32_t type = (uint32_t)file_system.f_type;
    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
                   type == OVERLAYFS_SUPER_MAGIC
               ? directory
               : nullptr;
}

static void *attach_segment(const struct buffer *buffer)
{
    int segment = shmget(IPC_PRIVATE, buffer->length, 0600);
    void *address = shmat(segment, nullptr, 0);

    ck_assert_int_eq(shmctl(segment, IPC_RMID, nullptr), 0);
    return address;
}

bool create_buffer(enum storage storage, unsigned flags, struct buffer *out)
{
    bool is_huge = flags & HUGE_PAGES;

    *out = (struct buffer){
        .page_size = is_huge ? HUGE_PAGE_BYTES : (size_t)getpagesize(), .fd = -1, .flags = flags};
    out->length = out->page_size * (is_huge ? HUGE_BUFFER_PAGES : BUFFER_PAGES);
    if ((is_huge && !get_directory(HUGETLBFS)) || (storage >= TMPFS && !get_directory(storage)))
        return false;
    if (storage >= TMPFS) {
        snprintf(out->path, sizeof(out->path), "%s/pincache-test-XXXXXX", get_directory(storage));
        out->fd = mkostemp(out->path, O_CLOEXEC);
    } else if (storage == MEMFD) {
        out->fd = memfd_create("buffer", MFD_ALLOW_SEALING | (is_huge ? MFD_HUGETLB : 0));
    }
    if (storage >= MEMFD)
        ck_assert_int_eq(ftruncate(out->fd, (off_t)out->length), 0);
    int map_flags = (flags & PRIVATE ? MAP_PRIVATE : MAP_SHARED) |
                    (storage == ANONYMOUS ? MAP_ANONYMOUS | (is_huge ? MAP_HUGETLB : 0) : 0);
    out->address = storage == SYSTEM_V
                       ? attach_segment(out)
                       : mmap(nullptr, out->length, PROT_READ | PROT_WRITE, map_flags, out->fd, 0);
    ck_assert_ptr_ne(out->address, MAP_FAILED);
    oracle_write_pattern(out->address, out->length);
    if (flags & SEALED)
        ck_assert_int_eq(fcntl(out->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_FUTURE_WRITE), 0);
    if (flags & READ_ONLY)
        ck_assert_int_eq(mprotect(out->address, out->length, PROT_READ), 0);
    return true;
}

void forget_file(struct buffer *buffer)
{
    if (buffer->flags & CLOSED) {
        close(buffer->fd);
        buffer->fd = -1;
    }
    if (buffer->flags & UNLINKED) {
        unlink(buffer->path);
        buffer->path[0] = '\0';
    }
}

void destroy_buffer(struct buffer *buffer)
{
    ck_assert(shmdt(buffer->address) == 0 || munmap(buffer->address, buffer->length) == 0);
    buffer->flags = CLOSED | UNLINKED;
    forget_file(buffer);
}

void assert_current(char *address, size_t length)
{
    uint64_t pattern = oracle_write_pattern(address, length);
    struct pincache_region *region;

    if (pincache_acquire(cache, address, length, PINCACHE_LOCAL_WRITE, &region) < 0)
        ck_abort_msg("%s", pincache_last_error());
    const struct test_handle *handle = pincache_handle(region);
    if (handle->pipe_fd < 0 ? !oracle_matches_pattern(&handle->oracle, address, length, pattern)
                            : !pipe_matches_memory(handle, address, length))
        ck_abort_msg("the region of %zu bytes at %p is stale", length, address);
    pincache_release(cache, region);
}

void assert_hit(char *address, size_t length)
{
    uint64_t pins = oracle_counters.pins;

    assert_current(address, length);
    if (oracle_counters.pins != pins)
        ck_abort_msg("the acquire of %zu bytes at %p is a miss", length, address);
}

bool is_kernel_at_least(long major, long minor)
{
    struct utsname name;
    char *dot;

    uname(&name);
    long actual_major = strtol(name.release, &dot, 10);
    return actual_major > major || (actual_major == major && strtol(dot + 1, nullptr, 10) >= minor);
}

struct pincache_stats get_stats(void)
{
    struct pincache_stats stats;

    ck_assert_int_eq(pincache_get_stats(cache, &stats), 0);
    return stats;
}

void wait_for_success(pid_t child)
{
    int status = -1;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

bool enter_unforked_process(int index)
{
    const char *selected_index = getenv("TEST_ITERATION");
    char text[16];

    if (selected_index)
        return strtol(selected_index, nullptr, 10) == index;
    snprintf(text, sizeof(text), "%d", index);
    setenv("TEST_ITERATION", text, 1);
    setenv("CK_RUN_CASE", tcase_name(), 1);
    setenv("CK_FORK", "no", 1);
    pid_t child = fork();
    if (child == 0) {
        execl("/proc/self/exe", "test_file_memory", nullptr);
        _exit(EXIT_FAILURE);
    }
    wait_for_success(child);
    return false;
}

TCase *add_loop_case(Suite *suite, const TTest *test, int iteration_count)
{
    TCase *test_case = tcase_create(test->name);

    tcase_set_timeout(test_case, 300);
    tcase_add_loop_test(test_case, test, 0, iteration_count);
    suite_add_tcase(suite, test_case);
    return test_case;
}
