/* IP addresses and subnets of both families, in one representation. */
#ifndef UTIL_IP_ADDRESS_H
#define UTIL_IP_ADDRESS_H

#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdint.h>

/* An IPv6 address or a GID, in network order. IPv4 is stored as ::ffff:a.b.c.d (IPv4-mapped). */
struct pc_ip_address {
    uint8_t bytes[16];
};

constexpr unsigned PC_IP_BITS = 128;

/* The length of the IPv4-mapped prefix. Each prefix length here includes it: IPv4's /24 is 120. */
constexpr unsigned PC_IPV4_MAPPED_BITS = 96;

union pc_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct pc_ip_text {
    char text[INET6_ADDRSTRLEN];
};

bool pc_ip_is_ipv4(const struct pc_ip_address *ip);
bool pc_ip_is_loopback(const struct pc_ip_address *ip);
bool pc_ip_is_link_local(const struct pc_ip_address *ip); /* fe80::/10 or 169.254.0.0/16 */
bool pc_ip_is_equal(const struct pc_ip_address *a, const struct pc_ip_address *b);

/* Whether `a` and `b` are of one family and agree in their first `prefix_length` bits. */
bool pc_ip_shares_subnet(const struct pc_ip_address *a, const struct pc_ip_address *b,
                         unsigned prefix_length);

/* Returns false if `address` is nullptr, or is neither AF_INET nor AF_INET6. */
[[nodiscard]] bool pc_ip_read_socket_address(const struct sockaddr *address,
                                             struct pc_ip_address *out);

/* `port` is in host order. `interface_index` becomes the scope of a link-local IPv6 address. */
union pc_socket_address pc_ip_make_socket_address(const struct pc_ip_address *ip, uint16_t port,
                                                  unsigned interface_index);

/* The prefix length of an entry from getifaddrs(), or PC_IP_BITS if it has no netmask. */
unsigned pc_ip_get_prefix_length(const struct ifaddrs *interface);

struct pc_ip_text pc_ip_format_address(const struct pc_ip_address *ip);

#endif
