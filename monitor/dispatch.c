/* Applies queued events to the subscribers and the VMA map. */
#include "monitor/event_queue.h"
#include "monitor/lock.h"
#include "monitor/subscribers.h"
#include "monitor/vma_map.h"
#include "monitor/watch.h"

/* Assumes that each lost event covered all addresses. */
static void handle_overflow(unsigned lost_kinds) PC_REQUIRES(PC_PROCESS_LOCK)
{
    pc_subscribers_handle_overflow();
    if (lost_kinds & 1U << PC_EVENT_UNHOOKED_UNMAP)
        pc_status_set_bits(PC_STATUS_HOOKS_BYPASSED);
    if (lost_kinds & 1U << PC_EVENT_UNHOOKED_DISCARD)
        pc_vma_update(PC_ALL_ADDRESSES, PC_VMA_IN_GRACE_PERIOD, PC_VMA_DROPPED);
    if (lost_kinds & (1U << PC_EVENT_HOOKED_MAP | 1U << PC_EVENT_HOOKED_UNMAP)) {
        pc_vma_update(PC_ALL_ADDRESSES, PC_VMA_HOOKED, 0);
        pc_has_unrecorded_mappings = true;
    }
}

static void apply_event(const struct pc_event *event) PC_REQUIRES(PC_PROCESS_LOCK)
{
    struct pc_range range = event->range;

    if (event->subscriber) {
        pc_subscribers_invalidate_one(event->subscriber, range);
        return;
    }
    if ((1U << event->kind | event->lost_kinds) & 1U << PC_EVENT_BYPASS_FOUND)
        pc_watch_report_bypass("the process has code that can change mappings without libc");
    bool removed_trusted_region = pc_subscribers_invalidate(range, 0);

    switch (event->kind) {
    case PC_EVENT_PAGES_CHANGED:
    case PC_EVENT_BYPASS_FOUND:
        return;
    case PC_EVENT_UNHOOKED_DISCARD:
        pc_vma_update(range, PC_VMA_IN_GRACE_PERIOD, PC_VMA_DROPPED);
        return;
    case PC_EVENT_OVERFLOW:
        handle_overflow(event->lost_kinds);
        [[fallthrough]];
    case PC_EVENT_MAY_UNMAP:
        pc_vma_update(range, PC_VMA_CLASSIFICATION, 0);
        /* The end of this call may erase the entry of a newer mapping at its address. */
        pc_has_unrecorded_mappings |= !pc_bypass_cause;
        break;
    case PC_EVENT_UNHOOKED_UNMAP:
        /* The hooks were expected to see this unmap, so from now on every hit is validated. */
        if (removed_trusted_region || pc_vma_find(range, PC_VMA_HOOKED | PC_VMA_WATCHED)) {
            pc_status_set_bits(PC_STATUS_HOOKS_BYPASSED);
            pc_watch_report_bypass("the program has unmapped memory without libc");
        }
        [[fallthrough]];
    case PC_EVENT_HOOKED_UNMAP:
    case PC_EVENT_HOOKED_MAP:
        pc_vma_update(range, PC_VMA_ALL_FLAGS,
                      event->kind == PC_EVENT_HOOKED_MAP ? PC_VMA_HOOKED : 0);
        break;
    }
    /* PC_VMA_WATCHED has been cleared without disabling the events. */
    pc_has_untracked_watches = true;
}

void pc_dispatch_events(void)
{
    pc_events_drain(apply_event);
}
