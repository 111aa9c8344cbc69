/* Tests data transfer and resource use on each kind of device that the fake device imitates. */
#include "tests/verbs/common.h"

#include "btl/verbs/wire.h"
#include "tests/support/resource_usage.h"

#include <stdcountof.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static constexpr int LARGE_SIZE = 4 * FAKE_SMALL_MAX_TRANSFER + 1001;
static constexpr int PEER_COUNT = 18;

static const struct {
    const char *settings, *device_modes;
} device_configs[] = {
    {"", ""},
    {"", "no-extensions"},
    {"", "iwarp"},
    {"", "infiniband small-limits no-srq"},
    {"VERBS_CONNECT=ud VERBS_SHARED_QUEUE=off", "no-extensions"},
    {"VERBS_CONNECT=ud", "lossy small-limits"},
};

static constexpr int DEVICE_CONFIG_COUNT = countof(device_configs);
static constexpr int BACKLOG_CONFIG_COUNT = 4;

static void exchange_many_messages(struct node *a, struct node *b)
{
    size_t max_size = pincache_btl_attributes(a->module)->max_message;
    struct pincache_btl_endpoint *to_b = add_peer(a, b), *to_a = add_peer(b, a);
    unsigned seed = 1;

    /* Both nodes connect simultaneously. 600 messages wrap the 8-bit credit counters. */
    for (int i = 0; i < 600; i++) {
        size_t size = i < 2 ? i * max_size : rand_r(&seed) % (i % 8 ? 300 : max_size);

        send_next_message(a, to_b, size);
        send_next_message(b, to_a, size);
        if (i > 200 && i % 2)
            WAIT_UNTIL(b->received_counts[a->name] == a->sent_counts[b->name]);
    }
    WAIT_UNTIL(b->received_counts[a->name] == a->sent_counts[b->name] &&
               a->received_counts[b->name] == b->sent_counts[a->name]);
}

static struct registered_buffer create_local_buffer(struct node *node, unsigned access,
                                                    bool is_registered)
{
    return is_registered ? create_buffer(node, LARGE_SIZE, access)
                         : (struct registered_buffer){.data = map_pages(LARGE_SIZE)};
}

static void assert_put_and_get(struct node *a, struct node *b, size_t length, bool is_registered)
{
    struct registered_buffer source = create_local_buffer(a, 0, is_registered);
    struct registered_buffer target = create_buffer(b, LARGE_SIZE, ALL_ACCESS);
    struct registered_buffer destination =
        create_local_buffer(a, PINCACHE_LOCAL_WRITE, is_registered);

    for (size_t i = 0; i < LARGE_SIZE; i++)
        source.data[i] = (char)(1 + i % 251);
    assert_transfer_succeeds(pincache_btl_put, add_peer(a, b), source, target, length);
    ck_assert(memcmp(source.data, target.data, length) == 0 && target.data[length] == 0);
    assert_transfer_succeeds(pincache_btl_get, add_peer(a, b), destination, target, length);
    ck_assert(memcmp(destination.data, target.data, LARGE_SIZE) == 0);
}

static void assert_atomics(struct node *a, struct node *b)
{
    static uint64_t word, old_value;
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(
        (struct registered_buffer){}, register_buffer(b, &word, 8, ALL_ACCESS), 8, &counter);

    word = 40;
    ck_assert_int_eq(pincache_btl_atomic(add_peer(a, b), &transfer, PINCACHE_BTL_ADD, 2, 0), 0);
    WAIT_UNTIL(counter.count == 1);
    transfer.local = &old_value;
    ck_assert_int_eq(
        pincache_btl_atomic(add_peer(a, b), &transfer, PINCACHE_BTL_COMPARE_SWAP, 7, 42), 0);
    WAIT_UNTIL(counter.count == 2);
    ck_assert(counter.status == 0 && old_value == 42 && word == 7);
}

