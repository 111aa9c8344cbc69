/* The life cycle of operations: allocation of transfers, and the queue of completions. */
#ifndef BTL_OP_POOL_H
#define BTL_OP_POOL_H

#include "btl/connection.h"

/* A call of pincache_btl_flush() that is in progress. */
struct pc_flush {
    struct pincache_btl_module *module;
    const struct pincache_btl_endpoint *endpoint; /* nullptr: all of the module's */
    uint64_t last_serial;                         /* of the newest transfer when it began */
    size_t remaining_count;                       /* of the transfers that it waits for */
    size_t in_flight_count; /* those of them that the transport has not completed */
    LIST_ENTRY(pc_flush) list_entry;
};

struct pc_op_pool {
    /* Operations whose `done` is still to run: as an ordinary callback, and as a handler. */
    struct pc_op_queue completions, handler_completions;
    struct pc_op_queue free_transfers;
    size_t transfer_count;  /* the application's unfinished ones */
    size_t in_flight_count; /* those of them that the transport has not completed */
    uint64_t last_serial;
    LIST_HEAD(, pc_transfer) transfers_in_callback;
    LIST_HEAD(, pc_flush) flushes;

    /*
     * The message in pincache_btl_send(). If it completes there, this is reset and no `done` runs.
     */
    struct pc_op *current_send;
};

void pc_op_pool_init(struct pc_op_pool *pool);
void pc_op_pool_destroy(struct pc_op_pool *pool);

/* Returns a transfer that holds a reference to the endpoint, or nullptr if memory is exhausted. */
[[nodiscard]] struct pc_transfer *pc_transfer_allocate(struct pc_connection *connection,
                                                       enum pc_op_kind kind)
    PC_REQUIRES(pc_module_lock);
void pc_transfer_free(struct pc_transfer *transfer) PC_REQUIRES(pc_module_lock);

static inline bool pc_flush_includes(const struct pc_flush *flush,
                                     const struct pc_transfer *transfer)
{
    return transfer->serial <= flush->last_serial &&
           (!flush->endpoint || flush->endpoint == transfer->op.connection->endpoint);
}

static inline void pc_op_invoke_done(struct pc_op *op) PC_EXCLUDES(pc_module_lock)
{
    if (op->kind == PC_OP_SEND)
        pc_op_get_message(op)->done(pc_op_get_message(op), op->status);
    else
        pc_op_get_transfer(op)->public.done(op->connection->endpoint,
                                            &pc_op_get_transfer(op)->public, op->status);
}

#endif
