/* Decides when a connection's queued operations and credit grants are passed to the transport. */
#ifndef BTL_SEND_QUEUE_H
#define BTL_SEND_QUEUE_H

#include "btl/connection.h"

struct pc_send_scheduler {
    SLIST_HEAD(, pc_connection) connections; /* those with `is_scheduled` set */
    unsigned blocked_count;                  /* connections with `is_blocked` set */
    uint32_t next_sequence;                  /* for the next operation */
};

/* The module whose callback the calling thread is running, or nullptr. progress.c sets it. */
extern thread_local const struct pincache_btl_module *pc_callback_module;

/* The table whose handler the calling thread is running, or nullptr. handlers.c sets it. */
extern thread_local const struct pc_handler_table *pc_running_handlers;

/*
 * Queues `op`, which carries `length` bytes. If the connection is open, it is posted now or, as
 * part of a burst, by the next poll or the flush timer.
 */
void pc_connection_submit_operation(struct pc_connection *connection, struct pc_op *op,
                                    size_t length) PC_REQUIRES(pc_module_lock);

/* If the connection is open, grants any credit that is due and calls `post_operations`. */
void pc_connection_post_operations(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

/* The out-of-line part of pc_scheduler_post_connections(). */
void pc_scheduler_drain_list(struct pc_send_scheduler *scheduler) PC_REQUIRES(pc_module_lock);

/* Calls pc_connection_post_operations() once for each scheduled connection. */
static inline void pc_scheduler_post_connections(struct pc_send_scheduler *scheduler)
    PC_REQUIRES(pc_module_lock)
{
    if (!SLIST_EMPTY(&scheduler->connections))
        pc_scheduler_drain_list(scheduler);
}

/* Recomputes `is_stalled`, `is_blocked` and the endpoint's `is_ready` from the state and queues. */
void pc_connection_update_readiness(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

/*
 * Prepares the queues for a new transport connection: frees the internal operations, restarts the
 * others from their first byte, and clears the credits and pauses.
 */
void pc_connection_reset_queues(struct pc_connection *connection) PC_REQUIRES(pc_module_lock);

#endif
