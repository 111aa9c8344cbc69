#include "btl/verbs/send_queue.h"

#include <pincache/device.h>

/* A get or an atomic is complete only when the GPU can see its result. */
static int flush_device_memory(struct pc_op *op)
{
    if (op->kind != PC_OP_GET && op->kind != PC_OP_ATOMIC)
        return 0;

    const struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;

    return transfer->local && transfer->registration && transfer->registration->is_device_memory
               ? pincache_device_flush(transfer->local)
               : 0;
}

void pc_verbs_retire_requests(struct pc_verbs_send_queue *queue, struct pc_verbs_buffers *buffers,
                              uint32_t completed_count, int status)
{
    assert(completed_count - queue->completed_count <=
           queue->posted_count - queue->completed_count);
    while (queue->completed_count != completed_count) {
        struct pc_verbs_send_slot slot = queue->slots[queue->completed_count % PC_VERBS_SEND_SLOTS];
        uint64_t slot_bit = pc_verbs_get_slot_bit(queue->completed_count++);

        queue->completed_data_count += !(queue->control_mask & slot_bit);
        queue->control_mask &= ~slot_bit;
        queue->read_mask &= ~slot_bit;
        if (slot.bounce_buffer) {
            struct pc_verbs_bounce_metadata *metadata = slot.bounce_buffer->extra;

            if (metadata->destination && status == 0)
                memcpy(metadata->destination, slot.bounce_buffer->payload, metadata->length);
            metadata->destination = nullptr;
            queue->bounce_count--;
            buffers->free_bounce_buffers[buffers->free_bounce_count++] = slot.bounce_buffer;
        }
        if (slot.op)
            pc_op_complete(slot.op, status ?: flush_device_memory(slot.op));
    }
}

void pc_verbs_retire_unordered(struct pc_verbs_send_queue *queue, struct pc_verbs_buffers *buffers,
                               uint32_t count)
{
    if (count - queue->completed_count > queue->reported_count - queue->completed_count)
        queue->reported_count = count;
    /* A read's completion shows that the peer has executed every earlier request. */
    if (queue->read_mask & pc_verbs_get_slot_bit(count - 1))
        pc_verbs_retire_requests(queue, buffers, count, 0);
    for (uint32_t i = queue->completed_count; i != queue->reported_count; i++)
        if (queue->read_mask & pc_verbs_get_slot_bit(i))
            return;
    pc_verbs_retire_requests(queue, buffers, queue->reported_count, 0);
}

bool pc_verbs_has_unfinished_ops(const struct pc_verbs_send_queue *queue)
{
    for (uint32_t i = queue->completed_count; i != queue->posted_count; i++)
        if (queue->slots[i % PC_VERBS_SEND_SLOTS].op)
            return true;
    return false;
}
