#include "tests/btl/common.h"

#include <stdcountof.h>
#include <sys/mman.h>

constexpr size_t BUFFER_SIZE = 1 << 20;

/* Flushes, checks and resets `counter`. Only the origin makes progress; the target is passive. */
static void assert_transfers_succeed(struct pincache_btl_endpoint *endpoint,
                                     struct completion_counter *counter, size_t count)
{
    pincache_btl_flush(left->module, endpoint);

    /* Takes the target's lock, since ThreadSanitizer does not see the ordering by the network. */
    pincache_btl_flush(right->module, nullptr);
    ck_assert_uint_eq(counter->count, count);
    ck_assert_int_eq(counter->status, 0);
    counter->count = 0;
}

/* Bit 0 of the index makes the origin its own target, and bit 1 leaves its side unregistered. */
START_TEST(put_and_get_move_exactly_their_bytes)
{
    static const size_t lengths[] = {0, 1, 7, 8, 100, 4097, 16384, 70001, 200000, BUFFER_SIZE - 16};
    struct node *target = _i & 1 ? left : right;
    struct pincache_btl_endpoint *endpoint = add_peer(left, target);
    struct registered_buffer local = create_buffer(left, BUFFER_SIZE, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(target, BUFFER_SIZE, ALL_ACCESS);
    struct completion_counter counter = {};

    if (_i & 2)
        local.registration = nullptr;
    for (unsigned i = 0; i < countof(lengths); i++) {
        size_t length = lengths[i];
        struct pincache_btl_transfer transfer = make_transfer(local, remote, length, &counter);

        transfer.local = local.data + 3;
        transfer.remote += 5;
        memset(local.data, 1, length + 4);
        memset(remote.data, 2, length + 6);
        fill_pattern(transfer.local, length, i);
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
        assert_transfers_succeed(endpoint, &counter, 1);
        ck_assert(matches_pattern(remote.data + 5, length, i));
        ck_assert(remote.data[4] == 2 && remote.data[5 + length] == 2);

        fill_pattern(remote.data + 5, length, i + 100);
        ASSERT_SUCCESS(pincache_btl_get(endpoint, &transfer));
        assert_transfers_succeed(nullptr, &counter, 1);
        ck_assert(matches_pattern(transfer.local, length, i + 100));
        ck_assert(local.data[2] == 1 && local.data[3 + length] == 1);
    }
}
END_TEST

START_TEST(bidirectional_mixed_traffic_arrives_intact)
{
    constexpr unsigned SLOT_COUNT = 64;
    size_t slot_size = is_pinned_memory_limited() ? 12000 : 40000;
    struct node *nodes[2] = {left, right};
    struct pincache_btl_endpoint *to[2] = {add_peer(left, right), add_peer(right, left)};
    struct registered_buffer local[2], remote[2];
    struct completion_counter counter = {};
    size_t lengths[SLOT_COUNT];
    unsigned seed = _i;

    for (int side = 0; side < 2; side++) {
        local[side] = create_buffer(nodes[side], SLOT_COUNT * slot_size, ALL_ACCESS);
        remote[side] = create_buffer(nodes[!side], SLOT_COUNT * slot_size, ALL_ACCESS);
    }
    for (unsigned i = 0; i < SLOT_COUNT; i++) {
        lengths[i] = rand_r(&seed) % (slot_size >> rand_r(&seed) % 3 * 4);
        for (int side = 0; side < 2; side++) {
            struct pincache_btl_transfer transfer =
                make_transfer(local[side], remote[side], lengths[i], &counter);

            transfer.local = local[side].data + i * slot_size;
            transfer.remote += i * slot_size;
            fill_pattern((i % 2 ? local : remote)[side].data + i * slot_size, lengths[i], i);
            ASSERT_SUCCESS((i % 2 ? pincache_btl_put : pincache_btl_get)(to[side], &transfer));
            send_numbered_message(to[side], 0, i, 8 + rand_r(&seed) % 3000);
        }
    }
    WAIT_UNTIL(counter.count == 2 * SLOT_COUNT && left->received_count == SLOT_COUNT &&
               right->received_count == SLOT_COUNT);
    ck_assert_int_eq(counter.status, 0);
    for (unsigned i = 0; i < SLOT_COUNT; i++)
        for (int side = 0; side < 2; side++)
            ck_assert(matches_pattern((i % 2 ? remote : local)[side].data + i * slot_size,
                                      lengths[i], i));
}
END_TEST

static struct registered_buffer ordered_target;

static void verify_ordered_put(struct node *, struct pincache_btl_endpoint *, uint8_t, void *,
                               size_t)
{
    ck_assert(matches_pattern(ordered_target.data, BUFFER_SIZE, 7));
}

START_TEST(ordered_put_is_in_place_before_a_later_message)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct registered_buffer local = create_buffer(left, BUFFER_SIZE, ALL_ACCESS);
    struct completion_counter counter = {};

    ordered_target = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    right->on_message = verify_ordered_put;
    fill_pattern(local.data, BUFFER_SIZE, 7);

    struct pincache_btl_transfer put = make_transfer(local, ordered_target, BUFFER_SIZE, &counter);

    ASSERT_SUCCESS(pincache_btl_put_ordered(endpoint, &put));
    WAIT_UNTIL(counter.count == 1, progress_node(left));
    memset(local.data, 0, BUFFER_SIZE);
    WAIT_UNTIL(pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0) == 0);
    WAIT_UNTIL(right->received_count == 1);
}
END_TEST

