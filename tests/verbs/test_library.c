/* Tests libpincache-verbs on the first verbs device. */
#include <pincache/verbs.h>

#include "tests/support/suite.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static constexpr int PORT = 1;
static constexpr int GID_INDEX = 1;
static constexpr int QKEY = 7;
static constexpr int NOBODY_UID = 65534;

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct pincache *cache;
static struct ibv_ah_attr loopback_address;

static void open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(nullptr);
    struct pincache_registrar registrar;

    ck_assert(devices && devices[0] && (context = ibv_open_device(devices[0])));
    ibv_free_device_list(devices);
    ck_assert((pd = ibv_alloc_pd(context)) &&
              (cq = ibv_create_cq(context, 256, nullptr, nullptr, 0)));
    loopback_address = (struct ibv_ah_attr){
        .is_global = 1, .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}, .port_num = PORT};
    ck_assert_int_eq(ibv_query_gid(context, PORT, GID_INDEX, &loopback_address.grh.dgid), 0);
    pincache_verbs_registrar(pd, &registrar);
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
}

/* Creates a queue pair in the RTS state. An RC queue pair is connected to itself. */
static struct ibv_qp *create_qp(enum ibv_qp_type type, struct pincache_srq *srq)
{
    static const int rc_masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                                   IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    static const int ud_masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    struct ibv_qp_init_attr init_attr = {.send_cq = cq,
                                         .recv_cq = cq,
                                         .srq = srq ? pincache_srq_verbs(srq) : nullptr,
                                         .cap = {64, 64, 1, 1, 0},
                                         .qp_type = type};
    struct ibv_qp *qp = ibv_create_qp(pd, &init_attr);
    struct ibv_qp_attr attr = {.port_num = PORT,
                               .qkey = QKEY,
                               .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                                  IBV_ACCESS_REMOTE_ATOMIC,
                               .ah_attr = loopback_address,
                               .path_mtu = IBV_MTU_1024,
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1,
                               .timeout = 20,
                               .retry_cnt = 7};

    ck_assert_ptr_nonnull(qp);
    attr.dest_qp_num = qp->qp_num;
    for (int step = 0; step < 3; step++) {
        attr.qp_state = IBV_QPS_INIT + step;
        ck_assert_int_eq(
            ibv_modify_qp(qp, &attr,
                          IBV_QP_STATE | (type == IBV_QPT_RC ? rc_masks : ud_masks)[step]),
            0);
    }
    return qp;
}

static struct ibv_wc wait_for_completion(void)
{
    struct ibv_wc wc;

    while (ibv_poll_cq(cq, 1, &wc) == 0)
        usleep(100);
    return wc;
}

static struct pincache_verbs_key *acquire_key(void *address, unsigned access)
{
    struct pincache_region *region;

    ck_assert_msg(pincache_acquire(cache, address, 8, access, &region) == 0, "%s",
                  pincache_last_error());
    return pincache_handle(region);
}

static enum ibv_wc_status run_transfer(enum ibv_wr_opcode opcode, void *local, uint32_t lkey,
                                       void *remote, uint32_t rkey)
{
    struct ibv_sge entry = {(uintptr_t)local, 8, lkey};
    struct ibv_send_wr *bad_request, request = {.sg_list = &entry,
                                                .num_sge = 1,
                                                .opcode = opcode,
                                                .send_flags = IBV_SEND_SIGNALED,
                                                .wr.rdma = {(uintptr_t)remote, rkey}};

    ck_assert_int_eq(ibv_post_send(create_qp(IBV_QPT_RC, nullptr), &request, &bad_request), 0);
    return wait_for_completion().status;
}

static char *map_page(int protection)
{
    return mmap(nullptr, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

START_TEST(read_only_memory_is_sent)
{
    static const char text[] = "constant";
    char *destination = map_page(PROT_READ | PROT_WRITE);
    struct pincache_region *region;

    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_WRITE, (void *)text,
                                  acquire_key((void *)text, 0)->lkey, destination,
                                  acquire_key(destination, PINCACHE_REMOTE_WRITE)->rkey),
                     IBV_WC_SUCCESS);
    ck_assert_str_eq(destination, text);
    ck_assert_int_eq(pincache_acquire(cache, map_page(PROT_READ), 8, PINCACHE_LOCAL_WRITE, &region),
                     -EFAULT);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "read-only"));
}
END_TEST

