/* Connections that end: by a close, by a broken socket, or in a forked child. */
#include "tests/btl/tcp/cases.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

/* With index 1, the application has a SIGPIPE of its own pending, which must stay pending. */
START_TEST(writing_to_a_closed_peer_raises_no_signal)
{
    constexpr size_t LENGTH = 1 << 20;
    struct registered_buffer local = create_buffer(right, LENGTH, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put = make_transfer(local, local, LENGTH, &counter);
    sigset_t signals;

    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    if (_i == 1) {
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        raise(SIGPIPE);
    }
    for (int round = 0; round < 10; round++) {
        int fd = raw_connect_and_send(right, 100 + round);

        /* In odd rounds, the connection ends in the middle of a put's data. */
        if (round % 2) {
            while (pincache_btl_ready(right->last_sender))
                ASSERT_SUCCESS(pincache_btl_put(right->last_sender, &put));
            shutdown(fd, SHUT_WR);
        }
        close(fd);
        while (pincache_btl_put(right->last_sender, &put) == 0)
            progress_node(right);
        expect_error(right, -ECONNRESET, "*without a close notification*");
    }
    sigpending(&signals);
    ck_assert_int_eq(sigismember(&signals, SIGPIPE), _i);
}
END_TEST

/* The put fills the socket, so the write that fails with EPIPE is one through io_uring. */
START_TEST(write_from_pinned_memory_raises_no_signal)
{
    constexpr size_t LENGTH = 1 << 20;
    struct registered_buffer local = create_buffer(right, LENGTH, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put = make_transfer(local, local, LENGTH, &counter);

    signal(SIGPIPE, SIG_DFL);
    /* Several rounds, because the progress thread, which blocks signals, may do the write. */
    for (size_t round = 0; round < 5; round++) {
        int fd = raw_connect_and_send(right, 100 + round);
        int node_fd = find_other_end(fd);

        setsockopt(node_fd, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
        ASSERT_SUCCESS(pincache_btl_put(right->last_sender, &put));
        ck_assert(!pincache_btl_ready(right->last_sender));
        shutdown(node_fd, SHUT_WR);
        progress_node(right);
        close(fd);
        expect_error(right, -ECONNRESET, "*without a close notification*");
        WAIT_UNTIL(counter.count == round + 1);
    }
}
END_TEST

/* The node's write fails with EPIPE while the peer's message is still unread. */
START_TEST(message_that_precedes_a_write_error_is_delivered)
{
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);

    signal(SIGPIPE, SIG_DFL);
    shutdown(find_other_end(fd), SHUT_WR);
    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_MESSAGE});
    send_next_message(right, right->last_sender, 8);
    close(fd);
    expect_error(right, -ECONNRESET, "*without a close notification*");
    WAIT_UNTIL(right->received_count == 2);
}
END_TEST

START_TEST(unreadable_buffer_fails_the_connection)
{
    constexpr size_t LENGTH = 4096;
    struct completion_counter counter = {};
    struct registered_buffer local = {.data = map_pages(LENGTH)};
    struct pincache_btl_transfer put =
        make_transfer(local, create_buffer(left, LENGTH, ALL_ACCESS), LENGTH, &counter);

    raw_connect_and_send(right, RAW_PEER_NAME);
    mprotect(local.data, LENGTH, PROT_NONE);
    ASSERT_SUCCESS(pincache_btl_put(right->last_sender, &put));
    expect_error(right, -EFAULT, "*not readable*");
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, -EFAULT);
}
END_TEST

START_TEST(close_notification_fails_a_request_that_has_no_response)
{
    struct registered_buffer local = create_buffer(right, 8, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer get = make_transfer(local, local, 8, &counter);
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);

    ASSERT_SUCCESS(pincache_btl_get(right->last_sender, &get));
    ck_assert_int_eq(raw_receive_header(fd).type, PC_FRAME_GET);
    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_CONTROL, .state = PC_FRAME_CLOSING});
    expect_error(right, -ECONNRESET, "*unfinished*");
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, -ECONNRESET);
}
END_TEST

