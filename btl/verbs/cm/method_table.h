/* The table of connection methods, and which of them a port offers. */
#ifndef BTL_VERBS_CM_METHOD_TABLE_H
#define BTL_VERBS_CM_METHOD_TABLE_H

#include "btl/verbs/module.h"

struct pc_verbs_method_names {
    char text[64];
};

/* Returns the methods that `port` supports and `config` allows, such as "rdma_cm or ud", or "". */
struct pc_verbs_method_names pc_verbs_format_methods(const struct pc_verbs_port *port,
                                                     const struct pincache_btl_config *config);

/* Opens those methods and adds them to the module's modex record. Fails only if none opens. */
[[nodiscard]] int pc_verbs_open_methods(struct pc_verbs_module *module);
void pc_verbs_close_methods(struct pc_verbs_module *module);

/* Members of struct pc_connection_ops. */
bool pc_verbs_is_peer_host_responsive(struct pc_connection *base) PC_REQUIRES(pc_module_lock);
void pc_verbs_start_connect(struct pc_connection *base, const struct pc_connect_target *target)
    PC_REQUIRES(pc_module_lock);

#endif
