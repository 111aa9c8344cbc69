#ifndef VERBS_REGISTRAR_H
#define VERBS_REGISTRAR_H

#include <pincache/verbs.h>

/*
 * A bit of the `access` argument of a registrar's `pin`, for the verbs transport. It lets the
 * device reorder its accesses to the memory. A device without relaxed ordering ignores it.
 */
constexpr unsigned PC_VERBS_RELAXED_ORDERING = 1U << 31;

/*
 * Registers `length` bytes of the dma-buf `fd` from `offset`, at the address `base`. `access` is as
 * for `pin`. Returns 0, or a negative errno with an error message.
 */
[[nodiscard]] int pc_verbs_register_dmabuf(struct ibv_pd *pd, int fd, uint64_t offset, void *base,
                                           size_t length, unsigned access,
                                           struct pincache_verbs_key *out);

/*
 * Like pincache_verbs_registrar(), but never adds remote write access on iWARP. Use it for memory
 * that is never the destination of an RDMA read, such as message buffers.
 */
void pc_verbs_init_message_registrar(struct ibv_pd *pd, struct pincache_registrar *out);

#endif
