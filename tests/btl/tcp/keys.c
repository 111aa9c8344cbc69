/* What a remote key permits, and what happens to transfers when it is revoked. */
#include "tests/btl/tcp/cases.h"

#include <sys/mman.h>

static constexpr size_t PAGE_BYTES = 4096;
static constexpr size_t BUFFER_SIZE = 25 * PAGE_BYTES;

enum operation : uint8_t { PUT, GET, ATOMIC, OPERATION_COUNT };

/* The endpoint from `left` and the local buffer of run_transfer(). */
static struct pincache_btl_endpoint *endpoint;
static struct registered_buffer local;

static void prepare_initiator(struct node *target)
{
    endpoint = connect_nodes(left, target);
    local = create_buffer(left, BUFFER_SIZE, ALL_ACCESS);
}

/* Returns the transfer's completion status. */
static int run_transfer(enum operation operation, const void *key, uintptr_t address, size_t length)
{
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(local, local, length, &counter);

    transfer.key = key;
    transfer.remote = address;
    if (operation == ATOMIC)
        ASSERT_SUCCESS(pincache_btl_atomic(endpoint, &transfer, PINCACHE_BTL_SWAP, 1, 0));
    else
        ASSERT_SUCCESS(
            (operation == GET ? pincache_btl_get : pincache_btl_put)(endpoint, &transfer));
    pincache_btl_flush(left->module, nullptr);
    ck_assert_uint_eq(counter.count, 1);
    return counter.status;
}

static bool has_pinned_memory(struct node *node)
{
    struct pincache_stats stats;

    ASSERT_SUCCESS(pincache_get_stats(pincache_btl_module_cache(node->module), &stats));
    return stats.regions > 0;
}

/* Each operation runs against another node, and then against the initiator itself. */
START_TEST(key_grants_exactly_its_range_and_rights_until_deregistration)
{
    static const unsigned rights[] = {[PUT] = PINCACHE_REMOTE_WRITE,
                                      [GET] = PINCACHE_REMOTE_READ,
                                      [ATOMIC] = PINCACHE_REMOTE_ATOMIC};
    constexpr size_t OFFSET = 104;
    constexpr size_t LENGTH = 80'000;
    struct node *target = _i < OPERATION_COUNT ? right : left;
    enum operation operation = _i % OPERATION_COUNT;
    char *data = create_buffer(target, BUFFER_SIZE, ALL_ACCESS).data;
    struct registered_buffer part =
        register_buffer(target, data + OFFSET, LENGTH, rights[operation]);
    struct pincache_btl_registration key = *part.registration, wrong_key = key;
    uintptr_t start = (uintptr_t)part.data;

    prepare_initiator(target);
    fill_pattern(data, BUFFER_SIZE, 5);
    wrong_key.key[PINCACHE_BTL_KEY_SIZE - 1] ^= 1;

    ck_assert_int_eq(run_transfer(operation, &wrong_key, start, 8), -EACCES);
    ck_assert_int_eq(run_transfer(operation, &key, start - 8, 8), -EACCES);
    ck_assert_int_eq(run_transfer(operation, &key, start + LENGTH, 8), -EACCES);
    ck_assert_int_eq(run_transfer(operation, &key, -8, 8), -EACCES);
    ck_assert_int_eq(run_transfer((operation + 1) % OPERATION_COUNT, &key, start, 8), -EACCES);
    ck_assert_int_eq(run_transfer((operation + 2) % OPERATION_COUNT, &key, start, 8), -EACCES);
    if (operation != ATOMIC)
        ck_assert_int_eq(run_transfer(operation, &key, start + 1, LENGTH), -EACCES);
    ck_assert(matches_pattern(data, BUFFER_SIZE, 5));
    ck_assert(local.data[0] == 0 && memcmp(local.data, local.data + 1, BUFFER_SIZE - 1) == 0);

    ck_assert_int_eq(run_transfer(operation, &key, start + LENGTH - 8, 8), 0);
    pincache_btl_deregister(part.registration);
    ck_assert_int_eq(run_transfer(operation, &key, start, 8), -EACCES);
    part = register_buffer(target, part.data, LENGTH, rights[operation]);
    ck_assert_int_eq(run_transfer(operation, &key, start, 8), -EACCES);
    ck_assert_int_eq(run_transfer(operation, part.registration, start, 8), 0);
}
END_TEST

