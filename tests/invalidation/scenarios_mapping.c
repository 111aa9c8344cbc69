/* Scenarios that change private anonymous memory with munmap, mmap and mremap. */
#include "tests/invalidation/scenario.h"

#include <errno.h>

static void unmap_whole_buffer(struct scenario_context *context)
{
    remap_and_verify(context, map_and_cache(context), BUFFER_SIZE);
}

static void unmap_page(struct scenario_context *context, size_t offset, size_t length)
{
    char *memory = map_and_cache(context);

    unmap_range(context, memory + offset, length);
    map_at_address(context, memory + offset, PAGE_BYTES);
    verify_range(context, memory, BUFFER_SIZE);
}

static void unmap_head(struct scenario_context *context)
{
    unmap_page(context, 0, PAGE_BYTES);
}

static void unmap_middle(struct scenario_context *context)
{
    unmap_page(context, BUFFER_SIZE / 2, PAGE_BYTES);
}

static void unmap_tail(struct scenario_context *context)
{
    unmap_page(context, BUFFER_SIZE - PAGE_BYTES, PAGE_BYTES);
}

/* munmap rounds its length of 1 up to a page, which includes the cached bytes. */
static void unmap_one_byte(struct scenario_context *context)
{
    char *bytes = map_at_address(context, context->arena, PAGE_BYTES) + PAGE_BYTES / 2;

    populate_cache(context, bytes, 64);
    unmap_range(context, context->arena, 1);
    map_at_address(context, context->arena, PAGE_BYTES);
    verify_range(context, bytes, 64);
}

static void unmap_across_holes(struct scenario_context *context)
{
    char *last = map_at_address(context, context->arena + 4 * BUFFER_SIZE, BUFFER_SIZE);

    map_at_address(context, context->arena, BUFFER_SIZE);
    populate_cache(context, last, BUFFER_SIZE);
    unmap_range(context, context->arena, 8 * BUFFER_SIZE);
    verify_range(context, map_at_address(context, last, BUFFER_SIZE), BUFFER_SIZE);
}

/* MADV_DONTDUMP splits the mapping in two, so that one region spans two VMAs. */
static void unmap_second_mapping(struct scenario_context *context)
{
    char *second = map_at_address(context, context->arena, 2 * BUFFER_SIZE) + BUFFER_SIZE;

    assert_step(context, madvise(second, BUFFER_SIZE, MADV_DONTDUMP) == 0, "madvise to succeed");
    populate_cache(context, context->arena, 2 * BUFFER_SIZE);
    unmap_range(context, second, BUFFER_SIZE);
    map_at_address(context, second, BUFFER_SIZE);
    verify_range(context, context->arena, 2 * BUFFER_SIZE);
}

/* The monitors must also cover each new mapping at the same address. */
static void unmap_repeatedly(struct scenario_context *context)
{
    map_and_cache(context);
    for (int i = 0; i < 3; i++) {
        remap_and_verify(context, context->arena, BUFFER_SIZE);
        device_expect_change();
    }
}

/* The hooks see the mmap, but with VIA_INLINE they do not see the munmap. */
static void unmap_libc_mapping(struct scenario_context *context)
{
    assert_step(context,
                call_mmap(VIA_LIBC, context->arena, BUFFER_SIZE, PRIVATE_ANONYMOUS, -1) ==
                    context->arena,
                "mmap to succeed");
    populate_cache(context, context->arena, BUFFER_SIZE);
    remap_and_verify(context, context->arena, BUFFER_SIZE);
    device_expect_change();
    remap_and_verify(context, context->arena, BUFFER_SIZE);
}

/* After a hooked munmap of the second half, the first half must still be monitored. */
static void unmap_remainder(struct scenario_context *context)
{
    map_at_address(context, context->arena, 2 * BUFFER_SIZE);
    populate_cache(context, context->arena, BUFFER_SIZE);
    assert_step(context, munmap(context->arena + BUFFER_SIZE, BUFFER_SIZE) == 0,
                "munmap to succeed");
    remap_and_verify(context, context->arena, BUFFER_SIZE);
}

