/*
 * A message leaves in one of three ways. Small messages that are queued together are coalesced:
 * copied into one bounce buffer and sent with one SEND. A single small message is written into the
 * peer's eager-RDMA ring if that has a free slot. Any other message is a SEND from its own buffer.
 *
 * A message on the heap is not registered, so it is always copied. A message for a handler never
 * uses the ring, because a write has no completion that would wake the peer's progress thread.
 */
#include "btl/verbs/send.h"

#include "btl/verbs/control.h"
#include "btl/verbs/rma.h"

static constexpr size_t MAX_COALESCED_LENGTH = 2048; /* of one message */

/*
 * A SEND to a peer that does not poll can hold its bounce buffer indefinitely. Coalescing leaves
 * this many free, so that transfers of unregistered memory can always proceed.
 */
static constexpr unsigned RESERVED_BOUNCE_BUFFERS = 2;

static inline uint32_t get_message_key(struct pc_op *op)
{
    return ((const struct pincache_verbs_key *)pc_op_get_slab_handle(op))->lkey;
}

/* Writes the header into the headroom of a message, and returns the range of both. */
static inline struct ibv_sge prepend_send_header(const struct pc_verbs_connection *connection,
                                                 struct pc_op *op)
{
    const struct pincache_btl_message *message = pc_op_get_message(op);
    struct pc_verbs_send_header *header = (struct pc_verbs_send_header *)message->data - 1;

    *header = (struct pc_verbs_send_header){connection->peer.wire_index, htole16(message->length),
                                            op->tag, connection->ring.granted_limit};
    return (struct ibv_sge){.addr = (uintptr_t)header, .length = sizeof(*header) + message->length};
}

/* The same for a message in the next slot of the peer's ring. */
static inline struct ibv_sge prepend_eager_header(struct pc_verbs_connection *connection,
                                                  struct pc_op *op)
{
    const struct pincache_btl_message *message = pc_op_get_message(op);
    struct pc_eager_header *header = (struct pc_eager_header *)message->data - 1;

    *header = (struct pc_eager_header){.preceding_sends = htole32(connection->sent_count),
                                       .sequence = ++connection->ring.written_count,
                                       .length = message->length,
                                       .tag = op->tag,
                                       .ring_limit = connection->ring.granted_limit};
    header->checksum = pc_eager_compute_checksum(header, message->length);
    return (struct ibv_sge){.addr = (uintptr_t)header,
                            .length = sizeof(*header) + pc_verbs_get_padded_size(message->length)};
}

static bool is_coalescible(struct pc_op *op)
{
    return op && op->kind == PC_OP_SEND && pc_op_get_message(op)->length <= MAX_COALESCED_LENGTH;
}

/* Returns whether the next two operations can be coalesced. */
static bool has_coalescible_pair(const struct pc_flow_control *flow)
{
    struct pc_flow_cursor cursor = pc_flow_create_cursor(flow);
    struct pc_op *first = pc_flow_advance_cursor(&cursor);

    return is_coalescible(first) && is_coalescible(pc_flow_advance_cursor(&cursor));
}

/*
 * Copies the next message, and the coalescible ones that follow it, into a bounce buffer. They
 * complete as they are copied. The first is charged the SEND's one credit.
 */
static void add_coalesced_send(struct pc_chain *chain) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct pc_flow_control *flow = &connection->base->flow;
    struct pc_flow_cursor cursor = pc_flow_create_cursor(flow);
    struct pincache_verbs_buffer *buffer =
        pc_verbs_take_bounce_buffer(&connection->send_queue, &connection->module->buffers);
    size_t size = 0;

    for (struct pc_op *op = pc_flow_advance_cursor(&cursor); size == 0 || is_coalescible(op);
         op = pc_flow_advance_cursor(&cursor)) {
        size_t record_size = pc_verbs_get_record_size(pc_op_get_message(op)->length);

        if (size + record_size > PC_VERBS_BUFFER_SIZE)
            break;

        struct ibv_sge record = prepend_send_header(connection, op);

        memcpy((char *)buffer->payload + size, (void *)(uintptr_t)record.addr, record.length);
        pc_flow_commit_operation(flow, op, size == 0);
        pc_op_complete(op, 0);
        size += record_size;
    }
    pc_chain_add_request(chain, IBV_WR_SEND,
                         (struct ibv_sge){(uintptr_t)buffer->payload, size, buffer->lkey},
                         (struct pc_verbs_send_slot){.bounce_buffer = buffer});
    chain->needs_signal = true;
    connection->sent_count++;
}

