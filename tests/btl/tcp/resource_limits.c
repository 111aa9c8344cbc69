/* Limits on locked memory, descriptors and system calls, and very large transfers and jobs. */
#include "tests/btl/tcp/cases.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stdcountof.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

/* Puts a pattern to `right` and gets it back. Returns the statistics of `left`'s cache. */
static struct pincache_stats run_put_and_get(size_t length)
{
    struct registered_buffer local = create_buffer(left, length, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(right, length, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, length, &counter);
    struct pincache_stats stats;

    fill_pattern(local.data, length, 1);
    ASSERT_SUCCESS(pincache_btl_put(add_peer(left, right), &transfer));
    WAIT_UNTIL(counter.count == 1);
    memset(local.data, 0, length);
    ASSERT_SUCCESS(pincache_btl_get(add_peer(left, right), &transfer));
    WAIT_UNTIL(counter.count == 2);
    ck_assert(counter.status == 0 && matches_pattern(local.data, length, 1));
    ASSERT_SUCCESS(pincache_get_stats(pincache_btl_module_cache(left->module), &stats));
    return stats;
}

static void record_pinning(void *is_available, const struct pincache_btl_finding *finding)
{
    if (strcmp(finding->kind, "pinning") == 0)
        *(bool *)is_available = finding->used;
}

static bool is_pinning_available(void)
{
    struct pincache_btl_config config = get_test_config();
    bool is_available = false;

    ASSERT_SUCCESS(pincache_btl_describe(&config, record_pinning, &is_available));
    return is_available;
}

START_TEST(transfers_above_the_locked_memory_limit_succeed_uncached)
{
    bool can_pin = is_pinning_available();

    limit_locked_memory(1 << 20);
    run_put_and_get(2 << 20);

    struct pincache_stats stats = run_put_and_get(3 << 20);

    ck_assert_uint_eq(can_pin ? stats.uncached_limit : stats.uncached, 2);
}
END_TEST

/* Makes the system call `number` fail with EPERM in every thread. */
static void deny_system_call(unsigned number)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    ck_assert_int_eq(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                             &(struct sock_fprog){countof(filter), filter}),
                     0);
}

START_TEST(transfers_succeed_uncached_if_io_uring_is_denied)
{
    deny_system_call(SYS_io_uring_setup);
    ck_assert(!is_pinning_available());
    ck_assert_uint_eq(run_put_and_get(1 << 20).uncached_denied, 1);
}
END_TEST

/* The buffers are pinned, but no request can be submitted. */
START_TEST(transfers_use_socket_calls_if_io_uring_fails)
{
    deny_system_call(SYS_io_uring_enter);
    for (int i = 0; i < 3; i++)
        run_put_and_get(256 << 10);
}
END_TEST

