/*
 * A peer that a test scripts with plain blocking sockets. Each socket is on loopback, and leads to
 * a node that the test has opened. A read that waits for TIMEOUT_SECONDS fails.
 */
#ifndef TESTS_BTL_TCP_RAW_PEER_H
#define TESTS_BTL_TCP_RAW_PEER_H

#include "btl/handshake.h"
#include "btl/tcp/wire.h"
#include "proc/modex.h"
#include "tests/support/node.h"

#include <sys/socket.h>

/* The process name of a raw peer, where a test has only one. */
constexpr uint64_t RAW_PEER_NAME = 9;

/* The fifth byte of a handshake. */
enum handshake_type : uint8_t {
    HANDSHAKE_REQUEST = 1,
    HANDSHAKE_ACCEPT = 2,
    HANDSHAKE_LINK_REQUEST = 5
};

/* Where the sender's name starts in a handshake. The secret follows it. */
constexpr size_t HANDSHAKE_NAME_OFFSET = 8;

struct pc_modex decode_modex(const struct node *node);

void make_handshake(enum handshake_type type, uint64_t name, const uint8_t secret[PC_SECRET_SIZE],
                    uint8_t out[PC_HANDSHAKE_SIZE]);

/* Returns a socket that is connected to `node`, and has sent nothing. */
int raw_connect(const struct node *node);

/* As raw_connect(), and completes the handshake as the process `name`. */
int raw_authenticate(const struct node *node, uint64_t name);

/* As raw_authenticate(), and sends a message, so that `node->last_sender` is the raw peer. */
int raw_connect_and_send(struct node *node, uint64_t name);

/*
 * Adds the peer RAW_PEER_NAME to `node`, with a modex whose only address is a new listening socket.
 * Returns that socket. The peer's secrets are all zeros.
 */
int raw_listen(struct node *node, struct pincache_btl_endpoint **endpoint);

void raw_send_header(int fd, const struct pc_frame *frame);

/* The frame's key is valid until the next call. */
struct pc_frame raw_receive_header(int fd);

/* Returns a request of `type` for the first `length` bytes of `buffer`. */
struct pc_frame make_request(enum pc_frame_type type, struct registered_buffer buffer,
                             size_t length);

/* Returns the descriptor of the other end of the connection `fd`, which is in this process too. */
int find_other_end(int fd);

/* Opens a node with get_test_config() and PINCACHE_TIMEOUT set to `timeout_ms`. */
struct node *open_node_with_timeout(uint64_t name, size_t timeout_ms);

#endif
