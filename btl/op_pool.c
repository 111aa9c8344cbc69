#include "btl/module_state.h"

void pc_op_pool_init(struct pc_op_pool *pool)
{
    STAILQ_INIT(&pool->completions);
    STAILQ_INIT(&pool->free_transfers);
    STAILQ_INIT(&pool->handler_completions);
}

void pc_op_pool_destroy(struct pc_op_pool *pool)
{
    assert(pool->transfer_count == 0 && pool->in_flight_count == 0 &&
           STAILQ_EMPTY(&pool->completions));
    for (struct pc_op *op; (op = pc_op_dequeue(&pool->free_transfers));)
        free(op);
}

struct pc_transfer *pc_transfer_allocate(struct pc_connection *connection, enum pc_op_kind kind)
{
    struct pc_op_pool *pool = &connection->module->state->ops;
    struct pc_transfer *transfer = pc_op_get_transfer(pc_op_dequeue(&pool->free_transfers));

    if (!transfer && !(transfer = malloc(sizeof(*transfer))))
        return nullptr;
    transfer->op.kind = kind;
    transfer->op.connection = connection;
    connection->endpoint->reference_count++;
    if (kind != PC_OP_INTERNAL) {
        transfer->serial = ++pool->last_serial;
        transfer->op.is_for_handler = pc_running_handlers != nullptr;
        pool->transfer_count++;
        pool->in_flight_count++;
        connection->endpoint->transfer_count++;
        connection->endpoint->in_flight_count++;
    }
    return transfer;
}

void pc_transfer_free(struct pc_transfer *transfer)
{
    struct pc_op_pool *pool = &transfer->op.connection->module->state->ops;
    struct pc_flush *flush;

    if (transfer->op.kind != PC_OP_INTERNAL) {
        pool->transfer_count--;
        transfer->op.connection->endpoint->transfer_count--;
        LIST_FOREACH (flush, &pool->flushes, list_entry)
            flush->remaining_count -= pc_flush_includes(flush, transfer);
    }
    STAILQ_INSERT_HEAD(&pool->free_transfers, &transfer->op, queue_entry);
    pc_endpoint_release(transfer->op.connection->endpoint);
}

static void free_heap_message(struct pc_message *header)
{
    struct pc_message_pools *pools = &header->module->state->message_pools;
    struct pc_heap_message *message =
        PC_CONTAINER_OF(pincache_buffer_of(header), struct pc_heap_message, buffer);

    pthread_mutex_lock(&pools->heap_mutex);
    LIST_REMOVE(message, list_entry);
    pthread_mutex_unlock(&pools->heap_mutex);
    free(message);
}

void pincache_btl_free(struct pincache_btl_message *message)
{
    struct pc_message *header = pc_message_get_header(message);
    struct pc_message_pool *pool = header->pool;

    if (!pool) {
        free_heap_message(header);
        return;
    }
    pincache_pool_release(pool->buffers, pincache_buffer_of(header));
    if (atomic_load_explicit(&pool->retry_time_ns, memory_order_relaxed))
        atomic_fetch_add_explicit(&pool->free_count, 1, memory_order_relaxed);
}

static void count_completion(struct pc_op_pool *pool, const struct pc_transfer *transfer)
{
    struct pc_flush *flush;

    pool->in_flight_count--;
    transfer->op.connection->endpoint->in_flight_count--;
    LIST_FOREACH (flush, &pool->flushes, list_entry)
        flush->in_flight_count -= pc_flush_includes(flush, transfer);
}

void pc_op_complete(struct pc_op *op, int status)
{
    struct pc_op_pool *pool = &op->connection->module->state->ops;
    bool is_send = op->kind == PC_OP_SEND;

    if (!is_send && op->kind != PC_OP_INTERNAL)
        count_completion(pool, pc_op_get_transfer(op));
    if (is_send && !pc_op_get_message(op)->done) {
        pincache_btl_free(pc_op_get_message(op));
    } else if (is_send && op == pool->current_send && status == 0) {
        pool->current_send = nullptr;
    } else if (!is_send && (op->kind == PC_OP_INTERNAL || !pc_op_get_transfer(op)->public.done)) {
        pc_transfer_free(pc_op_get_transfer(op));
    } else if (op->is_for_handler) {
        op->status = (int16_t)status;
        STAILQ_INSERT_TAIL(&pool->handler_completions, op, queue_entry);
        pc_async_progress_wake(&op->connection->module->state->async_progress);
    } else {
        op->status = (int16_t)status;
        STAILQ_INSERT_TAIL(&pool->completions, op, queue_entry);
    }
}

void pc_op_complete_all(struct pc_op_queue *queue, int status)
{
    for (struct pc_op *op; (op = pc_op_dequeue(queue));)
        pc_op_complete(op, status);
}
