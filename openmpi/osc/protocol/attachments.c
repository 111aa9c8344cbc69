#include "openmpi/osc/protocol/attachments.h"

#include <pincache/error.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Returns how many attachments start at or before `address`. */
static size_t count_preceding(const struct pc_osc_attachments *attachments, uint64_t address)
{
    size_t low = 0;

    for (size_t high = attachments->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (attachments->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void record_change(struct pc_osc_attachments *attachments, size_t first_index)
{
    struct pc_osc_attachment *items = attachments->items;

    for (size_t i = first_index; i < attachments->count; i++)
        items[i].max_end = MAX(items[i].end, i ? items[i - 1].max_end : 0);
    attachments->version++;
}

int pc_osc_add_attachment(struct pc_osc_attachments *attachments, const void *base, size_t size)
{
    struct pc_osc_attachment *items = attachments->items;
    size_t count = attachments->count;
    struct pc_range range;

    if (!pc_make_range(base, size, 1, &range))
        return pincache_fail(-EINVAL, "base (%p) plus size (%zu) exceeds the address space", base,
                             size);
    /* The array is full only if its count is 0 or a power of two. */
    if (!(count & (count - 1)) && !(items = reallocarray(items, MAX(2 * count, 1), sizeof(*items))))
        return pincache_fail(-ENOMEM, "out of memory for %zu attachments", count + 1);
    attachments->items = items;

    size_t index = count_preceding(attachments, range.start);

    memmove(&items[index + 1], &items[index], (count - index) * sizeof(*items));
    items[index] = (struct pc_osc_attachment){.start = range.start, .end = range.end};
    attachments->count++;
    record_change(attachments, index);
    return 0;
}

int pc_osc_remove_attachment(struct pc_osc_attachments *attachments, const void *base)
{
    struct pc_osc_attachment *items = attachments->items;
    size_t next = count_preceding(attachments, (uintptr_t)base);

    if (next == 0 || items[next - 1].start != (uintptr_t)base)
        return pincache_fail(-ENOENT, "no attachment of the window starts at base (%p)", base);
    memmove(&items[next - 1], &items[next], (attachments->count - next) * sizeof(*items));
    attachments->count--;
    record_change(attachments, next - 1);
    return 0;
}

/* A range may continue from one attachment into an adjacent one. */
static bool covers_range(const struct pc_osc_attachments *attachments, uint64_t start,
                         uint64_t length)
{
    uint64_t end;

    if (ckd_add(&end, start, length))
        return false;
    while (start < end) {
        size_t next = count_preceding(attachments, start);

        if (next == 0 || attachments->items[next - 1].max_end <= start)
            return false;
        start = attachments->items[next - 1].max_end;
    }
    return true;
}

bool pc_osc_is_attached(const struct pc_osc_attachments *attachments, struct pc_osc_run run)
{
    uint64_t first = (uint64_t)run.offset, last, span;
    int64_t distance;

    if (run.count == 1)
        return covers_range(attachments, first, run.length);
    if (ckd_mul(&distance, run.count - 1, run.stride) || ckd_add(&last, first, distance) ||
        ckd_add(&span, MAX(first, last) - MIN(first, last), run.length))
        return false;
    if (covers_range(attachments, MIN(first, last), span))
        return true;
    for (uint64_t i = 0; i < run.count; i++)
        if (!covers_range(attachments, first + i * (uint64_t)run.stride, run.length))
            return false;
    return true;
}

struct pc_range pc_osc_find_attached_range(const struct pc_osc_attachments *attachments,
                                           uint64_t address)
{
    const struct pc_osc_attachment *item =
        &attachments->items[count_preceding(attachments, address) - 1];

    return (struct pc_range){item->start, item->max_end};
}

bool pc_osc_overlaps_attachment(const struct pc_osc_attachments *attachments, uint64_t start,
                                uint64_t end)
{
    size_t count = start < end ? count_preceding(attachments, end - 1) : 0;

    return count && attachments->items[count - 1].max_end > start;
}
