/*
 * A server holds a pool of blocks in a memfd, registered on two adapters, and a client reads them
 * with RDMA reads. Between rounds, one block is remapped or has a hole punched in it. The server is
 * told which key has gone stale and replaces that key alone, so no read returns old data.
 *
 *     cc verbs-block-server.c $(pkg-config --cflags --libs pincache-verbs)
 *
 * It forks the client, and connects to it through the first two RoCE devices of this machine.
 */
#define _GNU_SOURCE 1
#include <pincache/mover.h>
#include <pincache/verbs.h>

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ADAPTER_COUNT = 2, BLOCK_COUNT = 8, BLOCK_BYTES = 64 << 10, ROUND_COUNT = 7 };

/* What the client knows about a block. */
struct block_entry {
    uint64_t address;
    uint32_t rkeys[ADAPTER_COUNT];
    unsigned char value; /* of each of its bytes */
};

struct queue_address {
    union ibv_gid gid;
    uint32_t number;
};

static struct ibv_pd *pds[ADAPTER_COUNT + 1];
static struct ibv_qp *queues[ADAPTER_COUNT];
static struct pincache *cache;
static struct block_entry directory[BLOCK_COUNT];
static struct pincache_publication *publications[BLOCK_COUNT];
static int peer_fd;

static void check_step(bool has_succeeded, const char *step)
{
    if (!has_succeeded) {
        fprintf(stderr, "%s failed: %s (errno: %s)\n", step, pincache_last_error(),
                strerror(errno));
        exit(1);
    }
}

static void send_to_peer(const void *data, size_t size)
{
    check_step(write(peer_fd, data, size) == (ssize_t)size, "sending");
}

static void receive_from_peer(void *data, size_t size)
{
    check_step(read(peer_fd, data, size) == (ssize_t)size, "receiving");
}

static struct ibv_qp *connect_queue(struct ibv_pd *pd)
{
    struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *queue = cq ? ibv_create_qp(pd, &init) : NULL;
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .port_num = 1,
                                .qp_access_flags = IBV_ACCESS_REMOTE_READ,
                                .path_mtu = IBV_MTU_1024,
                                .max_rd_atomic = 1,
                                .max_dest_rd_atomic = 1,
                                .timeout = 18,
                                .retry_cnt = 7,
                                .ah_attr = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1}};
    struct queue_address own = {0}, peer;

    check_step(queue, "creating a queue pair");
    /* A RoCE port's GIDs are its IP addresses. */
    while (ibv_query_gid(pd->context, 1, state.ah_attr.grh.sgid_index, &own.gid) == 0 &&
           !IN6_IS_ADDR_V4MAPPED((struct in6_addr *)&own.gid))
        check_step(++state.ah_attr.grh.sgid_index, "finding an IPv4 address");
    own.number = queue->qp_num;
    send_to_peer(&own, sizeof(own));
    receive_from_peer(&peer, sizeof(peer));
    state.ah_attr.grh.dgid = peer.gid;
    state.dest_qp_num = peer.number;

    const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                             IBV_QP_MAX_QP_RD_ATOMIC};
    for (int i = 0; i < 3; i++) {
        state.qp_state = (enum ibv_qp_state)(IBV_QPS_INIT + i);
        check_step(!ibv_modify_qp(queue, &state, IBV_QP_STATE | masks[i]), "connecting");
    }
    return queue;
}

/* Opens one cache for both adapters. Returns false if the machine has fewer. */
static bool open_adapters(void)
{
    int device_count = 0;
    struct ibv_device **devices = ibv_get_device_list(&device_count);
    struct pincache_registrar registrar;

    if (device_count < ADAPTER_COUNT)
        return false;
    for (int i = 0; i < ADAPTER_COUNT; i++) {
        struct ibv_context *context = ibv_open_device(devices[i]);

        check_step(context && (pds[i] = ibv_alloc_pd(context)), "opening a device");
        queues[i] = connect_queue(pds[i]);
    }
    ibv_free_device_list(devices);
    check_step(pincache_verbs_group_registrar(pds, &registrar) == 0 &&
                   pincache_open(&registrar, NULL, &cache) == 0,
               "opening the cache");
    return true;
}

/* One acquire gives the keys of both adapters. The old keys work until the new ones exist. */
static void publish_block(struct block_entry *entry)
{
    struct pincache_publication **publication = &publications[entry - directory];
    struct pincache_publication *old_publication = *publication;
    struct pincache_region *region;

    check_step(pincache_acquire_kept(cache, (void *)(uintptr_t)entry->address, BLOCK_BYTES,
                                     PINCACHE_REMOTE_READ, &region) == 0 &&
                   pincache_publish(cache, region, entry, publication) == 0,
               "publishing a block");
    for (int i = 0; i < ADAPTER_COUNT; i++)
        entry->rkeys[i] = ((struct pincache_verbs_key *)pincache_handle(region))[i].rkey;
    pincache_release(cache, region);
    pincache_unpublish(cache, old_publication);
}

