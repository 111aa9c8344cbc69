#include "monitor/hooks/initial_scan.h"

#include "monitor/classify.h"
#include "monitor/executable.h"
#include "monitor/hooks/libc.h"
#include "monitor/in_flight.h"
#include "monitor/known_mappings.h"
#include "monitor/vma_map.h"

static unsigned get_kind_flags(const struct pc_mapping *mapping) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range extent = mapping->range;

    /* The kind of a mapping that a call is changing may be outdated before that call ends. */
    if (!pc_in_flight_exclude(extent, &extent) || pc_vma_find(extent, PC_VMA_PRIVATE))
        return 0;
    if (mapping->kind == PC_MAPPING_DEVICE && !mapping->inode)
        return PC_VMA_RESERVED;
    return pc_classify_get_vma_flags(mapping);
}

/*
 * A dynamic loader that is not patched unmaps a library's .bss without the hooks, so the mapping
 * that follows a writable file mapping is then left out. `context` points to its address.
 */
static bool mark_mapping_hooked(const struct pc_mapping *mapping, void *context)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    uintptr_t *bss_start = context;

    if (mapping->range.start != *bss_start || pc_libc_has_patched_loader())
        pc_vma_update(mapping->range, 0, PC_VMA_HOOKED | get_kind_flags(mapping));
    if (pc_in_flight_exclude(mapping->range,
                             &(struct pc_range){mapping->range.start, mapping->range.end}))
        pc_known_mappings_add(mapping);
    if (mapping->kind == PC_MAPPING_FILE && mapping->is_writable &&
        !pc_executable_has_mapping(mapping))
        *bss_start = mapping->range.end;
    return true;
}

void pc_scan_existing_mappings(void)
{
    pc_has_unrecorded_mappings = pc_maps_for_each(mark_mapping_hooked, &(uintptr_t){0}) < 0;
}
