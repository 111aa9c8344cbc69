/* Caching shared and file memory does not change what the program's other calls do. */
#include "tests/monitor/file_fixture.h"
#include "tests/support/resource_usage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

static unsigned pin_count, unpin_count;

static int count_pin(void *, void *, size_t, unsigned, void *)
{
    pin_count++;
    return 0;
}

static void count_unpin(void *, void *)
{
    __atomic_fetch_add(&unpin_count, 1, __ATOMIC_RELAXED);
}

/* For memory that io_uring refuses to pin. */
static void open_counting_cache(void)
{
    struct pincache_registrar registrar = {.pin = count_pin, .unpin = count_unpin};

    setenv("PINCACHE_USE_KERNEL_CACHE", "off", 1);
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
}

static struct pincache_region *acquire_buffer(const struct buffer *buffer, unsigned access)
{
    struct pincache_region *region;

    ck_assert_int_eq(pincache_acquire(cache, buffer->address, buffer->length, access, &region), 0);
    return region;
}

START_TEST(memfd_can_be_sealed_after_its_unmap)
{
    struct buffer buffer;

    open_counting_cache();
    create_buffer(MEMFD, 0, &buffer);
    /* The reference keeps the region, so that only the hook can have removed its shadow. */
    struct pincache_region *region = acquire_buffer(&buffer, 0);
    ck_assert_int_eq(munmap(buffer.address, buffer.length / 2), 0);
    ck_assert_int_eq(munmap(buffer.address + buffer.length / 2, buffer.length / 2), 0);
    ck_assert_int_eq(fcntl(buffer.fd, F_ADD_SEALS, F_SEAL_WRITE), 0);
    pincache_release(cache, region);
}
END_TEST

static bool is_locked_for_others(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};

    ck_assert_int_eq(fcntl(fd, F_OFD_GETLK, &lock), 0);
    return lock.l_type != F_UNLCK;
}

/* The close of any ordinary descriptor would release the lock, and an open would break the lease.
 */
START_TEST(locks_and_leases_are_kept)
{
    struct buffer buffer;
    sigset_t signals;

    sigfillset(&signals);
    sigdelset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    for (unsigned flags = 0; flags <= PRIVATE; flags++) {
        open_cache(_i);
        create_buffer(TMPFS, flags, &buffer);
        ck_assert_int_eq(fcntl(buffer.fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}), 0);
        ck_assert_int_eq(fcntl(buffer.fd, F_SETLEASE, F_WRLCK), 0);
        usleep(25'000); /* lets the timestamp method accept the file */
        assert_current(buffer.address, buffer.length);
        if (flags == PRIVATE || _i != WITH_GENERATED_CODE || is_kernel_at_least(6, 11))
            assert_hit(buffer.address, buffer.length);
        close_cache();
        ck_assert(is_locked_for_others(buffer.fd));
        ck_assert_int_eq(fcntl(buffer.fd, F_GETLEASE), F_WRLCK);
        destroy_buffer(&buffer);
    }
    sigpending(&signals);
    ck_assert(sigisemptyset(&signals));
}
END_TEST

START_TEST(sparse_file_gets_only_the_requested_pages)
{
    struct buffer buffer;
    struct stat status;

    open_cache(HOOKS_ONLY);
    create_buffer(MEMFD, 0, &buffer);
    ck_assert_int_eq(madvise(buffer.address, buffer.length, MADV_REMOVE), 0);
    assert_current(buffer.address, buffer.page_size);
    ck_assert_int_eq(fstat(buffer.fd, &status), 0);
    ck_assert_uint_eq((size_t)status.st_blocks * 512, buffer.page_size);
    close_cache();
}
END_TEST

/* The program supplies the contents of the missing pages, so a shadow must not allocate them. */
START_TEST(missing_pages_are_left_to_the_programs_userfaultfd)
{
    int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    struct buffer buffer;
    struct stat status;

    if (fd < 0) {
        puts("skipped: the test of missing pages needs userfaultfd");
        return;
    }
    open_counting_cache();
    create_buffer(MEMFD, 0, &buffer);
    ck_assert_int_eq(madvise(buffer.address, buffer.length, MADV_REMOVE), 0);
    struct uffdio_api api = {.api = UFFD_API, .features = UFFD_FEATURE_SIGBUS};
    struct uffdio_register request = {.range = {(uintptr_t)buffer.address, buffer.length},
                                      .mode = UFFDIO_REGISTER_MODE_MISSING};
    ck_assert(ioctl(fd, UFFDIO_API, &api) == 0 && ioctl(fd, UFFDIO_REGISTER, &request) == 0);
    pincache_release(cache, acquire_buffer(&buffer, 0));
    ck_assert_int_eq(fstat(buffer.fd, &status), 0);
    ck_assert_int_eq(status.st_blocks, 0);
}
END_TEST

