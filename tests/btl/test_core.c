/* The core's policies for flow control, keep-alive, closing and connecting, on a mock transport. */
#include "tests/btl/mock_transport.h"
#include "tests/support/node.h"

#include <pthread.h>
#include <stdcountof.h>
#include <sys/mman.h>

constexpr size_t TIMEOUT_MS = 400;

/* `endpoint` leads from `node` to `peer`, which only supplies a modex. */
static struct node *node, *peer;
static struct mock_module *mock;
static struct pincache_btl_endpoint *endpoint;
static struct pc_connection *connection;

/* Evaluates `expression` under the lock of the mock module. */
#define WITH_LOCK(expression)                                                                      \
    (pc_module_acquire_lock(&mock->base), (void)(expression), pc_module_release_lock(&mock->base))

static void open_nodes(void)
{
    struct pincache_btl_config config = get_test_config();

    config.transport = PINCACHE_TRANSPORT_TCP;
    config.timeout = TIMEOUT_MS;
    node = open_node_with_config(1, &config);
    peer = open_node_with_config(2, &config);
    mock = (struct mock_module *)node->module;
    endpoint = add_peer(node, peer);
}

static void close_nodes(void)
{
    close_node(node);
    close_node(peer);
}

static void connect_endpoint(uint32_t send_window, uint32_t receive_window)
{
    mock->send_window = send_window;
    mock->receive_window = receive_window;
    ck_assert_int_eq(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0), -EAGAIN);
    WAIT_UNTIL(pincache_btl_ready(endpoint));
    connection = mock->last_connection;
}

static void send_message(uint8_t tag)
{
    struct pincache_btl_message *message;

    ASSERT_SUCCESS(pincache_btl_alloc(node->module, 8, &message));
    ASSERT_SUCCESS(pincache_btl_send(endpoint, tag, message));
}

static int start_get(struct registered_buffer local, size_t length,
                     struct completion_counter *counter)
{
    struct registered_buffer remote = {.registration = &(struct pincache_btl_registration){}};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, length, counter);

    return pincache_btl_get(endpoint, &transfer);
}

static void start_empty_get(struct completion_counter *counter)
{
    ASSERT_SUCCESS(start_get((struct registered_buffer){}, 0, counter));
}

static void assert_posted(const char *expected_tags)
{
    progress_node(node);
    WAIT_UNTIL(mock->posted_count >= strlen(expected_tags));
    WITH_LOCK(({ ck_assert_str_eq(mock->posted_tags, expected_tags); }));
}

/* Delivers a message that costs one credit. Its `length` is at most MOCK_MAX_MESSAGE. */
static void deliver_message(struct pc_connection *from, uint8_t tag, size_t length)
{
    static uint64_t data[MOCK_MAX_MESSAGE / sizeof(uint64_t)];

    pc_module_acquire_lock(&mock->base);
    pc_connection_deliver_message(from, tag, data, length, nullptr);
    pc_connection_return_credits(from, 1, 0);
    pc_module_release_lock(&mock->base);
}

/* Waits until the progress thread has polled twice, so that it has posted what was scheduled. */
static void wait_for_async_polls(void)
{
    unsigned initial_count = mock->poll_count;

    WAIT_UNTIL(mock->poll_count >= initial_count + 2, usleep(1000));
}

START_TEST(operations_keep_their_order_across_classes)
{
    struct completion_counter counter = {};

    send_message('a');
    start_empty_get(&counter);
    send_message('b');
    start_empty_get(&counter);
    assert_posted("aRbR");
    WAIT_UNTIL(counter.count == 2);
}
END_TEST

START_TEST(rma_passes_messages_that_have_no_credit)
{
    struct completion_counter counter = {};

    connect_endpoint(1, 0);
    send_message('a');
    send_message('b');
    send_message('c');
    start_empty_get(&counter);
    assert_posted("aR");
    ck_assert(!pincache_btl_ready(endpoint));

    WITH_LOCK(pc_connection_receive_credit(connection, 2));
    assert_posted("aRb");

    /* An update that arrives late does not lower the limit. */
    WITH_LOCK(
        (pc_connection_receive_credit(connection, 3), pc_connection_receive_credit(connection, 1)));
    assert_posted("aRbc");
    WAIT_UNTIL(pincache_btl_ready(endpoint) && counter.count == 1);
}
END_TEST

