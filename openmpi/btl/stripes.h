/*
 * Stripes a long message over several RDMA ports. Open MPI sees one verbs module for each peer: the
 * first rail, which carries all small messages. The sender registers the whole buffer there, and
 * the end of it also with the other rails. The receiver reads each part through its own rail.
 *
 * A part is read through the first rail if the sender cannot register it, or if the receiver lacks
 * its rail or has lost that device. A rail that fails to connect ends the job, like the first.
 */
#ifndef OPENMPI_BTL_STRIPES_H
#define OPENMPI_BTL_STRIPES_H

#include <pincache/btl.h>

constexpr size_t PC_MCA_MAX_STRIPES = 3; /* besides the part of the first rail */

/* A part of a buffer that another rail can read. A wire format, in the host's byte order. */
struct pc_mca_stripe {
    unsigned char key[PINCACHE_BTL_KEY_SIZE];
    uint64_t address;
    uint64_t length; /* 0 in an unused entry */
    uint64_t rail;   /* see pincache_btl_endpoint_rail() */
};

/* The bytes of a verbs module's registration handle that Open MPI sends to the peer. */
struct pc_mca_remote_handle {
    unsigned char key[PINCACHE_BTL_KEY_SIZE];         /* of the whole buffer, on the first rail */
    struct pc_mca_stripe stripes[PC_MCA_MAX_STRIPES]; /* by increasing address */
};

/* A registration handle. Only `remote.key` is sent by a tcp module. */
struct pc_mca_handle {
    struct pc_mca_remote_handle remote;
    struct pincache_btl_registration *registration;
    struct pincache_btl_registration *stripe_registrations[PC_MCA_MAX_STRIPES];
};

/* Registers parts of the buffer of `handle` with the rails that follow `endpoint`. */
void pc_mca_register_stripes(struct pc_mca_handle *handle, struct pincache_btl_endpoint *endpoint,
                             char *base, size_t size);
void pc_mca_deregister_stripes(struct pc_mca_handle *handle);

/*
 * As pincache_btl_get(), for a `transfer` whose `key` is a struct pc_mca_remote_handle. Its `done`
 * runs once, after all parts have completed.
 */
[[nodiscard]] int pc_mca_start_striped_get(struct pincache_btl_endpoint *endpoint,
                                           const struct pincache_btl_transfer *transfer);

#endif
