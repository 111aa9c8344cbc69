#include "btl/handshake.h"

#include "btl/connect.h"
#include "btl/module_state.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

enum handshake_kind : uint8_t { REQUEST = 1, ACCEPTED, BUSY, REFUSED, LINK_REQUEST };

struct handshake {
    char magic[4]; /* the last byte is the version of all transports' wire protocols */
    enum handshake_kind kind;
    uint8_t port_index; /* of the sender's port, in its modex */
    uint8_t link_index; /* in a LINK_REQUEST */
    uint8_t reserved;
    uint64_t name; /* the sender's, big-endian */
    uint8_t secret[PC_SECRET_SIZE];
};

static_assert(sizeof(struct handshake) == PC_HANDSHAKE_SIZE, "a handshake has no padding");

static constexpr char MAGIC[4] = {'P', 'C', 'B', 2};

/* If `secret` is nullptr, the handshake reveals nothing about this process. */
static void encode_handshake(const struct pincache_btl_module *module, enum handshake_kind kind,
                             const uint8_t *secret, uint8_t *out)
{
    struct handshake handshake = {.kind = kind};

    memcpy(handshake.magic, MAGIC, sizeof(MAGIC));
    if (secret) {
        handshake.port_index = module->state->index;
        handshake.name = htobe64(module->state->btl->local.name);
        memcpy(handshake.secret, secret, PC_SECRET_SIZE);
    }
    memcpy(out, &handshake, sizeof(handshake));
}

/*
 * Decodes `bytes`, and returns whether they contain `secret`. The comparison takes constant time.
 */
static bool verify_handshake(const uint8_t *bytes, const uint8_t *secret, struct handshake *out)
{
    volatile uint8_t difference = 0;

    memcpy(out, bytes, sizeof(*out));
    for (size_t i = 0; i < PC_SECRET_SIZE; i++)
        difference |= out->secret[i] ^ secret[i];
    return difference == 0 && memcmp(out->magic, MAGIC, sizeof(MAGIC)) == 0;
}

static void encode_request(struct pc_connection *connection, enum handshake_kind kind, uint8_t *out)
    PC_REQUIRES(pc_module_lock)
{
    struct pc_modex peer;
    bool has_modex = pc_connection_get_remote_port(connection, &peer);

    encode_handshake(connection->module, kind, has_modex ? peer.request_secret : nullptr, out);
}

void pc_handshake_create_request(struct pc_connection *connection,
                                 uint8_t request[PC_HANDSHAKE_SIZE])
{
    encode_request(connection, REQUEST, request);
}

void pc_handshake_create_link_request(struct pc_connection *connection, uint8_t link_index,
                                      uint8_t request[PC_HANDSHAKE_SIZE])
{
    encode_request(connection, LINK_REQUEST, request);
    request[offsetof(struct handshake, link_index)] = link_index;
}

int pc_handshake_accept_link_request(struct pincache_btl_module *module,
                                     const uint8_t request[PC_HANDSHAKE_SIZE],
                                     uint8_t reply[PC_HANDSHAKE_SIZE], struct pc_connection **out)
{
    const struct pc_modex *local = &module->state->btl->local;
    struct pincache_btl_endpoint *endpoint;
    struct handshake handshake;

    if (!verify_handshake(request, local->request_secret, &handshake) ||
        handshake.kind != LINK_REQUEST ||
        pc_endpoint_find_or_create(module, be64toh(handshake.name), (struct pc_bytes){},
                                   &endpoint) < 0 ||
        !pc_connection_is_open(&endpoint->connection) || endpoint->connection.is_self)
        return -EACCES;
    encode_handshake(module, ACCEPTED, local->reply_secret, reply);
    *out = &endpoint->connection;
    return handshake.link_index;
}

int pc_handshake_accept_request(struct pincache_btl_module *module,
                                const uint8_t request[PC_HANDSHAKE_SIZE],
                                uint8_t reply[PC_HANDSHAKE_SIZE], struct pc_connection **out)
{
    const struct pc_modex *local = &module->state->btl->local;
    struct pincache_btl_endpoint *endpoint;
    struct handshake handshake;
    int ret = -EACCES;

    if (verify_handshake(request, local->request_secret, &handshake) && handshake.kind == REQUEST &&
        pc_endpoint_find_or_create(module, be64toh(handshake.name), (struct pc_bytes){},
                                   &endpoint) == 0) {
        *out = &endpoint->connection;
        ret = pc_connection_accept(*out, handshake.port_index);
    }
    if (ret == -EACCES)
        encode_handshake(module, REFUSED, nullptr, reply);
    else
        encode_handshake(module, ret == 0 ? ACCEPTED : BUSY, local->reply_secret, reply);
    return ret;
}

int pc_handshake_check_reply(struct pc_connection *connection,
                             const uint8_t reply[PC_HANDSHAKE_SIZE])
{
    struct handshake handshake;
    struct pc_modex peer;

    if (!pc_connection_get_remote_port(connection, &peer) ||
        !verify_handshake(reply, peer.reply_secret, &handshake) ||
        be64toh(handshake.name) != connection->endpoint->name)
        return -EACCES;
    if (handshake.kind == BUSY)
        return -EALREADY;
    return handshake.kind == ACCEPTED ? 0 : -EACCES;
}