START_TEST(unrequested_remote_right_is_denied)
{
    char *local = map_page(PROT_READ | PROT_WRITE), *remote = map_page(PROT_READ | PROT_WRITE);
    uint32_t lkey = acquire_key(local, PINCACHE_LOCAL_WRITE)->lkey;
    uint32_t rkey = acquire_key(remote, PINCACHE_LOCAL_WRITE | PINCACHE_REMOTE_READ)->rkey;

    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_READ, local, lkey, remote, rkey), IBV_WC_SUCCESS);
    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_WRITE, local, lkey, remote, rkey),
                     IBV_WC_REM_ACCESS_ERR);
}
END_TEST

START_TEST(key_is_valid_until_revoked)
{
    char *local = map_page(PROT_READ | PROT_WRITE), *remote = map_page(PROT_READ | PROT_WRITE);
    uint32_t lkey = acquire_key(local, PINCACHE_LOCAL_WRITE)->lkey;
    struct pincache_verbs_key *key = acquire_key(remote, PINCACHE_REMOTE_READ);
    uint32_t rkey = key->rkey;

    pincache_release(cache, pincache_region_of(key));
    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_READ, local, lkey, remote + 4088, rkey),
                     IBV_WC_SUCCESS);
    ck_assert_int_eq(pincache_revoke(cache, remote, 1), 0);
    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_READ, local, lkey, remote, rkey),
                     IBV_WC_REM_ACCESS_ERR);
}
END_TEST

START_TEST(error_names_locked_memory_limit)
{
    size_t size = 4 << 20;
    struct pincache_region *region;

    ck_assert_int_eq(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1 << 20, 1 << 20}), 0);
    ck_assert_int_eq(setuid(NOBODY_UID), 0);
    ck_assert_int_eq(pincache_acquire(cache, calloc(1, size), size, 0, &region), -ENOMEM);
    ck_assert_ptr_nonnull(strstr(pincache_last_error(), "ulimit -l"));
}
END_TEST

static struct pincache_verbs_pool *create_pool(struct pincache_verbs_pool_config config)
{
    struct pincache_verbs_pool *pool;

    ck_assert_msg(pincache_verbs_pool_create(pd, &config, &pool) == 0, "%s", pincache_last_error());
    return pool;
}

static struct pincache_verbs_buffer *take_buffer(struct pincache_verbs_pool *pool)
{
    uint32_t index;

    ck_assert_int_eq(pincache_verbs_pool_take(pool, &index), 0);
    return pincache_verbs_pool_at(pool, index);
}

/* _i selects RC (0) or UD (1). Each buffer is in its own slab, so each has its own key. */
START_TEST(prebuilt_requests_transfer_each_length)
{
    static const uint32_t lengths[] = {0, 1, 4032};
    struct pincache_verbs_pool *pool = create_pool(
        (struct pincache_verbs_pool_config){.payload_size = 4032,
                                            .slab_buffers = 1,
                                            .max_buffers = 2,
                                            .first_wr_id = 100,
                                            .flags = PINCACHE_VERBS_SEND | PINCACHE_VERBS_RECEIVE |
                                                     (_i ? PINCACHE_VERBS_DATAGRAM : 0)});
    struct pincache_verbs_buffer *receive_buffer = take_buffer(pool),
                                 *send_buffer = take_buffer(pool);
    struct ibv_qp *sender = create_qp(_i ? IBV_QPT_UD : IBV_QPT_RC, nullptr);
    struct ibv_qp *receiver = _i ? create_qp(IBV_QPT_UD, nullptr) : sender;
    struct ibv_recv_wr *bad_receive;
    struct ibv_send_wr *bad_send;

    ck_assert_uint_ne(receive_buffer->lkey, send_buffer->lkey);
    ck_assert_uint_eq((uintptr_t)receive_buffer->payload % 64, 0);
    ck_assert_ptr_eq(receive_buffer->header, _i ? (char *)receive_buffer->payload - 40 : nullptr);
    send_buffer->send->wr.ud.ah = ibv_create_ah(pd, &loopback_address);
    send_buffer->send->wr.ud.remote_qpn = receiver->qp_num;
    send_buffer->send->wr.ud.remote_qkey = QKEY;
    for (int i = 0; i < 3; i++) {
        memset(send_buffer->payload, 'a' + i, 4032);
        ck_assert_int_eq(ibv_post_recv(receiver, receive_buffer->receive, &bad_receive), 0);
        ck_assert_int_eq(
            ibv_post_send(sender, pincache_verbs_send_request(send_buffer, lengths[i]), &bad_send),
            0);
        for (int remaining = 2; remaining; remaining--) {
            struct ibv_wc wc = wait_for_completion();

            ck_assert_int_eq(wc.status, IBV_WC_SUCCESS);
            ck_assert_uint_eq(wc.wr_id, wc.opcode == IBV_WC_RECV ? 100 : 101);
            if (wc.opcode == IBV_WC_RECV)
                ck_assert_uint_eq(wc.byte_len, lengths[i] + (_i ? 40 : 0));
        }
        ck_assert(memcmp(receive_buffer->payload, send_buffer->payload, lengths[i]) == 0);
    }
}
END_TEST

