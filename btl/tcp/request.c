#include "btl/tcp/request.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

struct pc_frame pc_tcp_make_request(struct pc_op *op)
{
    static const enum pc_frame_type frame_types[] = {
        [PC_OP_PUT] = PC_FRAME_PUT, [PC_OP_GET] = PC_FRAME_GET, [PC_OP_ATOMIC] = PC_FRAME_ATOMIC};
    const struct pc_transfer *transfer = pc_op_get_transfer(op);

    return (struct pc_frame){.type = frame_types[op->kind],
                             .operation = op->tag,
                             .length = transfer->public.length,
                             .address = transfer->public.remote,
                             .value = transfer->operand,
                             .compare = transfer->compare,
                             .key = transfer->key};
}

/* `mask` has a 1 for each bit of the word. */
static uint64_t compute_new_value(const struct pc_frame *request, uint64_t old_value, uint64_t mask)
{
    switch (request->operation) {
    case PINCACHE_BTL_ADD:
        return old_value + request->value;
    case PINCACHE_BTL_COMPARE_SWAP:
        return old_value == (request->compare & mask) ? request->value : old_value;
    case PINCACHE_BTL_AND:
        return old_value & request->value;
    case PINCACHE_BTL_OR:
        return old_value | request->value;
    case PINCACHE_BTL_XOR:
        return old_value ^ request->value;
    default: /* PINCACHE_BTL_SWAP */
        return request->value;
    }
}

/*
 * The compare-exchange is seq_cst. It pairs with the atomic accesses to the same word by the
 * application's threads, and by other processes that share the memory.
 */
uint64_t pc_tcp_execute_atomic(const struct pc_frame *request)
{
    if (request->length == sizeof(uint32_t)) {
        _Atomic uint32_t *word = (_Atomic uint32_t *)(uintptr_t)request->address;
        uint32_t old_value = atomic_load_explicit(word, memory_order_relaxed);

        while (!atomic_compare_exchange_weak(
            word, &old_value, (uint32_t)compute_new_value(request, old_value, UINT32_MAX)))
            ;
        return old_value;
    }

    _Atomic uint64_t *word = (_Atomic uint64_t *)(uintptr_t)request->address;
    uint64_t old_value = atomic_load_explicit(word, memory_order_relaxed);

    while (!atomic_compare_exchange_weak(word, &old_value,
                                         compute_new_value(request, old_value, UINT64_MAX)))
        ;
    return old_value;
}

void pc_tcp_complete_request(struct pc_op *op, bool is_denied, uint64_t value)
{
    const struct pincache_btl_transfer *transfer = &pc_op_get_transfer(op)->public;

    if (op->kind == PC_OP_ATOMIC && transfer->local && !is_denied)
        memcpy(transfer->local,
               transfer->length == sizeof(value) ? (void *)&value : &(uint32_t){(uint32_t)value},
               transfer->length);
    pc_op_complete(op, is_denied ? -EACCES : 0);
}
