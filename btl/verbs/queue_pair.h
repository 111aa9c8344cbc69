/* Creates a connection's reliable queue pair, and chooses its attributes. */
#ifndef BTL_VERBS_QUEUE_PAIR_H
#define BTL_VERBS_QUEUE_PAIR_H

#include "btl/verbs/module.h"

constexpr uint8_t PC_VERBS_RETRY_COUNT = 6; /* with 7, Soft-RoCE retransmits without limit */
constexpr uint8_t PC_VERBS_RNR_RETRY_UNLIMITED = 7;
constexpr int PC_VERBS_MAX_READS = 16;

/* The number of concurrent reads and atomics that a queue pair serves. */
static inline uint8_t pc_verbs_get_responder_resources(const struct pc_verbs_device *device)
{
    return MIN(PC_VERBS_MAX_READS, device->port.limits.max_qp_rd_atom);
}

/* The number that it can issue. */
static inline uint8_t pc_verbs_get_initiator_depth(const struct pc_verbs_device *device)
{
    return MIN(PC_VERBS_MAX_READS, device->port.limits.max_qp_init_rd_atom);
}

/* Sets the device's `max_inline`. Fails if the device cannot create a reliable queue pair. */
[[nodiscard]] int pc_verbs_probe_max_inline(struct pc_verbs_module *module);

/* Sets `connection->qp`, in the state INIT. Call pc_verbs_destroy_qp() also if this fails. */
[[nodiscard]] int pc_verbs_create_qp(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Moves the queue pair from INIT to RTS. `first_psn` is the same on both ends. */
[[nodiscard]] int pc_verbs_connect_qp(struct pc_verbs_connection *connection,
                                      struct ibv_ah_attr path, enum ibv_mtu mtu,
                                      uint32_t peer_qp_number, uint32_t first_psn)
    PC_REQUIRES(pc_module_lock);

/* Moves a flushed queue pair from the error state to INIT, and posts its receive buffers again. */
[[nodiscard]] int pc_verbs_reset_qp(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Makes an established connection on RoCE send from the port's current `gid_index`. */
[[nodiscard]] int pc_verbs_update_gid_index(struct pc_verbs_connection *connection)
    PC_REQUIRES(pc_module_lock);

/* Afterwards, no completion queue has an entry of this connection. */
void pc_verbs_destroy_qp(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

/*
 * Calls ibv_modify_qp(), unless `mask` is 0. It first overwrites the access flags, the read limits,
 * the retry counts and the timeouts in `attributes`.
 */
[[nodiscard]] int pc_verbs_modify_qp(struct pc_verbs_connection *connection,
                                     struct ibv_qp_attr *attributes, int mask)
    PC_REQUIRES(pc_module_lock);

#endif
