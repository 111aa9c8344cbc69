/* The parts of the tcp transport that need no socket: frame headers and route selection. */
#include "btl/tcp/route.h"
#include "btl/tcp/wire.h"
#include "tests/support/suite.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdcountof.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static unsigned get_random_below(unsigned bound)
{
    static unsigned seed = 1;

    return rand_r(&seed) % bound;
}

/*
 * Most bytes are 0 or small, as in a valid header. The allocation has exactly `size` bytes, so that
 * AddressSanitizer detects a read past them.
 */
static uint8_t *allocate_random_bytes(size_t size)
{
    uint8_t *bytes = malloc(MAX(size, 1));

    for (size_t i = 0; i < size; i++)
        bytes[i] = i == 0                ? get_random_below(PC_FRAME_REMAINDER + 2)
                   : get_random_below(6) ? 0
                                         : get_random_below(get_random_below(2) ? 9 : 256);
    return bytes;
}

START_TEST(every_decoded_header_encodes_to_the_same_bytes)
{
    unsigned decoded_type_mask = 0;

    for (int round = 0; round < 500'000; round++) {
        size_t size = get_random_below(PC_FRAME_MAX_HEADER_SIZE + 8);
        uint8_t *bytes = allocate_random_bytes(size), encoded[PC_FRAME_MAX_HEADER_SIZE];
        struct pc_frame frame;
        ssize_t header_size = pc_frame_decode(bytes, size, &frame);

        if (header_size > 0) {
            size_t data_size =
                (frame.type == PC_FRAME_PUT || frame.type >= PC_FRAME_DATA) && !frame.is_striped
                    ? frame.length
                    : 0;

            decoded_type_mask |= 1 << frame.type;
            if ((size_t)header_size > size || (header_size + data_size) % PC_FRAME_ALIGNMENT != 0 ||
                pc_frame_encode(&frame, encoded) != (size_t)header_size ||
                memcmp(encoded, bytes, header_size - header_size % PC_FRAME_ALIGNMENT) != 0 ||
                pc_frame_decode(bytes, header_size - 1, &frame) != 0)
                ck_abort_msg("round %d: frame type %d", round, bytes[0]);
        }
        free(bytes);
    }
    ck_assert_uint_eq(decoded_type_mask, (2 << PC_FRAME_REMAINDER) - (1 << PC_FRAME_MESSAGE));
}
END_TEST

static const uint8_t invalid_headers[][PC_FRAME_MAX_HEADER_SIZE] = {
    {PC_FRAME_NONE},
    {PC_FRAME_REMAINDER + 1},
    {PC_FRAME_PUT, [2] = 2},              /* is_striped is no Boolean */
    {PC_FRAME_MESSAGE, [2] = 1},          /* a reserved byte */
    {PC_FRAME_MESSAGE, [4] = 1, [6] = 2}, /* a length of 128 KiB + 1 */
    {PC_FRAME_CONTROL, 3},                /* no enum pc_frame_state */
    {PC_FRAME_PUT, 2},                    /* is_ordered is no Boolean */
    {PC_FRAME_GET, [4] = 1},              /* a reserved byte */
    {PC_FRAME_GET, [15] = 0x80},          /* a length above PTRDIFF_MAX */
    {PC_FRAME_ATOMIC},                    /* a length of 0 */
    {PC_FRAME_ATOMIC, [4] = 2},
    {PC_FRAME_ATOMIC, PINCACHE_BTL_XOR + 1, [4] = 8},
    {PC_FRAME_STATUS, 2},
};

START_TEST(invalid_header_is_rejected)
{
    struct pc_frame frame;

    ck_assert_int_eq(pc_frame_decode(invalid_headers[_i], PC_FRAME_MAX_HEADER_SIZE, &frame),
                     -EPROTO);
}
END_TEST

static struct pc_tcp_address parse_address(const char *text, unsigned prefix_length)
{
    bool is_ipv6 = strchr(text, ':');
    struct pc_tcp_address address = {.ip.bytes = {[10] = 0xff, [11] = 0xff},
                                     .prefix_length =
                                         prefix_length + (is_ipv6 ? 0 : PC_IPV4_MAPPED_BITS),
                                     .port = 1234};

