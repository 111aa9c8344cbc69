/*
 * The monitor's effects on the application, through the public calls. This program has no code that
 * bypasses libc. A loop test with index 1 first maps some, so that userfaultfd is needed.
 */
#include "tests/support/fake_registrar.h"
#include "tests/support/resource_usage.h"
#include "util/raw_syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr size_t MIB = 1 << 20;
static constexpr int ANONYMOUS_FLAGS = MAP_PRIVATE | MAP_ANONYMOUS;
static constexpr unsigned PROCMAP_QUERY_REQUEST = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
static constexpr unsigned ALL_MONITORS = PINCACHE_MONITOR_HOOKS | PINCACHE_MONITOR_USERFAULTFD;

static void map_generated_code(void)
{
    ck_assert_ptr_ne(mmap(nullptr, page, PROT_WRITE | PROT_EXEC, ANONYMOUS_FLAGS, -1, 0),
                     MAP_FAILED);
}

static void use_buffer(void *address, size_t length)
{
    struct pincache_region *region;

    if (pincache_acquire(cache, address, length, 0, &region) < 0)
        ck_abort_msg("pincache_acquire: %s", pincache_last_error());
    pincache_release(cache, region);
}

/* Returns whether one of a few acquires of the page at `address` is a hit. */
static bool becomes_cached(void *address)
{
    uint64_t hit_count = get_stats().hits;

    for (int i = 0; i < 4; i++)
        use_buffer(address, 1);
    return get_stats().hits > hit_count;
}

static void wait_until_cached(void *address)
{
    while (!becomes_cached(address))
        usleep(10'000);
}

static void open_cache_and_use_memory(bool has_bypass)
{
    if (has_bypass)
        map_generated_code();
    open_fixture_cache(0);
    ck_assert(becomes_cached(memory));
    ck_assert_uint_eq(get_stats().monitors, has_bypass ? ALL_MONITORS : PINCACHE_MONITOR_HOOKS);
}

/* Returns whether the mapping at `address` is registered with a userfaultfd. */
static bool is_watched(const void *address)
{
    FILE *file = fopen("/proc/self/smaps", "re");
    bool is_match = false, has_flag = false;

    ck_assert_ptr_nonnull(file);
    for (char line[512], *end; fgets(line, sizeof(line), file);) {
        uintptr_t start = strtoul(line, &end, 16);

        if (*end == '-')
            is_match =
                start <= (uintptr_t)address && (uintptr_t)address < strtoul(end + 1, nullptr, 16);
        has_flag |= is_match && strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " uw");
    }
    fclose(file);
    return has_flag;
}

/* Applies `action` in all threads to call `number`, if its second argument is `argument` or -1. */
static void filter_call(int number, long argument, unsigned action)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (unsigned)number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (unsigned)argument, 0, argument != -1),
        BPF_STMT(BPF_RET, action),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                             &(struct sock_fprog){countof(filter), filter}),
                     0);
}

static void capture_warnings(void)
{
    ck_assert_int_eq(dup2(memfd_create("stderr", 0), STDERR_FILENO), STDERR_FILENO);
}

static void assert_one_warning(const char *expected)
{
    char text[2048] = "";

    ck_assert_int_gt(pread(STDERR_FILENO, text, sizeof(text) - 1, 0), 0);
    const char *match = strstr(text, expected);
    ck_assert_msg(match && !strstr(match + 1, expected), "expected \"%s\" once in: %s", expected,
                  text);
}

