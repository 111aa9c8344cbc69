/* The handshake, with peers that are not authenticated or do not finish it. */
#include "tests/btl/tcp/cases.h"

#include <sys/resource.h>

static const uint8_t zero_secret[PC_SECRET_SIZE];

static void assert_closed_by_peer(int fd)
{
    char byte;

    ck_assert_int_eq(recv(fd, &byte, 1, 0), 0);
}

START_TEST(unauthenticated_connections_do_not_affect_peers)
{
    enum behaviour {
        SENDS_GARBAGE,
        SENDS_WRONG_SECRET,
        SENDS_HALF,
        SENDS_NOTHING,
        BEHAVIOUR_COUNT
    };
    constexpr uint32_t SOCKET_COUNT = 1000;
    constexpr uint32_t MESSAGE_COUNT = SOCKET_COUNT / 2;
    struct registered_buffer buffer = create_buffer(right, 4096, ALL_ACCESS);
    struct pc_frame put = make_request(PC_FRAME_PUT, buffer, 8);
    size_t descriptor_count = count_descriptors();
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    for (uint32_t i = 0; i < SOCKET_COUNT; i++) {
        static const uint8_t zeros[PC_HANDSHAKE_SIZE];
        enum behaviour behaviour = i % BEHAVIOUR_COUNT;
        uint8_t bytes[PC_HANDSHAKE_SIZE];
        int fd = raw_connect(right);

        make_handshake(HANDSHAKE_REQUEST, RAW_PEER_NAME, zero_secret, bytes);
        if (behaviour == SENDS_GARBAGE)
            fill_pattern(bytes, sizeof(bytes), i);
        if (behaviour != SENDS_NOTHING)
            send(fd, bytes, sizeof(bytes) / (behaviour == SENDS_HALF ? 2 : 1), MSG_NOSIGNAL);
        if (behaviour == SENDS_GARBAGE || behaviour == SENDS_WRONG_SECRET) {
            raw_send_header(fd, &put);
            send(fd, "12345678", 8, MSG_NOSIGNAL);
        }
        if (behaviour == SENDS_WRONG_SECRET) {
            /* The rejection reveals neither the node's name nor a secret. */
            ck_assert_int_eq(recv(fd, bytes, sizeof(bytes), MSG_WAITALL), sizeof(bytes));
            ck_assert_mem_eq(bytes + HANDSHAKE_NAME_OFFSET, zeros,
                             sizeof(bytes) - HANDSHAKE_NAME_OFFSET);
        }
        if (i >= SOCKET_COUNT - MESSAGE_COUNT)
            send_next_message(left, add_peer(left, right), 64);
    }
    WAIT_UNTIL(right->received_count == MESSAGE_COUNT);
    /* The node keeps at most 64 unauthenticated sockets, beside the connection from `left`. */
    ck_assert_uint_le(count_descriptors(), descriptor_count + SOCKET_COUNT + 70);
    ck_assert_int_eq(buffer.data[0], 0);
}
END_TEST

START_TEST(incomplete_handshake_is_closed_after_the_timeout)
{
    struct node *node = open_node_with_timeout(3, 200);
    int fd = raw_connect(node);

    send(fd, "PCB", 3, 0);
    assert_closed_by_peer(fd);
    close_node(node);
}
END_TEST

START_TEST(socket_that_claims_to_be_the_node_itself_is_closed)
{
    connect_nodes(left, left);
    assert_closed_by_peer(raw_authenticate(left, left->name));
    exchange_messages(left, left);
}
END_TEST

START_TEST(initiator_that_closes_right_after_the_handshake_is_no_error)
{
    int fd = raw_authenticate(right, RAW_PEER_NAME);

    shutdown(fd, SHUT_WR);
    WAIT_UNTIL(recv(fd, &(char){}, 1, MSG_DONTWAIT) == 0);
    progress_node(right);
    ck_assert_int_eq(right->error_count, 0);
}
END_TEST

/* Accepts a connection on `listen_fd`, and reads its handshake request. */
static int accept_request(int listen_fd)
{
    uint8_t request[PC_HANDSHAKE_SIZE];
    int fd = accept(listen_fd, nullptr, nullptr);

    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(recv(fd, request, sizeof(request), MSG_WAITALL), sizeof(request));
    return fd;
}

static void send_reply(int fd, const uint8_t secret[PC_SECRET_SIZE])
{
    uint8_t reply[PC_HANDSHAKE_SIZE];

    make_handshake(HANDSHAKE_ACCEPT, RAW_PEER_NAME, secret, reply);
    ck_assert_int_eq(send(fd, reply, sizeof(reply), 0), sizeof(reply));
}

START_TEST(listener_with_the_wrong_secret_receives_no_message)
{
    struct pincache_btl_endpoint *endpoint;
    int listen_fd = raw_listen(left, &endpoint);

    send_next_message(left, endpoint, 8);

    int fd = accept_request(listen_fd);

    send_reply(fd, (uint8_t[PC_SECRET_SIZE]){1});
    assert_closed_by_peer(fd);
    expect_error(left, -EACCES, "*tried 127.0.0.1:*(handshake rejected*");
}
END_TEST

/* The listener closes 3 connections (index 0) or 4 (index 1) without a reply. */
START_TEST(reset_during_the_handshake_is_retried_three_times)
{
    struct pincache_btl_endpoint *endpoint;
    int listen_fd = raw_listen(left, &endpoint);

    send_next_message(left, endpoint, 8);
    for (int i = 0; i < 3 + _i; i++)
        close(accept_request(listen_fd));
    if (_i == 1) {
        expect_error(left, -ECONNRESET, "*tried 127.0.0.1:*");
        return;
    }

    int fd = accept_request(listen_fd);

    send_reply(fd, zero_secret);
    ck_assert_int_eq(raw_receive_header(fd).type, PC_FRAME_MESSAGE);
}
END_TEST

void add_connection_setup_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "connection setup");

    tcase_add_test(tcase, unauthenticated_connections_do_not_affect_peers);
    tcase_add_test(tcase, incomplete_handshake_is_closed_after_the_timeout);
    tcase_add_test(tcase, socket_that_claims_to_be_the_node_itself_is_closed);
    tcase_add_test(tcase, initiator_that_closes_right_after_the_handshake_is_no_error);
    tcase_add_test(tcase, listener_with_the_wrong_secret_receives_no_message);
    tcase_add_loop_test(tcase, reset_during_the_handshake_is_retried_three_times, 0, 2);
}
