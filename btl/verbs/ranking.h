/* Orders a machine's ports by how well they suit this process, and rejects those it has no use for.
 */
#ifndef BTL_VERBS_RANKING_H
#define BTL_VERBS_RANKING_H

#include "btl/verbs/port.h"

/*
 * Returns the NUMA distance from the node `process_node` to a device, or 0 if it is unknown.
 * `device_directory` and `nodes_directory` are the sysfs directories of the RDMA device and of the
 * NUMA nodes.
 */
uint8_t pc_verbs_read_distance(const char *device_directory, const char *nodes_directory,
                               unsigned process_node);

/*
 * Sorts `ports` by bandwidth, then by distance and by name. Unless
 * `rail_count` is 0, it rejects each port that follows `rail_count` others of its subnet. If more
 * ports than that are equally good, `cpu` selects among them, so that a node's processes use all.
 * It sets each `fabric_index`, so it rejects no InfiniBand port. With `uses_atomics`, the first
 * port that supports atomics is in the same subnet for all processes of identical hosts.
 */
void pc_verbs_rank_ports(struct pc_verbs_port *ports, size_t count, size_t rail_count, unsigned cpu,
                         bool uses_atomics);

#endif
