/*
 * A client announces buffers, and a server reads each with an RDMA read and answers with its sum.
 * The data is registered through a cache, the requests live in a pool, and the server receives
 * through a shared queue. The client frees every buffer, so a stale key would give a wrong sum.
 *
 *     cc verbs-client-server.c $(pkg-config --cflags --libs pincache-verbs librdmacm)
 *
 *     ./a.out server ADDRESS     ./a.out client ADDRESS
 *
 * With no arguments it runs both, on the IPv4 address of this machine's first RoCE port.
 */
#define _DEFAULT_SOURCE 1
#include <pincache/verbs.h>

#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BUFFER_SIZE = 256 << 10, ROUND_COUNT = 8, QUEUE_DEPTH = 4 };

struct message {
    uint64_t address;
    uint64_t sum;
    uint32_t rkey;
};

struct connection {
    struct rdma_cm_id *id;
    struct pincache *cache;
    struct pincache_verbs_pool *pool;
    struct pincache_srq *srq; /* the server's */
};

static void check_step(bool has_succeeded, const char *step)
{
    if (!has_succeeded) {
        fprintf(stderr, "%s failed: %s (errno: %s)\n", step, pincache_last_error(),
                strerror(errno));
        exit(1);
    }
}

static struct rdma_cm_id *create_id(const char *address, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *found;
    struct rdma_cm_id *id;

    check_step(!rdma_getaddrinfo(address, "7471", &hints, &found), "looking up the address");
    check_step(!rdma_create_ep(&id, found, NULL, NULL), "finding its RDMA device");
    rdma_freeaddrinfo(found);
    return id;
}

static void post_receive(struct connection *connection, uint32_t index)
{
    struct ibv_recv_wr *request = pincache_verbs_pool_at(connection->pool, index)->receive, *bad;

    check_step(!(connection->srq
                     ? ibv_post_srq_recv(pincache_srq_verbs(connection->srq), request, &bad)
                     : ibv_post_recv(connection->id->qp, request, &bad)),
               "posting a receive");
}

static void create_resources(struct connection *connection, bool shared)
{
    struct pincache_verbs_pool_config config = {.payload_size = sizeof(struct message),
                                                .slab_buffers = 2 * QUEUE_DEPTH,
                                                .flags =
                                                    PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE};
    struct ibv_qp_init_attr init = {.cap = {QUEUE_DEPTH, QUEUE_DEPTH, 1, 1, 0},
                                    .qp_type = IBV_QPT_RC};
    struct pincache_srq_attributes sizes = {.size = QUEUE_DEPTH};
    struct ibv_pd *pd = connection->id->pd;
    struct pincache_registrar registrar;
    uint32_t index;

    pincache_verbs_registrar(pd, &registrar);
    check_step(pincache_open(&registrar, NULL, &connection->cache) == 0, "opening the cache");
    check_step(pincache_verbs_pool_create(pd, &config, &connection->pool) == 0,
               "creating the pool");
    if (shared && pincache_srq_create(pd, &sizes, &connection->srq) == 0)
        init.srq = pincache_srq_verbs(connection->srq);
    check_step(!rdma_create_qp(connection->id, pd, &init), "creating a queue pair");
    for (int i = 0; i < QUEUE_DEPTH; i++) {
        check_step(pincache_verbs_pool_take(connection->pool, &index) == 0, "take");
        post_receive(connection, index);
    }
}

static void destroy_resources(struct connection *connection, const char *name)
{
    struct pincache_stats stats;

    pincache_get_stats(connection->cache, &stats);
    printf("%s: %llu hits, %llu misses\n", name, (unsigned long long)stats.hits,
           (unsigned long long)stats.misses);
    rdma_destroy_qp(connection->id);
    check_step(!connection->srq || pincache_srq_destroy(connection->srq) == 0,
               "destroying the shared queue");
    pincache_verbs_pool_destroy(connection->pool);
    check_step(pincache_close(connection->cache) == 0, "closing the cache");
    rdma_destroy_ep(connection->id);
}