START_TEST(partly_posted_operation_is_finished_first)
{
    struct pc_op message = {.kind = PC_OP_SEND, .sequence = UINT32_MAX}, put = {.kind = PC_OP_PUT};
    struct pc_flow_control flow = {.queues = {{.stqh_first = &message}, {.stqh_first = &put}}};

    ck_assert_ptr_eq(pc_flow_peek_operation(&flow), &message);
    put.posted_bytes = 1;
    ck_assert_ptr_eq(pc_flow_peek_operation(&flow), &put);

    /* The message is now the later one, and has no credit. */
    pc_flow_set_windows(&flow, 1, 0);
    flow.sent_count = 2;
    message.sequence = 1;
    message.posted_bytes = 1;
    put.posted_bytes = 0;
    ck_assert_ptr_eq(pc_flow_peek_operation(&flow), &message);
}
END_TEST

START_TEST(credits_wrap_around)
{
    connect_endpoint(1, 0);
    WITH_LOCK(connection->flow.send_limit = connection->flow.sent_count = UINT32_MAX);
    for (int i = 0; i < 3; i++)
        send_message('a' + i);
    WITH_LOCK(pc_connection_receive_credit(connection, 1));
    assert_posted("ab");
    WITH_LOCK(pc_connection_receive_credit(connection, 2));
    assert_posted("abc");
}
END_TEST

START_TEST(credit_is_granted_by_half_windows)
{
    connect_endpoint(0, 8);
    for (int i = 0; i < 3; i++)
        deliver_message(connection, 0, 8);
    WAIT_UNTIL(node->received_count == 3);
    ck_assert_uint_eq(mock->credit_limit, 0);

    /* The application does not poll. */
    deliver_message(connection, 0, 8);
    WAIT_UNTIL(mock->credit_limit == 4 + 8, usleep(1000));
    WITH_LOCK(pc_connection_return_credits(connection, 0, 8));
    WAIT_UNTIL(mock->credit_limit == 4 + 16, usleep(1000));
}
END_TEST

START_TEST(full_backlog_pauses_only_its_sources)
{
    struct node *other_peer = open_node(3);

    connect_endpoint(0, 2);

    struct pc_connection *busy_connection = connection;

    for (int i = 0; i < 63; i++)
        deliver_message(busy_connection, 0, MOCK_MAX_MESSAGE);
    WAIT_UNTIL(mock->release_count == 63, usleep(1000)); /* the progress thread copies them */
    ck_assert_ptr_null(mock->paused_connection);
    deliver_message(busy_connection, 0, MOCK_MAX_MESSAGE);
    WAIT_UNTIL(mock->paused_connection == busy_connection, usleep(1000));
    ck_assert_uint_eq(mock->credit_limit, 64 + 2);

    node->progress_disabled = true;
    endpoint = add_peer(node, other_peer);
    connect_endpoint(0, 2);
    deliver_message(connection, 0, 8);
    wait_for_async_polls();
    ck_assert_ptr_eq(mock->paused_connection, busy_connection);

    WAIT_UNTIL(node->received_count == 65, progress_node(node));
    ck_assert_ptr_null(mock->paused_connection);
    close_node(other_peer);
}
END_TEST

static void ignore_message(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
}

START_TEST(pause_holds_back_only_messages_without_a_handler)
{
    struct completion_counter counter = {};

    pincache_btl_set_handler(node->btl, 'H', ignore_message, nullptr);
    connect_endpoint(1, 0);
    send_message('a');
    send_message('b');
    send_message('H');
    WITH_LOCK((pc_connection_receive_pause(connection, true),
               pc_connection_receive_credit(connection, 10)));
    send_message('c');
    send_message('H');
    start_empty_get(&counter);
    assert_posted("aHHR");
    ck_assert(!pincache_btl_ready(endpoint));
    WITH_LOCK(pc_connection_receive_pause(connection, false));
    assert_posted("aHHRbc");
    WAIT_UNTIL(pincache_btl_ready(endpoint) && counter.count == 1);
}
END_TEST

