/* Peers that send too much or read too little, and closing the connections to them. */
#include "tests/btl/tcp/cases.h"

#include <pthread.h>
#include <sys/mman.h>

static constexpr size_t MESSAGE_LENGTH = 100'000;

/* Sends to a receiver that makes no progress, until it pauses the sender. Returns the count. */
static uint32_t send_until_blocked(struct pincache_btl_endpoint *endpoint)
{
    /* The receiver buffers 64 MiB before it pauses the sender. */
    constexpr uint32_t MIN_COUNT = (64 << 20) / MESSAGE_LENGTH;
    double last_send_time = get_time_seconds();
    uint32_t count = 0;

    while (count < MIN_COUNT || get_time_seconds() - last_send_time < 0.1) {
        struct pincache_btl_message *message;

        if (!pincache_btl_ready(endpoint)) {
            usleep(100);
            continue;
        }
        ck_assert_uint_lt(++count, 3 * MIN_COUNT);
        ASSERT_SUCCESS(
            pincache_btl_alloc(pincache_btl_endpoint_module(endpoint), MESSAGE_LENGTH, &message));
        memset(message->data, 0, MESSAGE_LENGTH);
        ASSERT_SUCCESS(pincache_btl_send(endpoint, 0, message));
        last_send_time = get_time_seconds();
    }
    return count;
}

START_TEST(process_with_a_full_backlog_still_serves_transfers_and_sends)
{
    struct node *third = open_node(3);
    struct pincache_btl_endpoint *right_to_third = connect_nodes(right, third);
    struct pincache_btl_endpoint *left_to_right = connect_nodes(left, right);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put =
        make_transfer(create_buffer(third, 4096, ALL_ACCESS),
                      create_buffer(right, 4096, ALL_ACCESS), 8, &counter);
    uint32_t count = send_until_blocked(left_to_right);

    for (uint32_t i = 0; i < 300; i++, count++)
        send_next_message(left, left_to_right, MESSAGE_LENGTH);
    ASSERT_SUCCESS(pincache_btl_put(third->last_sender, &put));
    WAIT_UNTIL(counter.count == 1, progress_node(third));

    /* A put passes the messages that are paused. */
    put.registration = nullptr;
    ASSERT_SUCCESS(pincache_btl_put(left_to_right, &put));
    WAIT_UNTIL(counter.count == 2, progress_node(left));
    ck_assert(counter.status == 0 && !pincache_btl_ready(left_to_right));

    for (uint32_t i = 0; i < 200; i++)
        send_next_message(right, right_to_third, MESSAGE_LENGTH);
    WAIT_UNTIL(third->received_count == 200, progress_node(third));
    ck_assert_uint_eq(right->received_count, 0);
    WAIT_UNTIL(right->received_count == count, progress_node(right));
    close_node(third);
}
END_TEST

/* The raw peer reads everything, so only the lack of credit can stop the sender. */
START_TEST(empty_messages_stop_at_the_credit_limit_and_resume_after_a_grant)
{
    constexpr size_t WINDOW_COUNT = PC_FRAME_CREDIT_WINDOW / PC_FRAME_MESSAGE_OVERHEAD;
    /* One write may overdraw the credit by up to 256 messages. */
    constexpr size_t MAX_COUNT = WINDOW_COUNT + 256;
    static char bytes[1 << 16];
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);
    double last_send_time = get_time_seconds();
    size_t sent_count = 0, received_size = 0;

    while (sent_count < WINDOW_COUNT || get_time_seconds() - last_send_time < 0.1) {
        if (pincache_btl_send_now(right->last_sender, 0, nullptr, 0, nullptr, 0) == 0) {
            last_send_time = get_time_seconds();
            if (++sent_count % 64 != 0)
                continue;
        }

        ssize_t size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

        received_size += size > 0 ? size : 0;
        progress_node(right);
        if (sent_count > MAX_COUNT)
            ck_abort_msg("%zu messages were sent with credit for %zu", sent_count, WINDOW_COUNT);
    }
    ck_assert_uint_ge(received_size / PC_FRAME_MIN_HEADER_SIZE, WINDOW_COUNT);
    ck_assert(!pincache_btl_ready(right->last_sender));
    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_CONTROL,
                                           .credit_limit = 2 * PC_FRAME_CREDIT_WINDOW});
    WAIT_UNTIL(pincache_btl_ready(right->last_sender));
}
END_TEST

/*
 * The raw peer reads everything, but in small pieces, and grants no credit. The sender's socket is
 * then always nearly full, so each write ends inside a message.
 */
START_TEST(partly_written_message_does_not_bypass_the_credit_limit)
{
    /* One write of about 4 MiB may overdraw the credit. */
    constexpr size_t MAX_SIZE = PC_FRAME_CREDIT_WINDOW + (5 << 20);
    constexpr uint32_t MESSAGE_COUNT = 3 * MAX_SIZE / MESSAGE_LENGTH;
    static char bytes[1 << 16];
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);
    size_t received_size = 0;

    for (uint32_t i = 0; i < MESSAGE_COUNT; i++)
        send_next_message(right, right->last_sender, MESSAGE_LENGTH);
    for (double last_read_time = get_time_seconds();
         received_size < PC_FRAME_CREDIT_WINDOW - MESSAGE_LENGTH ||
         get_time_seconds() - last_read_time < 0.2;
         progress_node(right)) {
        ssize_t size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

        if (size > 0) {
            received_size += size;
            last_read_time = get_time_seconds();
        }
    }
    ck_assert_uint_le(received_size, MAX_SIZE);
    close(fd);
    expect_error(right, -ECONNRESET, "*without a close notification*");
}
END_TEST

