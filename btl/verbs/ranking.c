#include "btl/verbs/ranking.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static constexpr size_t MAX_GROUPED_PORTS = 64;

/* Returns the number with `index` in a file of decimal numbers, or -1 if there is none. */
static long read_number(const char *path, long index)
{
    FILE *file = fopen(path, "re");
    char word[16];
    long value = -1;

    if (!file)
        return -1;
    for (long i = 0; i <= index && fscanf(file, "%15s", word) == 1; i++)
        if (i == index)
            value = strtol(word, nullptr, 10);
    fclose(file);
    return value;
}

uint8_t pc_verbs_read_distance(const char *device_directory, const char *nodes_directory,
                               unsigned process_node)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/device/numa_node", device_directory);

    long device_node = read_number(path, 0);

    snprintf(path, sizeof(path), "%s/node%u/distance", nodes_directory, process_node);

    long distance = read_number(path, device_node);

    return (uint8_t)MIN(MAX(distance, 0), UINT8_MAX);
}

/* Returns a negative number if `a` is better than `b`, and 0 if they are equally good. */
static int compare_quality(const struct pc_verbs_port *a, const struct pc_verbs_port *b)
{
    if (a->bandwidth_mbps != b->bandwidth_mbps)
        return a->bandwidth_mbps > b->bandwidth_mbps ? -1 : 1;
    return a->address.distance - b->address.distance;
}

/* The names order equally good ports, so that identical hosts have the same order. */
static int compare_ports(const void *left, const void *right)
{
    const struct pc_verbs_port *a = left, *b = right;
    int order = compare_quality(a, b);

    return order ? order : strverscmp(a->name, b->name);
}

/*
 * Divides the best usable ports of one subnet into groups of `rail_count`, and exchanges the first
 * group with the one that `cpu` selects.
 */
static void select_group(struct pc_verbs_port *ports, size_t count, size_t rail_count, unsigned cpu)
{
    struct pc_verbs_port *best_ports[MAX_GROUPED_PORTS];
    size_t best_count = 0;

    for (size_t i = 0; i < count && best_count < MAX_GROUPED_PORTS; i++)
        if (pc_verbs_is_port_usable(&ports[i]) &&
            (!best_count || (compare_quality(best_ports[0], &ports[i]) == 0 &&
                             pc_verbs_shares_subnet(&best_ports[0]->address, &ports[i].address))))
            best_ports[best_count++] = &ports[i];
    if (best_count <= rail_count)
        return;
    for (size_t i = 0, first = cpu % (best_count / rail_count) * rail_count; i < rail_count; i++) {
        struct pc_verbs_port selected = *best_ports[first + i];

        *best_ports[first + i] = *best_ports[i];
        *best_ports[i] = selected;
    }
}

static void set_fabric_indexes(struct pc_verbs_port *ports, size_t count)
{
    for (struct pc_verbs_port *port = ports; port < ports + count; port++) {
        uint8_t index = 0;

        if (port->address.fabric != PC_INFINIBAND)
            continue;
        for (const struct pc_verbs_port *other = ports; other < ports + count; other++) {
            struct pc_verbs_address address = other->address;

            address.fabric_index = 0; /* as in `port`, so that the comparison ignores it */
            index += pc_verbs_is_port_usable(other) && strverscmp(other->name, port->name) < 0 &&
                     pc_verbs_shares_subnet(&address, &port->address);
        }
        port->address.fabric_index = index;
    }
}

static bool supports_atomics(const struct pc_verbs_port *port)
{
    return pc_verbs_is_port_usable(port) && port->limits.atomic_cap != IBV_ATOMIC_NONE;
}

/*
 * The first port that supports atomics executes all of them, and it must be paired with the peer's.
 * Its subnet is therefore chosen by bandwidth and name, which do not depend on the process. This
 * moves that subnet's best port before the other ports of its bandwidth.
 */
static void promote_atomic_port(struct pc_verbs_port *ports, size_t count)
{
    struct pc_verbs_port *first = nullptr, *first_by_name = nullptr;

    for (struct pc_verbs_port *port = ports; port < ports + count; port++) {
        if (!supports_atomics(port))
            continue;
        if (!first)
            first = first_by_name = port;
        else if (port->bandwidth_mbps == first->bandwidth_mbps &&
                 strverscmp(port->name, first_by_name->name) < 0)
            first_by_name = port;
    }
    if (!first)
        return;

    struct pc_verbs_port *best = first;

    while (best < first_by_name &&
           !(supports_atomics(best) &&
             pc_verbs_shares_subnet(&best->address, &first_by_name->address)))
        best++;

    struct pc_verbs_port selected = *best;

    memmove(first + 1, first, (size_t)(best - first) * sizeof(*first));
    *first = selected;
}

static void reject_surplus_ports(struct pc_verbs_port *ports, size_t count, size_t rail_count)
{
    for (struct pc_verbs_port *port = ports; port < ports + count; port++) {
        size_t better_count = 0;

        for (const struct pc_verbs_port *other = ports; other < port; other++)
            better_count += pc_verbs_is_port_usable(other) &&
                            pc_verbs_shares_subnet(&other->address, &port->address);
        if (better_count >= rail_count && pc_verbs_is_port_usable(port))
            PC_VERBS_REJECT_PORT(port,
                                 "PINCACHE_VERBS_RAILS (%zu) other ports of its subnet are at "
                                 "least as fast and as near to this process",
                                 rail_count);
    }
}

void pc_verbs_rank_ports(struct pc_verbs_port *ports, size_t count, size_t rail_count, unsigned cpu,
                         bool uses_atomics)
{
    qsort(ports, count, sizeof(*ports), compare_ports);
    if (rail_count)
        select_group(ports, count, rail_count, cpu);
    set_fabric_indexes(ports, count);
    if (uses_atomics)
        promote_atomic_port(ports, count);
    if (rail_count)
        reject_surplus_ports(ports, count, rail_count);
}
