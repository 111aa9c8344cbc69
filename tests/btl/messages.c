#include "tests/btl/common.h"

static size_t get_max_message(void)
{
    return pincache_btl_attributes(left->module)->max_message;
}

static size_t last_length;
static uint8_t last_tag;

static void check_content(struct node *, struct pincache_btl_endpoint *, uint8_t tag, void *data,
                          size_t length)
{
    ck_assert(matches_pattern(data, length, tag));
    last_length = length;
    last_tag = tag;
}

START_TEST(every_size_arrives_intact_and_in_order)
{
    struct node *to = _i ? left : right;
    struct pincache_btl_endpoint *endpoint = add_peer(left, to);
    uint32_t count = 0;

    for (size_t length = 8; length < get_max_message(); length += 1 + length / 16)
        send_numbered_message(endpoint, 0, count++, length);
    send_numbered_message(endpoint, 0, count++, get_max_message());
    WAIT_UNTIL(to->received_count == count);
    ck_assert_uint_eq(pincache_btl_endpoint_name(to->last_sender), left->name);
}
END_TEST

START_TEST(random_sizes_arrive_intact)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    uint32_t count = is_verbs_selected() ? 300 : 5000;
    unsigned seed = 1;

    for (uint32_t i = 0; i < count; i++) {
        send_numbered_message(endpoint, 0, i,
                              8 + rand_r(&seed) % ((get_max_message() - 8) >> rand_r(&seed) % 12));
        if (rand_r(&seed) % 16 == 0)
            progress_all_nodes();
    }
    WAIT_UNTIL(right->received_count == count);
}
END_TEST

START_TEST(send_now_concatenates_header_and_payload)
{
    static const size_t lengths[][2] = {{0, 0}, {1, 0}, {0, 3}, {14, 1}, {14, 4000}};
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    uint8_t tag = FIRST_STREAM_TAG - 1 - _i;
    char data[5000];

    right->on_message = check_content;
    fill_pattern(data, sizeof(data), tag);
    ck_assert(!pincache_btl_ready(endpoint));
    ck_assert_int_eq(pincache_btl_send_now(endpoint, tag, data, 1, nullptr, 0), -EAGAIN);
    WAIT_UNTIL(pincache_btl_ready(endpoint));
    ASSERT_SUCCESS(pincache_btl_send_now(endpoint, tag, data, lengths[_i][0], data + lengths[_i][0],
                                         lengths[_i][1]));
    WAIT_UNTIL(right->received_count == 1);
    ck_assert_uint_eq(last_length, lengths[_i][0] + lengths[_i][1]);
    ck_assert_uint_eq(last_tag, tag);
}
END_TEST

static unsigned callback_count;

static void count_and_free_message(struct pincache_btl_message *message, int status)
{
    ck_assert_int_eq(status, 0);
    ck_assert_uint_eq(message->room[0], 42);
    callback_count++;
    pincache_btl_free(message);
}

START_TEST(send_either_returns_one_or_runs_done_once)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    bool in_place = pincache_btl_attributes(left->module)->copy_limit != SIZE_MAX;
    static char data[3001];
    unsigned queued_count = 0;

    right->on_message = check_content;
    fill_pattern(data, sizeof(data), 1);
    for (int i = 0; i < 200; i++) {
        struct pincache_btl_message *message;
        int ret;

        ASSERT_SUCCESS(pincache_btl_alloc(left->module, sizeof(data) + 100, &message));
        message->length = in_place && i % 2 ? 13 : sizeof(data);
        memcpy(message->data, data, message->length);
        message->payload = data + message->length;
        message->payload_length = sizeof(data) - message->length;
        message->room[0] = 42;
        message->done = count_and_free_message;
        ASSERT_SUCCESS(ret = pincache_btl_send(endpoint, 1, message));
        if (ret == 1)
            pincache_btl_free(message);
        queued_count += ret == 0;
        if (i % 20 == 0)
            WAIT_UNTIL(right->received_count == (size_t)i + 1);
    }
    WAIT_UNTIL(right->received_count == 200 && callback_count >= queued_count);
    ck_assert_uint_gt(queued_count, 0);
    ck_assert_uint_eq(callback_count, queued_count);
    ck_assert_uint_eq(last_length, sizeof(data));
}
END_TEST

START_TEST(invalid_message_is_refused_and_remains_usable)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct pincache_btl_message *message;

    ck_assert_int_eq(pincache_btl_alloc(left->module, get_max_message() + 1, &message), -EMSGSIZE);
    ck_assert_int_eq(pincache_btl_send_now(endpoint, 0, "", 1, "", SIZE_MAX), -EMSGSIZE);

    ASSERT_SUCCESS(pincache_btl_alloc(right->module, 8, &message));
    ck_assert_int_eq(pincache_btl_send(endpoint, 0, message), -EINVAL);
    pincache_btl_free(message);

    ASSERT_SUCCESS(pincache_btl_alloc(left->module, 8, &message));
    message->length = 9;
    ck_assert_int_eq(pincache_btl_send(endpoint, 0, message), -EINVAL);
    message->length = 0;
    message->payload = "x";
    message->payload_length = 1;
    ck_assert_int_eq(pincache_btl_send(endpoint, 0, message), -EINVAL);
    message->done = count_and_free_message;
    message->length = 8;
    message->payload_length = get_max_message() - 7;
    ck_assert_int_eq(pincache_btl_send(endpoint, 0, message),
                     is_verbs_selected() ? -EINVAL : -EMSGSIZE);
    message->done = nullptr;
    message->payload_length = 0;
    ASSERT_SUCCESS(pincache_btl_send(endpoint, 0, message));
    WAIT_UNTIL(right->received_count == 1);
}
END_TEST

