/*
 * Tests the score that decides which local port connects to which remote port. It needs no device.
 */
#include "btl/verbs/address.h"
#include "btl/verbs/ranking.h"

#include "tests/support/suite.h"

#include <arpa/inet.h>
#include <stdcountof.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static struct pc_verbs_address make_address(enum pc_fabric fabric, const char *gid,
                                            int prefix_length, int flags)
{
    struct pc_verbs_address address = {
        .fabric = fabric, .flags = flags, .prefix_length = prefix_length, .partition_key = 0xffff};

    ck_assert_int_eq(inet_pton(AF_INET6, gid, &address.gid), 1);
    return address;
}

static struct pc_verbs_address make_roce_address(const char *gid, int flags)
{
    return make_address(PC_ROCE_V2, gid, 96 + 23, flags);
}

/* Asserts that both sides compute the same score, and returns it. 0 means unreachable. */
static int get_pair_score(struct pc_verbs_address a, struct pc_verbs_address b)
{
    ck_assert_int_eq(pc_verbs_score_addresses(&a, &b), pc_verbs_score_addresses(&b, &a));
    return pc_verbs_score_addresses(&a, &b);
}

START_TEST(same_subnet_scores_above_routed_and_unreachable)
{
    const int routed = PC_ADDRESS_ROUTED, atomics = PC_ADDRESS_ATOMICS;
    const char *local_gid = "::ffff:192.0.2.1", *same_subnet_gid = "::ffff:192.0.3.9",
               *other_subnet_gid = "::ffff:192.0.4.1";

    ck_assert_int_eq(
        get_pair_score(make_roce_address(local_gid, 0), make_roce_address(other_subnet_gid, 0)), 0);
    ck_assert_int_eq(get_pair_score(make_roce_address(local_gid, routed),
                                    make_roce_address(other_subnet_gid, 0)),
                     0);
    ck_assert_int_gt(get_pair_score(make_roce_address(local_gid, routed),
                                    make_roce_address(other_subnet_gid, routed)),
                     0);
    ck_assert_int_gt(
        get_pair_score(make_roce_address(local_gid, 0), make_roce_address(same_subnet_gid, 0)),
        get_pair_score(make_roce_address(local_gid, routed | atomics),
                       make_roce_address(other_subnet_gid, routed | atomics)));
    ck_assert_int_gt(get_pair_score(make_roce_address(local_gid, atomics),
                                    make_roce_address(same_subnet_gid, atomics)),
                     get_pair_score(make_roce_address(local_gid, atomics),
                                    make_roce_address(same_subnet_gid, 0)));
    ck_assert_int_eq(get_pair_score(make_roce_address(local_gid, routed),
                                    make_address(PC_ROCE_V2, "2001:db8::1", 64, routed)),
                     0);
    ck_assert_int_eq(get_pair_score(make_roce_address(local_gid, 0),
                                    make_address(PC_IWARP, same_subnet_gid, 96 + 23, 0)),
                     0);
}
END_TEST

START_TEST(infiniband_requires_same_subnet_and_partition)
{
    struct pc_verbs_address a = make_address(PC_INFINIBAND, "fe80::1", 64, 0), b = a;

    ck_assert_int_eq(get_pair_score(a, make_address(PC_INFINIBAND, "fe80:0:0:1::2", 64, 0)), 0);
    b.gid.bytes[8] = 0xff;
    b.partition_key = htons(0x7fff);
    ck_assert_int_gt(get_pair_score(a, b), 0);
    ck_assert_int_eq(get_pair_score(b, b), 0);
    b.partition_key = htons(0x8001);
    ck_assert_int_eq(get_pair_score(a, b), 0);
}
END_TEST

START_TEST(score_is_symmetric_for_corrupt_addresses)
{
    unsigned seed = 1;

    for (int i = 0; i < 20000; i++) {
        struct pc_verbs_address a = make_roce_address("::ffff:192.0.2.1", PC_ADDRESS_ROUTED), b = a;

        for (int changes = 0; changes < 3; changes++)
            ((uint8_t *)&b)[rand_r(&seed) % sizeof(b)] = rand_r(&seed);
        ck_assert_int_ge(get_pair_score(a, b), 0);
        ck_assert_str_ne(pc_verbs_format_address(&b).text, "");
    }
}
END_TEST

