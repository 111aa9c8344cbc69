#include "tests/btl/common.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

START_TEST(peer_that_connects_first_keeps_its_endpoint)
{
    struct pincache_btl_endpoint *reverse_endpoint;

    send_numbered_message(add_peer(left, right), 0, 0, 8);
    WAIT_UNTIL(right->received_count == 1);
    reverse_endpoint = right->last_sender;
    send_numbered_message(reverse_endpoint, 0, 0, 8);
    WAIT_UNTIL(left->received_count == 1);
    ck_assert_ptr_eq(add_peer(right, left), reverse_endpoint);
    ck_assert_ptr_eq(left->last_sender, add_peer(left, right));
    ck_assert_ptr_null(*pincache_btl_endpoint_context(reverse_endpoint));
}
END_TEST

START_TEST(simultaneous_connects_create_one_connection)
{
    for (unsigned round = 0; round < (is_verbs_selected() ? 4U : 100U); round++) {
        struct node *a = open_node(10 + round % 2), *b = open_node(11 - round % 2);
        struct pincache_btl_endpoint *to_b = add_peer(a, b), *to_a = add_peer(b, a);
        unsigned initial_descriptor_count = count_descriptors();

        for (uint32_t i = 0; i < 10; i++) {
            send_numbered_message(to_b, 0, i, 100);
            send_numbered_message(to_a, 0, i, 100);
        }
        WAIT_UNTIL(a->received_count == 10 && b->received_count == 10);
        if (!is_verbs_selected())
            WAIT_UNTIL(count_descriptors() == initial_descriptor_count + 2);
        ck_assert_int_eq(a->error_count + b->error_count, 0);
        close_node(a);
        close_node(b);
    }
}
END_TEST

START_TEST(connecting_needs_no_progress_on_either_side)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);

    send_numbered_message(endpoint, 0, 0, 8);
    WAIT_UNTIL(pincache_btl_ready(endpoint), usleep(1000));
    ck_assert_uint_eq(right->received_count, 0);
    WAIT_UNTIL(right->received_count == 1, progress_node(right));
}
END_TEST

START_TEST(close_sends_queued_messages_and_reports_no_error)
{
    struct pincache_btl_endpoint *endpoint =
        _i ? connect_nodes(left, right) : add_peer(left, right);
    struct pincache_btl_endpoint *reverse_endpoint = add_peer(right, left);

    for (uint32_t i = 0; i < 100; i++)
        send_numbered_message(endpoint, 0, i, 1000);
    close_node(left);
    left = nullptr;
    WAIT_UNTIL(right->received_count == 100);
    WAIT_UNTIL(!pincache_btl_ready(reverse_endpoint));
    progress_node(right);
}
END_TEST

START_TEST(removed_peer_can_be_added_again)
{
    for (uint32_t round = 0; round < 4; round++) {
        struct pincache_btl_endpoint *endpoint = add_peer(left, right);

        send_numbered_message(endpoint, 0, round, 64);
        WAIT_UNTIL(right->received_count == round + 1);
        pincache_btl_remove_endpoint(endpoint);
    }
}
END_TEST

START_TEST(invalid_or_conflicting_modex_is_refused)
{
    struct node *duplicate_of_right = open_node(right->name),
                *duplicate_of_left = open_node(left->name);
    struct pincache_btl_endpoint *endpoint;
    size_t size;
    const void *modex = pincache_btl_modex(right->btl, &size);

    ck_assert_int_eq(pincache_btl_add_peer(left->btl, 2, modex, size - 1, &endpoint), -EPROTO);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "[0,2]"));
    ck_assert_int_eq(pincache_btl_add_peer(left->btl, 3, modex, size, &endpoint), -EPROTO);
    ck_assert_int_eq(pincache_btl_add_peer(left->btl, 2, nullptr, 0, &endpoint), -EPROTO);

    add_peer(left, duplicate_of_right);
    ck_assert_int_eq(pincache_btl_add_peer(left->btl, 2, modex, size, &endpoint), -EEXIST);
    modex = pincache_btl_modex(duplicate_of_left->btl, &size);
    ck_assert_int_eq(pincache_btl_add_peer(left->btl, 1, modex, size, &endpoint), -EEXIST);
    close_node(duplicate_of_right);
    close_node(duplicate_of_left);
}
END_TEST

static struct node *open_node_with_short_timeout(uint64_t name)
{
    struct pincache_btl_config config = get_test_config();

    config.timeout = is_verbs_selected() ? 6000 : 3000;
    return open_node_with_config(name, &config);
}