/* After hooked calls that fail, the whole mapping must still be monitored. */
static void unmap_after_failure(struct scenario_context *context)
{
    char *memory = map_and_cache(context);

    assert_step(context, munmap(memory + 1, BUFFER_SIZE) < 0, "munmap to fail");
    assert_step(context, mremap(memory, BUFFER_SIZE, 0, 0) == MAP_FAILED, "mremap to fail");
    assert_step(context,
                call_mmap(VIA_LIBC, memory, BUFFER_SIZE, MAP_PRIVATE | MAP_FIXED, -1) == MAP_FAILED,
                "mmap to fail");
    verify_range(context, memory, BUFFER_SIZE);
    remap_and_verify(context, memory, BUFFER_SIZE);
}

static void unmap_while_referenced(struct scenario_context *context)
{
    const struct cache *cache = &context->caches[0];
    char *memory = map_and_cache(context);
    void *region = cache->ops->acquire(cache->instance, memory, BUFFER_SIZE);
    uint64_t pattern = oracle_write_pattern(memory, BUFFER_SIZE);

    assert_step(context, region, "acquire to succeed");
    remap_and_verify(context, memory, BUFFER_SIZE);
    assert_step(
        context,
        oracle_matches_pattern(cache->ops->get_handle(region), memory, BUFFER_SIZE, pattern),
        "a referenced region to keep its pages");
    cache->ops->release(cache->instance, region);
    verify_range(context, memory, BUFFER_SIZE);
}

static void map_fixed(const struct scenario_context *context, char *address, size_t length,
                      int flags, int file)
{
    assert_step(context,
                call_mmap(context->path, address, length, flags | MAP_FIXED, file) == address,
                "mmap to succeed");
}

