#include "btl/module_state.h"
#include "util/cancellation.h"

/* pc_run_handlers() returns after this many events, even if the handlers keep adding more. */
constexpr int MAX_EVENTS = 4096;

void pincache_btl_set_handler(struct pincache_btl *btl, uint8_t tag,
                              void (*handler)(void *context, struct pincache_btl_endpoint *from,
                                              uint8_t tag, void *data, size_t length),
                              void *context)
{
    struct pc_handler_table *table = &btl->handlers;
    bool holds_mutex = pc_running_handlers == table;

    if (!holds_mutex)
        pthread_mutex_lock(&table->mutex);
    atomic_fetch_add_explicit(&table->set_count, (unsigned)(!!handler - pc_has_handler(table, tag)),
                              memory_order_relaxed);
    atomic_store_explicit(&table->is_set[tag], handler != nullptr, memory_order_relaxed);
    table->entries[tag] = (struct pc_handler){handler, context};
    if (!holds_mutex)
        pthread_mutex_unlock(&table->mutex);

    /* The progress thread may have backed off, since it had nothing to wait for. */
    for (unsigned i = 0; i < btl->module_count; i++) {
        pc_module_acquire_lock(btl->modules[i]);
        pc_async_progress_wake(&btl->modules[i]->state->async_progress);
        pc_module_release_lock(btl->modules[i]);
    }
}

void pc_stop_handlers(struct pc_handler_table *table)
{
    pthread_mutex_lock(&table->mutex);
    table->is_stopped = true;
    pthread_mutex_unlock(&table->mutex);
}

static void handle_completion(struct pincache_btl_module *module, struct pc_op *op)
    PC_REQUIRES(pc_module_lock)
{
    bool is_send = op->kind == PC_OP_SEND; /* `done` may free a message */

    pc_module_release_lock(module);
    pc_op_invoke_done(op);
    pc_module_acquire_lock(module);
    if (!is_send)
        pc_transfer_free(pc_op_get_transfer(op));
}

static void handle_message(struct pincache_btl_module *module) PC_REQUIRES(pc_module_lock)
{
    struct pc_receive_queue *queue = &module->state->receive_queue;
    struct pc_received_message *message = pc_received_message_dequeue(&queue->handler_messages);
    struct pc_handler handler = module->state->btl->handlers.entries[message->tag];
    struct pincache_btl_endpoint *endpoint = message->connection->endpoint;

    queue->handler_message_count--;
    if (!handler.function) { /* it was removed after the message arrived */
        pc_receive_queue_append(queue, message);
        return;
    }
    if (!endpoint->is_closing) {
        pc_module_release_lock(module);
        handler.function(handler.context, endpoint, message->tag, message->data, message->length);
        pc_module_acquire_lock(module);
    }
    pc_received_message_free(message);
}

int pc_run_handlers(struct pincache_btl_module *module)
{
    PC_DISABLE_CANCELLATION();
    const struct pincache_btl_module *outer_module = pc_callback_module;
    struct pc_module_state *state = module->state;
    struct pc_handler_table *table = &state->btl->handlers;
    int event_count = 0;

    if (pthread_mutex_trylock(&table->mutex) != 0)
        return 0;
    pc_running_handlers = table;
    pc_callback_module = module;
    for (; !table->is_stopped && event_count < MAX_EVENTS && pc_module_has_handler_events(state);
         event_count++) {
        struct pc_op *op = pc_op_dequeue(&state->ops.handler_completions);

        if (op)
            handle_completion(module, op);
        else
            handle_message(module);
    }
    pc_callback_module = outer_module;
    pc_running_handlers = nullptr;
    pthread_mutex_unlock(&table->mutex);
    pc_scheduler_post_connections(&state->scheduler);
    return event_count;
}
