/*
 * State changes of connections. Any thread may change the state under the module lock. Creating and
 * destroying the transport's part needs the libev loop, so it is deferred to the progress thread.
 */
#ifndef BTL_CONNECTION_STATE_H
#define BTL_CONNECTION_STATE_H

#include "btl/transport.h"

#include <stdatomic.h>

/* A module's connections, as a whole. */
struct pc_connection_set {
    atomic_bool is_in_use;     /* a connection has left IDLE; progress reads it without the lock */
    int error;                 /* set by pc_module_fail() */
    unsigned active_count;     /* connections with `has_transport_state` set */
    unsigned connecting_count; /* connections in CONNECTING */
    SLIST_HEAD(, pc_connection) deferred; /* those with `is_deferred` set */
    ev_async deferred_watcher;            /* wakes the progress thread for them */
};

/* Exists from the first connect request in either direction until success or permanent failure. */
struct pc_connect_attempt {
    ev_timer timeout_timer, retry_timer;
    ev_timer probe_timer;                /* starts `probe` after half of a method's timeout */
    struct pc_process_probe *probe;      /* through another transport; may be nullptr */
    unsigned method_index, method_count; /* among the methods that both ports offer */
    bool is_retrying;                    /* since pc_connection_retry_connect() */
    bool was_extended; /* the peer's host was responsive at the previous timeout */
    double deadline;   /* ev_now() at which `timeout_timer` is due */
    bool is_accepted;  /* the peer is the initiator */
    char step[2 * PC_DESCRIPTION_SIZE];
    char previous_cause[2 * PC_DESCRIPTION_SIZE]; /* why the previous method failed */
};

void pc_connection_set_state(struct pc_connection *connection, enum pc_connection_state state)
    PC_REQUIRES(pc_module_lock);

/* Sets the state, and has the progress thread act on it with pc_connect_run_deferred(). */
void pc_connection_defer_state(struct pc_connection *connection, enum pc_connection_state state)
    PC_REQUIRES(pc_module_lock);

/* Enters FAILED or CLOSED without a report. Unfinished operations complete with `error`. */
void pc_connection_abort(struct pc_connection *connection, enum pc_connection_state state,
                         int error) PC_REQUIRES(pc_module_lock);

/* Enters FAILED, and reports `cause` to the application. No further connect method is tried. */
void pc_connection_fail_permanently(struct pc_connection *connection, int error, const char *cause)
    PC_REQUIRES(pc_module_lock);

/* Starts to connect if the connection is idle. Returns its error if it takes no more operations. */
[[nodiscard]] int pc_connection_request_connect(struct pc_connection *connection)
    PC_REQUIRES(pc_module_lock);

#endif
