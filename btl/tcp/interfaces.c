#include "btl/tcp/interfaces.h"

#include "util/filter.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr uint32_t DEFAULT_SPEED_MBPS = 10'000;

/* An address of this host. Those of a lower `rank` are selected, and tried by peers, first. */
struct candidate {
    const struct ifaddrs *interface;
    struct pc_tcp_address address;
    unsigned rank;
    size_t index; /* in the kernel's list */
};

/* Parses "ip" or "ip/prefix_length". */
[[nodiscard]] static bool parse_subnet(const char *text, struct pc_tcp_address *out)
{
    size_t ip_length = strcspn(text, "/");
    char ip[INET6_ADDRSTRLEN] = "";
    bool is_ipv6 = strchr(text, ':');
    union pc_socket_address parsed = {.v6.sin6_family = is_ipv6 ? AF_INET6 : AF_INET};
    unsigned long max_bits = is_ipv6 ? PC_IP_BITS : PC_IP_BITS - PC_IPV4_MAPPED_BITS;
    unsigned long bits = max_bits;

    if (ip_length < sizeof(ip))
        memcpy(ip, text, ip_length);
    if (text[ip_length] == '/') {
        const char *digits = text + ip_length + 1;
        char *end;

        bits = strtoul(digits, &end, 10);
        if (end == digits || *end || bits > max_bits)
            return false;
    }
    out->prefix_length = (uint8_t)(PC_IP_BITS - max_bits + bits);
    return inet_pton(parsed.any.sa_family, ip,
                     is_ipv6 ? (void *)&parsed.v6.sin6_addr : &parsed.v4.sin_addr) == 1 &&
           pc_ip_read_socket_address(&parsed.any, &out->ip);
}

/* The `match_entry` callback of the filter. `ip` is the interface's pc_ip_address. */
static int match_subnet(const char *entry, const void *ip)
{
    struct pc_tcp_address subnet;

    if (parse_subnet(entry, &subnet))
        return pc_ip_shares_subnet(ip, &subnet.ip, subnet.prefix_length);
    /* An interface name has no slash, and is not made of digits and dots only. */
    if (strchr(entry, '/') || !entry[strspn(entry, "0123456789.")])
        return pincache_fail(-EINVAL,
                             "\"%s\" is not a valid subnet; write one as 10.1.0.0/16 or fd00::/8, "
                             "or give an interface name",
                             entry);
    return 0;
}

/* Returns why an address is not selected, or nullptr if it is. */
static const char *get_rejection_reason(const struct ifaddrs *interface,
                                        const struct pc_ip_address *ip, int filter_result,
                                        unsigned selected_count)
{
    if (filter_result == PC_FILTER_NOT_INCLUDED)
        return "not in PINCACHE_TCP_INCLUDE";
    if (filter_result == PC_FILTER_EXCLUDED)
        return "in PINCACHE_TCP_EXCLUDE";
    if (!(interface->ifa_flags & IFF_UP))
        return "down";
    /* A peer could not connect without the index of its own interface on that link. */
    if (pc_ip_is_link_local(ip) && !pc_ip_is_ipv4(ip))
        return "link-local";
    return selected_count == PC_TCP_MAX_ADDRESSES
               ? "exceeds the limit of 32 addresses; select fewer with PINCACHE_TCP_INCLUDE"
               : nullptr;
}

/* /sys/class/net may show another network namespace, so this asks the socket `fd` instead. */
static bool query_driver(int fd, const char *name, void *command)
{
    struct ifreq request = {.ifr_data = command};

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    return ioctl(fd, SIOCETHTOOL, &request) == 0;
}

static bool is_bridge(int fd, const char *name)
{
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};

    return query_driver(fd, name, &info) && strcmp(info.driver, "bridge") == 0;
}

uint32_t pc_tcp_get_speed_mbps(int fd, const char *name)
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
    uint32_t speed = query_driver(fd, name, &settings) ? ethtool_cmd_speed(&settings) : 0;

    return speed == 0 || speed == (uint32_t)SPEED_UNKNOWN ? DEFAULT_SPEED_MBPS : speed;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

/*
 * Fills `out` with the IP addresses of `interfaces`, and returns their number. A host of containers
 * may have dozens of bridges that lead to no other host, so bridges follow the other interfaces,
 * and those without a carrier come last.
 */
