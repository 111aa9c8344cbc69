/* The exported copies of the inline calls, a region's accessors, and the layout of the inline ABI.
 */
#define PINCACHE_INLINE
#define PINCACHE_HIT_ANNOTATE_ACQUIRE pc_annotate_acquire
#define PINCACHE_HIT_ANNOTATE_RELEASE pc_annotate_release
#include "rcache/race_detector.h"
#include "rcache/slab.h"
#include "rcache/standalone_region.h"

/* Applications have these offsets compiled in. Changing one needs a new soname. */
#ifdef __LP64__
#define ASSERT_MEMBER(type, member, offset, size)                                                  \
    static_assert(offsetof(struct type, member) == (offset) &&                                     \
                  sizeof(((struct type *)nullptr)->member) == (size))

ASSERT_MEMBER(pincache_hit_counter, count, 0, 8);
ASSERT_MEMBER(pincache_hit_counter, last_use_time, 8, 8);
static_assert(sizeof(struct pincache_hit_counter) == 16);

ASSERT_MEMBER(pincache_region, state, 0, 8);
ASSERT_MEMBER(pincache_region, start, 8, 8);
ASSERT_MEMBER(pincache_region, length, 16, 8);
ASSERT_MEMBER(pincache_region, counter_offset, 24, 8);
static_assert(sizeof(struct pincache_region) == 32);

ASSERT_MEMBER(pincache_hit_head, slots, 0, 8);
ASSERT_MEMBER(pincache_hit_head, status_word, 8, 8);
ASSERT_MEMBER(pincache_hit_head, pending_word, 16, 8);
ASSERT_MEMBER(pincache_hit_head, hit_counter_offset, 24, 8);
ASSERT_MEMBER(pincache_hit_head, hash_multiplier, 32, 8);
ASSERT_MEMBER(pincache_hit_head, hash_shift, 40, 4);
ASSERT_MEMBER(pincache_hit_head, pending_mask, 44, 4);
static_assert(sizeof(struct pincache_hit_head) == 48);

ASSERT_MEMBER(pincache_hit_thread, table, 0, 8);
ASSERT_MEMBER(pincache_hit_thread, table_size, 8, 8);
ASSERT_MEMBER(pincache_hit_thread, acquire_mask, 16, 4);
ASSERT_MEMBER(pincache_hit_thread, release_mask, 20, 4);
ASSERT_MEMBER(pincache_hit_thread, granule_shift, 24, 8);
static_assert(sizeof(struct pincache_hit_thread) == 32);
#endif

void *pincache_region_base(const struct pincache_region *region)
{
    return (void *)region->start;
}

size_t pincache_region_length(const struct pincache_region *region)
{
    return region->length;
}

unsigned pincache_region_access(const struct pincache_region *region)
{
    return PC_LOAD_RELAXED(region->state) & PINCACHE_HIT_ACCESS_MASK;
}

const struct pincache_request *pincache_region_get_request(const struct pincache_region *region)
{
    if (region->counter_offset == PC_STANDALONE_COUNTER_OFFSET)
        return PC_CONTAINER_OF(region, struct pc_standalone_region, region)->request;

    const struct pc_entry *entry = pc_region_get_entry(region);

    return entry && entry->is_in_pin ? entry->request : nullptr;
}
