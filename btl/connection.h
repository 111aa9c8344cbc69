/*
 * A connection: one ordered, reliable channel to a peer. The core owns its state, its queues and
 * the policy for flow control, keep-alive and closing. A transport supplies the mechanism, through
 * struct pc_connection_ops, and reports events with the functions here.
 *
 * Any thread may call these functions unless they say otherwise. Only pc_connection_establish()
 * calls the connection operations; the others record the event, and the core acts on it later.
 */
#ifndef BTL_CONNECTION_H
#define BTL_CONNECTION_H

#include "btl/flow_control.h"
#include "proc/modex.h"

/*
 *   IDLE -> CONNECTING or ACCEPTING -> CONNECTED -> DRAINING -> CLOSE_SENT -> CLOSED
 *
 * RESETTING follows a failed attempt or the peer's close, and leads back to IDLE or CONNECTING.
 * Any state but CLOSED can lead to FAILED, and any to CLOSED.
 */
enum pc_connection_state : uint8_t {
    PC_CONNECTION_IDLE,
    PC_CONNECTION_CONNECTING, /* this process is the initiator */
    PC_CONNECTION_ACCEPTING,  /* the peer is the initiator, and its request is authenticated */
    PC_CONNECTION_RESETTING,  /* waits for `destroy_connection` */
    PC_CONNECTION_CONNECTED,
    PC_CONNECTION_DRAINING,   /* the application is closing it; queued data is still sent */
    PC_CONNECTION_CLOSE_SENT, /* waits until the close notification is acknowledged */
    PC_CONNECTION_FAILED,
    PC_CONNECTION_CLOSED
};

/* What one side's core tells the other's. The transport carries it without using credit. */
struct pc_control {
    uint32_t credit_limit; /* the receiver's new `send_limit`; a lower one is ignored */
    bool is_closing;       /* the close notification: no operation follows */
    bool is_paused;        /* until an update without it, send only messages for handlers */
};

struct pc_connection {
    struct pincache_btl_module *module;
    void *transport_data; /* set by the transport; nullptr again after `destroy_connection` */
    struct pc_flow_control flow;
    enum pc_connection_state state; /* read-only for the transport */
    bool is_self : 1;               /* the peer is this process */
    bool is_paused : 1;             /* by the peer; read-only for the transport */

    /* Private to the core. */
    bool must_pause_peer : 1;     /* too many of its messages wait for the application */
    bool has_paused_peer : 1;     /* `must_pause_peer` at the last `send_control` */
    bool has_transport_state : 1; /* `destroy_connection` is still to be called */
    bool has_received : 1;        /* a message has arrived since the peer's request was accepted */
    bool is_stalled : 1;          /* the transport had no space for an operation */
    bool is_blocked : 1;          /* operations were left queued, for lack of space or credit */
    bool is_scheduled : 1;
    bool is_deferred : 1;
    uint8_t burst_length : 2;  /* operations since the application last polled; saturates */
    uint8_t remote_port_index; /* in the peer's modex */
    int16_t error;             /* why new operations are refused, from CLOSE_SENT on */
    uint16_t burst_poll_count; /* the module's, at the start of the burst; modulo 2^16 */
    uint32_t burst_time_ns;    /* of the burst's last operation, modulo 2^32 */
    uint32_t coalesced_bytes;  /* of the burst's operations that are not yet posted */
    struct pincache_btl_endpoint *endpoint;
    struct pc_connect_attempt *attempt;
    SLIST_ENTRY(pc_connection) scheduled_entry, deferred_entry;
};

/* Returns whether data may be sent and received. A transport stops both once this is false. */
static inline bool pc_connection_is_open(const struct pc_connection *connection)
{
    return connection->state >= PC_CONNECTION_CONNECTED &&
           connection->state <= PC_CONNECTION_CLOSE_SENT;
}

/* Decodes the peer's modex into `*modex`, and returns the connection's port in it, or nullptr. */
const struct pc_port *pc_connection_get_remote_port(const struct pc_connection *connection,
                                                    struct pc_modex *modex)
    PC_REQUIRES(pc_module_lock);

/* Describes an attempt's current step, such as "resolving the route", for its timeout message. */
[[gnu::format(printf, 2, 3)]] void pc_connection_set_step(struct pc_connection *connection,
                                                          const char *format, ...)
    PC_REQUIRES(pc_module_lock);

/* Ends an attempt in either direction with success, and posts the queues. Progress thread only. */
void pc_connection_establish(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

/*
 * Ends an attempt whose pc_handshake_check_reply() returned -EALREADY. The core destroys it, waits
 * briefly for the peer's own request, and connects again.
 */
void pc_connection_retry_connect(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

/*
 * Fails a connection, or an attempt, after which the core tries the next connect method. `format`
 * gives the cause; the core adds both hosts and ports. `destroy_connection` follows on the progress
 * thread. Later calls do nothing, and a failure in CLOSE_SENT is not reported to the application.
 */
[[gnu::format(printf, 3, 4)]] void pc_connection_fail(struct pc_connection *connection, int error,
                                                      const char *format, ...)
    PC_REQUIRES(pc_module_lock);

/*
 * Reports the peer's close notification, after every message that preceded it was delivered. The
 * connection fails if that loses an operation: one that is partly posted, or, as
 * `has_unfinished_ops` says, one that was committed. Otherwise it is destroyed, and connects again
 * if operations are queued. It also applies in
 * ACCEPTING, since a peer can connect, send and close before its confirmation arrives.
 */
void pc_connection_receive_close(struct pc_connection *connection, bool has_unfinished_ops)
    PC_REQUIRES(pc_module_lock);

/* Reports the peer's `credit_limit`, and schedules the connection if that unblocks a message. */
void pc_connection_receive_credit(struct pc_connection *connection, uint32_t credit_limit)
    PC_REQUIRES(pc_module_lock);

/* Reports the peer's `is_paused`. It changes the queues, so no cursor may be in use. */
void pc_connection_receive_pause(struct pc_connection *connection, bool is_paused)
    PC_REQUIRES(pc_module_lock);

/*
 * Reports that `count` credits of received messages are reusable, and that the receive window has
 * grown by `window_growth`. The core grants them through `send_control` once they add up to half of
 * the window.
 */
void pc_connection_return_credits(struct pc_connection *connection, uint32_t count,
                                  uint32_t window_growth) PC_REQUIRES(pc_module_lock);

/*
 * Requests a call of `post_operations` at the end of the current or the next poll. If it is called
 * from `post_operations`, that runs again in the next poll at the latest, and never recursively.
 */
void pc_connection_schedule(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

/*
 * Queues a PC_OP_INTERNAL, whose struct pc_transfer the transport then fills, and schedules the
 * connection. Returns nullptr if memory is exhausted. If it is still queued when
 * `destroy_connection` returns, the core frees it.
 */
[[nodiscard]] struct pc_op *pc_connection_create_operation(struct pc_connection *connection)
    PC_REQUIRES(pc_module_lock);

/*
 * Queues a received message for the application. `data` is aligned to 8 bytes, and stays valid
 * until the core passes `buffer` to `release_buffer`, which it may do before this call returns.
 * If the application does not take the message, the core copies it and releases `buffer`.
 */
void pc_connection_deliver_message(struct pc_connection *connection, uint8_t tag, void *data,
                                   size_t length, void *buffer) PC_REQUIRES(pc_module_lock);

#endif
