/* Shared and file memory is cached, and is never stale after any process has removed its pages. */
#include "tests/monitor/file_fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/shm.h>

static const struct kind {
    const char *name;
    enum storage storage;
    unsigned flags;
} kinds[] = {
    {"anonymous", ANONYMOUS, 0},
    {"System V", SYSTEM_V, 0},
    {"memfd", MEMFD, 0},
    {"closed memfd", MEMFD, CLOSED},
    {"sealed memfd", MEMFD, SEALED},
    {"private memfd", MEMFD, PRIVATE},
    {"tmpfs", TMPFS, 0},
    {"closed tmpfs", TMPFS, CLOSED},
    {"unlinked tmpfs", TMPFS, UNLINKED},
    {"closed and unlinked tmpfs", TMPFS, CLOSED | UNLINKED},
    {"private tmpfs", TMPFS, PRIVATE},
    {"private disk", DISK, PRIVATE | CLOSED},
    {"private unlinked disk", DISK, PRIVATE | UNLINKED},
    {"hugetlb memfd", MEMFD, HUGE_PAGES},
    {"hugetlbfs", HUGETLBFS, HUGE_PAGES},
};

enum change : uint8_t { PUNCH, TRUNCATE, REMOVE, CHANGE_COUNT };

/* A raw fork runs no fork handler, so the region stays cached. */
enum actor : uint8_t { THIS_PROCESS, EARLIER_CHILD, LATER_CHILD, LATER_RAW_CHILD, ACTOR_COUNT };

/* Returns false for the combinations that the manual lists as not cached. */
static bool expects_hits(const struct kind *kind, enum environment environment)
{
    bool needs_userfaultfd = environment == WITH_IO_URING || environment == WITH_GENERATED_CODE;

    if (kind->storage == DISK && needs_userfaultfd)
        return is_kernel_at_least(6, 7);
    if (kind->storage == ANONYMOUS && (kind->flags & HUGE_PAGES) && needs_userfaultfd)
        return false;
    if (!(kind->flags & PRIVATE) && environment == WITH_GENERATED_CODE)
        return is_kernel_at_least(6, 11);
    return true;
}

/* Returns whether the call had the result that it has without pincache. */
static bool change_buffer(const struct buffer *buffer, enum change change)
{
    off_t page_size = (off_t)buffer->page_size;
    int ret;

    if (change == PUNCH)
        ret =
            fallocate(buffer->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, page_size, page_size);
    else if (change == TRUNCATE)
        ret = ftruncate(buffer->fd, page_size) ?: ftruncate(buffer->fd, (off_t)buffer->length);
    else
        ret = madvise(buffer->address + page_size, buffer->page_size, MADV_REMOVE);
    return buffer->flags & SEALED ? ret < 0 && errno == EPERM : ret == 0;
}

/* Starts a child that makes the change for each byte that it reads, and then writes one. */
static pid_t start_changer(const struct buffer *buffer, enum change change, bool is_raw_fork,
                           int *request_fd, int *reply_fd)
{
    int requests[2], replies[2];
    char byte;

    ck_assert(pipe(requests) == 0 && pipe(replies) == 0);
    pid_t child = is_raw_fork ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork();
    if (child == 0) {
        close(requests[1]);
        while (read(requests[0], &byte, 1) == 1)
            if (!change_buffer(buffer, change) || write(replies[1], &byte, 1) != 1)
                _exit(EXIT_FAILURE);
        _exit(EXIT_SUCCESS);
    }
    close(requests[0]);
    close(replies[1]);
    *request_fd = requests[1];
    *reply_fd = replies[0];
    return child;
}

static void request_change(int request_fd, int reply_fd)
{
    char byte = 0;

    if (write(request_fd, &byte, 1) != 1 || read(reply_fd, &byte, 1) != 1)
        ck_abort_msg("the child's change has failed");
}

static void stop_changer(pid_t child, int request_fd, int reply_fd)
{
    close(request_fd);
    close(reply_fd);
    wait_for_success(child);
}

