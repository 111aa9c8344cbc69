/*
 * The frames that follow a connection's handshake. The numbers after the colons are byte counts,
 * and integers are little-endian. Zero padding makes each frame a multiple of 8 bytes, so that a
 * message is aligned in the receive buffer and is delivered without a copy.
 *
 *   MESSAGE   type:1 tag:1 0:2 length:4, data, padding
 *   CONTROL   type:1 state:1 0:2 credit_limit:4
 *   PUT       type:1 is_ordered:1 is_striped:1 0:5 length:8 key:16 address:8, padding, data
 *   GET       type:1 0:7 length:8 key:16 address:8
 *   ATOMIC    type:1 operation:1 0:2 length:4 operand:8 key:16 address:8 compare:8
 *   STATUS    type:1 is_denied:1 0:6 value:8
 *   DATA      type:1 0:1 is_striped:1 0:5 length:8, padding, data
 *   REMAINDER type:1 0:7 length:8, padding, data
 *
 * PUT, GET and ATOMIC are requests. Each gets one response, in the order of the requests: DATA for
 * a permitted GET, and STATUS otherwise. A PUT with `is_ordered` gets none.
 *
 * A frame with `is_striped` ends after its header, and its data comes in segments on the data
 * sockets. The next frame is a REMAINDER, which completes it. That has the last `length` bytes of
 * the data, which are none unless the links have failed.
 */
#ifndef BTL_TCP_WIRE_H
#define BTL_TCP_WIRE_H

#include <stdint.h>
#include <sys/types.h>

enum pc_frame_type : uint8_t {
    PC_FRAME_NONE, /* invalid on the wire */
    PC_FRAME_MESSAGE,
    PC_FRAME_CONTROL,
    PC_FRAME_PUT,
    PC_FRAME_GET,
    PC_FRAME_ATOMIC,
    PC_FRAME_STATUS,
    PC_FRAME_DATA,
    PC_FRAME_REMAINDER
};

/* What a CONTROL frame says of its sender; see struct pc_control. */
enum pc_frame_state : uint8_t { PC_FRAME_RECEIVING, PC_FRAME_CLOSING, PC_FRAME_PAUSED };

constexpr size_t PC_FRAME_ALIGNMENT = 8;
constexpr size_t PC_FRAME_MIN_HEADER_SIZE = 8;  /* that of a MESSAGE or a CONTROL */
constexpr size_t PC_FRAME_MAX_HEADER_SIZE = 48; /* includes any padding before the data */
constexpr size_t PC_FRAME_MAX_MESSAGE_LENGTH = 128 << 10;

/*
 * Flow control counts bytes. Each direction of a connection starts with this much credit, and a
 * message costs its length plus PC_FRAME_MESSAGE_OVERHEAD, so that empty messages are limited too.
 */
constexpr uint32_t PC_FRAME_CREDIT_WINDOW = 8 << 20;
constexpr uint32_t PC_FRAME_MESSAGE_OVERHEAD = 64;

/* A decoded header. */
struct pc_frame {
    enum pc_frame_type type;
    union { /* the header's second byte */
        uint8_t tag;
        uint8_t operation;
        enum pc_frame_state state;
        uint8_t is_ordered;
        uint8_t is_denied;
    };
    bool is_striped;
    union {
        uint64_t length; /* of the data, or of an atomic's word */
        uint64_t credit_limit;
    };
    uint64_t address;
    uint64_t value; /* an atomic's operand, or in its response the word's previous value */
    uint64_t compare;
    const void *key;
};

/* The most data sockets in each direction of a connection. */
constexpr unsigned PC_TCP_MAX_LINKS = 8;

/* Precedes each segment on a data socket. The receiver acknowledges the segment with one byte. */
struct pc_segment_header {
    uint64_t frame_number;   /* among the connection's striped frames, from 1 */
    uint64_t offset, length; /* within that frame's data */
};

static inline size_t pc_frame_get_padding(uint64_t length)
{
    return -length % PC_FRAME_ALIGNMENT;
}

/*
 * Writes the header and any padding that precedes the data, and returns their size. `out` must have
 * space for that size rounded up to PC_FRAME_ALIGNMENT.
 */
size_t pc_frame_encode(const struct pc_frame *frame, void *out);

/*
 * The inverse of pc_frame_encode(). Returns the same size, 0 if `size` bytes are too few, or
 * -EPROTO if the header is invalid. `out->key` points into `bytes`.
 */
[[nodiscard]] ssize_t pc_frame_decode(const void *bytes, size_t size, struct pc_frame *out);

#endif
