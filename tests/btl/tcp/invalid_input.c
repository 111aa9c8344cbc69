/* Authenticated peers that violate the protocol. */
#include "tests/btl/tcp/cases.h"

#include <endian.h>
#include <stdcountof.h>

static constexpr size_t PAGE_BYTES = 4096;

/* Writes a frame that is valid in most cases, and accesses `buffer` or the bytes around it. */
static size_t make_random_frame(unsigned *seed, struct registered_buffer buffer, uint8_t *out)
{
    /* Responses are rare, because each one is unsolicited and ends the connection. */
    enum pc_frame_type max_type = rand_r(seed) % 16 ? PC_FRAME_ATOMIC : PC_FRAME_DATA;
    size_t max_length = rand_r(seed) % 4 ? 100 : 2 * PAGE_BYTES;
    struct pc_frame frame = make_request(PC_FRAME_MESSAGE + rand_r(seed) % max_type, buffer, 0);

    frame.length = rand_r(seed) % max_length;
    frame.address += rand_r(seed) % (PAGE_BYTES + 64) - 32;
    frame.value = rand_r(seed);
    if (frame.type == PC_FRAME_ATOMIC) {
        frame.operation = rand_r(seed) % (PINCACHE_BTL_XOR + 1);
        frame.length = rand_r(seed) % 2 ? 4 : 8;
    }

    size_t header_size = pc_frame_encode(&frame, out);
    size_t data_size = frame.type == PC_FRAME_PUT ? frame.length
                       : frame.type == PC_FRAME_MESSAGE
                           ? frame.length + pc_frame_get_padding(frame.length)
                           : 0;

    if (rand_r(seed) % 16 == 0) {
        size_t index = rand_r(seed) % header_size;

        out[index] ^= 1 << rand_r(seed) % 8;
    }
    memset(out + header_size, 0x80 | rand_r(seed), data_size);
    return header_size + data_size;
}

/* The peers have the key of the second of three pages. The other two contain GUARD_BYTE. */
START_TEST(random_frames_affect_only_their_connection_and_their_registration)
{
    constexpr char GUARD_BYTE = 0x5a;
    static uint8_t bytes[3 * PAGE_BYTES];
    char *pages = memset(map_pages(3 * PAGE_BYTES), GUARD_BYTE, 3 * PAGE_BYTES);
    struct registered_buffer buffer =
        register_buffer(right, memset(pages + PAGE_BYTES, 0, PAGE_BYTES), PAGE_BYTES, ALL_ACCESS);
    unsigned seed = 1;
    int protocol_error_count = 0;

    right->skip_payload_check = true; /* a corrupted tag can be that of a numbered message */
    for (int round = 0; round < 1000; round++) {
        int fd = raw_authenticate(right, 100 + round);
        ssize_t received_size;

        right->error = 0;
        for (int i = 0; i < 12; i++) {
            size_t size = make_random_frame(&seed, buffer, bytes);
            size_t first_part_size = rand_r(&seed) % size;

            send(fd, bytes, first_part_size, MSG_NOSIGNAL);
            pincache_btl_progress(right->btl);
            send(fd, bytes + first_part_size, size - first_part_size, MSG_NOSIGNAL);
        }
        shutdown(fd, SHUT_WR);
        do {
            progress_node(right);
            received_size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
            if (received_size > 0 && memmem(bytes, received_size, pages, 8))
                ck_abort_msg("round %d has read outside the registration", round);
        } while (received_size > 0 || (received_size < 0 && errno == EAGAIN));
        close(fd);
        progress_node(right);
        protocol_error_count += right->error == -EPROTO;
    }
    for (size_t i = 0; i < PAGE_BYTES; i++)
        ck_assert(pages[i] == GUARD_BYTE && pages[2 * PAGE_BYTES + i] == GUARD_BYTE);
    ck_assert_int_gt(protocol_error_count, 50);
    ck_assert_uint_gt(right->received_count, 1000);
    connect_nodes(left, right);
    right->error_count = 0;
}
END_TEST

START_TEST(invalid_header_fails_the_connection)
{
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);

    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_MESSAGE,
                                           .length = PC_FRAME_MAX_MESSAGE_LENGTH + 1});
    expect_error(right, -EPROTO, "*invalid frame header (type 1, *length 131073)");
}
END_TEST

/* The node's request is for 8 bytes. With PC_FRAME_NONE, it sends none. */
static const struct {
    enum pc_frame_type request_type;
    struct pc_frame response;
} mismatches[] = {
    {PC_FRAME_GET, {.type = PC_FRAME_DATA, .length = 16}},
    {PC_FRAME_GET, {.type = PC_FRAME_DATA, .length = 4}},
    {PC_FRAME_GET, {.type = PC_FRAME_STATUS}},
    {PC_FRAME_PUT, {.type = PC_FRAME_DATA, .length = 8}},
    {PC_FRAME_NONE, {.type = PC_FRAME_DATA, .length = 8}},
    {PC_FRAME_NONE, {.type = PC_FRAME_STATUS}},
};

