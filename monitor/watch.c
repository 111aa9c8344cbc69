#include "monitor/watch.h"

#include "monitor/status.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "util/clock.h"
#include "util/page_alloc.h"

#include <errno.h>

static constexpr uintptr_t FILE_WATCH_ALIGNMENT = 256 << 10;

unsigned pc_active_backends;
const struct pc_monitor_backend *pc_watch_backend;
bool pc_has_untracked_watches, pc_has_enabled_watches;
const char *pc_bypass_cause;
struct pc_watch_demand pc_watch_demand;

bool pc_watch_request_backend(void)
{
    PC_STORE_RELAXED(pc_watch_demand.is_requested, true);
    if (pc_get_time_ns() >= pc_watch_demand.retry_ns)
        pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
    return !pc_watch_demand.retry_ns;
}

bool pc_watch_record_bypass(const char *cause)
{
    if (pc_bypass_cause)
        return false;
    pc_bypass_cause = cause;
    pc_watch_request_backend();
    return true;
}

void pc_watch_report_bypass(const char *cause)
{
    if (pc_watch_record_bypass(cause))
        pc_subscribers_invalidate(PC_ALL_ADDRESSES, PC_REQUIRES_HOOKS);
}

/* `context` points to whether untracked watches may exist. */
static bool unwatch_mapping(const struct pc_mapping *mapping, void *context)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    /*
     * Old kernels let one userfaultfd unregister another's mapping. Registering it first fails in
     * that case, and so proves that an untracked watch is this backend's.
     */
    if (pc_vma_find(mapping->range, PC_VMA_WATCHED) ||
        (*(bool *)context && pc_watch_backend->enable_events(mapping->range) == 0))
        pc_watch_disable(mapping->range);
    return true;
}

void pc_watch_withdraw_all(void)
{
    pc_watch_demand.conflict_count++;
    if (!pc_watch_backend || !(pc_active_backends & pc_watch_backend->mask))
        return;
    bool had_untracked_watches = pc_has_untracked_watches;

    pc_active_backends &= ~pc_watch_backend->mask;
    for (const struct pc_vma *vma = pc_vma_find(PC_ALL_ADDRESSES, 0); vma;
         vma = pc_vma_find_next(vma, PC_ALL_ADDRESSES))
        if (vma->flags & PC_VMA_WATCHED)
            pc_subscribers_invalidate(pc_vma_intersect(vma, PC_ALL_ADDRESSES), 0);
    pc_has_untracked_watches = false;
    if ((pc_vma_count_watched() || had_untracked_watches) &&
        pc_maps_for_each(unwatch_mapping, &had_untracked_watches) < 0)
        pc_has_untracked_watches = true;
    pc_vma_update(PC_ALL_ADDRESSES, PC_VMA_WATCHED | PC_VMA_UNWATCHABLE, 0);
    pc_status_set_bits(PC_STATUS_RETEST_NEEDED);
}

int pc_watch_enable(struct pc_range range)
{
    PC_STORE_RELAXED(pc_has_enabled_watches, true);
    /* A hooked call that began before the backend stopped may try to watch its range again. */
    return pc_active_backends & pc_watch_backend->mask ? pc_watch_backend->enable_events(range)
                                                       : -ENODEV;
}

void pc_watch_disable(struct pc_range range)
{
    pc_has_untracked_watches |= pc_watch_backend->disable_events(range) < 0;
}

unsigned pc_watch_mapping(struct pc_mapping *mapping, struct pc_range owned_range)
{
    /*
     * The kernel maps no pages around a fault in a watched file mapping, so only a part is. Shared
     * memory is the exception where finding each further part would read the list of mappings.
     */
    struct pc_range range = mapping->range;
    bool is_partial = mapping->kind == PC_MAPPING_FILE ||
                      (mapping->kind == PC_MAPPING_SHARED && pc_maps_has_fast_query());

    if (is_partial)
        range = (struct pc_range){MAX(range.start, owned_range.start & -FILE_WATCH_ALIGNMENT),
                                  MIN(range.end, roundup(owned_range.end, FILE_WATCH_ALIGNMENT))};
    int ret = pc_watch_enable(range);

    /* A hugetlb mapping cannot be split inside a huge page. */
    if (ret == -EINVAL && is_partial &&
        (mapping->range.start | mapping->range.end) % PC_HUGE_PAGE_SIZE == 0) {
        range = mapping->range;
        ret = pc_watch_enable(range);
    }
    mapping->range = range;

    /* -EBUSY: another userfaultfd has it. -EINVAL: an old kernel watches only anonymous memory. */
    if (ret == -EBUSY || (ret == -EINVAL && (mapping->kind == PC_MAPPING_FILE ||
                                             mapping->kind == PC_MAPPING_HUGETLB)))
        return PC_VMA_UNWATCHABLE;
    if (ret < 0)
        return 0;
    if (range.start >= owned_range.start && range.end <= owned_range.end)
        return PC_VMA_WATCHED;

    /* Another thread may have unmapped its part of the mapping just before the watch began. */
    struct pc_mapping current;
    if (pc_maps_find_quickly(owned_range.start, true, &current) < 0 ||
        current.kind != mapping->kind) {
        pc_has_untracked_watches = true;
        return 0;
    }
    pc_has_untracked_watches |= current.range.start > range.start || current.range.end < range.end;
    mapping->range =
        (struct pc_range){MAX(range.start, current.range.start), MIN(range.end, current.range.end)};
    return PC_VMA_WATCHED;
}

unsigned pc_watch_get_neighbor_flags(struct pc_range range)
{
    unsigned flags = pc_vma_get_flags(range.end);

    if (!(flags & PC_VMA_WATCHED))
        flags = pc_vma_get_flags(range.start - 1);
    return flags & PC_VMA_WATCHED ? flags : 0;
}
