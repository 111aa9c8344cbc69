/* Receivers that fall behind. They may delay only their own traffic, and memory stays bounded. */
#include "tests/btl/common.h"

#include <limits.h>
#include <malloc.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <time.h>

constexpr size_t BACKLOG_BYTES = 64 << 20;

uint32_t send_until_paused(struct node *sender, struct pincache_btl_endpoint *endpoint)
{
    size_t length = pincache_btl_attributes(sender->module)->max_message;
    size_t min_count = BACKLOG_BYTES / (length + 128);
    double last_send_time = get_time_seconds();
    uint32_t count = 0;

    /* The emulated adapter can stall for longer than a socket. */
    while (count < min_count ||
           get_time_seconds() - last_send_time < (is_verbs_selected() ? 2 : 0.3)) {
        if (!pincache_btl_ready(endpoint)) {
            check_timeout(last_send_time, "pincache_btl_ready(endpoint)", __FILE__, __LINE__);
            usleep(100);
            continue;
        }
        if (count > 3 * min_count)
            ck_abort_msg("%u messages of %zu bytes were accepted", count, length);
        send_numbered_message(endpoint, 0, count++, length);
        last_send_time = get_time_seconds();
    }
    return count;
}

START_TEST(backlog_of_messages_to_self_is_bounded)
{
    uint32_t count = send_until_paused(left, connect_nodes(left, left));

    WAIT_UNTIL(left->received_count == count);
}
END_TEST

/* On tcp, each message arrives in a receive buffer that the data of the puts fills. */
START_TEST(waiting_messages_keep_no_transport_buffer_allocated)
{
    constexpr size_t PUT_LENGTH = 8192;
    uint32_t message_count = is_verbs_selected() ? 1500 : 8000;
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put =
        make_transfer(create_buffer(left, PUT_LENGTH, ALL_ACCESS),
                      create_buffer(right, PUT_LENGTH, ALL_ACCESS), PUT_LENGTH, &counter);
    struct mallinfo2 initial = mallinfo2();

    for (uint32_t i = 0; i < message_count; i++) {
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &put));
        send_numbered_message(endpoint, 0, i, 8);
        if (i % 16 == 0)
            WAIT_UNTIL(counter.count == i + 1, progress_node(left));
    }

    struct mallinfo2 final = mallinfo2();

    ck_assert_uint_lt(final.uordblks + final.hblkhd, initial.uordblks + initial.hblkhd + (8 << 20));
    WAIT_UNTIL(right->received_count == message_count && counter.count == message_count);
}
END_TEST

/* Takes every buffer that fits `size` bytes, as a queue to a stopped peer would. */
static void exhaust_pools(struct node *node, size_t size)
{
    for (struct pincache_btl_message *message;
         pincache_btl_alloc(node->module, size, &message) == 0;)
        continue;
}

START_TEST(send_now_to_a_ready_peer_works_when_the_pools_are_exhausted)
{
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20});

    struct node *sender = open_node(3);
    struct pincache_btl_endpoint *endpoint = connect_nodes(sender, right);
    size_t length = pincache_btl_attributes(sender->module)->max_message;
    char *data = map_pages(length);

    exhaust_pools(sender, length);
    for (int i = 0; i < 100; i++) {
        WAIT_UNTIL(pincache_btl_ready(endpoint));
        ASSERT_SUCCESS(pincache_btl_send_now(endpoint, 0, data, length, nullptr, 0));
    }
    WAIT_UNTIL(right->received_count == 100);
    close_node(sender);
}
END_TEST

START_TEST(heap_messages_arrive_intact_and_in_order)
{
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20});

    struct node *sender =
        open_node_with_host((struct pincache_btl_host){.name = 3, .heap_messages = true});
    struct pincache_btl_endpoint *endpoint = connect_nodes(sender, right);
    size_t max_length = pincache_btl_attributes(sender->module)->max_message;
    struct pincache_btl_message *message;

    /* These exhaust the pools of the smallest and the largest messages. Closing frees them. */
    for (int i = 0; i < 140'000; i++)
        ASSERT_SUCCESS(pincache_btl_alloc(sender->module, 8, &message));
    for (int i = 0; i < 2100; i++)
        ASSERT_SUCCESS(pincache_btl_alloc(sender->module, max_length, &message));
    for (uint32_t i = 0; i < 300; i++)
        send_numbered_message(endpoint, 0, i, i % 7 == 0 ? max_length : i % 5 == 0 ? 1000 : i);
    WAIT_UNTIL(right->received_count == 300);
    close_node(sender);
}
END_TEST

