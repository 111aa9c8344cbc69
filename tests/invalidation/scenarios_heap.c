/* Scenarios that move the program break, or that free memory through the process's allocator. */
#include "tests/invalidation/scenario.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

static char *resize_block(const struct scenario_context *context, char *old_block, size_t length)
{
    char *block = realloc(old_block, length);

    assert_step(context, block, "realloc to succeed");
    return block;
}

/*
 * Extends the program break by BUFFER_SIZE, caches the new memory and returns it. It first leaves
 * malloc 32 MiB of free heap, so that malloc does not move the break during the scenario.
 */
static char *extend_break(struct scenario_context *context)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    char *start = resize_block(context, nullptr, 32 * MIB);
    oracle_write_pattern(start, PAGE_BYTES);
    free(start);

    start = (char *)(((uintptr_t)sbrk(0) + PAGE_BYTES - 1) & -PAGE_BYTES);
    skip_unless(context, brk(start + BUFFER_SIZE) == 0, "a program break that can grow");
    populate_cache(context, start, BUFFER_SIZE);
    assert_step(context, sbrk(0) == start + BUFFER_SIZE, "the program break not to move");
    return start;
}

static void shrink_and_grow_with_brk(struct scenario_context *context)
{
    char *start = extend_break(context);

    assert_step(context,
                call_brk(context->path, start + PAGE_BYTES) == 0 &&
                    call_brk(context->path, start + BUFFER_SIZE) == 0,
                "brk to succeed");
    verify_range(context, start, BUFFER_SIZE);
}

static void shrink_and_grow_with_sbrk(struct scenario_context *context)
{
    char *start = extend_break(context);

    assert_step(context,
                sbrk(-(intptr_t)BUFFER_SIZE) == start + BUFFER_SIZE &&
                    sbrk((intptr_t)BUFFER_SIZE) == start,
                "sbrk to succeed");
    verify_range(context, start, BUFFER_SIZE);
}

/* glibc's mmap threshold is at most 32 MiB, so a block of this size always has its own mapping. */
static constexpr size_t LARGE_BLOCK_SIZE = 33 * MIB;

static void free_large_blocks(struct scenario_context *context)
{
    for (int i = 0; i < 8; i++) {
        size_t length = i < 4 ? LARGE_BLOCK_SIZE : 2 * MIB;
        char *block = resize_block(context, nullptr, length);

        (i ? verify_range : populate_cache)(context, block + length / 2, BUFFER_SIZE);
        free(block);
    }
}

/* Two blocks are resized and moved repeatedly, so that one reuses an address that was cached. */
static void reallocate_blocks(struct scenario_context *context)
{
    char *blocks[2] = {nullptr, nullptr};

    for (size_t i = 0; i < 12; i++) {
        size_t length = i % 4 < 2 ? 2 * MIB : MIB / 4;
        char *block = blocks[i % 2] = resize_block(context, blocks[i % 2], length);

        (i ? verify_range : populate_cache)(context, block, BUFFER_SIZE);
        verify_range(context, block + length - BUFFER_SIZE, BUFFER_SIZE);
    }
    free(blocks[0]);
    free(blocks[1]);
}

/* Allocates blocks below the mmap threshold, verifies them and frees them, three times. */
static void allocate_and_free_blocks(struct scenario_context *context, bool calls_malloc_trim)
{
    constexpr int BLOCK_COUNT = 24;
    constexpr int BLOCK_SIZE = 100000;
    char *blocks[BLOCK_COUNT], *top_block = nullptr;

    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < BLOCK_COUNT; i++) {
            blocks[i] = resize_block(context, nullptr, BLOCK_SIZE);
            (round || i ? verify_range : populate_cache)(context, blocks[i] + BLOCK_SIZE / 2,
                                                         PAGE_BYTES);
        }
        /* top_block keeps the heap from shrinking, so malloc_trim() has to use madvise. */
        if (calls_malloc_trim && !top_block)
            top_block = resize_block(context, nullptr, BLOCK_SIZE);
        for (int i = BLOCK_COUNT; i--;)
            free(blocks[i]);
        if (calls_malloc_trim)
            malloc_trim(0);
    }
    free(top_block);
}

static void trim_at_free(struct scenario_context *context)
{
    allocate_and_free_blocks(context, false);
}

static void trim_on_request(struct scenario_context *context)
{
    allocate_and_free_blocks(context, true);
}

static void *trim_in_thread(void *context)
{
    trim_at_free(context);
    return nullptr;
}

static void trim_thread_arena(struct scenario_context *context)
{
    pthread_t thread;

    assert_step(context, pthread_create(&thread, nullptr, trim_in_thread, context) == 0,
                "pthread_create to succeed");
    pthread_join(thread, nullptr);
}

static constexpr unsigned ALLOCATOR_FLAGS = CACHED | DROPS_PAGES | SINGLE_PATH | NEEDS_REAL_KERNEL;

const struct scenario heap_scenarios[] = {
    {"brk", shrink_and_grow_with_brk, CACHED | NO_SOAK | QUICK},
    {"sbrk", shrink_and_grow_with_sbrk, CACHED | NO_SOAK | SINGLE_PATH | QUICK},
    {"malloc-free", free_large_blocks, ALLOCATOR_FLAGS | QUICK},
    {"malloc-realloc", reallocate_blocks, ALLOCATOR_FLAGS},
    {"malloc-trim-at-free", trim_at_free, ALLOCATOR_FLAGS},
    {"malloc-trim-on-request", trim_on_request, ALLOCATOR_FLAGS},
    {"malloc-trim-thread-arena", trim_thread_arena, ALLOCATOR_FLAGS},
    {},
};