    ck_assert_int_eq(
        inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text, &address.ip.bytes[is_ipv6 ? 0 : 12]), 1);
    return address;
}

/* Returns the routes in their order, each followed by a space. */
static const char *format_routes(const struct pc_tcp_network *local,
                                 const struct pc_tcp_network *remote)
{
    static char text[1024];
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
    uint8_t record[PC_TCP_MAX_RECORD_SIZE];
    unsigned route_count = pc_tcp_find_routes(
        local, (struct pc_bytes){record, pc_tcp_encode_record(remote, record)}, routes);
    char *end = stpcpy(text, "");

    for (unsigned i = 0; i < route_count; i++)
        end += sprintf(end, "%s ", pc_tcp_format_address(&routes[i]).text);
    return text;
}

START_TEST(routes_omit_local_addresses_and_prefer_the_same_subnet)
{
    /* Both hosts have this address, although the local one does not listen on it. */
    struct pc_tcp_address bridge = parse_address("203.0.113.1", 24);
    struct pc_tcp_network local = {
        .id = {1},
        .selected = {parse_address("127.0.0.1", 8), parse_address("192.0.2.1", 25)},
        .selected_count = 2,
        .local_ips = &bridge.ip,
        .local_ip_count = 1};
    struct pc_tcp_network remote = {
        .id = {2},
        .selected = {bridge, parse_address("2001:db8::2", 64), parse_address("192.0.2.200", 25),
                     parse_address("192.0.2.2", 25), parse_address("127.0.0.1", 8)},
        .selected_count = 5};

    ck_assert_str_eq(format_routes(&local, &remote), "192.0.2.2:1234 192.0.2.200:1234 ");
    local.selected[1] = parse_address("2001:db8::1", 64);
    ck_assert_str_eq(format_routes(&local, &remote), "[2001:db8::2]:1234 ");
    local.selected_count = 1;
    ck_assert_str_eq(format_routes(&local, &remote), "");

    /* Within one network namespace, every address is usable, and loopback comes first. */
    remote.id[0] = local.id[0];
    ck_assert_str_eq(
        format_routes(&local, &remote),
        "127.0.0.1:1234 203.0.113.1:1234 [2001:db8::2]:1234 192.0.2.200:1234 192.0.2.2:1234 ");
}
END_TEST

START_TEST(random_record_yields_no_more_routes_than_it_contains)
{
    constexpr size_t IPV4_ENTRY_SIZE = 7;
    struct pc_tcp_network network = {};
    unsigned max_route_count = 0;

    for (int round = 0; round < 100'000; round++) {
        size_t size = get_random_below(2)
                          ? get_random_below(300)
                          : PC_TCP_NETWORK_ID_SIZE + IPV4_ENTRY_SIZE * get_random_below(40);
        struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
        uint8_t *record = allocate_random_bytes(size);

        /* Most entries get a valid address size. */
        memset(record, 0, MIN(size, PC_TCP_NETWORK_ID_SIZE));
        for (size_t offset = PC_TCP_NETWORK_ID_SIZE; offset < size && get_random_below(50);
             offset += 1 + record[offset] + sizeof(uint16_t))
            record[offset] = get_random_below(30) ? 4 : 16;

        unsigned route_count =
            pc_tcp_find_routes(&network, (struct pc_bytes){record, size}, routes);

        if (route_count > 0 && PC_TCP_NETWORK_ID_SIZE + route_count * IPV4_ENTRY_SIZE > size)
            ck_abort_msg("round %d: %u routes in %zu bytes", round, route_count, size);
        max_route_count = MAX(max_route_count, route_count);
        free(record);
    }
    ck_assert_uint_eq(max_route_count, PC_TCP_MAX_ADDRESSES);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("tcp frames and routes");
    TCase *tcase = tcase_create("frames and routes");

    tcase_set_timeout(tcase, 240);
    tcase_add_test(tcase, every_decoded_header_encodes_to_the_same_bytes);
    tcase_add_loop_test(tcase, invalid_header_is_rejected, 0, countof(invalid_headers));
    tcase_add_test(tcase, routes_omit_local_addresses_and_prefer_the_same_subnet);
    tcase_add_test(tcase, random_record_yields_no_more_routes_than_it_contains);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
