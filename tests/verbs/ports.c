/* Tests the selection of local ports and addresses, and their pairing with a peer's ports. */
#include "tests/verbs/common.h"

#include <fnmatch.h>
#include <sched.h>
#include <stdcountof.h>
#include <stdio.h>
#include <sys/mount.h>

static void append_port_finding(void *text, const struct pincache_btl_finding *finding)
{
    if (strcmp(finding->kind, "port") == 0)
        sprintf((char *)text + strlen(text), "%s %s %s\n", finding->name,
                finding->used ? "used" : "unused", finding->detail);
}

/*
 * Asserts that the port descriptions match the shell pattern `pattern` within 10 s. The kernel
 * updates a port asynchronously after its network interface changes.
 */
static void assert_ports_match(const char *pattern)
{
    char text[4096];

    for (int attempt = 0; attempt < 100; attempt++, usleep(100000)) {
        text[0] = 0;
        ck_assert_int_eq(pincache_btl_describe(nullptr, append_port_finding, text), 0);
        if (fnmatch(pattern, text, 0) == 0)
            return;
    }
    ck_abort_msg("%s", text);
}

static void run_command(const char *command)
{
    ck_assert_int_eq(system(command), 0);
}

START_TEST(settings_select_ports_and_addresses)
{
    set_environment("VERBS_INCLUDE='mlx5_0';RXE* VERBS_EXCLUDE=rxe0:1", "");
    assert_ports_match(
        "rxe0:1 unused *VERBS_EXCLUDE*\nrxe1:1 used RoCE v2, *MTU 4096, as 198.51.100.1 "
        "(GID index 1), connects by rdma_cm or ud; GIDs: fe80::* on net1, 198.51.100.1 *");
    set_environment("VERBS_INCLUDE=net0 VERBS_EXCLUDE=none", "iwarp");
    assert_ports_match(
        "rxe0:1 used iWARP, * as 192.0.2.1 * connects by rdma_cm;*\nrxe1:1 unused *");
    set_environment("VERBS_INCLUDE=rxe0", "infiniband");
    assert_ports_match("rxe0:1 used InfiniBand, * as LID 1 * connects by ud;*");
    set_environment("VERBS_CONNECT=rdmacm", "infiniband");
    assert_ports_match("rxe0:1 unused *VERBS_CONNECT*");
}
END_TEST

START_TEST(gateway_in_any_routing_table_marks_port_routed)
{
    set_environment("VERBS_INCLUDE=*", "");
    run_command("ip route add 203.0.113.0/24 via 198.51.100.254 table 7");
    assert_ports_match("rxe0:1 used * (GID index 1), connects *\nrxe1:1 used *, routed, *");
    run_command("ip route flush table 7");
}
END_TEST

START_TEST(ipv6_only_port_connects)
{
    set_environment("VERBS_INCLUDE=rxe1", "");
    run_command(
        "ip address add 2001:db8::1/64 dev net1 nodad; ip address del 198.51.100.1/24 dev net1");
    assert_ports_match("*rxe1:1 used * as 2001:db8::1 *");
    exchange_messages(open_node(1), open_node(2));
    set_environment("VERBS_CONNECT=ud", "");
    exchange_messages(open_node(3), open_node(4));
    run_command("ip address del 2001:db8::1/64 dev net1; ip address add 198.51.100.1/24 dev net1");
    assert_ports_match("*rxe1:1 used * as 198.51.100.1 *");
}
END_TEST

START_TEST(link_local_port_is_used_only_if_included)
{
    run_command("ip address del 198.51.100.1/24 dev net1");
    unsetenv("PINCACHE_VERBS_INCLUDE");
    assert_ports_match("rxe0:1 used *\nrxe1:1 unused *link-local*PINCACHE_VERBS_INCLUDE*");
    set_environment("VERBS_INCLUDE=rxe1", "");
    assert_ports_match("*rxe1:1 used * as fe80::*");
    run_command("ip address add 198.51.100.1/24 dev net1");
    assert_ports_match("*rxe1:1 used * as 198.51.100.1 *");
}
END_TEST