static void cache_each_storage(enum environment environment)
{
    struct buffer buffers[TMPFS + 1];

    open_cache(environment);
    for (enum storage storage = ANONYMOUS; storage <= TMPFS; storage++) {
        create_buffer(storage, 0, &buffers[storage]);
        assert_current(buffers[storage].address, buffers[storage].length);
    }
    close_cache();
    for (enum storage storage = ANONYMOUS; storage <= TMPFS; storage++)
        destroy_buffer(&buffers[storage]);
}

START_TEST(close_leaves_no_descriptor_or_mapping)
{
    cache_each_storage(HOOKS_ONLY);
    size_t descriptor_count = count_descriptors(), mapping_count = count_mappings();
    for (int round = 0; round < 3; round++)
        cache_each_storage(HOOKS_ONLY);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
    ck_assert_uint_le(count_mappings(), mapping_count);
}
END_TEST

/* The numbers of pincache's descriptors are reused by inotify instances of the program. */
START_TEST(program_may_reuse_all_descriptors)
{
    struct buffer buffers[4];
    int first_fd = 0, fds[16];

    for (size_t i = 0; i < 4; i++) {
        create_buffer(i % 2 ? MEMFD : TMPFS, UNLINKED, &buffers[i]);
        forget_file(&buffers[i]);
        first_fd = buffers[i].fd + 1;
    }
    open_counting_cache();
    for (size_t i = 0; i < 2; i++)
        pincache_release(cache, acquire_buffer(&buffers[i], 0));
    for (int i = 0; i < 16; i++) {
        close(first_fd + i);
        fds[i] = inotify_init1(IN_NONBLOCK);
    }
    for (size_t i = 0; i < 4; i++) {
        pincache_release(cache, acquire_buffer(&buffers[i], 0));
        unsigned old_count = pin_count;
        pincache_release(cache, acquire_buffer(&buffers[i], 0));
        ck_assert_uint_eq(pin_count, old_count);
        ck_assert_int_eq(fallocate(buffers[i].fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                                   (off_t)buffers[i].page_size),
                         0);
        pincache_release(cache, acquire_buffer(&buffers[i], 0));
        ck_assert_uint_eq(pin_count, old_count + 1);
    }
    ck_assert_int_eq(pincache_close(cache), 0);
    for (int i = 0; i < 16; i++) {
        ck_assert_int_eq(read(fds[i], (char[256]){}, 256), -1);
        ck_assert_int_eq(errno, EAGAIN);
    }
}
END_TEST

static bool has_inotify_instance(void)
{
    DIR *directory = opendir("/proc/self/fd");
    bool is_found = false;

    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char path[300], name[32] = "";

        snprintf(path, sizeof(path), "/proc/self/fd/%s", entry->d_name);
        is_found |=
            readlink(path, name, sizeof(name) - 1) > 0 && strcmp(name, "anon_inode:inotify") == 0;
    }
    if (directory)
        closedir(directory);
    return is_found;
}

/* Reports 'i' if it has an inotify instance, and 'n' if not. It lives until `exit_fd` is closed. */
[[noreturn]] static void run_rank(const struct buffer *buffer, int report_fd, int exit_fd)
{
    struct pincache_region *region;
    char report;

    pin_count = 0;
    for (int i = 0; i < 2; i++)
        if (pincache_acquire(cache, buffer->address, buffer->length, 0, &region) == 0)
            pincache_release(cache, region);
    report = (char)(pin_count != 1 ? 'e' : has_inotify_instance() ? 'i' : 'n');
    _exit(write(report_fd, &report, 1) != 1 || read(exit_fd, &report, 1) != 0);
}

/* A bind mount gives the ranks a limit of their own, which no other test's process competes for. */
START_TEST(ranks_use_a_quarter_of_the_inotify_instances)
{
    static const char limit_path[] = "/proc/sys/fs/inotify/max_user_instances";
    int rank_count = getenv("SOFTROCE_GUEST") ? 8 : 256, instance_count = 0, reports[2], exits[2];
    struct buffer buffer, limit_file;
    pid_t ranks[256];

    if (unshare(CLONE_NEWNS) < 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0) {
        puts("skipped: the inotify quota's test needs a mount namespace");
        return;
    }
    create_buffer(TMPFS, 0, &limit_file);
    ck_assert_int_gt(dprintf(limit_file.fd, "%d\n", rank_count / 2), 0);
    ck_assert_int_eq(mount(limit_file.path, limit_path, nullptr, MS_BIND, nullptr), 0);
    create_buffer(TMPFS, 0, &buffer);
    open_counting_cache();
    ck_assert_int_eq(pincache_monitor_probe(PINCACHE_MONITOR_HOOKS), 0);
    ck_assert(pipe(reports) == 0 && pipe(exits) == 0);
    for (int i = 0; i < rank_count; i++) {
        char report = 0;

        ranks[i] = fork();
        if (ranks[i] == 0) {
            close(exits[1]);
            run_rank(&buffer, reports[1], exits[0]);
        }
        ck_assert_int_eq(read(reports[0], &report, 1), 1);
        ck_assert_msg(report != 'e', "rank %d has not cached the file", i);
        instance_count += report == 'i';
    }
    close(exits[1]);
    for (int i = 0; i < rank_count; i++)
        wait_for_success(ranks[i]);
    destroy_buffer(&buffer);
    destroy_buffer(&limit_file);
    ck_assert_int_eq(instance_count, rank_count / 2 / 4);
}
END_TEST