/* Index 0 corrupts the request secret, which the target checks, and 1 the reply secret. */
START_TEST(handshake_with_a_wrong_secret_fails)
{
    struct node *initiator = open_node_with_short_timeout(9);
    struct pincache_btl_endpoint *endpoint;
    char corrupt_modex[4096];
    size_t size;
    const void *modex = pincache_btl_modex(right->btl, &size);

    memcpy(corrupt_modex, modex, size);
    corrupt_modex[4 + 1 + 8 + 16 * _i + 15] ^= 1; /* after the magic, the version and the name */
    ASSERT_SUCCESS(
        pincache_btl_add_peer(initiator->btl, right->name, corrupt_modex, size, &endpoint));
    send_numbered_message(endpoint, 0, 0, 8);
    WAIT_UNTIL(initiator->error_count == 1 || right->received_count);
    initiator->error_count = 0;
    progress_for_seconds(0.01);
    ck_assert_uint_eq(right->received_count, 0);
    close_node(initiator);
    connect_nodes(left, right);
}
END_TEST

static int send_status;

static void record_send_status(struct pincache_btl_message *message, int status)
{
    send_status = status;
    pincache_btl_free(message);
}

START_TEST(connect_to_a_closed_peer_fails_and_names_both_hosts)
{
    struct node *initiator = open_node_with_short_timeout(9);
    struct pincache_btl_endpoint *endpoint = add_peer(initiator, right);
    struct pincache_btl_message *message;
    char hostname[256] = "";
    const char *first_match;

    close_node(right);
    right = nullptr;
    ASSERT_SUCCESS(pincache_btl_alloc(initiator->module, 0, &message));
    message->done = record_send_status;
    ck_assert_int_eq(pincache_btl_send(endpoint, 0, message), 0);
    WAIT_UNTIL(initiator->error_count == 1 && send_status < 0);
    ck_assert_int_eq(send_status, initiator->error);
    ck_assert_int_eq(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0), initiator->error);

    gethostname(hostname, sizeof(hostname) - 1);
    first_match = strstr(initiator->error_text, hostname);
    ck_assert_msg(first_match && strstr(first_match + 1, hostname) && strstr(first_match, "[0,2]"),
                  "%s", initiator->error_text);
    initiator->error_count = 0;
    close_node(initiator);
}
END_TEST

struct child_peer {
    uint64_t address;
    struct pincache_btl_registration registration;
    size_t size;
    char modex[4096];
};

/* Forks a peer that registers a buffer, describes itself in `*child_peer`, and never polls. */
static pid_t start_child_peer(struct child_peer *child_peer)
{
    int sockets[2];
    pid_t child;

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    child = fork();
    if (child == 0) {
        struct node *node = open_node(2);
        struct registered_buffer buffer = create_buffer(node, 1 << 20, ALL_ACCESS);
        const void *modex = pincache_btl_modex(node->btl, &child_peer->size);

        prctl(PR_SET_PDEATHSIG, SIGKILL);
        child_peer->address = (uintptr_t)buffer.data;
        child_peer->registration = *buffer.registration;
        memcpy(child_peer->modex, modex, child_peer->size);
        send(sockets[1], child_peer, sizeof(*child_peer), 0);
        sleep(2 * TIMEOUT_SECONDS);
        _exit(1);
    }
    close(sockets[1]);
    ck_assert_int_eq(recv(sockets[0], child_peer, sizeof(*child_peer), 0), sizeof(*child_peer));
    close(sockets[0]);
    return child;
}

/* Index 0 kills the peer with transfers in flight, and index 1 before they start. */
START_TEST(killed_peer_is_reported_and_its_transfers_complete)
{
    struct child_peer child_peer = {};
    pid_t child = start_child_peer(&child_peer);
    struct node *node = open_node(1);
    struct registered_buffer remote = {(char *)(uintptr_t)child_peer.address,
                                       &child_peer.registration};
    struct pincache_btl_endpoint *endpoint;
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer =
        make_transfer(create_buffer(node, 1 << 20, ALL_ACCESS), remote, 1 << 20, &counter);
    size_t started_count = 1;

    ASSERT_SUCCESS(
        pincache_btl_add_peer(node->btl, 2, child_peer.modex, child_peer.size, &endpoint));
    ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
    pincache_btl_flush(node->module, nullptr);
    ck_assert_int_eq(counter.status, 0);

    kill(child, _i ? SIGKILL : SIGSTOP);
    waitpid(child, nullptr, WUNTRACED);
    for (int i = 0; i < 20; i++)
        started_count += pincache_btl_put(endpoint, &transfer) == 0;
    if (!_i) {
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
        started_count += pincache_btl_get(endpoint, &transfer) == 0;
    }
    WAIT_UNTIL(node->error_count > 0);
    pincache_btl_flush(node->module, nullptr);
    ck_assert_uint_eq(counter.count, started_count);
    /* A stopped process's adapter still serves RDMA, so on verbs those transfers may all succeed.
     */
    ck_assert(started_count == 1 || counter.status < 0 || (is_verbs_selected() && !_i));
    ck_assert_int_eq(node->error_count, 1);
    ck_assert_int_eq(pincache_btl_get(endpoint, &transfer), node->error);
    node->error_count = 0;
    close_node(node);
}
END_TEST

