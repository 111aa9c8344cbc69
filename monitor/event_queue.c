#include "monitor/event_queue.h"

#include "monitor/subscribers.h"
#include "util/futex.h"

#include <assert.h>
#include <string.h>

static constexpr unsigned QUEUE_CAPACITY = 1024;

struct queue_slot {
    struct pc_event event;
    enum : uint8_t { SLOT_EMPTY, SLOT_FILLED, SLOT_APPLIED } state;
};

/* A ring with many producers and one consumer, which owns the process lock. */
static struct {
    struct queue_slot slots[QUEUE_CAPACITY];
    unsigned head, tail; /* free-running indices */
    unsigned lost_count; /* events that found the ring full since the last drain */
    unsigned lost_kinds; /* a bit for the kind of each of them */
    unsigned read_count; /* calls of pc_events_end_read() */
} queue;

static bool try_enqueue(const struct pc_event *event)
{
    for (;;) {
        /* Pairs with the store of `head` in pc_events_drain(), after which its slot is reusable. */
        unsigned head = PC_LOAD_ACQUIRE(queue.head), tail = PC_LOAD_RELAXED(queue.tail);

        if (tail - head >= QUEUE_CAPACITY)
            return false;
        /* Pairs with the load of `tail` in pc_events_drain(). */
        if (__atomic_compare_exchange_n(&queue.tail, &tail, tail + 1, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_RELAXED)) {
            queue.slots[tail % QUEUE_CAPACITY].event = *event;
            /* Pairs with the first load of `state` in pc_events_drain(). */
            PC_STORE_RELEASE(queue.slots[tail % QUEUE_CAPACITY].state, SLOT_FILLED);
            return true;
        }
    }
}

void pc_events_post(struct pc_event event)
{
    if (event.range.start >= event.range.end)
        return;
    /* The event is counted first, so that a drain never subtracts one that is not counted. */
    pc_status_add_events(1);
    if (!try_enqueue(&event)) {
        if (event.subscriber)
            PC_STORE_RELAXED(event.subscriber->has_overflowed, true);
        __atomic_fetch_or(&queue.lost_kinds, 1U << event.kind, __ATOMIC_RELAXED);
        /* Publishes `lost_kinds`. Pairs with the exchange in pc_events_drain(). */
        __atomic_fetch_add(&queue.lost_count, 1, __ATOMIC_SEQ_CST);
    }
    pc_subscribers_schedule_dispatch();
}

bool pc_events_need_backpressure(void)
{
    return pc_monitor_get_status() / PC_STATUS_EVENT > QUEUE_CAPACITY / 2 &&
           !PC_LOAD_RELAXED(pc_process->lock.is_stalled);
}

void pc_events_drain(void (*apply_event)(const struct pc_event *event))
{
    /* Pairs with the increment in pc_events_post(). */
    unsigned event_count = __atomic_exchange_n(&queue.lost_count, 0, __ATOMIC_SEQ_CST);

    if (event_count)
        apply_event(&(struct pc_event){
            .kind = PC_EVENT_OVERFLOW,
            .range = PC_ALL_ADDRESSES,
            .lost_kinds = __atomic_exchange_n(&queue.lost_kinds, 0, __ATOMIC_RELAXED)});
    /*
     * A signal may have stopped a producer before it filled its slot. The calls behind later slots
     * have returned, so their events are applied out of order, and `head` stays at the empty slot.
     * The load of `tail` pairs with the compare-exchange in try_enqueue().
     */
    for (unsigned index = queue.head; index != PC_LOAD_ACQUIRE(queue.tail); index++) {
        struct queue_slot *slot = &queue.slots[index % QUEUE_CAPACITY];

        /* Pairs with the store of SLOT_FILLED in try_enqueue(). */
        if (PC_LOAD_ACQUIRE(slot->state) == SLOT_FILLED) {
            apply_event(&slot->event);
            PC_STORE_RELAXED(slot->state, SLOT_APPLIED);
            event_count++;
        }
        if (index == queue.head && PC_LOAD_RELAXED(slot->state) == SLOT_APPLIED) {
            PC_STORE_RELAXED(slot->state, SLOT_EMPTY);
            /* Pairs with the load of `head` in try_enqueue(). */
            PC_STORE_RELEASE(queue.head, index + 1);
        }
    }
    assert(pc_monitor_get_status() / PC_STATUS_EVENT >= event_count);
    pc_status_add_events(-(int)event_count);
}

void pc_events_reset_after_fork(void)
{
    /* Clearing an unused ring would only make its pages resident. */
    if (queue.tail)
        memset(&queue, 0, sizeof(queue));
}

void pc_events_begin_read(void)
{
    pc_status_set_bits(PC_STATUS_READING_EVENTS);
}

void pc_events_end_read(void)
{
    /* Pairs with both loads in pc_events_wait_for_reader(). */
    __atomic_fetch_add(&queue.read_count, 1, __ATOMIC_SEQ_CST);
    pc_status_clear_bits(PC_STATUS_READING_EVENTS);
}

bool pc_events_wait_for_reader(void)
{
    /*
     * `read_count` ends the wait even if the reader starts its next read at once. Both loads pair
     * with the increment in pc_events_end_read().
     */
    unsigned read_count = __atomic_load_n(&queue.read_count, __ATOMIC_SEQ_CST);

    for (unsigned attempt = 0; (pc_monitor_get_status() & PC_STATUS_READING_EVENTS) &&
                               PC_LOAD_ACQUIRE(queue.read_count) == read_count;
         attempt++)
        pc_back_off(attempt);
    return pc_status_has_events();
}