static uint32_t wait_for_completion(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    int count;

    while ((count = ibv_poll_cq(cq, 1, &wc)) == 0)
        usleep(100);
    check_step(count == 1, "polling");
    check_step(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
    return (uint32_t)wc.wr_id;
}

static void send_message(struct connection *connection, struct message message)
{
    struct pincache_verbs_buffer *buffer;
    struct ibv_send_wr *bad;
    uint32_t index;

    check_step(pincache_verbs_pool_take(connection->pool, &index) == 0, "take");
    buffer = pincache_verbs_pool_at(connection->pool, index);
    *(struct message *)buffer->payload = message;
    check_step(!ibv_post_send(connection->id->qp, buffer->send, &bad), "sending");
    check_step(pincache_verbs_pool_release(connection->pool,
                                           wait_for_completion(connection->id->send_cq)) == 0,
               "release");
}

static struct message receive_message(struct connection *connection)
{
    uint32_t index = wait_for_completion(connection->id->recv_cq);
    struct message message =
        *(struct message *)pincache_verbs_pool_at(connection->pool, index)->payload;

    post_receive(connection, index);
    return message;
}

static void read_remote_buffer(struct connection *connection, unsigned char *data,
                               struct message remote_buffer)
{
    struct ibv_sge entry = {.addr = (uintptr_t)data, .length = BUFFER_SIZE};
    struct ibv_send_wr request = {.sg_list = &entry,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_READ,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {remote_buffer.address, remote_buffer.rkey}};
    struct pincache_region *region;
    struct ibv_send_wr *bad;

    check_step(
        pincache_acquire(connection->cache, data, BUFFER_SIZE, PINCACHE_LOCAL_WRITE, &region) == 0,
        "acquire");
    entry.lkey = ((struct pincache_verbs_key *)pincache_handle(region))->lkey;
    check_step(!ibv_post_send(connection->id->qp, &request, &bad), "reading");
    wait_for_completion(connection->id->send_cq);
    pincache_release(connection->cache, region);
}

/* Writes a byte to `ready`, if that is open, once a client can connect. */
static int run_server(const char *address, int ready)
{
    struct rdma_cm_id *listener = create_id(address, RAI_PASSIVE);
    static unsigned char data[BUFFER_SIZE];
    struct connection connection = {0};

    check_step(!rdma_listen(listener, 1) && (ready < 0 || write(ready, "", 1) == 1), "listening");
    check_step(!rdma_get_request(listener, &connection.id), "waiting for a client");
    create_resources(&connection, true);
    check_step(!rdma_accept(connection.id, NULL), "accepting");
    for (int round = 0; round < ROUND_COUNT; round++) {
        struct message answer = {0};

        read_remote_buffer(&connection, data, receive_message(&connection));
        for (size_t i = 0; i < BUFFER_SIZE; i++)
            answer.sum += data[i];
        send_message(&connection, answer);
    }
    destroy_resources(&connection, "server");
    rdma_destroy_ep(listener);
    return 0;
}

static int run_client(const char *address)
{
    struct connection connection = {.id = create_id(address, 0)};

    create_resources(&connection, false);
    check_step(!rdma_connect(connection.id, NULL), "connecting");
    for (int round = 1; round <= ROUND_COUNT; round++) {
        unsigned char *data = malloc(BUFFER_SIZE);
        struct pincache_region *region;
        struct pincache_verbs_key *key;

        check_step(data, "malloc");
        memset(data, round, BUFFER_SIZE);
        check_step(pincache_acquire(connection.cache, data, BUFFER_SIZE, PINCACHE_REMOTE_READ,
                                    &region) == 0,
                   "acquire");
        key = pincache_handle(region);
        send_message(&connection, (struct message){.address = (uintptr_t)data, .rkey = key->rkey});
        check_step(receive_message(&connection).sum == (uint64_t)round * BUFFER_SIZE,
                   "comparing the sum");
        pincache_release(connection.cache, region);
        free(data);
    }
    destroy_resources(&connection, "client");
    return 0;
}

/* A RoCE port's GIDs are its IP addresses. */
static bool find_own_address(char *text)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    bool found = false;
    union ibv_gid gid;

    for (int i = 0; context && !found && ibv_query_gid(context, 1, i, &gid) == 0; i++)
        found = IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&gid) &&
                inet_ntop(AF_INET, gid.raw + 12, text, INET_ADDRSTRLEN);
    if (context)
        ibv_close_device(context);
    if (devices)
        ibv_free_device_list(devices);
    return found;
}

int main(int argc, char **argv)
{
    char address[INET_ADDRSTRLEN], byte;
    int ready[2], status;
    pid_t server;

    if (argc == 3 && strcmp(argv[1], "server") == 0)
        return run_server(argv[2], -1);
    if (argc == 3 && strcmp(argv[1], "client") == 0)
        return run_client(argv[2]);
    if (argc != 1) {
        fprintf(stderr, "usage: %s [server ADDRESS | client ADDRESS]\n", argv[0]);
        return 2;
    }
    if (!find_own_address(address)) {
        puts("no RoCE port with an IPv4 address");
        return 77;
    }
    check_step(pipe(ready) == 0 && (server = fork()) >= 0, "starting the server");
    alarm(120);
    if (server == 0)
        return run_server(address, ready[1]);
    close(ready[1]);
    check_step(read(ready[0], &byte, 1) == 1, "waiting for the server");
    run_client(address);
    return waitpid(server, &status, 0) != server || status != 0;
}
