/* The description of one RDMA port. port_list.c and gid.c fill it in. */
#ifndef BTL_VERBS_PORT_H
#define BTL_VERBS_PORT_H

#include "btl/verbs/address.h"

#include <string.h>

struct pc_verbs_port {
    struct ibv_device *device;
    uint8_t number;
    char name[PC_VERBS_NAME_SIZE];
    char unusable_reason[400]; /* empty if the port is usable */
    bool has_open_failed;      /* it passed all checks, but its module could not be opened */

    struct ibv_device_attr limits;
    struct ibv_port_attr attributes;
    unsigned bandwidth_mbps;
    struct pc_verbs_address address;
    uint8_t gid_index;
    uint16_t partition_index;
    unsigned interface_index; /* on Ethernet, of the interface that has `address.gid` */
    char gid_list[384];       /* all GIDs of the port as text, for pincache-info */
};

/* The PCI vendors whose providers need a workaround. */
enum pc_verbs_vendor : uint32_t {
    PC_VENDOR_QLOGIC = 0x1077,     /* qedr */
    PC_VENDOR_MICROSOFT = 0x1414,  /* mana */
    PC_VENDOR_CHELSIO = 0x1425,    /* cxgb4 */
    PC_VENDOR_BROADCOM = 0x14e4,   /* bnxt_re */
    PC_VENDOR_SOFT_ROCE = 0xffffff /* rxe */
};

/* Sets a port's `unusable_reason` from a printf format and its arguments. */
#define PC_VERBS_REJECT_PORT(port, ...)                                                            \
    snprintf((port)->unusable_reason, sizeof((port)->unusable_reason), __VA_ARGS__)

static inline bool pc_verbs_is_port_usable(const struct pc_verbs_port *port)
{
    return !port->unusable_reason[0];
}

static inline bool pc_verbs_has_reliable_connections(const struct pc_verbs_port *port)
{
    return port->device->transport_type == IBV_TRANSPORT_IB ||
           port->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Returns whether `port` is port `number` of the device of `context`, which may be nullptr. */
static inline bool pc_verbs_is_same_port(const struct pc_verbs_port *port,
                                         struct ibv_context *context, uint8_t number)
{
    return context && number == port->number &&
           strcmp(ibv_get_device_name(context->device), ibv_get_device_name(port->device)) == 0;
}

#endif
