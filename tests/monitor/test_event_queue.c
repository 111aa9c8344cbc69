/* The event queue, from the inside: a test through the API cannot stop a producer halfway. */
#include "monitor/event_queue.c" /* NOLINT(bugprone-suspicious-include): the queue is static. */
#include "tests/support/suite.h"

static struct pc_process process;
struct pc_process *pc_process = &process;

static unsigned apply_counts[QUEUE_CAPACITY + 1]; /* by the start of the event's range */
static unsigned overflow_count, drain_request_count, back_off_count;

void pc_subscribers_schedule_dispatch(void)
{
    drain_request_count++;
}

/* Simulates a reader that posts an event, ends its read and at once begins another. */
void pc_back_off(unsigned)
{
    ck_assert_uint_eq(++back_off_count, 1);
    pc_events_post_range(PC_EVENT_UNHOOKED_UNMAP, 0, 1);
    pc_events_end_read();
    pc_events_begin_read();
}

static void count_event(const struct pc_event *event)
{
    if (event->kind == PC_EVENT_OVERFLOW)
        overflow_count++;
    else
        apply_counts[event->range.start]++;
}

static void drain_events(void) PC_NO_LOCK_ANALYSIS
{
    pc_events_drain(count_event);
}

static void post_events(unsigned count)
{
    for (uintptr_t start = 0; start < count; start++)
        pc_events_post_range(PC_EVENT_HOOKED_UNMAP, start, start + 1);
}

START_TEST(stopped_producer_does_not_delay_later_events)
{
    post_events(3);
    ck_assert_uint_eq(drain_request_count, 3);
    queue.slots[1].state = SLOT_EMPTY;
    drain_events();
    drain_events();
    ck_assert_mem_eq(apply_counts, ((unsigned[]){1, 0, 1}), 3 * sizeof(unsigned));
    ck_assert(pc_events_wait_for_reader());

    queue.slots[1].state = SLOT_FILLED;
    drain_events();
    ck_assert_mem_eq(apply_counts, ((unsigned[]){1, 1, 1}), 3 * sizeof(unsigned));
    ck_assert(!pc_events_wait_for_reader());
    ck_assert_uint_eq(queue.head, queue.tail);
    ck_assert_uint_eq(overflow_count + back_off_count, 0);
}
END_TEST

START_TEST(full_queue_reports_one_overflow)
{
    post_events(QUEUE_CAPACITY + 1);
    drain_events();
    drain_events();
    ck_assert_uint_eq(overflow_count, 1);
    ck_assert_uint_eq(apply_counts[QUEUE_CAPACITY - 1], 1);
    ck_assert_uint_eq(apply_counts[QUEUE_CAPACITY], 0);
    ck_assert_uint_eq(pc_monitor_get_status(), 0);
}
END_TEST

START_TEST(backpressure_starts_at_half_capacity_unless_the_lock_is_stalled)
{
    post_events(QUEUE_CAPACITY / 2);
    ck_assert(!pc_events_need_backpressure());
    post_events(1);
    ck_assert(pc_events_need_backpressure());
    process.lock.is_stalled = true;
    ck_assert(!pc_events_need_backpressure());
}
END_TEST

START_TEST(waiter_waits_for_exactly_the_read_in_progress)
{
    pc_events_begin_read();
    ck_assert_uint_eq(pc_monitor_get_status(), PC_STATUS_READING_EVENTS);
    ck_assert(pc_events_wait_for_reader());
    ck_assert_uint_eq(back_off_count, 1);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("event_queue");
    TCase *tcase = tcase_create("event_queue");

    tcase_add_test(tcase, stopped_producer_does_not_delay_later_events);
    tcase_add_test(tcase, full_queue_reports_one_overflow);
    tcase_add_test(tcase, backpressure_starts_at_half_capacity_unless_the_lock_is_stalled);
    tcase_add_test(tcase, waiter_waits_for_exactly_the_read_in_progress);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
