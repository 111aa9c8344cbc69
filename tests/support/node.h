/* The BTL tests' fixture: several BTLs in one process, each of which represents a rank. */
#ifndef TESTS_SUPPORT_NODE_H
#define TESTS_SUPPORT_NODE_H

#include "tests/support/clock.h"
#include "tests/support/memory.h"
#include "tests/support/resource_usage.h"
#include "tests/support/suite.h"

#include <pincache/btl.h>

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

constexpr unsigned ALL_ACCESS =
    PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE | PINCACHE_REMOTE_ATOMIC;
constexpr int TIMEOUT_SECONDS = 120; /* enough for a loaded or emulated machine */

/* A numbered message belongs to a stream, and has the tag FIRST_STREAM_TAG + stream. */
constexpr unsigned MAX_STREAMS = 64;
constexpr unsigned FIRST_STREAM_TAG = 128;

struct node {
    uint64_t name;
    struct pincache_btl *btl;
    struct pincache_btl_module *module; /* the first */
    bool progress_disabled;             /* progress_all_nodes() skips this node */
    bool skip_payload_check;            /* numbered messages are counted, but not verified */

    /* Optional. Gets the messages that are not numbered. */
    void (*on_message)(struct node *node, struct pincache_btl_endpoint *from, uint8_t tag,
                       void *data, size_t length);
    atomic_size_t received_count;          /* all messages */
    uint32_t received_counts[MAX_STREAMS]; /* numbered messages, by stream */
    uint32_t sent_counts[MAX_STREAMS];     /* of send_next_message(), by the receiver's name */
    struct pincache_btl_endpoint *_Atomic last_sender;

    /* Calls of the `error` callback, and the arguments of the last one. */
    atomic_int error_count;
    int error;
    char error_text[2048];
};

/* As ck_assert_int_ge(call, 0), but prints pincache_last_error(), and is fast when it passes. */
#define ASSERT_SUCCESS(call)                                                                       \
    ((call) < 0 ? ck_abort_msg("%s: %s", #call, pincache_last_error()) : (void)0)

/*
 * WAIT_UNTIL(condition) calls progress_all_nodes() until `condition` holds, and fails the test
 * after TIMEOUT_SECONDS. WAIT_UNTIL(condition, step) evaluates `step` instead of that call.
 */
#define WAIT_UNTIL(condition, ...)                                                                 \
    for (double start_time_ = get_time_seconds(); !(condition);                                    \
         check_timeout(start_time_, #condition, __FILE__, __LINE__))                               \
    __VA_OPT__(true ? (void)(__VA_ARGS__) :) progress_all_nodes()

void check_timeout(double start_time, const char *condition, const char *file, int line);

/* Adds a test case whose timeout exceeds that of WAIT_UNTIL. */
TCase *add_node_case(Suite *suite, const char *name);

/* The environment's settings, with tcp on loopback only, and tcp if no transport is named. */
struct pincache_btl_config get_test_config(void);
bool is_verbs_selected(void);

/* open_node() uses get_test_config(). A null `config` means the defaults and the environment. */
struct node *open_node(uint64_t name);
struct node *open_node_with_config(uint64_t name, const struct pincache_btl_config *config);
int try_open_node(uint64_t name, const struct pincache_btl_config *config, struct node **out);

/* As open_node(), with the name and the options of `host`. The callbacks are the fixture's. */
struct node *open_node_with_host(struct pincache_btl_host host);

/* Frees the node. Fails the test if `error_count` is not 0; see expect_error(). */
void close_node(struct node *node);

/* Returns the endpoint from `node` to `peer`. connect_nodes() also waits until it is connected. */
struct pincache_btl_endpoint *add_peer(struct node *node, const struct node *peer);
struct pincache_btl_endpoint *connect_nodes(struct node *node, struct node *peer);

/* These yield the processor if no callback ran. */
void progress_node(struct node *node);
void progress_all_nodes(void);
void progress_for_seconds(double seconds);

/*
 * Waits for an error callback, checks its code and that its text matches the fnmatch() `pattern`,
 * and resets `error` and `error_count`.
 */
void expect_error(struct node *node, int error, const char *pattern);

void fill_pattern(void *data, size_t length, uint32_t seed);
bool matches_pattern(const void *data, size_t length, uint32_t seed);

/*
 * Sends message `number` of `stream`, of any length; it makes progress only if the pools are empty.
 * The receiver verifies the contents, and that the numbers of each stream count up from 0.
 */
void send_numbered_message(struct pincache_btl_endpoint *to, uint32_t stream, uint32_t number,
                           size_t length);

/* Sends the next numbered message of the stream `from->name`. Both names are below MAX_STREAMS. */
void send_next_message(struct node *from, struct pincache_btl_endpoint *to, size_t length);

/* Sends a message each way with send_next_message(), and waits for each. Fails on any error. */
void exchange_messages(struct node *first, struct node *second);

struct registered_buffer {
    char *data;
    struct pincache_btl_registration *registration; /* may be nullptr for a local buffer */
};

/* Register with the node's first module. create_buffer() maps new pages. */
struct registered_buffer register_buffer(struct node *node, void *data, size_t length,
                                         unsigned access);
struct registered_buffer create_buffer(struct node *node, size_t length, unsigned access);

struct completion_counter {
    atomic_size_t count;
    atomic_int status; /* of the last transfer that failed, or 0 */
};

/* Returns a transfer whose `done` updates `counter`. */
struct pincache_btl_transfer make_transfer(struct registered_buffer local,
                                           struct registered_buffer remote, size_t length,
                                           struct completion_counter *counter);

#endif
