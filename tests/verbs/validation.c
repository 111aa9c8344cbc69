/*
 * Each test makes one field of a peer's input invalid, and checks the one guard against it.
 * invalid_input.c has the tests with random input. Every target is a node of this process.
 */
#include "tests/verbs/common.h"
#include "tests/verbs/raw_peer.h"

#include "btl/verbs/eager_rdma.h"
#include "proc/modex.h"

/* Enough messages in each direction for both nodes to open their eager-RDMA rings. */
static constexpr int RING_WARMUP_COUNT = 20;

static void *get_request_data(const struct ibv_send_wr *request)
{
    return (void *)(uintptr_t)request->sg_list->addr;
}

static void open_rings(struct node *a, struct node *b)
{
    for (int i = 0; i < RING_WARMUP_COUNT; i++)
        exchange_messages(a, b);
}

static bool increment_length(struct ibv_send_wr *request)
{
    if (request->opcode != IBV_WR_SEND)
        return false;
    ((struct pc_verbs_send_header *)get_request_data(request))->length += htole16(1);
    return true;
}

static bool increment_connection_index(struct ibv_send_wr *request)
{
    if (request->opcode != IBV_WR_SEND)
        return false;
    ((struct pc_verbs_send_header *)get_request_data(request))->connection_index += htole32(1);
    return true;
}

/* With _i == 1, the index is that of the receiver's connection to another peer. */
START_TEST(send_with_invalid_header_fails_its_connection)
{
    struct node *a = open_node(1), *b = open_node(2), *other_peer = open_node(3);

    exchange_messages(a, b);
    exchange_messages(other_peer, b);
    b->skip_payload_check = true;
    fake_device.edit_request = _i ? increment_connection_index : increment_length;
    send_next_message(a, add_peer(a, b), 100);
    WAIT_UNTIL(b->error_count || b->received_count == 3);
    ck_assert_uint_eq(b->received_count, 2);
    expect_error(b, -EPROTO,
                 _i ? "*peer *0,1*connection_index 1 instead of 0"
                    : "*peer *0,1*length (101) at offset 0 exceeds the 108 bytes received");
    exchange_messages(other_peer, b);
}
END_TEST

/* The request is inline, so its data needs no registration. The checksum is valid. */
static bool extend_ring_message(struct ibv_send_wr *request)
{
    static struct {
        struct pc_eager_header header;
        char data[PC_EAGER_DATA_SIZE + 8];
    } message;

    if (request->sg_list->length != sizeof(struct pc_eager_slot))
        return false;
    memcpy(&message, get_request_data(request), sizeof(struct pc_eager_slot));
    message.header.length = sizeof(message.data);
    message.header.checksum = pc_eager_compute_checksum(&message.header, sizeof(message.data));
    *request->sg_list = (struct ibv_sge){.addr = (uintptr_t)&message, .length = sizeof(message)};
    return true;
}

START_TEST(ring_message_longer_than_its_slot_is_not_delivered)
{
    struct node *a = open_node(1), *b = open_node(2);

    open_rings(a, b);
    b->skip_payload_check = true;
    fake_device.edit_request = extend_ring_message;
    send_next_message(a, add_peer(a, b), PC_EAGER_DATA_SIZE);
    WAIT_UNTIL(!fake_device.edit_request);
    progress_for_seconds(0.3);
    ck_assert_uint_eq(b->received_count, RING_WARMUP_COUNT);
}
END_TEST

static bool raise_ring_limit(struct ibv_send_wr *request)
{
    if (request->opcode != IBV_WR_SEND)
        return false;
    ((struct pc_verbs_send_header *)get_request_data(request))->ring_limit += PC_EAGER_SLOTS;
    return true;
}

static void count_message(void *count, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    ++*(atomic_uint *)count;
}

/*
 * `a` gets too high a limit, and writes one message more than the ring has slots while the progress
 * thread of `b` holds all of them. The assertion in the send of `b` checks the count of held slots.
 */
