/* Iterating over the data bytes of a buffer, and copying between strided and packed memory. */
#ifndef OPENMPI_OSC_PROTOCOL_CURSOR_H
#define OPENMPI_OSC_PROTOCOL_CURSOR_H

#include "openmpi/osc/protocol/types.h"

#include <string.h>

/* A position in consecutive items of a layout. The runs that it yields have absolute offsets. */
struct pc_osc_cursor {
    struct pc_osc_run run; /* the unfinished blocks of the current run; `count` may be 0 */
    uint64_t block_offset; /* the finished bytes of the first of these blocks */
    const struct pc_osc_layout *layout;
    size_t next_run_index;
    uint64_t item_address;
};

/* Starts at the first of `count` items. Items that continue one run become one longer run. */
static inline void pc_osc_init_cursor(struct pc_osc_cursor *cursor, uint64_t address,
                                      uint64_t count, const struct pc_osc_layout *layout)
{
    *cursor = (struct pc_osc_cursor){.layout = layout, .item_address = address};
    if (layout->run_count != 1)
        return;

    struct pc_osc_run run = layout->runs[0];

    if (run.count == 1 && run.length == (uint64_t)layout->extent) {
        run.length *= count;
    } else if (run.count == 1) {
        run.count = count;
        run.stride = layout->extent;
    } else if (run.count * (uint64_t)run.stride == (uint64_t)layout->extent) {
        run.count *= count;
    } else {
        return;
    }
    run.offset = (int64_t)(address + (uint64_t)run.offset);
    cursor->run = run;
}

/* Moves from a finished run to the next one. */
void pc_osc_load_run(struct pc_osc_cursor *cursor);

/* Returns the length of the contiguous memory at the cursor, which must not be at the end. */
static inline uint64_t pc_osc_get_contiguous_length(struct pc_osc_cursor *cursor)
{
    if (cursor->run.count == 0)
        pc_osc_load_run(cursor);
    return cursor->run.length - cursor->block_offset;
}

/* Advances by at most `max_bytes` (above 0), over whole blocks or part of one, and returns them. */
static inline struct pc_osc_run pc_osc_take_run(struct pc_osc_cursor *cursor, uint64_t max_bytes)
{
    uint64_t length = pc_osc_get_contiguous_length(cursor);
    struct pc_osc_run run = cursor->run;

    run.offset = (int64_t)((uint64_t)run.offset + cursor->block_offset);
    if (length > max_bytes) {
        cursor->block_offset += max_bytes;
        return (struct pc_osc_run){.offset = run.offset, .length = max_bytes, .count = 1};
    }
    if (cursor->block_offset)
        run.count = 1;
    else if (run.count * length > max_bytes)
        run.count = max_bytes / length;
    run.length = length;
    cursor->block_offset = 0;
    cursor->run.count -= run.count;
    cursor->run.offset = (int64_t)((uint64_t)cursor->run.offset + run.count * (uint64_t)run.stride);
    return run;
}

/* Advances by `length` bytes and returns their address if they are contiguous; otherwise nullptr.
 */
static inline char *pc_osc_take_contiguous(struct pc_osc_cursor *cursor, uint64_t length)
{
    if (pc_osc_get_contiguous_length(cursor) < length)
        return nullptr;
    return (char *)pc_osc_take_run(cursor, length).offset;
}

/* As memcpy(), but with no call for a single 8-byte element. */
static inline void pc_osc_copy_block(void *to, const void *from, size_t length)
{
    if (length == sizeof(uint64_t))
        memcpy(to, from, sizeof(uint64_t));
    else
        memcpy(to, from, length);
}

/* Copy between the blocks of `run`, whose offset is an address, and packed memory. */
void pc_osc_gather_run(void *packed, const struct pc_osc_run *run);
void pc_osc_scatter_run(const struct pc_osc_run *run, const void *packed);

/* Copy the cursor's next `length` bytes to or from packed memory. */
void pc_osc_pack(struct pc_osc_cursor *cursor, char *packed, size_t length);
void pc_osc_unpack(struct pc_osc_cursor *cursor, const char *packed, size_t length);

#endif