static void list_resources(char *text, size_t size)
{
    FILE *output = popen("rdma resource | sed 's/ ctx [0-9]*//'", "r");

    ck_assert_ptr_nonnull(output);
    text[fread(text, 1, size - 1, output)] = 0;
    ck_assert(pclose(output) == 0 && strstr(text, " qp "));
}

START_TEST(all_operations_complete_and_leak_no_resource)
{
    char before[512], after[512];

    set_environment(device_configs[_i].settings, device_configs[_i].device_modes);
    list_resources(before, sizeof(before));
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    exchange_many_messages(a, b);
    exchange_many_messages(a, a);

    b->progress_disabled = true;
    for (int is_registered = 0; is_registered < 2; is_registered++) {
        assert_put_and_get(a, b, 0, is_registered);
        assert_put_and_get(a, b, 24, is_registered);
        assert_put_and_get(a, b, LARGE_SIZE - 1, is_registered);
    }
    assert_put_and_get(a, a, 5000, true);
    ck_assert_int_eq(!pincache_btl_attributes(a->module)->atomics,
                     !!strstr(device_configs[_i].device_modes, "iwarp"));
    if (pincache_btl_attributes(a->module)->atomics) {
        assert_atomics(a, b);
        assert_atomics(a, a);
    }
    ck_assert_int_eq(fake_device.rdma_connect_calls == 0, _i >= 3);
    ck_assert_int_eq(fake_device.datagrams == 0, _i < 3);

    close_node(a);
    close_node(b);
    list_resources(after, sizeof(after));
    ck_assert_str_eq(after, before);
}
END_TEST

/* On iWARP, the accepting node has a message ready before the initiator has sent one. */
START_TEST(peers_connect_without_progress_calls)
{
    set_environment(device_configs[_i].settings, device_configs[_i].device_modes);
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_endpoint *to_a = add_peer(b, a);
    a->progress_disabled = b->progress_disabled = true;
    /* one startup probe per node; no connection exists yet */
    ck_assert_uint_eq(fake_device.queue_pairs, 2);
    send_next_message(a, add_peer(a, b), 1);
    WAIT_UNTIL(fake_device.queue_pairs == 4);
    send_next_message(b, to_a, 1);
    WAIT_UNTIL(pincache_btl_ready(to_a) && pincache_btl_ready(add_peer(a, b)));
    a->progress_disabled = b->progress_disabled = false;
    WAIT_UNTIL(a->received_counts[2] && b->received_counts[1]);
    ck_assert_uint_eq(fake_device.queue_pairs, 4);
}
END_TEST

/* PEER_COUNT also exceeds the capacity of the first completion queue. */
START_TEST(backlog_at_slow_receiver_loses_no_message)
{
    struct node *receiver, *senders[PEER_COUNT];

    set_environment(device_configs[_i].settings, device_configs[_i].device_modes);
    receiver = open_node(0);
    for (int i = 0; i < PEER_COUNT; i++)
        senders[i] = open_node(i + 1);
    unsigned long initial_receives = fake_device.receives;
    receiver->progress_disabled = true;
    for (int i = 0; i < PEER_COUNT; i++) {
        struct pincache_btl_endpoint *to = add_peer(senders[i], receiver);

        for (int j = 0; j < 160; j++)
            send_next_message(senders[i], to, j % 2 ? 2100 : j);
    }
    /*
     * The shared receive queue must grow although the receiver releases no buffer, with or without
     * the device's limit event.
     */
    WAIT_UNTIL(!initial_receives || fake_device.receives - initial_receives >= 1024 - 64);
    progress_for_seconds(0.3);

    receiver->progress_disabled = false;
    for (int i = 0; i < PEER_COUNT; i++) {
        WAIT_UNTIL(receiver->received_counts[i + 1] == 160 || senders[i]->error);
        ck_assert_msg(!senders[i]->error, "%s", senders[i]->error_text);
    }
    ck_assert_int_eq(fake_device.completion_queues > PEER_COUNT + 1, _i % 2);
    close_node(receiver);
}
END_TEST

