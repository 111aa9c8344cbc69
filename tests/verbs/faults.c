/* Each fault reaches the error callback with its cause, and normal operation never does. */
#include "tests/verbs/common.h"

#include "proc/modex.h"

#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

static const char *const connect_settings[] = {"VERBS_CONNECT=rdmacm", "VERBS_CONNECT=ud"};

static struct pincache_btl_endpoint *add_peer_by_modex(struct node *node, unsigned name,
                                                       const void *modex, size_t size)
{
    struct pincache_btl_endpoint *endpoint;

    ck_assert_int_eq(pincache_btl_add_peer(node->btl, name, modex, size, &endpoint), 0);
    return endpoint;
}

/* The connection is idle when the peer dies, so with UD only a keep-alive probe detects it. */
START_TEST(killed_peer_is_reported)
{
    char modex[1024];
    int pipe_fds[2];
    size_t size;

    set_environment(connect_settings[_i], "");
    ck_assert_int_eq(pipe(pipe_fds), 0);
    pid_t child = fork();
    if (child == 0) {
        const void *child_modex = pincache_btl_modex(open_node(2)->btl, &size);

        if (write(pipe_fds[1], child_modex, size) > 0)
            pause();
        _exit(1);
    }
    size = (size_t)read(pipe_fds[0], modex, sizeof(modex));
    set_environment("TIMEOUT=6s", "");
    struct node *a = open_node(1);
    struct pincache_btl_endpoint *endpoint = add_peer_by_modex(a, 2, modex, size);
    send_next_message(a, endpoint, 1);
    WAIT_UNTIL(pincache_btl_ready(endpoint));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    double start = get_time_seconds();
    WAIT_UNTIL(a->error);
    printf("%s TIMEOUT=6s: the killed peer was detected after %.1f s\n", connect_settings[_i],
           get_time_seconds() - start);
    if (!_i && a->error == -ECONNRESET)
        expect_error(a, -ECONNRESET,
                     "guest (rxe0:1) lost peer *0,2* on guest*: rdma_cm reported a disconnect *");
    else
        expect_error(a, -ETIMEDOUT,
                     "guest (rxe0:1) lost peer *0,2* on guest*: its host has not answered *");
}
END_TEST

/*
 * The test resets the peer's queue pair, which then silently drops every packet, and datagrams are
 * dropped too. _i % 3 selects iWARP, rdma_cm or UD, and _i / 3 selects an idle or a busy
 * connection.
 */
START_TEST(network_partition_is_reported)
{
    bool is_busy = _i / 3;
    const char *connect_setting = connect_settings[_i % 3 == 2],
               *device_modes = _i % 3 ? "" : "iwarp";

    set_environment(connect_setting, device_modes);
    set_environment("TIMEOUT=1h", device_modes);
    struct node *b = open_node(2);
    set_environment("TIMEOUT=6s", device_modes);
    struct node *a = open_node(1);
    exchange_messages(a, b);
    b->progress_disabled = true;
    set_environment("", _i % 3 ? "no-ud" : "iwarp");
    ck_assert_int_eq(ibv_modify_qp(fake_device.newest_qp,
                                   &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE),
                     0);
    double start = get_time_seconds();
    if (is_busy)
        send_next_message(a, add_peer(a, b), 1000);
    expect_error(a, -ETIMEDOUT, "*lost peer*its host has not answered*");
    printf("%s TIMEOUT=6s %s: %s partition was detected after %.1f s\n", connect_setting,
           device_modes, is_busy ? "a busy" : "an idle", get_time_seconds() - start);
}
END_TEST

/* With _i == 2, the datagram that carries the close notification is lost. */
START_TEST(orderly_close_reports_no_error)
{
    set_environment(connect_settings[_i > 0], "");
    set_environment("TIMEOUT=10s", "");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    exchange_messages(a, b);
    struct pincache_btl_endpoint *to_a = add_peer(b, a);
    struct pincache_btl_endpoint *to_b = add_peer(a, b);

    /* A peer that removed its endpoint can reconnect. */
    pincache_btl_remove_endpoint(to_a);
    WAIT_UNTIL(!pincache_btl_ready(to_b));
    exchange_messages(b, a);

    to_a = add_peer(b, a);
    for (int i = 0; i < 40; i++)
        send_next_message(b, to_a, 100 * (size_t)i);
    set_environment("", _i == 2 ? "no-ud" : "");
    close_node(b);
    WAIT_UNTIL(!pincache_btl_ready(to_b) && a->received_counts[2] == 42);
    progress_for_seconds(0.1);
    close_node(a);
}
END_TEST

static atomic_bool is_endpoint_removed;

static void *remove_endpoint(void *endpoint)
{
    pincache_btl_remove_endpoint(endpoint);
    is_endpoint_removed = true;
    return nullptr;
}

/*
 * The shared receive queue of `b` has 16 buffers. When `a` starts to close, its last messages have
 * left the core's queue, but wait in the adapter for a receive buffer.
 */