START_TEST(denied_atomic_leaves_the_result_buffer_unchanged)
{
    prepare_initiator(right);
    fill_pattern(local.data, 8, 1);
    ck_assert_int_eq(run_transfer(ATOMIC, local.registration, (uintptr_t)local.data, 8), -EACCES);
    ck_assert(matches_pattern(local.data, 8, 1));
}
END_TEST

START_TEST(put_in_progress_stops_at_deregistration)
{
    static char ones[BUFFER_SIZE / 2];
    struct registered_buffer buffer = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    struct pc_frame put = make_request(PC_FRAME_PUT, buffer, BUFFER_SIZE);
    int fd = raw_authenticate(right, RAW_PEER_NAME);

    memset(ones, 1, sizeof(ones));
    raw_send_header(fd, &put);
    send(fd, ones, sizeof(ones), 0);
    WAIT_UNTIL(((volatile char *)buffer.data)[sizeof(ones) - 1] == 1);
    pincache_btl_deregister(buffer.registration);
    send(fd, ones, sizeof(ones), 0);
    ck_assert(raw_receive_header(fd).is_denied);
    ck_assert_ptr_null(memchr(buffer.data + sizeof(ones), 1, sizeof(ones)));
}
END_TEST

START_TEST(get_in_progress_returns_the_bytes_from_before_deregistration)
{
    constexpr size_t LENGTH = 48 << 20; /* more than the socket buffers hold */
    struct registered_buffer buffer = create_buffer(right, LENGTH, ALL_ACCESS);
    struct pc_frame get = make_request(PC_FRAME_GET, buffer, LENGTH);
    char *received = map_pages(LENGTH);
    int fd = raw_authenticate(right, RAW_PEER_NAME);

    fill_pattern(buffer.data, LENGTH, 3);
    raw_send_header(fd, &get);
    ck_assert_int_eq(raw_receive_header(fd).type, PC_FRAME_DATA);
    pincache_btl_deregister(buffer.registration);
    memset(buffer.data, 0, LENGTH);
    munmap(buffer.data, LENGTH);
    ck_assert_int_eq(recv(fd, received, LENGTH, MSG_WAITALL), LENGTH);
    ck_assert(matches_pattern(received, LENGTH, 3));
}
END_TEST

/* Gives `buffer` new pages, while its registration keeps any old ones pinned. */
static void replace_pages(struct registered_buffer buffer, bool uses_mmap)
{
    if (uses_mmap)
        ck_assert_ptr_eq(mmap(buffer.data, BUFFER_SIZE, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                         buffer.data);
    else
        ck_assert_int_eq(madvise(buffer.data, BUFFER_SIZE, MADV_DONTNEED), 0);
}

/* Bit 0 of the index selects the operation, bit 1 the changed side, and bit 2 the system call. */
START_TEST(long_transfer_uses_the_pages_that_replaced_the_pinned_ones)
{
    struct registered_buffer remote = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    enum operation operation = _i & 1 ? GET : PUT;

    prepare_initiator(right);
    replace_pages(_i & 2 ? local : remote, _i & 4);
    fill_pattern(operation == GET ? remote.data : local.data, BUFFER_SIZE, 7);
    ck_assert_int_eq(
        run_transfer(operation, remote.registration, (uintptr_t)remote.data, BUFFER_SIZE), 0);
    ck_assert(matches_pattern(operation == GET ? local.data : remote.data, BUFFER_SIZE, 7));
}
END_TEST

/* A sanitizer's runtime starts userfaultfd, under which PROT_NONE invalidates the region. */
static void disable_userfaultfd(void)
{
    setenv("PINCACHE_USE_KERNEL_CACHE", "off", 1);
}

static void restore_userfaultfd(void)
{
    unsetenv("PINCACHE_USE_KERNEL_CACHE");
}

/* A socket call would fail with EFAULT, but the kernel accesses pinned pages directly. */
START_TEST(long_transfers_use_the_pinned_pages)
{
    struct registered_buffer remote = create_buffer(right, BUFFER_SIZE, ALL_ACCESS);
    char *last_page = remote.data + BUFFER_SIZE - PAGE_BYTES;
    enum operation operation = _i ? GET : PUT;

    prepare_initiator(right);
    fill_pattern(operation == GET ? remote.data : local.data, BUFFER_SIZE, 7);
    if (has_pinned_memory(right))
        ck_assert_int_eq(mprotect(last_page, PAGE_BYTES, PROT_NONE), 0);
    ck_assert_int_eq(
        run_transfer(operation, remote.registration, (uintptr_t)remote.data, BUFFER_SIZE), 0);
    ck_assert_int_eq(mprotect(last_page, PAGE_BYTES, PROT_READ), 0);
    ck_assert(matches_pattern(operation == GET ? local.data : remote.data, BUFFER_SIZE, 7));
}
END_TEST

/* The put completes although the peer reads nothing and never responds. */
START_TEST(ordered_put_needs_no_response)
{
    struct registered_buffer buffer = create_buffer(right, PAGE_BYTES, ALL_ACCESS);
    struct completion_counter counter = {};
    struct pincache_btl_transfer transfer = make_transfer(buffer, buffer, PAGE_BYTES, &counter);

    raw_connect_and_send(right, RAW_PEER_NAME);
    ASSERT_SUCCESS(pincache_btl_put_ordered(right->last_sender, &transfer));
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, 0);
}
END_TEST

