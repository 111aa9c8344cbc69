/*
 * A connection's own receive queue, for a module without a shared one. Each of its buffers is one
 * credit of the core's flow control. It starts small and doubles whenever the peer has used all of
 * its credits, until the module's `receive_budget` is spent.
 */
#ifndef BTL_VERBS_RECEIVE_QUEUE_H
#define BTL_VERBS_RECEIVE_QUEUE_H

#include "btl/verbs/buffers.h"

struct pc_verbs_module;

constexpr uint32_t PC_VERBS_MAX_CREDITS = 32;

struct pc_verbs_receive_queue {
    LIST_HEAD(, pc_verbs_receive_metadata) posted_buffers;
    uint32_t buffer_count;  /* posted or not */
    uint32_t flushed_count; /* of those, freed because the queue pair is in the error state */
};

/* Returns the `max_recv_wr` of the module's queue pairs, which is 0 if it has a shared queue. */
uint32_t pc_verbs_get_receive_depth(const struct pc_verbs_module *module);

/* Adds buffers until the queue has `buffer_count`, or as many as its depth and the budget allow. */
int pc_verbs_grow_receive_queue(struct pc_verbs_connection *connection, uint32_t buffer_count)
    PC_REQUIRES(pc_module_lock);

/* Frees the buffers that were still posted when the queue pair was destroyed. */
void pc_verbs_clear_receive_queue(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Replaces the buffers that were flushed, or that a reset of the queue pair has discarded. */
[[nodiscard]] int pc_verbs_refill_receive_queue(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Accounts for the completion of a buffer's receive request, whether or not it succeeded. */
void pc_verbs_consume_own_buffer(struct pc_verbs_receive_metadata *metadata)
    PC_REQUIRES(pc_module_lock);

/* Reposts a buffer and returns its credit, or frees it if its connection has ended. */
void pc_verbs_return_own_buffer(struct pc_verbs_buffers *buffers,
                                struct pincache_verbs_buffer *buffer) PC_REQUIRES(pc_module_lock);

#endif
