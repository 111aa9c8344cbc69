/* Turns the operations in a connection's queues into work requests. */
#ifndef BTL_VERBS_SEND_H
#define BTL_VERBS_SEND_H

#include "btl/connection.h"

/* A member of struct pc_connection_ops. */
void pc_verbs_post_operations(struct pc_connection *base) PC_REQUIRES(pc_module_lock);

#endif
