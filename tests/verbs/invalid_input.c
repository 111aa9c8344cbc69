/*
 * Invalid input: unauthenticated requests on both connection methods, and malformed requests,
 * messages and port records from authenticated peers. Every target is a node of this process.
 */
#include "tests/verbs/common.h"
#include "tests/verbs/raw_peer.h"

#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

static unsigned seed = 1;

static void corrupt_bytes(void *data, size_t size, int count)
{
    while (count--)
        ((uint8_t *)data)[rand_r(&seed) % size] ^= 1 + rand_r(&seed) % 255;
}

/*
 * Makes `request` invalid, and returns the number of bytes to send. iteration % 4 selects random
 * bytes (0), a wrong secret (1), a truncated request (2) or an empty one (3).
 */
static size_t corrupt_request(void *request, size_t size, int iteration)
{
    if (iteration % 4 == 0)
        corrupt_bytes(request, size, 500);
    if (iteration % 4 == 1)
        corrupt_bytes((char *)request + PC_HANDSHAKE_SIZE - PC_SECRET_SIZE, PC_SECRET_SIZE, 1);
    return iteration % 4 < 2 ? size : iteration % 4 == 2 ? PC_HANDSHAKE_SIZE / 2 : 0;
}

static void assert_bare_rejection(const struct pc_verbs_private_data *response)
{
    const struct pc_verbs_private_data expected = {.handshake = "PCB\2\4"};

    if (memcmp(response, &expected, sizeof(expected)) != 0)
        ck_abort_msg(
            "the rejection of an unauthenticated request has nonzero fields besides its status");
}

static void send_invalid_ud_request(struct raw_peer *raw_peer, int iteration)
{
    struct pc_verbs_packet packet = raw_make_request(raw_peer, 100 + iteration);
    size_t size = corrupt_request(&packet, sizeof(packet), iteration);

    if (iteration % 4 == 1) {
        packet = raw_send_and_wait(raw_peer, &packet);
        assert_bare_rejection(&packet.private_data);
        return;
    }
    packet.kind = rand_r(&seed) % (PC_PACKET_RESUME_REFUSAL + 2);
    packet.target_index = htole32(rand_r(&seed) % 20);
    raw_send_datagram(raw_peer, &packet, size);
}

static void send_invalid_rdma_cm_request(struct raw_peer *raw_peer, int iteration)
{
    struct sockaddr_in target_address = {.sin_family = AF_INET,
                                         .sin_addr.s_addr = inet_addr("192.0.2.1")};
    struct pc_verbs_private_data request = raw_make_request(raw_peer, 100 + iteration).private_data;
    struct rdma_conn_param parameters = {.private_data = &request,
                                         .private_data_len =
                                             corrupt_request(&request, sizeof(request), iteration),
                                         .qp_num = 99};
    struct rdma_cm_id *id;

    memcpy(&target_address.sin_port, raw_get_method_data(raw_peer, PINCACHE_CONNECT_RDMACM).data,
           sizeof(target_address.sin_port));
    if (rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) < 0 ||
        rdma_resolve_addr(id, nullptr, (struct sockaddr *)&target_address, 60000) < 0 ||
        rdma_resolve_route(id, 60000) < 0 || rdma_connect(id, &parameters) == 0 ||
        id->event->event != RDMA_CM_EVENT_REJECTED)
        ck_abort_msg("request %d was not rejected: %s", iteration, strerror(errno));
    assert_bare_rejection(id->event->param.conn.private_data);
    rdma_destroy_id(id);
}

/* An unauthenticated peer gets no queue pair, and therefore no access to memory. */
START_TEST(unauthenticated_requests_do_not_affect_peers)
{
    struct node *a = open_node(RAW_TARGET_NAME), *b = open_node(2);
    struct raw_peer *raw_peer = raw_open_peer(a->btl);
    unsigned long queue_pairs;

    exchange_messages(a, b);
    queue_pairs = fake_device.queue_pairs;
    for (int iteration = 0; iteration < select_iteration_count(40, 1000); iteration++) {
        send_invalid_ud_request(raw_peer, iteration);
        send_invalid_rdma_cm_request(raw_peer, iteration);
        exchange_messages(a, b);
    }
    ck_assert_uint_eq(fake_device.queue_pairs, queue_pairs);
    set_environment("VERBS_CONNECT=ud", "");
    exchange_messages(open_node(3), a);
    close_node(a);
}
END_TEST

/* The secret is valid. The GID is left intact, so that no packet goes to another address. */
START_TEST(malformed_requests_do_not_affect_other_connections)
{
    constexpr size_t PARAMETERS_OFFSET =
        offsetof(struct pc_verbs_packet, private_data.control_address);
    struct node *a = open_node(RAW_TARGET_NAME), *b = open_node(2);
    struct raw_peer *raw_peer = raw_open_peer(a->btl);
    int iteration_count = select_iteration_count(40, 1000);

    exchange_messages(a, b);
    for (int iteration = 0; iteration < iteration_count; iteration++) {
        struct pc_verbs_packet valid_request = raw_make_request(raw_peer, 100 + iteration),
                               packet = valid_request;

        corrupt_bytes((char *)&packet + PARAMETERS_OFFSET, sizeof(packet) - PARAMETERS_OFFSET,
                      1 + iteration % 8);
        packet.address.gid = valid_request.address.gid;
        raw_send_datagram(raw_peer, &packet, sizeof(packet));
        packet.kind = 1 + rand_r(&seed) % PC_PACKET_RESUME_REFUSAL;
        packet.target_index = htole32(rand_r(&seed) % (iteration + 2));
        raw_send_datagram(raw_peer, &packet, sizeof(packet));
        /* The rejection of this request proves that the target has processed the two above. */
        send_invalid_ud_request(raw_peer, 4 * (iteration_count + iteration) + 1);
    }
    ck_assert_uint_gt(fake_device.queue_pairs, iteration_count / 2);
    send_next_message(a, add_peer(a, b), 500);
    send_next_message(b, add_peer(b, a), 500);
    WAIT_UNTIL(a->received_counts[2] == 2 && b->received_counts[RAW_TARGET_NAME] == 2);
}
END_TEST

