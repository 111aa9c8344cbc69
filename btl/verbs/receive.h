/* Validates and delivers the messages in received SENDs, and recycles their buffers. */
#ifndef BTL_VERBS_RECEIVE_H
#define BTL_VERBS_RECEIVE_H

#include "btl/verbs/module.h"

void pc_verbs_complete_receive(struct pc_verbs_module *module, const struct ibv_wc *completion)
    PC_REQUIRES(pc_module_lock);

/* A member of struct pc_memory_ops. */
void pc_verbs_release_buffer(struct pincache_btl_module *base, void *buffer)
    PC_REQUIRES(pc_module_lock);

#endif
