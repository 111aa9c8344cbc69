/* Publications, and the queue of those whose regions have been invalidated. */
#ifndef RCACHE_PUBLICATION_QUEUE_H
#define RCACHE_PUBLICATION_QUEUE_H

#include "util/process.h"

#include <sys/queue.h>

struct pincache_publication {
    struct pincache_region *region;
    void *context;

    /* These need the process lock. */
    enum : uint8_t { PC_PUBLICATION_VALID, PC_PUBLICATION_QUEUED, PC_PUBLICATION_TAKEN } state;
    LIST_ENTRY(pincache_publication) entry_link;  /* while it is valid */
    TAILQ_ENTRY(pincache_publication) state_link; /* in the list for its state */

    /* These need the worker's mutex. */
    bool is_polled;
    TAILQ_ENTRY(pincache_publication) worker_link;
};

LIST_HEAD(pc_entry_publications, pincache_publication);
TAILQ_HEAD(pc_publication_list, pincache_publication);

/* One cache's publications. Needs the process lock. */
struct pc_publications {
    struct pc_publication_list queued, others;
    int event_fd; /* readable while `queued` is not empty; negative until it is asked for */

    /* These are accessed atomically, and need no lock. */
    bool is_event_fd_outdated; /* the worker must call pc_publications_update_descriptor() */
    uint32_t wake_count;       /* the futex on which the worker sleeps */
};

/* Forgets all publications and the descriptor, which a forked child shares with its parent. */
void pc_publications_reset(struct pc_publications *publications);

void pc_publications_wake_worker(struct pc_publications *publications);

/* Makes the descriptor readable if publications are queued, and otherwise not. */
void pc_publications_update_descriptor(struct pc_publications *publications)
    PC_REQUIRES(PC_PROCESS_LOCK);

/* Queues each publication of an entry, and empties `list`. Safe in a hook. */
void pc_publications_invalidate(struct pc_publications *publications,
                                struct pc_entry_publications *list) PC_REQUIRES(PC_PROCESS_LOCK);

/* Frees what pincache_force_close() has left, and closes the descriptor. */
void pc_publications_destroy(struct pc_publications *publications) PC_EXCLUDES(PC_PROCESS_LOCK);

#endif
