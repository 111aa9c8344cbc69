/* The core's behaviour when memory or devices are missing. */
#include "tests/btl/common.h"

#include <limits.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* On verbs the pools are pinned, so RLIMIT_MEMLOCK bounds them. */
START_TEST(message_pools_are_bounded)
{
    struct pincache_btl_message *message;
    size_t size, total_bytes = 0;
    struct node *node;

    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 << 20, 8 << 20});
    node = open_node(1);
    size = pincache_btl_attributes(node->module)->max_message;
    while (pincache_btl_alloc(node->module, size, &message) == 0)
        if ((total_bytes += size) > (is_verbs_selected() ? 1 << 20 : 256 << 20))
            ck_abort_msg("%zu bytes were allocated", total_bytes);
    ck_assert_uint_ge(total_bytes, 512 << 10);
    ASSERT_SUCCESS(pincache_btl_alloc(node->module, 8, &message));
    close_node(node);
}
END_TEST

static void ignore_message(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
}

static void ignore_error(void *, struct pincache_btl_endpoint *, int, const char *)
{
}

START_TEST(rdma_only_warns_about_an_unused_device)
{
    struct pincache_btl_host host = {
        .receive = ignore_message, .error = ignore_error, .rdma_only = true};
    struct pincache_btl_config config = get_test_config();
    int log_fd = memfd_create("log", 0);
    struct pincache_btl *btl;
    char text[512] = "";

    config.transport = PINCACHE_TRANSPORT_AUTO;
    strcpy(config.verbs_include, "no-such-port");
    dup2(log_fd, 2);
    ck_assert_int_eq(pincache_btl_open(&host, &config, &btl), -ENODEV);
    ck_assert_int_gt(pread(log_fd, text, sizeof(text) - 1, 0), 0);
    ck_assert_msg(strstr(text, "not using verbs"), "%s", text);
}
END_TEST

static size_t count_threads(void)
{
    struct stat status;

    ck_assert_int_eq(stat("/proc/self/task", &status), 0);
    return status.st_nlink - 2;
}

/* Index 0 never starts the BTL, 1 starts it explicitly, 2 adds a peer and 3 registers memory. */
START_TEST(deferred_start_opens_no_cache_and_starts_no_thread)
{
    size_t thread_count = count_threads();
    struct node *node =
        open_node_with_host((struct pincache_btl_host){.name = 1, .defer_start = true});

    progress_node(node);
    ck_assert_uint_eq(count_threads(), thread_count);
    ck_assert_ptr_null(pincache_btl_module_cache(node->module));
    if (_i > 0) {
        struct node *peer = open_node(2);

        send_next_message(peer, add_peer(peer, node), 8);
        progress_for_seconds(0.05);
        ck_assert_uint_eq(node->received_count, 0);
        if (_i == 1)
            ASSERT_SUCCESS(pincache_btl_start(node->btl));
        else if (_i == 2)
            add_peer(node, peer);
        else
            create_buffer(node, 4096, ALL_ACCESS);
        WAIT_UNTIL(node->received_count == 1);
        ck_assert_ptr_nonnull(pincache_btl_module_cache(node->module));
        close_node(peer);
    }
    close_node(node);
}
END_TEST

/* The loop index is the PINCACHE_FALLBACK_ value. */
START_TEST(fallback_abort_refuses_only_a_peer_on_another_host)
{
    struct pincache_btl_config config = get_test_config();
    struct pincache_btl_endpoint *endpoint;
    char hostname[HOST_NAME_MAX + 1] = "";
    size_t size;

    config.transport = PINCACHE_TRANSPORT_AUTO;
    config.fallback = _i;
    strcpy(config.verbs_exclude, "*");

    struct node *node = open_node_with_config(1, &config),
                *peer = open_node_with_config(2, &config);
    const void *modex = pincache_btl_modex(peer->btl, &size);
    char *remote_modex = memcpy(alloca(size), modex, size);

    gethostname(hostname, HOST_NAME_MAX);
    *(char *)memmem(remote_modex, size, hostname, strlen(hostname)) = '_';
    ck_assert_int_eq(pincache_btl_add_peer(node->btl, 2, remote_modex, size, &endpoint),
                     _i == PINCACHE_FALLBACK_ABORT ? -EHOSTUNREACH : 0);
    modex = pincache_btl_modex(node->btl, &size);
    ASSERT_SUCCESS(pincache_btl_add_peer(peer->btl, 1, modex, size, &endpoint));
    close_node(peer);
    close_node(node);
}
END_TEST

void add_resource_tests(Suite *suite)
{
    TCase *tcase = add_node_case(suite, "resources");

    tcase_add_test(tcase, message_pools_are_bounded);
    tcase_add_loop_test(tcase, deferred_start_opens_no_cache_and_starts_no_thread, 0, 4);
    tcase_add_loop_test(tcase, fallback_abort_refuses_only_a_peer_on_another_host, 0,
                        PINCACHE_FALLBACK_ABORT + 1);
    if (is_verbs_selected())
        tcase_add_test(tcase, rdma_only_warns_about_an_unused_device);
}