/* A connection that has no bounce buffer may take a reserved one, but never the last. */
[[gnu::cold]] static bool add_heap_message(struct pc_chain *chain) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = chain->connection;
    bool has_bounce_buffer = connection->send_queue.bounce_count > 0;

    if (connection->module->buffers.free_bounce_count >
        (has_bounce_buffer ? PC_VERBS_BOUNCE_BUFFERS / 2 : 1)) {
        add_coalesced_send(chain);
        return true;
    }
    if (!has_bounce_buffer)
        pc_connection_schedule(connection->base); /* another connection may free one */
    return false;
}

/* Adds a request that reads `entry` from the buffer of the message `op`. */
static inline struct ibv_send_wr *add_message_request(struct pc_chain *chain, struct pc_op *op,
                                                      enum ibv_wr_opcode opcode,
                                                      struct ibv_sge entry)
{
    entry.lkey = get_message_key(op);

    struct ibv_send_wr *request =
        pc_chain_add_request(chain, opcode, entry, (struct pc_verbs_send_slot){.op = op});

    pc_flow_commit_operation(&chain->connection->base->flow, op, opcode == IBV_WR_SEND);
    chain->needs_signal |= !(request->send_flags & IBV_SEND_INLINE);
    return request;
}

/* Returns false if `op` must wait. */
static inline bool add_message(struct pc_chain *chain, struct pc_op *op) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct pc_eager_ring *ring = &connection->ring;

    if (!pc_op_get_slab_handle(op))
        return add_heap_message(chain);
    if (STAILQ_NEXT(op, queue_entry) && has_coalescible_pair(&connection->base->flow)) {
        if (connection->module->buffers.free_bounce_count > RESERVED_BOUNCE_BUFFERS) {
            add_coalesced_send(chain);
            return true;
        }
        if (connection->send_queue.bounce_count)
            return false; /* until one of this connection's bounce buffers is free again */
    } else if (ring->written_count != ring->write_limit && !op->is_for_handler &&
               pc_op_get_message(op)->length <= PC_EAGER_DATA_SIZE) {
        size_t offset = ring->written_count % PC_EAGER_SLOTS * sizeof(struct pc_eager_slot);
        struct ibv_send_wr *request =
            add_message_request(chain, op, IBV_WR_RDMA_WRITE, prepend_eager_header(connection, op));

        request->wr.rdma.remote_addr = connection->peer.control_address + offset;
        request->wr.rdma.rkey = connection->peer.control_key;
        return true;
    }
    add_message_request(chain, op, IBV_WR_SEND, prepend_send_header(connection, op));
    connection->sent_count++;
    return true;
}

/* ibv_post_send() has copied the data of inline requests, so their messages are reusable. */
static inline void complete_inline_messages(struct pc_chain *chain) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_send_queue *queue = &chain->connection->send_queue;

    for (const struct ibv_send_wr *request = chain->requests; request; request = request->next) {
        struct pc_verbs_send_slot *slot = &queue->slots[(request->wr_id - 1) % PC_VERBS_SEND_SLOTS];
        struct pc_op *op = slot->op;

        if (op && op->kind == PC_OP_SEND && (request->send_flags & IBV_SEND_INLINE)) {
            slot->op = nullptr;
            pc_op_complete(op, 0);
        }
    }
}

void pc_verbs_post_operations(struct pc_connection *base)
{
    struct pc_verbs_connection *connection = base->transport_data;
    struct pc_chain chain;

    if (connection->has_pending_control)
        pc_verbs_post_control(connection);
    if (base->flow.send_window)
        pc_verbs_read_credits(connection);
    if (connection->control->remote.is_paused != base->is_paused)
        pc_connection_receive_pause(base, !base->is_paused);
    for (struct pc_op *op = pc_flow_peek_operation(&base->flow); op;) {
        unsigned max_length = pc_chain_start(&chain, connection);

        while (op && chain.length < max_length) {
            bool is_added = op->kind == PC_OP_SEND ? add_message(&chain, op)
                                                   : pc_verbs_add_transfer(&chain, op);

            op = is_added ? pc_flow_peek_operation(&base->flow) : nullptr;
        }
        if (!chain.length || !pc_chain_post(&chain))
            break;
        complete_inline_messages(&chain);
    }
    /* Control updates are RDMA writes, which have no completion, so each poll must look for one. */
    if ((base->is_paused || !pc_flow_has_credit(&base->flow)) &&
        pc_flow_has_operations(&base->flow))
        pc_connection_schedule(base);
    if (connection->control->remote.is_closing)
        pc_verbs_check_peer_close(connection);
    assert(pc_verbs_connection_is_valid(connection));
}