START_TEST(close_waits_for_unacknowledged_sends)
{
    constexpr unsigned MESSAGE_COUNT = 20;
    pthread_t thread;

    set_environment("", "small-limits");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_endpoint *to_b = connect_nodes(a, b);
    b->progress_disabled = true;
    for (unsigned i = 0; i < MESSAGE_COUNT; i++)
        send_next_message(a, to_b, 5000);
    WAIT_UNTIL(pincache_btl_ready(to_b));
    ck_assert_int_eq(pthread_create(&thread, nullptr, remove_endpoint, to_b), 0);
    progress_for_seconds(0.5);
    b->progress_disabled = false;
    WAIT_UNTIL(b->received_counts[1] == MESSAGE_COUNT || b->error_count);
    pthread_join(thread, nullptr);
    close_node(b);
}
END_TEST

/* Too long for the eager-RDMA ring and for coalescing, so each such message costs one credit. */
static const char large_payload[8000];

/*
 * `b` receives nothing, so its backlog reaches the limit and it pauses `a`. It keeps sending, so
 * `a` keeps granting credit. The completions of those writes are no progress of the close.
 */
START_TEST(close_times_out_if_the_peer_sends_messages_but_accepts_none)
{
    constexpr unsigned MESSAGE_COUNT = (80 << 20) / sizeof(large_payload);
    struct pincache_btl_message *message;
    pthread_t thread;

    set_environment("VERBS_SHARED_QUEUE=off TIMEOUT=6s", "");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct pincache_btl_endpoint *to_b = connect_nodes(a, b);
    struct pincache_btl_endpoint *to_a = add_peer(b, a);
    for (unsigned i = 0; i < MESSAGE_COUNT; i++) {
        ASSERT_SUCCESS(pincache_btl_alloc(a->module, sizeof(large_payload), &message));
        memcpy(message->data, large_payload, sizeof(large_payload));
        ASSERT_SUCCESS(pincache_btl_send(to_b, 0, message));
    }
    double start = get_time_seconds();
    ck_assert_int_eq(pthread_create(&thread, nullptr, remove_endpoint, to_b), 0);
    WAIT_UNTIL(is_endpoint_removed,
               (pincache_btl_send_now(to_a, 0, nullptr, 0, large_payload, sizeof(large_payload)),
                usleep(1000)));
    pthread_join(thread, nullptr);
    ck_assert_double_ge(get_time_seconds() - start, 6);
    ck_assert_uint_lt(b->received_count, MESSAGE_COUNT);
}
END_TEST

START_TEST(connect_with_wrong_secret_is_rejected)
{
    struct pc_modex wrong_modex;
    size_t size;
    void *encoded_modex;

    set_environment(connect_settings[_i], "");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    const void *modex = pincache_btl_modex(b->btl, &size);
    ck_assert_int_eq(pc_modex_decode(2, modex, size, &wrong_modex), 0);
    wrong_modex.request_secret[5] ^= 1;
    ck_assert_int_eq(pc_modex_encode(&wrong_modex, &encoded_modex, &size), 0);
    send_next_message(a, add_peer_by_modex(a, 2, encoded_modex, size), 1);
    expect_error(a, -EACCES, "*cannot connect*refused*");
    ck_assert_uint_eq(b->received_counts[1], 0);
    exchange_messages(open_node(3), b);
}
END_TEST

START_TEST(connect_timeout_names_both_ports_and_each_method)
{
    set_environment("TIMEOUT=4s", "no-cm no-ud");
    struct node *a = open_node(1);
    send_next_message(a, add_peer(a, open_node(2)), 1);
    expect_error(
        a, -ETIMEDOUT,
        "guest (rxe0:1) cannot connect to peer *0,2* on guest (rxe0:1 at 192.0.2.1): "
        "timed out *192.0.2.1 "
        "*rdma_cm*; then timed out * waiting for 192.0.2.1 to reply to the request datagram*");
    ck_assert_uint_gt(fake_device.datagrams, 1);
}
END_TEST

START_TEST(connect_falls_back_to_ud_after_rdma_cm_timeout)
{
    set_environment("TIMEOUT=6s", "no-cm");
    exchange_messages(open_node(1), open_node(2));
    ck_assert(fake_device.rdma_connect_calls && fake_device.datagrams);
}
END_TEST

/*
 * The target has already accepted the rdma_cm request. It must not report an error when the
 * initiator abandons that connection.
 */
START_TEST(connect_falls_back_to_ud_after_rdma_establish_fails)
{
    set_environment("", "no-establish slow-arp");
    exchange_messages(open_node(1), open_node(2));
    ck_assert(fake_device.rdma_connect_calls && fake_device.datagrams);
}
END_TEST

