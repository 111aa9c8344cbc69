#include "btl/progress.h"

#include "btl/module_state.h"

#include <sched.h>

/* A progress call returns after this many callbacks, even if they keep producing events. */
constexpr int MAX_CALLBACKS = 4096;

/* While received messages are queued, only one call in this many polls the transport. */
constexpr uint32_t BACKLOG_POLL_INTERVAL = 8;

/*
 * A `receive` callback that makes progress is given further messages up to this depth, which bounds
 * the stack. One that only flushes is given none.
 */
constexpr unsigned MAX_RECEIVE_DEPTH = 16;

/*
 * Callbacks of any kind nest up to this depth. A progress call or a flush at that depth moves data,
 * and leaves the callbacks to the calls further out.
 */
constexpr unsigned MAX_CALLBACK_DEPTH = 32;

/* The peer may need this processor, so a flush yields it once in this many idle polls. */
constexpr unsigned POLLS_PER_YIELD = 32;

/* The number of callbacks on the calling thread's stack. */
static thread_local unsigned callback_depth;

/* One dequeued event. Exactly one of the first four members is set. */
struct event {
    struct pc_failure *failure;
    struct pc_op *send;
    struct pc_transfer *transfer;
    struct pc_received_message *message;
    bool is_obsolete; /* it is a failure or a message of an endpoint that was removed */
};

/* Messages go to one thread at a time. Otherwise a preempted thread would reorder them. */
static bool can_receive(const struct pc_receive_queue *queue, unsigned max_depth)
{
    return !STAILQ_EMPTY(&queue->messages) &&
           (!queue->callback_depth || (queue->callback_depth < max_depth &&
                                       pthread_equal(queue->receiving_thread, pthread_self())));
}

/* Failures come first, so that the application learns of one before the completions it causes. */
static inline bool dequeue_event(struct pc_module_state *state, unsigned max_depth,
                                 struct event *event) PC_REQUIRES(pc_module_lock)
{
    struct pc_op *op;

    *event = (struct event){.failure = STAILQ_FIRST(&state->failures)};
    if (event->failure) {
        STAILQ_REMOVE_HEAD(&state->failures, queue_entry);
        event->is_obsolete = event->failure->endpoint &&
                             event->failure->endpoint->connection.state == PC_CONNECTION_CLOSED;
    } else if ((op = pc_op_dequeue(&state->ops.completions)) && op->kind == PC_OP_SEND) {
        event->send = op;
    } else if (op) {
        event->transfer = pc_op_get_transfer(op);
        LIST_INSERT_HEAD(&state->ops.transfers_in_callback, event->transfer, callback_entry);
    } else if (can_receive(&state->receive_queue, max_depth)) {
        event->message = pc_receive_queue_take(&state->receive_queue);
        event->is_obsolete = event->message->connection->state == PC_CONNECTION_CLOSED;
        state->receive_queue.receiving_thread = pthread_self();
        state->receive_queue.callback_depth++;
    } else {
        return false;
    }
    return true;
}

static void invoke_callback(const struct pincache_btl_host *application, const struct event *event)
    PC_EXCLUDES(pc_module_lock)
{
    const struct pc_received_message *message = event->message;

    if (event->is_obsolete)
        return;
    if (message)
        application->receive(application->context, message->connection->endpoint, message->tag,
                             message->data, message->length);
    else if (event->send)
        pc_op_invoke_done(event->send);
    else if (event->transfer)
        pc_op_invoke_done(&event->transfer->op);
    else
        application->error(application->context, event->failure->endpoint, event->failure->error,
                           event->failure->text);
}

/* A sent message belongs to the application again, which may have freed it in the callback. */
static inline void free_event(struct pc_module_state *state, const struct event *event)
    PC_REQUIRES(pc_module_lock)
{
    if (event->message) {
        pc_received_message_free(event->message);
        state->receive_queue.callback_depth--;
    } else if (event->transfer) {
        LIST_REMOVE(event->transfer, callback_entry);
        pc_transfer_free(event->transfer);
    } else if (event->failure) {
        if (event->failure->endpoint)
            pc_endpoint_release(event->failure->endpoint);
        free(event->failure);
    }
}

struct running_callback {
    struct pincache_btl_module *module;
    const struct pincache_btl_module *outer_module; /* the previous `pc_callback_module` */
    struct event event;
};

/* Runs if a callback's thread is cancelled, or if the callback throws a C++ exception. */
[[gnu::cold]] static void unwind_callback(struct running_callback callback)
{
    pc_callback_module = callback.outer_module;
    callback_depth--;
    pc_module_acquire_lock(callback.module);
    free_event(callback.module->state, &callback.event);
    pc_scheduler_post_connections(&callback.module->state->scheduler);
    pc_module_release_lock(callback.module);
}

static inline void unwind_if_running(const struct running_callback *callback)
{
    if (callback->module)
        unwind_callback(*callback);
}

