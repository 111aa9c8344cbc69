/*
 * The steps that all connection methods share: creating and checking the private data of a request
 * and of its reply. Progress thread only.
 */
#ifndef BTL_VERBS_CM_PRIVATE_DATA_H
#define BTL_VERBS_CM_PRIVATE_DATA_H

#include "btl/verbs/cm/method.h"

void pc_verbs_create_request(struct pc_verbs_connection *connection,
                             struct pc_verbs_private_data *request) PC_REQUIRES(pc_module_lock);

/*
 * Checks `request`, and always fills a `reply` to send back.
 *
 * 0: `*out` is a new connection. The method continues up to pc_verbs_establish_connection().
 * -EALREADY: `*out` is the existing connection to that peer, or nullptr.
 * Any other error: `*out` is nullptr.
 */
[[nodiscard]] int
pc_verbs_accept_request(struct pc_verbs_module *module, const struct pc_verbs_method *method,
                        const struct pc_verbs_private_data *request,
                        struct pc_verbs_private_data *reply, struct pc_verbs_connection **out)
    PC_REQUIRES(pc_module_lock);

/* Returns whether the peer accepted the request. If not, this has ended the attempt. */
bool pc_verbs_process_reply(struct pc_verbs_connection *connection,
                            const struct pc_verbs_private_data *reply) PC_REQUIRES(pc_module_lock);

/* Reports a connection whose queue pair is ready to send. Does nothing unless it is connecting. */
void pc_verbs_establish_connection(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

#endif
