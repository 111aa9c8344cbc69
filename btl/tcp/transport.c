/*
 * The tcp transport's table of operations, and its only module. Each file calls only the files in
 * later rows:
 *
 *   transport.c
 *   connect.c, listen.c    connection setup, on the progress thread
 *   process_probe.c        whether a peer is stopped, for another transport
 *   connection.c, self.c   an established connection, to another process or to this one
 *   send.c, receive.c      operations to bytes, and bytes to messages, requests and responses
 *   stripe_*.c             the data of long frames, over all links between two hosts
 *   the others             frames, keys, buffers, addresses, sockets and io_uring
 */
#include "btl/transport.h"

#include "btl/tcp/connect.h"
#include "btl/tcp/listen.h"
#include "btl/tcp/process_probe.h"
#include "btl/tcp/route.h"
#include "btl/tcp/self.h"
#include "btl/tcp/uring.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

struct tcp_module {
    struct pincache_btl_module base;
    struct pc_tcp_network network;
    uint8_t record[PC_TCP_MAX_RECORD_SIZE];
    struct pc_tcp_listener listener;
    struct pc_tcp_connection_set connections;
};

static const struct pincache_btl_attributes attributes = {
    .name = "tcp",
    .latency_us = 50,
    .bandwidth_mbps = 10000,
    .max_message = PC_FRAME_MAX_MESSAGE_LENGTH,
    .eager_limit = PC_FRAME_MAX_MESSAGE_LENGTH - 128, /* the rest is for the application's header */
    .copy_limit = 32 << 10,
    .unregistered_put_limit = SIZE_MAX,
    .unregistered_get_limit = SIZE_MAX,
    .atomics = (2U << PINCACHE_BTL_XOR) - 1, /* every operation */
    .atomics_32 = true,
    .atomics_global = true,
};

static struct tcp_module *get_tcp_module(const struct pincache_btl_module *base)
{
    return (struct tcp_module *)base;
}

/* Also destroys a module that open_module() has initialized only in part. */
static void destroy_module(struct pincache_btl_module *base)
{
    struct tcp_module *module = get_tcp_module(base);

    pc_tcp_close_listener(&module->listener);
    pc_tcp_destroy_buffer_pool(&module->connections.buffers);
    pc_uring_destroy(base->registrar.context);
    pc_tcp_free_network(&module->network);
    if (module->connections.epoll_fd >= 0)
        close(module->connections.epoll_fd);
    free(module);
}

static int open_module(struct pincache_btl *btl, const struct pincache_btl_config *config)
{
    struct tcp_module *module = malloc(sizeof(*module));

    if (!module)
        return pincache_fail(-ENOMEM, "cannot allocate %zu bytes for the tcp module",
                             sizeof(*module));
    *module = (struct tcp_module){
        .base = {.transport = &pc_tcp_transport,
                 .attributes = attributes,
                 .max_coalesced_bytes = PC_TCP_FRAME_START_LIMIT},
        .connections = {.epoll_fd = epoll_create1(EPOLL_CLOEXEC), .network = &module->network}};

    int ret = module->connections.epoll_fd < 0
                  ? pincache_fail(-errno, "cannot open the tcp module: epoll_create1(): %m")
                  : pc_tcp_scan_network(config, nullptr, nullptr, &module->network);

    if (ret == 0)
        ret = pc_tcp_open_listener(&module->listener, &module->network, config);
    if (ret == 0)
        ret = pc_uring_create(&module->base.registrar);
    if (ret == 0) {
        module->base.port = (struct pc_port){
            .bytes = {module->record, pc_tcp_encode_record(&module->network, module->record)},
            .method_count = 1};
        ret = pc_module_add(btl, &module->base);
    }
    if (ret == 0)
        pc_tcp_start_listener(&module->listener, &module->base, &module->connections);
    else
        destroy_module(&module->base);
    return ret;
}

/* Pins and unpins one page, to find out whether io_uring is usable. */
static int probe_pinning(void)
{
    size_t size = getpagesize();
    void *page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct pincache_registrar registrar;
    int handle;

    if (page == MAP_FAILED)
        return pincache_fail(-errno, "cannot map %zu bytes to test pinning: %m", size);

    int ret = pc_uring_create(&registrar);

    if (ret == 0) {
        ret = registrar.pin(registrar.context, page, size, 0, &handle);
        if (ret == 0)
            registrar.unpin(registrar.context, &handle);
        pc_uring_destroy(registrar.context);
    }
    munmap(page, size);
    return ret;
}