/* Without inotify, a private mapping is cached once its file's ctime is older than a timer tick. */
static void assert_cached(const struct buffer *buffer, enum environment environment)
{
    if (environment == WITHOUT_INOTIFY && (buffer->flags & PRIVATE))
        usleep(25'000);
    assert_current(buffer->address, buffer->length);
    assert_hit(buffer->address, buffer->length);
}

static bool is_possible(const struct kind *kind, enum change change, enum actor actor)
{
    /* The fixture cannot pin such a file there, and a later fork would separate its pages. */
    if (kind->storage == DISK && actor >= LATER_CHILD && !is_kernel_at_least(6, 5))
        return false;
    if (change == REMOVE)
        return !(kind->flags & PRIVATE);
    return kind->storage >= MEMFD && (!(kind->flags & CLOSED) || actor == EARLIER_CHILD);
}

static void test_change(const struct kind *kind, enum environment environment, enum change change,
                        enum actor actor)
{
    struct buffer buffer;
    int request_fd = -1, reply_fd = -1;
    pid_t child = 0;

    if (!is_possible(kind, change, actor) || !create_buffer(kind->storage, kind->flags, &buffer))
        return;
    if (actor == EARLIER_CHILD)
        child = start_changer(&buffer, change, true, &request_fd, &reply_fd);
    forget_file(&buffer);
    assert_current(buffer.address, buffer.length);
    if (expects_hits(kind, environment))
        assert_cached(&buffer, environment);

    if (actor >= LATER_CHILD)
        child = start_changer(&buffer, change, actor == LATER_RAW_CHILD, &request_fd, &reply_fd);
    if (actor == LATER_CHILD)
        assert_current(buffer.address, buffer.length);
    if (child)
        request_change(request_fd, reply_fd);
    else
        ck_assert(change_buffer(&buffer, change));
    assert_current(buffer.address, buffer.length);
    /* Anonymous huge pages have no method while a child shares them. */
    if (expects_hits(kind, environment) &&
        !(child && kind->storage == ANONYMOUS && (kind->flags & HUGE_PAGES)))
        assert_cached(&buffer, environment);
    if (child)
        stop_changer(child, request_fd, reply_fd);
    destroy_buffer(&buffer);
}

/* Emulated forks are slow, so the guest leaves out the actor that differs only by fork handlers. */
static void test_changes(const struct kind *kind, enum environment environment)
{
    for (enum change change = 0; change < CHANGE_COUNT; change++)
        for (enum actor actor = 0; actor < ACTOR_COUNT; actor++)
            if (actor != LATER_CHILD || kind->storage == ANONYMOUS || !getenv("SOFTROCE_GUEST"))
                test_change(kind, environment, change, actor);
}

/* The first buffer of each iteration is older than the hooks. */
START_TEST(changes_never_leave_a_stale_region)
{
    open_cache(_i);
    for (size_t i = 0; i < countof(kinds); i++) {
        const struct kind *kind = &kinds[(i + 2 * (size_t)_i) % countof(kinds)];

        if (getenv("TEST_QUICK") && (kind - kinds) % ENVIRONMENT_COUNT != _i)
            continue;
        printf("environment %d: %s\n", _i, kind->name);
        fflush(stdout);
        test_changes(kind, _i);
    }
    close_cache();
}
END_TEST

START_TEST(unforked_anonymous_memory_is_never_stale)
{
    if (!enter_unforked_process(_i))
        return;
    open_cache(_i);
    test_changes(&kinds[0], _i);
    for (enum actor actor = 0; _i < WITH_GENERATED_CODE && actor < ACTOR_COUNT; actor++)
        if (actor != EARLIER_CHILD)
            test_change(&(struct kind){"", ANONYMOUS, HUGE_PAGES}, _i, REMOVE, actor);
    close_cache();
}
END_TEST

/* The hit directly follows the child's call, so it races with the thread that reads inotify. */
START_TEST(hit_right_after_a_change_is_not_stale)
{
    static const enum storage storages[] = {TMPFS, MEMFD};
    unsigned round_count = getenv("SOFTROCE_GUEST") ? 100 : 500;
    struct buffer buffer;
    int request_fd, reply_fd;

    open_cache(HOOKS_ONLY);
    for (size_t i = 0; i < countof(storages); i++) {
        create_buffer(storages[i], 0, &buffer);
        pid_t child = start_changer(&buffer, _i, true, &request_fd, &reply_fd);
        for (unsigned round = 0; round < round_count; round++) {
            assert_current(buffer.address, buffer.length);
            request_change(request_fd, reply_fd);
        }
        stop_changer(child, request_fd, reply_fd);
        destroy_buffer(&buffer);
    }
    close_cache();
}
END_TEST

START_TEST(non_evictable_region_is_not_stale)
{
    struct pincache_region *region;
    struct buffer buffer;
    int request_fd, reply_fd;

    open_cache(_i);
    for (enum storage storage = ANONYMOUS; storage <= TMPFS; storage++) {
        if (!expects_hits(&(struct kind){.storage = storage}, _i))
            continue;
        create_buffer(storage, 0, &buffer);
        assert_current(buffer.address, buffer.length);
        ck_assert_int_eq(pincache_acquire_kept(cache, buffer.address, buffer.length,
                                               PINCACHE_LOCAL_WRITE, &region),
                         0);
        pincache_release(cache, region);
        pid_t child = start_changer(&buffer, REMOVE, false, &request_fd, &reply_fd);
        /* Neither a fork nor a write() replaces a page. */
        ck_assert(buffer.fd < 0 || pwrite(buffer.fd, "x", 1, 0) == 1);
        assert_hit(buffer.address, buffer.length);
        request_change(request_fd, reply_fd);
        assert_current(buffer.address, buffer.length);
        stop_changer(child, request_fd, reply_fd);
        destroy_buffer(&buffer);
    }
    close_cache();
}
END_TEST

/* From now on, the kernel kills the process at this thread's first system call other than _exit. */
static void forbid_system_calls(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
    struct sock_fprog filter = {countof(instructions), instructions};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) < 0)
        ck_abort_msg("cannot install a system-call filter");
}