static void map_over_whole_buffer(struct scenario_context *context)
{
    map_fixed(context, map_and_cache(context), BUFFER_SIZE, PRIVATE_ANONYMOUS, -1);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void map_over_part(struct scenario_context *context)
{
    map_fixed(context, map_and_cache(context) + PAGE_BYTES, PAGE_BYTES, PRIVATE_ANONYMOUS, -1);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void map_file_over(struct scenario_context *context)
{
    int file = create_memory_file(context, BUFFER_SIZE);

    map_fixed(context, map_and_cache(context), BUFFER_SIZE, MAP_SHARED, file);
    verify_range(context, context->arena, BUFFER_SIZE);
    close(file);
}

/* Allocators decommit memory by mapping PROT_NONE over it. */
static void map_over_inaccessible(struct scenario_context *context)
{
    map_fixed(context, map_and_cache(context), BUFFER_SIZE, PRIVATE_ANONYMOUS | INACCESSIBLE, -1);
    assert_step(context,
                call_mprotect(context->path, context->arena, BUFFER_SIZE, PROT_READ | PROT_WRITE) ==
                    0,
                "mprotect to succeed");
    verify_range(context, context->arena, BUFFER_SIZE);
}

static char *remap_range(const struct scenario_context *context, char *old_address, size_t length,
                         size_t new_length, int flags, char *new_address)
{
    char *moved = call_mremap(context->path, old_address, length, new_length, flags, new_address);

    assert_step(context, moved != MAP_FAILED, "mremap to succeed");
    return moved;
}

static constexpr int MOVE_FLAGS = MREMAP_MAYMOVE | MREMAP_FIXED;

static void remap_forced_to_move(struct scenario_context *context)
{
    char *memory = map_and_cache(context), *moved;

    map_fixed(context, memory + BUFFER_SIZE, PAGE_BYTES, PRIVATE_ANONYMOUS | INACCESSIBLE, -1);
    moved = remap_range(context, memory, BUFFER_SIZE, 2 * BUFFER_SIZE, MREMAP_MAYMOVE, nullptr);
    verify_range(context, map_at_address(context, memory, BUFFER_SIZE), BUFFER_SIZE);
    verify_range(context, moved, 2 * BUFFER_SIZE);
    unmap_range(context, moved, 2 * BUFFER_SIZE);
}

static void move_mapping(struct scenario_context *context)
{
    remap_range(context, map_and_cache(context), BUFFER_SIZE, BUFFER_SIZE, MOVE_FLAGS,
                context->arena + 4 * BUFFER_SIZE);
    verify_range(context, map_at_address(context, context->arena, BUFFER_SIZE), BUFFER_SIZE);
}

static void move_part_of_mapping(struct scenario_context *context)
{
    char *part = map_and_cache(context) + PAGE_BYTES;

    remap_range(context, part, PAGE_BYTES, PAGE_BYTES, MOVE_FLAGS,
                context->arena + 4 * BUFFER_SIZE);
    map_at_address(context, part, PAGE_BYTES);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void move_other_mapping_onto_buffer(struct scenario_context *context, size_t length,
                                           int flags)
{
    char *other = map_at_address(context, context->arena + 4 * BUFFER_SIZE, length);

    remap_range(context, other, length, BUFFER_SIZE, flags, map_and_cache(context));
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void move_onto_buffer(struct scenario_context *context)
{
    move_other_mapping_onto_buffer(context, BUFFER_SIZE, MOVE_FLAGS);
}

/* Only the part by which the moved mapping grows overlaps the cached page. */
static void grow_onto_buffer(struct scenario_context *context)
{
    char *page = map_at_address(context, context->arena + BUFFER_SIZE - PAGE_BYTES, PAGE_BYTES);

    populate_cache(context, page, PAGE_BYTES);
    remap_range(context, map_at_address(context, context->arena + 4 * BUFFER_SIZE, PAGE_BYTES),
                PAGE_BYTES, BUFFER_SIZE, MOVE_FLAGS, context->arena);
    verify_range(context, page, PAGE_BYTES);
}

static void remap_shrink_and_grow(struct scenario_context *context)
{
    remap_range(context, map_and_cache(context), BUFFER_SIZE, PAGE_BYTES, 0, nullptr);
    remap_range(context, context->arena, PAGE_BYTES, BUFFER_SIZE, 0, nullptr);
    verify_range(context, context->arena, BUFFER_SIZE);
}

/* The kernel rejects an unknown flag with EINVAL before it finds that the arena is unmapped. */
static void skip_without_dontunmap(struct scenario_context *context)
{
    call_mremap(VIA_INLINE, context->arena, PAGE_BYTES, PAGE_BYTES,
                MREMAP_MAYMOVE | MREMAP_DONTUNMAP, nullptr);
    skip_unless(context, errno != EINVAL, "MREMAP_DONTUNMAP (Linux 5.7)");
}

static void move_with_dontunmap(struct scenario_context *context)
{
    skip_without_dontunmap(context);
    remap_range(context, map_and_cache(context), BUFFER_SIZE, BUFFER_SIZE,
                MOVE_FLAGS | MREMAP_DONTUNMAP, context->arena + 4 * BUFFER_SIZE);
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void move_onto_buffer_with_dontunmap(struct scenario_context *context)
{
    skip_without_dontunmap(context);
    move_other_mapping_onto_buffer(context, BUFFER_SIZE, MOVE_FLAGS | MREMAP_DONTUNMAP);
}

/* mremap with an old length of 0 creates a second mapping of shared pages. */
static void duplicate_onto_buffer(struct scenario_context *context)
{
    char *shared = context->arena + 4 * BUFFER_SIZE;

    map_fixed(context, shared, BUFFER_SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);
    remap_range(context, shared, 0, BUFFER_SIZE, MOVE_FLAGS, map_and_cache(context));
    verify_range(context, context->arena, BUFFER_SIZE);
}

static void unmap_after_move(struct scenario_context *context)
{
    char *moved = remap_range(context, map_and_cache(context), BUFFER_SIZE, BUFFER_SIZE, MOVE_FLAGS,
                              context->arena + 4 * BUFFER_SIZE);

    populate_cache(context, moved, BUFFER_SIZE);
    remap_and_verify(context, moved, BUFFER_SIZE);
}

static void unmap_after_growth(struct scenario_context *context)
{
    char *added =
        remap_range(context, map_and_cache(context), BUFFER_SIZE, 2 * BUFFER_SIZE, 0, nullptr) +
        BUFFER_SIZE;

    populate_cache(context, added, BUFFER_SIZE);
    remap_and_verify(context, added, BUFFER_SIZE);
}

static void unmap_transparent_huge_page(struct scenario_context *context)
{
    char *memory = map_at_address(context, context->arena, 2 * MIB);

    skip_unless(context, madvise(memory, 2 * MIB, MADV_HUGEPAGE) == 0, "transparent huge pages");
    populate_cache(context, memory + MIB, BUFFER_SIZE);
    remap_and_verify(context, memory + MIB, BUFFER_SIZE);
}

static char *map_hugetlb(const struct scenario_context *context)
{
    skip_unless(context,
                call_mmap(context->path, context->arena, 2 * MIB, PRIVATE_ANONYMOUS | MAP_HUGETLB,
                          -1) == context->arena,
                "vm.nr_hugepages of 4 or more");
    return context->arena + MIB;
}

static void unmap_hugetlb(struct scenario_context *context)
{
    populate_cache(context, map_hugetlb(context), BUFFER_SIZE);
    unmap_range(context, context->arena, 2 * MIB);
    verify_range(context, map_hugetlb(context), BUFFER_SIZE);
}

/* The kernel rounds the length of one base page up to a whole huge page. */
static void map_hugetlb_over(struct scenario_context *context)
{
    char *memory = map_at_address(context, context->arena, 2 * MIB) + MIB;

    populate_cache(context, memory, BUFFER_SIZE);
    skip_unless(context,
                call_mmap(context->path, context->arena, PAGE_BYTES,
                          PRIVATE_ANONYMOUS | MAP_HUGETLB | MAP_FIXED, -1) == context->arena,
                "vm.nr_hugepages of 4 or more");
    verify_range(context, memory, BUFFER_SIZE);
}

const struct scenario mapping_scenarios[] = {
    {"munmap", unmap_whole_buffer, CACHED | QUICK},
    {"munmap-head", unmap_head, CACHED},
    {"munmap-middle", unmap_middle, CACHED},
    {"munmap-tail", unmap_tail, CACHED},
    {"munmap-one-byte", unmap_one_byte, CACHED},
    {"munmap-across-holes", unmap_across_holes, CACHED},
    {"munmap-second-mapping", unmap_second_mapping, CACHED},
    {"munmap-repeated", unmap_repeatedly, CACHED},
    {"munmap-libc-mapping", unmap_libc_mapping, CACHED},
    {"munmap-remainder", unmap_remainder, CACHED},
    {"munmap-after-failure", unmap_after_failure, CACHED},
    {"munmap-after-move", unmap_after_move, CACHED},
    {"munmap-after-growth", unmap_after_growth, CACHED},
    {"munmap-while-referenced", unmap_while_referenced, CACHED | NEEDS_REAL_KERNEL},
    {"munmap-transparent-huge", unmap_transparent_huge_page, CACHED},
    {"munmap-hugetlb", unmap_hugetlb, CACHED | EXCLUSIVE},
    {"mmap-over", map_over_whole_buffer, CACHED | QUICK},
    {"mmap-over-part", map_over_part, CACHED},
    {"mmap-file-over", map_file_over, CACHED_BEFORE},
    {"mmap-inaccessible-over", map_over_inaccessible, CACHED},
    {"mmap-hugetlb-over", map_hugetlb_over, CACHED | EXCLUSIVE},
    {"mremap-forced-to-move", remap_forced_to_move, CACHED},
    {"mremap-move", move_mapping, CACHED | QUICK},
    {"mremap-move-part", move_part_of_mapping, CACHED},
    {"mremap-onto", move_onto_buffer, CACHED},
    {"mremap-growing-onto", grow_onto_buffer, CACHED},
    {"mremap-shrink-and-grow", remap_shrink_and_grow, CACHED},
    {"mremap-dontunmap", move_with_dontunmap, CACHED | NEEDS_REAL_KERNEL},
    {"mremap-dontunmap-onto", move_onto_buffer_with_dontunmap, CACHED | NEEDS_REAL_KERNEL},
    {"mremap-duplicate-onto", duplicate_onto_buffer, CACHED_BEFORE | NEEDS_REAL_KERNEL},
    {},
};
