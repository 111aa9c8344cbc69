/*
 * The settings of the BTL and its transports. After changing the table, run `make update-docs` to
 * copy it into the manual.
 *
 * This file is linked into libpincache and not into libpincache-btl, so that a program that uses
 * only the cache also recognizes these variables and does not report them as misspelt.
 */
#include "util/settings.h"

#include <stdcountof.h>

#define BTL_SETTING(...) PC_SETTING(struct pincache_btl_config, PINCACHE_SCOPE_BTL, __VA_ARGS__)

static const struct pc_setting settings[] = {
    {BTL_SETTING(enable, PC_SETTING_BOOLEAN, "on",
                 "If off, Open MPI uses none of pincache's three components, whatever the btl "
                 "and osc parameters say. A program that links the libraries is not affected.")},
    {BTL_SETTING(fallback, PC_SETTING_CHOICE, "auto",
                 "Selects what happens if verbs does not reach a peer on another host: allow uses "
                 "tcp or another BTL, warn also prints the cause once per host, and abort ends the "
                 "job. The value auto is warn, except on a host that has no RDMA device. It does "
                 "not apply if PINCACHE_TRANSPORT is tcp."),
     PC_CHOICES("auto", "allow", "warn", "abort")},
    {BTL_SETTING(transport, PC_SETTING_CHOICE, "auto",
                 "Selects the transport that carries the data. With auto, each pair of peers uses "
                 "verbs (RDMA) if it can, and otherwise tcp. It is an error to name a transport "
                 "that cannot start."),
     PC_CHOICES("auto", "verbs", "tcp")},
    {BTL_SETTING(
         timeout, PC_SETTING_DURATION, "60s",
         "Limits how long a connection may take to open, and how long a peer's host may "
         "fail to respond, before the peer is reported as lost. A peer that is busy "
         "computing does not time out. On InfiniBand and RoCE, the adapter reports an unresponsive "
         "host sooner, after 7 transmissions that take less than a quarter of this time."),
     .min = 1000, .max = 24 * 3600 * 1000},

    {BTL_SETTING(tcp_include, PC_SETTING_TEXT, "",
                 "Lists the network interfaces that the tcp transport listens on, by name (eth0, "
                 "ib*) or by subnet (10.1.0.0/16, fd00::/8), separated by commas. If it is not "
                 "set, tcp uses every interface that is up.")},
    {BTL_SETTING(tcp_exclude, PC_SETTING_TEXT, "",
                 "Lists the network interfaces that the tcp transport must not use. It has the "
                 "same format as the include list, and takes precedence over it.")},
    {BTL_SETTING(tcp_port_min, PC_SETTING_COUNT, "0",
                 "Sets the lowest port that the tcp transport listens on, for hosts behind a "
                 "firewall. With 0, the kernel chooses ephemeral ports."),
     .max = 65535},
    {BTL_SETTING(tcp_port_range, PC_SETTING_COUNT, "0",
                 "Limits how many consecutive ports, from the lowest one, the tcp transport may "
                 "listen on. Each process of a host needs one. With 0, the range ends at 65535."),
     .max = 65535},
    {BTL_SETTING(tcp_pin, PC_SETTING_BOOLEAN, "off",
                 "Makes the tcp transport pin registered memory through the cache, and move large "
                 "buffers through io_uring. This shows the cache at work on a machine with no RDMA "
                 "device. It is no faster, and it uses locked memory.")},

    {BTL_SETTING(verbs_include, PC_SETTING_TEXT, "",
                 "Lists the RDMA ports that the verbs transport uses, by device (mlx5_0, mlx5_*), "
                 "by port (mlx5_0:1) or by network interface (eth0.100), separated by commas. An "
                 "interface also selects the address of a RoCE port. If it is not set, verbs "
                 "chooses among all active ports.")},
    {BTL_SETTING(verbs_exclude, PC_SETTING_TEXT, "",
                 "Lists the RDMA ports that the verbs transport must not use. It has the same "
                 "format as the include list, and takes precedence over it.")},
    {BTL_SETTING(verbs_rails, PC_SETTING_COUNT, "2",
                 "Limits how many RDMA ports of one subnet a process opens, and over how many "
                 "ports Open MPI stripes a long message. The fastest ports are chosen, and among "
                 "those the nearest to the process. With 0, every port is opened, and ports of "
                 "equal speed are paired in the order of their names."),
     .max = 4},
    {BTL_SETTING(verbs_connect, PC_SETTING_CHOICE, "auto",
                 "Selects how the verbs transport opens connections: with the RDMA connection "
                 "manager (rdmacm), or with a handshake over unreliable datagrams (ud). With "
                 "auto, InfiniBand uses ud, RoCE and iWARP use rdmacm, and RoCE falls back to ud "
                 "if rdmacm fails."),
     PC_CHOICES("auto", "rdmacm", "ud")},
    {BTL_SETTING(verbs_shared_queue, PC_SETTING_BOOLEAN, "on",
                 "Receives the messages of all peers through one shared receive queue per port, "
                 "if the device supports it. If off, each peer has its own receive queue.")},
    {BTL_SETTING(verbs_service_level, PC_SETTING_COUNT, "0",
                 "Sets the InfiniBand service level of all verbs traffic."),
     .max = 15},
    {BTL_SETTING(verbs_partition_key, PC_SETTING_COUNT, "0",
                 "Selects the InfiniBand partition by its key, such as 0x8001; the membership bit "
                 "is ignored. With 0, each port uses the first partition of which it is a full "
                 "member."),
     .max = 0xffff},
    {BTL_SETTING(verbs_traffic_class, PC_SETTING_COUNT, "0",
                 "Sets the IP traffic class of RoCE and iWARP packets, which is four times the "
                 "DSCP value plus the ECN bits. Use the class that the switches treat as "
                 "lossless."),
     .max = 255},
};

[[gnu::constructor(PC_SETTINGS_PRIORITY)]] static void register_btl_settings(void)
{
    pc_register_settings(settings, countof(settings));
}

int pincache_btl_config_init_sized(struct pincache_btl_config *config, size_t size)
{
    return pc_init_config(PINCACHE_SCOPE_BTL, config, size);
}