/* A message is coalesced only if the sends are close together, so the bursts are repeated. */
START_TEST(only_the_tail_of_a_burst_is_coalesced)
{
    unsigned sent_count = 0, max_queued_count = 0;

    connect_endpoint(0, 0);
    for (int i = 0; i < 5; i++) {
        usleep(100);
        send_message(0);
        ck_assert_uint_eq(mock->posted_count, ++sent_count);
    }
    for (int round = 0; round < 100; round++) {
        progress_node(node);
        for (int i = 0; i < 200; i++) {
            send_message(0);

            unsigned queued_count = ++sent_count - mock->posted_count;

            if (i < 2 && queued_count)
                ck_abort_msg("message %d of a burst was not posted at once", i);
            if (queued_count > max_queued_count)
                max_queued_count = queued_count;
        }
        WAIT_UNTIL(mock->posted_count == sent_count, usleep(100));
    }
    ck_assert_uint_le(max_queued_count, MOCK_MAX_COALESCED_BYTES / (8 + 64));
#ifndef __SANITIZE_THREAD__ /* whose sends can be too slow to form a burst */
    ck_assert_uint_gt(max_queued_count, 0);
#endif
}
END_TEST

static atomic_uint unanswered_ms;

static void report_unanswered(struct pc_connection_status *out)
{
    out->unanswered_ms = unanswered_ms;
}

START_TEST(silent_host_fails_at_the_timeout)
{
    unanswered_ms = TIMEOUT_MS - 1;
    mock->on_query_status = report_unanswered;
    connect_endpoint(0, 0);
    WAIT_UNTIL(mock->probe_count >= 2, usleep(1000));
    ck_assert(pincache_btl_ready(endpoint));
    unanswered_ms = TIMEOUT_MS;
    expect_error(node, -ETIMEDOUT, "*(mock) lost peer *0,2*: its host has not answered for 0.4 s*");
    WAIT_UNTIL(mock->destroy_count == 1);
}
END_TEST

static double drain_end_time;
static unsigned close_query_count;

/* The data is acknowledged slowly until `drain_end_time`, and the notification after 3 queries. */
static void report_slow_drain(struct pc_connection_status *out)
{
    bool is_draining = get_time_seconds() < drain_end_time;

    if (mock->destroy_count || (is_draining && mock->close_count))
        ck_abort_msg("the connection was closed before its data was acknowledged");
    out->acknowledged_bytes = (uint64_t)(get_time_seconds() * 100);
    out->unacknowledged_bytes = is_draining || (mock->close_count && ++close_query_count < 3);
}

START_TEST(close_waits_for_slow_data_and_then_for_the_notification)
{
    connect_endpoint(0, 0);
    drain_end_time = get_time_seconds() + 2.0 * TIMEOUT_MS / 1000;
    WITH_LOCK(mock->on_query_status = report_slow_drain);
    pincache_btl_remove_endpoint(endpoint);
    ck_assert_uint_eq(mock->close_count, 1);
    ck_assert_uint_ge(close_query_count, 3);
    WAIT_UNTIL(mock->destroy_count == 1);
}
END_TEST

START_TEST(close_that_times_out_warns_and_sends_no_notification)
{
    struct completion_counter counter = {};
    int log_fd = memfd_create("log", 0);
    char text[512] = "";

    connect_endpoint(0, 0);
    WITH_LOCK(mock->is_full = true);
    start_empty_get(&counter);
    dup2(log_fd, STDERR_FILENO);

    double start_time = get_time_seconds();

    pincache_btl_remove_endpoint(endpoint);
    ck_assert_double_ge(get_time_seconds() - start_time, TIMEOUT_MS / 1000.0);
    ck_assert_uint_eq(mock->close_count, 0);
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, -ECANCELED);
    ck_assert_int_gt(pread(log_fd, text, sizeof(text) - 1, 0), 0);
    ck_assert_msg(strstr(text, "closing with data unsent: peer [0,2]"), "%s", text);
}
END_TEST

