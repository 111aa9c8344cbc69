/* Operations: the messages and transfers that wait in a connection's queues. */
#ifndef BTL_OP_H
#define BTL_OP_H

#include "btl/lock.h"

#include <pincache/btl.h>
#include <pincache/pool.h>

#include <sys/queue.h>

/* Bytes that the transport may write before and after a message's data, in the same buffer. */
constexpr size_t PC_HEADROOM = 16;
constexpr size_t PC_TAILROOM = 8;

enum pc_op_kind : uint8_t {
    PC_OP_SEND,
    PC_OP_PUT,
    PC_OP_GET,
    PC_OP_ATOMIC,
    PC_OP_INTERNAL /* created by the transport, with pc_connection_create_operation() */
};

/* The common prefix of struct pc_message and struct pc_transfer. */
struct pc_op {
    /* The transport may use this between pc_flow_commit_operation() and pc_op_complete(). */
    STAILQ_ENTRY(pc_op) queue_entry;
    struct pc_connection *connection;
    enum pc_op_kind kind;
    uint8_t tag; /* a message's tag, an atomic's enum pincache_btl_atomic, or 1 in an ordered put */
    int16_t status;
    uint32_t sequence;          /* order of submission on the module, modulo 2^32 */
    bool is_for_handler;        /* its tag has a handler, or a handler has started it */
    size_t posted_bytes;        /* written by the transport; 0 when queued */
    uint64_t transport_data[7]; /* not initialized */
};

STAILQ_HEAD(pc_op_queue, pc_op);

/* Every operation but PC_OP_SEND. */
struct pc_transfer {
    struct pc_op op;
    struct pincache_btl_transfer public; /* its local range lies within its registration */
    unsigned char key[PINCACHE_BTL_KEY_SIZE];
    uint64_t operand;
    uint64_t compare;

    /* Private to the core. */
    uint64_t serial;                        /* order of submission on the module */
    LIST_ENTRY(pc_transfer) callback_entry; /* while its `done` runs, unless as a handler */
};

/* A PC_OP_SEND. It and the public message that follows it are the extra bytes of a pool buffer. */
struct pc_message {
    struct pc_op op;
    struct pincache_btl_module *module;
    struct pc_message_pool *pool; /* nullptr: it is on the heap */
    size_t capacity;              /* the `size` that was passed to pincache_btl_alloc() */
};

static inline struct pincache_btl_message *pc_op_get_message(struct pc_op *op)
{
    return (struct pincache_btl_message *)((struct pc_message *)op + 1);
}

static inline struct pc_message *pc_message_get_header(struct pincache_btl_message *message)
{
    return (struct pc_message *)message - 1;
}

/*
 * Returns the handle that the module's registrar filled for the slab that contains a message, or
 * nullptr if the message is on the heap and so is not registered.
 */
static inline void *pc_op_get_slab_handle(struct pc_op *op)
{
    return pincache_buffer_of(op)->key;
}

static inline struct pc_transfer *pc_op_get_transfer(struct pc_op *op)
{
    return (struct pc_transfer *)op;
}

/* Removes and returns the first operation of `queue`, or returns nullptr if it is empty. */
static inline struct pc_op *pc_op_dequeue(struct pc_op_queue *queue)
{
    struct pc_op *op = STAILQ_FIRST(queue);

    if (op)
        STAILQ_REMOVE_HEAD(queue, queue_entry);
    return op;
}

/*
 * Finishes an operation that is in no queue: a message's buffers are reusable, a transfer's data is
 * in its destination, or `status` is a negative errno. Any callback runs in a later progress call.
 */
void pc_op_complete(struct pc_op *op, int status) PC_REQUIRES(pc_module_lock);

/* Empties `queue`, and completes each of its operations with `status`. */
void pc_op_complete_all(struct pc_op_queue *queue, int status) PC_REQUIRES(pc_module_lock);

#endif
