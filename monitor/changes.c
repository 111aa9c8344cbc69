#include "monitor/changes.h"

#include "monitor/classify.h"
#include "monitor/conflict.h"
#include "monitor/coverage.h"
#include "monitor/event_queue.h"
#include "monitor/in_flight.h"
#include "monitor/lock.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"

#include <assert.h>
#include <sys/mman.h>

/* Disabling the watch of this many populated pages takes about 5 microseconds. */
static constexpr size_t MAX_REWATCHED_PAGES = 64;

/*
 * Saves the range's state in `change`, and disables its events. The system call then does not wait
 * for the reader thread, and every event that arrives means that a call has bypassed the hooks.
 */
static void suspend_watches(struct pc_change *change) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range range = change->range;
    uintptr_t hooked_end = range.start;

    for (const struct pc_vma *vma = pc_vma_find(range, 0); vma;
         vma = pc_vma_find_next(vma, range)) {
        if (vma->flags & PC_VMA_WATCHED) {
            pc_watch_disable(pc_vma_intersect(vma, range));
            change->was_watched = true;
        }
        if ((vma->flags & PC_VMA_HOOKED) && vma->node.start <= hooked_end)
            hooked_end = vma->node.end;
        if (vma->node.start <= range.start && vma->node.end >= range.end)
            change->vma_flags = vma->flags;
    }
    change->was_hooked = hooked_end >= range.end;
}

static void resume_watches(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (const struct pc_vma *vma;
         range.start < range.end && (vma = pc_vma_find(range, PC_VMA_WATCHED));) {
        struct pc_range part = pc_vma_intersect(vma, range);

        if (pc_watch_enable(part) < 0)
            pc_vma_update(part, PC_VMA_CLASSIFICATION, 0);
        range.start = part.end;
    }
}

static void mark_in_flight(struct pc_change *change)
{
    change->slot = pc_in_flight_add(change->range);
    change->is_in_flight = true;
}

static void begin_with_lock(struct pc_change *change) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range range = change->range;

    if (change->kind == PC_CHANGE_SUSPEND_WATCH &&
        (!pc_vma_find(range, PC_VMA_WATCHED) || pc_subscribers_have_non_evictable(range)))
        return;
    pc_subscribers_invalidate(range, 0);
    suspend_watches(change);
    /*
     * The entries are erased now, because after the call another thread may map the address again.
     * If only part of the range is hooked, a failed call could not restore which part, so those
     * entries stay until pc_change_end().
     */
    if (change->kind == PC_CHANGE_UNMAP && change->was_hooked)
        pc_vma_erase(range);
    else if (change->kind == PC_CHANGE_UNMAP)
        pc_vma_update(range, PC_VMA_CLASSIFICATION, 0);
    mark_in_flight(change);
}

void pc_change_begin_nonempty(struct pc_change *change)
{
    if (pc_monitor_acquire_lock_in_hook()) {
        begin_with_lock(change);
        pc_monitor_release_lock();
    } else if (change->kind != PC_CHANGE_SUSPEND_WATCH) {
        mark_in_flight(change);
        pc_events_post_range(change->kind == PC_CHANGE_UNMAP ? PC_EVENT_MAY_UNMAP
                                                             : PC_EVENT_PAGES_CHANGED,
                             change->range.start, change->range.end);
    }
}

/* Restores the entries of the part that is still mapped, and erases those of the rest. */
static void finish_unmap(const struct pc_change *change, uintptr_t retained_end)
    PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range retained = {change->range.start, retained_end},
                    unmapped = {retained_end, change->range.end};

    if (retained.start < retained.end) {
        unsigned flags = change->vma_flags | (change->was_hooked ? PC_VMA_HOOKED : 0);

        /* If it stayed unwatched, it would stay split from the rest of its mapping. */
        if (change->was_watched)
            flags = pc_watch_enable(retained) == 0 ? flags | PC_VMA_WATCHED
                                                   : flags & ~PC_VMA_CLASSIFICATION;
        pc_vma_update(retained, 0, flags);
    }
    if (!change->was_hooked && unmapped.start < unmapped.end) {
        pc_has_untracked_watches |= pc_vma_find(unmapped, PC_VMA_WATCHED) != nullptr;
        pc_vma_erase(unmapped);
    }
}

/* Updates the VMA map after the call, or queues the event that will. */
static void finish_change(const struct pc_change *change, uintptr_t retained_end)
{
    if (pc_monitor_acquire_lock_in_hook()) {
        if (change->kind == PC_CHANGE_UNMAP)
            finish_unmap(change, retained_end);
        else if (change->was_watched)
            resume_watches(change->range);
        pc_monitor_release_lock();
    } else if (change->kind == PC_CHANGE_UNMAP && change->was_hooked) {
        pc_events_post_range(PC_EVENT_HOOKED_MAP, change->range.start, retained_end);
    } else if (change->kind == PC_CHANGE_UNMAP) {
        pc_events_post_range(PC_EVENT_HOOKED_UNMAP, retained_end, change->range.end);
    } else if (change->was_watched) {
        pc_events_post_range(PC_EVENT_MAY_UNMAP, change->range.start, change->range.end);
    }
}

