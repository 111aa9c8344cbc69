#include "util/ip_address.h"

#include <arpa/inet.h>
#include <string.h>

static constexpr size_t IPV4_OFFSET = PC_IPV4_MAPPED_BITS / 8;
static const struct pc_ip_address ipv4_mapped_prefix = {{[10] = 0xff, [11] = 0xff}};

bool pc_ip_is_ipv4(const struct pc_ip_address *ip)
{
    return memcmp(ip, &ipv4_mapped_prefix, IPV4_OFFSET) == 0;
}

bool pc_ip_is_loopback(const struct pc_ip_address *ip)
{
    return pc_ip_is_ipv4(ip) ? ip->bytes[IPV4_OFFSET] == IN_LOOPBACKNET
                             : memcmp(ip, &in6addr_loopback, sizeof(*ip)) == 0;
}

bool pc_ip_is_link_local(const struct pc_ip_address *ip)
{
    return pc_ip_is_ipv4(ip) ? ip->bytes[IPV4_OFFSET] == 169 && ip->bytes[IPV4_OFFSET + 1] == 254
                             : ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

bool pc_ip_is_equal(const struct pc_ip_address *a, const struct pc_ip_address *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

bool pc_ip_shares_subnet(const struct pc_ip_address *a, const struct pc_ip_address *b,
                         unsigned prefix_length)
{
    unsigned byte_count = prefix_length / 8, bit_count = prefix_length % 8;

    return prefix_length <= PC_IP_BITS && pc_ip_is_ipv4(a) == pc_ip_is_ipv4(b) &&
           memcmp(a, b, byte_count) == 0 &&
           (bit_count == 0 ||
            (a->bytes[byte_count] ^ b->bytes[byte_count]) >> (8 - bit_count) == 0);
}

bool pc_ip_read_socket_address(const struct sockaddr *address, struct pc_ip_address *out)
{
    if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
        return false;
    *out = ipv4_mapped_prefix;
    if (address->sa_family == AF_INET)
        memcpy(out->bytes + IPV4_OFFSET, &((const struct sockaddr_in *)address)->sin_addr,
               sizeof(struct in_addr));
    else
        memcpy(out, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(*out));
    return true;
}

union pc_socket_address pc_ip_make_socket_address(const struct pc_ip_address *ip, uint16_t port,
                                                  unsigned interface_index)
{
    /* Both families have the port at the same offset. */
    union pc_socket_address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (pc_ip_is_ipv4(ip)) {
        address.v4.sin_family = AF_INET;
        memcpy(&address.v4.sin_addr, ip->bytes + IPV4_OFFSET, sizeof(address.v4.sin_addr));
    } else {
        memcpy(&address.v6.sin6_addr, ip, sizeof(*ip));
        address.v6.sin6_scope_id = pc_ip_is_link_local(ip) ? interface_index : 0;
    }
    return address;
}

unsigned pc_ip_get_prefix_length(const struct ifaddrs *interface)
{
    unsigned length = PC_IP_BITS;
    struct pc_ip_address mask;

    if (pc_ip_read_socket_address(interface->ifa_netmask, &mask))
        for (size_t i = pc_ip_is_ipv4(&mask) ? IPV4_OFFSET : 0; i < sizeof(mask); i++)
            length -= (unsigned)__builtin_popcountg((uint8_t)~mask.bytes[i]);
    return length;
}

struct pc_ip_text pc_ip_format_address(const struct pc_ip_address *ip)
{
    bool is_ipv4 = pc_ip_is_ipv4(ip);
    struct pc_ip_text out;

    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, ip->bytes + (is_ipv4 ? IPV4_OFFSET : 0), out.text,
              sizeof(out.text));
    return out;
}