/* Returns the resident memory plus the full size of the device's queue mappings. */
static long get_used_kib(void)
{
    FILE *file = fopen("/proc/self/smaps", "r");
    bool is_device_queue = false;
    long total = 0, kib;
    char line[512];

    ck_assert_ptr_nonnull(file);
    while (fgets(line, sizeof(line), file)) {
        if (strchr(line, '-'))
            is_device_queue = strstr(line, "/uverbs");
        else if (sscanf(line, is_device_queue ? "Size: %ld" : "Rss: %ld", &kib) == 1)
            total += kib;
    }
    fclose(file);
    return total;
}

START_TEST(idle_peer_uses_under_64_kib)
{
    constexpr int NODE_COUNT = 9;
    struct node *nodes[NODE_COUNT];

    /* Transparent huge pages could round a stack or a heap up to 2 MiB at any time. */
    ck_assert_int_eq(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
    for (int i = 0; i < NODE_COUNT; i++)
        nodes[i] = open_node(i);
    exchange_messages(nodes[0], nodes[0]);
    long before = get_used_kib();
    for (int i = 0; i < NODE_COUNT; i++)
        for (int j = 0; j < i; j++)
            exchange_messages(nodes[i], nodes[j]);
    long kib_per_peer = (get_used_kib() - before) / (NODE_COUNT * (NODE_COUNT - 1));
    printf("an idle peer takes %ld KiB\n", kib_per_peer);
    ck_assert_msg(kib_per_peer > 0 && kib_per_peer < 64,
                  "an idle peer uses %ld KiB, expected 1 to 63", kib_per_peer);
}
END_TEST

static long get_pinned_kib(void)
{
    return (long)read_proc_number("/proc/self/status", "VmPin:", 10);
}

/* Each of the 6 queues would grow by 227 KiB, but together they may use RLIMIT_MEMLOCK / 8. */
START_TEST(per_peer_receive_queues_share_one_memory_limit)
{
    struct node *receiver, *senders[6];

    set_environment("VERBS_SHARED_QUEUE=off", "");
    for (int i = 0; i < 6; i++)
        senders[i] = open_node(i + 1);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 << 20, 2 << 20}); /* root may exceed it */
    receiver = open_node(0);
    for (int i = 0; i < 6; i++)
        exchange_messages(senders[i], receiver);
    long before = get_pinned_kib();
    for (int i = 0; i < 6; i++) {
        for (int round = 0; round < 4; round++) {
            receiver->progress_disabled = true;
            for (int j = 0; j < 34; j++) {
                send_next_message(senders[i], add_peer(senders[i], receiver), 2100);
                progress_all_nodes();
            }
            receiver->progress_disabled = false;
            WAIT_UNTIL(receiver->received_counts[i + 1] == senders[i]->sent_counts[0]);
        }
    }
    ck_assert_int_le(get_pinned_kib() - before, 256 + 264); /* the limit, plus one slab */
}
END_TEST

/* The 20 gets are queued during the connect, and exceed the limit of 4 outstanding reads. */
START_TEST(gets_respect_iwarp_read_limit)
{
    struct completion_counter counter = {};

    set_environment("", "iwarp");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_transfer transfer = make_transfer(
        create_buffer(a, 8, ALL_ACCESS), create_buffer(b, 8, ALL_ACCESS), 8, &counter);
    for (int i = 0; i < 20; i++)
        ck_assert_int_eq(pincache_btl_get(add_peer(a, b), &transfer), 0);
    WAIT_UNTIL(counter.count == 20);
    ck_assert_int_eq(counter.status, 0);
}
END_TEST

