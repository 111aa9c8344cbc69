/*
 * The verbs module of one RDMA port. The module lock guards all of it, and all of its connections.
 * Each member is written only by the file that defines its type or that its comment names.
 */
#ifndef BTL_VERBS_MODULE_H
#define BTL_VERBS_MODULE_H

#include "btl/verbs/connection.h"
#include "btl/verbs/cq.h"
#include "btl/verbs/shared_queue.h"

struct pc_verbs_module {
    struct pc_verbs_device device; /* starts with the core's struct pincache_btl_module */
    struct pc_verbs_cq_list cqs;
    struct pc_verbs_connection_table connections;
    struct pc_eager_poll_set rings;
    struct pc_verbs_buffers buffers;
    struct pc_verbs_shared_queue shared_queue;

    bool has_skipped_cqs;        /* poll.c: in the previous poll */
    bool is_port_down;           /* events.c: or it has lost its address */
    ev_timer outage_timer;       /* events.c: runs while `is_port_down` */
    ev_timer query_timer;        /* events.c: runs while the port is down or cannot be queried */
    ev_timer resume_timer;       /* cm/resume.c: runs while a connection is suspended */
    ev_async suspension_watcher; /* cm/resume.c: starts `resume_timer` */
    ev_io event_watcher;         /* events.c */
    bool has_sibling_modules;    /* transport.c: the BTL uses several RDMA ports */
    struct pc_rdmacm_listener *rdmacm_listener; /* cm/rdmacm.c */
    struct pc_datagram_socket *datagram_socket; /* cm/ud.c */
};

static inline struct pc_verbs_module *pc_verbs_get_module(struct pincache_btl_module *base)
{
    return PC_CONTAINER_OF(base, struct pc_verbs_module, device.base);
}

/* Opens the module of `port` and adds it to `btl`. See pc_verbs_open_device() for the flag. */
[[nodiscard]] int pc_verbs_open_module(struct pincache_btl *btl, const struct pc_verbs_port *port,
                                       bool issues_atomics, struct pc_verbs_module **out);

/* Members of struct pc_module_ops. */
void pc_verbs_stop_module(struct pincache_btl_module *base);
void pc_verbs_destroy_module(struct pincache_btl_module *base);

#endif