static inline void run_callback(struct pincache_btl_module *module, const struct event *event)
    PC_EXCLUDES(pc_module_lock)
{
    [[gnu::cleanup(unwind_if_running)]] struct running_callback callback = {
        module, pc_callback_module, *event};

    pc_callback_module = module;
    callback_depth++;
    invoke_callback(&module->state->btl->application, event);
    callback_depth--;
    pc_callback_module = callback.outer_module;
    callback.module = nullptr;
}

static int progress_module(struct pincache_btl_module *module, unsigned max_depth)
{
    struct pc_module_state *state = module->state;
    int callback_count = 0;

    if (!atomic_load_explicit(&state->connections.is_in_use, memory_order_relaxed))
        return 0;
    if (!pc_module_try_lock(module)) {
        sched_yield(); /* the thread that has or awaits the lock may need this processor */
        return 0;
    }
    state->poll_count++;

    /* This poll may consume the event that the progress thread waits for. */
    if (state->async_progress.state == PC_ASYNC_WAITING)
        pc_async_progress_wake(&state->async_progress);
    pc_scheduler_post_connections(&state->scheduler);
    if (!can_receive(&state->receive_queue, max_depth) ||
        state->poll_count % BACKLOG_POLL_INTERVAL == 0)
        pc_module_poll(module);
    if (pc_module_has_handler_events(state))
        callback_count = pc_run_handlers(module);

    for (struct event event;
         callback_count < MAX_CALLBACKS && callback_depth < MAX_CALLBACK_DEPTH &&
         dequeue_event(state, max_depth, &event);
         callback_count++) {
        pc_module_release_lock(module);
        run_callback(module, &event);
        pc_module_acquire_lock(module);
        free_event(state, &event);
    }
    pc_scheduler_post_connections(&state->scheduler);

    bool needs_progress_thread = callback_count == 0 && (state->connections.connecting_count ||
                                                         pc_module_has_handler_events(state));

    pc_module_release_lock(module);
    if (needs_progress_thread)
        sched_yield(); /* that thread may be bound to this processor */
    return callback_count;
}

static int progress_modules(struct pincache_btl *btl, unsigned max_depth)
{
    int callback_count = 0;

    pthread_testcancel(); /* a thread that does nothing but poll can be cancelled */
    for (unsigned i = 0; i < btl->module_count; i++)
        callback_count += progress_module(btl->modules[i], max_depth);
    return callback_count;
}

int pincache_btl_progress(struct pincache_btl *btl)
{
    return pc_running_handlers ? 0 : progress_modules(btl, MAX_RECEIVE_DEPTH);
}

/*
 * Inside a callback it ignores the transfers whose callbacks are running, since one of them may be
 * the caller. At MAX_CALLBACK_DEPTH it waits for no callback.
 */
static bool is_flush_complete(const struct pc_flush *flush) PC_REQUIRES(pc_module_lock)
{
    const struct pc_transfer *transfer;
    size_t ignored_count = 0;

    if (callback_depth >= MAX_CALLBACK_DEPTH)
        return flush->in_flight_count == 0;
    if (pc_callback_module)
        LIST_FOREACH (transfer, &flush->module->state->ops.transfers_in_callback, callback_entry)
            ignored_count += pc_flush_includes(flush, transfer);
    return flush->remaining_count == ignored_count;
}

/* Runs if the thread is cancelled, or if a callback throws a C++ exception. */
static void unwind_flush(void *argument)
{
    struct pc_flush *flush = argument;

    pc_module_acquire_lock(flush->module);
    LIST_REMOVE(flush, list_entry);
    pc_module_release_lock(flush->module);
}

void pincache_btl_flush(struct pincache_btl_module *module, struct pincache_btl_endpoint *endpoint)
{
    struct pc_op_pool *ops = &module->state->ops;
    unsigned idle_count = 0;

    if (pc_running_handlers)
        return;
    pc_module_acquire_lock(module);

    struct pc_flush flush = {
        .module = module,
        .endpoint = endpoint,
        .last_serial = ops->last_serial,
        .remaining_count = endpoint ? endpoint->transfer_count : ops->transfer_count,
        .in_flight_count = endpoint ? endpoint->in_flight_count : ops->in_flight_count};

    LIST_INSERT_HEAD(&ops->flushes, &flush, list_entry);
    pthread_cleanup_push(unwind_flush, &flush);
    while (!is_flush_complete(&flush)) {
        pc_module_release_lock(module);
        do
            if (progress_modules(module->state->btl, 1) == 0 && ++idle_count % POLLS_PER_YIELD == 0)
                sched_yield();
        while (!pc_module_try_lock(module));
    }
    pthread_cleanup_pop(false);
    LIST_REMOVE(&flush, list_entry);
    pc_module_release_lock(module);
}

void pc_module_discard_events(struct pincache_btl_module *module)
{
    struct pc_module_state *state = module->state;
    struct pc_receive_queue *queue = &state->receive_queue;

    STAILQ_CONCAT(&state->ops.completions, &state->ops.handler_completions);
    STAILQ_CONCAT(&queue->messages, &queue->handler_messages);
    for (struct event event; dequeue_event(state, 1, &event);)
        free_event(state, &event);
}
