/*
 * A transport that moves no data. It records the core's calls, and a test supplies its events. It
 * is linked in place of tcp, and verbs has no device.
 */
#ifndef TESTS_BTL_MOCK_TRANSPORT_H
#define TESTS_BTL_MOCK_TRANSPORT_H

#include "btl/transport.h"

#include <stdatomic.h>

constexpr size_t MOCK_MAX_MESSAGE = 1 << 20;
constexpr size_t MOCK_MAX_COALESCED_BYTES = 4096;

/* The module lock guards the members that are not atomic. */
struct mock_module {
    struct pincache_btl_module base;

    /* Set by a test. */
    uint32_t send_window, receive_window; /* of new connections; each message costs one credit */
    bool ignores_connect;                 /* `start_connect` does not establish the connection */
    bool is_full;                         /* `post_operations` posts nothing */
    void (*on_query_status)(struct pc_connection_status *out);

    /* The core's calls. */
    atomic_uint connect_count, destroy_count, probe_count, poll_count, release_count, revoke_count;
    atomic_uint close_count, credit_limit;           /* of `send_control` */
    struct pc_connection *_Atomic paused_connection; /* the last that `send_control` paused */
    atomic_uint posted_count;
    char posted_tags[64]; /* a string: each message's tag, or 'R' for another operation */
    struct pc_connection *_Atomic last_connection; /* of `start_connect` */

    ev_async call_watcher;
    void (*_Atomic pending_call)(void);
};

/* Calls `function` on the module's progress thread with the lock held, and waits for it. */
void run_on_progress_thread(struct mock_module *mock, void (*function)(void));

#endif