void pc_change_end_in_flight(const struct pc_change *change, uintptr_t retained_end)
{
    assert(change->range.start <= retained_end && retained_end <= change->range.end);
    /*
     * A call whose range stayed watched causes an event. The reader must find that call in flight,
     * so this waits for the reader before it removes the call.
     */
    if (pc_events_wait_for_reader() ||
        (change->kind == PC_CHANGE_UNMAP ? retained_end > change->range.start || !change->was_hooked
                                         : change->was_watched))
        finish_change(change, retained_end);
    pc_in_flight_remove(change->slot);
}

void pc_change_abandon_large_watch(struct pc_change *change)
{
    if (!change->was_watched ||
        change->range.end - change->range.start <= MAX_REWATCHED_PAGES * pc_page_size)
        return;
    change->was_watched = false;
    change->vma_flags &= ~PC_VMA_CLASSIFICATION;
}

/*
 * A watched part of a mapping does not merge with the rest when its protection is restored, so an
 * arena whose slots are opened and closed would use up vm.max_map_count.
 */
static void unwatch_protected_range(struct pc_range range) PC_REQUIRES(PC_PROCESS_LOCK)
{
    for (const struct pc_vma *vma;
         range.start < range.end && (vma = pc_vma_find(range, PC_VMA_WATCHED));) {
        struct pc_range part = pc_vma_intersect(vma, range);

        if (!pc_subscribers_have_non_evictable(part)) {
            pc_subscribers_invalidate(part, 0);
            pc_watch_disable(part);
            pc_vma_update(part, PC_VMA_CLASSIFICATION, 0);
        }
        range.start = part.end;
    }
}

void pc_change_report_protection(struct pc_range range, int protection)
{
    if (!pc_monitor_acquire_lock_in_hook())
        return;
    /* A reservation is classified as device memory, which may no longer hold. */
    if (protection != PROT_NONE)
        pc_vma_update_matching(range, PC_VMA_REASON_MASK, PC_VMA_REASON_MASK, 0);
    if (protection & PROT_WRITE) {
        pc_eager_watch_writable_range(range);
        pc_vma_update_matching(range, PC_VMA_RESERVED, PC_VMA_RESERVED, PC_VMA_ANONYMOUS);
    } else {
        unwatch_protected_range(range);
        pc_vma_update_matching(range, PC_VMA_ANONYMOUS, PC_VMA_ANONYMOUS, PC_VMA_RESERVED);
    }
    pc_monitor_release_lock();
}

void pc_change_report_file(int fd)
{
    /* A start that is requested after this test finds the descriptor itself. */
    if (!PC_LOAD_RELAXED(pc_watch_demand.is_requested) || pc_lock_is_owner(PC_PROCESS_LOCK) ||
        !pc_conflict_matches_descriptor(fd))
        return;
    /* This waits without a timeout, because a queued event could not end the watches in time. */
    pc_monitor_acquire_lock();
    pc_watch_withdraw_all();
    pc_monitor_release_lock();
}

void pc_change_report_bypass(const char *cause)
{
    if (pc_monitor_acquire_lock_in_hook()) {
        if (pc_watch_record_bypass(cause))
            pc_coverage_review_regions();
        pc_monitor_release_lock();
    } else {
        pc_events_post((struct pc_event){.kind = PC_EVENT_BYPASS_FOUND, .range = PC_ALL_ADDRESSES});
    }
}

static unsigned get_vma_flags(unsigned map_flags) PC_REQUIRES(PC_PROCESS_LOCK)
{
    if (map_flags & (PC_MAP_SHARED | PC_MAP_FILE))
        return pc_classify_get_vma_flags(&(struct pc_mapping){
            .kind = map_flags & PC_MAP_SHARED ? PC_MAPPING_SHARED : PC_MAPPING_FILE});
    return (map_flags & PC_MAP_ANONYMOUS ? PC_VMA_ANONYMOUS : 0) |
           (map_flags & PC_MAP_RESERVED ? PC_VMA_RESERVED : 0);
}

void pc_change_report_mapping(uintptr_t start, uintptr_t end, unsigned map_flags)
    PC_NO_LOCK_ANALYSIS
{
    struct pc_range range = {start, end};

    if (start >= end)
        return;
    bool has_lock = pc_monitor_acquire_lock_in_hook();
    bool was_watched = has_lock && pc_vma_find(range, PC_VMA_WATCHED);

    /*
     * The previous mapping at this address may have been unmapped without the hooks, as by dlclose.
     * Its event is applied first, or it would be attributed to the new mapping.
     */
    if (was_watched) {
        pc_monitor_release_lock();
        pc_watch_backend->flush_events();
        pc_events_wait_for_reader();
        has_lock = pc_monitor_acquire_lock_in_hook();
    }
    if (!has_lock) {
        pc_events_wait_for_reader();
        pc_events_post_range(PC_EVENT_HOOKED_MAP, start, end);
        return;
    }
    /* A trusted region at the address of a new mapping means that its unmap bypassed the hooks. */
    if (pc_subscribers_invalidate(range, 0))
        pc_status_set_bits(PC_STATUS_HOOKS_BYPASSED);
    /* A miss in an adjacent mapping, with which the kernel merged this one, may have watched it. */
    if (was_watched && pc_vma_find(range, PC_VMA_WATCHED))
        pc_watch_disable(range);
    pc_vma_update(range, PC_VMA_ALL_FLAGS, PC_VMA_HOOKED | get_vma_flags(map_flags));
    if (map_flags & PC_MAP_ANONYMOUS)
        pc_eager_watch_new_range(range, map_flags);
    pc_monitor_release_lock();
}
