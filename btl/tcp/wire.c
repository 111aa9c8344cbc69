#include "btl/tcp/wire.h"

#include <pincache/btl.h>

#include <endian.h>
#include <errno.h>
#include <stdcountof.h>
#include <string.h>

/* Every header has the same layout, and ends after the last field that its type uses. */
static constexpr size_t SECOND_WORD_OFFSET = 8;
static constexpr size_t KEY_OFFSET = 16;
static constexpr size_t ADDRESS_OFFSET = 32;
static constexpr size_t COMPARE_OFFSET = 40;

struct frame_format {
    uint8_t header_size;
    uint8_t max_second_byte;
    bool has_short_length;    /* `length` is in the upper half of the first word */
    bool has_value;           /* the second word is `value` instead of `length` */
    bool has_leading_padding; /* the padding precedes the data */
    bool may_be_striped;
};

static const struct frame_format formats[] = {
    [PC_FRAME_MESSAGE] = {PC_FRAME_MIN_HEADER_SIZE, UINT8_MAX, .has_short_length = true},
    [PC_FRAME_CONTROL] = {PC_FRAME_MIN_HEADER_SIZE, PC_FRAME_PAUSED, .has_short_length = true},
    [PC_FRAME_PUT] = {COMPARE_OFFSET, 1, .has_leading_padding = true, .may_be_striped = true},
    [PC_FRAME_GET] = {.header_size = COMPARE_OFFSET},
    [PC_FRAME_ATOMIC] = {PC_FRAME_MAX_HEADER_SIZE, PINCACHE_BTL_XOR, .has_short_length = true,
                         .has_value = true},
    [PC_FRAME_STATUS] = {KEY_OFFSET, 1, .has_value = true},
    [PC_FRAME_DATA] = {KEY_OFFSET, .has_leading_padding = true, .may_be_striped = true},
    [PC_FRAME_REMAINDER] = {KEY_OFFSET, .has_leading_padding = true},
};

static void store_word(void *header, size_t offset, uint64_t value)
{
    memcpy((char *)header + offset, &(uint64_t){htole64(value)}, sizeof(value));
}

static uint64_t load_word(const void *header, size_t offset)
{
    uint64_t value;

    memcpy(&value, (const char *)header + offset, sizeof(value));
    return le64toh(value);
}

static size_t get_padded_header_size(const struct pc_frame *frame)
{
    const struct frame_format *format = &formats[frame->type];

    return format->header_size + (format->has_leading_padding && !frame->is_striped
                                      ? pc_frame_get_padding(frame->length)
                                      : 0);
}

size_t pc_frame_encode(const struct pc_frame *frame, void *out)
{
    const struct frame_format *format = &formats[frame->type];

    store_word(out, 0,
               frame->type | (uint64_t)frame->tag << 8 | (uint64_t)frame->is_striped << 16 |
                   (format->has_short_length ? frame->length << 32 : 0));
    if (format->header_size > SECOND_WORD_OFFSET)
        store_word(out, SECOND_WORD_OFFSET, format->has_value ? frame->value : frame->length);
    if (format->header_size > KEY_OFFSET) {
        memcpy((char *)out + KEY_OFFSET, frame->key, PINCACHE_BTL_KEY_SIZE);
        store_word(out, ADDRESS_OFFSET, frame->address);
    }
    if (format->header_size > COMPARE_OFFSET)
        store_word(out, COMPARE_OFFSET, frame->compare);
    if (get_padded_header_size(frame) > format->header_size)
        store_word(out, format->header_size, 0);
    return get_padded_header_size(frame);
}

static bool has_permitted_length(const struct pc_frame *frame)
{
    if (frame->type == PC_FRAME_ATOMIC)
        return frame->length == sizeof(uint32_t) || frame->length == sizeof(uint64_t);
    return frame->length <=
           (frame->type == PC_FRAME_MESSAGE ? PC_FRAME_MAX_MESSAGE_LENGTH : (size_t)PTRDIFF_MAX);
}

ssize_t pc_frame_decode(const void *bytes, size_t size, struct pc_frame *out)
{
    if (size < PC_FRAME_MIN_HEADER_SIZE)
        return 0;

    uint64_t first_word = load_word(bytes, 0);

    *out = (struct pc_frame){.type = (uint8_t)first_word,
                             .tag = (uint8_t)(first_word >> 8),
                             .is_striped = first_word >> 16 & 1,
                             .length = first_word >> 32};
    if (out->type == PC_FRAME_NONE || out->type >= countof(formats))
        return -EPROTO;

    const struct frame_format *format = &formats[out->type];

    if (out->tag > format->max_second_byte ||
        (uint16_t)(first_word >> 16) > format->may_be_striped ||
        (out->length != 0 && !format->has_short_length))
        return -EPROTO;
    if (size < format->header_size)
        return 0;
    if (format->header_size > SECOND_WORD_OFFSET)
        *(format->has_value ? &out->value : &out->length) = load_word(bytes, SECOND_WORD_OFFSET);
    if (format->header_size > KEY_OFFSET) {
        out->key = (const char *)bytes + KEY_OFFSET;
        out->address = load_word(bytes, ADDRESS_OFFSET);
    }
    if (format->header_size > COMPARE_OFFSET)
        out->compare = load_word(bytes, COMPARE_OFFSET);
    if (!has_permitted_length(out))
        return -EPROTO;
    return size < get_padded_header_size(out) ? 0 : (ssize_t)get_padded_header_size(out);
}
