#ifndef BTL_VERBS_GATEWAY_H
#define BTL_VERBS_GATEWAY_H

/*
 * Returns whether any routing table has a route of `family` (AF_INET or AF_INET6) that leaves the
 * interface through a gateway. Returns false if the tables cannot be read.
 */
bool pc_interface_has_gateway(unsigned interface_index, int family);

#endif
