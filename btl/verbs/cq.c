#include "btl/verbs/cq.h"

#include <errno.h>
#include <stdlib.h>

static constexpr int INITIAL_ENTRY_COUNT = 1023;

/* Doubling keeps the number of resizes and of queues small. Devices prefer sizes of 2^n - 1. */
static int get_doubled_size(const struct pc_verbs_cq *cq, int max_size)
{
    return (int)MIN(2 * (int64_t)cq->verbs->cqe + 1, max_size);
}

static struct pc_verbs_cq *find_cq(struct pc_verbs_cq_list *list, int free_count,
                                   const struct ibv_device_attr *limits)
{
    int max_size = limits->max_cqe;
    struct pc_verbs_cq *cq;

    SLIST_FOREACH (cq, list, list_entry)
        if (cq->reserved_count + free_count <= cq->verbs->cqe)
            return cq;
    cq = SLIST_FIRST(list);
    /* If a resize is refused, bnxt_re frees the queue that is still in use. */
    if (cq && limits->vendor_id != PC_VENDOR_BROADCOM &&
        cq->reserved_count + free_count <= get_doubled_size(cq, max_size) &&
        ibv_resize_cq(cq->verbs, get_doubled_size(cq, max_size)) == 0 &&
        cq->reserved_count + free_count <= cq->verbs->cqe)
        return cq;
    return nullptr;
}

int pc_verbs_reserve_cq(struct pc_verbs_cq_list *list, struct pc_verbs_device *device,
                        int entry_count, int srq_size, struct pc_verbs_cq **out)
{
    int max_size = device->port.limits.max_cqe;
    struct pc_verbs_cq *cq = find_cq(list, srq_size + entry_count, &device->port.limits);

    if (!cq) {
        int size = SLIST_EMPTY(list) ? MIN(INITIAL_ENTRY_COUNT + srq_size, max_size)
                                     : get_doubled_size(SLIST_FIRST(list), max_size);

        if (size < srq_size + entry_count)
            return pincache_fail(-ENOSPC,
                                 "%s has max_cqe %d, but a connection needs %d entries; list it "
                                 "in PINCACHE_VERBS_EXCLUDE",
                                 device->port.name, max_size, srq_size + entry_count);
        cq = calloc(1, sizeof(*cq));
        if (!cq || !(cq->verbs = ibv_create_cq(device->context, size, cq, device->channel, 0))) {
            free(cq); /* preserves errno */
            return pc_verbs_report_error(device, "create a completion queue", errno);
        }
        SLIST_INSERT_HEAD(list, cq, list_entry);
    }
    cq->reserved_count += entry_count;
    *out = cq;
    return 0;
}

void pc_verbs_destroy_cqs(struct pc_verbs_cq_list *list)
{
    for (struct pc_verbs_cq *cq; (cq = SLIST_FIRST(list)); free(cq)) {
        SLIST_REMOVE_HEAD(list, list_entry);
        ibv_destroy_cq(cq->verbs);
    }
}
