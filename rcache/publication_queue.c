#include "rcache/publication_queue.h"

#include "monitor/monitor.h"
#include "util/futex.h"
#include "util/raw_syscall.h"

#include <stdlib.h>

void pc_publications_reset(struct pc_publications *publications)
{
    TAILQ_INIT(&publications->queued);
    TAILQ_INIT(&publications->others);
    publications->event_fd = -1;
    publications->is_event_fd_outdated = false;
}

void pc_publications_wake_worker(struct pc_publications *publications)
{
    /* Pairs with the load in the worker's run_thread(). */
    __atomic_fetch_add(&publications->wake_count, 1, __ATOMIC_SEQ_CST);
    pc_futex_wake(&publications->wake_count);
}

void pc_publications_update_descriptor(struct pc_publications *publications)
{
    uint64_t count = 1;

    if (publications->event_fd < 0)
        return;
    PC_STORE_RELAXED(publications->is_event_fd_outdated, pc_has_private_descriptors);
    if (pc_has_private_descriptors)
        pc_publications_wake_worker(publications);
    else
        PC_RAW_SYSCALL(TAILQ_EMPTY(&publications->queued) ? SYS_read : SYS_write,
                       publications->event_fd, (long)&count, sizeof(count));
}

void pc_publications_invalidate(struct pc_publications *publications,
                                struct pc_entry_publications *list)
{
    bool was_empty = TAILQ_EMPTY(&publications->queued);
    struct pincache_publication *publication;

    LIST_FOREACH (publication, list, entry_link) {
        TAILQ_REMOVE(&publications->others, publication, state_link);
        TAILQ_INSERT_TAIL(&publications->queued, publication, state_link);
        publication->state = PC_PUBLICATION_QUEUED;
    }
    LIST_INIT(list);
    if (was_empty)
        pc_publications_update_descriptor(publications);
}

void pc_publications_destroy(struct pc_publications *publications)
{
    TAILQ_CONCAT(&publications->others, &publications->queued, state_link);
    for (struct pincache_publication *publication = TAILQ_FIRST(&publications->others), *next;
         publication; publication = next) {
        next = TAILQ_NEXT(publication, state_link);
        free(publication);
    }
    if (publications->event_fd >= 0)
        PC_RAW_SYSCALL(SYS_close, publications->event_fd);
}