START_TEST(thousands_of_queued_transfers_complete)
{
    size_t count = is_verbs_selected() ? 2000 : 50000;
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    struct registered_buffer local = create_buffer(left, BUFFER_SIZE, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    struct completion_counter counter = {};

    fill_pattern(local.data, 8 * count, 1);
    for (size_t i = 0; i < count; i++) {
        struct pincache_btl_transfer transfer = make_transfer(local, remote, 8, &counter);

        transfer.local = local.data + 8 * i;
        transfer.remote += 8 * i;
        if (i % 2)
            transfer.done = nullptr;
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
    }
    assert_transfers_succeed(endpoint, &counter, count / 2);
    ck_assert(matches_pattern(remote.data, 8 * count, 1));
}
END_TEST

START_TEST(atomics_update_the_word_and_return_its_old_value)
{
    static const struct {
        enum pincache_btl_atomic operation;
        uint64_t operand, compare, expected;
    } steps[] = {
        {PINCACHE_BTL_ADD, 5, 0, 0xf5},
        {PINCACHE_BTL_ADD, (uint64_t)-0xf1, 0, UINT64_MAX},
        {PINCACHE_BTL_COMPARE_SWAP, 9, 0xf0, 9},
        {PINCACHE_BTL_COMPARE_SWAP, 9, 0xf1, 0xf0},
        {PINCACHE_BTL_SWAP, UINT64_MAX, 0, UINT64_MAX},
        {PINCACHE_BTL_AND, 0x3c, 0, 0x30},
        {PINCACHE_BTL_OR, 0x3c, 0, 0xfc},
        {PINCACHE_BTL_XOR, 0x3c, 0, 0xcc},
    };
    const struct pincache_btl_attributes *attributes = pincache_btl_attributes(left->module);
    struct node *target = _i & 1 ? left : right;
    struct pincache_btl_endpoint *endpoint = add_peer(left, target);
    struct registered_buffer local = create_buffer(left, 4096, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(target, 4096, ALL_ACCESS);
    size_t size = _i & 2 ? 4 : 8;
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, size, &counter);

    ck_assert((attributes->atomics & 3) == 3 ||
              (is_verbs_selected() && !attributes->atomics)); /* iWARP has none */
    for (unsigned i = 0; i < countof(steps); i++) {
        bool is_supported =
            attributes->atomics >> steps[i].operation & 1 && (size == 8 || attributes->atomics_32);
        uint64_t *word = (uint64_t *)remote.data;
        uint32_t *word32 = (uint32_t *)remote.data;

        memset(local.data, 0xaa, 16);
        memset(remote.data, 0x55, 16);
        if (size == 8)
            *word = 0xf0;
        else
            *word32 = 0xf0;
        ck_assert_int_eq(pincache_btl_atomic(endpoint, &transfer, steps[i].operation,
                                             steps[i].operand, steps[i].compare),
                         is_supported ? 0 : -EOPNOTSUPP);
        if (!is_supported)
            continue;
        assert_transfers_succeed(endpoint, &counter, 1);
        ck_assert(size == 8 ? *word == steps[i].expected : *word32 == (uint32_t)steps[i].expected);
        ck_assert_uint_eq(size == 8 ? *(uint64_t *)local.data : *(uint32_t *)local.data, 0xf0);
        ck_assert(remote.data[size] == 0x55 && local.data[size] == (char)0xaa);
    }
}
END_TEST

START_TEST(invalid_transfers_and_registrations_are_refused)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    struct registered_buffer local = create_buffer(left, 4096, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(right, 8192, ALL_ACCESS);
    struct pincache_btl_transfer transfer = make_transfer(local, remote, 4097, nullptr);
    struct pincache_btl_registration *registration;
    char *partly_mapped = map_pages(3 * 4096);

    ck_assert_int_eq(pincache_btl_put(endpoint, &transfer), -EINVAL);
    transfer = make_transfer(remote, remote, 8, nullptr);
    ck_assert_int_eq(pincache_btl_get(endpoint, &transfer), -EINVAL);
    transfer = make_transfer(local, remote, 8, nullptr);
    transfer.remote += 4;
    ck_assert_int_eq(pincache_btl_atomic(endpoint, &transfer, PINCACHE_BTL_ADD, 1, 0),
                     pincache_btl_attributes(left->module)->atomics ? -EINVAL : -EOPNOTSUPP);
    transfer.key = nullptr;
    ck_assert_int_eq(pincache_btl_put(endpoint, &transfer), -EINVAL);

    munmap(partly_mapped + 4096, 4096);
    ck_assert_int_eq(pincache_btl_register(left->module, partly_mapped, 3 * 4096, 0, &registration),
                     is_verbs_selected() ? -EFAULT : 0);
    ck_assert_int_eq(pincache_btl_register(left->module, partly_mapped, SIZE_MAX, 0, &registration),
                     -EINVAL);
    ck_assert_int_eq(pincache_btl_register(left->module, partly_mapped, 1, 1 << 9, &registration),
                     -EINVAL);
    ASSERT_SUCCESS(pincache_btl_register(left->module, nullptr, 0, ALL_ACCESS, &registration));
    pincache_btl_deregister(registration);
}
END_TEST

START_TEST(missing_access_right_is_enforced)
{
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct registered_buffer local = create_buffer(left, 4096, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(right, 4096, PINCACHE_REMOTE_READ);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, remote, 4096, &counter);

    memset(local.data, 1, 4096);
    ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
    pincache_btl_flush(left->module, nullptr);
    /* siw ends the connection without reporting the cause to the initiator. */
    if (strncmp(pincache_btl_attributes(left->module)->name, "siw", 3) == 0)
        ck_assert_int_lt(counter.status, 0);
    else
        ck_assert_int_eq(counter.status, -EACCES);
    ck_assert_int_eq(remote.data[0], 0);
    if (is_verbs_selected())
        left->error_count = 0;
}
END_TEST

START_TEST(read_only_memory_can_be_sent_and_read)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, left);
    struct registered_buffer read_only = {.data = map_pages(BUFFER_SIZE)};
    struct registered_buffer writable = create_buffer(left, BUFFER_SIZE, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer;

    fill_pattern(read_only.data, BUFFER_SIZE, 9);
    mprotect(read_only.data, BUFFER_SIZE, PROT_READ);
    ASSERT_SUCCESS(pincache_btl_register(left->module, read_only.data, BUFFER_SIZE,
                                         PINCACHE_REMOTE_READ, &read_only.registration));
    transfer = make_transfer(writable, read_only, BUFFER_SIZE, &counter);
    ASSERT_SUCCESS(pincache_btl_get(endpoint, &transfer));
    assert_transfers_succeed(endpoint, &counter, 1);
    ck_assert(matches_pattern(writable.data, BUFFER_SIZE, 9));

    writable = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    transfer = make_transfer(read_only, writable, BUFFER_SIZE, &counter);
    ASSERT_SUCCESS(pincache_btl_put(add_peer(left, right), &transfer));
    assert_transfers_succeed(nullptr, &counter, 1);
    ck_assert(matches_pattern(writable.data, BUFFER_SIZE, 9));
}
END_TEST