START_TEST(ring_overrun_does_not_corrupt_slot_count)
{
    constexpr uint8_t HANDLER_TAG = 10;
    struct node *a = open_node(1), *b = open_node(2);
    static atomic_uint handled_count;

    open_rings(a, b);
    fake_device.edit_request = raise_ring_limit;
    send_next_message(b, add_peer(b, a), 200);
    WAIT_UNTIL(a->received_count == RING_WARMUP_COUNT + 1);
    b->skip_payload_check = b->progress_disabled = true;
    pincache_btl_set_handler(a->btl, HANDLER_TAG, count_message, &handled_count); /* no ring */
    pincache_btl_set_handler(b->btl, HANDLER_TAG, count_message, &handled_count);
    for (unsigned i = 1; i <= PC_EAGER_SLOTS + 1; i++) {
        send_next_message(a, add_peer(a, b), 8);
        progress_all_nodes();
        if (i >= PC_EAGER_SLOTS) { /* the handler runs after `b` has read the earlier slots */
            ASSERT_SUCCESS(
                pincache_btl_send_now(add_peer(a, b), HANDLER_TAG, nullptr, 0, nullptr, 0));
            WAIT_UNTIL(handled_count > i - PC_EAGER_SLOTS);
        }
    }
    send_next_message(b, add_peer(b, a), 200);
    b->progress_disabled = false;
    WAIT_UNTIL(b->received_count == RING_WARMUP_COUNT + PC_EAGER_SLOTS + 1);
    exchange_messages(a, b);
}
END_TEST

static bool clear_limits(struct ibv_send_wr *request)
{
    struct pc_verbs_packet *packet = get_request_data(request);

    packet->private_data.max_transfer_log2 = packet->private_data.max_reads = 0;
    return packet->kind == PC_PACKET_CONFIRM;
}

START_TEST(zero_transfer_and_read_limits_do_not_stall_transfers)
{
    set_environment("VERBS_CONNECT=ud", "");
    struct node *a = open_node(1), *b = open_node(2);
    struct registered_buffer local = create_buffer(a, 4096, ALL_ACCESS);
    struct registered_buffer remote = create_buffer(b, 4096, ALL_ACCESS);

    fake_device.edit_request = clear_limits;
    fill_pattern(remote.data, 24, 1);
    assert_transfer_succeeds(pincache_btl_get, add_peer(a, b), local, remote, 24);
    ck_assert(matches_pattern(local.data, 24, 1));
    ck_assert_uint_eq(fake_device.reads, 3); /* of 8 bytes each */
}
END_TEST

/* The reply to an unauthenticated request shows that all earlier packets have been processed. */
static void wait_for_target(struct raw_peer *raw_peer, uint64_t token)
{
    struct pc_verbs_packet request = {.kind = PC_PACKET_REQUEST, .token = token};

    raw_send_and_wait(raw_peer, &request);
}

/* The raw peer uses the name of `b`, so that `a` has an endpoint that shows the state. */
START_TEST(confirmation_with_wrong_token_is_ignored)
{
    struct node *a = open_node(RAW_TARGET_NAME), *b = open_node(2);
    struct pincache_btl_endpoint *endpoint = add_peer(a, b);
    struct raw_peer *raw_peer = raw_open_peer(a->btl);
    struct pc_verbs_packet packet = raw_make_request(raw_peer, b->name);

    packet.target_index = raw_send_and_wait(raw_peer, &packet).private_data.connection_index;
    packet.kind = PC_PACKET_CONFIRM;
    packet.token++;
    raw_send_datagram(raw_peer, &packet, sizeof(packet));
    wait_for_target(raw_peer, 1000);
    ck_assert(!pincache_btl_ready(endpoint));
    packet.token--;
    raw_send_datagram(raw_peer, &packet, sizeof(packet));
    WAIT_UNTIL(pincache_btl_ready(endpoint));
}
END_TEST

