#include "monitor/known_mappings.h"

#include "monitor/vma_map.h"

static constexpr unsigned RECORD_COUNT = 4096;
static constexpr unsigned ID_MASK = ~(PC_VMA_ID_UNIT - 1U);

/* A ring. A new record replaces the oldest. */
static struct record {
    struct pc_mapping mapping;
    unsigned id; /* a multiple of PC_VMA_ID_UNIT; 0 if the record has ended */
} records[RECORD_COUNT] PC_GUARDED_BY(PC_PROCESS_LOCK);

static unsigned last_id PC_GUARDED_BY(PC_PROCESS_LOCK);

static struct record *get_record(unsigned id) PC_REQUIRES(PC_PROCESS_LOCK)
{
    return &records[id / PC_VMA_ID_UNIT % RECORD_COUNT];
}

static struct record *find_record(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    unsigned id = pc_vma_get_flags(range.start) & ID_MASK;
    struct record *record = get_record(id);

    if (!id || record->id != id || range.start < record->mapping.range.start ||
        range.end > record->mapping.range.end)
        return nullptr;
    for (uintptr_t address = record->mapping.range.start; address < record->mapping.range.end;) {
        const struct pc_vma *vma = pc_vma_find_at(address);

        if (!vma ||
            (vma->flags & (ID_MASK | PC_VMA_HOOKED | PC_VMA_PRIVATE)) != (id | PC_VMA_HOOKED))
            return nullptr;
        address = vma->node.end;
    }
    return record;
}

void pc_known_mappings_add(const struct pc_mapping *mapping)
{
    if (pc_maps_has_fast_query() ||
        (mapping->kind != PC_MAPPING_SHARED && mapping->kind != PC_MAPPING_FILE) ||
        pc_vma_find(mapping->range, PC_VMA_PRIVATE))
        return;
    last_id += PC_VMA_ID_UNIT;
    *get_record(last_id) = (struct record){*mapping, last_id};
    pc_vma_update_matching(mapping->range, PC_VMA_HOOKED, ID_MASK, last_id);
}

bool pc_known_mappings_find(struct pc_range range, struct pc_mapping *out)
{
    const struct record *record = find_record(range);

    if (record)
        *out = record->mapping;
    return record;
}

void pc_known_mappings_remove(struct pc_range range)
{
    struct record *record = find_record(range);

    if (record)
        record->id = 0;
}
