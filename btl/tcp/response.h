/*
 * The frames that the transport sends on its own: STATUS and DATA, which answer a peer's request,
 * and CONTROL. Each is queued as a PC_OP_INTERNAL, whose transfer's local range is the frame's
 * data. If memory is exhausted, these functions fail the connection.
 */
#ifndef BTL_TCP_RESPONSE_H
#define BTL_TCP_RESPONSE_H

#include "btl/connection.h"
#include "btl/registration.h"

#include <sys/uio.h>

void pc_tcp_queue_control(struct pc_connection *connection, struct pc_control control)
    PC_REQUIRES(pc_module_lock);

/*
 * These two do nothing once the application is closing `connection`. Otherwise a peer that keeps
 * sending requests could delay the close forever.
 */
void pc_tcp_queue_status(struct pc_connection *connection, bool is_denied, uint64_t value)
    PC_REQUIRES(pc_module_lock);
void pc_tcp_queue_data(struct pc_connection *connection, struct pc_registration *registration,
                       void *data, size_t length) PC_REQUIRES(pc_module_lock);

struct iovec pc_tcp_get_response_header(struct pc_op *op);

/* Releases the data of a PC_OP_INTERNAL that has been sent, or never will be. */
void pc_tcp_release_response(struct pc_op *op) PC_REQUIRES(pc_module_lock);

/* Makes each queued DATA frame that reads from `registration` send a copy of its bytes instead. */
void pc_tcp_detach_responses(struct pc_connection *connection, struct pc_registration *registration)
    PC_REQUIRES(pc_module_lock);

#endif
