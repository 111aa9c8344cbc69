/*
 * The tcp transport between two hosts. Each host is a network namespace that the test creates, and
 * a veth pair named eth0 connects them. A node belongs to the host on which it is opened.
 */
#include "tests/support/node.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdcountof.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

static constexpr int HOST_COUNT = 2;
static int namespace_fds[HOST_COUNT];

static void enter_host(int host)
{
    ck_assert_int_eq(setns(namespace_fds[host], CLONE_NEWNET), 0);
}

/* Runs ip(8) commands, one on each line, and leaves the calling thread on `host`. */
[[gnu::format(printf, 2, 3)]] static void run_ip(int host, const char *format, ...)
{
    enter_host(host);

    FILE *input = popen("PATH=$PATH:/usr/sbin:/sbin ip -batch -", "w");
    va_list arguments;

    ck_assert_ptr_nonnull(input);
    va_start(arguments, format);
    vfprintf(input, format, arguments);
    va_end(arguments);
    ck_assert_msg(pclose(input) == 0, "ip failed on host %d: %s", host, format);
}

static void create_hosts(void)
{
    for (int i = 0; i < HOST_COUNT; i++) {
        ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
        namespace_fds[i] = open("/proc/thread-self/ns/net", O_RDONLY);
        run_ip(i, "link set lo up\n");
    }
}

static void create_veth_pair(void)
{
    run_ip(0, "link add eth0 up type veth peer name eth0 netns /proc/self/fd/%d\n",
           namespace_fds[1]);
    run_ip(1, "link set eth0 up\n");
}

static void connect_hosts(void)
{
    create_veth_pair();
    for (int i = 0; i < HOST_COUNT; i++)
        run_ip(i, "address add 192.0.2.%d/24 dev eth0\n", i + 1);
}

/* The interface is up, but no other host is attached to it. */
static void add_unroutable_interface(int host, const char *name, const char *address)
{
    run_ip(host,
           "link add %s up type veth peer name %s-end\nlink set %s-end up\naddress add %s dev %s\n",
           name, name, name, address, name);
}

/* Makes the packets from `host` disappear without an error, by giving them a wrong MAC address. */
static void drop_packets_from(int host)
{
    run_ip(host, "neighbour replace 192.0.2.%d lladdr 02:00:00:00:00:01 dev eth0\n", 2 - host);
}

static void partition_hosts(void)
{
    for (int i = 0; i < HOST_COUNT; i++)
        drop_packets_from(i);
}

static struct pincache_btl_config make_config(const char *include, const char *exclude)
{
    struct pincache_btl_config config = get_test_config();

    snprintf(config.tcp_include, sizeof(config.tcp_include), "%s", include);
    snprintf(config.tcp_exclude, sizeof(config.tcp_exclude), "%s", exclude);
    return config;
}

/* A `timeout_ms` of 0 keeps the default. */
static struct node *open_node_on_host(int host, const char *include, size_t timeout_ms)
{
    struct pincache_btl_config config = make_config(include, "");

    if (timeout_ms)
        config.timeout = timeout_ms;
    enter_host(host);
    return open_node_with_config(host + 1, &config);
}