/* Returns whether any epoll instance of this process watches the descriptor number `fd`. */
static bool is_watched_by_epoll(int fd)
{
    char command[80];

    snprintf(command, sizeof(command), "grep -qsE '^tfd: +%d ' /proc/%d/fdinfo/*", fd, getpid());
    return system(command) == 0;
}

/* The duplicate keeps the socket open, as the copy in a child of clone() would. */
START_TEST(connection_ends_although_its_socket_is_shared)
{
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);
    int node_fd = find_other_end(fd);

    ck_assert(dup(node_fd) >= 0 && is_watched_by_epoll(node_fd));
    pincache_btl_remove_endpoint(right->last_sender);
    ck_assert(raw_receive_header(fd).state == PC_FRAME_CLOSING);
    ck_assert_int_eq(recv(fd, &(char){}, 1, 0), 0);
    /* An event for the socket would make the node use the connection that it has freed. */
    WAIT_UNTIL(fcntl(node_fd, F_GETFD) < 0);
    ck_assert(!is_watched_by_epoll(node_fd));
}
END_TEST

/* Input that is unread at close() makes the kernel reset the connection, and drop its output. */
START_TEST(close_with_unread_input_does_not_reset_the_connection)
{
    /* The close notification comes first. The node stops reading there, and leaves input unread. */
    static char bytes[48 << 10];
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);
    size_t descriptor_count = count_descriptors();
    int error = -1;

    pc_frame_encode(&(struct pc_frame){.type = PC_FRAME_CONTROL, .state = PC_FRAME_CLOSING}, bytes);
    /* The low-water mark hides the input from epoll until all of it has arrived. */
    setsockopt(find_other_end(fd), SOL_SOCKET, SO_RCVLOWAT, &(int){sizeof(bytes)}, sizeof(int));
    ck_assert_int_eq(send(fd, bytes, sizeof(bytes), 0), sizeof(bytes));
    WAIT_UNTIL(count_descriptors() < descriptor_count);
    progress_for_seconds(0.05);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    ck_assert_int_eq(error, 0);
}
END_TEST

static bool is_open_in_child(int fd)
{
    int status;
    pid_t child = fork();

    if (child == 0)
        _exit(fcntl(fd, F_GETFD) >= 0);
    ck_assert(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

START_TEST(forked_child_closes_the_sockets_of_the_btl_only)
{
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);
    int node_fd = find_other_end(fd);
    int listener_count = 0;

    for (int i = 0; i < node_fd; i++) {
        int is_listening = false;

        getsockopt(i, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){sizeof(int)});
        listener_count += is_listening;
        ck_assert(!is_listening || !is_open_in_child(i));
    }
    ck_assert_int_ge(listener_count, 2);
    ck_assert(!is_open_in_child(node_fd) && is_open_in_child(fd));

    /* The application reuses the number of a socket that the BTL has closed. */
    close_node(right);
    right = nullptr;
    ck_assert_int_eq(dup2(fd, node_fd), node_fd);
    ck_assert(is_open_in_child(node_fd));
}
END_TEST

void add_disconnect_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "disconnect");

    tcase_add_loop_test(tcase, writing_to_a_closed_peer_raises_no_signal, 0, 2);
    tcase_add_test(tcase, write_from_pinned_memory_raises_no_signal);
    tcase_add_test(tcase, message_that_precedes_a_write_error_is_delivered);
    tcase_add_test(tcase, unreadable_buffer_fails_the_connection);
    tcase_add_test(tcase, close_notification_fails_a_request_that_has_no_response);
    tcase_add_test(tcase, connection_ends_although_its_socket_is_shared);
    tcase_add_test(tcase, close_with_unread_input_does_not_reset_the_connection);
    tcase_add_test(tcase, forked_child_closes_the_sockets_of_the_btl_only);
}
