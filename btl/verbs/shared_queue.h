/*
 * The shared receive queue (SRQ) of a module's connections. It is created at its maximum size,
 * because common adapters cannot resize one, and its number of buffers doubles each time that few
 * remain posted. It has no credits: a sender that finds it empty gets an RNR NAK from the adapter,
 * and retransmits until the core has copied the waiting messages and released their buffers.
 */
#ifndef BTL_VERBS_SHARED_QUEUE_H
#define BTL_VERBS_SHARED_QUEUE_H

#include "btl/verbs/buffers.h"

struct pc_verbs_shared_queue {
    struct pincache_srq *srq; /* nullptr: each connection has its own receive queue */
    uint32_t max_buffers;
    uint32_t buffer_count; /* posted or not */
    uint32_t posted_count;
    uint32_t unposted_count;
    struct ibv_recv_wr *unposted; /* a chain of free buffers, to be posted with one call */
    bool has_limit_event;         /* the device will report when few buffers remain posted */
    struct pc_verbs_device *device;
    struct pc_verbs_buffers *buffers;
};

/* Returns 0 and leaves `queue->srq` nullptr if the device or the settings allow no such queue. */
[[nodiscard]] int pc_verbs_create_shared_queue(struct pc_verbs_shared_queue *queue,
                                               struct pc_verbs_device *device,
                                               struct pc_verbs_buffers *buffers);
void pc_verbs_destroy_shared_queue(struct pc_verbs_shared_queue *queue);

/* Accounts for one receive completion. */
void pc_verbs_consume_shared_buffer(struct pc_verbs_shared_queue *queue)
    PC_REQUIRES(pc_module_lock);

/* Takes back a buffer. It is posted at once only if fewer than half of the buffers are. */
void pc_verbs_return_shared_buffer(struct pc_verbs_shared_queue *queue,
                                   struct pincache_verbs_buffer *buffer)
    PC_REQUIRES(pc_module_lock);

/* Posts the `unposted` chain, which must not be empty. */
void pc_verbs_refill_shared_queue(struct pc_verbs_shared_queue *queue) PC_REQUIRES(pc_module_lock);

#endif