START_TEST(removed_endpoint_gets_no_more_callbacks)
{
    connect_endpoint(0, 0);
    deliver_message(connection, 0, 8);
    WITH_LOCK(pc_connection_fail(connection, -EIO, "injected"));
    pincache_btl_remove_endpoint(endpoint);
    WAIT_UNTIL(mock->release_count == 1);
    ck_assert_uint_eq(node->received_count + node->error_count, 0);
}
END_TEST

/* Index 0 loses a committed operation, 1 a paused message, and 2 a partly posted get. */
START_TEST(peer_close_that_loses_an_operation_is_a_failure)
{
    struct completion_counter counter = {};

    connect_endpoint(0, 0);
    WITH_LOCK(mock->is_full = true);
    if (_i == 1) {
        WITH_LOCK(pc_connection_receive_pause(connection, true));
        send_message('a');
    }
    if (_i == 2) {
        start_empty_get(&counter);
        WITH_LOCK(STAILQ_FIRST(&connection->flow.queues[PC_CLASS_RMA])->posted_bytes = 1);
    }
    WITH_LOCK(pc_connection_receive_close(connection, _i == 0));
    WAIT_UNTIL(mock->destroy_count == 1);
    progress_for_seconds(0.01);
    ck_assert_int_eq(node->error_count, 1);
    expect_error(node, -ECONNRESET, "*lost peer*closed the connection while operations*");
    WAIT_UNTIL(counter.count == (_i == 2));
}
END_TEST

START_TEST(reconnect_keeps_the_order_across_classes)
{
    struct completion_counter counter = {};

    connect_endpoint(0, 0);
    WITH_LOCK(mock->is_full = true);
    start_empty_get(&counter);
    send_message('a');
    WITH_LOCK((pc_connection_receive_close(connection, false), mock->is_full = false));
    assert_posted("Ra");
    WAIT_UNTIL(counter.count == 1);
}
END_TEST

START_TEST(reconnect_has_new_credits_and_no_internal_operations)
{
    connect_endpoint(1, 0);
    send_message('a');
    send_message('b'); /* it has no credit, so the peer's close does not lose it */
    pc_module_acquire_lock(&mock->base);
    ck_assert_ptr_nonnull(pc_connection_create_operation(connection));
    pc_connection_receive_close(connection, false);
    pc_module_release_lock(&mock->base);
    assert_posted("ab");
    ck_assert_uint_eq(mock->connect_count, 2);
}
END_TEST

START_TEST(connect_timeout_tries_each_method)
{
    struct completion_counter counter = {};

    mock->ignores_connect = true;
    start_empty_get(&counter);
    expect_error(node, -ETIMEDOUT,
                 "*cannot connect to peer*after 0.2 s while trying method 2*; then *method 1*");
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, -ETIMEDOUT);
    ck_assert_uint_eq(mock->destroy_count, 2);
}
END_TEST

START_TEST(module_failure_fails_present_and_future_endpoints)
{
    connect_endpoint(0, 0);
    WITH_LOCK((pc_module_fail(node->module, -EIO, "first"),
               pc_module_fail(node->module, -EIO, "second")));
    expect_error(node, -EIO, "*(mock): first");
    ck_assert_int_eq(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0), -EIO);
    ck_assert_int_eq(pincache_btl_send_now(add_peer(node, node), 0, nullptr, 0, nullptr, 0), -EIO);
}
END_TEST

/* Offsets in a handshake of the version, the kind, the port index, the name and the secret. */
constexpr size_t VERSION_OFFSET = 3;
constexpr size_t KIND_OFFSET = 4;
constexpr size_t PORT_OFFSET = 5;
constexpr size_t NAME_OFFSET = 8;
constexpr size_t SECRET_OFFSET = 16;

static uint8_t request[PC_HANDSHAKE_SIZE], reply[PC_HANDSHAKE_SIZE];
static struct pc_connection *accepted_connection;
static int accept_result;