/* Stands for another part of the program, which knows nothing of the cache. */
static void replace_pages(int fd, char *pool, int index, bool remaps)
{
    off_t offset = (off_t)index * BLOCK_BYTES;

    if (remaps)
        check_step(mmap(pool + offset, BLOCK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                        fd, offset + (off_t)BLOCK_COUNT * BLOCK_BYTES) != MAP_FAILED,
                   "remapping a block");
    else
        check_step(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, 4096),
                   "punching a hole");
}

static void run_server(void)
{
    size_t pool_bytes = (size_t)BLOCK_COUNT * BLOCK_BYTES;
    int fd = memfd_create("pool", MFD_CLOEXEC);
    struct pollfd invalidations = {.fd = pincache_get_invalidation_fd(cache), .events = POLLIN};
    char *pool, acknowledgement;
    void *entry;

    check_step(fd >= 0 && !ftruncate(fd, 2 * (off_t)pool_bytes), "creating the pool");
    pool = mmap(NULL, pool_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    check_step(pool != MAP_FAILED, "mapping the pool");
    for (int i = 0; i < BLOCK_COUNT; i++) {
        directory[i].address = (uintptr_t)(pool + (size_t)i * BLOCK_BYTES);
        publish_block(&directory[i]);
    }
    for (int round = 0; round < ROUND_COUNT; round++) {
        replace_pages(fd, pool, round, round % 2);
        for (int i = 0; i < BLOCK_COUNT; i++) {
            directory[i].value = (unsigned char)(1 + round * BLOCK_COUNT + i);
            memset(pool + (size_t)i * BLOCK_BYTES, directory[i].value, BLOCK_BYTES);
        }
        /* A real server has this descriptor in its event loop. */
        check_step(poll(&invalidations, 1, 60000) == 1, "waiting for an invalidation");
        while (pincache_take_invalidations(cache, &entry, 1) == 1)
            publish_block(entry);
        send_to_peer(directory, sizeof(directory));
        receive_from_peer(&acknowledgement, 1);
    }
    for (int i = 0; i < BLOCK_COUNT; i++)
        pincache_unpublish(cache, publications[i]);
}

static void read_block(int adapter, const struct block_entry *entry, unsigned char *data)
{
    struct ibv_sge target = {.addr = (uintptr_t)data, .length = BLOCK_BYTES};
    struct ibv_send_wr *bad, request = {.sg_list = &target,
                                        .num_sge = 1,
                                        .opcode = IBV_WR_RDMA_READ,
                                        .send_flags = IBV_SEND_SIGNALED,
                                        .wr.rdma = {entry->address, entry->rkeys[adapter]}};
    struct pincache_region *region;
    struct ibv_wc completion;
    int count;

    check_step(pincache_acquire(cache, data, BLOCK_BYTES, PINCACHE_LOCAL_WRITE, &region) == 0,
               "acquire");
    target.lkey = ((struct pincache_verbs_key *)pincache_handle(region))[adapter].lkey;
    check_step(!ibv_post_send(queues[adapter], &request, &bad), "posting a read");
    while ((count = ibv_poll_cq(queues[adapter]->send_cq, 1, &completion)) == 0)
        usleep(100);
    check_step(count == 1 && completion.status == IBV_WC_SUCCESS, "reading a block");
    pincache_release(cache, region);
}

static void run_client(void)
{
    static unsigned char data[BLOCK_BYTES];

    for (int round = 0; round < ROUND_COUNT; round++) {
        receive_from_peer(directory, sizeof(directory));
        for (int i = 0; i < BLOCK_COUNT * ADAPTER_COUNT; i++) {
            const struct block_entry *entry = &directory[i / ADAPTER_COUNT];

            read_block(i % ADAPTER_COUNT, entry, data);
            for (size_t j = 0; j < BLOCK_BYTES; j++)
                check_step(data[j] == entry->value, "comparing a block");
        }
        send_to_peer("", 1);
    }
    printf("client: %d reads, none stale\n", ROUND_COUNT * BLOCK_COUNT * ADAPTER_COUNT);
}

int main(void)
{
    struct pincache_stats stats;
    int sockets[2], status;
    pid_t client = -1;

    check_step(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) && (client = fork()) >= 0,
               "starting the client");
    peer_fd = sockets[client == 0];
    close(sockets[client != 0]);
    if (!open_adapters()) {
        if (client)
            puts("needs two RoCE devices");
        return 77;
    }
    if (client == 0) {
        run_client();
        return 0;
    }
    run_server();
    pincache_get_stats(cache, &stats);
    printf("server: %llu registrations for %d blocks and %d changes\n",
           (unsigned long long)stats.pins, BLOCK_COUNT, ROUND_COUNT);
    check_step(pincache_close(cache) == 0, "closing the cache");
    return waitpid(client, &status, 0) != client || status != 0 ||
           stats.pins != BLOCK_COUNT + ROUND_COUNT;
}
