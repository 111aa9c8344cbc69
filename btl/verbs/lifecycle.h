/* Creates and destroys connections. Progress thread only. */
#ifndef BTL_VERBS_LIFECYCLE_H
#define BTL_VERBS_LIFECYCLE_H

#include "btl/verbs/module.h"

[[nodiscard]] int pc_verbs_create_connection_table(struct pc_verbs_module *module);

/* Also destroys the connections that the core has abandoned while they awaited rdma_cm's reply. */
void pc_verbs_destroy_connection_table(struct pc_verbs_module *module) PC_EXCLUDES(pc_module_lock);

/* Creates a connection in PC_VERBS_CONNECTING, with its queue pair in the state INIT. */
[[nodiscard]] int pc_verbs_create_connection(struct pc_connection *base,
                                             const struct pc_verbs_method *method,
                                             struct pc_verbs_connection **out)
    PC_REQUIRES(pc_module_lock);

/* Destroys one end at once. Its posted operations complete with `status`. */
void pc_verbs_free_connection(struct pc_verbs_connection *connection, int status)
    PC_REQUIRES(pc_module_lock);

/* A member of struct pc_connection_ops. */
void pc_verbs_destroy_connection(struct pc_connection *base, int status)
    PC_REQUIRES(pc_module_lock);

#endif
