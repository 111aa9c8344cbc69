/* The address of a listener, or of a local interface. */
#ifndef BTL_TCP_ADDRESS_H
#define BTL_TCP_ADDRESS_H

#include "util/ip_address.h"

#include <stdio.h>

struct pc_tcp_address {
    struct pc_ip_address ip;
    uint8_t prefix_length; /* of the interface's subnet; not set for a peer's address */
    uint16_t port;         /* in host order; 0 if nothing listens on the address */
};

struct pc_tcp_address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

/* Formats `address` as "ip:port", or as "ip/prefix_length" if it has no port. */
static inline struct pc_tcp_address_text pc_tcp_format_address(const struct pc_tcp_address *address)
{
    bool is_ipv4 = pc_ip_is_ipv4(&address->ip);
    struct pc_ip_text ip = pc_ip_format_address(&address->ip);
    struct pc_tcp_address_text out;

    if (address->port)
        snprintf(out.text, sizeof(out.text), is_ipv4 ? "%s:%d" : "[%s]:%d", ip.text, address->port);
    else
        snprintf(out.text, sizeof(out.text), "%s/%d", ip.text,
                 (uint8_t)(address->prefix_length - (is_ipv4 ? PC_IPV4_MAPPED_BITS : 0)));
    return out;
}

#endif