static struct pincache_stats get_cache_stats(struct node *node)
{
    struct pincache_stats stats;

    ASSERT_SUCCESS(pincache_get_stats(pincache_btl_module_cache(node->module), &stats));
    return stats;
}

/* Index 1 maps new pages over both buffers before each round. */
START_TEST(reused_buffers_hit_and_remapped_buffers_miss)
{
    constexpr size_t LENGTH = 200000;
    constexpr unsigned ROUND_COUNT = 20;
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    struct registered_buffer buffers[2] = {{.data = map_pages(LENGTH)},
                                           {.data = map_pages(LENGTH)}};
    struct node *nodes[2] = {left, right};
    struct completion_counter counter = {};

    for (unsigned round = 0; round < ROUND_COUNT; round++) {
        struct pincache_btl_transfer transfer;

        for (int i = 0; i < 2; i++) {
            if (_i)
                ck_assert(mmap(buffers[i].data, LENGTH, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == buffers[i].data);
            ASSERT_SUCCESS(pincache_btl_register(nodes[i]->module, buffers[i].data, LENGTH,
                                                 ALL_ACCESS, &buffers[i].registration));
        }
        fill_pattern(buffers[round % 2].data, LENGTH, round);
        transfer = make_transfer(buffers[0], buffers[1], LENGTH, &counter);
        ASSERT_SUCCESS((round % 2 ? pincache_btl_get : pincache_btl_put)(endpoint, &transfer));
        assert_transfers_succeed(endpoint, &counter, 1);
        ck_assert(matches_pattern(buffers[!(round % 2)].data, LENGTH, round));
        for (int i = 0; i < 2; i++)
            pincache_btl_deregister(buffers[i].registration);
    }
    if (!is_verbs_selected() && !get_test_config().tcp_pin)
        ck_assert_uint_eq(get_cache_stats(left).hits + get_cache_stats(left).misses, 0);
    else if (get_cache_stats(left).uncached == 0) /* pinning and a monitor both work here */
        ck_assert_uint_eq(get_cache_stats(left).hits, _i ? 0 : ROUND_COUNT - 1);
}
END_TEST

static void flush_from_callback(struct pincache_btl_endpoint *endpoint,
                                const struct pincache_btl_transfer *transfer, int)
{
    pincache_btl_flush(pincache_btl_endpoint_module(endpoint), nullptr);
    ((struct completion_counter *)transfer->context[0])->count++;
}

START_TEST(callback_can_flush)
{
    struct pincache_btl_endpoint *endpoint = add_peer(left, right);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer =
        make_transfer(create_buffer(left, 4096, ALL_ACCESS), create_buffer(right, 4096, ALL_ACCESS),
                      64, &counter);

    transfer.done = flush_from_callback;
    for (int i = 0; i < 5; i++)
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &transfer));
    assert_transfers_succeed(nullptr, &counter, 5);
}
END_TEST

