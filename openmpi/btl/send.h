/* Implements Open MPI's active messages: descriptor allocation, send and receive. */
#ifndef OPENMPI_BTL_SEND_H
#define OPENMPI_BTL_SEND_H

#include "openmpi/btl/module.h"

/* Stored in the `room` field of each struct pincache_btl_message. */
struct pc_mca_descriptor {
    mca_btl_base_descriptor_t super;
    mca_btl_base_segment_t segments[2]; /* the message's buffer, then any payload sent in place */

    /* The arguments of super.des_cbfunc, set by btl_send. */
    struct pc_mca_module *module;
    struct mca_btl_base_endpoint_t *endpoint;
};

void pc_mca_set_send_functions(mca_btl_base_module_t *btl);

/* The library's `receive` callback. Calls the handler that Open MPI registered for `tag`. */
void pc_mca_receive_message(void *context, struct pincache_btl_endpoint *sender, uint8_t tag,
                            void *data, size_t length);

#endif
