/*
 * Fails each allocation in turn while two BTLs open, connect, send, put and close. Every run must
 * end in success or in a reported error.
 */
#include "tests/support/node.h"

#include <limits.h>

constexpr int TRIAL_COUNT = 110;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
/* NOLINTEND(bugprone-reserved-identifier) */

/* The allocations with these indexes, and those between them, fail. */
static atomic_long first_failing_index = LONG_MAX, last_failing_index, allocation_count;

static bool inject_failure(void)
{
    long index = allocation_count++;

    if (index < first_failing_index || index > last_failing_index)
        return false;
    errno = ENOMEM;
    return true;
}

[[gnu::visibility("default")]] void *malloc(size_t size)
{
    return inject_failure() ? nullptr : __libc_malloc(size);
}

[[gnu::visibility("default")]] void *calloc(size_t nmemb, size_t size)
{
    return inject_failure() ? nullptr : __libc_calloc(nmemb, size);
}

[[gnu::visibility("default")]] void *realloc(void *ptr, size_t size)
{
    return size && inject_failure() ? nullptr : __libc_realloc(ptr, size);
}

[[gnu::visibility("default")]] void *aligned_alloc(size_t alignment, size_t size)
{
    return inject_failure() ? nullptr : __libc_memalign(alignment, size);
}

static unsigned received_count, error_count;

static void count_message(void *, struct pincache_btl_endpoint *, uint8_t, void *, size_t)
{
    received_count++;
}

static void count_error(void *, struct pincache_btl_endpoint *, int, const char *)
{
    error_count++;
}

static int send_and_put(struct pincache_btl *sender, struct pincache_btl *receiver)
{
    static char source[1 << 16] = "x", target[sizeof(source)];
    static struct completion_counter counter;
    struct registered_buffer remote = {.data = target};
    struct pincache_btl_endpoint *endpoint;
    struct pincache_btl_message *message;
    size_t size;
    const void *modex = pincache_btl_modex(receiver, &size);

    if (pincache_btl_add_peer(sender, 1, modex, size, &endpoint) < 0 ||
        pincache_btl_register(pincache_btl_module_at(receiver, 0), target, sizeof(target),
                              ALL_ACCESS, &remote.registration) < 0 ||
        pincache_btl_alloc(pincache_btl_module_at(sender, 0), 0, &message) < 0 ||
        pincache_btl_send(endpoint, 0, message) < 0)
        return -1;

    struct pincache_btl_transfer put =
        make_transfer((struct registered_buffer){.data = source}, remote, sizeof(source), &counter);

    if (pincache_btl_put(endpoint, &put) < 0)
        return -1;
    WAIT_UNTIL(counter.count == 1 && (received_count || error_count || counter.status),
               (pincache_btl_progress(sender), pincache_btl_progress(receiver), usleep(100)));
    if (counter.status == 0 && target[0] != 'x')
        ck_abort_msg("the put succeeded, but its data is missing");
    return error_count || counter.status ? -1 : 0;
}

/* With an odd index, every allocation after the first failure fails too. */
START_TEST(failed_allocation_neither_aborts_nor_hangs)
{
    struct pincache_btl_config config = get_test_config();
    struct pincache_btl *btls[2] = {};
    int ret = 0;

    config.timeout = 1000;
    allocation_count = 0;
    last_failing_index = _i % 2 ? LONG_MAX : _i / 2;
    first_failing_index = _i / 2;
    for (int i = 0; i < 2 && ret == 0; i++)
        ret = pincache_btl_open(
            &(struct pincache_btl_host){.name = i, .receive = count_message, .error = count_error},
            &config, &btls[i]);
    if (ret == 0)
        ret = send_and_put(btls[0], btls[1]);
    pincache_btl_close(btls[0]);
    pincache_btl_close(btls[1]);
    first_failing_index = LONG_MAX;
    ck_assert_msg(ret == 0 || allocation_count > _i / 2, "no allocation failed, but: %s",
                  pincache_last_error());
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("allocation_failures");

    tcase_add_loop_test(add_node_case(suite, "failures"),
                        failed_allocation_neither_aborts_nor_hangs, 0, 2 * TRIAL_COUNT);
    return run_suite(suite);
}