static void accept_request(void) PC_REQUIRES(pc_module_lock)
{
    accept_result = pc_handshake_accept_request(peer->module, request, reply, &accepted_connection);
}

/* Has `peer` verify `request` with the byte at `offset` XORed with `mask`. */
static int send_request(size_t offset, uint8_t mask)
{
    WITH_LOCK(pc_handshake_create_request(connection, request));
    request[offset] ^= mask;
    run_on_progress_thread((struct mock_module *)peer->module, accept_request);
    return accept_result;
}

static int check_reply(size_t offset, uint8_t mask)
{
    int ret;

    reply[offset] ^= mask;
    WITH_LOCK(ret = pc_handshake_check_reply(connection, reply));
    reply[offset] ^= mask;
    return ret;
}

START_TEST(corrupt_handshake_is_refused_and_reveals_nothing)
{
    static const size_t offsets[] = {VERSION_OFFSET, KIND_OFFSET, SECRET_OFFSET,
                                     PC_HANDSHAKE_SIZE - 1};
    static const uint8_t zeros[PC_HANDSHAKE_SIZE - PORT_OFFSET];

    connect_endpoint(0, 0);
    for (size_t i = 0; i < countof(offsets); i++) {
        ck_assert_int_eq(send_request(offsets[i], 0x80), -EACCES);
        ck_assert_mem_eq(reply + PORT_OFFSET, zeros, sizeof(zeros));
    }
    ck_assert_int_eq(send_request(0, 0), 0);
    ck_assert_int_eq(check_reply(0, 0), 0);
    ck_assert_int_eq(check_reply(NAME_OFFSET, 1), -EACCES);
    for (size_t i = 0; i < countof(offsets); i++)
        ck_assert_int_eq(check_reply(offsets[i], 0x80), -EACCES);
}
END_TEST

static void establish_and_close(void) PC_REQUIRES(pc_module_lock)
{
    pc_connection_establish(accepted_connection);
    pc_connection_receive_close(accepted_connection, false);
}

/* The peer connects back with the port index from the request, which is not in the modex. */
START_TEST(port_index_of_a_request_is_bounds_checked)
{
    struct pincache_btl_endpoint *reverse_endpoint = add_peer(peer, node);

    connect_endpoint(0, 0);
    ck_assert_int_eq(send_request(PORT_OFFSET, _i ? 255 : 1), 0);
    run_on_progress_thread((struct mock_module *)peer->module, establish_and_close);
    send_numbered_message(reverse_endpoint, 0, 0, 8);
    expect_error(peer, -ENOTCONN, "*cannot connect to peer *0,1*");
}
END_TEST

static atomic_uint callback_count;
static atomic_bool is_callback_released;

static void block_first_callback(struct node *, struct pincache_btl_endpoint *, uint8_t, void *,
                                 size_t)
{
    if (callback_count++ == 0)
        WAIT_UNTIL(is_callback_released, usleep(100));
}

static void *receive_two_messages(void *)
{
    WAIT_UNTIL(node->received_count == 2, progress_node(node));
    return nullptr;
}

START_TEST(messages_go_to_one_thread_at_a_time)
{
    pthread_t thread;

    connect_endpoint(0, 0);
    node->on_message = block_first_callback;
    deliver_message(connection, 0, 8);
    deliver_message(connection, 0, 8);
    ck_assert_int_eq(pthread_create(&thread, nullptr, receive_two_messages, nullptr), 0);
    WAIT_UNTIL(callback_count, usleep(100));
    progress_for_seconds(0.02);
    ck_assert_uint_eq(callback_count, 1);
    is_callback_released = true;
    pthread_join(thread, nullptr);
}
END_TEST

