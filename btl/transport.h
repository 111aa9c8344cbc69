/*
 * The operations that a transport implements. The headers included here declare everything that a
 * transport may call in the core.
 *
 * The progress thread runs the libev loop, and no other thread uses the loop, except in
 * `open_modules`, `stop_module` and `destroy_module`, which run while that thread does not exist.
 * "Progress thread only" includes the thread that closes the BTL after stopping it. A transport's
 * own watchers acquire the module lock themselves.
 *
 * An operation that any thread may call under the lock must reach no cancellation point, unless it
 * uses PC_DISABLE_CANCELLATION().
 */
#ifndef BTL_TRANSPORT_H
#define BTL_TRANSPORT_H

#include "btl/connection.h"
#include "btl/handshake.h"
#include "btl/module.h"
#include "btl/registration.h"

#include <ev.h>

/* The size of a buffer for the name of a port or of a connect step. */
constexpr size_t PC_DESCRIPTION_SIZE = 160;

typedef void pc_report_fn(void *context, const struct pincache_btl_finding *finding);

/* Watches whether a peer process is stopped, while its host answers. Progress thread only. */
struct pc_process_probe {
    bool (*is_stopped)(struct pc_process_probe *probe);
    void (*destroy)(struct pc_process_probe *probe);
};

/* Called without the module lock, unless a member says otherwise. */
struct pc_module_ops {
    /*
     * Creates the modules and calls pc_module_add() for each. If it fails, it leaves none added.
     * -ENODEV means that the machine has no such device, which needs no warning.
     */
    int (*open_modules)(struct pincache_btl *btl, const struct pincache_btl_config *config);

    /*
     * After the last `destroy_connection`, `stop_module` (optional) frees what was pinned through
     * `slab_registrar`. The core then closes its pools and the cache, and calls `destroy_module`.
     */
    void (*stop_module)(struct pincache_btl_module *module);
    void (*destroy_module)(struct pincache_btl_module *module);

    /* Reports ports, interfaces and pinning, and returns what `open_modules` would. */
    int (*describe_ports)(const struct pincache_btl_config *config, pc_report_fn *report,
                          void *context);

    /*
     * Returns 0 if the module cannot reach `remote`, and otherwise a score, where higher is better.
     * Both sides must compute the same score. `remote->bytes` is not validated. Any context.
     */
    int (*score_port)(const struct pincache_btl_module *module, const struct pc_port *remote);

    /* Optional. Formats a port for an error message. Its `bytes` are not validated. Any context. */
    void (*format_port)(const struct pc_port *remote, char text[PC_DESCRIPTION_SIZE]);

    /*
     * Optional; progress thread only, with another module's lock held. Starts to probe the process
     * that owns `remote`, without blocking. Returns nullptr if it cannot.
     */
    struct pc_process_probe *(*start_process_probe)(struct pincache_btl_module *module,
                                                    const struct pc_port *remote);

    /* Lock held. Processes a bounded number of events, without blocking. */
    void (*poll_module)(struct pincache_btl_module *module);

    /*
     * Optional; lock held. Returns a descriptor that is readable when `poll_module` has work, which
     * includes every message for a handler. It may process events itself. The progress thread calls
     * it before each wait, while the application does not poll. Without it, or if it returns -1,
     * that thread polls on a timer.
     */
    int (*get_wait_fd)(struct pincache_btl_module *module);
};

/* The peer's port and the method to connect with. Valid until `start_connect` returns. */
struct pc_connect_target {
    const struct pc_port *port;
    const struct pc_method *method;
    const char *hostname;
};

struct pc_connection_status {
    /* Nonzero while destroying the connection would lose committed data or a control update. */
    uint64_t unacknowledged_bytes;

    /* Increases whenever the peer's host acknowledges data. An estimate in any unit will do. */
    uint64_t acknowledged_bytes;

    /* How long the peer's host has been silent although a probe or data awaits its answer, or 0. */
    uint32_t unanswered_ms;
};

/* All are called with the module lock held. */
struct pc_connection_ops {
    /*
     * Starts to connect, and sends pc_handshake_create_request(). The attempt ends, now or later,
     * in pc_connection_establish(), pc_connection_retry_connect() or pc_connection_fail(). The core
     * applies the timeout. Progress thread only.
     */
    void (*start_connect)(struct pc_connection *connection, const struct pc_connect_target *target);

    /*
     * Aborts a connection or an attempt at once, without notifying the peer, and frees
     * `transport_data`, which may be nullptr. Completes every committed operation with `status`.
     * Progress thread only, and never inside a transport's call but pc_handshake_accept_request().
     */
    void (*destroy_connection)(struct pc_connection *connection, int status);

    /*
     * Optional; progress thread only. Called when an attempt of `start_connect` reaches the
     * timeout. If it returns true, the peer's host has taken the request and still answers, so the
     * process is only stopped and the attempt continues.
     */
    bool (*is_peer_host_responsive)(struct pc_connection *connection);

    /* The rest are called on any thread, and only while pc_connection_is_open(). */

    /*
     * Posts queued operations while there is space; the queues may be empty. If it leaves one that
     * pc_flow_peek_operation() returns, the transport calls pc_connection_schedule() when there is
     * space again, and the core does not call it for new operations until then.
     */
    void (*post_operations)(struct pc_connection *connection);

    /*
     * Sends `control`, or keeps it until there is space. `post_operations` follows. The peer's
     * transport passes it to pc_connection_receive_credit(), pc_connection_receive_pause() and
     * pc_connection_receive_close(). `is_closing` is sent once, when the queues are empty and
     * `unacknowledged_bytes` is 0.
     */
    void (*send_control)(struct pc_connection *connection, struct pc_control control);

    /*
     * Optional; progress thread only. Called PC_PROBES_PER_TIMEOUT times per timeout while the
     * state is CONNECTED, before `query_status`, even if the application does not poll. Sends
     * something that the peer's kernel or adapter answers, unless recent traffic makes that
     * needless. The core fails the connection when `unanswered_ms` reaches the timeout.
     */
    void (*probe_peer)(struct pc_connection *connection);

    /*
     * Fills `*out`, which is zeroed. While the connection closes, the core calls it between polls
     * until `unacknowledged_bytes` is 0, or until `acknowledged_bytes` has not changed for the
     * timeout. It may post a request whose completion reveals what has been acknowledged.
     */
    void (*query_status)(struct pc_connection *connection, struct pc_connection_status *out);
};

constexpr unsigned PC_PROBES_PER_TIMEOUT = 8;

/* All functions are called with the module lock held. */
struct pc_memory_ops {
    bool requires_pinning; /* false: pools are not pinned, and an unpinnable range is usable */
    size_t registration_data_size;

    /* Fills `registration->public.key`. `revoke_key` (optional) ends the peers' access. */
    int (*create_key)(struct pc_registration *registration);
    void (*revoke_key)(struct pc_registration *registration);

    /* Takes back a `buffer` of pc_connection_deliver_message(), whose connection may be gone. */
    void (*release_buffer)(struct pincache_btl_module *module, void *buffer);
};

struct pc_transport {
    const char *name;
    uint8_t id;            /* its PINCACHE_TRANSPORT_ value, which also identifies it in a modex */
    bool serves_transfers; /* the peers' transfers advance only in `poll_module` */
    struct pc_module_ops module;
    struct pc_connection_ops connection;
    struct pc_memory_ops memory;
};

extern const struct pc_transport pc_tcp_transport;
extern const struct pc_transport pc_verbs_transport;

#endif
