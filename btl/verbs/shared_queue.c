#include "btl/verbs/shared_queue.h"

#include <assert.h>
#include <errno.h>

static constexpr uint32_t INITIAL_BUFFER_COUNT = 64;

static uint32_t get_low_water_mark(const struct pc_verbs_shared_queue *queue)
{
    return queue->buffer_count / 8 + 1;
}

void pc_verbs_refill_shared_queue(struct pc_verbs_shared_queue *queue)
{
    struct ibv_recv_wr *failed_request;
    int error = ibv_post_srq_recv(pincache_srq_verbs(queue->srq), queue->unposted, &failed_request);

    if (error)
        pc_module_fail(&queue->device->base, -error, "ibv_post_srq_recv() failed: %s",
                       strerror(error));
    queue->posted_count += queue->unposted_count;
    queue->unposted = nullptr;
    queue->unposted_count = 0;
    assert(queue->posted_count <= queue->buffer_count);
}

static void add_unposted_buffer(struct pc_verbs_shared_queue *queue,
                                struct pincache_verbs_buffer *buffer)
{
    buffer->receive->next = queue->unposted;
    queue->unposted = buffer->receive;
    queue->unposted_count++;
}

void pc_verbs_return_shared_buffer(struct pc_verbs_shared_queue *queue,
                                   struct pincache_verbs_buffer *buffer)
{
    add_unposted_buffer(queue, buffer);
    if (queue->posted_count < queue->buffer_count / 2)
        pc_verbs_refill_shared_queue(queue);
}

/*
 * Adds buffers until the queue has `buffer_count`, and posts all free ones. If a buffer cannot be
 * pinned, the current size becomes the maximum.
 */
[[gnu::cold]] static int grow_queue(struct pc_verbs_shared_queue *queue, uint32_t buffer_count)
    PC_REQUIRES(pc_module_lock)
{
    struct pincache_verbs_buffer *buffer;
    int ret = 0;

    for (; queue->buffer_count < MIN(buffer_count, queue->max_buffers) &&
           (ret = pc_verbs_take_receive_buffer(queue->buffers, &buffer)) == 0;
         queue->buffer_count++)
        add_unposted_buffer(queue, buffer);
    if (ret < 0)
        queue->max_buffers = queue->buffer_count;
    if (queue->unposted)
        pc_verbs_refill_shared_queue(queue);
    return ret;
}

static void arm_limit_event(struct pc_verbs_shared_queue *queue) PC_REQUIRES(pc_module_lock);

/* Called by pincache_srq_dispatch(), and with -ECANCELED by pincache_srq_destroy(). */
static void on_limit_event(void *context, int status) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_shared_queue *queue = context;

    if (status == 0) {
        grow_queue(queue, 2 * queue->buffer_count);
        arm_limit_event(queue);
    } else if (status != -ECANCELED) {
        pc_module_fail(&queue->device->base, status, "the shared receive queue failed: %s",
                       strerror(-status));
    }
}

static void arm_limit_event(struct pc_verbs_shared_queue *queue)
{
    queue->has_limit_event =
        queue->buffer_count < queue->max_buffers &&
        pincache_srq_modify(queue->srq, PINCACHE_SRQ_KEEP, get_low_water_mark(queue)) == 0 &&
        pincache_srq_notify(queue->srq, on_limit_event, queue) == 0;
}

/* If the device has the limit event, on_limit_event() adds the buffers and this only reposts. */
void pc_verbs_consume_shared_buffer(struct pc_verbs_shared_queue *queue)
{
    assert(queue->posted_count > 0);
    if (--queue->posted_count < get_low_water_mark(queue))
        grow_queue(queue, queue->has_limit_event ? 0 : 2 * queue->buffer_count);
}

int pc_verbs_create_shared_queue(struct pc_verbs_shared_queue *queue,
                                 struct pc_verbs_device *device, struct pc_verbs_buffers *buffers)
{
    const struct ibv_device_attr *limits = &device->port.limits;
    struct pincache_srq_attributes attributes = {
        .size =
            MIN(buffers->receive_budget, (uint32_t)MIN(limits->max_cqe / 2, limits->max_srq_wr))};

    /* iWARP has no RNR retry: a send that finds no receive buffer ends the connection. */
    if (!device->base.config->verbs_shared_queue || pc_verbs_is_iwarp(device) || !limits->max_srq)
        return 0;
    *queue = (struct pc_verbs_shared_queue){
        .max_buffers = attributes.size, .device = device, .buffers = buffers};

    int ret = pincache_srq_create(device->pd, &attributes, &queue->srq);

    if (ret < 0) {
        queue->max_buffers = 0;
        return ret == -EOPNOTSUPP ? 0 : ret;
    }
    pc_module_acquire_lock(&device->base);
    ret = grow_queue(queue, INITIAL_BUFFER_COUNT);
    arm_limit_event(queue);
    pc_module_release_lock(&device->base);
    return queue->buffer_count ? 0 : ret;
}

void pc_verbs_destroy_shared_queue(struct pc_verbs_shared_queue *queue)
{
    if (queue->srq)
        pincache_srq_destroy(queue->srq);
}
