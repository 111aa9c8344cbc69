/*
 * The hash table that leads a hit from an address to its region. It uses open addressing, is filled
 * lazily under the process lock, and is read without a lock. Slots are never removed one by one,
 * because a reader checks the region that a slot points to.
 *
 * The hash key is a granule: the address shifted right. A small region gets a slot for each page in
 * which a request starts. A large one uses granules of at least 1/1024 of its length.
 */
#ifndef RCACHE_LOOKUP_TABLE_H
#define RCACHE_LOOKUP_TABLE_H

#include "rcache/entry.h"
#include "rcache/request.h"
#include "util/process.h"

constexpr unsigned PC_LOOKUP_MAX_BITS = 28;

struct pc_lookup_table {
    struct pincache_hit_head *head; /* has the slots and the hash parameters */
    uint64_t granule_mask;          /* bit N is set if a slot uses granules of 2^N bytes */

    /* Since the table was last emptied: */
    size_t used_count;  /* slots that are not nullptr */
    size_t valid_count; /* slots whose regions are still in the index */
    size_t insert_count, collision_count;

    uint8_t rehash_count; /* consecutive changes of the hash multiplier */
    uint8_t epoch;        /* incremented whenever the table is emptied */

    /* Earlier slot arrays, by log2 of their length. A hit may still be reading one. */
    struct pincache_region **retired_slots[PC_LOOKUP_MAX_BITS];
};

/* Returns 0 or -ENOMEM. pc_lookup_destroy_table() may be called in either case. */
[[nodiscard]] int pc_lookup_init_table(struct pc_lookup_table *table,
                                       struct pincache_hit_head *head);
void pc_lookup_destroy_table(struct pc_lookup_table *table);
void pc_lookup_clear_table(struct pc_lookup_table *table) PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Returns a region that covers the request's bytes, has its attributes, and has `required_bits` in
 * its state word, or nullptr. Stores that word in `state`. It needs no lock, so the result is valid
 * only if the state word is still the same after the caller has added a reference.
 */
struct pincache_region *pc_lookup_find_region(const struct pc_lookup_table *table,
                                              const struct pc_request *request,
                                              uint32_t required_bits, uint64_t *state);

/*
 * Makes `request` lead to `entry`, and returns 0. If the table is too full for that, it returns the
 * `bits` for pc_lookup_replace_slots() that suit a cache of `region_count` regions.
 */
unsigned pc_lookup_insert_entry(struct pc_lookup_table *table, const struct pc_request *request,
                                struct pc_entry *entry, size_t region_count)
    PC_REQUIRES(PC_PROCESS_LOCK);

/*
 * Switches to a zeroed array of 2^bits slots. Returns log2 of the previous array's length, or 0 if
 * that array is not smaller and has been kept.
 */
unsigned pc_lookup_replace_slots(struct pc_lookup_table *table, struct pincache_region **slots,
                                 unsigned bits) PC_REQUIRES(PC_PROCESS_LOCK);

/* Updates `valid_count` for an entry that leaves the index. */
static inline void pc_lookup_discount_entry(struct pc_lookup_table *table,
                                            const struct pc_entry *entry)
{
    if (entry->lookup_epoch == table->epoch && table->valid_count >= entry->slot_count)
        table->valid_count -= entry->slot_count;
}

#endif