START_TEST(coalesced_messages_are_sent_without_a_further_call)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);

    for (size_t round = 1; round <= 5; round++) {
        for (int i = 0; i < 20; i++)
            WAIT_UNTIL(pincache_btl_send_now(endpoint, 0, "x", 1, nullptr, 0) == 0);
        WAIT_UNTIL(right->received_count == 20 * round, progress_node(right));
    }
}
END_TEST

static void reply_from_callback(struct node *node, struct pincache_btl_endpoint *from, uint8_t,
                                void *, size_t)
{
    send_numbered_message(from, 1, (uint32_t)node->received_count, 8);
}

/* After the last round's callback, `right` makes no call that could post the reply. */
START_TEST(message_from_a_callback_is_sent_without_a_further_call)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);

    right->on_message = reply_from_callback;
    for (uint32_t round = 0; round <= 200; round++) {
        ASSERT_SUCCESS(pincache_btl_send_now(endpoint, 1, nullptr, 0, nullptr, 0));
        WAIT_UNTIL(right->received_count == round + 1, progress_node(right));
        if (round < 200)
            send_numbered_message(right->last_sender, 0, round, 8);
        WAIT_UNTIL(left->received_count == 2 * round + 1 + (round < 200), progress_node(left));
    }
}
END_TEST

START_TEST(receiver_that_does_not_poll_applies_backpressure_without_loss)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    uint32_t count = 0;

    while (pincache_btl_ready(endpoint)) {
        ck_assert_uint_lt(count * get_max_message(), 1 << 30);
        send_numbered_message(endpoint, 0, count++, get_max_message());
    }
    for (int i = 0; i < 100; i++)
        send_numbered_message(endpoint, 0, count++, 8 + 80 * i);
    ck_assert_uint_eq(right->received_count, 0);

    /* The sender makes no more calls. */
    WAIT_UNTIL(right->received_count == count, progress_node(right));
    WAIT_UNTIL(pincache_btl_ready(endpoint));
}
END_TEST

START_TEST(many_senders_to_one_slow_receiver_lose_nothing)
{
    constexpr int MAX_SENDERS = 5;
    int sender_count = is_pinned_memory_limited() ? 2 : MAX_SENDERS;
    uint32_t message_count = is_verbs_selected() ? 400 : 5000;
    struct pincache_btl_endpoint *endpoints[MAX_SENDERS];
    struct node *senders[MAX_SENDERS];

    for (int i = 0; i < sender_count; i++) {
        senders[i] = open_node(10 + i);
        endpoints[i] = add_peer(senders[i], right);
    }
    for (uint32_t number = 0; number < message_count; number++)
        for (int i = 0; i < sender_count; i++)
            send_numbered_message(endpoints[i], i, number, 8 + number % 2000);
    WAIT_UNTIL(right->received_count == sender_count * message_count);
    for (int i = 0; i < sender_count; i++)
        close_node(senders[i]);
}
END_TEST

static void reply_and_make_progress(struct node *node, struct pincache_btl_endpoint *from, uint8_t,
                                    void *data, size_t)
{
    static uint32_t expected_number;
    uint32_t number = *(uint32_t *)data;

    ck_assert_uint_eq(number, expected_number++);
    send_numbered_message(from, 0, number, 64);
    if (number % 3)
        pincache_btl_progress(node->btl);
    ck_assert_uint_eq(*(uint32_t *)data, number);
}

START_TEST(callback_can_send_and_make_progress)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);

    right->on_message = reply_and_make_progress;
    for (uint32_t i = 0; i < 300; i++)
        WAIT_UNTIL(pincache_btl_send_now(endpoint, 1, &i, sizeof(i), nullptr, 0) == 0);
    WAIT_UNTIL(left->received_count == 300);
}
END_TEST

static void resend_message(struct node *, struct pincache_btl_endpoint *from, uint8_t tag, void *,
                           size_t)
{
    ASSERT_SUCCESS(pincache_btl_send_now(from, tag, nullptr, 0, nullptr, 0));
}

START_TEST(messages_to_self_do_not_starve_other_peers)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct pincache_btl_endpoint *self = connect_nodes(right, right);

    right->on_message = resend_message;
    ASSERT_SUCCESS(pincache_btl_send_now(self, 1, nullptr, 0, nullptr, 0));
    progress_node(right);
    send_numbered_message(endpoint, 0, 0, 8);
    /* The calls below end before the progress thread could poll instead. */
    usleep(1000);
    for (int i = 0; i < 100; i++)
        pincache_btl_progress(right->btl);
    if (is_verbs_selected()) /* the device delivers the message asynchronously */
        WAIT_UNTIL(right->received_counts[0] == 1, progress_node(right));
    ck_assert_uint_eq(right->received_counts[0], 1);
}
END_TEST

void add_message_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "messages");

    tcase_add_loop_test(tcase, every_size_arrives_intact_and_in_order, 0, 2);
    tcase_add_test(tcase, random_sizes_arrive_intact);
    tcase_add_loop_test(tcase, send_now_concatenates_header_and_payload, 0, 5);
    tcase_add_test(tcase, send_either_returns_one_or_runs_done_once);
    tcase_add_test(tcase, invalid_message_is_refused_and_remains_usable);
    tcase_add_test(tcase, coalesced_messages_are_sent_without_a_further_call);
    tcase_add_test(tcase, message_from_a_callback_is_sent_without_a_further_call);
    tcase_add_test(tcase, receiver_that_does_not_poll_applies_backpressure_without_loss);
    tcase_add_test(tcase, many_senders_to_one_slow_receiver_lose_nothing);
    tcase_add_test(tcase, callback_can_send_and_make_progress);
    tcase_add_test(tcase, messages_to_self_do_not_starve_other_peers);
}
