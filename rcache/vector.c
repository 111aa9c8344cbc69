/* Acquires several buffers at once, and splits those that are too long for one region. */
#include "rcache/request.h"
#include "util/process.h"

#include <pincache/mover.h>

#include <errno.h>
#include <sys/param.h>

/*
 * Returns the number of segments of `buffer`, and stores the first `capacity` of them. The splits
 * depend only on addresses, so that overlapping buffers hit the same regions.
 */
static size_t split_buffer(struct iovec buffer, size_t max_length,
                           struct pincache_segment *segments, size_t capacity)
{
    uintptr_t start = (uintptr_t)buffer.iov_base, end = start + buffer.iov_len;

    if (!buffer.iov_len)
        return 0;
    bool is_split = max_length && pc_align_page_up(end) - pc_align_page_down(start) > max_length;
    size_t count = is_split ? (end - 1) / max_length - start / max_length + 1 : 1;

    for (size_t i = 0; i < MIN(count, capacity); i++) {
        size_t length = i + 1 < count ? max_length - start % max_length : end - start;

        segments[i] = (struct pincache_segment){(void *)start, length, nullptr};
        start += length;
    }
    return count;
}

[[nodiscard]] static int acquire_segment(struct pincache *cache, const struct pc_request *options,
                                         struct pincache_segment *segment)
{
    struct pincache_request request = options->arguments;

    request.size = sizeof(request);
    request.dmabuf_offset += (uintptr_t)segment->address - (uintptr_t)request.address;
    request.address = segment->address;
    request.length = segment->length;
    if (options->attributes || request.mode != PINCACHE_MODE_ACQUIRE ||
        request.registrar_argument || request.memory_type || request.device)
        return pincache_acquire_request(cache, &request, &segment->region);
    return pincache_acquire(cache, request.address, request.length, request.access,
                            &segment->region);
}

/* Fills `segments` apart from their regions, and sets `*segment_count`. */
[[nodiscard]] static int split_buffers(const struct iovec *buffers, size_t buffer_count,
                                       size_t max_length, struct pincache_segment *segments,
                                       size_t *segment_count)
{
    size_t capacity = *segment_count, count = 0;

    for (size_t i = 0; i < buffer_count; i++) {
        if (!pc_make_range(buffers[i].iov_base, buffers[i].iov_len, pc_page_size,
                           &(struct pc_range){}))
            return pincache_fail(-EINVAL,
                                 "buffers[%zu] (%zu bytes at address %p) wraps around the address "
                                 "space: check its address and length",
                                 i, buffers[i].iov_len, buffers[i].iov_base);
        bool has_room = count < capacity;
        if (ckd_add(&count, count,
                    split_buffer(buffers[i], max_length, has_room ? segments + count : nullptr,
                                 has_room ? capacity - count : 0)))
            count = SIZE_MAX;
    }
    *segment_count = count;
    return count > capacity ? pincache_fail(-ENOBUFS,
                                            "the buffers need %zu segments, but *segment_count was "
                                            "%zu: pass a larger array",
                                            count, capacity)
                            : 0;
}

int pincache_acquire_vector(struct pincache *cache, const struct pincache_request *options,
                            const struct iovec *buffers, size_t buffer_count, size_t max_length,
                            struct pincache_segment *segments, size_t *segment_count)
{
    struct pc_request request = {};
    struct pc_attributes attributes;

    if (!segment_count || (!segments && *segment_count) || (!buffers && buffer_count))
        return pincache_fail(-EINVAL, "pincache_acquire_vector: %s is NULL",
                             !segment_count             ? "segment_count"
                             : !buffers && buffer_count ? "buffers"
                                                        : "segments");
    if (max_length && max_length < pc_page_size)
        return pincache_fail(
            -EINVAL, "max_length (%zu) is less than a page (%zu bytes): pass 0 for no limit",
            max_length, (size_t)pc_page_size);
    int ret = pc_import_request(options, &attributes, &request);
    if (ret < 0 || (ret = split_buffers(buffers, buffer_count, pc_align_page_down(max_length),
                                        segments, segment_count)) < 0)
        return ret;
    for (size_t i = 0; segments && i < *segment_count; i++) {
        ret = acquire_segment(cache, &request, &segments[i]);
        if (ret < 0) {
            pincache_release_vector(cache, segments, i);
            return ret;
        }
    }
    return 0;
}

void pincache_release_vector(struct pincache *cache, const struct pincache_segment *segments,
                             size_t segment_count)
{
    for (size_t i = 0; i < segment_count; i++)
        pincache_release(cache, segments[i].region);
}
