/*
 * The messages of the protocol. Fields have the host's byte order, as the data in a window has.
 *
 * A message starts with a header. In a batch, records follow it. A record is a `struct
 * pc_osc_record`, then the extension that its shape names, then the operand, padded to 8 bytes
 * unless it ends the message. In a reply, the fetched data of all records follows without padding.
 */
#ifndef OPENMPI_OSC_PROTOCOL_WIRE_H
#define OPENMPI_OSC_PROTOCOL_WIRE_H

#include "openmpi/osc/protocol/action.h"
#include "openmpi/osc/protocol/control.h"

#include <pincache/btl.h>

constexpr size_t PC_OSC_RECORD_ALIGNMENT = 8;

/* Each comment says what the header's `argument` is. */
enum pc_osc_message_kind : uint8_t {
    PC_OSC_MESSAGE_BATCH,        /* the number of bytes that the records fetch */
    PC_OSC_MESSAGE_REPLY,        /* unused; it answers the oldest batch that needs a reply */
    PC_OSC_MESSAGE_LOCK_REFUSED, /* an enum pc_osc_lock_result; no record was applied */
    PC_OSC_MESSAGE_ERROR,        /* unused; it reports the failure of a batch that needs no reply */
    PC_OSC_MESSAGE_TRANSFERRED,  /* the serial number of a zero-copy transfer that has ended */
    PC_OSC_MESSAGE_SIGNAL,       /* that of the signal in `flags` */
};

enum pc_osc_batch_flag : uint8_t {
    PC_OSC_NEEDS_REPLY = 1,
    PC_OSC_LOCKS = 2,     /* try the epoch lock before the records */
    PC_OSC_UNLOCKS = 4,   /* release it after them */
    PC_OSC_EXCLUSIVE = 8, /* the mode of that lock */
    PC_OSC_COMPLETES = 16 /* raise PC_OSC_SIGNAL_COMPLETE after the records */
};

struct pc_osc_header {
    uint64_t window_id, sender_window_id;
    uint32_t receiver_rank, sender_rank;
    uint32_t argument;
    enum pc_osc_message_kind kind;
    uint8_t flags;
    union {
        int16_t status;        /* in any message but a batch: 0 or a negative errno */
        uint16_t lock_wait_ms; /* in a batch: see pc_osc_try_epoch_lock() */
    };
};

enum pc_osc_shape : uint8_t { PC_OSC_CONTIGUOUS, PC_OSC_STRIDED, PC_OSC_ZERO_COPY };

struct pc_osc_record {
    struct pc_osc_action action;
    enum pc_osc_shape shape;
    uint32_t length; /* of a block; 0 for PC_OSC_ZERO_COPY */
    uint64_t address;
};

struct pc_osc_strided_extension {
    uint64_t count;
    int64_t stride;
};

/* The origin's registered buffer, which the target reads for a put and writes for a get. */
struct pc_osc_zero_copy_extension {
    uint64_t serial; /* only its low 32 bits are sent back */
    uint64_t address, length;
    unsigned char key[PINCACHE_BTL_KEY_SIZE];
};

struct pc_osc_zero_copy_record {
    struct pc_osc_record record;
    struct pc_osc_zero_copy_extension extension;
};

#endif
