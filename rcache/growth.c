#include "rcache/growth.h"

#include "util/page_alloc.h"

#include <errno.h>
#include <sys/param.h>

constexpr unsigned MIN_BUCKET_BITS = 12;

int pc_grow_entries(struct pincache *cache)
{
    pc_cache_lock(cache);
    unsigned old_bits = cache->index.bucket_bits, bits = MAX(old_bits, MIN_BUCKET_BITS);
    while ((size_t)1 << bits < cache->slabs.entry_count + PC_SLAB_ENTRY_COUNT)
        bits++;
    pc_cache_unlock(cache);

    struct pc_index_bucket *buckets =
        bits > old_bits ? pc_alloc_dense_pages(sizeof(*buckets) << bits) : nullptr;
    if (buckets) {
        pc_cache_lock(cache);
        if (cache->index.bucket_bits == old_bits) {
            buckets = pc_index_replace_buckets(&cache->index, buckets, bits);
            bits = old_bits;
        }
        pc_cache_unlock(cache);
        /* Frees the old array, or the new one if another thread has replaced the old one first. */
        pc_free_pages(buckets, sizeof(*buckets) << bits);
    } else if (!old_bits) {
        /* The index works with fewer buckets than entries, but not with none. */
        return -ENOMEM;
    }
    return pc_slabs_grow(&cache->slabs, &cache->lists[PC_ENTRY_FREE]);
}

void pc_grow_lookup_table(struct pincache *cache, unsigned bits)
{
    struct pincache_region **slots = pc_alloc_dense_pages(sizeof(*slots) << bits);

    if (!slots)
        return;
    pc_cache_lock(cache);
    /* Pairs with a hit's load of `slots`. */
    pc_annotate_release((void *)&cache->head.slots);
    struct pincache_region **old_slots = cache->head.slots;
    unsigned old_bits = pc_lookup_replace_slots(&cache->lookup_table, slots, bits);
    pc_cache_unlock(cache);
    /* A hit may still be reading the old array, so it stays mapped until the cache is closed. */
    if (old_bits)
        pc_discard_pages((void *)old_slots, sizeof(*slots) << old_bits);
    else
        pc_free_pages((void *)slots, sizeof(*slots) << bits);
}
