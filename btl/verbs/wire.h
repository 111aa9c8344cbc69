/* The formats that the two ends of a verbs connection exchange. Integers are little-endian. */
#ifndef BTL_VERBS_WIRE_H
#define BTL_VERBS_WIRE_H

#include "btl/handshake.h"
#include "btl/verbs/address.h"

#include <endian.h>

/* The size of every receive buffer: 8 KiB of data, plus the application's header and ours. */
constexpr size_t PC_VERBS_BUFFER_SIZE = 8192 + 128;

/* The receive buffers that a connection without a shared receive queue starts with. */
constexpr uint8_t PC_VERBS_INITIAL_CREDITS = 4;

/* A SEND contains one or more records. A record is this header and a message, padded to 8 bytes. */
struct pc_verbs_send_header {
    uint32_t connection_index; /* in the receiver's connection pool */
    uint16_t length;           /* of the message */
    uint8_t tag;
    uint8_t ring_limit; /* the receiver's new `write_limit`; see struct pc_eager_ring */
};

static inline size_t pc_verbs_get_padded_size(size_t length)
{
    return (length + 7) & ~(size_t)7;
}

static inline size_t pc_verbs_get_record_size(size_t message_length)
{
    return sizeof(struct pc_verbs_send_header) + pc_verbs_get_padded_size(message_length);
}

/* Precedes a message in an eager-RDMA ring; see eager_rdma.h. */
struct pc_eager_header {
    uint64_t checksum;
    uint32_t preceding_sends; /* SENDs on this connection that must be delivered first */
    uint8_t sequence;         /* counts the ring's messages from 1, modulo 256 */
    uint8_t length;
    uint8_t tag;
    uint8_t ring_limit; /* as in struct pc_verbs_send_header */
};

static_assert(sizeof(struct pc_eager_header) <= PC_HEADROOM);

constexpr unsigned PC_EAGER_SLOTS = 16;
constexpr size_t PC_EAGER_DATA_SIZE = 112;

struct pc_eager_slot {
    alignas(64) struct pc_eager_header header;
    char data[PC_EAGER_DATA_SIZE];
};

/*
 * Each end copies this into the other's control block with an RDMA write, which needs neither a
 * receive buffer nor a poll by the peer. Each field is one byte, so it is never partly written.
 */
struct pc_verbs_control {
    uint8_t is_open;      /* always 1, so it shows that the first write has arrived */
    uint8_t credit_limit; /* the low byte of pc_control's `credit_limit` */
    uint8_t is_closing;
    uint8_t is_paused;
};

/* The registered memory of one end of a connection. The peer may read and write it. */
struct pc_verbs_control_block {
    struct pc_eager_slot ring[PC_EAGER_SLOTS];
    volatile struct pc_verbs_control remote; /* written by the peer */
    struct pc_verbs_control local;           /* the source of our writes to the peer's `remote` */
    uint64_t scratch; /* receives the discarded result of an atomic or of a flush read */
};

enum pc_verbs_capabilities : uint8_t {
    PC_VERBS_NEEDS_CREDITS = 1,    /* each SEND to this end needs a credit */
    PC_VERBS_NEEDS_FLUSH_READ = 2, /* a put to this end is in memory only after a later read */
    PC_VERBS_HAS_ATOMICS = 4       /* this end's device executes the process's atomics */
};

/* The contents of a connect request and of its reply. Each describes the end that sends it. */
struct [[gnu::packed]] pc_verbs_private_data {
    uint8_t handshake[PC_HANDSHAKE_SIZE];
    uint64_t control_address; /* of the control block; 0 in a reply that rejects the request */
    uint32_t control_key;
    uint32_t connection_index;
    uint32_t datagram_qp_number; /* for cm/resume.c; 0 if it has no datagram queue pair */
    uint8_t max_transfer_log2;   /* of the bytes in one work request */
    uint8_t max_reads;           /* reads and atomics that it serves concurrently */
    uint8_t capabilities;        /* enum pc_verbs_capabilities */
    uint8_t mtu;                 /* enum ibv_mtu */
};

static_assert(sizeof(struct pc_verbs_private_data) <= 56, "the limit of rdma_connect()");

constexpr uint32_t PC_VERBS_QKEY = 0x70696e63;

enum pc_verbs_packet_kind : uint8_t {
    PC_PACKET_REQUEST = 1,
    PC_PACKET_REPLY,
    PC_PACKET_CONFIRM,
    PC_PACKET_CLOSE,
    PC_PACKET_RESUME_REQUEST,
    PC_PACKET_RESUME_REPLY,
    PC_PACKET_RESUME_REFUSAL /* the receiver of the request has no such connection */
};

/* What one end of a suspended connection has received. */
struct [[gnu::packed]] pc_verbs_resume_state {
    uint32_t epoch;          /* counts the connection's suspensions */
    uint32_t received_count; /* SENDs */
    uint8_t ring_count;      /* messages in its eager-RDMA ring, modulo 256 */
};

/* A datagram of the connection method in cm/ud.c, or of cm/resume.c. */
struct [[gnu::packed]] pc_verbs_packet {
    struct pc_verbs_private_data private_data;
    struct pc_verbs_address address; /* the sender's */
    uint64_t token;                  /* random, and equal in all packets of one handshake */
    uint32_t target_index;           /* the receiver's connection index; unused in a request */
    uint32_t qp_number;              /* of the sender's reliable queue pair */
    struct pc_verbs_resume_state resume_state;
    enum pc_verbs_packet_kind kind;
};

#endif
