#include "rcache/lookup_table.h"

#include "rcache/slab.h"
#include "util/page_alloc.h"

#include <errno.h>
#include <sys/param.h>

/* The second size is sparse for a few thousand regions, so nearly all are in their home slots. */
constexpr unsigned INITIAL_BITS = 10;
constexpr unsigned MIN_GROWN_BITS = 14;
constexpr size_t MAX_PROBES = 32;
constexpr uint8_t MAX_REHASHES = 4;

/* Granule sizes are far apart, because a thread's inline code tries only one size. */
constexpr unsigned PAGE_GRANULE_SHIFT = 12;
constexpr unsigned COARSE_GRANULE_SHIFT = 16;
constexpr unsigned GRANULE_SHIFT_STEP = 6;
constexpr size_t MIN_COARSE_GRANULES = 4;
constexpr size_t MAX_COARSE_GRANULES = 1024;

/* Most buffers are requested at one or two addresses, so a region's first slots are for pages. */
constexpr uint16_t PAGE_SLOTS_PER_REGION = 2;
constexpr uint16_t MAX_COUNTED_SLOTS = 2 * MAX_COARSE_GRANULES;

static unsigned get_table_bits(const struct pc_lookup_table *table)
{
    return 64 - table->head->hash_shift;
}

static size_t get_slot_count(const struct pc_lookup_table *table)
{
    return (size_t)1 << get_table_bits(table);
}

int pc_lookup_init_table(struct pc_lookup_table *table, struct pincache_hit_head *head)
{
    *table = (struct pc_lookup_table){.head = head};
    head->slots = pc_alloc_pages(sizeof(*head->slots) << INITIAL_BITS);
    head->hash_multiplier = PC_HASH_MULTIPLIER;
    head->hash_shift = 64 - INITIAL_BITS;
    return head->slots ? 0 : -ENOMEM;
}

void pc_lookup_destroy_table(struct pc_lookup_table *table)
{
    for (unsigned bits = INITIAL_BITS; bits < get_table_bits(table); bits++)
        pc_free_pages((void *)table->retired_slots[bits], sizeof(*table->head->slots) << bits);
    pc_free_pages((void *)table->head->slots, sizeof(*table->head->slots) * get_slot_count(table));
}

static void start_epoch(struct pc_lookup_table *table)
{
    PC_STORE_RELAXED(table->granule_mask, 0);
    table->used_count = table->valid_count = table->insert_count = table->collision_count = 0;
    table->rehash_count = 0;
    table->epoch++;
}

void pc_lookup_clear_table(struct pc_lookup_table *table)
{
    for (size_t slot = 0; slot < get_slot_count(table); slot++)
        if (table->head->slots[slot])
            PC_STORE_RELAXED(table->head->slots[slot], nullptr);
    start_epoch(table);
}

/*
 * Returns the slot at which probing starts. Attributes are part of the hash, so that a region with
 * attributes does not displace a plain region of the same buffer from the slot that hit.h reads.
 */
static size_t get_home_slot(const struct pc_lookup_table *table, const struct pc_request *request,
                            unsigned granule_shift, unsigned hash_shift)
{
    uint64_t key = (uintptr_t)request->arguments.address >> granule_shift;

    for (size_t i = 0; request->attributes && i < PC_ATTRIBUTE_COUNT; i++)
        key = key * PC_HASH_MULTIPLIER + request->attributes->values[i];
    return pincache_hit_hash_granule(table->head, key, hash_shift);
}

/* Makes this thread's inline code, which handles only plain requests, try this granule size. */
static void set_inline_granule(const struct pc_request *request, unsigned granule_shift)
{
    if (!request->attributes)
        pincache_hit_thread_state.granule_shift = granule_shift;
}

struct pincache_region *pc_lookup_find_region(const struct pc_lookup_table *table,
                                              const struct pc_request *request,
                                              uint32_t required_bits, uint64_t *state)
{
    /* These two loads pair with the stores in pc_lookup_replace_slots(). */
    unsigned hash_shift = PC_LOAD_ACQUIRE(table->head->hash_shift);
    struct pincache_region **slots = PC_LOAD_ACQUIRE(table->head->slots);

    for (uint64_t granules = PC_LOAD_RELAXED(table->granule_mask); granules;
         granules &= granules - 1) {
        unsigned granule_shift = (unsigned)__builtin_ctzg(granules);
        size_t home_slot = get_home_slot(table, request, granule_shift, hash_shift);

        for (size_t probe = 0; probe < MAX_PROBES; probe++) {
            /* Pairs with the stores in fill_slot(). */
            struct pincache_region *region =
                PC_LOAD_ACQUIRE(slots[(home_slot + probe) & (UINT64_MAX >> hash_shift)]);

            if (!region)
                break;
            /* Pairs with the store in pc_entry_update_state(). */
            *state = PC_LOAD_ACQUIRE(region->state);
            if ((*state & required_bits) == required_bits &&
                pincache_hit_covers_range(region, (uintptr_t)request->arguments.address,
                                          request->arguments.length) &&
                pc_region_has_attributes(region, *state, request->attributes)) {
                set_inline_granule(request, granule_shift);
                return region;
            }
        }
    }
    return nullptr;
}

