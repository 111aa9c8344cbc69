/* Polls a module's completion queues and eager-RDMA rings. Polling posts no send. */
#ifndef BTL_VERBS_POLL_H
#define BTL_VERBS_POLL_H

#include "btl/verbs/module.h"

/* Members of struct pc_module_ops. */
void pc_verbs_poll_module(struct pincache_btl_module *base) PC_REQUIRES(pc_module_lock);
int pc_verbs_get_wait_fd(struct pincache_btl_module *base) PC_REQUIRES(pc_module_lock);

/* Processes every completion and ring message that had arrived when it was called. */
void pc_verbs_drain_completions(struct pc_verbs_module *module) PC_REQUIRES(pc_module_lock);

#endif
