#include "tests/invalidation/scenario_context.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The kernel places new mappings at one end of a gap, so the middle of a large gap stays free. */
char *get_arena(size_t index)
{
    static uintptr_t middle;
    /* qemu-user spends time on each page of the gap, and does not run the soak test. */
    const size_t gap_size = (device_is_real ? 16384 : 512) * MIB;

    if (!middle) {
        char *start = mmap(nullptr, gap_size, PROT_NONE, PRIVATE_ANONYMOUS | MAP_NORESERVE, -1, 0);

        if (start == MAP_FAILED)
            abort();
        munmap(start, gap_size);
        middle = ((uintptr_t)start + gap_size / 2) & -ARENA_SIZE;
    }
    return (char *)middle + 2 * ARENA_SIZE * index;
}

void assert_step(const struct scenario_context *context, bool condition, const char *description)
{
    if (condition)
        return;
    snprintf(context->result->failure_reason, sizeof(context->result->failure_reason),
             "expected %s (errno: %s)", description, strerror(errno));
    _exit(EXIT_FAILURE);
}

void skip_unless(const struct scenario_context *context, bool condition, const char *description)
{
    if (condition)
        return;
    snprintf(context->result->failure_reason, sizeof(context->result->failure_reason), "needs %s",
             description);
    context->result->status = SCENARIO_SKIPPED;
    _exit(EXIT_SUCCESS);
}

/* Counts a failed acquire against the cache if the device can pin the range directly. */
static void record_failed_acquire(const struct scenario_context *context, size_t index,
                                  char *address, size_t length)
{
    struct oracle_handle handle = {.base = address, .length = length};

    if (device_pin(&handle) == 0) {
        device_unpin(&handle);
        context->result->caches[index].failed_acquires++;
    }
    /*
     * If the device never could pin this range, skip the scenario. If only the new pages cannot be
     * pinned, the failure is correct, and a hit would have been stale.
     */
    skip_unless(context,
                context->result->caches[index].reads ||
                    context->result->caches[index].failed_acquires,
                "io_uring to pin this kind of memory");
}

/* Checks one acquire against the oracle. Returns the registration's serial, or 0 on failure. */
static uint64_t read_through_cache(struct scenario_context *context, size_t index, char *address,
                                   size_t length, bool write_before_acquire)
{
    const struct cache *cache = &context->caches[index];
    uint64_t pattern = write_before_acquire ? oracle_write_pattern(address, length) : 0, serial;
    void *region = cache->ops->acquire(cache->instance, address, length);

    if (!region) {
        record_failed_acquire(context, index, address, length);
        return 0;
    }
    if (!write_before_acquire)
        pattern = oracle_write_pattern(address, length);
    const struct oracle_handle *handle = cache->ops->get_handle(region);
    serial = handle->serial;
    context->result->caches[index].reads++;
    if (!oracle_matches_pattern(handle, address, length, pattern))
        context->result->caches[index].stale_reads++;
    cache->ops->release(cache->instance, region);
    return serial;
}

/* Returns whether two consecutive acquires, out of at most three, return the same registration. */
static bool read_until_hit(struct scenario_context *context, size_t index, char *address,
                           size_t length)
{
    uint64_t serial = read_through_cache(context, index, address, length, true);

    for (int attempt = 0; attempt < 2; attempt++) {
        uint64_t previous_serial = serial;

        serial = read_through_cache(context, index, address, length, true);
        if (serial == previous_serial)
            return true;
    }
    return false;
}

void populate_cache(struct scenario_context *context, char *address, size_t length)
{
    void (*after_first_acquire)(struct scenario_context *, char *, size_t) =
        context->after_first_acquire;

    for (size_t i = 0; i < MAX_CACHES; i++)
        if (context->caches[i].instance && !read_until_hit(context, i, address, length))
            context->result->caches[i].missed_before++;
    context->after_first_acquire = nullptr;
    if (after_first_acquire)
        after_first_acquire(context, address, length);
    device_expect_change();
}

void verify_range(struct scenario_context *context, char *address, size_t length)
{
    for (size_t i = 0; i < MAX_CACHES; i++)
        if (context->caches[i].instance && !read_until_hit(context, i, address, length))
            context->result->caches[i].missed_after++;
}

void acquire_then_verify(struct scenario_context *context, char *address, size_t length)
{
    for (size_t i = 0; i < MAX_CACHES; i++)
        if (context->caches[i].instance)
            read_through_cache(context, i, address, length, false);
}

char *map_at_address(const struct scenario_context *context, char *address, size_t length)
{
    /* `address` is only a hint: MAP_FIXED would be a second change for a monitor to detect. */
    assert_step(context,
                call_mmap(context->path, address, length, PRIVATE_ANONYMOUS, -1) == address,
                "mmap at a free address");
    return address;
}

char *map_and_cache(struct scenario_context *context)
{
    populate_cache(context, map_at_address(context, context->arena, BUFFER_SIZE), BUFFER_SIZE);
    return context->arena;
}

void unmap_range(const struct scenario_context *context, char *address, size_t length)
{
    assert_step(context, call_munmap(context->path, address, length) == 0, "munmap to succeed");
}

void remap_and_verify(struct scenario_context *context, char *address, size_t length)
{
    unmap_range(context, address, length);
    verify_range(context, map_at_address(context, address, length), length);
}

int create_memory_file(const struct scenario_context *context, size_t length)
{
    int file = memfd_create("scenario", MFD_CLOEXEC);

    assert_step(context, file >= 0 && ftruncate(file, (off_t)length) == 0,
                "memfd_create and ftruncate to succeed");
    return file;
}
