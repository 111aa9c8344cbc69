/* A connection method: one way to exchange struct pc_verbs_private_data and connect queue pairs. */
#ifndef BTL_VERBS_CM_METHOD_H
#define BTL_VERBS_CM_METHOD_H

#include "btl/verbs/module.h"

struct pc_verbs_method {
    const char *name;
    uint8_t id;       /* its PINCACHE_CONNECT_ value */
    uint8_t priority; /* see struct pc_method */
    enum pc_fabric unsupported_fabric;

    /*
     * Starts to accept requests. `*address` gets what an initiator needs from the modex, and stays
     * valid until `close_listener`, which is also called if this failed or was never called. Both
     * run without the module lock, while the progress thread does not exist.
     */
    int (*open_listener)(struct pc_verbs_module *module, struct pc_bytes *address);
    void (*close_listener)(struct pc_verbs_module *module);

    /* The rest run on the progress thread, with the module lock held. */

    /* Sends a request. `address` is from the peer's `open_listener`, and is not validated. */
    int (*start_connect)(struct pc_verbs_connection *connection,
                         const struct pc_verbs_address *port_address, struct pc_bytes address);

    /* Optional. See the member of struct pc_connection_ops. */
    bool (*is_peer_host_responsive)(struct pc_verbs_connection *connection);

    /* Frees `connection->method_data`, after the queue pair has been destroyed. */
    void (*free_method_data)(struct pc_verbs_connection *connection);
};

extern const struct pc_verbs_method pc_verbs_rdmacm_method, pc_verbs_ud_method;

#endif