/* io_uring pins no shared mapping of a disk's file, so this counts pins instead. */
START_TEST(shared_disk_file_is_cached_for_reading)
{
    struct buffer buffer;

    open_counting_cache();
    if (!create_buffer(DISK, READ_ONLY | UNLINKED, &buffer))
        return;
    forget_file(&buffer);
    for (unsigned change_count = 0; change_count < 3; change_count++) {
        for (int i = 0; i < 2; i++)
            pincache_release(cache, acquire_buffer(&buffer, PINCACHE_REMOTE_READ));
        ck_assert_uint_eq(pin_count, change_count + 1);
        ck_assert_int_eq(change_count
                             ? ftruncate(buffer.fd, 0) ?: ftruncate(buffer.fd, (off_t)buffer.length)
                             : fallocate(buffer.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                                         (off_t)buffer.page_size),
                         0);
    }
}
END_TEST

START_TEST(uncached_memory_acquired_twice_is_pinned_once)
{
    struct buffer buffer;

    open_counting_cache();
    if (!create_buffer(_i ? NETWORK : DISK, 0, &buffer))
        return;
    struct pincache_region *first = acquire_buffer(&buffer, PINCACHE_REMOTE_WRITE),
                           *second = acquire_buffer(&buffer, PINCACHE_REMOTE_WRITE);
    ck_assert_uint_eq(pin_count, 1);
    ck_assert_uint_eq(get_stats().uncached_shared, 1);

    ck_assert(ftruncate(buffer.fd, 0) == 0 && ftruncate(buffer.fd, (off_t)buffer.length) == 0);
    struct pincache_region *third = acquire_buffer(&buffer, PINCACHE_REMOTE_WRITE);
    ck_assert_ptr_ne(third, first);
    pincache_release(cache, first);
    pincache_release(cache, second);
    pincache_release(cache, third);
    ck_assert_uint_eq(get_stats().regions, 0);
    destroy_buffer(&buffer);
}
END_TEST

START_TEST(private_network_file_is_not_cached)
{
    struct buffer buffer;

    open_counting_cache();
    if (!create_buffer(NETWORK, PRIVATE, &buffer))
        return;
    for (int i = 0; i < 2; i++)
        pincache_release(cache, acquire_buffer(&buffer, 0));
    ck_assert_uint_eq(get_stats().uncached_file, 2);
    destroy_buffer(&buffer);
}
END_TEST

/* A shadow costs more than a pin, so buffers that are used once must soon go without one. */
START_TEST(single_use_buffers_stop_being_cached)
{
    struct buffer buffer;

    open_counting_cache();
    for (int i = 0; i < 128; i++) {
        create_buffer(SYSTEM_V, 0, &buffer);
        pincache_release(cache, acquire_buffer(&buffer, 0));
        destroy_buffer(&buffer);
        ck_assert_int_eq(pincache_flush(cache), 0);
    }
    ck_assert_uint_ge(get_stats().uncached_shared, 60);
    create_buffer(SYSTEM_V, 0, &buffer);
    for (int i = 0; i < 3; i++)
        pincache_release(cache, acquire_buffer(&buffer, 0));
    ck_assert_uint_ge(get_stats().hits, 1);
}
END_TEST

void add_effect_cases(Suite *suite)
{
    add_loop_case(suite, memfd_can_be_sealed_after_its_unmap, 1);
    add_loop_case(suite, locks_and_leases_are_kept, ENVIRONMENT_COUNT);
    add_loop_case(suite, sparse_file_gets_only_the_requested_pages, 1);
    add_loop_case(suite, missing_pages_are_left_to_the_programs_userfaultfd, 1);
    add_loop_case(suite, close_leaves_no_descriptor_or_mapping, 1);
    add_loop_case(suite, program_may_reuse_all_descriptors, 1);
    add_loop_case(suite, ranks_use_a_quarter_of_the_inotify_instances, 1);
    add_loop_case(suite, shared_disk_file_is_cached_for_reading, 1);
    tcase_set_tags(add_loop_case(suite, uncached_memory_acquired_twice_is_pinned_once, 2), "quick");
    tcase_set_tags(add_loop_case(suite, private_network_file_is_not_cached, 1), "quick");
    add_loop_case(suite, single_use_buffers_stop_being_cached, 1);
}