/* Destroying the queue pair would block all connections until the adapter's own timeout. */
START_TEST(iwarp_connect_timeout_does_not_destroy_queue_pair)
{
    set_environment("TIMEOUT=1s", "iwarp no-cm");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    fake_device.destroyed_queue_pairs = 0;
    send_next_message(a, add_peer(a, b), 1);
    WAIT_UNTIL(a->error);
    progress_for_seconds(0.1);
    ck_assert(fake_device.destroyed_queue_pairs == 0 || fake_device.rdma_connect_calls == 0);
}
END_TEST

/* REQUEST_COUNT exceeds the number of datagram send buffers, and no peer responds. */
START_TEST(concurrent_ud_requests_are_all_sent_in_order)
{
    constexpr int REQUEST_COUNT = 200;
    struct pincache_btl_endpoint *endpoints[REQUEST_COUNT];
    struct pc_modex peer;
    size_t size;
    void *encoded_modex;

    set_environment("VERBS_CONNECT=ud", "no-ud");
    struct node *a = open_node(1);
    const void *modex = pincache_btl_modex(open_node(2)->btl, &size);
    ck_assert_int_eq(pc_modex_decode(2, modex, size, &peer), 0);
    for (int i = 0; i < REQUEST_COUNT; i++) {
        peer.name = 100 + i;
        ASSERT_SUCCESS(pc_modex_encode(&peer, &encoded_modex, &size));
        endpoints[i] = add_peer_by_modex(a, peer.name, encoded_modex, size);
    }
    for (int i = 0; i < REQUEST_COUNT; i++)
        pincache_btl_send_now(endpoints[i], 0, nullptr, 0, nullptr, 0);
    WAIT_UNTIL(fake_device.sequential_requests == REQUEST_COUNT || fake_device.has_skipped_request);
    ck_assert(!fake_device.has_skipped_request);
}
END_TEST

START_TEST(idle_regions_are_evicted_to_create_queue_pair)
{
    constexpr int REGION_SIZE = 16384;
    constexpr int REGION_COUNT = 500;
    char *memory = malloc(2 * REGION_SIZE * REGION_COUNT);

    limit_locked_memory(8 << 20);
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    for (size_t i = 0; i < REGION_COUNT; i++)
        pincache_btl_deregister(
            register_buffer(a, memory + 2 * REGION_SIZE * i, REGION_SIZE, 0).registration);
    set_environment("", "qp-memlock no-cm");
    fake_device.queue_pairs = 0;
    send_next_message(a, add_peer(a, b), 1);
    WAIT_UNTIL(fake_device.queue_pairs || a->error);
    ck_assert_msg(!a->error, "%s", a->error_text);
}
END_TEST

/*
 * With _i == 0 the fake device injects the error. With _i == 1 the key lacks remote write access.
 */
START_TEST(completion_error_fails_operation_and_endpoint)
{
    struct node *a = open_node(1), *b = open_node(2);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(
        create_buffer(a, 4096, 0),
        create_buffer(b, 4096, _i ? PINCACHE_REMOTE_READ : PINCACHE_REMOTE_WRITE), 4096, &counter);

    exchange_messages(a, b);
    fake_device.next_send_status = _i ? 0 : IBV_WC_LOC_PROT_ERR;
    ck_assert_int_eq(pincache_btl_put(add_peer(a, b), &transfer), 0);
    expect_error(a, _i ? -EACCES : -EIO, _i ? "*remote access error*" : "*local protection error*");
    WAIT_UNTIL(counter.count);
    ck_assert_int_eq(counter.status, _i ? -EACCES : -EIO);
    ck_assert_int_eq(pincache_btl_put(add_peer(a, b), &transfer), _i ? -EACCES : -EIO);
    exchange_messages(a, open_node(3));
}
END_TEST

void add_fault_tests(TCase *test_case)
{
    tcase_add_loop_test(test_case, killed_peer_is_reported, 0, 2);
    tcase_add_loop_test(test_case, network_partition_is_reported, 0, select_iteration_count(1, 6));
    tcase_add_loop_test(test_case, orderly_close_reports_no_error, 0, 3);
    tcase_add_test(test_case, close_waits_for_unacknowledged_sends);
    tcase_add_test(test_case, close_times_out_if_the_peer_sends_messages_but_accepts_none);
    tcase_add_loop_test(test_case, connect_with_wrong_secret_is_rejected, 0, 2);
    tcase_add_test(test_case, connect_timeout_names_both_ports_and_each_method);
    tcase_add_test(test_case, connect_falls_back_to_ud_after_rdma_cm_timeout);
    tcase_add_test(test_case, connect_falls_back_to_ud_after_rdma_establish_fails);
    tcase_add_test(test_case, iwarp_connect_timeout_does_not_destroy_queue_pair);
    tcase_add_test(test_case, concurrent_ud_requests_are_all_sent_in_order);
    tcase_add_test(test_case, idle_regions_are_evicted_to_create_queue_pair);
    tcase_add_loop_test(test_case, completion_error_fails_operation_and_endpoint, 0, 2);
}