/* To save memory, one small file is mapped repeatedly. Only the end of the buffer is private. */
static struct registered_buffer create_huge_buffer(struct node *node, size_t length)
{
    constexpr size_t FILE_SIZE = 16 << 20;
    char *data = mmap(nullptr, length + FILE_SIZE, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int fd = memfd_create("huge buffer", 0);

    ck_assert(data != MAP_FAILED && ftruncate(fd, FILE_SIZE) == 0);
    for (size_t offset = 0; offset + FILE_SIZE <= length; offset += FILE_SIZE)
        ck_assert(mmap(data + offset, FILE_SIZE, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
    return register_buffer(node, data, length, ALL_ACCESS);
}

/* Index 0 is a put, and index 1 a get. */
START_TEST(transfer_may_exceed_4_gib)
{
    constexpr size_t TAIL_OFFSET = (size_t)4 << 30;
    constexpr size_t TAIL_LENGTH = 100'003;
    constexpr size_t LENGTH = TAIL_OFFSET + TAIL_LENGTH;
    struct registered_buffer local = create_huge_buffer(left, LENGTH);
    struct registered_buffer remote = create_huge_buffer(right, LENGTH);
    char *source = _i ? remote.data : local.data, *destination = _i ? local.data : remote.data;
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, LENGTH, &counter);

    fill_pattern(source, 1 << 20, 1);
    fill_pattern(source + TAIL_OFFSET, TAIL_LENGTH, 2);
    ASSERT_SUCCESS((_i ? pincache_btl_get : pincache_btl_put)(add_peer(left, right), &transfer));
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, 0);
    ck_assert(matches_pattern(destination, 1 << 20, 1));
    ck_assert(matches_pattern(destination + TAIL_OFFSET, TAIL_LENGTH, 2));
}
END_TEST

static size_t get_heap_bytes(void)
{
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

START_TEST(unconnected_peer_uses_under_512_bytes_and_no_descriptor)
{
    constexpr size_t PEER_COUNT = 200'000;
    size_t heap_bytes = get_heap_bytes(), descriptor_count = count_descriptors();
    struct pc_modex modex = decode_modex(right);
    size_t record_size = modex.ports[0].bytes.size;
    uint8_t record[256] = {};

    /* Beside loopback, each host has three IPv4 and two IPv6 addresses. No peer is contacted. */
    strcpy(modex.hostname, "node0001.cluster.example.org");
    memcpy(record, modex.ports[0].bytes.data, record_size);
    for (int i = 0; i < 5; i++) {
        record[record_size] = i < 3 ? 4 : 16;
        record_size += 1 + record[record_size] + sizeof(uint16_t);
    }
    modex.ports[0].bytes = (struct pc_bytes){record, record_size};
    for (modex.name = 100; modex.name < 100 + PEER_COUNT; modex.name++) {
        struct pincache_btl_endpoint *endpoint;
        size_t size;
        void *blob;

        ASSERT_SUCCESS(pc_modex_encode(&modex, &blob, &size));
        ASSERT_SUCCESS(pincache_btl_add_peer(left->btl, modex.name, blob, size, &endpoint));
        free(blob);
    }
    ck_assert_uint_lt((get_heap_bytes() - heap_bytes) / PEER_COUNT, 512);
    ck_assert_uint_eq(count_descriptors(), descriptor_count);
}
END_TEST

/* Lowers RLIMIT_NOFILE so that only one more descriptor can be opened. Returns the old limit. */
static struct rlimit leave_one_descriptor(void)
{
    struct rlimit old_limit;
    int lowest_free_fd = dup(0);

    /* Fill a gap, or closing the descriptor above it would free none below the limit. */
    while (fcntl(lowest_free_fd + 1, F_GETFD) >= 0)
        lowest_free_fd = dup(0);
    getrlimit(RLIMIT_NOFILE, &old_limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free_fd + 1, old_limit.rlim_max});
    close(lowest_free_fd);
    return old_limit;
}

/* The initiator's socket takes the last descriptor, so accept() fails. */
START_TEST(listener_sleeps_until_a_descriptor_is_free)
{
    struct rlimit old_limit = leave_one_descriptor();
    clock_t start_cpu_time = clock();

    send_next_message(left, add_peer(left, right), 8);
    usleep(500'000);
    ck_assert_int_lt(clock() - start_cpu_time, CLOCKS_PER_SEC / 20);
    progress_all_nodes();
    ck_assert_uint_eq(right->received_count, 0);
    setrlimit(RLIMIT_NOFILE, &old_limit);
    WAIT_UNTIL(right->received_count == 1);
}
END_TEST

START_TEST(unauthenticated_socket_is_closed_to_free_a_descriptor)
{
    /* The handshake timeout of this node is too long to close the socket. */
    struct node *node = open_node_with_timeout(3, 2 * TIMEOUT_SECONDS * 1000);
    size_t descriptor_count = count_descriptors();

    send(raw_connect(node), "PCB", 3, 0);
    WAIT_UNTIL(count_descriptors() == descriptor_count + 2);

    struct rlimit old_limit = leave_one_descriptor();

    connect_nodes(left, node);
    setrlimit(RLIMIT_NOFILE, &old_limit);
    close_node(node);
}
END_TEST

START_TEST(open_leaks_nothing_wherever_descriptors_run_out)
{
    struct pincache_btl_config config = get_test_config();
    size_t descriptor_count = count_descriptors();
    unsigned failure_count = 0;
    struct rlimit old_limit;
    struct node *node;

    getrlimit(RLIMIT_NOFILE, &old_limit);
    for (rlim_t limit = descriptor_count - 4;; limit++, failure_count++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, old_limit.rlim_max});

        int ret = try_open_node(3, &config, &node);

        setrlimit(RLIMIT_NOFILE, &old_limit);
        if (ret == 0)
            break;
        ck_assert_msg(ret == -EMFILE, "%s", pincache_last_error());
        ck_assert_uint_eq(count_descriptors(), descriptor_count);
    }
    ck_assert_uint_ge(failure_count, 5);
    connect_nodes(left, node);
    close_node(node);
}
END_TEST

/* The peer process sends a message, forks and exits. Its child lives until the pipe is closed. */
START_TEST(peer_exit_is_detected_although_its_child_survives)
{
    int pipe_fds[2];

    ck_assert_int_eq(pipe(pipe_fds), 0);

    pid_t peer_pid = fork();

    if (peer_pid == 0) {
        struct node *node = open_node(3);
        struct pincache_btl_endpoint *endpoint = add_peer(node, right);

        close(pipe_fds[1]);
        WAIT_UNTIL(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0) == 0,
                   progress_node(node));
        _exit(fork() == 0 && read(pipe_fds[0], &(char){}, 1));
    }
    WAIT_UNTIL(right->received_count == 1);
    expect_error(right, -ECONNRESET, "*has probably died*");
    close(pipe_fds[1]);
    waitpid(peer_pid, nullptr, 0);
}
END_TEST

void add_resource_limit_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "resource limits");

    tcase_add_test(tcase, transfers_above_the_locked_memory_limit_succeed_uncached);
    tcase_add_test(tcase, transfers_succeed_uncached_if_io_uring_is_denied);
    tcase_add_test(tcase, transfers_use_socket_calls_if_io_uring_fails);
    tcase_add_test(tcase, unconnected_peer_uses_under_512_bytes_and_no_descriptor);
    tcase_add_test(tcase, listener_sleeps_until_a_descriptor_is_free);
    tcase_add_test(tcase, unauthenticated_socket_is_closed_to_free_a_descriptor);
    tcase_add_test(tcase, open_leaks_nothing_wherever_descriptors_run_out);
    tcase_add_test(tcase, peer_exit_is_detected_although_its_child_survives);
    tcase_add_loop_test(add_pair_case(suite, "huge transfers"), transfer_may_exceed_4_gib, 0, 2);
}
