#include "openmpi/osc/flatten.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <sys/param.h>

/* The number of blocks that one call of opal_convertor_raw() returns. */
static constexpr uint32_t BLOCKS_PER_BATCH = 128;

struct layout_builder {
    struct pc_mca_datatype *entry;
    size_t run_capacity;
};

/* Extends the last run if the block continues it. Returns false if memory is exhausted. */
[[nodiscard]] static bool append_block(struct layout_builder *builder, int64_t offset,
                                       uint64_t length)
{
    struct pc_osc_layout *layout = &builder->entry->layout;
    size_t run_count = layout->run_count;
    int64_t end = offset + (int64_t)length;

    layout->size += length;
    layout->lower_bound = run_count ? MIN(layout->lower_bound, offset) : offset;
    layout->upper_bound = run_count ? MAX(layout->upper_bound, end) : end;
    if (run_count) {
        struct pc_osc_run *run = &builder->entry->runs[run_count - 1];

        if (run->count == 1)
            run->stride = offset - run->offset;
        if (length == run->length && offset == run->offset + (int64_t)run->count * run->stride) {
            run->count++;
            return true;
        }
    }
    if (run_count == builder->run_capacity) {
        struct pc_mca_datatype *entry =
            realloc(builder->entry, sizeof(*entry) + 2 * run_count * sizeof(*entry->runs));

        if (!entry)
            return false;
        *builder = (struct layout_builder){.entry = entry, .run_capacity = 2 * run_count};
    }
    builder->entry->runs[builder->entry->layout.run_count++] =
        (struct pc_osc_run){.offset = offset, .length = length, .count = 1};
    return true;
}

/*
 * Appends the blocks of `convertor`, whose buffer is at address 0, so that each address is an
 * offset. Adjacent blocks are merged, because a batch can end inside an element of a pair type.
 */
[[nodiscard]] static bool append_blocks(struct layout_builder *builder, opal_convertor_t *convertor)
{
    int64_t offset = 0;
    uint64_t length = 0;

    for (int is_complete = 0; !is_complete;) {
        struct iovec blocks[BLOCKS_PER_BATCH];
        uint32_t block_count = countof(blocks);

        is_complete = opal_convertor_raw(convertor, blocks, &block_count, &(size_t){});
        for (const struct iovec *block = blocks; block < blocks + block_count; block++) {
            if (block->iov_len && (intptr_t)block->iov_base != offset + (int64_t)length) {
                if (length && !append_block(builder, offset, length))
                    return false;
                offset = (intptr_t)block->iov_base;
                length = 0;
            }
            length += block->iov_len;
        }
    }
    return length == 0 || append_block(builder, offset, length);
}

struct pc_mca_datatype *pc_mca_flatten_datatype(MPI_Datatype handle)
{
    struct layout_builder builder = {
        .entry = calloc(1, sizeof(struct pc_mca_datatype) + sizeof(struct pc_osc_run)),
        .run_capacity = 1};
    opal_convertor_t *convertor = opal_convertor_create((int32_t)opal_local_arch, 0);
    bool is_complete =
        builder.entry && convertor &&
        opal_convertor_prepare_for_send(convertor, &handle->super, 1, nullptr) == OPAL_SUCCESS &&
        append_blocks(&builder, convertor);

    if (convertor)
        OBJ_RELEASE(convertor);
    if (!is_complete) {
        free(builder.entry);
        pincache_fail(-ENOMEM, "out of memory for a datatype's layout of %zu runs",
                      builder.run_capacity);
        return nullptr;
    }

    ptrdiff_t extent;

    ompi_datatype_type_extent(handle, &extent);
    builder.entry->layout.extent = extent;
    builder.entry->layout.runs = builder.entry->runs;
    return builder.entry;
}
