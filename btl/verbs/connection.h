/*
 * One end of a reliable connection (RC): a queue pair and a control block. The core's struct
 * pc_connection points to it with `transport_data`. lifecycle.h creates and destroys it.
 */
#ifndef BTL_VERBS_CONNECTION_H
#define BTL_VERBS_CONNECTION_H

#include "btl/verbs/eager_rdma.h"
#include "btl/verbs/receive_queue.h"
#include "btl/verbs/send_queue.h"

enum pc_verbs_phase : uint8_t {
    PC_VERBS_UNUSED, /* a free or zeroed entry of the pool */
    PC_VERBS_CONNECTING,
    PC_VERBS_ESTABLISHED,
    PC_VERBS_TERMINATED /* failed, or closed by the peer; it posts nothing until it is destroyed */
};

/* From the peer's struct pc_verbs_private_data, reduced to this device's limits. */
struct pc_verbs_peer {
    uint64_t control_address;
    uint32_t control_key;
    uint32_t wire_index; /* its `connection_index`, still little-endian */
    uint32_t datagram_qp_number;
    uint32_t max_transfer;
    uint8_t max_reads;
    uint8_t capabilities;
    uint8_t mtu; /* enum ibv_mtu */
};

/* Stored in the extra bytes of the pool buffer that is its control block. */
struct pc_verbs_connection {
    struct pc_verbs_module *module;
    struct pc_connection *base; /* nullptr once the core has destroyed it */
    struct ibv_qp *qp;
    struct pc_verbs_control_block *control;
    uint32_t index;      /* in the pool; peers and completions name the connection by it */
    uint32_t generation; /* incremented each time that `index` is reused */
    enum pc_verbs_phase phase;
    bool is_initiator;
    bool is_suspended; /* it is established, but posts nothing until cm/resume.c resumes it */
    struct pc_replay_log *replay_log; /* nullptr if it cannot be resumed */

    /* control.c */
    uint8_t idle_intervals;   /* keep-alive intervals since the last completion or message */
    bool has_pending_control; /* `control->local` is still to be written to the peer */
    bool needs_signal;        /* that write must be signalled */
    bool awaits_first_write;  /* on iWARP, the acceptor may not send before the initiator has */

    uint32_t sent_count, received_count; /* SENDs, modulo 2^32 */
    struct pc_eager_ring ring;
    struct pc_verbs_peer peer;
    struct pc_verbs_receive_queue receive_queue;

    /* In a connection to this process, the accepting end. It shares `base`, and only receives. */
    struct pc_verbs_connection *loopback_end;
    struct pc_verbs_cq *cq;
    const struct pc_verbs_method *method;
    void *method_data;
    bool awaits_cm_reply; /* on iWARP, destroying it would block until the reply or a timeout */
    LIST_ENTRY(pc_verbs_connection) list_entry;

    struct pc_verbs_send_queue send_queue;
};

struct pc_verbs_connection_table {
    struct pincache_pool *pool;
    LIST_HEAD(, pc_verbs_connection) list; /* those that are not PC_VERBS_UNUSED */
};

/* Returns the pool entry with this index, in any phase, or nullptr. A peer may supply `index`. */
static inline struct pc_verbs_connection *
pc_verbs_get_connection(const struct pc_verbs_connection_table *table, uint32_t index)
{
    struct pincache_buffer *buffer = pincache_pool_at(table->pool, index);

    return buffer ? pincache_buffer_extra(buffer) : nullptr;
}

/* If this returns true, `base` and `qp` are not nullptr. */
static inline bool pc_verbs_is_active(const struct pc_verbs_connection *connection)
{
    return connection->phase == PC_VERBS_CONNECTING || connection->phase == PC_VERBS_ESTABLISHED;
}

static inline const struct pincache_verbs_key *
pc_verbs_get_control_key(struct pc_verbs_connection *connection)
{
    return pincache_buffer_of(connection)->key;
}

/* Returns the range of a struct pc_verbs_control at `local`, in our control block. */
static inline struct ibv_sge pc_verbs_get_control_entry(struct pc_verbs_connection *connection,
                                                        const void *local)
{
    return (struct ibv_sge){(uintptr_t)local, sizeof(struct pc_verbs_control),
                            pc_verbs_get_control_key(connection)->lkey};
}

/* Directs a write or a read at the `remote` field of the peer's control block. */
static inline void pc_verbs_set_control_target(const struct pc_verbs_connection *connection,
                                               struct ibv_send_wr *request)
{
    request->wr.rdma.remote_addr =
        connection->peer.control_address + offsetof(struct pc_verbs_control_block, remote);
    request->wr.rdma.rkey = connection->peer.control_key;
}

/*
 * Terminates an active connection and reports that to the core: as a close if the peer's close
 * notification has arrived, and otherwise as a failure with the cause that `format` gives.
 */
[[gnu::cold, gnu::format(printf, 3, 4)]] void
pc_verbs_fail_connection(struct pc_verbs_connection *connection, int error, const char *format, ...)
    PC_REQUIRES(pc_module_lock);

/* If `status` is negative, fails the connection with the text of pincache_last_error(). */
void pc_verbs_check_status(struct pc_verbs_connection *connection, int status)
    PC_REQUIRES(pc_module_lock);

/* Returns a destroyed connection to the pool, unless a message in its ring is still in use. */
void pc_verbs_release_connection(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* For assertions only. */
bool pc_verbs_connection_is_valid(const struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

#endif
