#include "monitor/subscribers.h"

#include "monitor/claim.h"

struct pc_subscriber_list pc_subscribers;
const struct pc_process_callbacks *pc_process_callbacks;

static const uint32_t *pending_word PC_GUARDED_BY(PC_PROCESS_LOCK);

bool pc_subscribers_invalidate(struct pc_range range, unsigned required_flags)
{
    struct pc_subscriber *subscriber;
    bool removed_trusted_region = false;

    LIST_FOREACH (subscriber, &pc_subscribers, link)
        removed_trusted_region |= !subscriber->ignores_backends &&
                                  subscriber->invalidate_range(subscriber, range, required_flags);
    if (!(required_flags & PC_VALIDATE_CLAIM))
        pc_claims_retire_range(range, !required_flags);
    return removed_trusted_region;
}

void pc_subscribers_invalidate_claim(struct pc_claim *claim, struct pc_range range)
{
    struct pc_subscriber *subscriber;

    claim->is_retired = true;
    LIST_FOREACH (subscriber, &pc_subscribers, link)
        if (subscriber->invalidate_claim)
            subscriber->invalidate_claim(subscriber, claim, range);
}

void pc_subscribers_invalidate_one(const struct pc_subscriber *target, struct pc_range range)
{
    struct pc_subscriber *subscriber;

    LIST_FOREACH (subscriber, &pc_subscribers, link)
        if (subscriber == target)
            subscriber->invalidate_range(subscriber, range, 0);
}

void pc_subscribers_handle_overflow(void)
{
    struct pc_subscriber *subscriber;

    /* The queue's lost_count orders this exchange after the store in pc_events_post(). */
    LIST_FOREACH (subscriber, &pc_subscribers, link)
        if (__atomic_exchange_n(&subscriber->has_overflowed, false, __ATOMIC_RELAXED))
            subscriber->invalidate_range(subscriber, PC_ALL_ADDRESSES, 0);
}

void pc_subscribers_review_regions(pc_range_reviewer *review_range)
{
    struct pc_subscriber *subscriber;

    LIST_FOREACH (subscriber, &pc_subscribers, link)
        if (!subscriber->ignores_backends)
            subscriber->review_regions(subscriber, review_range);
    pc_claims_retire_range(PC_ALL_ADDRESSES, false);
}

bool pc_subscribers_have_non_evictable(struct pc_range range)
{
    struct pc_subscriber *subscriber;

    LIST_FOREACH (subscriber, &pc_subscribers, link)
        if (subscriber->has_non_evictable_region(subscriber, range))
            return true;
    return false;
}

void pc_subscribers_update_pending_word(const struct pc_subscriber *subscriber)
{
    /* A region that depends on the word is published later, with a release store. */
    if (subscriber->pending_word && !subscriber->ignores_backends)
        PC_STORE_RELAXED(*subscriber->pending_word,
                         pending_word ? pending_word : &pc_process->monitor_status);
}

void pc_subscribers_set_pending_word(const uint32_t *word)
{
    struct pc_subscriber *subscriber;

    pending_word = word;
    LIST_FOREACH (subscriber, &pc_subscribers, link)
        pc_subscribers_update_pending_word(subscriber);
}

void pc_subscribers_schedule_dispatch(void)
{
    if (PC_LOAD_RELAXED(pc_process_callbacks))
        PC_LOAD_RELAXED(pc_process_callbacks)->schedule_dispatch();
}

void pc_subscribers_reset_after_fork(void)
{
    struct pc_subscriber *subscriber;

    LIST_FOREACH (subscriber, &pc_subscribers, link)
        subscriber->backend_mask = 0;
    LIST_INIT(&pc_subscribers);
    if (PC_LOAD_RELAXED(pc_process_callbacks))
        PC_LOAD_RELAXED(pc_process_callbacks)->reset_after_fork();
}