/* With index 1 the key lacks the right, so the message must not be delivered. */
START_TEST(ordered_put_precedes_a_later_message)
{
    struct registered_buffer remote =
        create_buffer(right, BUFFER_SIZE, _i ? PINCACHE_REMOTE_READ : ALL_ACCESS);
    struct completion_counter counter = {};

    prepare_initiator(right);
    fill_pattern(local.data, BUFFER_SIZE, 7);

    struct pincache_btl_transfer transfer = make_transfer(local, remote, BUFFER_SIZE, &counter);

    ASSERT_SUCCESS(pincache_btl_put_ordered(endpoint, &transfer));
    WAIT_UNTIL(counter.count == 1);
    pincache_btl_send_now(endpoint, 0, nullptr, 0, nullptr, 0);
    if (_i) {
        expect_error(right, -EACCES, "*ordered put*");
        expect_error(left, -ECONNRESET, "*");
        ck_assert_uint_eq(right->received_count, 0);
        return;
    }
    WAIT_UNTIL(right->received_count == 1);
    ck_assert(matches_pattern(remote.data, BUFFER_SIZE, 7));

    /* A response to the ordered put would be taken for that of the get. */
    ck_assert_int_eq(run_transfer(GET, remote.registration, (uintptr_t)remote.data, 8), 0);
}
END_TEST

START_TEST(nothing_is_pinned_by_default)
{
    struct pincache_stats stats;

    unsetenv("PINCACHE_TCP_PIN");

    struct node *target = open_node(3);
    struct registered_buffer remote = create_buffer(target, BUFFER_SIZE, ALL_ACCESS);

    prepare_initiator(target);
    replace_pages(remote, false);
    fill_pattern(local.data, BUFFER_SIZE, 7);
    ck_assert_int_eq(run_transfer(PUT, remote.registration, (uintptr_t)remote.data, BUFFER_SIZE),
                     0);
    ck_assert(matches_pattern(remote.data, BUFFER_SIZE, 7));
    ASSERT_SUCCESS(pincache_get_stats(pincache_btl_module_cache(target->module), &stats));
    ck_assert_uint_eq(stats.pins + stats.misses, 0);
}
END_TEST

/* With index 0, only the second of three pages is read-only, which only a failed pin detects. */
START_TEST(write_to_read_only_memory_is_denied)
{
    char *pages = map_pages(3 * PAGE_BYTES);
    uintptr_t second_page = (uintptr_t)pages + PAGE_BYTES;

    prepare_initiator(left);
    mprotect(pages + PAGE_BYTES, PAGE_BYTES, PROT_READ);
    if (_i == 1)
        mprotect(pages, 3 * PAGE_BYTES, PROT_READ);

    struct registered_buffer buffer = register_buffer(left, pages, 3 * PAGE_BYTES, ALL_ACCESS);
    struct pincache_btl_transfer get = make_transfer(buffer, local, 2 * PAGE_BYTES, nullptr);

    ck_assert_int_eq(run_transfer(PUT, buffer.registration, second_page, 8), -EACCES);
    ck_assert_int_eq(run_transfer(ATOMIC, buffer.registration, second_page, 8), -EACCES);
    ck_assert_int_eq(run_transfer(GET, buffer.registration, second_page, 8), 0);
    ck_assert_int_eq(pincache_btl_get(endpoint, &get), -EFAULT);
}
END_TEST

