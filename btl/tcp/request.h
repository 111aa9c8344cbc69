/* Puts, gets and atomics as request frames, for both a socket and a process's own memory. */
#ifndef BTL_TCP_REQUEST_H
#define BTL_TCP_REQUEST_H

#include "btl/op.h"
#include "btl/registration.h"
#include "btl/tcp/wire.h"

/* Returns the registration of a transfer's local range, or nullptr if it has none. */
static inline struct pc_registration *pc_tcp_get_local_registration(struct pc_op *op)
{
    return (struct pc_registration *)pc_op_get_transfer(op)->public.registration;
}

/* The frame's key points into `op`. */
struct pc_frame pc_tcp_make_request(struct pc_op *op);

/* Executes an authorized ATOMIC, and returns the word's previous value. */
uint64_t pc_tcp_execute_atomic(const struct pc_frame *request);

/* Completes `op`, with -EACCES if `is_denied`. `value` is an atomic's previous value. */
void pc_tcp_complete_request(struct pc_op *op, bool is_denied, uint64_t value)
    PC_REQUIRES(pc_module_lock);

#endif
