/*
 * Received messages that wait for the application's `receive` callback, which are the backlog, and
 * those that wait for a handler.
 */
#ifndef BTL_RECEIVE_QUEUE_H
#define BTL_RECEIVE_QUEUE_H

#include "btl/lock.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/queue.h>

/*
 * Once a module's backlog reaches PC_MAX_BACKLOG_BYTES, a peer whose own part of it has reached
 * PC_MAX_PEER_BACKLOG_BYTES is paused, until either has fallen to half of its limit.
 */
constexpr size_t PC_MAX_BACKLOG_BYTES = 64 << 20;
constexpr size_t PC_MAX_PEER_BACKLOG_BYTES = 64 << 10;

/* Handlers do not block, so the transport is simply not polled while this many messages wait. */
constexpr unsigned PC_MAX_HANDLER_MESSAGES = 256;

struct pc_received_message {
    STAILQ_ENTRY(pc_received_message) queue_entry;
    struct pc_connection *connection; /* its endpoint is referenced */
    void *data;
    void *buffer; /* for `release_buffer` */
    uint32_t length;
    uint8_t tag;
    bool is_copy; /* `data` is from malloc(), and `buffer` is released */
};

STAILQ_HEAD(pc_received_messages, pc_received_message);

struct pc_receive_queue {
    struct pc_received_messages messages, free_messages;
    size_t backlog_bytes; /* includes the messages whose callbacks are running */

    /* The first of `messages` that is not a copy. No later one is. */
    struct pc_received_message *first_uncopied;

    /* These are never copied. They count in `backlog_bytes` too. */
    struct pc_received_messages handler_messages;
    unsigned handler_message_count;

    /* progress.c: the only thread that is given messages while `callback_depth` is not 0. */
    pthread_t receiving_thread;
    unsigned callback_depth;
};

void pc_receive_queue_init(struct pc_receive_queue *queue);
void pc_receive_queue_destroy(struct pc_receive_queue *queue);

/* Removes and returns the first of `messages`, or returns nullptr if there is none. */
static inline struct pc_received_message *
pc_received_message_dequeue(struct pc_received_messages *messages)
{
    struct pc_received_message *message = STAILQ_FIRST(messages);

    if (message)
        STAILQ_REMOVE_HEAD(messages, queue_entry);
    return message;
}

/* Removes and returns the first message of the backlog, which must not be empty. */
static inline struct pc_received_message *pc_receive_queue_take(struct pc_receive_queue *queue)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_received_message *message = STAILQ_FIRST(&queue->messages);

    STAILQ_REMOVE_HEAD(&queue->messages, queue_entry);
    if (message == queue->first_uncopied)
        queue->first_uncopied = STAILQ_FIRST(&queue->messages);
    return message;
}

static inline void pc_receive_queue_append(struct pc_receive_queue *queue,
                                           struct pc_received_message *message)
    PC_REQUIRES(pc_module_lock)
{
    STAILQ_INSERT_TAIL(&queue->messages, message, queue_entry);
    if (!queue->first_uncopied)
        queue->first_uncopied = message;
}

/*
 * Copies the backlog to the heap, as far as memory allows, and releases the transport's buffers.
 * The transport can then receive more, and no small message keeps a large buffer allocated.
 */
void pc_receive_queue_copy_backlog(struct pc_receive_queue *queue) PC_REQUIRES(pc_module_lock);

/* Returns a dequeued message's buffer to the transport, and removes it from the backlog. */
void pc_received_message_free(struct pc_received_message *message) PC_REQUIRES(pc_module_lock);

/* Frees the queued messages of every endpoint that has `is_closing` set. */
void pc_receive_queue_discard_closing(struct pc_receive_queue *queue) PC_REQUIRES(pc_module_lock);

#endif
