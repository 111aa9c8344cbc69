#include "openmpi/osc/protocol/cursor.h"

#include <string.h>

void pc_osc_load_run(struct pc_osc_cursor *cursor)
{
    if (cursor->next_run_index == cursor->layout->run_count) {
        cursor->next_run_index = 0;
        cursor->item_address += (uint64_t)cursor->layout->extent;
    }
    cursor->run = cursor->layout->runs[cursor->next_run_index++];
    cursor->run.offset = (int64_t)(cursor->item_address + (uint64_t)cursor->run.offset);
}

[[gnu::always_inline]] static inline void copy_each_block(char *to, int64_t to_stride,
                                                          const char *from, int64_t from_stride,
                                                          size_t length, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        memmove(to + i * to_stride, from + i * from_stride, length);
}

/* A constant length lets the compiler replace memmove() by a load and a store. */
static inline void copy_blocks(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                               const struct pc_osc_run *run)
{
    int64_t count = (int64_t)run->count;

    if (run->length == 4)
        copy_each_block(to, to_stride, from, from_stride, 4, count);
    else if (run->length == 8)
        copy_each_block(to, to_stride, from, from_stride, 8, count);
    else if (run->length == 16)
        copy_each_block(to, to_stride, from, from_stride, 16, count);
    else
        copy_each_block(to, to_stride, from, from_stride, run->length, count);
}

void pc_osc_gather_run(void *packed, const struct pc_osc_run *run)
{
    copy_blocks(packed, (int64_t)run->length, (const char *)run->offset, run->stride, run);
}

void pc_osc_scatter_run(const struct pc_osc_run *run, const void *packed)
{
    copy_blocks((char *)run->offset, run->stride, packed, (int64_t)run->length, run);
}

void pc_osc_pack(struct pc_osc_cursor *cursor, char *packed, size_t length)
{
    for (size_t offset = 0; offset < length;) {
        struct pc_osc_run run = pc_osc_take_run(cursor, length - offset);

        pc_osc_gather_run(packed + offset, &run);
        offset += run.length * run.count;
    }
}

void pc_osc_unpack(struct pc_osc_cursor *cursor, const char *packed, size_t length)
{
    for (size_t offset = 0; offset < length;) {
        struct pc_osc_run run = pc_osc_take_run(cursor, length - offset);

        pc_osc_scatter_run(&run, packed + offset);
        offset += run.length * run.count;
    }
}
