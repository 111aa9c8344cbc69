/*
 * An unreliable datagram (UD) queue pair for fixed-size packets, which the progress thread serves.
 * Any packet may be lost.
 */
#ifndef BTL_VERBS_CM_DATAGRAM_H
#define BTL_VERBS_CM_DATAGRAM_H

#include "btl/verbs/device.h"
#include "btl/verbs/wire.h"

struct pc_datagram_socket;

/* Called with the module lock held. `packet` and `completion` are valid until it returns. */
typedef void pc_datagram_handler(struct pc_verbs_device *device,
                                 const struct pc_verbs_packet *packet, struct ibv_wc *completion);

/* `*out` must be closed also on failure. `address` gets the little-endian queue pair number. */
[[nodiscard]] int pc_datagram_open_socket(struct pc_verbs_device *device,
                                          pc_datagram_handler *handler, struct pc_bytes *address,
                                          struct pc_datagram_socket **out);
void pc_datagram_close_socket(struct pc_datagram_socket *socket); /* accepts nullptr */

/* Returns 0 if `socket` is nullptr. */
uint32_t pc_datagram_get_qp_number(const struct pc_datagram_socket *socket);

/* Copies `packet`, and sends it to the queue pair `qp_number` on the port that `path` leads to. */
int pc_datagram_send_packet(struct pc_datagram_socket *socket, const struct pc_verbs_packet *packet,
                            struct ibv_ah_attr *path, uint32_t qp_number)
    PC_REQUIRES(pc_module_lock);

/* Sends `packet` to the source of `completion`. Only the handler that got it may call this. */
void pc_datagram_send_reply(struct pc_datagram_socket *socket, const struct pc_verbs_packet *packet,
                            struct ibv_wc *completion) PC_REQUIRES(pc_module_lock);

#endif