/*
 * Each session ends in a protocol error, or with an eager-RDMA slot whose checksum never becomes
 * valid.
 */
START_TEST(corrupt_messages_do_not_affect_other_connections)
{
    int protocol_error_count = 0;

    set_environment(_i ? "VERBS_SHARED_QUEUE=off" : "", "");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    struct node *faulty_peer = open_node(3);
    for (int session = 0; session < select_iteration_count(6, 100); session++) {
        struct pincache_btl_endpoint *to_a = add_peer(faulty_peer, a),
                                     *to_faulty_peer = add_peer(a, faulty_peer);

        a->received_counts[3] = faulty_peer->sent_counts[1] = faulty_peer->received_counts[1] =
            a->sent_counts[3] = 0;
        for (int i = 0; i < (session % 3 ? 1 : 18); i++)
            exchange_messages(faulty_peer, a);
        a->skip_payload_check = true;
        set_environment("", "corrupt");
        for (int i = 0; i < 60 && pincache_btl_ready(to_a); i++) {
            struct pincache_btl_message *message;

            if (pincache_btl_alloc(faulty_peer->module, rand_r(&seed) % 300, &message) == 0 &&
                pincache_btl_send(to_a, 0, message) < 0)
                pincache_btl_free(message);
            if (rand_r(&seed) % 4)
                progress_all_nodes();
        }
        progress_all_nodes();
        WAIT_UNTIL(pincache_btl_ready(to_a) || faulty_peer->error);
        set_environment("", "");
        pincache_btl_remove_endpoint(to_a);
        WAIT_UNTIL(!pincache_btl_ready(to_faulty_peer));
        progress_all_nodes();
        protocol_error_count += a->error == -EPROTO;
        pincache_btl_remove_endpoint(to_faulty_peer);
        progress_all_nodes();
        a->error = a->error_count = faulty_peer->error = faulty_peer->error_count = 0;
        a->skip_payload_check = false;
        exchange_messages(a, b);
    }
    ck_assert_int_gt(protocol_error_count, 0);
}
END_TEST

/* Each record is rejected, connects, or causes an error. Its GID is left intact, as above. */
START_TEST(malformed_port_records_never_hang_connect)
{
    int rejected_count = 0, failed_count = 0;

    set_environment("TIMEOUT=1s", "");
    struct node *a = open_node(1);
    struct node *b = open_node(2);
    for (int iteration = 0; iteration < select_iteration_count(12, 120); iteration++) {
        uint8_t record[sizeof(struct pc_verbs_record)], method_data[2][8];
        struct pincache_btl_endpoint *endpoint;
        struct pc_modex modex;
        struct pc_port *port = &modex.ports[0];
        size_t size;
        const void *valid_modex = pincache_btl_modex(b->btl, &size);
        void *encoded_modex;

        ASSERT_SUCCESS(pc_modex_decode(2, valid_modex, size, &modex));
        port->bytes.data = memcpy(record, port->bytes.data, port->bytes.size);
        corrupt_bytes(record, offsetof(struct pc_verbs_address, gid), iteration % 2);
        if (iteration % 6 == 5)
            port->bytes.size = rand_r(&seed) % port->bytes.size;
        for (int i = 0; i < 2; i++) {
            struct pc_bytes *bytes = &port->methods[i].bytes;

            bytes->data = memcpy(method_data[i], bytes->data, bytes->size);
            if (rand_r(&seed) % 2)
                bytes->size = rand_r(&seed) % bytes->size;
            else if (rand_r(&seed) % 4 == 0)
                corrupt_bytes(method_data[i], bytes->size, 1);
        }
        corrupt_bytes(&port->methods[iteration % 2].id, 1, iteration % 5 == 0);
        ASSERT_SUCCESS(pc_modex_encode(&modex, &encoded_modex, &size));
        if (pincache_btl_add_peer(a->btl, 2, encoded_modex, size, &endpoint) < 0) {
            rejected_count++;
        } else {
            pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0);
            WAIT_UNTIL(a->error || pincache_btl_ready(endpoint));
            failed_count += a->error != 0;
            a->error = a->error_count = 0;
            pincache_btl_remove_endpoint(endpoint);
            pincache_btl_remove_endpoint(add_peer(b, a));
        }
        free(encoded_modex);
    }
    ck_assert(rejected_count > 0 && failed_count > 0);
}
END_TEST

void add_invalid_input_tests(TCase *test_case)
{
    tcase_add_test(test_case, unauthenticated_requests_do_not_affect_peers);
    tcase_add_test(test_case, malformed_requests_do_not_affect_other_connections);
    tcase_add_loop_test(test_case, corrupt_messages_do_not_affect_other_connections, 0, 2);
    tcase_add_test(test_case, malformed_port_records_never_hang_connect);
}