/* Index 0 is a transfer within one process. The page is far beyond what a receive buffer holds. */
START_TEST(read_only_page_in_a_long_transfer_fails_only_that_transfer)
{
    constexpr size_t LENGTH = 1 << 20;
    struct node *target = _i ? right : left;
    struct pincache_btl_endpoint *peer = connect_nodes(left, target);
    char *pages = map_pages(LENGTH);
    struct completion_counter counter = {};

    mprotect(pages + LENGTH / 2, PAGE_BYTES, PROT_READ);

    struct pincache_btl_transfer put =
        make_transfer(create_buffer(left, LENGTH, ALL_ACCESS),
                      register_buffer(target, pages, LENGTH, ALL_ACCESS), LENGTH, &counter);
    struct pincache_btl_transfer get =
        make_transfer(register_buffer(left, pages, LENGTH, ALL_ACCESS),
                      create_buffer(target, LENGTH, ALL_ACCESS), LENGTH, &counter);

    ASSERT_SUCCESS(pincache_btl_put(peer, &put));
    WAIT_UNTIL(counter.count == 1);
    ck_assert_int_eq(counter.status, -EACCES);
    ASSERT_SUCCESS(pincache_btl_get(peer, &get));
    WAIT_UNTIL(counter.count == 2);
    ck_assert_int_eq(counter.status, -EFAULT);
    exchange_messages(left, target);
}
END_TEST

START_TEST(unmapped_page_denies_only_the_transfers_that_overlap_it)
{
    char *pages = map_pages(3 * PAGE_BYTES);
    uintptr_t hole = (uintptr_t)pages + PAGE_BYTES;

    prepare_initiator(right);
    munmap(pages + PAGE_BYTES, PAGE_BYTES);

    const void *key = register_buffer(right, pages, 3 * PAGE_BYTES, ALL_ACCESS).registration;

    /* An inaccessible mapping keeps later allocations out of the hole. */
    (void)!mmap(pages + PAGE_BYTES, PAGE_BYTES, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    for (enum operation operation = PUT; operation < OPERATION_COUNT; operation++) {
        ck_assert_int_eq(run_transfer(operation, key, hole, 8), -EACCES);
        ck_assert_int_eq(run_transfer(operation, key, hole - 8, 8), 0);
        ck_assert_int_eq(run_transfer(operation, key, hole + PAGE_BYTES, 8), 0);
    }
    ck_assert_int_eq(run_transfer(PUT, key, hole - 8, 9), -EACCES);
}
END_TEST

void add_key_tests(Suite *suite)
{
    TCase *tcase = add_pair_case(suite, "keys");

    tcase_add_loop_test(tcase, key_grants_exactly_its_range_and_rights_until_deregistration, 0,
                        2 * OPERATION_COUNT);
    tcase_add_test(tcase, denied_atomic_leaves_the_result_buffer_unchanged);
    tcase_add_test(tcase, put_in_progress_stops_at_deregistration);
    tcase_add_test(tcase, get_in_progress_returns_the_bytes_from_before_deregistration);
    tcase_add_loop_test(tcase, long_transfer_uses_the_pages_that_replaced_the_pinned_ones, 0, 8);
    tcase_add_test(tcase, ordered_put_needs_no_response);
    tcase_add_loop_test(tcase, ordered_put_precedes_a_later_message, 0, 2);
    tcase_add_test(tcase, nothing_is_pinned_by_default);
    tcase_add_loop_test(tcase, write_to_read_only_memory_is_denied, 0, 2);
    tcase_add_loop_test(tcase, read_only_page_in_a_long_transfer_fails_only_that_transfer, 0, 2);
    tcase_add_test(tcase, unmapped_page_denies_only_the_transfers_that_overlap_it);

    tcase = add_pair_case(suite, "pinned_pages");
    tcase_add_unchecked_fixture(tcase, disable_userfaultfd, restore_userfaultfd);
    tcase_add_loop_test(tcase, long_transfers_use_the_pinned_pages, 0, 2);
}