/* A step for WAIT_UNTIL that does not occupy a processor during a timeout. */
static void sleep_and_progress(void)
{
    usleep(10'000);
    progress_all_nodes();
}

static void assert_hosts_communicate(void)
{
    constexpr size_t MESSAGE_COUNT = 20;
    struct node *a = open_node_on_host(0, "", 0), *b = open_node_on_host(1, "", 0);

    for (size_t i = 0; i < MESSAGE_COUNT; i++) {
        send_next_message(a, add_peer(a, b), 100'000);
        send_next_message(b, add_peer(b, a), 100'000);
    }
    WAIT_UNTIL(a->error_count || b->error_count ||
               (a->received_count == MESSAGE_COUNT && b->received_count == MESSAGE_COUNT));
    close_node(a);
    close_node(b);
}

START_TEST(second_address_is_tried_while_the_first_does_not_respond)
{
    for (int i = 0; i < HOST_COUNT; i++) {
        add_unroutable_interface(i, "eth1", i == 0 ? "198.51.100.1/24" : "198.51.100.2/24");
        /* With a static neighbour entry, connect() gets no error from ARP either. */
        run_ip(i, "neighbour add 198.51.100.%d lladdr 02:00:00:00:00:01 dev eth1\n", 2 - i);
    }
    connect_hosts();
    assert_hosts_communicate();
}
END_TEST

START_TEST(bridge_with_the_same_address_on_every_host_is_ignored)
{
    for (int i = 0; i < HOST_COUNT; i++)
        add_unroutable_interface(i, "docker0", "203.0.113.1/24");
    connect_hosts();
    assert_hosts_communicate();
}
END_TEST

START_TEST(hosts_with_only_ipv6_communicate)
{
    create_veth_pair();
    for (int i = 0; i < HOST_COUNT; i++)
        run_ip(i, "address flush dev lo\naddress add 2001:db8::%d/64 dev eth0 nodad\n", i + 1);
    assert_hosts_communicate();
}
END_TEST

START_TEST(hosts_on_different_subnets_use_their_routes)
{
    create_veth_pair();
    run_ip(0, "address add 192.0.2.1/24 dev eth0\nroute add 198.51.100.0/24 dev eth0\n");
    run_ip(1, "address add 198.51.100.2/24 dev eth0\nroute add 192.0.2.0/24 dev eth0\n");
    assert_hosts_communicate();
}
END_TEST

START_TEST(loopback_address_of_another_host_is_unreachable)
{
    connect_hosts();

    struct node *a = open_node_on_host(0, "", 0), *b = open_node_on_host(1, "lo", 0);
    struct pincache_btl_endpoint *endpoint;
    size_t size;
    const void *modex = pincache_btl_modex(b->btl, &size);

    ck_assert_int_eq(pincache_btl_add_peer(a->btl, b->name, modex, size, &endpoint), -EHOSTUNREACH);
    close_node(a);
    close_node(b);
}
END_TEST

/* Returns the current host's listening addresses in sorted order, each followed by a space. */
static const char *get_listening_addresses(void)
{
    static char addresses[256];
    FILE *output = popen("ss -Hltn | awk '{sub(/:[0-9]+$/, \"\", $4); printf \"%s\\n\", $4}' | "
                         "LC_ALL=C sort | tr '\\n' ' '",
                         "r");

    ck_assert_ptr_nonnull(output);
    addresses[fread(addresses, 1, sizeof(addresses) - 1, output)] = '\0';
    pclose(output);
    return addresses;
}

static void count_selected_address(void *count, const struct pincache_btl_finding *finding)
{
    *(size_t *)count += strcmp(finding->kind, "interface") == 0 && finding->used;
}

static size_t count_selected_addresses(const struct pincache_btl_config *config)
{
    size_t count = 0;

    ASSERT_SUCCESS(pincache_btl_describe(config, count_selected_address, &count));
    return count;
}

START_TEST(only_the_selected_addresses_have_listeners)
{
    static const struct {
        const char *include, *exclude;
        size_t expected_count;
        const char *expected_addresses;
    } cases[] = {
        {"", "", 5, "127.0.0.1 192.0.2.1 198.51.100.1 [2001:db8::1] [::1] "},
        {"eth0", "", 2, "192.0.2.1 [2001:db8::1] "},
        {" ETH0 , ib* ", "::/0", 2, "192.0.2.1 198.51.100.1 "},
        {"192.0.2.77/25 2001:db8::/32", "", 2, "192.0.2.1 [2001:db8::1] "},
        {"198.51.100.1", "", 1, "198.51.100.1 "},
        {"", "lo,192.0.2.0/24,2001:db8::1", 1, "198.51.100.1 "},
    };

    connect_hosts();
    run_ip(0, "address add 2001:db8::1/64 dev eth0\n");
    add_unroutable_interface(0, "ib0", "198.51.100.1/24");
    add_unroutable_interface(0, "ib1", "203.0.113.1/24");
    run_ip(0, "link set ib1 down\n");
    for (size_t i = 0; i < countof(cases); i++) {
        struct pincache_btl_config config = make_config(cases[i].include, cases[i].exclude);
        struct node *node = open_node_with_config(1, &config);

        ck_assert_str_eq(get_listening_addresses(), cases[i].expected_addresses);
        close_node(node);
        ck_assert_uint_eq(count_selected_addresses(&config), cases[i].expected_count);
    }
}
END_TEST

START_TEST(at_most_32_addresses_are_selected)
{
    struct pincache_btl_config config = make_config("", "");

    for (int i = 1; i <= 40; i++)
        run_ip(0, "address add 192.0.2.%d/24 dev lo\n", i);
    ck_assert_uint_eq(count_selected_addresses(&config), 32);
}
END_TEST

/* The bridges precede eth0 in the kernel's list, and are more than the 32 addresses. */
START_TEST(interface_is_found_among_dozens_of_bridges)
{
    for (int host = 0; host < HOST_COUNT; host++) {
        char commands[8192] = "";

        for (int i = 0; i < 40; i++)
            sprintf(commands + strlen(commands),
                    "link add br%d up type bridge\naddress add 10.%d.%d.1/24 dev br%d\n", i, host,
                    i, i);
        run_ip(host, "%s", commands);
    }
    connect_hosts();
    assert_hosts_communicate();
}
END_TEST

/* The second round finds the ports in TIME_WAIT. */
START_TEST(listeners_use_the_port_range)
{
    struct pincache_btl_config config = make_config("127.0.0.1", "");
    struct node *node;

    config.tcp_port_min = 52000;
    config.tcp_port_range = 2;
    for (int round = 0; round < 2; round++) {
        struct node *a = open_node_with_config(1, &config), *b = open_node_with_config(2, &config);

        exchange_messages(b, a);
        ck_assert_int_eq(system("test $(ss -Hltn | grep -c ':5200[01] ') = 2"), 0);
        ck_assert_int_eq(try_open_node(3, &config, &node), -EADDRINUSE);
        ck_assert_ptr_nonnull(strstr(pincache_last_error(), "no port from 52000 to 52001"));
        close_node(a);
        close_node(b);
    }
}
END_TEST

static const struct {
    const char *include;
    int expected_error;
} invalid_selections[] = {{"10.0.0.0/33", -EINVAL},
                          {"10.0.0/8", -EINVAL},
                          {"10.0.0", -EINVAL},
                          {"::1/", -EINVAL},
                          {"eth9", -ENODEV}};

START_TEST(invalid_interface_selection_is_named_in_the_error)
{
    struct pincache_btl_config config = make_config(invalid_selections[_i].include, "");
    struct node *node;

    ck_assert_int_eq(try_open_node(1, &config, &node), invalid_selections[_i].expected_error);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "PINCACHE_TCP_INCLUDE"));
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), invalid_selections[_i].include));
}
END_TEST