START_TEST(hit_makes_no_system_call)
{
    static const struct kind fast_kinds[] = {{"", ANONYMOUS, 0},
                                             {"", MEMFD, SEALED},
                                             {"", TMPFS, UNLINKED},
                                             {"", TMPFS, UNLINKED | PRIVATE}};
    struct buffer buffers[countof(fast_kinds)];
    struct pincache_region *region;

    if (!enter_unforked_process(_i))
        return;
    for (size_t i = 0; i < countof(buffers); i++) {
        create_buffer(fast_kinds[i].storage, fast_kinds[i].flags, &buffers[i]);
        forget_file(&buffers[i]);
    }
    open_cache(_i);
    for (size_t i = 0; i < countof(buffers); i++)
        assert_cached(&buffers[i], _i);
    forbid_system_calls();
    /* With io_uring, hits on anonymous memory are validated, as the next test shows. */
    for (size_t i = _i == WITH_IO_URING ? 1 : 0; i < countof(buffers); i++) {
        if (pincache_acquire(cache, buffers[i].address, buffers[i].length, 0, &region) < 0)
            _exit(EXIT_FAILURE);
        pincache_release(cache, region);
    }
    _exit(EXIT_SUCCESS);
}
END_TEST

/* An io_uring can run MADV_REMOVE in a child or on a second mapping, where no event reports it. */
START_TEST(anonymous_memory_is_validated_with_io_uring)
{
    struct buffer buffer;

    if (!enter_unforked_process(_i))
        return;
    open_cache(WITH_IO_URING);
    create_buffer(ANONYMOUS, 0, &buffer);
    assert_cached(&buffer, WITH_IO_URING);
    uint64_t checked_count = get_stats().checked_hits;
    assert_hit(buffer.address, buffer.length);
    ck_assert_uint_eq(get_stats().checked_hits, checked_count + 1);
    close_cache();
}
END_TEST

