#include "rcache/slab.h"

#include "rcache/lock.h"
#include "rcache/thread_counters.h"
#include "util/page_alloc.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

constexpr size_t CACHE_LINE_SIZE = 64;

/* A slab has all its entries first and then all its regions, so that hits touch few pages. */
constexpr size_t ENTRY_ARRAY_SIZE =
    roundup(PC_SLAB_ENTRY_COUNT * sizeof(struct pc_entry), CACHE_LINE_SIZE);

struct pc_slab pc_slabs[PC_MAX_SLABS];
static size_t slab_count PC_GUARDED_BY(PC_PROCESS_LOCK);

void pc_slabs_init(struct pc_slab_set *set, size_t handle_size)
{
    /* The rounding keeps each struct pincache_region within one cache line. */
    *set = (struct pc_slab_set){.region_size = roundup(sizeof(struct pincache_region) + handle_size,
                                                       sizeof(struct pincache_region))};
}

static void assign_slab(struct pc_slab_set *set, size_t number, struct pc_entry_list *free_list)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_slab *slab = &pc_slabs[number];

    slab->owner = set;
    set->end_number = number + 1;
    set->entry_count += PC_SLAB_ENTRY_COUNT;
    for (size_t i = 0; i < PC_SLAB_ENTRY_COUNT; i++) {
        struct pincache_region *region =
            (void *)((char *)slab->entries + ENTRY_ARRAY_SIZE + i * set->region_size);

        slab->entries[i] = (struct pc_entry){.region = region};
        PC_STORE_RELAXED(region->state, 0);
        PC_STORE_RELAXED(region->counter_offset,
                         (number * PC_SLAB_COUNTER_COUNT + PC_SLAB_RESERVED_COUNTERS + i) *
                             sizeof(struct pincache_hit_counter));
        TAILQ_INSERT_TAIL(free_list, &slab->entries[i], link);
    }
}

/*
 * A set takes slabs in ascending order. The inline code relies on that: it checks only that a
 * region's counter is inside the thread's table, and then also uses the cache's hit counter.
 */
static bool assign_unused_slab(struct pc_slab_set *set, size_t slab_size,
                               struct pc_entry_list *free_list) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (size_t number = set->end_number; number < slab_count; number++) {
        const struct pc_slab *slab = &pc_slabs[number];

        if (!slab->owner && !slab->is_reserved && slab->size == slab_size) {
            assign_slab(set, number, free_list);
            return true;
        }
    }
    return false;
}

int pc_slabs_grow(struct pc_slab_set *set, struct pc_entry_list *free_list)
{
    size_t slab_size =
        roundup(ENTRY_ARRAY_SIZE + PC_SLAB_ENTRY_COUNT * set->region_size, CACHE_LINE_SIZE);

    pc_lock_caches();
    bool is_assigned = assign_unused_slab(set, slab_size, free_list);
    /* Whole huge pages are allocated once they add at most an eighth to the set's memory. */
    bool use_huge_pages =
        set->entry_count / PC_SLAB_ENTRY_COUNT * slab_size >= 8 * PC_HUGE_PAGE_SIZE;
    pc_unlock_caches();
    if (is_assigned)
        return 0;

    size_t block_size = use_huge_pages ? roundup(slab_size, PC_HUGE_PAGE_SIZE) : slab_size;
    char *block = use_huge_pages ? pc_alloc_dense_pages(block_size)
                                 : aligned_alloc(CACHE_LINE_SIZE, block_size);
    if (!block)
        return -ENOMEM;

    pc_lock_caches();
    for (size_t i = 0; i < block_size / slab_size && slab_count < PC_MAX_SLABS; i++) {
        pc_slabs[slab_count] = (struct pc_slab){.entries = (void *)(block + i * slab_size),
                                                .size = (uint32_t)slab_size};
        slab_count++;
        is_assigned = is_assigned || assign_unused_slab(set, slab_size, free_list);
    }
    pc_unlock_caches();
    if (is_assigned)
        return 0;
    if (use_huge_pages)
        pc_free_pages(block, block_size);
    else
        free(block);
    return -ENOMEM;
}

int pc_slab_allocate_attributes(struct pc_slab *slab)
{
    struct pc_attributes *attributes = calloc(PC_SLAB_ENTRY_COUNT, sizeof(*attributes));
    struct pc_entry_extension *extensions = calloc(PC_SLAB_ENTRY_COUNT, sizeof(*extensions));
    int ret = attributes && extensions ? 0 : -ENOMEM;

    pc_lock_caches();
    if (ret == 0 && !slab->attributes) {
        slab->attributes = attributes;
        slab->extensions = extensions;
        attributes = nullptr;
        extensions = nullptr;
    }
    pc_unlock_caches();
    free(attributes);
    free(extensions);
    return ret;
}

void pc_slabs_release(struct pc_slab_set *set)
{
    pc_lock_caches();
    for (size_t number = 0; number < set->end_number; number++) {
        struct pc_slab *slab = &pc_slabs[number];
        uintptr_t start = pc_align_page_up((uintptr_t)slab->entries);
        uintptr_t end = pc_align_page_down((uintptr_t)slab->entries + slab->size);

        if (slab->owner != set)
            continue;
        pc_counters_clear(number * PC_SLAB_COUNTER_BYTES, PC_SLAB_COUNTER_COUNT);
        /* madvise() runs a memory hook, which takes the lock. */
        slab->owner = nullptr;
        slab->is_reserved = true;
        pc_unlock_caches();
        if (start < end)
            madvise((void *)start, end - start, MADV_DONTNEED);
        pc_lock_caches();
        slab->is_reserved = false;
    }
    pc_unlock_caches();
}

void pc_slabs_reset_after_fork(void)
{
    for (size_t number = 0; number < slab_count; number++) {
        pc_slabs[number].owner = nullptr;
        pc_slabs[number].is_reserved = true;
    }
}