START_TEST(address_in_other_namespace_is_not_used)
{
    unsetenv("PINCACHE_VERBS_INCLUDE");
    ck_assert_int_eq(unshare(CLONE_NEWNET), 0);
    assert_ports_match("rxe0:1 unused it has no address in this network namespace*");
}
END_TEST

START_TEST(error_names_missing_device_files)
{
    struct pincache_btl_host application = {.receive = (void *)abort, .error = (void *)abort};
    struct pincache_btl *btl;

    ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
    ck_assert_int_eq(mount("none", "/dev/infiniband", "tmpfs", 0, nullptr), 0);
    ck_assert_int_lt(pincache_btl_open(&application, nullptr, &btl), 0);
    ck_assert_msg(fnmatch("*rxe0*/dev/infiniband*", pincache_last_error(), 0) == 0, "%s",
                  pincache_last_error());
}
END_TEST

/*
 * Without the fence (an RDMA read), a later message could use the other port and arrive before the
 * data of the put. With _i == 0 the peer has one port, and there must be no fence.
 */
START_TEST(put_to_multi_port_peer_is_fenced)
{
    struct node *a = open_node(1);

    set_environment(_i ? "VERBS_INCLUDE=*" : "", "");
    struct node *b = open_node(2);
    assert_transfer_succeeds(pincache_btl_put, add_peer(a, b), create_buffer(a, 4096, 0),
                             create_buffer(b, 4096, PINCACHE_REMOTE_WRITE), 4096);
    ck_assert_uint_eq(fake_device.reads, _i);
}
END_TEST

/* Bit 0 of the index selects the initiator, and bit 1 the method. */
START_TEST(both_ends_use_the_smaller_mtu)
{
    set_environment(_i & 2 ? "VERBS_CONNECT=ud" : "VERBS_CONNECT=rdmacm", "small-mtu");
    struct node *small = open_node(1);
    set_environment("", "");
    struct node *large = open_node(2);
    exchange_messages(_i & 1 ? small : large, _i & 1 ? large : small);
    ck_assert_uint_eq(fake_device.path_mtu_mask, 1U << IBV_MTU_1024);
}
END_TEST

/* With index 0 the key is chosen automatically. */
START_TEST(full_member_partition_is_used)
{
    set_environment(_i ? "VERBS_PARTITION_KEY=0x2" : "", "infiniband partitions");
    exchange_messages(open_node(1), open_node(2));
    ck_assert_uint_eq(fake_device.partition_index_mask, _i ? 1 << 3 : 1 << 2);
    set_environment("VERBS_INCLUDE=* VERBS_PARTITION_KEY=0x8003", "infiniband partitions");
    ck_assert_int_lt(try_open_node(3, nullptr, &(struct node *){}), 0);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "PINCACHE_VERBS_PARTITION_KEY (0x8003)"));
}
END_TEST

START_TEST(nothing_is_sent_inline_on_mana)
{
    set_environment("", "mana");
    exchange_messages(open_node(1), open_node(2));
    ck_assert_uint_eq(fake_device.inline_requests, 0);
}
END_TEST

/* Peers are added until `a` needs a second completion queue; every node starts with one. */
START_TEST(completion_queue_is_not_resized_on_bnxt_re)
{
    set_environment("VERBS_SHARED_QUEUE=off", "bnxt_re");
    struct node *a = open_node(1);
    unsigned name = 2;
    for (; fake_device.completion_queues < name; name++)
        exchange_messages(a, open_node(name));
    ck_assert_uint_gt(name, 3);
}
END_TEST

/* The receive buffers of each closed connection are flushed, and a new connection polls the queue.
 */
