/*
 * Handlers: the callbacks that any thread which polls may run, including the progress thread.
 *
 * Lock order: the table's mutex, then a module lock. A thread with a module lock only tries it.
 */
#ifndef BTL_HANDLERS_H
#define BTL_HANDLERS_H

#include "btl/lock.h"

#include <pincache/btl.h>

#include <pthread.h>
#include <stdatomic.h>

constexpr unsigned PC_TAG_COUNT = 256;

struct pc_handler_table {
    pthread_mutex_t mutex; /* held while a handler runs, and to change the table */
    bool is_stopped;       /* the BTL is closing */
    struct pc_handler {
        void (*function)(void *context, struct pincache_btl_endpoint *from, uint8_t tag, void *data,
                         size_t length);
        void *context;
    } entries[PC_TAG_COUNT];

    /* Which entries have a function, and how many. These are read without the mutex. */
    atomic_bool is_set[PC_TAG_COUNT];
    atomic_uint set_count;
};

static inline bool pc_has_handler(const struct pc_handler_table *table, uint8_t tag)
{
    return atomic_load_explicit(&table->is_set[tag], memory_order_relaxed);
}

/*
 * Runs a bounded number of the module's queued handler events, unless another thread is running
 * one, and returns their number. It releases the module lock during each.
 */
int pc_run_handlers(struct pincache_btl_module *module) PC_REQUIRES(pc_module_lock);

/* Waits for a running handler. None runs afterwards. */
void pc_stop_handlers(struct pc_handler_table *table);

#endif
