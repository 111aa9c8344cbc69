/* Outages and failed queue pairs lose no message and repeat none. The receiver checks each number.
 */
#include "tests/verbs/common.h"

#include <pthread.h>
#include <stdcountof.h>

static constexpr size_t TRANSFER_SIZE = 40'000;
static constexpr uint32_t MAX_MESSAGES_IN_FLIGHT = 100;

/* One direction of the traffic: messages of all sizes, and a put that a get then verifies. */
struct stream {
    struct node *from, *to;
    struct pincache_btl_endpoint *endpoint;
    struct registered_buffer local, remote;
    struct completion_counter counter;
    unsigned transfer_count, seed;
};

static struct stream create_stream(struct node *from, struct node *to)
{
    return (struct stream){.from = from,
                           .to = to,
                           .endpoint = add_peer(from, to),
                           .local = create_buffer(from, TRANSFER_SIZE, ALL_ACCESS),
                           .remote = create_buffer(to, TRANSFER_SIZE, ALL_ACCESS),
                           .seed = from->name};
}

static uint32_t count_messages_in_flight(const struct stream *stream)
{
    return stream->from->sent_counts[stream->to->name] -
           stream->to->received_counts[stream->from->name];
}

static void start_next_transfer(struct stream *stream)
{
    unsigned number = stream->transfer_count++;
    struct pincache_btl_transfer transfer =
        make_transfer(stream->local, stream->remote, TRANSFER_SIZE, &stream->counter);

    if (number % 2) {
        memset(stream->local.data, 0, TRANSFER_SIZE);
        ASSERT_SUCCESS(pincache_btl_get(stream->endpoint, &transfer));
        return;
    }
    if (number && !matches_pattern(stream->local.data, TRANSFER_SIZE, number - 2))
        ck_abort_msg("get %u has returned other data than the put before it", number - 1);
    fill_pattern(stream->local.data, TRANSFER_SIZE, number);
    ASSERT_SUCCESS(pincache_btl_put(stream->endpoint, &transfer));
}

static void advance_streams(struct stream streams[2])
{
    for (struct stream *stream = streams; stream < streams + 2; stream++) {
        if (stream->from->error_count || stream->counter.status)
            ck_abort_msg("%s", stream->from->error_text);
        for (int i = rand_r(&stream->seed) % 4;
             i > 0 && count_messages_in_flight(stream) < MAX_MESSAGES_IN_FLIGHT; i--)
            send_next_message(stream->from, stream->endpoint,
                              rand_r(&stream->seed) % (i == 3 ? 8000 : 200));
        if (stream->counter.count == stream->transfer_count)
            start_next_transfer(stream);
    }
    progress_all_nodes();
}

/* Returns once both streams have completed a few more transfers. */
static void run_streams(struct stream streams[2])
{
    size_t final_counts[] = {streams[0].counter.count + 6, streams[1].counter.count + 6};

    WAIT_UNTIL(streams[0].counter.count >= final_counts[0] &&
                   streams[1].counter.count >= final_counts[1],
               advance_streams(streams));
}

static void finish_streams(struct stream streams[2])
{
    run_streams(streams);
    for (struct stream *stream = streams; stream < streams + 2; stream++)
        WAIT_UNTIL(!count_messages_in_flight(stream) &&
                   stream->counter.count == stream->transfer_count);
    exchange_messages(streams[0].from, streams[0].to);
    close_node(streams[0].from);
    close_node(streams[1].from);
}

static const struct {
    const char *settings, *device_modes;
} device_configs[] = {
    {"", ""},
    {"VERBS_SHARED_QUEUE=off", "no-extensions"},
    {"", "infiniband lossy"},
};

