/* An endpoint: one peer, as one module reaches it. The module lock guards it. */
#ifndef BTL_ENDPOINT_H
#define BTL_ENDPOINT_H

#include "btl/connection.h"
#include "proc/peers.h"

#include <stdatomic.h>
#include <stdlib.h>

struct pincache_btl_endpoint {
    uint64_t name; /* constant */
    void *context; /* the application's */

    /*
     * One is the peer table's, until the endpoint is removed. Each transfer, received message and
     * failure report holds one, and so does a connection that is scheduled or deferred.
     */
    uint32_t reference_count;
    uint32_t backlog_bytes;   /* of its received messages that wait for the application */
    uint32_t transfer_count;  /* the application's unfinished transfers to it */
    uint32_t in_flight_count; /* those of them that the transport has not completed */
    atomic_bool is_ready;     /* pincache_btl_ready() reads it without the lock */
    _Atomic int8_t rail;      /* pincache_btl_endpoint_rail() reads it without the lock */
    bool has_connected;       /* it is counted in the module's statistics */
    bool is_closing; /* the application is removing it, and takes no more of its messages */

    struct pc_connection connection; /* carries all of its messages and transfers */
    struct pc_peer_entry peer_entry;
    LIST_ENTRY(pincache_btl_endpoint) list_entry;
};

LIST_HEAD(pc_endpoint_list, pincache_btl_endpoint);

static inline void pc_endpoint_release(struct pincache_btl_endpoint *endpoint)
    PC_REQUIRES(pc_module_lock)
{
    assert(endpoint->reference_count > 0);
    if (--endpoint->reference_count > 0)
        return;
    assert(endpoint->connection.state == PC_CONNECTION_CLOSED && !endpoint->backlog_bytes);
    assert(!endpoint->connection.has_transport_state && !endpoint->connection.attempt);
    assert(!pc_flow_has_operations(&endpoint->connection.flow));
    free(endpoint);
}

/* Finds or creates the endpoint of peer `name`. `modex` is empty if the peer connected first. */
[[nodiscard]] int pc_endpoint_find_or_create(struct pincache_btl_module *module, uint64_t name,
                                             struct pc_bytes modex,
                                             struct pincache_btl_endpoint **out)
    PC_REQUIRES(pc_module_lock);

/* Aborts the endpoint's connection, and releases the peer table's reference. */
void pc_endpoint_remove(struct pincache_btl_endpoint *endpoint) PC_REQUIRES(pc_module_lock);

#endif