static unsigned select_granule_shift(const struct pc_entry *entry)
{
    unsigned shift = COARSE_GRANULE_SHIFT;

    if (entry->slot_count < PAGE_SLOTS_PER_REGION ||
        pc_entry_get_length(entry) >> shift < MIN_COARSE_GRANULES)
        return PAGE_GRANULE_SHIFT;
    while (pc_entry_get_length(entry) >> shift > MAX_COARSE_GRANULES)
        shift += GRANULE_SHIFT_STEP;
    return shift;
}

static bool is_valid_region(const struct pincache_region *region)
{
    return region && (region->state & PC_STATE_VALID);
}

/*
 * Puts `region` in its home slot, the only one that the inline code reads. A valid region that was
 * there moves to the next slot that has none. The stores pair with a hit's load of the slot.
 */
static void fill_slot(struct pc_lookup_table *table, struct pincache_region *region,
                      size_t home_slot)
{
    struct pincache_region **slots = table->head->slots, *displaced = slots[home_slot];

    table->insert_count++;
    /* If the displaced region hashes elsewhere, it was reused for another range: no collision. */
    table->collision_count +=
        is_valid_region(displaced) && displaced->start != region->start &&
        pincache_hit_hash_granule(table->head, displaced->start >> PAGE_GRANULE_SHIFT,
                                  table->head->hash_shift) == home_slot;
    PC_STORE_RELEASE(slots[home_slot], region);
    for (size_t probe = 1; probe < MAX_PROBES && is_valid_region(displaced); probe++) {
        struct pincache_region **slot = &slots[(home_slot + probe) & (get_slot_count(table) - 1)];
        struct pincache_region *occupant = *slot;

        if (!is_valid_region(occupant)) {
            PC_STORE_RELEASE(*slot, displaced);
            displaced = occupant;
        }
    }
    table->used_count += !displaced;
}

/*
 * Any multiplier causes many collisions for a few spacings of buffers. This changes it, and empties
 * the table, once there are twice as many collisions as random hashing would give.
 */
static void rehash_if_colliding(struct pc_lookup_table *table) PC_REQUIRES(PC_PROCESS_LOCK)
{
    size_t max_collisions = 16 + (table->insert_count * table->used_count >> get_table_bits(table));
    uint8_t rehash_count = table->rehash_count;

    if (table->collision_count <= max_collisions || rehash_count == MAX_REHASHES)
        return;
    PC_STORE_RELAXED(table->head->hash_multiplier,
                     table->head->hash_multiplier * PC_HASH_MULTIPLIER);
    pc_lookup_clear_table(table);
    table->rehash_count = rehash_count + 1;
}

/* The new array starts empty, so it is sized for all regions at once: 2.5 slots for each. */
static unsigned select_grown_bits(const struct pc_lookup_table *table, size_t region_count)
{
    unsigned bits = MAX(get_table_bits(table) + 1, MIN_GROWN_BITS);

    while (bits < PC_LOOKUP_MAX_BITS && (size_t)1 << bits < region_count * 5 / 2)
        bits++;
    return bits;
}

unsigned pc_lookup_insert_entry(struct pc_lookup_table *table, const struct pc_request *request,
                                struct pc_entry *entry, size_t region_count)
{
    if (pc_lookup_find_region(table, request, PC_STATE_VALID | pc_entry_get_access(entry),
                              &(uint64_t){}) == entry->region)
        return 0;
    if (table->used_count > get_slot_count(table) / 2) {
        if (table->valid_count > get_slot_count(table) / 4 &&
            get_table_bits(table) < PC_LOOKUP_MAX_BITS)
            return select_grown_bits(table, region_count);
        pc_lookup_clear_table(table);
    }
    rehash_if_colliding(table);
    if (entry->lookup_epoch != table->epoch) {
        entry->lookup_epoch = table->epoch;
        entry->slot_count = 0;
    }

    unsigned granule_shift = select_granule_shift(entry);
    fill_slot(table, entry->region,
              get_home_slot(table, request, granule_shift, table->head->hash_shift));
    PC_STORE_RELAXED(table->granule_mask, table->granule_mask | UINT64_C(1) << granule_shift);
    set_inline_granule(request, granule_shift);
    if (entry->slot_count < MAX_COUNTED_SLOTS) {
        entry->slot_count++;
        table->valid_count++;
    }
    return 0;
}

unsigned pc_lookup_replace_slots(struct pc_lookup_table *table, struct pincache_region **slots,
                                 unsigned bits)
{
    unsigned old_bits = get_table_bits(table);

    if (old_bits >= bits)
        return 0;
    table->retired_slots[old_bits] = table->head->slots;
    /*
     * These stores pair with a hit's loads, which come in the opposite order. So a hit never
     * indexes the old array with the new shift.
     */
    PC_STORE_RELEASE(table->head->slots, slots);
    PC_STORE_RELEASE(table->head->hash_shift, 64 - bits);
    start_epoch(table);
    return old_bits;
}
