/*
 * Eager RDMA: the peer writes small messages directly into a ring in our control block. That avoids
 * the receive request and its completion, which are much of a small message's latency. Each poll
 * must check every ring, so a module opens rings only for the first few busy connections.
 *
 * Every message carries the limit up to which the opposite direction's ring may be written. When
 * the ring is full, as in a one-way stream, messages use SENDs.
 */
#ifndef BTL_VERBS_EAGER_RDMA_H
#define BTL_VERBS_EAGER_RDMA_H

#include "btl/verbs/wire.h"
#include "util/atomic.h"

#include <string.h>

struct pc_verbs_connection;

constexpr unsigned PC_MAX_EAGER_RINGS = 8;

/* A message in a ring is delivered with the connection's address plus this bit as its buffer. */
constexpr uintptr_t PC_EAGER_BUFFER_FLAG = 1;

/* Both directions of one connection. Counts and limits are of messages, modulo 256. */
struct pc_eager_ring {
    struct pc_eager_slot *slots; /* the incoming ring; nullptr until it is opened */
    uint8_t delivered_count;
    uint8_t granted_limit;   /* sent to the peer, where it becomes `write_limit` */
    uint8_t reference_count; /* delivered messages that the core has not released */

    uint8_t written_count; /* to the peer's ring, which is full when this equals `write_limit` */
    uint8_t write_limit;
};

/* The open rings of a module. */
struct pc_eager_poll_set {
    struct pc_eager_ring *rings[PC_MAX_EAGER_RINGS];
    unsigned count;
};

/*
 * Verbs does not define the order in which the bytes of a write become visible, so a slot is
 * complete only when its checksum matches. The checksum covers the rest of the header, and `length`
 * bytes of data rounded up to a multiple of 8.
 */
static inline uint64_t pc_eager_compute_checksum(const struct pc_eager_header *header,
                                                 size_t length)
{
    uint64_t sum = 0, word;

    for (size_t i = sizeof(header->checksum); i < sizeof(*header) + length; i += sizeof(word)) {
        memcpy(&word, (const char *)header + i, sizeof(word));
        sum = (sum ^ le64toh(word)) * UINT64_C(0x9e3779b97f4a7c15);
        sum ^= sum >> 32;
    }
    return htole64(sum);
}

/* Returns whether the peer has started to write the next message of an open ring. */
static inline bool pc_eager_has_message(const struct pc_eager_ring *ring)
{
    /* Pairs with the adapter's DMA write of `sequence`, for the peer's add_message() in send.c. */
    return PC_LOAD_ACQUIRE(ring->slots[ring->delivered_count % PC_EAGER_SLOTS].header.sequence) ==
           (uint8_t)(ring->delivered_count + 1);
}

/* Opens the ring if the connection has received enough SENDs and the poll set has space. */
void pc_eager_try_open_ring(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);
void pc_eager_close_ring(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

/* Delivers the complete messages that no undelivered SEND precedes, and returns their number. */
int pc_eager_deliver_messages(struct pc_eager_ring *ring) PC_REQUIRES(pc_module_lock);
void pc_eager_release_message(struct pc_verbs_connection *connection) PC_REQUIRES(pc_module_lock);

#endif