/* Index 0 is a get, and index 1 a put, which its flush read completes. */
START_TEST(iwarp_send_completion_does_not_retire_earlier_read)
{
    struct completion_counter counter = {};

    set_environment("TIMEOUT=1h", "iwarp"); /* a keep-alive probe would add a read */
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_transfer transfer = make_transfer(
        create_buffer(a, 4096, ALL_ACCESS), create_buffer(b, 4096, ALL_ACCESS), 4096, &counter);
    exchange_messages(a, b);
    set_environment("", "iwarp late-reads");
    for (unsigned i = 1; i <= 2; i++) {
        ASSERT_SUCCESS((_i ? pincache_btl_put : pincache_btl_get)(add_peer(a, b), &transfer));
        progress_all_nodes();
        send_next_message(a, add_peer(a, b), 4096);
        WAIT_UNTIL(b->received_counts[1] == 1 + i);
    }
    progress_for_seconds(0.2);
    ck_assert_uint_eq(counter.count, 0);
    set_environment("", "iwarp");
    WAIT_UNTIL(counter.count == 2);
    ck_assert_int_eq(counter.status, 0);
    exchange_messages(a, b);
    close_node(a);
}
END_TEST

/* The two ends of the last control write that withhold_credits() has truncated. */
static const struct pc_verbs_control *_Atomic withheld_source;
static struct pc_verbs_control *_Atomic withheld_destination;

/* Truncates each control write that grants new credits, so that it ends before `credit_limit`. */
static bool withhold_credits(struct ibv_send_wr *request)
{
    const struct pc_verbs_control *control = (void *)(uintptr_t)request->sg_list->addr;

    if (request->opcode == IBV_WR_RDMA_WRITE && request->sg_list->length == sizeof(*control) &&
        control->credit_limit != PC_VERBS_INITIAL_CREDITS) {
        request->sg_list->length = offsetof(struct pc_verbs_control, credit_limit);
        withheld_destination = (void *)(uintptr_t)request->wr.rdma.remote_addr;
        withheld_source = control;
    }
    return false;
}

/* `a` gets no credit beyond the initial ones until the put has completed. */
START_TEST(put_passes_messages_that_lack_credit)
{
    set_environment("", "iwarp");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_endpoint *to_b = add_peer(a, b);
    fake_device.edit_request = withhold_credits;
    for (int i = 0; i < 100; i++)
        send_next_message(a, to_b, 4096);
    assert_transfer_succeeds(pincache_btl_put, to_b, create_buffer(a, 4096, 0),
                             create_buffer(b, 4096, PINCACHE_REMOTE_WRITE), 4096);
    WAIT_UNTIL(b->received_counts[1] >= PC_VERBS_INITIAL_CREDITS && withheld_source);
    ck_assert_uint_eq(b->received_counts[1], PC_VERBS_INITIAL_CREDITS);
    ck_assert(!pincache_btl_ready(to_b));
    fake_device.edit_request = nullptr;
    withheld_destination->credit_limit = withheld_source->credit_limit;
    WAIT_UNTIL(b->received_counts[1] == 100);
}
END_TEST

START_TEST(small_sends_are_inline_and_mostly_unsignalled)
{
    struct node *a = open_node(1), *b = open_node(2);

    for (int i = 0; i < 160; i++)
        exchange_messages(a, b);
    ck_assert_uint_eq(fake_device.inline_requests, fake_device.requests);
    ck_assert_uint_le(fake_device.signalled_requests, fake_device.requests / 8);
    ck_assert_uint_ge(fake_device.writes, 280); /* writes into the eager-RDMA rings */

    fake_device.receive_doorbells = 0;
    for (int i = 0; i < 160; i++) {
        send_next_message(a, add_peer(a, b), 200);
        WAIT_UNTIL(b->received_counts[1] == a->sent_counts[2]);
    }
    ck_assert_uint_le(fake_device.receive_doorbells, 160 / 8);
}
END_TEST

/*
 * Mixes eager-RDMA writes and sends while the receiver lags by a random number of messages. Round
 * 100 has 256 consecutive sends, which would wrap an 8-bit sequence number.
 */
