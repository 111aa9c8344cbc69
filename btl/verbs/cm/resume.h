/* Resumes the connections that pc_verbs_suspend_connection() has suspended. Progress thread only.
 */
#ifndef BTL_VERBS_CM_RESUME_H
#define BTL_VERBS_CM_RESUME_H

#include "btl/verbs/module.h"

void pc_resume_start_watcher(struct pc_verbs_module *module);
void pc_resume_stop_watcher(struct pc_verbs_module *module);

/* Handles a PC_PACKET_RESUME_ packet. `connection` is that of its `target_index`, or nullptr. */
void pc_resume_handle_packet(struct pc_verbs_module *module, struct pc_verbs_connection *connection,
                             const struct pc_verbs_packet *packet, struct ibv_wc *completion)
    PC_REQUIRES(pc_module_lock);

#endif