/* `a` has unacknowledged data, and `b` is idle. */
START_TEST(partition_fails_both_sides_after_the_timeout)
{
    connect_hosts();

    struct node *a = open_node_on_host(0, "", 2000), *b = open_node_on_host(1, "", 2000);
    double start_time = get_time_seconds();
    struct pincache_btl_endpoint *endpoint = connect_nodes(a, b);

    partition_hosts();
    send_next_message(a, endpoint, 8);
    WAIT_UNTIL(a->error_count || b->error_count, sleep_and_progress());
    ck_assert_double_ge(get_time_seconds() - start_time, 1.9);
    WAIT_UNTIL(a->error_count && b->error_count, sleep_and_progress());
    expect_error(a, -ETIMEDOUT, "*PINCACHE_TIMEOUT*");
    expect_error(b, -ETIMEDOUT, "*PINCACHE_TIMEOUT*");
    close_node(a);
    close_node(b);
}
END_TEST

START_TEST(connect_timeout_names_the_address)
{
    connect_hosts();
    partition_hosts();

    struct node *a = open_node_on_host(0, "", 500), *b = open_node_on_host(1, "", 0);

    send_next_message(a, add_peer(a, b), 8);
    WAIT_UNTIL(a->error_count, sleep_and_progress());
    expect_error(a, -ETIMEDOUT, "*connecting to 192.0.2.2:* (no response)*");
    close_node(a);
    close_node(b);
}
END_TEST

