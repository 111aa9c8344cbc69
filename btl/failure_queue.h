/* Failures that wait for the application's `error` callback. */
#ifndef BTL_FAILURE_QUEUE_H
#define BTL_FAILURE_QUEUE_H

#include "btl/lock.h"

#include <sys/queue.h>

struct pc_failure {
    STAILQ_ENTRY(pc_failure) queue_entry;
    struct pincache_btl_endpoint *endpoint; /* referenced; nullptr if the whole module failed */
    int error;
    char text[];
};

STAILQ_HEAD(pc_failure_queue, pc_failure);

/* Queues a copy of `text`. If memory is exhausted, it prints `text` as a warning instead. */
void pc_failure_enqueue(struct pincache_btl_module *module, struct pincache_btl_endpoint *endpoint,
                        int error, const char *text) PC_REQUIRES(pc_module_lock);

#endif
