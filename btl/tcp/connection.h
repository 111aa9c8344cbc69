/* The tcp state of a connection, and the set in which a module polls its connections. */
#ifndef BTL_TCP_CONNECTION_H
#define BTL_TCP_CONNECTION_H

#include "btl/tcp/poll_entry.h"
#include "btl/tcp/send.h"
#include "btl/tcp/stripe_receive.h"
#include "btl/transport.h"

/* What the connections of one module share. The module lock guards it. */
struct pc_tcp_connection_set {
    int epoll_fd;
    const struct pc_tcp_network *network;
    LIST_HEAD(, pc_tcp_connection) established_connections;
    struct pc_tcp_buffer_pool buffers;
    struct pc_tcp_key_table keys;

    /* See find_expected_sender(). */
    struct pc_tcp_connection *last_written; /* nullptr once any connection has had input since */
    bool is_reply_likely;                   /* the last such input was that of `last_written` */
    uint64_t epoll_time_ns;                 /* of the last epoll call while a reply was expected */
};

/* The `transport_data` of every connection but that of a process to itself. */
struct pc_tcp_connection {
    struct pc_connection *connection;
    struct pc_tcp_connection_set *set;
    struct pc_tcp_connector *connector; /* owned by connect.c, while this process is connecting */

    /* Valid once the connection is established. */
    bool is_established;
    bool is_waiting_for_space;      /* epoll watches for EPOLLOUT */
    uint64_t control_bytes;         /* of all CONTROL frames that have been queued */
    int64_t max_acknowledged_bytes; /* the last result of pc_tcp_query_status() */
    LIST_ENTRY(pc_tcp_connection) list_entry;
    struct pc_tcp_poll_entry poll_entry;
    struct pc_tcp_sender sender;
    struct pc_tcp_receiver receiver;
    struct pc_tcp_stripe_receiver stripe_receiver;
};

/* Sets `connection->transport_data` and returns it, or fails `connection` and returns nullptr. */
struct pc_tcp_connection *pc_tcp_create_connection(struct pc_tcp_connection_set *set,
                                                   struct pc_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Takes ownership of `fd`, on which the handshake has succeeded. Progress thread only. */
void pc_tcp_establish_connection(struct pc_tcp_connection *tcp, int fd) PC_REQUIRES(pc_module_lock);

/* Frees `tcp`, which has no connector, and completes its pending requests with `status`. */
void pc_tcp_destroy_connection(struct pc_tcp_connection *tcp, int status)
    PC_REQUIRES(pc_module_lock);

/* These three implement the members of struct pc_connection_ops. */
void pc_tcp_post_operations(struct pc_tcp_connection *tcp) PC_REQUIRES(pc_module_lock);
void pc_tcp_send_control(struct pc_tcp_connection *tcp, struct pc_control control)
    PC_REQUIRES(pc_module_lock);
void pc_tcp_query_status(struct pc_tcp_connection *tcp, struct pc_connection_status *out)
    PC_REQUIRES(pc_module_lock);

/* Reads the sockets that have input, and schedules the connections that have space again. */
void pc_tcp_poll_connections(struct pc_tcp_connection_set *set) PC_REQUIRES(pc_module_lock);

/*
 * Ends the peers' access to `registration`. A put in progress is denied, and a get in progress is
 * finished from a copy.
 */
void pc_tcp_revoke_key(struct pc_tcp_connection_set *set, struct pc_registration *registration)
    PC_REQUIRES(pc_module_lock);

#endif
