#include "tests/btl/tcp/raw_peer.h"

#include "btl/tcp/route.h"

#include <endian.h>

struct pc_modex decode_modex(const struct node *node)
{
    struct pc_modex modex;
    size_t size;
    const void *blob = pincache_btl_modex(node->btl, &size);

    ASSERT_SUCCESS(pc_modex_decode(node->name, blob, size, &modex));
    return modex;
}

void make_handshake(enum handshake_type type, uint64_t name, const uint8_t secret[PC_SECRET_SIZE],
                    uint8_t out[PC_HANDSHAKE_SIZE])
{
    constexpr uint8_t PROTOCOL_VERSION = 2;

    out = mempcpy(out, (uint8_t[HANDSHAKE_NAME_OFFSET]){'P', 'C', 'B', PROTOCOL_VERSION, type},
                  HANDSHAKE_NAME_OFFSET);
    out = mempcpy(out, &(uint64_t){htobe64(name)}, sizeof(name));
    memcpy(out, secret, PC_SECRET_SIZE);
}

/* An accepted socket inherits the timeout from the listening one. */
static int create_blocking_socket(int family)
{
    int fd = socket(family, SOCK_STREAM, 0);
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};

    ck_assert_int_ge(fd, 0);
    ck_assert_int_eq(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)), 0);
    return fd;
}

int raw_connect(const struct node *node)
{
    struct pc_bytes record = decode_modex(node).ports[0].bytes;
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];
    struct pc_tcp_network network = {};

    memcpy(network.id, record.data, sizeof(network.id));
    ck_assert(pc_tcp_find_routes(&network, record, routes) > 0 && pc_ip_is_loopback(&routes[0].ip));

    union pc_socket_address address = pc_ip_make_socket_address(&routes[0].ip, routes[0].port, 0);
    int fd = create_blocking_socket(address.any.sa_family);

    ck_assert_int_eq(connect(fd, &address.any, sizeof(address)), 0);
    return fd;
}

int raw_authenticate(const struct node *node, uint64_t name)
{
    struct pc_modex modex = decode_modex(node);
    uint8_t handshake[PC_HANDSHAKE_SIZE], expected_reply[PC_HANDSHAKE_SIZE];
    int fd = raw_connect(node);

    make_handshake(HANDSHAKE_REQUEST, name, modex.request_secret, handshake);
    make_handshake(HANDSHAKE_ACCEPT, node->name, modex.reply_secret, expected_reply);
    ck_assert_int_eq(send(fd, handshake, sizeof(handshake), 0), sizeof(handshake));
    ck_assert_int_eq(recv(fd, handshake, sizeof(handshake), MSG_WAITALL), sizeof(handshake));
    ck_assert_mem_eq(handshake, expected_reply, sizeof(handshake));
    return fd;
}

int raw_connect_and_send(struct node *node, uint64_t name)
{
    size_t previous_count = node->received_count;
    int fd = raw_authenticate(node, name);

    raw_send_header(fd, &(struct pc_frame){.type = PC_FRAME_MESSAGE});
    WAIT_UNTIL(node->received_count > previous_count);
    return fd;
}

int raw_listen(struct node *node, struct pincache_btl_endpoint **endpoint)
{
    union pc_socket_address address = {
        .v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    struct pc_port node_port = decode_modex(node).ports[0];
    struct pc_modex modex = {
        .name = RAW_PEER_NAME, .hostname = "raw", .port_count = 1, .ports = {node_port}};
    struct pc_tcp_network network = {.selected_count = 1};
    uint8_t record[PC_TCP_MAX_RECORD_SIZE];
    int fd = create_blocking_socket(AF_INET);
    size_t size;
    void *blob;

    ck_assert(bind(fd, &address.any, sizeof(address)) == 0 && listen(fd, 1) == 0 &&
              getsockname(fd, &address.any, &(socklen_t){sizeof(address)}) == 0 &&
              pc_ip_read_socket_address(&address.any, &network.selected[0].ip));
    network.selected[0].port = ntohs(address.v4.sin_port);
    memcpy(network.id, node_port.bytes.data, sizeof(network.id));
    modex.ports[0].bytes = (struct pc_bytes){record, pc_tcp_encode_record(&network, record)};
    ASSERT_SUCCESS(pc_modex_encode(&modex, &blob, &size));
    ASSERT_SUCCESS(pincache_btl_add_peer(node->btl, modex.name, blob, size, endpoint));
    free(blob);
    return fd;
}

void raw_send_header(int fd, const struct pc_frame *frame)
{
    char header[PC_FRAME_MAX_HEADER_SIZE];

    send(fd, header, pc_frame_encode(frame, header), MSG_NOSIGNAL);
}

struct pc_frame raw_receive_header(int fd)
{
    static char header[PC_FRAME_MAX_HEADER_SIZE];
    struct pc_frame frame;
    ssize_t ret = 0;

    for (size_t size = 1; ret == 0; size++) {
        if (recv(fd, &header[size - 1], 1, 0) != 1)
            ck_abort_msg("the stream ended after %zu bytes of a header", size - 1);
        ret = pc_frame_decode(header, size, &frame);
    }
    ck_assert_int_gt(ret, 0);
    return frame;
}

struct pc_frame make_request(enum pc_frame_type type, struct registered_buffer buffer,
                             size_t length)
{
    return (struct pc_frame){.type = type,
                             .length = length,
                             .address = (uintptr_t)buffer.data,
                             .key = buffer.registration->key};
}

int find_other_end(int fd)
{
    union pc_socket_address local = {}, remote = {};
    socklen_t size = sizeof(local);

    ck_assert_int_eq(getsockname(fd, &local.any, &size), 0);
    for (int other_fd = 0; other_fd < 1024; other_fd++)
        if (getpeername(other_fd, &remote.any, &(socklen_t){size}) == 0 &&
            memcmp(&local, &remote, size) == 0)
            return other_fd;
    ck_abort_msg("no socket is connected to socket %d", fd);
    return -1;
}

struct node *open_node_with_timeout(uint64_t name, size_t timeout_ms)
{
    struct pincache_btl_config config = get_test_config();

    config.timeout = timeout_ms;
    return open_node_with_config(name, &config);
}
