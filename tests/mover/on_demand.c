/*
 * Registers memory with on-demand paging on the first device, which must support it. The pages are
 * not pinned, and a key reaches the pages that its addresses have at the time of the access.
 */
#include "tests/support/memory.h"
#include "tests/support/resource_usage.h"

#include <pincache/verbs.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static constexpr size_t BUFFER_BYTES = 64 << 10;
static constexpr uint8_t IPV4_GID_INDEX = 1;

static void assert_true(bool condition, const char *description)
{
    if (condition)
        return;
    printf("on_demand: expected %s (last error: %s)\n", description, pincache_last_error());
    exit(EXIT_FAILURE);
}

/* Returns a queue pair that is connected to itself. */
static struct ibv_qp *create_loopback_queue(struct ibv_pd *pd)
{
    struct ibv_cq *cq = ibv_create_cq(pd->context, 4, nullptr, nullptr, 0);
    struct ibv_qp *queue = ibv_create_qp(
        pd, &(struct ibv_qp_init_attr){
                .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC});
    assert_true(queue, "a queue pair");
    struct ibv_qp_attr state = {.port_num = 1,
                                .qp_access_flags = IBV_ACCESS_REMOTE_READ,
                                .path_mtu = IBV_MTU_1024,
                                .dest_qp_num = queue->qp_num,
                                .max_rd_atomic = 1,
                                .max_dest_rd_atomic = 1,
                                .timeout = 18,
                                .retry_cnt = 7,
                                .ah_attr = {.is_global = 1,
                                            .port_num = 1,
                                            .grh = {.sgid_index = IPV4_GID_INDEX, .hop_limit = 1}}};
    const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                         IBV_QP_MIN_RNR_TIMER,
                         [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};

    assert_true(ibv_query_gid(pd->context, 1, IPV4_GID_INDEX, &state.ah_attr.grh.dgid) == 0,
                "a GID");
    for (state.qp_state = IBV_QPS_INIT; state.qp_state <= IBV_QPS_RTS; state.qp_state++)
        assert_true(ibv_modify_qp(queue, &state, IBV_QP_STATE | masks[state.qp_state]) == 0,
                    "the queue pair to connect");
    return queue;
}

static struct pincache_verbs_key acquire_key(struct pincache *cache, char *address, unsigned flags)
{
    struct pincache_request request = {.size = sizeof(request),
                                       .address = address,
                                       .length = BUFFER_BYTES,
                                       .access = PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ,
                                       .registration_flags = flags};
    struct pincache_region *region;

    assert_true(pincache_acquire_request(cache, &request, &region) == 0, "the acquire to succeed");
    return *(struct pincache_verbs_key *)pincache_handle(region);
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(nullptr);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : nullptr;
    struct ibv_pd *pd = context ? ibv_alloc_pd(context) : nullptr;
    char *source = map_pages(BUFFER_BYTES), *target = map_pages(BUFFER_BYTES);
    struct pincache_registrar registrar;
    struct pincache *cache;

    assert_true(pd, "a verbs device");
    struct ibv_qp *queue = create_loopback_queue(pd);
    pincache_verbs_registrar(pd, &registrar);
    assert_true(pincache_open(&registrar, nullptr, &cache) == 0, "the cache to open");
    uint32_t lkey = acquire_key(cache, target, PINCACHE_VERBS_RELAXED_ORDERING).lkey;
    unsigned long long pinned_kib = read_proc_number("/proc/self/status", "VmPin:", 10);
    uint32_t rkey = acquire_key(cache, source, PINCACHE_VERBS_ON_DEMAND).rkey;
    assert_true(pinned_kib > 0 && read_proc_number("/proc/self/status", "VmPin:", 10) == pinned_kib,
                "only the first region to be pinned");

    for (int value = 1; value <= 2; value++) {
        struct ibv_sge entry = {(uintptr_t)target, BUFFER_BYTES, lkey};
        struct ibv_send_wr *bad, request = {.sg_list = &entry,
                                            .num_sge = 1,
                                            .opcode = IBV_WR_RDMA_READ,
                                            .send_flags = IBV_SEND_SIGNALED,
                                            .wr.rdma = {(uintptr_t)source, rkey}};
        struct ibv_wc completion = {.status = IBV_WC_GENERAL_ERR};

        assert_true(madvise(source, BUFFER_BYTES, MADV_DONTNEED) == 0, "madvise to succeed");
        memset(source, value, BUFFER_BYTES);
        assert_true(ibv_post_send(queue, &request, &bad) == 0, "the read to be posted");
        while (ibv_poll_cq(queue->send_cq, 1, &completion) == 0)
            usleep(100);
        assert_true(completion.status == IBV_WC_SUCCESS && !memcmp(source, target, BUFFER_BYTES),
                    "the read to return the current pages");
    }
    puts("on_demand: ok");
    return pincache_force_close(cache) != 2;
}
