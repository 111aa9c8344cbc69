#include "btl/tcp/route.h"

#include <string.h>

/* In ascending order of preference. */
enum route_type : uint8_t { ROUTE_NONE, ROUTE_GATEWAY, ROUTE_SAME_SUBNET, ROUTE_LOOPBACK };

static constexpr size_t IPV4_SIZE = 4;
static constexpr size_t IPV6_SIZE = 16;

size_t pc_tcp_encode_record(const struct pc_tcp_network *network,
                            uint8_t out[PC_TCP_MAX_RECORD_SIZE])
{
    uint8_t *cursor = mempcpy(out, network->id, PC_TCP_NETWORK_ID_SIZE);

    for (unsigned i = 0; i < network->selected_count; i++) {
        const struct pc_tcp_address *address = &network->selected[i];
        uint8_t size = pc_ip_is_ipv4(&address->ip) ? IPV4_SIZE : IPV6_SIZE;

        *cursor++ = size;
        cursor = mempcpy(cursor, &address->ip.bytes[IPV6_SIZE - size], size);
        cursor = mempcpy(cursor, &(uint16_t){htons(address->port)}, sizeof(uint16_t));
    }
    return cursor - out;
}

/* Returns the number of addresses in [cursor, end), or 0 if the bytes are malformed. */
static unsigned decode_addresses(const uint8_t *cursor, const uint8_t *end,
                                 struct pc_tcp_address out[PC_TCP_MAX_ADDRESSES])
{
    unsigned count = 0;

    while (cursor < end) {
        uint8_t size = *cursor++;

        if ((size != IPV4_SIZE && size != IPV6_SIZE) || end - cursor < size + 2 ||
            count == PC_TCP_MAX_ADDRESSES)
            return 0;
        /* An IPv6 address overwrites the IPv4-mapped prefix. */
        out[count] = (struct pc_tcp_address){.ip.bytes = {[10] = 0xff, [11] = 0xff},
                                             .port = cursor[size] << 8 | cursor[size + 1]};
        memcpy(&out[count++].ip.bytes[IPV6_SIZE - size], cursor, size);
        cursor += size + 2;
    }
    return count;
}

static enum route_type classify_route(const struct pc_tcp_network *network, bool shares_loopback,
                                      const struct pc_ip_address *remote)
{
    enum route_type type = ROUTE_NONE;

    if (shares_loopback)
        return pc_ip_is_loopback(remote) ? ROUTE_LOOPBACK : ROUTE_SAME_SUBNET;
    if (pc_ip_is_loopback(remote))
        return ROUTE_NONE;

    /* A bridge such as docker0 has the same address on every host, so it leads to this host. */
    for (size_t i = 0; i < network->local_ip_count; i++)
        if (pc_ip_is_equal(&network->local_ips[i], remote))
            return ROUTE_NONE;

    for (unsigned i = 0; i < network->selected_count; i++) {
        const struct pc_tcp_address *local = &network->selected[i];

        if (pc_ip_shares_subnet(remote, &local->ip, local->prefix_length))
            return ROUTE_SAME_SUBNET;
        if (!pc_ip_is_loopback(&local->ip) && pc_ip_is_ipv4(&local->ip) == pc_ip_is_ipv4(remote))
            type = ROUTE_GATEWAY;
    }
    return type;
}

unsigned pc_tcp_find_routes(const struct pc_tcp_network *network, struct pc_bytes record,
                            struct pc_tcp_address out[PC_TCP_MAX_ADDRESSES])
{
    if (record.size < PC_TCP_NETWORK_ID_SIZE)
        return 0;

    const uint8_t *bytes = record.data;
    bool shares_loopback = memcmp(bytes, network->id, PC_TCP_NETWORK_ID_SIZE) == 0;
    struct pc_tcp_address addresses[PC_TCP_MAX_ADDRESSES];
    enum route_type types[PC_TCP_MAX_ADDRESSES];
    unsigned address_count =
        decode_addresses(bytes + PC_TCP_NETWORK_ID_SIZE, bytes + record.size, addresses);
    unsigned route_count = 0;

    for (unsigned i = 0; i < address_count; i++)
        types[i] = classify_route(network, shares_loopback, &addresses[i].ip);
    for (enum route_type type = ROUTE_LOOPBACK; type > ROUTE_NONE; type--)
        for (unsigned i = 0; i < address_count; i++)
            if (types[i] == type)
                out[route_count++] = addresses[i];
    return route_count;
}