START_TEST(response_that_does_not_match_its_request_fails_the_connection)
{
    enum pc_frame_type request_type = mismatches[_i].request_type;
    struct registered_buffer local = create_buffer(right, PAGE_BYTES, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, local, 8, &counter);
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);

    if (request_type) {
        ASSERT_SUCCESS((request_type == PC_FRAME_GET ? pincache_btl_get : pincache_btl_put)(
            right->last_sender, &transfer));
        ck_assert_int_eq(raw_receive_header(fd).type, request_type);
    }
    raw_send_header(fd, &mismatches[_i].response);
    send(fd, "0123456789abcdef", 16, MSG_NOSIGNAL);
    expect_error(right, -EPROTO, "*matches no pending request");
    if (request_type) {
        WAIT_UNTIL(counter.count == 1);
        ck_assert_int_eq(counter.status, -EPROTO);
    }
    ck_assert(local.data[0] == 0 && local.data[8] == 0);
}
END_TEST

/* pincache_btl_atomic() rejects a misaligned address, so only a raw peer can send one. */
START_TEST(misaligned_atomic_is_denied)
{
    struct registered_buffer buffer = create_buffer(right, PAGE_BYTES, ALL_ACCESS);
    struct pc_frame request = make_request(PC_FRAME_ATOMIC, buffer, 8);
    int fd = raw_authenticate(right, RAW_PEER_NAME);

    request.operation = PINCACHE_BTL_SWAP;
    request.value = UINT64_MAX;
    request.address += 4;
    raw_send_header(fd, &request);
    ck_assert(raw_receive_header(fd).is_denied);
    ck_assert_int_eq(buffer.data[4], 0);
}
END_TEST

static void send_striped_put(int fd, struct registered_buffer buffer, size_t length)
{
    struct pc_frame request = make_request(PC_FRAME_PUT, buffer, length);

    request.is_striped = true;
    raw_send_header(fd, &request);
}

/* Index 0 sends a REMAINDER alone, 1 one that is too long, and 2 another frame in its place. */
START_TEST(invalid_remainder_fails_the_connection)
{
    struct registered_buffer buffer = create_buffer(right, PAGE_BYTES, ALL_ACCESS);
    int fd = raw_connect_and_send(right, RAW_PEER_NAME);

    if (_i > 0)
        send_striped_put(fd, buffer, 8);
    raw_send_header(fd, &(struct pc_frame){.type = _i == 2 ? PC_FRAME_MESSAGE : PC_FRAME_REMAINDER,
                                           .length = _i == 1 ? 16 : 0});
    expect_error(right, -EPROTO, "*is not the remainder of a striped frame");
}
END_TEST

/* Returns a data socket of the raw peer's connection to `right`. */
static int open_data_socket(void)
{
    uint8_t handshake[PC_HANDSHAKE_SIZE];
    int fd = raw_connect(right);

    make_handshake(HANDSHAKE_LINK_REQUEST, RAW_PEER_NAME, decode_modex(right).request_secret,
                   handshake);
    send(fd, handshake, sizeof(handshake), 0);
    ck_assert_int_eq(recv(fd, handshake, sizeof(handshake), MSG_WAITALL), sizeof(handshake));
    return fd;
}

/* The first frame has ended, and the second is in progress. Both have 16 bytes. */
static const struct {
    struct pc_segment_header header;
    bool is_valid;
} segments[] = {
    {{2, 8, 8}, true}, {{1, 8, 8}, false}, {{2, 9, 8}, false}, {{2, UINT64_MAX - 3, 8}, false}};

/* The segment is sent first, so it must wait for its frame, unless that is an earlier one. */
START_TEST(segment_is_written_only_within_its_frame)
{
    struct registered_buffer buffer = create_buffer(right, PAGE_BYTES, ALL_ACCESS);
    int fd = raw_connect_and_send(right, RAW_PEER_NAME), data_fd = open_data_socket();
    struct pc_segment_header header = segments[_i].header;
    uint64_t words[] = {htole64(header.frame_number), htole64(header.offset),
                        htole64(header.length), UINT64_MAX};

    send_striped_put(fd, buffer, 16);
    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_REMAINDER});
    ck_assert(!raw_receive_header(fd).is_denied);
    send(data_fd, words, sizeof(words), 0);
    progress_for_seconds(0.02);
    ck_assert_int_eq(buffer.data[12], 0);
    send_striped_put(fd, buffer, 16);
    ck_assert_int_eq(recv(data_fd, &(char){}, 1, 0) == 1, segments[_i].is_valid);
    pincache_btl_deregister(buffer.registration); /* takes the lock, for ThreadSanitizer */
    ck_assert_int_eq(buffer.data[12] != 0, segments[_i].is_valid);
}
END_TEST

void add_invalid_input_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "invalid input");

    tcase_add_test(tcase, random_frames_affect_only_their_connection_and_their_registration);
    tcase_add_test(tcase, invalid_header_fails_the_connection);
    tcase_add_loop_test(tcase, response_that_does_not_match_its_request_fails_the_connection, 0,
                        countof(mismatches));
    tcase_add_test(tcase, misaligned_atomic_is_denied);
    tcase_add_loop_test(tcase, invalid_remainder_fails_the_connection, 0, 3);
    tcase_add_loop_test(tcase, segment_is_written_only_within_its_frame, 0, countof(segments));
}