START_TEST(queue_pair_is_drained_before_it_is_destroyed_on_qedr)
{
    set_environment("VERBS_SHARED_QUEUE=off", "qedr");
    struct node *a = open_node(1), *b = open_node(2);
    exchange_messages(a, b);
    pincache_btl_remove_endpoint(add_peer(a, b));
    exchange_messages(a, open_node(3));
}
END_TEST

static int add_endpoint(struct node *from, size_t module_index, struct node *to,
                        struct pincache_btl_endpoint **out)
{
    size_t size;
    const void *modex = pincache_btl_modex(to->btl, &size);

    return pincache_btl_add_endpoint(pincache_btl_module_at(from->btl, module_index), to->name,
                                     modex, size, out);
}

START_TEST(only_reachable_ports_are_paired)
{
    struct pincache_btl_endpoint *endpoint;

    set_environment("VERBS_INCLUDE=rxe0", _i ? "infiniband" : "");
    struct node *first = open_node(1);
    set_environment("VERBS_INCLUDE=rxe1", _i ? "infiniband" : "");
    struct node *second = open_node(2);
    set_environment("VERBS_INCLUDE=*", _i ? "infiniband" : "");
    struct node *both = open_node(3);
    ck_assert_int_eq(add_endpoint(first, 0, second, &endpoint), -EHOSTUNREACH);
    ck_assert_int_eq(add_endpoint(both, 0, second, &endpoint), -EHOSTUNREACH);
    ck_assert_int_eq(add_endpoint(both, 1, first, &endpoint), -EHOSTUNREACH);
    exchange_messages(both, first);
    exchange_messages(both, second);
}
END_TEST

START_TEST(target_accepts_atomics_on_one_device_only)
{
    static uint64_t word;
    struct completion_counter counter = {};

    set_environment("VERBS_INCLUDE=rxe1", "");
    struct node *initiator = open_node(1);
    set_environment("VERBS_INCLUDE=*", "");
    struct node *target = open_node(2);
    ck_assert_uint_ne(pincache_btl_attributes(target->module)->atomics, 0);
    target->module = pincache_btl_module_at(target->btl, 1);
    ck_assert_uint_eq(pincache_btl_attributes(target->module)->atomics, 0);

    struct pincache_btl_transfer transfer =
        make_transfer((struct registered_buffer){},
                      register_buffer(target, &word, 8, PINCACHE_REMOTE_ATOMIC), 8, &counter);
    pincache_btl_atomic(add_peer(initiator, target), &transfer, PINCACHE_BTL_ADD, 1, 0);
    expect_error(initiator, -EOPNOTSUPP, "*atomics go through another device*");
    ck_assert_uint_eq(word, 0);
}
END_TEST

static const struct {
    const char *settings, *start_command, *end_command, *port_pattern;
} outages[] = {
    {"VERBS_INCLUDE=rxe1", "ip link set net1 down", "ip link set net1 up",
     "*rxe1:1 unused it is not active*"},
    /* The address returns with another GID index, because the queue pairs still hold its old one.
     */
    {"VERBS_INCLUDE=net1 VERBS_CONNECT=rdmacm", "ip address del 198.51.100.1/24 dev net1",
     "ip address add 198.51.100.1/24 dev net1", "*rxe1:1 used * as fe80::*"},
    {"VERBS_INCLUDE=net1 VERBS_CONNECT=ud", "ip address del 198.51.100.1/24 dev net1",
     "ip address add 198.51.100.1/24 dev net1", "*rxe1:1 used * as fe80::*"},
};

