#include "btl/verbs/address.h"

#include <endian.h>
#include <stdio.h>
#include <sys/param.h>

static bool shares_partition(uint16_t a, uint16_t b)
{
    return (a | PC_FULL_MEMBER) == (b | PC_FULL_MEMBER) && ((a | b) & PC_FULL_MEMBER);
}

static bool is_same_kind(const struct pc_verbs_address *a, const struct pc_verbs_address *b)
{
    return a->fabric == b->fabric && a->fabric_index == b->fabric_index &&
           pc_ip_is_ipv4(&a->gid) == pc_ip_is_ipv4(&b->gid) &&
           shares_partition(be16toh(a->partition_key), be16toh(b->partition_key));
}

bool pc_verbs_shares_subnet(const struct pc_verbs_address *a, const struct pc_verbs_address *b)
{
    return is_same_kind(a, b) &&
           pc_ip_shares_subnet(&a->gid, &b->gid, MAX(a->prefix_length, b->prefix_length));
}

/*
 * The criteria, in order of importance: the bandwidth of the slower port, a common subnet, atomics
 * on both ports, and a short distance from each process to its port.
 */
int pc_verbs_score_addresses(const struct pc_verbs_address *a, const struct pc_verbs_address *b)
{
    unsigned common_flags = a->flags & b->flags;
    bool shares_subnet = pc_verbs_shares_subnet(a, b);
    bool has_atomics = common_flags & PC_ADDRESS_ATOMICS;
    int bandwidth_gbps = MIN(be16toh(a->bandwidth_gbps), be16toh(b->bandwidth_gbps));
    int nearness = 2 * UINT8_MAX + 1 - a->distance - b->distance; /* 1 to 511 */

    if (!shares_subnet && !(is_same_kind(a, b) && (common_flags & PC_ADDRESS_ROUTED)))
        return 0;
    return bandwidth_gbps << 11 | shares_subnet << 10 | has_atomics << 9 | nearness;
}

struct pc_ip_text pc_verbs_format_address(const struct pc_verbs_address *address)
{
    struct pc_ip_text out = pc_ip_format_address(&address->gid);

    if (address->fabric == PC_INFINIBAND)
        snprintf(out.text, sizeof(out.text), "LID %u", be16toh(address->lid));
    return out;
}