static size_t list_candidates(const struct ifaddrs *interfaces, struct candidate *out)
{
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    size_t count = 0;

    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        struct pc_tcp_address address = {.prefix_length = pc_ip_get_prefix_length(interface)};

        if (!pc_ip_read_socket_address(interface->ifa_addr, &address.ip))
            continue;

        unsigned rank =
            is_bridge(fd, interface->ifa_name) ? 1 + !(interface->ifa_flags & IFF_RUNNING) : 0;

        out[count] = (struct candidate){interface, address, rank, count};
        count++;
    }
    if (fd >= 0)
        close(fd);
    qsort(out, count, sizeof(*out), compare_candidates);
    return count;
}

static int select_addresses(const struct pincache_btl_config *config,
                            const struct candidate *candidates, size_t candidate_count,
                            void (*report)(void *, const struct pincache_btl_finding *),
                            void *context, struct pc_tcp_network *network)
{
    for (size_t i = 0; i < candidate_count; i++) {
        const struct ifaddrs *interface = candidates[i].interface;
        struct pc_tcp_address address = candidates[i].address;
        int result = pc_apply_filter(
            (struct pc_filter_list){"PINCACHE_TCP_INCLUDE", config->tcp_include},
            (struct pc_filter_list){"PINCACHE_TCP_EXCLUDE", config->tcp_exclude},
            &(struct pc_filter_subject){{interface->ifa_name}, match_subnet, &address.ip});

        if (result < 0)
            return result;

        const char *reason =
            get_rejection_reason(interface, &address.ip, result, network->selected_count);
        char detail[160];

        network->local_ips[network->local_ip_count++] = address.ip;
        if (!reason) {
            /* An alias, such as eth0:1, belongs to the interface before the colon. */
            snprintf(network->interface_names[network->selected_count], IF_NAMESIZE, "%.*s",
                     (int)strcspn(interface->ifa_name, ":"), interface->ifa_name);
            network->selected[network->selected_count++] = address;
        }
        snprintf(detail, sizeof(detail), "%s%s%s", pc_tcp_format_address(&address).text,
                 reason ? ": " : "", reason ? reason : "");
        if (report)
            report(context, &(struct pincache_btl_finding){"tcp", "interface", interface->ifa_name,
                                                           !reason, detail});
    }
    if (network->selected_count == 0)
        return pincache_fail(-ENODEV,
                             "no interface is up, has an address, and is allowed by "
                             "PINCACHE_TCP_INCLUDE (\"%s\") and PINCACHE_TCP_EXCLUDE (\"%s\"); "
                             "pincache-info lists the interfaces",
                             config->tcp_include, config->tcp_exclude);
    return 0;
}

/*
 * The id is an FNV hash of the boot id, which identifies the machine, and the inode number of the
 * network namespace, which identifies a container on it. The host name replaces a missing boot id.
 */
static void compute_network_id(uint8_t id[PC_TCP_NETWORK_ID_SIZE])
{
    constexpr uint64_t FNV_PRIME = 0x100000001b3;
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    struct stat namespace_status = {};
    char machine_id[80] = "";
    uint64_t hash = 0;

    if (!file || !fgets(machine_id, sizeof(machine_id), file))
        gethostname(machine_id, sizeof(machine_id) - 1);
    if (file)
        fclose(file);
    for (const char *character = machine_id; *character; character++)
        hash = (hash ^ (uint8_t)*character) * FNV_PRIME;
    stat("/proc/thread-self/ns/net", &namespace_status);
    memcpy(id, (uint64_t[]){hash, namespace_status.st_ino}, PC_TCP_NETWORK_ID_SIZE);
}

int pc_tcp_scan_network(const struct pincache_btl_config *config,
                        void (*report)(void *, const struct pincache_btl_finding *), void *context,
                        struct pc_tcp_network *out)
{
    struct ifaddrs *interfaces;
    size_t capacity = 1; /* calloc() may return nullptr for 0 */

    if (getifaddrs(&interfaces) < 0)
        return pincache_fail(-errno, "cannot list the network interfaces: getifaddrs(): %m");
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next)
        capacity++;

    struct pc_tcp_network network = {.local_ips = calloc(capacity, sizeof(*network.local_ips))};
    struct candidate *candidates = calloc(capacity, sizeof(*candidates));
    int ret = network.local_ips && candidates
                  ? select_addresses(config, candidates, list_candidates(interfaces, candidates),
                                     report, context, &network)
                  : pincache_fail(-ENOMEM, "cannot allocate a list of %zu IP addresses", capacity);

    free(candidates);
    freeifaddrs(interfaces);
    if (ret < 0) {
        pc_tcp_free_network(&network);
        return ret;
    }
    compute_network_id(network.id);
    *out = network;
    return 0;
}

void pc_tcp_free_network(struct pc_tcp_network *network)
{
    free(network->local_ips);
}