/* Each receive buffer first gets a whole request, so that its stale last byte is a valid `kind`. */
START_TEST(truncated_datagram_is_ignored)
{
    constexpr int RECEIVE_BUFFER_COUNT = 8; /* with "small-limits" */

    set_environment("", "small-limits");
    struct node *a = open_node(RAW_TARGET_NAME);
    set_environment("", "");
    struct raw_peer *raw_peer = raw_open_peer(a->btl);
    struct pc_verbs_packet request = raw_make_request(raw_peer, 2);
    unsigned long queue_pair_count = fake_device.queue_pairs;

    for (int i = 0; i < RECEIVE_BUFFER_COUNT; i++)
        wait_for_target(raw_peer, 1000 + i);
    raw_send_datagram(raw_peer, &request, sizeof(request) - 1);
    wait_for_target(raw_peer, 2000);
    ck_assert_uint_eq(fake_device.queue_pairs, queue_pair_count);
}
END_TEST

/* _i selects the address that lacks its last byte: rdma_cm's (0), UD's (1) or the port's (2). */
START_TEST(truncated_modex_address_is_rejected)
{
    struct pincache_btl_endpoint *endpoint;
    struct pc_modex modex;
    void *encoded_modex;
    size_t size;

    set_environment(_i ? "VERBS_CONNECT=ud TIMEOUT=4s" : "VERBS_CONNECT=rdmacm TIMEOUT=4s", "");
    struct node *a = open_node(1), *b = open_node(2);
    const void *valid_modex = pincache_btl_modex(b->btl, &size);

    ASSERT_SUCCESS(pc_modex_decode(b->name, valid_modex, size, &modex));
    if (_i == 2)
        modex.ports[0].bytes.size = sizeof(struct pc_verbs_address) - 1;
    else
        modex.ports[0].methods[0].bytes.size--;
    ASSERT_SUCCESS(pc_modex_encode(&modex, &encoded_modex, &size));
    ck_assert_int_eq(pincache_btl_add_peer(a->btl, b->name, encoded_modex, size, &endpoint),
                     _i == 2 ? -EHOSTUNREACH : 0);
    if (_i < 2) {
        send_next_message(a, endpoint, 1);
        WAIT_UNTIL(a->error_count || b->received_count);
        ck_assert_uint_eq(b->received_count, 0);
        expect_error(a, -EPROTO, "*address in its modex has [13] bytes, not [24]");
    }
}
END_TEST

/*
 * `b` still holds a buffer of the first connection when the second one reuses its index. If that
 * buffer were posted to the second, the assertion in the next send of `b` would fail.
 */
START_TEST(buffer_of_closed_connection_is_not_reposted)
{
    set_environment("VERBS_SHARED_QUEUE=off", "");
    struct node *a = open_node(1), *b = open_node(2);
    struct pincache_btl_endpoint *to_a = add_peer(b, a);

    exchange_messages(a, b);
    b->progress_disabled = true;
    send_next_message(a, add_peer(a, b), 8);
    pincache_btl_remove_endpoint(add_peer(a, b));
    WAIT_UNTIL(!pincache_btl_ready(to_a));
    send_next_message(a, add_peer(a, b), 8);
    WAIT_UNTIL(pincache_btl_ready(to_a));
    b->progress_disabled = false;
    WAIT_UNTIL(b->received_count == 3);
    exchange_messages(b, a);
}
END_TEST

void add_validation_tests(TCase *test_case)
{
    tcase_add_loop_test(test_case, send_with_invalid_header_fails_its_connection, 0, 2);
    tcase_add_test(test_case, ring_message_longer_than_its_slot_is_not_delivered);
    tcase_add_test(test_case, ring_overrun_does_not_corrupt_slot_count);
    tcase_add_test(test_case, zero_transfer_and_read_limits_do_not_stall_transfers);
    tcase_add_test(test_case, confirmation_with_wrong_token_is_ignored);
    tcase_add_test(test_case, truncated_datagram_is_ignored);
    tcase_add_loop_test(test_case, truncated_modex_address_is_rejected, 0, 3);
    tcase_add_test(test_case, buffer_of_closed_connection_is_not_reposted);
}