static void *remove_endpoint(void *endpoint)
{
    pincache_btl_remove_endpoint(endpoint);
    return nullptr;
}

START_TEST(close_completes_under_mutual_backpressure)
{
    struct pincache_btl_endpoint *left_to_right = connect_nodes(left, right);
    struct pincache_btl_endpoint *right_to_left = right->last_sender;
    pthread_t thread;

    send_until_blocked(left_to_right);
    send_until_blocked(right_to_left);

    double start_time = get_time_seconds();

    pthread_create(&thread, nullptr, remove_endpoint, right_to_left);
    remove_endpoint(left_to_right);
    pthread_join(thread, nullptr);
    ck_assert_double_lt(get_time_seconds() - start_time, (double)get_test_config().timeout / 1000);
}
END_TEST

START_TEST(close_warns_if_the_peer_reads_nothing)
{
    struct node *node = open_node_with_timeout(3, 500);
    int log_fd = memfd_create("stderr", 0), saved_stderr = dup(STDERR_FILENO);
    char text[512] = "";

    raw_connect_and_send(node, RAW_PEER_NAME);
    for (uint32_t i = 0; i < 200; i++)
        send_next_message(node, node->last_sender, MESSAGE_LENGTH);
    dup2(log_fd, STDERR_FILENO);
    close_node(node);
    dup2(saved_stderr, STDERR_FILENO);
    ck_assert_int_gt(pread(log_fd, text, sizeof(text) - 1, 0), 0);
    ck_assert_msg(strstr(text, "unsent") && strstr(text, "[0,9]"), "%s", text);
}
END_TEST

/* Keeps several copies of the GET `request` pending at `right`, until the connection ends. */
static void *repeat_gets(void *request)
{
    const struct pc_frame *get = request;
    void *destination = map_pages(get->length);
    int fd = raw_authenticate(right, RAW_PEER_NAME);

    for (int i = 0; i < 4; i++)
        raw_send_header(fd, get);
    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_MESSAGE});
    while (recv(fd, destination, get->length, MSG_WAITALL) > 0)
        raw_send_header(fd, get);
    close(fd);
    return nullptr;
}

START_TEST(close_completes_although_the_peer_keeps_sending_requests)
{
    constexpr size_t LENGTH = 16 << 20;
    struct pc_frame get =
        make_request(PC_FRAME_GET, create_buffer(right, LENGTH, ALL_ACCESS), LENGTH);
    pthread_t thread;

    pthread_create(&thread, nullptr, repeat_gets, &get);
    WAIT_UNTIL(right->received_count == 1);
    pincache_btl_remove_endpoint(right->last_sender);
    pthread_join(thread, nullptr);
}
END_TEST

/* Sends messages on the socket `*fd` and discards its input, until the connection ends. */
static void *repeat_messages(void *fd)
{
    static char frame[PC_FRAME_MIN_HEADER_SIZE + MESSAGE_LENGTH], input[1 << 20];

    pc_frame_encode(&(struct pc_frame){.type = PC_FRAME_MESSAGE, .length = MESSAGE_LENGTH}, frame);
    while (send(*(int *)fd, frame, sizeof(frame), MSG_NOSIGNAL) > 0)
        while (recv(*(int *)fd, input, sizeof(input), MSG_DONTWAIT) > 0)
            ;
    return nullptr;
}

/* The closing side keeps granting credit. The acknowledgements of those frames are no progress. */
START_TEST(close_times_out_if_the_peer_sends_messages_but_grants_no_credit)
{
    struct node *node = open_node_with_timeout(3, 500);
    int fd = raw_connect_and_send(node, RAW_PEER_NAME);
    pthread_t thread;

    for (uint32_t i = 0; i < 200; i++)
        send_next_message(node, node->last_sender, MESSAGE_LENGTH);
    pthread_create(&thread, nullptr, repeat_messages, &fd);

    double start_time = get_time_seconds();

    close_node(node);
    ck_assert_double_ge(get_time_seconds() - start_time, 0.5);
    pthread_join(thread, nullptr);
    close(fd);
}
END_TEST

/* The peer reads nothing for longer than the timeout, while the sender's socket is full. */
START_TEST(peer_that_does_not_read_is_not_declared_lost)
{
    struct node *sender = open_node_with_timeout(3, 1000);
    int fd = raw_connect_and_send(sender, RAW_PEER_NAME);

    while (pincache_btl_ready(sender->last_sender))
        send_next_message(sender, sender->last_sender, MESSAGE_LENGTH);
    usleep(3'500'000);
    progress_node(sender);
    ck_assert_msg(sender->error_count == 0, "%s", sender->error_text);
    close(fd);
    close_node(sender);
}
END_TEST

void add_flow_control_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "flow control");

    tcase_add_test(tcase, process_with_a_full_backlog_still_serves_transfers_and_sends);
    tcase_add_test(tcase, empty_messages_stop_at_the_credit_limit_and_resume_after_a_grant);
    tcase_add_test(tcase, partly_written_message_does_not_bypass_the_credit_limit);
    tcase_add_test(tcase, close_completes_under_mutual_backpressure);
    tcase_add_test(tcase, close_warns_if_the_peer_reads_nothing);
    tcase_add_test(tcase, close_completes_although_the_peer_keeps_sending_requests);
    tcase_add_test(tcase, close_times_out_if_the_peer_sends_messages_but_grants_no_credit);
    tcase_add_test(tcase, peer_that_does_not_read_is_not_declared_lost);
}
