/* The choice of a peer's port for each module, and the order of the connect methods. */
#include "btl/module_state.h"
#include "btl/pairing.h"
#include "tests/support/suite.h"

#include <stdlib.h>
#include <sys/param.h>

static constexpr unsigned MAX_PORT_COUNT = 6;

/* The modex bytes of a port of the fake transport. */
struct fake_port {
    uint8_t subnet, speed;
};

struct fake_process {
    struct pincache_btl btl;
    struct pincache_btl_module modules[MAX_PORT_COUNT];
    struct pc_module_state states[MAX_PORT_COUNT];
    struct fake_port ports[MAX_PORT_COUNT];
};

static int score_fake_port(const struct pincache_btl_module *module, const struct pc_port *port)
{
    const struct fake_port *local = module->port.bytes.data, *remote = port->bytes.data;

    return local->subnet == remote->subnet ? 1 + MIN(local->speed, remote->speed) : 0;
}

static void randomize_process(struct fake_process *process, uint64_t name)
{
    static const struct pc_transport transport = {.module.score_port = score_fake_port};
    static unsigned seed = 1;
    struct pincache_btl *btl = &process->btl;

    btl->local.name = name;
    btl->module_count = btl->local.port_count = 1 + rand_r(&seed) % MAX_PORT_COUNT;
    for (unsigned i = 0; i < btl->module_count; i++) {
        process->ports[i].subnet = rand_r(&seed) % 3;
        process->ports[i].speed = rand_r(&seed) % 2;
        process->states[i].btl = btl;
        process->states[i].index = i;
        btl->local.ports[i] = (struct pc_port){
            .bytes = {&process->ports[i], sizeof(struct fake_port)}, .method_count = 1};
        process->modules[i] = (struct pincache_btl_module){
            .transport = &transport, .port = btl->local.ports[i], .state = &process->states[i]};
        btl->modules[i] = &process->modules[i];
    }
}

static int find_paired_port(const struct fake_process *process, unsigned index,
                            const struct fake_process *peer)
{
    return pc_find_paired_port(&process->modules[index], &peer->btl.local);
}

START_TEST(pairing_is_symmetric_and_leaves_no_usable_pair)
{
    static struct fake_process a, b;

    for (int round = 0; round < 3000; round++) {
        randomize_process(&a, 1 + round % 2);
        randomize_process(&b, 2 - round % 2);
        for (unsigned i = 0; i < a.btl.module_count; i++) {
            int j = find_paired_port(&a, i, &b);
            bool is_correct = find_paired_port(&a, i, &a) == (int)i;

            if (j >= 0)
                is_correct &=
                    a.ports[i].subnet == b.ports[j].subnet && find_paired_port(&b, j, &a) == (int)i;
            if (j >= 0)
                is_correct &= pc_find_pair(&a.modules[i], &b.btl.local).rail ==
                              pc_find_pair(&b.modules[j], &a.btl.local).rail;
            /* A port stays unpaired only if each of the peer's ports in its subnet is paired. */
            for (unsigned k = 0; j < 0 && k < b.btl.module_count; k++)
                is_correct &=
                    a.ports[i].subnet != b.ports[k].subnet || find_paired_port(&b, k, &a) >= 0;
            if (!is_correct)
                ck_abort_msg("round %d: port %u is paired with port %d", round, i, j);
        }
    }
}
END_TEST

/* A key is valid only on the module that created it, so both ends must select the same pair. */
START_TEST(best_modules_of_two_processes_are_one_pair)
{
    static struct fake_process a, b;
    unsigned paired_count = 0;

    for (int round = 0; round < 3000; round++) {
        randomize_process(&a, 1 + round % 2);
        randomize_process(&b, 2 - round % 2);

        struct pc_pair pair = pc_find_pair(pc_find_best_module(&a.btl, &b.btl.local), &b.btl.local);
        int peer_index = (int)(pc_find_best_module(&b.btl, &a.btl.local) - b.modules);

        if (pair.remote_index < 0)
            continue;
        paired_count++;
        if (pair.remote_index != peer_index || pair.rail != 0)
            ck_abort_msg("round %d: rail %d leads to port %d, but the peer selects port %d", round,
                         pair.rail, pair.remote_index, peer_index);
    }
    ck_assert_uint_gt(paired_count, 2000);
}
END_TEST

START_TEST(removed_module_is_not_the_best)
{
    static struct fake_process a;

    do
        randomize_process(&a, 1);
    while (a.btl.module_count < 2);

    struct pincache_btl_module *removed = pc_find_best_module(&a.btl, &a.btl.local);

    removed->is_removed = true;
    ck_assert_int_eq(pc_find_pair(pc_find_best_module(&a.btl, &a.btl.local), &a.btl.local).rail, 1);
}
END_TEST

START_TEST(methods_are_ordered_by_the_priorities_of_both_ports)
{
    struct pc_port a = {.method_count = 3,
                        .methods = {{.id = 1, .priority = 10},
                                    {.id = 2, .priority = 20},
                                    {.id = 3, .priority = 90}}};
    struct pc_port b = {.method_count = 2,
                        .methods = {{.id = 1, .priority = 15}, {.id = 2, .priority = 10}}};
    const struct pc_method *methods[PC_MAX_METHODS];

    ck_assert_uint_eq(pc_list_common_methods(&a, &b, methods), 2);
    ck_assert(methods[0] == &b.methods[1] && methods[1] == &b.methods[0]);
    ck_assert_uint_eq(pc_list_common_methods(&b, &a, methods), 2);
    ck_assert_ptr_eq(methods[0], &a.methods[1]);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("port pairing");
    TCase *tcase = tcase_create("pairing");

    tcase_set_timeout(tcase, 240);
    tcase_add_test(tcase, pairing_is_symmetric_and_leaves_no_usable_pair);
    tcase_add_test(tcase, best_modules_of_two_processes_are_one_pair);
    tcase_add_test(tcase, removed_module_is_not_the_best);
    tcase_add_test(tcase, methods_are_ordered_by_the_priorities_of_both_ports);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
