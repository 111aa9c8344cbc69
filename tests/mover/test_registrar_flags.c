/*
 * Tests which verbs calls the registrars make for the members of a request. The program defines
 * those calls itself, so it needs no device.
 */
#include <pincache/mover.h>
#include <pincache/verbs.h>

#include "tests/support/memory.h"
#include "tests/support/suite.h"

#include <errno.h>
#include <sys/mman.h>

#undef ibv_reg_mr

static constexpr size_t BUFFER_BYTES = 1 << 20;

struct fake_mr {
    struct ibv_mr mr;
    unsigned flags;
    int dmabuf_fd;
    uint64_t dmabuf_offset;
};

static struct ibv_device device = {.name = "fake", .transport_type = IBV_TRANSPORT_IB};
static struct ibv_context context = {.device = &device};
static struct ibv_pd domains[] = {{.context = &context}, {.context = &context}}, *failing_domain;
static struct fake_mr mrs[16];
static unsigned registered_count, deregistered_count;
static struct pincache *cache;

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    ck_assert_uint_eq(iova, (uintptr_t)addr);
    errno = EINVAL;
    if (pd == failing_domain)
        return nullptr;
    mrs[registered_count] = (struct fake_mr){
        .mr = {.context = &context, .pd = pd, .addr = addr, .length = length}, .flags = access};
    return &mrs[registered_count++].mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    ck_assert_int_eq(access & IBV_ACCESS_OPTIONAL_RANGE, 0);
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    struct ibv_mr *mr = ibv_reg_mr_iova2(pd, (void *)iova, length, iova, (unsigned)access);

    mrs[registered_count - 1].dmabuf_fd = fd;
    mrs[registered_count - 1].dmabuf_offset = offset;
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *)
{
    __atomic_fetch_add(&deregistered_count, 1, __ATOMIC_RELAXED);
    return 0;
}

static struct pincache_request open_cache(bool is_group)
{
    static struct ibv_pd *const pds[] = {&domains[0], &domains[1], nullptr};
    struct pincache_registrar registrar;

    if (is_group)
        ck_assert_int_eq(pincache_verbs_group_registrar(pds, &registrar), 0);
    else
        pincache_verbs_registrar(&domains[0], &registrar);
    ck_assert_int_eq(pincache_open(&registrar, nullptr, &cache), 0);
    return (struct pincache_request){.size = sizeof(struct pincache_request),
                                     .address = map_pages(BUFFER_BYTES),
                                     .length = BUFFER_BYTES,
                                     .access = PINCACHE_REMOTE_READ};
}

/* Returns the latest registration. */
static const struct fake_mr *acquire_and_release(const struct pincache_request *request)
{
    struct pincache_region *region;

    ck_assert_int_eq(pincache_acquire_request(cache, request, &region), 0);
    pincache_release(cache, region);
    return &mrs[registered_count - 1];
}

START_TEST(each_flag_gets_its_own_registration)
{
    struct pincache_request request = open_cache(_i);

    ck_assert_uint_eq(acquire_and_release(&request)->flags, IBV_ACCESS_REMOTE_READ);
    request.registration_flags = PINCACHE_VERBS_RELAXED_ORDERING;
    ck_assert_uint_eq(acquire_and_release(&request)->flags,
                      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING);
    request.registration_flags = PINCACHE_VERBS_ON_DEMAND;
    ck_assert_uint_eq(acquire_and_release(&request)->flags,
                      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND);
    /* Open MPI's flags reach the registrar in the lower bits. */
    request.registration_flags = 0xffffff;
    ck_assert_uint_eq(acquire_and_release(&request)->flags, IBV_ACCESS_REMOTE_READ);
}
END_TEST

START_TEST(dmabuf_is_registered_at_the_offset_of_its_first_page)
{
    struct pincache_request request = open_cache(_i);
    char *base = request.address;

    request.memory_type = PINCACHE_MEMORY_DMABUF;
    request.dmabuf_fd = memfd_create("dma-buf", 0);
    request.address = base + 100;
    request.dmabuf_offset = BUFFER_BYTES + 100;
    request.length = 1;
    const struct fake_mr *result = acquire_and_release(&request);
    ck_assert_int_eq(result->dmabuf_fd, request.dmabuf_fd);
    ck_assert_uint_eq(result->dmabuf_offset, BUFFER_BYTES);
    ck_assert_ptr_eq(result->mr.addr, base);
}
END_TEST

START_TEST(group_has_one_region_with_a_key_for_each_domain)
{
    struct pincache_request request = open_cache(true);
    struct pincache_region *region;
    struct pincache_stats stats;

    acquire_and_release(&request);
    ck_assert_int_eq(pincache_acquire_request(cache, &request, &region), 0);
    const struct pincache_verbs_key *keys = pincache_handle(region);
    ck_assert(keys[0].mr->pd == &domains[0] && keys[1].mr->pd == &domains[1]);
    pincache_get_stats(cache, &stats);
    ck_assert(stats.hits == 1 && stats.regions == 1 && stats.pinned_bytes == BUFFER_BYTES);
    pincache_release(cache, region);
    ck_assert_int_eq(pincache_close(cache), 0);
    ck_assert(registered_count == 2 && deregistered_count == 2);
}
END_TEST

START_TEST(failure_in_one_domain_undoes_the_others)
{
    struct pincache_request request = open_cache(true);
    struct pincache_registrar registrar;
    struct pincache_region *region;

    failing_domain = &domains[1];
    ck_assert_int_eq(pincache_acquire_request(cache, &request, &region), -EINVAL);
    ck_assert(registered_count == 1 && deregistered_count == 1);
    ck_assert_int_eq(pincache_verbs_group_registrar((struct ibv_pd *[]){nullptr}, &registrar),
                     -EINVAL);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("registrar flags");
    TCase *tcase = tcase_create("registrar flags");

    tcase_set_timeout(tcase, 60);
    tcase_add_loop_test(tcase, each_flag_gets_its_own_registration, 0, 2);
    tcase_add_loop_test(tcase, dmabuf_is_registered_at_the_offset_of_its_first_page, 0, 2);
    tcase_add_test(tcase, group_has_one_region_with_a_key_for_each_domain);
    tcase_add_test(tcase, failure_in_one_domain_undoes_the_others);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
