/* The work requests of put, get and atomic operations. */
#ifndef BTL_VERBS_RMA_H
#define BTL_VERBS_RMA_H

#include "btl/verbs/chain.h"

/*
 * Adds at most one request for the next fragment of the transfer `op`. The transfer stays queued
 * until its last fragment, whose slot then holds it. Returns false if it must wait.
 */
[[nodiscard]] bool pc_verbs_add_transfer(struct pc_chain *chain, struct pc_op *op)
    PC_REQUIRES(pc_module_lock);

/* A member of struct pc_memory_ops. A key is the little-endian rkey, followed by zeros. */
int pc_verbs_create_key(struct pc_registration *registration);

#endif