/* Returns the lowest processor time of several series of flushes, which load does not raise. */
static long measure_flush_ns(struct pincache_btl_endpoint *endpoint)
{
    long min_ns = LONG_MAX;

    for (int series = 0; series < 10; series++) {
        struct timespec start, end;

        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
        for (int i = 0; i < 200; i++)
            pincache_btl_flush(left->module, endpoint);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
        min_ns =
            MIN(min_ns, (end.tv_sec - start.tv_sec) * 1'000'000'000 + end.tv_nsec - start.tv_nsec);
    }
    return min_ns;
}

/* The puts stay unfinished until `left` makes progress. Visiting each would take 100 times longer.
 */
START_TEST(flush_cost_does_not_depend_on_transfers_to_other_peers)
{
    size_t count = is_verbs_selected() ? 2000 : 20000;
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right),
                                 *idle_endpoint = add_peer(left, left);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put = make_transfer(
        create_buffer(left, 8, ALL_ACCESS), create_buffer(right, 8, ALL_ACCESS), 8, &counter);
    long baseline_ns = measure_flush_ns(idle_endpoint);

    for (size_t i = 0; i < count; i++)
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &put));
    ck_assert_int_lt(measure_flush_ns(idle_endpoint), 20 * baseline_ns + 100'000);
    ck_assert_uint_eq(counter.count, 0);
    WAIT_UNTIL(counter.count == count);
}
END_TEST

static struct pincache_btl_transfer nested_get;
static unsigned callback_depth, max_callback_depth;

static void get_and_flush(struct node *node, struct pincache_btl_endpoint *from, uint8_t tag,
                          void *, size_t)
{
    if (++callback_depth > max_callback_depth)
        max_callback_depth = callback_depth;
    ASSERT_SUCCESS(pincache_btl_get(from, &nested_get));
    pincache_btl_flush(node->module, from);
    if (tag)
        pincache_btl_progress(node->btl);
    callback_depth--;
}

/* With index 1, the callback also calls pincache_btl_progress(). */
START_TEST(receive_callbacks_that_flush_do_not_nest)
{
    constexpr size_t COUNT = 300;
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct completion_counter counter = {};

    nested_get = make_transfer(create_buffer(right, 4096, ALL_ACCESS),
                               create_buffer(left, 4096, ALL_ACCESS), 8, &counter);
    right->on_message = get_and_flush;
    for (size_t i = 0; i < COUNT; i++)
        WAIT_UNTIL(pincache_btl_send_now(endpoint, _i, nullptr, 0, nullptr, 0) == 0,
                   progress_node(left));
    WAIT_UNTIL(right->received_count == COUNT);
    ck_assert_uint_eq(counter.count, COUNT);
    ck_assert_uint_le(max_callback_depth, _i ? 16 : 1);
}
END_TEST

START_TEST(close_that_drops_messages_is_an_error_for_the_receiver)
{
    struct pincache_btl_config config = get_test_config();

    config.timeout = is_verbs_selected() ? 5000 : 1000;

    struct node *sender = open_node_with_config(3, &config);
    struct node *receiver = open_node_with_config(4, &config);
    uint32_t count = send_until_paused(sender, connect_nodes(sender, receiver));

    close_node(sender);
    WAIT_UNTIL(receiver->error_count);
    ck_assert_uint_lt(receiver->received_count, count);
    expect_error(receiver, receiver->error, "*lost peer*");
    close_node(receiver);
}
END_TEST

void add_backlog_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "backlog");

    tcase_add_test(tcase, waiting_messages_keep_no_transport_buffer_allocated);
    tcase_add_test(tcase, send_now_to_a_ready_peer_works_when_the_pools_are_exhausted);
    tcase_add_test(tcase, heap_messages_arrive_intact_and_in_order);
    tcase_add_test(tcase, flush_cost_does_not_depend_on_transfers_to_other_peers);
    tcase_add_loop_test(tcase, receive_callbacks_that_flush_do_not_nest, 0, 2);
    if (is_verbs_selected() && !getenv("TEST_LONG"))
        return; /* the emulated adapter needs many seconds for 64 MiB */
    tcase_add_test(tcase, backlog_of_messages_to_self_is_bounded);
    tcase_add_test(tcase, close_that_drops_messages_is_an_error_for_the_receiver);
}