static void deliver_next_message(struct node *, struct pincache_btl_endpoint *, uint8_t, void *,
                                 size_t)
{
    if (node->received_count < 100'000)
        deliver_message(connection, 0, 8);
}

START_TEST(progress_returns_although_callbacks_keep_adding_messages)
{
    connect_endpoint(0, 0);
    node->on_message = deliver_next_message;
    deliver_message(connection, 0, 8);
    WAIT_UNTIL(node->received_count);
    ck_assert_uint_lt(node->received_count, 100'000);
}
END_TEST

/* Index 0 unmaps the middle page, and index 1 makes the last one read-only. */
START_TEST(transfer_that_would_fault_is_refused)
{
    size_t page_size = getpagesize();
    char *pages = map_pages(3 * page_size);
    struct completion_counter counter = {};

    if (_i)
        mprotect(pages + 2 * page_size, page_size, PROT_READ);
    else
        munmap(pages + page_size, page_size);

    struct registered_buffer buffer = register_buffer(node, pages, 3 * page_size, ALL_ACCESS);

    ck_assert_int_eq(start_get(buffer, 3 * page_size, &counter), -EFAULT);
    ASSERT_SUCCESS(start_get(buffer, page_size, &counter));
    WAIT_UNTIL(counter.count == 1);
    pincache_btl_deregister(buffer.registration);
    ck_assert_uint_eq(mock->revoke_count, 1);
}
END_TEST

START_TEST(ranges_are_bounds_checked)
{
    struct registered_buffer buffer = create_buffer(node, 64, ALL_ACCESS);
    struct pincache_btl_registration *registration;

    buffer.data--;
    ck_assert_int_eq(start_get(buffer, 1, nullptr), -EINVAL);
    buffer.data += 65;
    ck_assert_int_eq(start_get(buffer, 1, nullptr), -EINVAL);
    buffer.registration = nullptr;
    ck_assert_int_eq(start_get(buffer, (size_t)PTRDIFF_MAX + 1, nullptr), -EINVAL);
    ck_assert_int_eq(start_get((struct registered_buffer){}, 1, nullptr), -EINVAL);
    ck_assert_int_eq(pincache_btl_register(node->module, (void *)-16, 32, 0, &registration),
                     -EINVAL);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("btl_core");
    TCase *tcase = add_node_case(suite, "core");

    tcase_add_checked_fixture(tcase, open_nodes, close_nodes);
    tcase_add_test(tcase, operations_keep_their_order_across_classes);
    tcase_add_test(tcase, rma_passes_messages_that_have_no_credit);
    tcase_add_test(tcase, partly_posted_operation_is_finished_first);
    tcase_add_test(tcase, credits_wrap_around);
    tcase_add_test(tcase, credit_is_granted_by_half_windows);
    tcase_add_test(tcase, full_backlog_pauses_only_its_sources);
    tcase_add_test(tcase, pause_holds_back_only_messages_without_a_handler);
    tcase_add_test(tcase, only_the_tail_of_a_burst_is_coalesced);
    tcase_add_test(tcase, silent_host_fails_at_the_timeout);
    tcase_add_test(tcase, close_waits_for_slow_data_and_then_for_the_notification);
    tcase_add_test(tcase, close_that_times_out_warns_and_sends_no_notification);
    tcase_add_test(tcase, removed_endpoint_gets_no_more_callbacks);
    tcase_add_loop_test(tcase, peer_close_that_loses_an_operation_is_a_failure, 0, 3);
    tcase_add_test(tcase, reconnect_keeps_the_order_across_classes);
    tcase_add_test(tcase, reconnect_has_new_credits_and_no_internal_operations);
    tcase_add_test(tcase, connect_timeout_tries_each_method);
    tcase_add_test(tcase, module_failure_fails_present_and_future_endpoints);
    tcase_add_test(tcase, corrupt_handshake_is_refused_and_reveals_nothing);
    tcase_add_loop_test(tcase, port_index_of_a_request_is_bounds_checked, 0, 2);
    tcase_add_test(tcase, messages_go_to_one_thread_at_a_time);
    tcase_add_test(tcase, progress_returns_although_callbacks_keep_adding_messages);
    tcase_add_loop_test(tcase, transfer_that_would_fault_is_refused, 0, 2);
    tcase_add_test(tcase, ranges_are_bounds_checked);
    return run_suite(suite);
}