START_TEST(close_leaks_no_descriptor)
{
    unsigned initial_descriptor_count = 0;

    /* The first round starts the process's monitors. */
    for (int round = 0; round < 2; round++) {
        struct node *a = open_node(1), *b = open_node(2);
        struct pincache_btl_transfer transfer =
            make_transfer(create_buffer(a, 1 << 16, ALL_ACCESS),
                          create_buffer(b, 1 << 16, ALL_ACCESS), 1 << 16, nullptr);

        ASSERT_SUCCESS(pincache_btl_put(connect_nodes(a, b), &transfer));
        close_node(a);
        close_node(b);
        if (round == 0)
            initial_descriptor_count = count_descriptors();
    }
    ck_assert_uint_eq(count_descriptors(), initial_descriptor_count);
}
END_TEST

/* Soft-RoCE has datagram queue pairs, unless the fake device presents it as iWARP. */
static bool has_verbs_datagrams(void)
{
    const char *modes = getenv("FAKE_DEVICE");

    return is_verbs_selected() && strncmp(get_test_config().verbs_include, "rxe", 3) == 0 &&
           !(modes && strstr(modes, "iwarp"));
}

/*
 * The child is stopped for three timeouts. It exits with 0 once it has received a message. With
 * index 1, verbs connects by datagrams as on InfiniBand, and tcp is open too.
 */
START_TEST(peer_that_is_stopped_before_first_contact_is_not_lost)
{
    struct pincache_btl_config config = get_test_config();
    struct pincache_btl_endpoint *endpoint;
    int sockets[2], status;
    char modex[4096];

    if (_i) {
        config.transport = PINCACHE_TRANSPORT_AUTO;
        config.verbs_connect = PINCACHE_CONNECT_UD;
    }

    struct pincache_btl_config child_config = config;

    config.timeout = is_verbs_selected() ? 2000 : 300;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets), 0);

    pid_t child = fork();

    if (child == 0) {
        struct node *node = open_node_with_config(2, &child_config);
        size_t size;
        const void *own_modex = pincache_btl_modex(node->btl, &size);

        prctl(PR_SET_PDEATHSIG, SIGKILL);
        send(sockets[1], own_modex, size, 0);
        raise(SIGSTOP);
        WAIT_UNTIL(node->received_count == 1);
        close_node(node);
        _exit(0);
    }

    struct node *node = open_node_with_config(1, &config);
    ssize_t size = recv(sockets[0], modex, sizeof(modex), 0);

    ck_assert_int_eq(waitpid(child, &status, WUNTRACED), child);
    ASSERT_SUCCESS(pincache_btl_add_peer(node->btl, 2, modex, size, &endpoint));
    ck_assert_ptr_eq(pincache_btl_endpoint_module(endpoint), node->module);
    send_numbered_message(endpoint, 0, 0, 8);
    usleep(3 * config.timeout * 1000);
    progress_node(node);
    ck_assert_msg(node->error_count == 0, "%s", node->error_text);
    kill(child, SIGCONT);
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
    close_node(node);
}
END_TEST

void add_connection_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "connections");

    tcase_add_test(tcase, peer_that_connects_first_keeps_its_endpoint);
    tcase_add_test(tcase, connecting_needs_no_progress_on_either_side);
    tcase_add_loop_test(tcase, close_sends_queued_messages_and_reports_no_error, 0, 2);
    tcase_add_test(tcase, removed_peer_can_be_added_again);
    tcase_add_test(tcase, invalid_or_conflicting_modex_is_refused);
    tcase_add_loop_test(tcase, handshake_with_a_wrong_secret_fails, 0, 2);
    tcase_add_test(tcase, connect_to_a_closed_peer_fails_and_names_both_hosts);

    tcase = add_node_case(suite, "processes");
    tcase_add_test(tcase, simultaneous_connects_create_one_connection);
    tcase_add_loop_test(tcase, killed_peer_is_reported_and_its_transfers_complete, 0, 2);
    tcase_add_test(tcase, close_leaks_no_descriptor);
    /* Without tcp, only rdma_cm on a real device can tell a stopped process from a silent host. */
    if (get_test_config().verbs_connect != PINCACHE_CONNECT_UD && !getenv("FAKE_DEVICE"))
        tcase_add_test(tcase, peer_that_is_stopped_before_first_contact_is_not_lost);
    if (has_verbs_datagrams())
        tcase_add_loop_test(tcase, peer_that_is_stopped_before_first_contact_is_not_lost, 1, 2);
}
