#include "openmpi/osc/protocol/process_memory.h"

#include "openmpi/osc/protocol/cursor.h"

#include <pincache/error.h>

#include <errno.h>
#include <sys/param.h>
#include <sys/uio.h>

constexpr size_t MAX_BLOCKS_PER_CALL = 256;

/* The kernel pins pages for each block, which takes as long as copying a gap of this size. */
constexpr int64_t MAX_DENSE_STRIDE = 1024;
constexpr size_t SPAN_BYTES = 16 << 10;

/* A short count, as above 2 GiB or before an unmapped page, makes the next call start there. */
static int copy_blocks(pid_t pid, const struct pc_osc_run *run, void *packed, bool is_write)
{
    for (size_t offset = 0; offset < run->length * run->count;) {
        struct iovec local = {(char *)packed + offset, 0}, blocks[MAX_BLOCKS_PER_CALL];
        size_t first_block = offset / run->length, skipped = offset % run->length;
        size_t count = MIN(run->count - first_block, MAX_BLOCKS_PER_CALL);

        for (size_t i = 0; i < count; i++, skipped = 0) {
            uint64_t address = (uint64_t)run->offset + (first_block + i) * (uint64_t)run->stride;

            blocks[i] = (struct iovec){(void *)(address + skipped), run->length - skipped};
            local.iov_len += blocks[i].iov_len;
        }

        ssize_t length = is_write ? process_vm_writev(pid, &local, 1, blocks, count, 0)
                                  : process_vm_readv(pid, &local, 1, blocks, count, 0);

        if (length < 0)
            return pincache_fail(errno == EFAULT ? -ERANGE : -ECONNRESET,
                                 "cannot %s the window memory at %#zx of process %d: %m",
                                 is_write ? "write" : "read", (size_t)run->offset, pid);
        offset += (size_t)length;
    }
    return 0;
}

/* Reads the gaps too. Each is shorter than a page, so it shares its pages with the blocks. */
static int read_dense_blocks(pid_t pid, const struct pc_osc_run *run, char *packed)
{
    uint64_t stride = (uint64_t)run->stride;
    char span[SPAN_BYTES];

    for (uint64_t first = 0, count; first < run->count; first += count) {
        count = MIN(run->count - first, SPAN_BYTES / stride);

        struct pc_osc_run source = {run->offset + (int64_t)(first * stride),
                                    (count - 1) * stride + run->length, .count = 1};
        int ret = copy_blocks(pid, &source, span, false);

        if (ret < 0)
            return ret;
        pc_osc_gather_run(packed + first * run->length,
                          &(struct pc_osc_run){(int64_t)span, run->length, count, run->stride});
    }
    return 0;
}

int pc_osc_copy_process_memory(pid_t pid, const struct pc_osc_run *run, void *packed, bool is_write)
{
    if (!is_write && run->count > 1 && run->stride >= (int64_t)run->length &&
        run->stride <= MAX_DENSE_STRIDE)
        return read_dense_blocks(pid, run, packed);
    return copy_blocks(pid, run, packed, is_write);
}