/* The test's process is a fork of the runner, which cannot have memory that is mapped now. */
START_TEST(anonymous_memory_mapped_after_a_fork_needs_no_check)
{
    struct buffer buffer;

    open_cache(HOOKS_ONLY);
    ck_assert_int_eq(pincache_monitor_probe(PINCACHE_MONITOR_HOOKS), 0);
    create_buffer(ANONYMOUS, 0, &buffer);
    assert_cached(&buffer, HOOKS_ONLY);
    ck_assert_uint_eq(get_stats().checked_hits, 0);
    close_cache();
}
END_TEST

START_TEST(removal_through_an_alias_is_not_stale)
{
    struct buffer buffer;

    if (!enter_unforked_process(_i))
        return;
    open_cache(HOOKS_ONLY);
    create_buffer(ANONYMOUS, 0, &buffer);
    char *alias = mremap(buffer.address, 0, buffer.length, MREMAP_MAYMOVE);
    assert_cached(&buffer, HOOKS_ONLY);
    ck_assert_int_eq(madvise(alias, buffer.page_size, MADV_REMOVE), 0);
    assert_current(buffer.address, buffer.length);
    close_cache();
}
END_TEST

/* mprotect splits the segment, and shmdt then detaches all of its parts. */
START_TEST(detach_of_a_split_segment_releases_it)
{
    struct buffer buffer;

    open_cache(HOOKS_ONLY);
    create_buffer(SYSTEM_V, 0, &buffer);
    char *last_page = buffer.address + buffer.length - buffer.page_size;
    assert_current(last_page, buffer.page_size);
    ck_assert_int_eq(mprotect(buffer.address, buffer.page_size, PROT_READ), 0);
    ck_assert_int_eq(shmdt(buffer.address), 0);
    ck_assert_uint_eq(get_stats().invalidations, 1);
    close_cache();
}
END_TEST

START_TEST(range_over_two_files_is_not_cached)
{
    struct buffer first, second;

    open_cache(_i);
    create_buffer(MEMFD, 0, &first);
    create_buffer(MEMFD, 0, &second);
    assert_cached(&first, _i);
    ck_assert_ptr_ne(mmap(first.address + first.length / 2, first.length / 2,
                          PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, second.fd, 0),
                     MAP_FAILED);
    assert_current(first.address, first.length);
    ck_assert(change_buffer(&second, PUNCH));
    assert_current(first.address, first.length);
    ck_assert_uint_eq(get_stats().uncached_shared, 2);
    first.length /= 2;
    assert_cached(&first, _i);
    close_cache();
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("file memory");

    if (!oracle_is_available() || !is_kernel_at_least(6, 1))
        return skip_suite("needs io_uring and Linux 6.1");
    tcase_set_tags(add_loop_case(suite, changes_never_leave_a_stale_region, ENVIRONMENT_COUNT),
                   "quick");
    add_loop_case(suite, unforked_anonymous_memory_is_never_stale, WITH_GENERATED_CODE);
    add_loop_case(suite, hit_right_after_a_change_is_not_stale, CHANGE_COUNT);
    add_loop_case(suite, non_evictable_region_is_not_stale, ENVIRONMENT_COUNT);
    add_loop_case(suite, hit_makes_no_system_call, WITH_GENERATED_CODE);
    add_loop_case(suite, anonymous_memory_is_validated_with_io_uring, 1);
    add_loop_case(suite, anonymous_memory_mapped_after_a_fork_needs_no_check, 1);
    add_loop_case(suite, removal_through_an_alias_is_not_stale, 1);
    add_loop_case(suite, detach_of_a_split_segment_releases_it, 1);
    add_loop_case(suite, range_over_two_files_is_not_cached, 1);
    add_effect_cases(suite);
    return run_suite(suite);
}