static void write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    ck_assert_int_eq(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

/* The process must have only one thread. */
static void enter_mount_namespace(void)
{
    char user_map[32], group_map[32];

    snprintf(user_map, sizeof(user_map), "0 %u 1", geteuid());
    snprintf(group_map, sizeof(group_map), "0 %u 1", getegid());
    if (unshare(CLONE_NEWNS) < 0) {
        ck_assert_int_eq(unshare(CLONE_NEWUSER | CLONE_NEWNS), 0);
        write_file("/proc/self/setgroups", "deny");
        write_file("/proc/self/uid_map", user_map);
        write_file("/proc/self/gid_map", group_map);
    }
    ck_assert_int_eq(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
}

/* Replaces `directory` by an empty one, for this process only. */
static void hide_directory(const char *directory)
{
    enter_mount_namespace();
    ck_assert_int_eq(mount("tmpfs", directory, "tmpfs", 0, nullptr), 0);
}

static void drop_page_directly(void *address)
{
    ck_assert_int_eq(PC_RAW_SYSCALL(SYS_madvise, (long)address, (long)page, MADV_DONTNEED), 0);
}

START_TEST(memory_is_watched_only_once_code_can_bypass_libc)
{
    open_cache_and_use_memory(false);
    ck_assert(!is_watched(memory));

    map_generated_code();
    drop_page_directly(memory);
    ck_assert(!is_cached(0, 1, 0));
    ck_assert(becomes_cached(memory));
    ck_assert(is_watched(memory));
}
END_TEST

START_TEST(denied_userfaultfd_prevents_caching_only_once_code_can_bypass_libc)
{
    capture_warnings();
    filter_call(SYS_userfaultfd, -1, SECCOMP_RET_ERRNO | EPERM);
    open_cache_and_use_memory(false);
    map_generated_code();
    ck_assert(!becomes_cached(memory));
    ck_assert_uint_eq(get_stats().uncached_unmonitored, 4);
    assert_one_warning("seccomp profile");
}
END_TEST

/* A signal handler may release a region, so a release must not start a thread, which allocates. */
START_TEST(release_does_not_start_userfaultfd)
{
    open_cache_and_use_memory(false);
    struct pincache_region *region = acquire_pages(0, 1, 0);
    size_t descriptor_count = count_descriptors();

    map_generated_code();
    pincache_release(cache, region);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
    ck_assert(becomes_cached(memory));
    ck_assert(is_watched(memory));
}
END_TEST

static bool is_hit_checked(void)
{
    uint64_t checked_count = get_stats().checked_hits;

    use_buffer(memory, 1);
    return get_stats().checked_hits > checked_count;
}

static void unmap_page_directly(size_t index)
{
    ck_assert_int_eq(PC_RAW_SYSCALL(SYS_munmap, (long)(memory + index * page), (long)page), 0);
}

/* An unchecked hit could race with the next direct unmap, however much later that comes. */
START_TEST(hits_stay_checked_after_a_direct_unmap)
{
    open_cache_and_use_memory(true);
    ck_assert(!is_hit_checked());
    unmap_page_directly(2);
    ck_assert(is_hit_checked());
    usleep(1'100'000);
    ck_assert(is_hit_checked());
    ck_assert(is_hit_checked());
}
END_TEST

static atomic_bool should_stop;

static void *spin_until_stopped(void *)
{
    while (!should_stop)
        continue;
    return nullptr;
}

START_TEST(directly_discarded_pages_are_cached_again_beside_a_running_thread)
{
    pthread_t thread;

    open_cache_and_use_memory(true);
    ck_assert_int_eq(pthread_create(&thread, nullptr, spin_until_stopped, nullptr), 0);
    for (int round = 0; round < 3; round++) {
        drop_page_directly(memory);
        ck_assert(!is_cached(0, 1, 0));
        wait_until_cached(memory);
    }
    should_stop = true;
    pthread_join(thread, nullptr);
}
END_TEST

/* Bit 0 of the index: code can bypass libc. Bit 1: the GPU is opened before the cache. */
START_TEST(memory_of_a_gpu_program_is_not_watched)
{
    bool has_bypass = _i & 1, is_gpu_first = _i & 2;

    capture_warnings();
    hide_directory("/dev");
    if (has_bypass)
        map_generated_code();
    if (!is_gpu_first)
        open_cache_and_use_memory(has_bypass);
    int fd = open("/dev/nvidia-uvm", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    ck_assert_ptr_ne(mmap(nullptr, page, PROT_READ, MAP_SHARED, fd, 0), MAP_FAILED);
    if (is_gpu_first)
        open_fixture_cache(0);

    ck_assert(!is_watched(memory));
    ck_assert(becomes_cached(memory) == !has_bypass);
    ck_assert(!is_watched(memory));
    if (has_bypass)
        assert_one_warning("NVIDIA");
}
END_TEST

START_TEST(program_can_register_cached_memory_with_its_own_userfaultfd)
{
    capture_warnings();
    open_cache_and_use_memory(_i);
    int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct uffdio_register request = {{(uintptr_t)memory, page}, UFFDIO_REGISTER_MODE_MISSING, 0};

    ck_assert(becomes_cached(memory) == !_i);
    ck_assert_int_eq(ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}), 0);
    ck_assert_int_eq(ioctl(fd, UFFDIO_REGISTER, &request), 0);
    close(fd);
    wait_until_cached(memory);
}
END_TEST

static long count_faults_while_reading(const volatile char *start, size_t length)
{
    struct rusage before, after;

    getrusage(RUSAGE_THREAD, &before);
    for (size_t offset = 0; offset < length; offset += page)
        if (start[offset])
            ck_abort_msg("the byte at offset %zu is not 0", offset);
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt + after.ru_majflt - before.ru_minflt - before.ru_majflt;
}

START_TEST(cached_static_data_keeps_fault_around)
{
    static char data[5 * MIB] = {1};

    open_cache_and_use_memory(_i);
    long expected = count_faults_while_reading(data + 3 * MIB, 2 * MIB);
    use_buffer(data, 64);
    ck_assert_int_le(count_faults_while_reading(data + MIB, 2 * MIB), 2 * expected + 64);
}
END_TEST

START_TEST(closed_slots_of_an_arena_merge_again)
{
    open_cache_and_use_memory(_i);
    char *arena = map_pages(1000 * page);
    *arena = 1;
    ck_assert_int_eq(mprotect(arena, 1000 * page, PROT_NONE), 0);
    size_t mapping_count = count_mappings();

    for (char *slot = arena; slot < arena + 1000 * page; slot += 2 * page) {
        ck_assert_int_eq(mprotect(slot, page, PROT_READ | PROT_WRITE), 0);
        *slot = 1;
        ck_assert(becomes_cached(slot));
        ck_assert_int_eq(mprotect(slot, page, PROT_NONE), 0);
    }
    ck_assert_uint_lt(count_mappings(), mapping_count + 20);
}
END_TEST

START_TEST(mremap_spans_a_cached_mapping_and_a_populated_neighbor)
{
    open_cache_and_use_memory(false);
    char *neighbor = memory + MEMORY_PAGES / 2 * page;
    ck_assert_int_eq(munmap(neighbor, MEMORY_PAGES / 2 * page), 0);
    memory[0] = 1;
    ck_assert_int_eq(PC_RAW_SYSCALL(SYS_mmap, (long)neighbor, (long)page, PROT_READ | PROT_WRITE,
                                    ANONYMOUS_FLAGS | MAP_NORESERVE | MAP_FIXED | MAP_POPULATE, -1),
                     (long)neighbor);
    memory = mremap(memory, (MEMORY_PAGES / 2 + 1) * page, MEMORY_PAGES * page, MREMAP_MAYMOVE);
    ck_assert_ptr_ne(memory, MAP_FAILED);
}
END_TEST

/* Ending a watch walks the page tables of the whole block. */
START_TEST(growing_a_large_block_ends_its_watch_once)
{
    size_t length = 8 * MIB;

    open_cache_and_use_memory(true);
    char *block = map_pages(2 * length);
    ck_assert_int_eq(munmap(block + length, length), 0);
    ck_assert(becomes_cached(block));
    for (int i = 0; i < 2; i++, length += page) {
        ck_assert_ptr_eq(mremap(block, length, length + page, 0), block);
        ck_assert(!is_watched(block));
    }
    ck_assert(becomes_cached(block));
    ck_assert(is_watched(block));
}
END_TEST

static unsigned long long count_bytes_read(void)
{
    return read_proc_number("/proc/thread-self/io", "rchar:", 10);
}

static void refuse_mapping_query(void)
{
    filter_call(SYS_ioctl, PROCMAP_QUERY_REQUEST, SECCOMP_RET_ERRNO | ENOTTY);
}

START_TEST(first_miss_does_not_read_the_list_of_mappings)
{
    refuse_mapping_query();
    char *older = map_pages(page);
    open_cache_and_use_memory(_i);
    char *committed = mmap(nullptr, page, PROT_NONE, ANONYMOUS_FLAGS, -1, 0),
         *moved = mremap(map_pages(page), page, 64 * page, MREMAP_MAYMOVE);
    ck_assert_int_eq(mprotect(committed, page, PROT_READ | PROT_WRITE), 0);
    int fd = memfd_create("data", MFD_CLOEXEC);
    ck_assert_int_eq(ftruncate(fd, (off_t)page), 0);
    char *buffers[] = {older,
                       committed,
                       moved,
                       map_pages(page),
                       sbrk((intptr_t)MIB) + MIB / 2,
                       mmap(nullptr, page, PROT_READ, MAP_SHARED, fd, 0),
                       mmap(nullptr, page, PROT_READ, MAP_PRIVATE, fd, 0)};

    /* With a bypass, only the list can prove which file a mapping has now. */
    for (size_t i = 0; i < countof(buffers) - (_i ? 2 : 0); i++) {
        unsigned long long byte_count = count_bytes_read();

        use_buffer(buffers[i], 1);
        ck_assert_msg(count_bytes_read() < byte_count + 512, "buffer %zu: the miss read /proc", i);
    }
    ck_assert_uint_eq(get_stats().uncached, 0);
}
END_TEST

static char *map_directly(char *address, size_t length, int protection, int flags, int fd)
{
    ck_assert_int_eq(
        PC_RAW_SYSCALL(SYS_mmap, (long)address, (long)length, protection, flags | MAP_FIXED, fd),
        (long)address);
    return address;
}

/* Each mapping replaces memory that the hooks have recorded as private and anonymous. */
START_TEST(direct_mappings_are_classified_without_the_mapping_query)
{
    refuse_mapping_query();
    open_cache_and_use_memory(true);
    char *arena = map_pages(100 * page);
    int fd = memfd_create("data", MFD_CLOEXEC);
    char *shared = map_directly(arena + page, 3 * page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1),
         *file = map_directly(arena + 5 * page, 3 * page, PROT_READ, MAP_PRIVATE, fd);
    char *buffer = map_directly(arena + 8 * page, 77 * page, PROT_READ, ANONYMOUS_FLAGS, -1);
    unsigned long long byte_count = count_bytes_read();

    ck_assert(becomes_cached(buffer + 30 * page));
    ck_assert_uint_lt(count_bytes_read(), byte_count + 512);
    ck_assert(is_watched(buffer) && is_watched(buffer + 76 * page));
    ck_assert(!is_watched(buffer - page) && !is_watched(buffer + 77 * page));

    /* If either were classified as private and anonymous, its change would go unnoticed. */
    use_buffer(shared, 1);
    use_buffer(file, 1);
    ck_assert_int_eq(madvise(mremap(shared, 0, page, MREMAP_MAYMOVE), page, MADV_REMOVE), 0);
    ck_assert_int_eq(ftruncate(fd, 0), 0);
    uint64_t hit_count = get_stats().hits;
    use_buffer(shared, 1);
    use_buffer(file, 1);
    ck_assert_uint_eq(get_stats().hits, hit_count);
}
END_TEST

/* The /proc of a kernel emulator can lack map_files, so a missing link there proves nothing. */
START_TEST(shared_memory_is_not_cached_without_map_files)
{
    capture_warnings();
    enter_mount_namespace();
    refuse_mapping_query();
    open_cache_and_use_memory(true);
    char *buffer =
        map_directly(map_pages(page), page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);

    ck_assert_int_eq(mount("tmpfs", "/proc", "tmpfs", 0, nullptr), 0);
    ck_assert_int_eq(mkdir("/proc/self", 0700), 0);
    ck_assert_int_eq(symlink("program", "/proc/self/exe"), 0);
    ck_assert(!becomes_cached(buffer));
}
END_TEST

/* Returns three pages in three mappings, which hold 1, 2 and 3. The next 13 pages are unmapped. */
static char *map_split_range(void)
{
    char *start = mmap(nullptr, 18 * page, PROT_NONE, ANONYMOUS_FLAGS, -1, 0) + page;

    for (size_t i = 0; i < 3; i++) {
        *map_directly(start + i * page, page, PROT_READ | PROT_WRITE, ANONYMOUS_FLAGS, -1) =
            (char)(i + 1);
        ck_assert(becomes_cached(start + i * page));
    }
    ck_assert_int_eq(munmap(start + 3 * page, 13 * page), 0);
    return start;
}

START_TEST(mremap_spans_mappings_that_a_watch_has_kept_separate)
{
    static const struct {
        size_t page_count;
        int flags;
    } calls[] = {{8, 0},
                 {64, MREMAP_MAYMOVE},
                 {8, MREMAP_MAYMOVE | MREMAP_FIXED},
                 {2, MREMAP_MAYMOVE | MREMAP_FIXED},
                 {3, MREMAP_MAYMOVE | MREMAP_DONTUNMAP}};
    size_t length = calls[_i].page_count * page;
    struct pincache_region *region;

    open_cache_and_use_memory(true);
    char *source = map_split_range(), *target = calls[_i].flags & MREMAP_FIXED ? memory : nullptr,
         *result = mremap(source, 3 * page, length, calls[_i].flags, target);

    ck_assert_msg(result != MAP_FAILED, "mremap: %s", strerror(errno));
    ck_assert((result == source) == !calls[_i].flags && (!target || result == target));
    for (size_t i = 0; i < calls[_i].page_count; i++)
        ck_assert_int_eq(result[i * page], i < 3 ? i + 1 : 0);
    for (size_t i = 0; i < 3; i++) {
        ck_assert_int_eq(pincache_find(cache, source + i * page, 1, 0, &region), -ENOENT);
        ck_assert((msync(source + i * page, page, MS_ASYNC) == 0) ==
                  (result == source || (calls[_i].flags & MREMAP_DONTUNMAP)));
    }
    ck_assert(becomes_cached(result + length - page));
}
END_TEST

#ifdef __x86_64__
/* Handles a trapped mremap of one page. A move fails after it has unmapped its target. */
static void fail_one_page_move(int, siginfo_t *, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

    if (registers[REG_RDX] == (long)page && (registers[REG_R10] & MREMAP_FIXED)) {
        PC_RAW_SYSCALL(SYS_munmap, registers[REG_R8], (long)page);
        registers[REG_RAX] = -ENOMEM;
    } else {
        /* The kernel rounds this length up, and the filter does not match it. */
        registers[REG_RAX] =
            PC_RAW_SYSCALL(SYS_mremap, registers[REG_RDI], (long)page - 1, registers[REG_RDX],
                           registers[REG_R10], registers[REG_R8]);
    }
}

START_TEST(mremap_copies_a_part_that_the_kernel_fails_to_move)
{
    open_cache_and_use_memory(true);
    char *source = map_split_range();

    sigaction(SIGSYS,
              &(struct sigaction){.sa_sigaction = fail_one_page_move, .sa_flags = SA_SIGINFO},
              nullptr);
    filter_call(SYS_mremap, (long)page, SECCOMP_RET_TRAP);
    char *result = mremap(source, 3 * page, 64 * page, MREMAP_MAYMOVE);

    ck_assert_ptr_ne(result, MAP_FAILED);
    for (size_t i = 0; i < 3; i++)
        ck_assert_int_eq(result[i * page], i + 1);
}
END_TEST
#endif

START_TEST(mremap_still_fails_across_different_protections)
{
    open_cache_and_use_memory(true);
    char *source = map_split_range();

    ck_assert_int_eq(mprotect(source + page, page, PROT_READ), 0);
    ck_assert_ptr_eq(mremap(source, 3 * page, 64 * page, MREMAP_MAYMOVE), MAP_FAILED);
    ck_assert_int_eq(errno, EFAULT);
}
END_TEST

/* With index 1, userfaultfd is denied. */
START_TEST(non_evictable_region_survives_the_first_bypass_if_it_can_be_watched)
{
    struct pincache_region *region;

    capture_warnings();
    if (_i)
        filter_call(SYS_userfaultfd, -1, SECCOMP_RET_ERRNO | EPERM);
    open_cache_and_use_memory(false);
    ck_assert_int_eq(pincache_acquire_kept(cache, memory + 2 * page, page, 0, &region), 0);
    pincache_release(cache, region);
    ck_assert(!is_watched(memory + 2 * page));

    map_generated_code();
    ck_assert(is_watched(memory + 2 * page) == !_i);
    ck_assert(is_cached(2, 1, 0) == !_i);
    drop_page_directly(memory + 2 * page);
    ck_assert(!is_cached(2, 1, 0));
}
END_TEST

/* systemd's @system-service filter kills a process that calls mincore. */
START_TEST(heap_grows_without_mincore)
{
    filter_call(SYS_mincore, -1, SECCOMP_RET_KILL_PROCESS);
    open_cache_and_use_memory(true);
    ck_assert(becomes_cached((char *)sbrk((intptr_t)MIB) + MIB / 2));
    ck_assert(is_watched((char *)sbrk((intptr_t)MIB) + MIB / 2));
}
END_TEST

static const int denied_calls[] = {SYS_ppoll, SYS_read, SYS_ioctl, SYS_openat, SYS_statx};

START_TEST(direct_unmap_returns_after_a_late_filter)
{
    capture_warnings();
    open_cache_and_use_memory(true);
    acquire_and_release(1, 2, 0);
    filter_call(denied_calls[_i], -1, SECCOMP_RET_ERRNO | EPERM);
    for (size_t i = 0; i < 3; i++) {
        unmap_page_directly(i);
        ck_assert(!is_cached(i, 1, 0));
    }
}
END_TEST

START_TEST(descriptors_avoid_the_standard_streams)
{
    close_range(STDIN_FILENO, STDERR_FILENO, 0);
    open_cache_and_use_memory(true);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        ck_assert_int_lt(fcntl(fd, F_GETFD), 0);
}
END_TEST

/* Bit 0 of the index: code can bypass libc. Bit 1: the program reuses the numbers. */
START_TEST(caching_continues_after_all_descriptors_are_closed)
{
    int first_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

    close(first_fd);
    open_cache_and_use_memory(_i & 1);
    closefrom(first_fd);
    for (int i = 0; _i & 2 && i < 8; i++)
        ck_assert_int_ge(open("/dev/null", O_RDONLY | O_CLOEXEC), 0);

    ck_assert(becomes_cached(mmap(nullptr, page, PROT_READ, ANONYMOUS_FLAGS, -1, 0)));
    ck_assert(becomes_cached(memory));
    ck_assert(is_watched(memory) == (_i & 1));
}
END_TEST

START_TEST(lack_of_descriptors_is_reported_and_ends)
{
    struct rlimit limit;
    char *buffer = map_pages(page);

    capture_warnings();
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    open_fixture_cache(0);
    ck_assert(!becomes_cached(buffer));
    assert_one_warning("no file descriptor is free");
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    wait_until_cached(buffer);
    ck_assert_uint_eq(get_stats().checked_hits, 0);
}
END_TEST

START_TEST(lack_of_proc_is_reported)
{
    char *buffer = map_pages(page);

    capture_warnings();
    hide_directory("/proc");
    open_fixture_cache(0);
    ck_assert(!becomes_cached(buffer));
    assert_one_warning("cannot be read: mount /proc");
}
END_TEST

int main(void)
{
    int status;

    /* A child probes, so that each test starts in a process that has never had a monitor. */
    if (fork() == 0)
        _exit(pincache_monitor_probe(PINCACHE_MONITOR_HOOKS) < 0 ||
              pincache_monitor_probe(PINCACHE_MONITOR_USERFAULTFD) < 0);
    if (wait(&status) < 0 || status)
        return skip_suite("these tests need both the hooks and userfaultfd");
    Suite *suite = suite_create("side_effects");
    TCase *tcase = add_cache_tcase(suite, "side_effects");

    tcase_add_test(tcase, memory_is_watched_only_once_code_can_bypass_libc);
    tcase_add_test(tcase, denied_userfaultfd_prevents_caching_only_once_code_can_bypass_libc);
    tcase_add_test(tcase, release_does_not_start_userfaultfd);
    tcase_add_test(tcase, hits_stay_checked_after_a_direct_unmap);
    tcase_add_test(tcase, directly_discarded_pages_are_cached_again_beside_a_running_thread);
    tcase_add_loop_test(tcase, memory_of_a_gpu_program_is_not_watched, 0, 4);
    tcase_add_loop_test(tcase, program_can_register_cached_memory_with_its_own_userfaultfd, 0, 2);
    tcase_add_loop_test(tcase, cached_static_data_keeps_fault_around, 0, 2);
    tcase_add_loop_test(tcase, closed_slots_of_an_arena_merge_again, 0, 2);
    tcase_add_test(tcase, mremap_spans_a_cached_mapping_and_a_populated_neighbor);
    tcase_add_test(tcase, growing_a_large_block_ends_its_watch_once);
    tcase_add_loop_test(tcase, first_miss_does_not_read_the_list_of_mappings, 0, 2);
    tcase_add_test(tcase, direct_mappings_are_classified_without_the_mapping_query);
    tcase_add_test(tcase, shared_memory_is_not_cached_without_map_files);
    tcase_add_loop_test(tcase, mremap_spans_mappings_that_a_watch_has_kept_separate, 0, 5);
#ifdef __x86_64__
    tcase_add_test(tcase, mremap_copies_a_part_that_the_kernel_fails_to_move);
#endif
    tcase_add_test(tcase, mremap_still_fails_across_different_protections);
    tcase_add_loop_test(tcase, non_evictable_region_survives_the_first_bypass_if_it_can_be_watched,
                        0, 2);
    tcase_add_test(tcase, heap_grows_without_mincore);
    tcase_add_loop_test(tcase, direct_unmap_returns_after_a_late_filter, 0, countof(denied_calls));
    tcase_add_test(tcase, descriptors_avoid_the_standard_streams);
    tcase_add_loop_test(tcase, caching_continues_after_all_descriptors_are_closed, 0, 4);
    tcase_add_test(tcase, lack_of_descriptors_is_reported_and_ends);
    tcase_add_test(tcase, lack_of_proc_is_reported);
    return run_suite(suite);
}
