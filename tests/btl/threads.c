#include "tests/btl/common.h"

#include <pthread.h>
#include <sched.h>

constexpr unsigned THREAD_COUNT = 8;

static struct registered_buffer target;

static uint32_t get_round_count(void)
{
    return is_verbs_selected() ? 30 : 400;
}

static void run_threads(void *(*run_thread)(void *))
{
    pthread_t threads[THREAD_COUNT];

    for (uintptr_t i = 0; i < THREAD_COUNT; i++)
        ck_assert_int_eq(pthread_create(&threads[i], nullptr, run_thread, (void *)i), 0);
    for (unsigned i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], nullptr);
}

static void *send_and_transfer(void *argument)
{
    constexpr size_t LENGTH = 20000;
    uint32_t id = (uintptr_t)argument, count = get_round_count();
    struct node *from = id % 2 ? left : right, *to = id % 2 ? right : left;
    struct pincache_btl_endpoint *endpoint = add_peer(from, to);
    struct registered_buffer local = {.data = map_pages(LENGTH)};
    struct registered_buffer remote = create_buffer(to, LENGTH, ALL_ACCESS);

    for (uint32_t i = 0; i < count; i++) {
        struct pincache_btl_transfer transfer;
        struct completion_counter counter = {};

        ASSERT_SUCCESS(pincache_btl_register(from->module, local.data, LENGTH, ALL_ACCESS,
                                             &local.registration));
        transfer = make_transfer(local, remote, i % 2 ? LENGTH : 100, &counter);
        fill_pattern(local.data, transfer.length, id + i);
        send_numbered_message(endpoint, id, i, 8 + i % 500);
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
        WAIT_UNTIL(counter.count == 1);
        memset(local.data, 0, transfer.length);
        ASSERT_SUCCESS(pincache_btl_get(endpoint, &transfer));
        pincache_btl_flush(from->module, endpoint);
        if (counter.count != 2 || counter.status ||
            !matches_pattern(local.data, transfer.length, id + i))
            ck_abort_msg("thread %u got wrong data in round %u", id, i);
        pincache_btl_deregister(local.registration);
    }
    return nullptr;
}

START_TEST(eight_threads_send_register_and_transfer)
{
    run_threads(send_and_transfer);
    WAIT_UNTIL(left->received_count + right->received_count == THREAD_COUNT * get_round_count());
}
END_TEST

static atomic_uint_fast64_t old_value_sum;

/* Half of the threads use the node that owns `target`. */
static void *increment_target(void *argument)
{
    struct node *from = (uintptr_t)argument % 2 ? left : right;
    struct pincache_btl_endpoint *endpoint = add_peer(from, right);
    struct registered_buffer old_value = create_buffer(from, 8, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(old_value, target, 8, &counter);

    for (uint32_t i = 0, count = get_round_count(); i < count; i++) {
        ASSERT_SUCCESS(pincache_btl_atomic(endpoint, &transfer, PINCACHE_BTL_ADD, 1, 0));
        WAIT_UNTIL(counter.count == i + 1);
        old_value_sum += *(uint64_t *)old_value.data;
    }
    transfer.local = nullptr;
    ASSERT_SUCCESS(
        pincache_btl_atomic(endpoint, &transfer, PINCACHE_BTL_ADD, UINT64_C(1) << 32, 0));
    pincache_btl_flush(from->module, nullptr);
    return nullptr;
}

START_TEST(concurrent_atomics_lose_no_update)
{
    uint64_t total = THREAD_COUNT * get_round_count();

    target = create_buffer(right, 8, ALL_ACCESS);
    if (is_verbs_selected() && !pincache_btl_attributes(left->module)->atomics) { /* iWARP */
        struct pincache_btl_transfer transfer = make_transfer(target, target, 8, nullptr);

        ck_assert_int_eq(
            pincache_btl_atomic(add_peer(right, right), &transfer, PINCACHE_BTL_ADD, 1, 0),
            -EOPNOTSUPP);
        return;
    }
    run_threads(increment_target);
    ck_assert_uint_eq(*(uint64_t *)target.data, total + ((uint64_t)THREAD_COUNT << 32));
    ck_assert_uint_eq((uint32_t)old_value_sum, total * (total - 1) / 2);
}
END_TEST

static atomic_bool is_in_callback;

static void block_in_callback(struct node *node, struct pincache_btl_endpoint *, uint8_t, void *,
                              size_t)
{
    node->on_message = nullptr;
    is_in_callback = true;
    for (;; sched_yield())
        pthread_testcancel(); /* ThreadSanitizer misses the locks after a cancelled pause() */
}

static void *make_progress(void *node)
{
    while (true)
        pincache_btl_progress(((struct node *)node)->btl);
    return nullptr;
}

START_TEST(thread_cancelled_in_a_callback_does_not_block_later_messages)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    pthread_t thread;

    right->on_message = block_in_callback;
    ASSERT_SUCCESS(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0));
    pthread_create(&thread, nullptr, make_progress, right);
    WAIT_UNTIL(is_in_callback, usleep(100));
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    exchange_messages(left, right);
}
END_TEST

static struct completion_counter cancelled_puts;

/* The cancellation request is pending in every call, and takes effect in the last. */
static void *call_while_cancelled(void *)
{
    struct pincache_btl_transfer put =
        make_transfer((struct registered_buffer){.data = target.data}, target, 8, &cancelled_puts);

    pthread_cancel(pthread_self());

    struct node *third = open_node(3);
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);

    send_numbered_message(add_peer(third, right), 3, 0, 8);
    close_node(third);
    for (int i = 0; i < 100; i++)
        send_next_message(left, endpoint, 8000);
    ASSERT_SUCCESS(pincache_btl_put(endpoint, &put));
    pincache_btl_flush(left->module, endpoint);
    return nullptr;
}

START_TEST(pending_cancellation_takes_effect_only_where_nothing_is_held)
{
    pthread_t thread;
    void *result;

    target = create_buffer(right, 4096, ALL_ACCESS);
    connect_nodes(left, right);
    pthread_create(&thread, nullptr, call_while_cancelled, nullptr);
    pthread_join(thread, &result);
    ck_assert_ptr_eq(result, PTHREAD_CANCELED);
    WAIT_UNTIL(right->received_count == 101 && cancelled_puts.count == 1);
    exchange_messages(left, right);
}
END_TEST

START_TEST(cancelling_a_polling_thread_leaks_no_lock)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);

    right->skip_payload_check = true;
    for (uint32_t round = 0; round < get_round_count() / 4; round++) {
        pthread_t thread;

        pthread_create(&thread, nullptr, make_progress, right);
        for (uint32_t i = 0; i < 1 + round % 20; i++)
            send_next_message(left, endpoint, 8000);
        pthread_cancel(thread);
        pthread_join(thread, nullptr);
    }
    WAIT_UNTIL(right->received_count == left->sent_counts[right->name]);
}
END_TEST

void add_thread_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "threads");

    tcase_add_test(tcase, eight_threads_send_register_and_transfer);
    tcase_add_test(tcase, concurrent_atomics_lose_no_update);
    tcase_add_test(tcase, thread_cancelled_in_a_callback_does_not_block_later_messages);
    tcase_add_test(tcase, pending_cancellation_takes_effect_only_where_nothing_is_held);
    tcase_add_test(tcase, cancelling_a_polling_thread_leaks_no_lock);
}