static struct pincache_btl_transfer nested_get;
static unsigned callback_depth, max_callback_depth;

/* Gets a word into `transfer`'s own part of the buffer, and expects it there after the flush. */
static void get_and_flush(struct pincache_btl_endpoint *endpoint,
                          const struct pincache_btl_transfer *transfer, int)
{
    struct pincache_btl_transfer get = nested_get;

    if (++callback_depth > max_callback_depth)
        max_callback_depth = callback_depth;
    get.local = transfer->local;
    ASSERT_SUCCESS(pincache_btl_get(endpoint, &get));
    pincache_btl_progress(left->btl);
    pincache_btl_flush(left->module, transfer->context[1]);
    if (!matches_pattern(get.local, get.length, 1))
        ck_abort_msg("the flush at depth %u returned before its get completed", callback_depth);
    callback_depth--;
}

/* Index 1 flushes the endpoint instead of the module. */
START_TEST(done_callbacks_that_flush_nest_to_a_bounded_depth)
{
    constexpr size_t COUNT = 200;
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    struct registered_buffer local = create_buffer(left, 4096, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(right, 4096, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer put = make_transfer(local, remote, 8, nullptr);

    fill_pattern(remote.data, 8, 1);
    nested_get = make_transfer(local, remote, 8, &counter);
    put.remote += 8;
    put.done = get_and_flush;
    put.context[1] = _i ? endpoint : nullptr;
    for (size_t i = 0; i < COUNT; i++) {
        put.local = local.data + 8 * i;
        ASSERT_SUCCESS(pincache_btl_put(endpoint, &put));
    }
    WAIT_UNTIL(counter.count == COUNT);
    ck_assert_uint_eq(max_callback_depth, 32);
}
END_TEST

static struct pincache_btl_transfer offered_get;

static void start_get_if_tagged(struct node *, struct pincache_btl_endpoint *from, uint8_t tag,
                                void *, size_t)
{
    if (tag)
        ASSERT_SUCCESS(pincache_btl_get(from, &offered_get));
}

/* The get starts in the message's callback or later, and reads all or half of the offered range. */
START_TEST(get_after_an_offer_reads_the_current_bytes)
{
    constexpr int MAX_LENGTH = 300000;
    struct registered_buffer source = create_buffer(left, MAX_LENGTH, ALL_ACCESS);
    struct registered_buffer destination = create_buffer(right, MAX_LENGTH, ALL_ACCESS);
    struct pincache_btl_endpoint *endpoint = connect_nodes(left, right);
    unsigned seed = 1;

    right->on_message = start_get_if_tagged;
    for (uint32_t round = 0; round < (is_verbs_selected() ? 5 : 150); round++) {
        size_t length = MAX_LENGTH - rand_r(&seed) % (MAX_LENGTH * 2 / 3);
        bool is_from_callback = rand_r(&seed) % 16;
        struct pincache_btl_message *message;
        struct completion_counter counter = {};

        fill_pattern(source.data, length, round);
        ASSERT_SUCCESS(pincache_btl_register(left->module, source.data, length,
                                             PINCACHE_REMOTE_READ, &source.registration));
        offered_get =
            make_transfer(destination, source, length >> (rand_r(&seed) % 16 == 0), &counter);
        ASSERT_SUCCESS(pincache_btl_alloc(left->module, 0, &message));
        message->offer = source.registration->key;
        ASSERT_SUCCESS(pincache_btl_send(endpoint, is_from_callback, message));
        send_numbered_message(endpoint, 0, round, 100);
        WAIT_UNTIL(right->received_count == 2 * round + 2);
        if (!is_from_callback)
            ASSERT_SUCCESS(pincache_btl_get(right->last_sender, &offered_get));
        WAIT_UNTIL(counter.count == 1);
        ck_assert(counter.status == 0 &&
                  matches_pattern(destination.data, offered_get.length, round));
        pincache_btl_deregister(source.registration);
    }
}
END_TEST

void add_transfer_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "transfers");

    tcase_add_loop_test(tcase, put_and_get_move_exactly_their_bytes, 0, 4);
    tcase_add_loop_test(tcase, bidirectional_mixed_traffic_arrives_intact, 0, 3);
    tcase_add_test(tcase, ordered_put_is_in_place_before_a_later_message);
    tcase_add_test(tcase, thousands_of_queued_transfers_complete);
    tcase_add_loop_test(tcase, atomics_update_the_word_and_return_its_old_value, 0, 4);
    tcase_add_test(tcase, invalid_transfers_and_registrations_are_refused);
    tcase_add_test(tcase, missing_access_right_is_enforced);
    tcase_add_test(tcase, read_only_memory_can_be_sent_and_read);
    tcase_add_loop_test(tcase, reused_buffers_hit_and_remapped_buffers_miss, 0, 2);
    tcase_add_test(tcase, callback_can_flush);
    tcase_add_loop_test(tcase, done_callbacks_that_flush_nest_to_a_bounded_depth, 0, 2);
    tcase_add_test(tcase, get_after_an_offer_reads_the_current_bytes);
}