START_TEST(bandwidth_ranks_above_distance)
{
    struct pc_verbs_address slow = make_roce_address("::ffff:192.0.2.1", 0), far = slow, near;

    slow.bandwidth_gbps = htobe16(1);
    far.bandwidth_gbps = htobe16(400);
    near = far;
    slow.distance = near.distance = 10;
    far.distance = 32;
    ck_assert_int_gt(get_pair_score(near, near), get_pair_score(near, far));
    ck_assert_int_gt(get_pair_score(far, far), get_pair_score(near, slow));
}
END_TEST

/* A fake sysfs with two NUMA nodes. The devices 0 to 3 are on node 0, and 4 to 7 on node 1. */
static char sysfs_directory[] = "/tmp/pincache-sysfs-XXXXXX";

static void create_fake_sysfs(void)
{
    ck_assert(mkdtemp(sysfs_directory) && chdir(sysfs_directory) == 0);
    ck_assert_int_eq(system("mkdir node0 node1 && echo 10 32 >node0/distance && "
                            "echo 32 10 >node1/distance && for i in 0 1 2 3 4 5 6 7; do "
                            "mkdir -p hca$i/device && echo $((i / 4)) >hca$i/device/numa_node; "
                            "done && mkdir -p eth/device && echo -1 >eth/device/numa_node"),
                     0);
}

static void remove_fake_sysfs(void)
{
    char command[64];

    snprintf(command, sizeof(command), "rm -r %s", sysfs_directory);
    ck_assert_int_eq(system(command), 0);
}

static const struct {
    unsigned node, cpu;
    size_t rail_count;
    bool has_subnet_per_device;
    const char *expected_ports;
} rankings[] = {
    {0, 0, 2, false, "hca0 hca1 eth "},
    {0, 1, 2, false, "hca2 hca3 eth "},
    {1, 64, 2, false, "hca4 hca5 eth "},
    {1, 67, 1, false, "hca7 eth "},
    {1, 65, 2, true, "hca4 hca5 hca6 hca7 hca0 hca1 hca2 hca3 eth "},
};

/* The node has eight adapters of 400 Gb/s, and a management port that no NUMA node owns. */
START_TEST(fastest_and_nearest_ports_are_chosen)
{
    struct pc_verbs_port ports[9] = {};
    char names[128] = "", gid[32];

    for (unsigned i = 0; i < countof(ports); i++) {
        snprintf(ports[i].name, sizeof(ports[i].name), i < 8 ? "hca%u" : "eth", i);
        snprintf(gid, sizeof(gid), "2001:db8:%u::1",
                 i == 8 || rankings[_i].has_subnet_per_device ? i : 0);
        ports[i].bandwidth_mbps = i < 8 ? 400'000 : 1000;
        ports[i].address = make_address(PC_ROCE_V2, gid, 64, 0);
        ports[i].address.distance = pc_verbs_read_distance(ports[i].name, ".", rankings[_i].node);
    }
    pc_verbs_rank_ports(ports, countof(ports), rankings[_i].rail_count, rankings[_i].cpu, false);
    for (unsigned i = 0; i < countof(ports); i++)
        if (pc_verbs_is_port_usable(&ports[i]))
            snprintf(names + strlen(names), sizeof(names) - strlen(names), "%.8s ", ports[i].name);
    ck_assert_str_eq(names, rankings[_i].expected_ports);
}
END_TEST

constexpr unsigned ADAPTER_COUNT = 8;

enum topology { ONE_SUBNET, SUBNET_PER_DEVICE, ROUTED_SUBNETS, INFINIBAND_FABRICS, TOPOLOGY_COUNT };