static int describe_ports(const struct pincache_btl_config *config, pc_report_fn *report,
                          void *context)
{
    bool can_pin = probe_pinning() == 0;
    struct pc_tcp_network network = {};
    const char *detail = config->tcp_pin ? "puts and gets go through registered buffers"
                                         : "it works, but is used only with PINCACHE_TCP_PIN=on";

    report(context, &(struct pincache_btl_finding){"tcp", "pinning", "io_uring", can_pin,
                                                   can_pin ? detail : pincache_last_error()});

    int ret = pc_tcp_scan_network(config, report, context, &network);

    pc_tcp_free_network(&network);
    return ret;
}

static int score_port(const struct pincache_btl_module *base, const struct pc_port *remote)
{
    struct pc_tcp_address routes[PC_TCP_MAX_ADDRESSES];

    return pc_tcp_find_routes(&get_tcp_module(base)->network, remote->bytes, routes) > 0;
}

static struct pc_process_probe *start_process_probe(struct pincache_btl_module *base,
                                                    const struct pc_port *remote)
{
    return pc_tcp_start_process_probe(base, &get_tcp_module(base)->network, remote->bytes);
}

static void poll_module(struct pincache_btl_module *base) PC_REQUIRES(pc_module_lock)
{
    pc_tcp_poll_connections(&get_tcp_module(base)->connections);
}

static int get_wait_fd(struct pincache_btl_module *base)
{
    return get_tcp_module(base)->connections.epoll_fd;
}

static void start_connect(struct pc_connection *connection, const struct pc_connect_target *target)
    PC_REQUIRES(pc_module_lock)
{
    struct tcp_module *module = get_tcp_module(connection->module);

    if (connection->is_self)
        pc_connection_establish(connection);
    else if (pc_tcp_create_connection(&module->connections, connection))
        pc_tcp_start_connect(connection->transport_data, &module->network, target->port->bytes);
}

static void destroy_connection(struct pc_connection *connection, int status)
    PC_REQUIRES(pc_module_lock)
{
    if (!connection->transport_data)
        return;
    pc_tcp_cancel_connect(connection->transport_data);
    pc_tcp_destroy_connection(connection->transport_data, status);
}

static void post_operations(struct pc_connection *connection) PC_REQUIRES(pc_module_lock)
{
    struct pc_tcp_connection_set *set = &get_tcp_module(connection->module)->connections;

    if (connection->is_self)
        pc_tcp_post_to_self(connection, &set->buffers, &set->keys);
    else
        pc_tcp_post_operations(connection->transport_data);
}

static void send_control(struct pc_connection *connection, struct pc_control control)
    PC_REQUIRES(pc_module_lock)
{
    if (connection->is_self)
        pc_connection_receive_pause(connection, control.is_paused);
    else
        pc_tcp_send_control(connection->transport_data, control);
}

static void query_status(struct pc_connection *connection, struct pc_connection_status *out)
    PC_REQUIRES(pc_module_lock)
{
    if (!connection->is_self)
        pc_tcp_query_status(connection->transport_data, out);
}

static int create_key(struct pc_registration *registration) PC_REQUIRES(pc_module_lock)
{
    return pc_tcp_add_key(&get_tcp_module(registration->module)->connections.keys, registration);
}

static void revoke_key(struct pc_registration *registration) PC_REQUIRES(pc_module_lock)
{
    pc_tcp_revoke_key(&get_tcp_module(registration->module)->connections, registration);
}

static void release_buffer(struct pincache_btl_module *base, void *buffer)
{
    pc_tcp_release_buffer(&get_tcp_module(base)->connections.buffers, buffer);
}

const struct pc_transport pc_tcp_transport = {
    .name = "tcp",
    .id = PINCACHE_TRANSPORT_TCP,
    .serves_transfers = true,
    .module = {.open_modules = open_module,
               .destroy_module = destroy_module,
               .describe_ports = describe_ports,
               .score_port = score_port,
               .start_process_probe = start_process_probe,
               .poll_module = poll_module,
               .get_wait_fd = get_wait_fd},
    /* There is no `probe_peer`, because the kernel sends the keep-alive probes. */
    .connection = {.start_connect = start_connect,
                   .destroy_connection = destroy_connection,
                   .is_peer_host_responsive = pc_tcp_is_peer_host_responsive,
                   .post_operations = post_operations,
                   .send_control = send_control,
                   .query_status = query_status},
    .memory = {.registration_data_size = sizeof(struct pc_tcp_key),
               .create_key = create_key,
               .revoke_key = revoke_key,
               .release_buffer = release_buffer},
};