START_TEST(pool_without_requests_has_keys)
{
    struct pincache_verbs_pool *pool = create_pool((struct pincache_verbs_pool_config){
        .payload_size = 8, .slab_buffers = 2, .access = PINCACHE_REMOTE_READ, .cache = cache});
    struct pincache_verbs_buffer *destination = take_buffer(pool), *source = take_buffer(pool);
    uint32_t index;

    ck_assert(!destination->send && !destination->receive);
    memcpy(source->payload, "payload", 8);
    ck_assert_int_eq(run_transfer(IBV_WR_RDMA_READ, destination->payload, destination->lkey,
                                  source->payload, source->rkey),
                     0);
    ck_assert_str_eq(destination->payload, "payload");
    ck_assert_int_eq(pincache_verbs_pool_take(pool, &index), -ENOBUFS);
    ck_assert_int_eq(pincache_verbs_pool_release(pool, 2), -EINVAL);
    ck_assert_int_eq(pincache_verbs_pool_release(pool, 1), 0);
    ck_assert_int_eq(pincache_verbs_pool_release(pool, 1), -EALREADY);
    pincache_verbs_pool_destroy(pool);
    ck_assert_int_eq(pincache_close(cache), 0);
}
END_TEST

static struct pincache_srq *create_srq(uint32_t size, uint32_t low_water)
{
    struct pincache_srq_attributes attributes = {.size = size, .low_water = low_water};
    struct pincache_srq *srq;

    ck_assert_int_eq(pincache_srq_create(pd, &attributes, &srq), 0);
    return srq;
}

static void store_status(void *result, int status)
{
    /* Pairs with the acquire loads in srq_destroy_cancels_then_waits_for_references. */
    __atomic_store_n((int *)result, status, __ATOMIC_RELEASE);
}

/* Dispatches one asynchronous event. Returns false if none arrives within `timeout_ms`. */
static bool dispatch_event(int timeout_ms)
{
    struct ibv_async_event event;

    if (poll(&(struct pollfd){context->async_fd, POLLIN, 0}, 1, timeout_ms) != 1)
        return false;
    ck_assert_int_eq(ibv_get_async_event(context, &event), 0);
    ck_assert(pincache_srq_dispatch(&event));
    ibv_ack_async_event(&event);
    return true;
}

static void consume_receive(struct ibv_qp *qp)
{
    struct ibv_send_wr *bad_request;

    ck_assert_int_eq(ibv_post_send(qp, &(struct ibv_send_wr){.opcode = IBV_WR_SEND}, &bad_request),
                     0);
    ck_assert_int_eq(wait_for_completion().status, IBV_WC_SUCCESS);
}

START_TEST(notifications_fire_below_current_low_water)
{
    struct pincache_srq *srq = create_srq(8, 2);
    struct ibv_qp *qp = create_qp(IBV_QPT_RC, srq);
    int first = 1, second = 1, cancelled = 1;
    struct ibv_recv_wr *bad_request;

    for (int i = 0; i < 8; i++)
        ck_assert_int_eq(
            ibv_post_srq_recv(pincache_srq_verbs(srq), &(struct ibv_recv_wr){}, &bad_request), 0);
    ck_assert_int_eq(pincache_srq_notify(srq, store_status, &first), 0);
    ck_assert_int_eq(pincache_srq_notify(srq, store_status, &second), 0);
    ck_assert_int_eq(pincache_srq_modify(srq, PINCACHE_SRQ_KEEP, 0), -EINVAL);
    ck_assert_int_eq(pincache_srq_modify(srq, PINCACHE_SRQ_KEEP, 7), 0);
    consume_receive(qp);
    ck_assert(!dispatch_event(0));
    consume_receive(qp);
    ck_assert(dispatch_event(60000));
    ck_assert(first == 0 && second == 0);

    ck_assert_int_eq(pincache_srq_notify(srq, store_status, &cancelled), 0);
    ck_assert_uint_eq(pincache_srq_cancel(srq), 1);
    ck_assert_int_eq(cancelled, -ECANCELED);
    consume_receive(qp);
    ck_assert(!dispatch_event(0));

    ck_assert_int_eq(pincache_srq_destroy(srq), -EBUSY);
    ck_assert_int_eq(pincache_srq_notify(srq, store_status, &first), 0);
    ibv_destroy_qp(qp);
    ck_assert_int_eq(pincache_srq_destroy(srq), 0);
    ck_assert_int_eq(first, -ECANCELED);
}
END_TEST