/* Ranks the adapters of `host` for a process on `cpu`. CPUs 0 and 1 are on NUMA node 0. */
static void rank_adapters(struct pc_verbs_port ports[ADAPTER_COUNT], enum topology topology,
                          unsigned host, unsigned cpu, bool uses_atomics)
{
    char gid[48];

    for (unsigned i = 0; i < ADAPTER_COUNT; i++) {
        bool is_routed = topology == ROUTED_SUBNETS;

        ports[i] = (struct pc_verbs_port){
            .number = i, .bandwidth_mbps = 400'000, .limits.atomic_cap = IBV_ATOMIC_HCA};
        snprintf(ports[i].name, sizeof(ports[i].name), "hca%u", i);
        snprintf(gid, sizeof(gid), "2001:db8:%u:%u::%u", is_routed ? host : 0,
                 is_routed || topology == SUBNET_PER_DEVICE ? i : 0, host);
        ports[i].address = make_address(topology == INFINIBAND_FABRICS ? PC_INFINIBAND : PC_ROCE_V2,
                                        gid, 64, is_routed ? PC_ADDRESS_ROUTED : 0);
        ports[i].address.distance = pc_verbs_read_distance(ports[i].name, ".", cpu / 2);
    }
    pc_verbs_rank_ports(ports, ADAPTER_COUNT, 2, cpu, uses_atomics);
}

/* Adapter N of each host is cabled to fabric N. The index selects the CPUs of both processes. */
START_TEST(infiniband_ports_are_paired_within_their_fabric)
{
    struct pc_verbs_port local[ADAPTER_COUNT], remote[ADAPTER_COUNT];

    rank_adapters(local, INFINIBAND_FABRICS, 1, _i / 4, false);
    rank_adapters(remote, INFINIBAND_FABRICS, 2, _i % 4, false);
    ck_assert_int_eq(local[0].number, _i / 4 * 2);
    for (unsigned i = 0; i < ADAPTER_COUNT; i++) {
        ck_assert_str_eq(local[i].unusable_reason, "");
        for (unsigned j = 0; j < ADAPTER_COUNT; j++)
            ck_assert_int_eq(get_pair_score(local[i].address, remote[j].address) > 0,
                             local[i].number == remote[j].number);
    }
}
END_TEST

/* The index selects the topology, and the CPUs of both processes. */
START_TEST(ports_that_execute_atomics_are_the_best_pair)
{
    struct pc_verbs_port local[ADAPTER_COUNT], remote[ADAPTER_COUNT];

    rank_adapters(local, _i / 16, 1, _i / 4 % 4, true);
    rank_adapters(remote, _i / 16, 2, _i % 4, true);
    ck_assert(pc_verbs_is_port_usable(local) && pc_verbs_is_port_usable(remote));
    local[0].address.flags |= PC_ADDRESS_ATOMICS;
    remote[0].address.flags |= PC_ADDRESS_ATOMICS;

    int atomic_pair_score = get_pair_score(local[0].address, remote[0].address);

    for (unsigned i = 0; i < ADAPTER_COUNT; i++)
        for (unsigned j = !i; j < ADAPTER_COUNT; j++)
            ck_assert_int_gt(atomic_pair_score,
                             get_pair_score(local[i].address, remote[j].address));
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("verbs addresses");
    TCase *test_case = tcase_create("port_matching");

    tcase_set_timeout(test_case, 120);
    tcase_add_test(test_case, same_subnet_scores_above_routed_and_unreachable);
    tcase_add_test(test_case, infiniband_requires_same_subnet_and_partition);
    tcase_add_test(test_case, score_is_symmetric_for_corrupt_addresses);
    suite_add_tcase(suite, test_case);

    TCase *ranking_case = tcase_create("ranking");

    tcase_set_timeout(ranking_case, 120);
    tcase_add_unchecked_fixture(ranking_case, create_fake_sysfs, remove_fake_sysfs);
    tcase_add_test(ranking_case, bandwidth_ranks_above_distance);
    tcase_add_loop_test(ranking_case, fastest_and_nearest_ports_are_chosen, 0, countof(rankings));
    tcase_add_loop_test(ranking_case, infiniband_ports_are_paired_within_their_fabric, 0, 16);
    tcase_add_loop_test(ranking_case, ports_that_execute_atomics_are_the_best_pair, 0,
                        16 * TOPOLOGY_COUNT);
    suite_add_tcase(suite, ranking_case);
    return run_suite(suite);
}
