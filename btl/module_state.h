/*
 * The core's part of a module, which no transport sees. Each member is written by the file that
 * declares its type. The module lock guards every member that does not say otherwise.
 */
#ifndef BTL_MODULE_STATE_H
#define BTL_MODULE_STATE_H

#include "btl/async_progress.h"
#include "btl/btl.h"
#include "btl/connection_state.h"
#include "btl/endpoint.h"
#include "btl/failure_queue.h"
#include "btl/message.h"
#include "btl/module_cache.h"
#include "btl/op_pool.h"
#include "btl/receive_queue.h"
#include "btl/send_queue.h"
#include "btl/statistics.h"
#include "btl/transport.h"

struct pc_module_state {
    pthread_mutex_t mutex;         /* lock.c */
    atomic_uint lock_waiter_count; /* lock.c; read and written without the lock */
    struct pincache_btl *btl;      /* constant */
    uint8_t index;                 /* in `btl->modules` and in the modex; constant */
    uint32_t poll_count;           /* progress.c: the application's polls, modulo 2^32 */

    struct pc_connection_set connections;
    struct pc_send_scheduler scheduler;
    struct pc_receive_queue receive_queue;
    struct pc_op_pool ops;
    struct pc_failure_queue failures;
    struct pc_endpoint_list endpoints;
    struct pc_message_pools message_pools;
    struct pc_module_cache cache;
    struct pc_module_statistics statistics;
    struct pc_async_progress async_progress;
    ev_timer keepalive_timer; /* keepalive.c; progress thread only */

    /* registration.c */
    LIST_HEAD(, pc_registration) registrations, free_registrations;
};

/* Polls the transport, and then posts what that has scheduled. It runs no callback. */
static inline void pc_module_poll(struct pincache_btl_module *module) PC_REQUIRES(pc_module_lock)
{
    struct pc_receive_queue *queue = &module->state->receive_queue;

    /* Only the messages of one poll use the transport's buffers at a time. */
    if (queue->first_uncopied)
        pc_receive_queue_copy_backlog(queue);
    if (queue->handler_message_count < PC_MAX_HANDLER_MESSAGES)
        module->transport->module.poll_module(module);
    pc_scheduler_post_connections(&module->state->scheduler);
}

static inline bool pc_module_has_handler_events(const struct pc_module_state *state)
    PC_REQUIRES(pc_module_lock)
{
    return state->receive_queue.handler_message_count ||
           !STAILQ_EMPTY(&state->ops.handler_completions);
}

#endif
