/* Handlers. The target makes no progress call, unless a test says so. */
#include "tests/btl/common.h"

#include <pthread.h>

constexpr uint8_t REQUEST_TAG = 10;
constexpr uint8_t REPLY_TAG = 11;

/* The requests and the replies carry consecutive numbers. */
static atomic_uint request_count, reply_count, done_count;

static void send_number(struct pincache_btl_endpoint *endpoint, uint8_t tag, uint32_t number,
                        void (*done)(struct pincache_btl_message *message, int status))
{
    struct pincache_btl_message *message;

    ASSERT_SUCCESS(
        pincache_btl_alloc(pincache_btl_endpoint_module(endpoint), sizeof(number), &message));
    memcpy(message->data, &number, sizeof(number));
    message->done = done;

    int ret = pincache_btl_send(endpoint, tag, message);

    ASSERT_SUCCESS(ret);
    if (done && ret == 1)
        done(message, 0);
}

static void count_message(void *context, struct pincache_btl_endpoint *, uint8_t, void *data,
                          size_t)
{
    atomic_uint *count = context;

    if (*(uint32_t *)data != *count)
        ck_abort_msg("got number %u instead of %u", *(uint32_t *)data, *count);
    ++*count;
}

static void count_and_free_message(struct pincache_btl_message *message, int status)
{
    ASSERT_SUCCESS(status);
    pincache_btl_free(message);
    done_count++;
}

static void reply_to_request(void *context, struct pincache_btl_endpoint *from, uint8_t tag,
                             void *data, size_t length)
{
    count_message(context, from, tag, data, length);
    send_number(from, REPLY_TAG, *(uint32_t *)data, count_and_free_message);
}

static void set_handlers(struct node *node)
{
    pincache_btl_set_handler(node->btl, REQUEST_TAG, reply_to_request, &request_count);
    pincache_btl_set_handler(node->btl, REPLY_TAG, count_message, &reply_count);
}

static void wait_for_replies(unsigned count)
{
    WAIT_UNTIL(reply_count == count && done_count == count, usleep(100));
}

/* Index 1 sends to the process itself. */
START_TEST(handlers_reply_in_order_without_any_progress_call)
{
    struct node *target = _i ? left : right;
    struct pincache_btl_endpoint *endpoint = add_peer(left, target);
    uint32_t count = 0;

    set_handlers(left);
    set_handlers(right);
    for (uint32_t burst_length = 1; burst_length <= 1024; burst_length *= 2) {
        for (uint32_t i = 0; i < burst_length; i++)
            send_number(endpoint, REQUEST_TAG, count++, nullptr);
        wait_for_replies(count);
    }
    progress_all_nodes();
    ck_assert_uint_eq(left->received_count + right->received_count, 0);
}
END_TEST

START_TEST(handler_messages_and_puts_pass_a_full_backlog)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put = make_transfer(
        create_buffer(left, 4096, ALL_ACCESS), create_buffer(right, 4096, ALL_ACCESS), 8, &counter);
    uint32_t message_count = send_until_paused(left, endpoint);

    ASSERT_SUCCESS(pincache_btl_put(endpoint, &put));
    WAIT_UNTIL(counter.count == 1, progress_node(left));
    set_handlers(left);
    set_handlers(right);
    for (uint32_t i = 0; i < 100; i++) {
        send_number(endpoint, REQUEST_TAG, i, nullptr);
        wait_for_replies(i + 1);
    }
    ck_assert(!pincache_btl_ready(endpoint) && counter.status == 0);
    WAIT_UNTIL(right->received_count == message_count);
}
END_TEST

static struct pincache_btl_transfer handler_get;

static void reply_after_get(struct pincache_btl_endpoint *endpoint,
                            const struct pincache_btl_transfer *transfer, int status)
{
    ASSERT_SUCCESS(status);
    ck_assert(matches_pattern(transfer->local, transfer->length, 1));
    send_number(endpoint, REPLY_TAG, 0, count_and_free_message);
}

static void start_get(void *, struct pincache_btl_endpoint *from, uint8_t, void *, size_t)
{
    ASSERT_SUCCESS(pincache_btl_get(from, &handler_get));
    pincache_btl_flush(right->module, from); /* it would wait for this handler to return */
    ck_assert_int_eq(pincache_btl_progress(right->btl), 0);
}

START_TEST(transfer_that_a_handler_starts_completes_as_a_handler)
{
    constexpr size_t LENGTH = 256 << 10;
    struct registered_buffer source = create_buffer(left, LENGTH, ALL_ACCESS);

    fill_pattern(source.data, LENGTH, 1);
    handler_get = make_transfer(create_buffer(right, LENGTH, ALL_ACCESS), source, LENGTH, nullptr);
    handler_get.done = reply_after_get;
    set_handlers(left);
    set_handlers(right);
    pincache_btl_set_handler(right->btl, REQUEST_TAG, start_get, nullptr);
    send_number(add_peer(left, right), REQUEST_TAG, 0, nullptr);
    wait_for_replies(1);
}
END_TEST

static atomic_uint running_count;
static atomic_bool must_stop;

static void count_slowly(void *context, struct pincache_btl_endpoint *from, uint8_t tag, void *data,
                         size_t length)
{
    if (running_count++)
        ck_abort_msg("two handlers run at once");
    usleep(200);
    count_message(context, from, tag, data, length);
    running_count--;
}

static void *make_progress(void *node)
{
    while (!must_stop) {
        progress_node(node);
        usleep(50);
    }
    return nullptr;
}

START_TEST(one_handler_runs_at_a_time_and_removal_waits_for_it)
{
    constexpr uint32_t COUNT = 600;
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    pthread_t threads[2];

    set_handlers(left);
    pincache_btl_set_handler(right->btl, REQUEST_TAG, count_slowly, &request_count);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], nullptr, make_progress, right);
    for (uint32_t i = 0; i < COUNT; i++) {
        send_number(endpoint, REQUEST_TAG, i, nullptr);
        if (i == COUNT / 2)
            WAIT_UNTIL(request_count >= COUNT / 4, usleep(100));
    }
    pincache_btl_set_handler(right->btl, REQUEST_TAG, nullptr, nullptr);
    ck_assert_uint_eq(running_count, 0);

    uint32_t handled_count = request_count;

    WAIT_UNTIL(right->received_count == COUNT - handled_count);
    must_stop = true;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], nullptr);
    ck_assert_uint_eq(request_count, handled_count);
}
END_TEST

void add_handler_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "handlers");

    tcase_add_loop_test(tcase, handlers_reply_in_order_without_any_progress_call, 0, 2);
    tcase_add_test(tcase, handler_messages_and_puts_pass_a_full_backlog);
    tcase_add_test(tcase, transfer_that_a_handler_starts_completes_as_a_handler);
    tcase_add_test(tcase, one_handler_runs_at_a_time_and_removal_waits_for_it);
}