START_TEST(traffic_survives_queue_pair_errors)
{
    set_environment(device_configs[_i].settings, device_configs[_i].device_modes);
    set_environment("TIMEOUT=30s", device_configs[_i].device_modes);
    struct node *a = open_node(1), *b = open_node(2);
    struct stream streams[] = {create_stream(a, b), create_stream(b, a)};

    exchange_messages(a, b);
    for (int i = 0; i < select_iteration_count(2, 20); i++) {
        run_streams(streams);
        ck_assert_int_eq(ibv_modify_qp(fake_device.newest_qp,
                                       &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                                       IBV_QP_STATE),
                         0);
    }
    finish_streams(streams);
}
END_TEST

/* The address returns with another GID index, because the queue pairs still hold its old one. */
static char *const outage_commands[] = {"ip link set net1 down && sleep 5 && ip link set net1 up",
                                        "ip address del 198.51.100.1/24 dev net1 && sleep 5 && ip "
                                        "address add 198.51.100.1/24 dev net1"};

static atomic_bool has_outage_ended;

static void *run_outage_command(void *command)
{
    ck_assert_int_eq(system(command), 0);
    has_outage_ended = true;
    return nullptr;
}

START_TEST(traffic_survives_an_outage_of_5_seconds)
{
    pthread_t thread;

    set_environment("VERBS_INCLUDE=rxe1", "");
    struct node *a = open_node(1), *b = open_node(2);
    struct stream streams[] = {create_stream(a, b), create_stream(b, a)};

    run_streams(streams);
    ck_assert_int_eq(pthread_create(&thread, nullptr, run_outage_command, outage_commands[_i]), 0);
    WAIT_UNTIL(has_outage_ended, advance_streams(streams));
    pthread_join(thread, nullptr);
    finish_streams(streams);
}
END_TEST

/* The peer executes the atomic, but its completion reports that the response was lost. */
START_TEST(unfinished_atomic_fails_the_connection)
{
    static uint64_t word;
    struct completion_counter counter = {};

    set_environment("VERBS_CONNECT=ud TIMEOUT=20s", "");
    struct node *a = open_node(1), *b = open_node(2);
    struct pincache_btl_transfer transfer = make_transfer(
        (struct registered_buffer){}, register_buffer(a, &word, 8, ALL_ACCESS), 8, &counter);

    exchange_messages(a, b);
    set_environment("", "lost-atomics");
    ASSERT_SUCCESS(pincache_btl_atomic(add_peer(b, a), &transfer, PINCACHE_BTL_ADD, 1, 0));
    WAIT_UNTIL(counter.count);
    ck_assert_int_eq(counter.status, -ETIMEDOUT);
    ck_assert_uint_eq(word, 1);
    expect_error(b, -ETIMEDOUT, "*lost peer*");

    /* The other end gets a refusal, so it does not wait for PINCACHE_TIMEOUT. */
    send_next_message(a, add_peer(a, b), 1000);
    expect_error(a, -ETIMEDOUT, "*its end of the connection has failed as well");
}
END_TEST

/* The queries that follow the port's return fail, and no further event arrives. */
START_TEST(failed_port_query_is_repeated)
{
    set_environment("VERBS_INCLUDE=rxe1", "");
    struct node *a = open_node(1), *b = open_node(2);

    exchange_messages(a, b);
    ck_assert_int_eq(system("ip link set net1 down"), 0);
    WAIT_UNTIL(fake_device.inactive_port_queries >= 6);
    set_environment("", "no-query");
    ck_assert_int_eq(system("ip link set net1 up"), 0);
    progress_for_seconds(1);
    set_environment("", "");
    exchange_messages(a, b);
}
END_TEST

void add_outage_tests(TCase *test_case)
{
    tcase_add_loop_test(test_case, traffic_survives_queue_pair_errors, 0, countof(device_configs));
    tcase_add_loop_test(test_case, traffic_survives_an_outage_of_5_seconds, 0,
                        countof(outage_commands));
    tcase_add_test(test_case, unfinished_atomic_fails_the_connection);
    tcase_add_test(test_case, failed_port_query_is_repeated);
}