/* One message is for a connected peer, and one for a peer that is not connected yet. */
START_TEST(messages_sent_during_an_outage_arrive_after_it)
{
    set_environment(outages[_i].settings, "");
    struct node *a = open_node(1), *b = open_node(2), *new_peer = open_node(3);
    exchange_messages(a, b);
    progress_for_seconds(0.1); /* Soft-RoCE fails a request that it retransmits during the outage */
    run_command(outages[_i].start_command);
    assert_ports_match(outages[_i].port_pattern);
    progress_for_seconds(0.2);
    send_next_message(a, add_peer(a, b), 5000);
    send_next_message(a, add_peer(a, new_peer), 5000);
    progress_for_seconds(select_iteration_count(5, 60) / 10.0);
    run_command(outages[_i].end_command);
    WAIT_UNTIL((b->received_counts[1] == 2 && new_peer->received_counts[1]) || a->error_count);
    ck_assert_msg(!a->error_count, "%s", a->error_text);
    exchange_messages(b, a);
}
END_TEST

/* tcp still reaches `new_peer`, which must not be taken for a stopped process. */
START_TEST(outage_longer_than_the_timeout_fails_the_endpoints)
{
    set_environment("VERBS_INCLUDE=rxe1 VERBS_CONNECT=ud TIMEOUT=3s", "");
    struct pincache_btl_config config = get_test_config();
    config.transport = PINCACHE_TRANSPORT_AUTO;
    struct node *a = open_node_with_config(1, &config), *b = open_node(2),
                *new_peer = open_node_with_config(3, &config);
    exchange_messages(a, b);
    run_command("ip link set net1 down");
    expect_error(a, -ENETDOWN, "*lost peer*rxe1:1 has been down*");
    send_next_message(a, add_peer(a, new_peer), 1);
    WAIT_UNTIL(a->error_count);
    run_command("ip link set net1 up");
    assert_ports_match("*rxe1:1 used * as 198.51.100.1 *");
    expect_error(a, -ETIMEDOUT, "*cannot connect*rxe1:1, which is down*");
}
END_TEST

START_TEST(removal_of_an_unused_device_is_no_error)
{
    struct pincache_btl_endpoint *endpoint;

    set_environment("VERBS_INCLUDE=*", "removal");
    struct node *a = open_node(1), *b = open_node(2);
    exchange_messages(a, b);
    run_command("ip link set net1 down; ip link set net1 up");
    assert_ports_match("*rxe1:1 used * as 198.51.100.1 *");
    struct node *new_peer = open_node(3);
    WAIT_UNTIL(add_endpoint(a, 1, new_peer, &endpoint) == -EHOSTUNREACH,
               pincache_btl_remove_endpoint(endpoint));
    exchange_messages(a, b);
    close_node(a);
    close_node(b);
}
END_TEST

void add_port_tests(TCase *test_case)
{
    tcase_add_test(test_case, settings_select_ports_and_addresses);
    tcase_add_test(test_case, gateway_in_any_routing_table_marks_port_routed);
    tcase_add_loop_test(test_case, only_reachable_ports_are_paired, 0, 2);
    tcase_add_test(test_case, target_accepts_atomics_on_one_device_only);
    tcase_add_loop_test(test_case, put_to_multi_port_peer_is_fenced, 0, 2);
    tcase_add_loop_test(test_case, both_ends_use_the_smaller_mtu, 0, 4);
    tcase_add_loop_test(test_case, full_member_partition_is_used, 0, 2);
    tcase_add_test(test_case, nothing_is_sent_inline_on_mana);
    tcase_add_test(test_case, queue_pair_is_drained_before_it_is_destroyed_on_qedr);
    if (getenv("TEST_LONG")) /* it opens about a dozen nodes */
        tcase_add_test(test_case, completion_queue_is_not_resized_on_bnxt_re);
    tcase_add_test(test_case, address_in_other_namespace_is_not_used);
    tcase_add_test(test_case, error_names_missing_device_files);
    tcase_add_test(test_case, link_local_port_is_used_only_if_included);
    tcase_add_test(test_case, ipv6_only_port_connects);
    tcase_add_loop_test(test_case, messages_sent_during_an_outage_arrive_after_it, 0,
                        countof(outages));
    tcase_add_test(test_case, outage_longer_than_the_timeout_fails_the_endpoints);
    tcase_add_test(test_case, removal_of_an_unused_device_is_no_error);
}