/* While ARP is unanswered, each connect() fails with EHOSTUNREACH, here within 0.1 s. */
START_TEST(connect_succeeds_after_a_short_outage)
{
    connect_hosts();
    run_ip(0, "ntable change name arp_cache dev eth0 retrans 20\n");
    run_ip(1, "link set eth0 arp off\n");

    struct node *a = open_node_on_host(0, "", 0), *b = open_node_on_host(1, "", 0);

    send_next_message(a, add_peer(a, b), 8);
    usleep(400'000);
    run_ip(1, "link set eth0 arp on\n");
    WAIT_UNTIL(a->error_count || b->received_count);
    close_node(a);
    close_node(b);
}
END_TEST

static void *close_btl(void *btl)
{
    pincache_btl_close(btl);
    return nullptr;
}

/* If `a` had closed its socket, `b`'s message would cause a reset, and end the retransmissions. */
START_TEST(close_waits_until_a_lost_message_is_retransmitted)
{
    connect_hosts();

    struct node *a = open_node_on_host(0, "", 0), *b = open_node_on_host(1, "", 0);
    struct pincache_btl_endpoint *endpoint = connect_nodes(a, b);
    pthread_t thread;

    drop_packets_from(0);
    send_next_message(a, endpoint, 8);
    a->progress_disabled = true;
    pthread_create(&thread, nullptr, close_btl, a->btl);
    usleep(100'000);
    send_next_message(b, b->last_sender, 8);
    run_ip(0, "neighbour delete 192.0.2.2 dev eth0\n");
    WAIT_UNTIL(b->received_count || b->error_count, sleep_and_progress());
    ck_assert_msg(b->received_count == 1, "%s", b->error_text);
    pthread_join(thread, nullptr);
    a->btl = nullptr;
    close_node(a);
    close_node(b);
}
END_TEST

/* Two hosts with the links eth0 and eth1, and a buffer on each. `origin` is on host 0. */
static constexpr size_t STRIPED_LENGTH = (6 << 20) + 5;
static struct node *origin, *target;
static struct pincache_btl_endpoint *to_target;
static struct registered_buffer origin_buffer, target_buffer;
static struct completion_counter completions;

static void set_link_rates(int mbit_per_second)
{
    for (int host = 0; host < HOST_COUNT; host++) {
        char command[200];

        enter_host(host);
        sprintf(command,
                "PATH=$PATH:/usr/sbin:/sbin; for device in eth0 eth1; do tc qdisc replace "
                "dev $device root tbf rate %dmbit burst 32k limit 4m || exit; done",
                mbit_per_second);
        ck_assert_int_eq(system(command), 0);
    }
}

static void drop_packets_on_second_link(int host)
{
    run_ip(host, "neighbour replace 198.51.100.%d lladdr 02:00:00:00:00:01 dev eth1\n", 2 - host);
}

static void restore_second_link(int host)
{
    run_ip(host, "neighbour delete 198.51.100.%d dev eth1\n", 2 - host);
}

/* A node opens its data sockets in the network namespace of the thread that makes progress. */
static void progress_hosts(void)
{
    setns(namespace_fds[1], CLONE_NEWNET);
    progress_node(target);
    setns(namespace_fds[0], CLONE_NEWNET);
    progress_node(origin);
}

/* The short timeout makes the check for stalled links frequent. */
static void open_nodes_with_two_links(void)
{
    create_hosts();
    connect_hosts();
    run_ip(0, "link add eth1 up type veth peer name eth1 netns /proc/self/fd/%d\n",
           namespace_fds[1]);
    for (int i = 0; i < HOST_COUNT; i++)
        run_ip(i, "link set eth1 up\naddress add 198.51.100.%d/24 dev eth1\n", i + 1);
    target = open_node_on_host(1, "", 8000);
    origin = open_node_on_host(0, "", 8000);

    /* Otherwise the connection could take the second link, if the first attempt is delayed. */
    drop_packets_on_second_link(0);
    exchange_messages(origin, target);
    restore_second_link(0);
    to_target = add_peer(origin, target);
    origin_buffer = create_buffer(origin, STRIPED_LENGTH, ALL_ACCESS);
    target_buffer = create_buffer(target, STRIPED_LENGTH, ALL_ACCESS);
}

static void close_nodes_with_two_links(void)
{
    close_node(origin);
    close_node(target);
}

/* Returns the number of bytes that `host` has received on eth0 or eth1. */
static size_t count_received_bytes(int host, int link)
{
    char line[512], name[16];
    size_t count = 0;

    setns(namespace_fds[host], CLONE_NEWNET);

    FILE *file = fopen("/proc/thread-self/net/dev", "r");

    if (!file)
        return 0;
    sprintf(name, "eth%d:", link);
    while (fgets(line, sizeof(line), file))
        if (strstr(line, name))
            count = strtoull(strstr(line, name) + strlen(name), nullptr, 10);
    fclose(file);
    return count;
}

/* Takes the target's lock, since ThreadSanitizer does not see the ordering by the network. */
static void synchronize_with_target(void)
{
    pincache_btl_flush(target->module, nullptr);
}

static void start_striped_transfer(bool is_get, uint32_t seed)
{
    struct pincache_btl_transfer transfer =
        make_transfer(origin_buffer, target_buffer, STRIPED_LENGTH, &completions);

    fill_pattern((is_get ? target_buffer : origin_buffer).data, STRIPED_LENGTH, seed);
    synchronize_with_target();
    completions.count = 0;
    enter_host(0);
    ASSERT_SUCCESS((is_get ? pincache_btl_get : pincache_btl_put)(to_target, &transfer));
}

static void assert_striped_transfer_succeeds(bool is_get, uint32_t seed)
{
    WAIT_UNTIL(completions.count == 1, progress_hosts());
    synchronize_with_target();
    ck_assert_int_eq(completions.status, 0);
    ck_assert(matches_pattern((is_get ? origin_buffer : target_buffer).data, STRIPED_LENGTH, seed));
}

/* Repeats a transfer until the second link has carried `size` more bytes. Returns the count. */
static uint32_t transfer_until_second_link_carries(bool is_get, size_t size)
{
    size_t expected_size = count_received_bytes(!is_get, 1) + size;
    uint32_t count = 0;

    WAIT_UNTIL(
        count_received_bytes(!is_get, 1) >= expected_size,
        (start_striped_transfer(is_get, ++count), assert_striped_transfer_succeeds(is_get, count)));
    return count;
}

/* Starts a transfer that would take several seconds, and waits until both links carry it. */
static void start_slow_striped_transfer(bool is_get, uint32_t seed)
{
    transfer_until_second_link_carries(is_get, 100'000);
    set_link_rates(4);

    size_t initial_size = count_received_bytes(!is_get, 1);

    start_striped_transfer(is_get, seed);
    WAIT_UNTIL(count_received_bytes(!is_get, 1) > initial_size + 10'000, progress_hosts());
}

/* Index 0 puts, and index 1 gets. */
START_TEST(long_transfers_use_both_links)
{
    set_link_rates(200);

    size_t total_size = transfer_until_second_link_carries(_i, STRIPED_LENGTH) * STRIPED_LENGTH;

    ck_assert_uint_gt(count_received_bytes(!_i, 0), 100'000);
    ck_assert_uint_lt(count_received_bytes(!_i, 0) + count_received_bytes(!_i, 1),
                      total_size * 3 / 2);
}
END_TEST

static void verify_last_put(struct node *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    ck_assert(matches_pattern(target_buffer.data, STRIPED_LENGTH, 100));
}

/* All puts overlap, the short ones are not striped, and a put in the other direction competes. */
START_TEST(striped_puts_keep_their_order_with_other_operations)
{
    struct registered_buffer zeros = create_buffer(origin, STRIPED_LENGTH, ALL_ACCESS);
    struct pincache_btl_transfer reverse_put = make_transfer(
        create_buffer(target, STRIPED_LENGTH, 0), create_buffer(origin, STRIPED_LENGTH, ALL_ACCESS),
        STRIPED_LENGTH, &completions);
    struct pincache_btl_transfer puts[] = {
        make_transfer(zeros, target_buffer, STRIPED_LENGTH, &completions),
        make_transfer(zeros, target_buffer, 100'000, &completions),
        make_transfer(origin_buffer, target_buffer, STRIPED_LENGTH, &completions)};
    struct pincache_btl_message *message;

    transfer_until_second_link_carries(false, 100'000);
    completions.count = 0;
    fill_pattern(origin_buffer.data, STRIPED_LENGTH, 100);
    target->on_message = verify_last_put;
    enter_host(1);
    ASSERT_SUCCESS(pincache_btl_put(add_peer(target, origin), &reverse_put));
    enter_host(0);
    for (size_t i = 0; i < countof(puts); i++)
        ASSERT_SUCCESS((i ? pincache_btl_put_ordered : pincache_btl_put)(to_target, &puts[i]));
    ASSERT_SUCCESS(pincache_btl_alloc(origin->module, 0, &message));
    ASSERT_SUCCESS(pincache_btl_send(to_target, 1, message));
    WAIT_UNTIL(target->received_count == 2 && completions.count == 4, progress_hosts());
    ck_assert_int_eq(completions.status, 0);
}
END_TEST

START_TEST(unreachable_second_link_is_not_needed)
{
    drop_packets_on_second_link(0);
    for (uint32_t seed = 0; seed < 2; seed++) {
        start_striped_transfer(false, seed);
        assert_striped_transfer_succeeds(false, seed);
    }
}
END_TEST

/* Index 0 puts, and index 1 gets. The link then returns, and is used again. */
START_TEST(second_link_that_fails_during_a_transfer_loses_no_data)
{
    start_slow_striped_transfer(_i, 100);
    drop_packets_on_second_link(_i);
    set_link_rates(1000);
    assert_striped_transfer_succeeds(_i, 100);
    restore_second_link(_i);
    transfer_until_second_link_carries(_i, STRIPED_LENGTH);
}
END_TEST

/* A put is denied, and a get returns the bytes from before. The memory is not accessed again. */
START_TEST(deregistration_during_a_striped_transfer_ends_the_access)
{
    start_slow_striped_transfer(_i, 100);
    pincache_btl_deregister(target_buffer.registration);
    mprotect(target_buffer.data, STRIPED_LENGTH, PROT_NONE);
    set_link_rates(1000);
    WAIT_UNTIL(completions.count == 1, progress_hosts());
    ck_assert_int_eq(completions.status, _i ? 0 : -EACCES);
    ck_assert(matches_pattern(origin_buffer.data, STRIPED_LENGTH, 100));
}
END_TEST

START_TEST(read_only_page_denies_a_striped_put)
{
    mprotect(target_buffer.data + (4 << 20), 1, PROT_READ);
    start_striped_transfer(false, 1);
    WAIT_UNTIL(completions.count == 1, progress_hosts());
    ck_assert_int_eq(completions.status, -EACCES);
}
END_TEST

/* More than a quarter of the permitted descriptors are open. */
START_TEST(data_sockets_leave_scarce_descriptors_to_connections)
{
    size_t descriptor_count = count_descriptors();

    setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptor_count + 16, descriptor_count + 16});
    start_striped_transfer(false, 1);
    assert_striped_transfer_succeeds(false, 1);
    ck_assert_uint_le(count_descriptors(), descriptor_count);
}
END_TEST

/*
 * Returns whether this process may create network namespaces. For an unprivileged user, it first
 * re-executes `program` as root of a user namespace, so that ip(8) keeps its capabilities.
 */
static bool gain_namespace_privilege(const char *program)
{
    if (unshare(CLONE_NEWNET) == 0)
        return true;
    if (getuid() != 0 && system("unshare --map-root-user --net true") == 0)
        execlp("unshare", "unshare", "--map-root-user", program, nullptr);
    return false;
}

int main(int, char **argv)
{
    if (!gain_namespace_privilege(argv[0]))
        return skip_suite("this user may not create a network namespace");

    Suite *suite = suite_create("tcp between hosts");
    TCase *tcase = add_node_case(suite, "hosts");

    setenv("PINCACHE_TRANSPORT", "tcp", 1);
    tcase_add_checked_fixture(tcase, create_hosts, nullptr);
    tcase_add_test(tcase, second_address_is_tried_while_the_first_does_not_respond);
    tcase_add_test(tcase, bridge_with_the_same_address_on_every_host_is_ignored);
    tcase_add_test(tcase, hosts_with_only_ipv6_communicate);
    tcase_add_test(tcase, hosts_on_different_subnets_use_their_routes);
    tcase_add_test(tcase, loopback_address_of_another_host_is_unreachable);
    tcase_add_test(tcase, only_the_selected_addresses_have_listeners);
    tcase_add_test(tcase, at_most_32_addresses_are_selected);
    tcase_add_test(tcase, interface_is_found_among_dozens_of_bridges);
    tcase_add_test(tcase, listeners_use_the_port_range);
    tcase_add_loop_test(tcase, invalid_interface_selection_is_named_in_the_error, 0,
                        countof(invalid_selections));
    tcase_add_test(tcase, partition_fails_both_sides_after_the_timeout);
    tcase_add_test(tcase, connect_timeout_names_the_address);
    tcase_add_test(tcase, connect_succeeds_after_a_short_outage);
    tcase_add_test(tcase, close_waits_until_a_lost_message_is_retransmitted);

    tcase = add_node_case(suite, "links");
    tcase_add_checked_fixture(tcase, open_nodes_with_two_links, close_nodes_with_two_links);
    tcase_add_loop_test(tcase, long_transfers_use_both_links, 0, 2);
    tcase_add_test(tcase, striped_puts_keep_their_order_with_other_operations);
    tcase_add_test(tcase, unreachable_second_link_is_not_needed);
    tcase_add_loop_test(tcase, second_link_that_fails_during_a_transfer_loses_no_data, 0, 2);
    tcase_add_loop_test(tcase, deregistration_during_a_striped_transfer_ends_the_access, 0, 2);
    tcase_add_test(tcase, read_only_page_denies_a_striped_put);
    tcase_add_test(tcase, data_sockets_leave_scarce_descriptors_to_connections);
    return run_suite(suite);
}