START_TEST(eager_rdma_and_sends_preserve_order)
{
    unsigned seed = 1;

    set_environment(device_configs[_i].settings, device_configs[_i].device_modes);
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    for (int round = 0; round < 120; round++) {
        struct pincache_btl_endpoint *to_b = add_peer(a, b);
        int count = round == 100 ? 257 : 1 + rand_r(&seed) % 20;

        b->progress_disabled = true;
        for (int i = 1; i <= count; i++) {
            bool is_small = round == 100 ? i == count : rand_r(&seed) % 3;

            send_next_message(a, to_b, is_small ? rand_r(&seed) % 120 : 130);
            progress_all_nodes();
        }
        b->progress_disabled = false;
        exchange_messages(a, b);
    }
    ck_assert_uint_ge(fake_device.writes, 300);
}
END_TEST

/* The fake device withholds the last 8 bytes of the write until fake_complete_partial_write(). */
START_TEST(partially_written_message_is_not_delivered)
{
    struct node *a = open_node(1), *b = open_node(2);

    for (int i = 0; i < 20; i++)
        exchange_messages(a, b);
    set_environment("", "partial-write");
    send_next_message(a, add_peer(a, b), 100);
    WAIT_UNTIL(fake_device.partial_writes);
    set_environment("", "");
    progress_for_seconds(0.1);
    ck_assert_uint_eq(b->received_counts[1], 20);
    fake_complete_partial_write();
    WAIT_UNTIL(b->received_counts[1] == 21);
}
END_TEST

/* The messages are queued while the fake device drops the handshake's datagrams. */
START_TEST(queued_messages_are_coalesced)
{
    set_environment("VERBS_CONNECT=ud", "no-ud");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_endpoint *to_b = add_peer(a, b);
    for (int i = 0; i < 1000; i++)
        send_next_message(a, to_b, i < 10 ? 4000 : 24);
    set_environment("", "");
    WAIT_UNTIL(b->received_counts[1] == 1000);
    ck_assert_uint_le(fake_device.requests, 20);
    ck_assert_uint_le(fake_device.doorbells, 5);
}
END_TEST

/* The fake device aborts if memory that a peer may write has relaxed ordering. */
START_TEST(buffers_of_a_get_have_relaxed_ordering)
{
    struct node *a = open_node(1), *b = open_node(2);

    exchange_messages(a, b);
    unsigned long initial_count = fake_device.relaxed_registrations;
    struct registered_buffer destination = create_buffer(a, 4096, PINCACHE_LOCAL_WRITE);
    struct registered_buffer source = create_buffer(b, 4096, PINCACHE_REMOTE_READ);
    create_buffer(b, 4096, PINCACHE_REMOTE_WRITE);
    ck_assert_uint_eq(fake_device.relaxed_registrations - initial_count, 2);
    fill_pattern(source.data, 4096, 1);
    assert_transfer_succeeds(pincache_btl_get, add_peer(a, b), destination, source, 4096);
    ck_assert(matches_pattern(destination.data, 4096, 1));
}
END_TEST

void add_traffic_tests(TCase *test_case)
{
    tcase_add_loop_test(test_case, all_operations_complete_and_leak_no_resource, 0,
                        DEVICE_CONFIG_COUNT);
    tcase_add_loop_test(test_case, peers_connect_without_progress_calls, 2, 4);
    tcase_add_loop_test(test_case, backlog_at_slow_receiver_loses_no_message, 0,
                        BACKLOG_CONFIG_COUNT);
    tcase_add_test(test_case, idle_peer_uses_under_64_kib);
    tcase_add_test(test_case, per_peer_receive_queues_share_one_memory_limit);
    tcase_add_test(test_case, gets_respect_iwarp_read_limit);
    tcase_add_loop_test(test_case, iwarp_send_completion_does_not_retire_earlier_read, 0, 2);
    tcase_add_test(test_case, put_passes_messages_that_lack_credit);
    tcase_add_test(test_case, small_sends_are_inline_and_mostly_unsignalled);
    tcase_add_loop_test(test_case, eager_rdma_and_sends_preserve_order, 0, 3);
    tcase_add_test(test_case, partially_written_message_is_not_delivered);
    tcase_add_test(test_case, queued_messages_are_coalesced);
    tcase_add_test(test_case, buffers_of_a_get_have_relaxed_ordering);
}
