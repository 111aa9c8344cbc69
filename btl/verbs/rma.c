#include "btl/verbs/rma.h"

#include <errno.h>

int pc_verbs_create_key(struct pc_registration *registration)
{
    const struct pc_verbs_handle *handle = registration->handle;
    uint32_t words[PINCACHE_BTL_KEY_SIZE / sizeof(uint32_t)] = {handle ? htole32(handle->key.rkey)
                                                                       : 0};

    memcpy(registration->public.key, words, sizeof(words));
    registration->public.is_device_memory = handle && handle->is_device_memory;
    return 0;
}

/*
 * Adds the request for the next fragment, without its remote side. Returns nullptr if it must wait
 * for a bounce buffer, which unregistered local memory needs unless the data is sent inline.
 */
static struct ibv_send_wr *add_fragment(struct pc_chain *chain, struct pc_op *op,
                                        enum ibv_wr_opcode opcode) PC_REQUIRES(pc_module_lock)
{
    struct pc_verbs_connection *connection = chain->connection;
    struct pc_verbs_module *module = connection->module;
    const struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;
    const struct pc_registration *registration = (void *)transfer->registration;
    struct ibv_sge entry = {
        .addr = (uintptr_t)transfer->local + op->posted_bytes,
        .length = MIN(transfer->length - op->posted_bytes, connection->peer.max_transfer)};
    struct pc_verbs_send_slot slot = {};

    if (!transfer->local) { /* an atomic whose result is discarded */
        entry.addr = (uintptr_t)&connection->control->scratch;
        entry.lkey = pc_verbs_get_control_key(connection)->lkey;
    } else if (registration) {
        entry.lkey = ((const struct pincache_verbs_key *)registration->handle)->lkey;
    } else if (op->kind != PC_OP_PUT || entry.length > module->device.max_inline) {
        void *local = (void *)(uintptr_t)entry.addr;

        if (!module->buffers.free_bounce_count) {
            pc_connection_schedule(connection->base); /* another connection may free one */
            return nullptr;
        }
        slot.bounce_buffer = pc_verbs_take_bounce_buffer(&connection->send_queue, &module->buffers);
        entry = (struct ibv_sge){(uintptr_t)slot.bounce_buffer->payload,
                                 MIN(entry.length, PC_VERBS_BUFFER_SIZE), slot.bounce_buffer->lkey};
        if (op->kind == PC_OP_PUT)
            memcpy(slot.bounce_buffer->payload, local, entry.length);
        else
            *(struct pc_verbs_bounce_metadata *)slot.bounce_buffer->extra =
                (struct pc_verbs_bounce_metadata){local, entry.length};
    }
    op->posted_bytes += entry.length;
    if (op->posted_bytes == transfer->length)
        pc_flow_commit_operation(&connection->base->flow, slot.op = op, 0);
    chain->needs_signal = true;

    struct ibv_send_wr *request = pc_chain_add_request(chain, opcode, entry, slot);

    /* The processor would copy inline data. */
    if (registration && registration->public.is_device_memory)
        request->send_flags &= ~IBV_SEND_INLINE;
    return request;
}

/*
 * A read beyond the peer's `max_reads` waits in the adapter. On iWARP, the responses to the peer's
 * reads can queue behind it, so two peers that both exceed the limit deadlock. One read is reserved
 * for a flush read.
 */
static bool is_at_read_limit(const struct pc_verbs_connection *connection)
{
    return connection->send_queue.read_mask && pc_verbs_is_iwarp(&connection->module->device) &&
           __builtin_popcountg(connection->send_queue.read_mask) + 1 >= connection->peer.max_reads;
}

static enum ibv_wr_opcode get_opcode(const struct pc_op *op)
{
    if (op->kind == PC_OP_ATOMIC)
        return op->tag == PINCACHE_BTL_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD
                                           : IBV_WR_ATOMIC_CMP_AND_SWP;
    return op->kind == PC_OP_PUT ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
}

bool pc_verbs_add_transfer(struct pc_chain *chain, struct pc_op *op)
{
    struct pc_verbs_connection *connection = chain->connection;
    const struct pc_transfer *transfer = pc_op_get_transfer(op);
    uint64_t remote_address = transfer->public.remote + op->posted_bytes;
    struct ibv_send_wr *request;
    uint32_t key;

    if (transfer->public.length == 0) {
        pc_flow_commit_operation(&connection->base->flow, op, 0);
        pc_op_complete(op, 0);
        return true;
    }
    if (op->kind == PC_OP_ATOMIC && !(connection->peer.capabilities & PC_VERBS_HAS_ATOMICS)) {
        pc_verbs_fail_connection(connection, -EOPNOTSUPP,
                                 "its atomics go through another device, or it has no device that "
                                 "supports them; select the same network on both hosts with "
                                 "PINCACHE_VERBS_INCLUDE");
        return false;
    }
    if (is_at_read_limit(connection) || !(request = add_fragment(chain, op, get_opcode(op))))
        return false;
    memcpy(&key, transfer->key, sizeof(key));
    if (op->kind != PC_OP_ATOMIC)
        request->wr.rdma = (typeof(request->wr.rdma)){remote_address, le32toh(key)};
    else
        request->wr.atomic = (typeof(request->wr.atomic)){
            .remote_addr = remote_address,
            .compare_add = op->tag == PINCACHE_BTL_ADD ? transfer->operand : transfer->compare,
            .swap = op->tag == PINCACHE_BTL_ADD ? 0 : transfer->operand,
            .rkey = le32toh(key)};
    chain->needs_flush_read |=
        op->kind == PC_OP_PUT && (connection->peer.capabilities & PC_VERBS_NEEDS_FLUSH_READ);
    return true;
}
