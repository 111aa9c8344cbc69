/*
 * A module's completion queues. An overrun makes a completion queue unusable, so each has an entry
 * for every work request that can complete in it.
 */
#ifndef BTL_VERBS_CQ_H
#define BTL_VERBS_CQ_H

#include "btl/verbs/device.h"

#include <sys/queue.h>

struct pc_verbs_cq {
    SLIST_ENTRY(pc_verbs_cq) list_entry;
    struct ibv_cq *verbs;
    int reserved_count; /* entries for the queue pairs that use it */
};

/* The newest and largest queue is first. */
SLIST_HEAD(pc_verbs_cq_list, pc_verbs_cq);

/*
 * Reserves `entry_count` entries for a queue pair. It resizes the newest queue if necessary, and
 * creates another if the device cannot. All receives of the shared receive queue can complete in
 * any one queue, so each also keeps `srq_size` entries for those.
 */
[[nodiscard]] int pc_verbs_reserve_cq(struct pc_verbs_cq_list *list, struct pc_verbs_device *device,
                                      int entry_count, int srq_size, struct pc_verbs_cq **out);

static inline void pc_verbs_release_cq(struct pc_verbs_cq *cq, int entry_count)
{
    cq->reserved_count -= entry_count;
}

void pc_verbs_destroy_cqs(struct pc_verbs_cq_list *list);

#endif
