/* Scenarios in which madvise drops, or might drop, the pages of private anonymous memory. */
#include "tests/invalidation/scenario.h"

#include <errno.h>

static void apply_advice(const struct scenario_context *context, char *address, size_t length,
                         int advice)
{
    int ret = call_madvise(context->path, address, length, advice);

    skip_unless(context, ret == 0 || errno != EINVAL || advice == MADV_DONTNEED,
                "a kernel with this advice");
    assert_step(context, ret == 0, "madvise to succeed");
}

static void advise_whole_buffer(struct scenario_context *context, int advice)
{
    apply_advice(context, map_and_cache(context), BUFFER_SIZE, advice);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void drop_whole_buffer(struct scenario_context *context)
{
    advise_whole_buffer(context, MADV_DONTNEED);
}

static void drop_one_page(struct scenario_context *context)
{
    apply_advice(context, map_and_cache(context) + BUFFER_SIZE / 2, 1, MADV_DONTNEED);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void drop_pages_twice(struct scenario_context *context)
{
    drop_whole_buffer(context);
    device_expect_change();
    apply_advice(context, context->arena, BUFFER_SIZE, MADV_DONTNEED);
    verify_range(context, context->arena, BUFFER_SIZE);
}

/* madvise fails for the unmapped second half, but only after it has dropped the first half. */
static void drop_pages_before_hole(struct scenario_context *context)
{
    int ret = call_madvise(context->path, map_and_cache(context), 2 * BUFFER_SIZE, MADV_DONTNEED);

    assert_step(context, ret < 0 && errno == ENOMEM, "madvise to fail");
    verify_range(context, context->arena, BUFFER_SIZE);
}

/* A range that madvise made uncacheable must be cacheable again after it is remapped. */
static void drop_pages_then_unmap(struct scenario_context *context)
{
    apply_advice(context, map_and_cache(context), BUFFER_SIZE, MADV_DONTNEED);
    remap_and_verify(context, context->arena, BUFFER_SIZE);
}

static void drop_locked_pages(struct scenario_context *context)
{
    skip_unless(context,
                mlock(map_at_address(context, context->arena, BUFFER_SIZE), BUFFER_SIZE) == 0,
                "mlock");
    populate_cache(context, context->arena, BUFFER_SIZE);
    apply_advice(context, context->arena, BUFFER_SIZE, MADV_DONTNEED_LOCKED);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void call_posix_madvise(struct scenario_context *context)
{
    assert_step(context,
                posix_madvise(map_and_cache(context), BUFFER_SIZE, POSIX_MADV_DONTNEED) == 0,
                "posix_madvise to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void free_pages_lazily(struct scenario_context *context)
{
    apply_advice(context, map_and_cache(context), BUFFER_SIZE, MADV_FREE);
    apply_advice(context, context->arena, BUFFER_SIZE, MADV_PAGEOUT);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void page_out_buffer(struct scenario_context *context)
{
    advise_whole_buffer(context, MADV_PAGEOUT);
}

static void collapse_to_huge_page(struct scenario_context *context)
{
    /* Map in two steps, so that the cached pages are base pages. */
    map_and_cache(context);
    map_at_address(context, context->arena + BUFFER_SIZE, 2 * MIB - BUFFER_SIZE);
    /* The result is ignored: the kernel refuses to collapse a range with a pinned page. */
    call_madvise(context->path, context->arena, 2 * MIB, MADV_COLLAPSE);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void toggle_protection(struct scenario_context *context)
{
    assert_step(
        context,
        call_mprotect(context->path, map_and_cache(context), BUFFER_SIZE, PROT_NONE) == 0 &&
            call_mprotect(context->path, context->arena, BUFFER_SIZE, PROT_READ | PROT_WRITE) == 0,
        "mprotect to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void install_guard_region(struct scenario_context *context)
{
    apply_advice(context, map_and_cache(context), BUFFER_SIZE, MADV_GUARD_INSTALL);
    apply_advice(context, context->arena, BUFFER_SIZE, MADV_GUARD_REMOVE);
    verify_range(context, context->arena, BUFFER_SIZE);
}

/* Only the second of the call's two ranges is cached. */
static void advise_own_process(struct scenario_context *context, int advice)
{
    populate_cache(context, map_at_address(context, context->arena, 2 * BUFFER_SIZE) + BUFFER_SIZE,
                   BUFFER_SIZE);
    skip_unless(context,
                call_process_madvise(context->path, context->arena, 2 * BUFFER_SIZE, advice) ==
                    (ssize_t)(2 * BUFFER_SIZE),
                "a process_madvise that takes this advice");
}

static void drop_pages_by_process_madvise(struct scenario_context *context)
{
    advise_own_process(context, MADV_DONTNEED);
    verify_range(context, context->arena + BUFFER_SIZE, BUFFER_SIZE);
}

static void install_guard_by_process_madvise(struct scenario_context *context)
{
    advise_own_process(context, MADV_GUARD_INSTALL);
    apply_advice(context, context->arena, 2 * BUFFER_SIZE, MADV_GUARD_REMOVE);
    verify_range(context, context->arena + BUFFER_SIZE, BUFFER_SIZE);
}

static void drop_pages_by_io_uring(struct scenario_context *context)
{
    assert_step(context, device_drop_pages(map_and_cache(context), BUFFER_SIZE) == 0,
                "IORING_OP_MADVISE to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
}

const struct scenario advice_scenarios[] = {
    {"dontneed", drop_whole_buffer, CACHED | DROPS_PAGES | QUICK},
    {"dontneed-part", drop_one_page, CACHED | DROPS_PAGES},
    {"dontneed-repeated", drop_pages_twice, CACHED | DROPS_PAGES},
    {"dontneed-failing", drop_pages_before_hole, CACHED | DROPS_PAGES | NEEDS_REAL_KERNEL},
    {"dontneed-then-munmap", drop_pages_then_unmap, CACHED},
    {"dontneed-locked", drop_locked_pages, CACHED | DROPS_PAGES},
    {"dontneed-process-madvise", drop_pages_by_process_madvise, CACHED | DROPS_PAGES},
    {"dontneed-io-uring", drop_pages_by_io_uring,
     CACHED | DROPS_PAGES | SINGLE_PATH | BYPASSES_LIBC | NEEDS_REAL_KERNEL},
    {"guard-install", install_guard_region, CACHED | DROPS_PAGES | NO_USERFAULTFD_EVENT},
    {"guard-process-madvise", install_guard_by_process_madvise,
     CACHED | DROPS_PAGES | NO_USERFAULTFD_EVENT},
    {"posix-madvise", call_posix_madvise, CACHED | DROPS_PAGES | KEEPS_PINNED_PAGES | SINGLE_PATH},
    {"madv-free", free_pages_lazily, CACHED | DROPS_PAGES | KEEPS_PINNED_PAGES},
    {"pageout", page_out_buffer, CACHED | KEEPS_PINNED_PAGES},
    {"collapse", collapse_to_huge_page, CACHED | KEEPS_PINNED_PAGES},
    {"mprotect", toggle_protection, CACHED | KEEPS_PINNED_PAGES},
    {},
};