START_TEST(srq_sizes_are_validated_and_modified)
{
    struct pincache_srq *srq = create_srq(8, 0), *rejected_srq;
    struct pincache_srq_attributes attributes;
    struct ibv_recv_wr *bad_request;

    ck_assert_int_eq(pincache_srq_notify(srq, store_status, nullptr), -EINVAL);
    ck_assert_int_eq(pincache_srq_modify(srq, PINCACHE_SRQ_KEEP, 100), -EINVAL);
    ck_assert_int_eq(pincache_srq_modify(srq, 200, 100), 0);
    ck_assert_int_eq(pincache_srq_query(srq, &attributes), 0);
    ck_assert(attributes.size >= 200 && attributes.low_water == 100 && attributes.max_sge >= 1);
    for (int i = 0; i < 200; i++)
        ck_assert_int_eq(
            ibv_post_srq_recv(pincache_srq_verbs(srq), &(struct ibv_recv_wr){}, &bad_request), 0);

    attributes.size = UINT32_MAX;
    ck_assert_int_eq(pincache_srq_create(pd, &attributes, &rejected_srq), -EINVAL);
    attributes.size = 0;
    ck_assert_int_eq(pincache_srq_create(pd, &attributes, &rejected_srq), -EINVAL);
}
END_TEST

static int destroy_status = 1;

static void *run_destroy_thread(void *srq)
{
    store_status(&destroy_status, pincache_srq_destroy(srq));
    return nullptr;
}

START_TEST(srq_destroy_cancels_then_waits_for_references)
{
    struct pincache_srq *other = create_srq(8, 2), *srq = create_srq(8, 2), *acquired;
    uint64_t id = pincache_srq_id(srq);
    pthread_t thread;
    int notification_status = 1;

    ck_assert_int_eq(pincache_srq_release(other), -EALREADY);
    ck_assert_int_eq(pincache_srq_acquire(id, &acquired), 0);
    ck_assert_ptr_eq(acquired, srq);
    ck_assert_int_eq(pincache_srq_notify(acquired, store_status, &notification_status), 0);
    pthread_create(&thread, nullptr, run_destroy_thread, srq);
    /* Both acquire loads pair with the release store in store_status(). */
    while (__atomic_load_n(&notification_status, __ATOMIC_ACQUIRE) != -ECANCELED)
        usleep(1000);
    ck_assert_int_eq(pincache_srq_acquire(id, &acquired), -ENOENT);
    ck_assert_int_eq(pincache_srq_notify(acquired, store_status, &notification_status), -ECANCELED);
    usleep(100000);
    ck_assert_int_eq(__atomic_load_n(&destroy_status, __ATOMIC_ACQUIRE), 1);
    ck_assert_int_eq(pincache_srq_release(acquired), 0);
    pthread_join(thread, nullptr);
    ck_assert_int_eq(destroy_status, 0);
    ck_assert_int_eq(pincache_srq_acquire(id, &acquired), -ENOENT);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("pincache-verbs");
    TCase *test_case = tcase_create("library");

    tcase_add_checked_fixture(test_case, open_device, nullptr);
    tcase_set_timeout(test_case, 120);
    tcase_add_test(test_case, read_only_memory_is_sent);
    tcase_add_test(test_case, unrequested_remote_right_is_denied);
    tcase_add_test(test_case, key_is_valid_until_revoked);
    tcase_add_test(test_case, error_names_locked_memory_limit);
    tcase_add_loop_test(test_case, prebuilt_requests_transfer_each_length, 0, 2);
    tcase_add_test(test_case, pool_without_requests_has_keys);
    tcase_add_test(test_case, notifications_fire_below_current_low_water);
    tcase_add_test(test_case, srq_sizes_are_validated_and_modified);
    tcase_add_test(test_case, srq_destroy_cancels_then_waits_for_references);
    suite_add_tcase(suite, test_case);
    return run_suite(suite);
}
