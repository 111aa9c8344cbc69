/* The address that a port publishes in the modex, and which pairs of ports can communicate. */
#ifndef BTL_VERBS_ADDRESS_H
#define BTL_VERBS_ADDRESS_H

#include "util/ip_address.h"

#include <infiniband/verbs.h>

enum pc_fabric : uint8_t { PC_INFINIBAND, PC_ROCE_V1, PC_ROCE_V2, PC_IWARP };

enum pc_verbs_address_flags : uint8_t {
    PC_ADDRESS_ROUTED = 1,  /* the port's interface has a route through a gateway */
    PC_ADDRESS_ATOMICS = 2, /* the port's device executes all atomics on this process's memory */
    PC_ADDRESS_GLOBAL = 4   /* packets to and from the port need a global routing header */
};

/* The bit of a partition key that marks a full member. Two limited members cannot communicate. */
constexpr uint16_t PC_FULL_MEMBER = 0x8000;

/* A wire format. Integers are big-endian. */
struct [[gnu::packed]] pc_verbs_address {
    enum pc_fabric fabric;
    uint8_t flags;         /* enum pc_verbs_address_flags */
    uint8_t mtu;           /* enum ibv_mtu */
    uint8_t prefix_length; /* the number of leading bits of `gid` that identify the subnet */
    uint8_t distance; /* the NUMA distance from the process to the device; 0 if it is unknown */
    /*
     * On InfiniBand, the port's index by name among its host's usable ports with the same prefix
     * and partition; otherwise 0. Separate fabrics often have the same prefix, and no attribute of
     * a port distinguishes them, so each index is treated as a subnet of its own.
     */
    uint8_t fabric_index;
    uint16_t bandwidth_gbps;
    uint16_t lid;
    uint16_t partition_key;
    struct pc_ip_address gid; /* on Ethernet, the IP address */
};

/* The size of a port's name, "DEVICE:NUMBER". */
constexpr size_t PC_VERBS_NAME_SIZE = IBV_SYSFS_NAME_MAX + 8;

/* A port's record in the modex. It is truncated before the terminating null byte of `name`. */
struct pc_verbs_record {
    struct pc_verbs_address address;
    char name[PC_VERBS_NAME_SIZE];
};

/* Returns whether the two ports are known to communicate without a router. */
bool pc_verbs_shares_subnet(const struct pc_verbs_address *a, const struct pc_verbs_address *b);

/*
 * Returns 0 if the two ports cannot communicate, and otherwise a score that is higher for a better
 * pair. The result is symmetric. The addresses may contain any bytes.
 */
int pc_verbs_score_addresses(const struct pc_verbs_address *a, const struct pc_verbs_address *b);

/* Returns text such as "192.0.2.1" or "LID 7". */
struct pc_ip_text pc_verbs_format_address(const struct pc_verbs_address *address);

#endif
