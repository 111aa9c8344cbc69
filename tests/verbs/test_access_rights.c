/*
 * Tests which IBV_ACCESS_ flags the verbs registrar passes to ibv_reg_mr() for each PINCACHE_
 * right. The program defines its own ibv_reg_mr(), so it needs no device.
 */
#include <pincache/verbs.h>

#include "tests/support/suite.h"

#include <stdcountof.h>

#undef ibv_reg_mr

static constexpr int LOCAL_AND_REMOTE_WRITE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

static const struct {
    enum ibv_transport_type transport;
    unsigned access;
    int expected_flags;
} conversions[] = {
    {IBV_TRANSPORT_IB, 0, 0},
    {IBV_TRANSPORT_IB, PINCACHE_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE},
    {IBV_TRANSPORT_IB, PINCACHE_REMOTE_READ, IBV_ACCESS_REMOTE_READ},
    {IBV_TRANSPORT_IB, PINCACHE_REMOTE_WRITE, LOCAL_AND_REMOTE_WRITE},
    {IBV_TRANSPORT_IB, PINCACHE_REMOTE_ATOMIC, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC},
    {IBV_TRANSPORT_IB, PINCACHE_REMOTE_READ | PINCACHE_REMOTE_WRITE,
     IBV_ACCESS_REMOTE_READ | LOCAL_AND_REMOTE_WRITE},
    {IBV_TRANSPORT_IWARP, 0, 0},
    {IBV_TRANSPORT_IWARP, PINCACHE_LOCAL_WRITE, LOCAL_AND_REMOTE_WRITE},
    {IBV_TRANSPORT_IWARP, PINCACHE_REMOTE_READ, IBV_ACCESS_REMOTE_READ},
    {IBV_TRANSPORT_IWARP, PINCACHE_REMOTE_WRITE, LOCAL_AND_REMOTE_WRITE},
};

static int recorded_flags = -1;

struct ibv_mr *ibv_reg_mr(struct ibv_pd *, void *, size_t, int access)
{
    static struct ibv_mr mr;

    recorded_flags = access;
    return &mr;
}

START_TEST(each_right_maps_to_the_same_verbs_right)
{
    struct ibv_device device = {.transport_type = conversions[_i].transport};
    struct ibv_context context = {.device = &device};
    struct ibv_pd pd = {.context = &context};
    struct pincache_registrar registrar;
    struct pincache_verbs_key key;
    char buffer[8];

    pincache_verbs_registrar(&pd, &registrar);
    ck_assert_int_eq(
        registrar.pin(registrar.context, buffer, sizeof(buffer), conversions[_i].access, &key), 0);
    ck_assert_int_eq(recorded_flags, conversions[_i].expected_flags);
}
END_TEST

int main()
{
    Suite *suite = suite_create("verbs access rights");
    TCase *test_case = tcase_create("access_rights");

    tcase_add_loop_test(test_case, each_right_maps_to_the_same_verbs_right, 0,
                        countof(conversions));
    suite_add_tcase(suite, test_case);
    return run_suite(suite);
}
