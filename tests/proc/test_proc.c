#include "proc/peers.h"
#include "tests/support/suite.h"

#include <pincache/error.h>

#include <errno.h>
#include <search.h>
#include <stdlib.h>

constexpr uint64_t NAME = 0x7'0000'0003;

static const char first_module, second_module;

static const struct pc_modex sample = {
    .name = NAME,
    .request_secret = {1, 2, 3},
    .reply_secret = {[15] = 9},
    .hostname = "n1",
    .port_count = 2,
    .ports = {{.transport = 1,
               .bytes = {"port", 4},
               .method_count = 2,
               .methods = {{4, 50, {"cm", 2}}, {5, 40, {nullptr, 0}}}},
              {.transport = 2, .bytes = {"x", 1}}},
};

static struct pc_peers peers;
static uint8_t *blob;
static size_t size;

static void create_fixture(void)
{
    pc_peers_init(&peers);
    ck_assert_int_eq(pc_modex_encode(&sample, (void **)&blob, &size), 0);
}

static void destroy_fixture(void)
{
    free(blob);
    pc_peers_destroy(&peers);
}

START_TEST(encoding_is_independent_of_the_architecture)
{
    static const char expected[] = "PCMX\2\0\0\0\7\0\0\0\3"
                                   "\1\2\3\0\0\0\0\0\0\0\0\0\0\0\0\0"
                                   "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\11"
                                   "\0\2n1\2"
                                   "\1\0\4port\2\4\62\0\2cm\5\50\0\0"
                                   "\2\0\1x\0";

    ck_assert_uint_eq(size, sizeof(expected) - 1);
    ck_assert_mem_eq(blob, expected, size);
}
END_TEST

static void assert_refused(uint64_t name, size_t length, const char *cause)
{
    struct pc_modex modex;

    ck_assert_int_eq(pc_modex_decode(name, blob, length, &modex), -EPROTO);
    ck_assert_msg(strstr(pincache_last_error(), "peer [7,") && strstr(pincache_last_error(), cause),
                  "%s", pincache_last_error());
}

START_TEST(invalid_modex_error_names_the_peer)
{
    for (size_t length = 0; length < size; length++)
        assert_refused(NAME, length, "truncated");
    assert_refused(NAME + 1, size, "another process");
    blob[4]++;
    assert_refused(NAME, size, "version");
    blob[0]++;
    assert_refused(NAME, size, "not a pincache modex");
}
END_TEST

START_TEST(oversized_modex_is_not_encoded)
{
    struct pc_modex modex = sample;
    void *out;

    modex.ports[1].bytes.size = PC_MAX_MODEX_SIZE;
    ck_assert_int_eq(pc_modex_encode(&modex, &out, &size), -E2BIG);
}
END_TEST

/* Each input is allocated at its exact size, so that a sanitizer sees a read past its end. */
START_TEST(decoded_modex_encodes_to_the_same_bytes)
{
    unsigned seed = 1, accepted_count = 0;

    for (int round = 0; round < 200000; round++) {
        size_t length = rand_r(&seed) % 4 ? size : 1 + rand_r(&seed) % (2 * size), reencoded_size;
        uint8_t *input = malloc(length);
        struct pc_modex modex;
        void *reencoded;

        for (size_t i = 0; i < length; i++)
            input[i] = blob[i % size];
        for (int edit_count = 1 + rand_r(&seed) % 4; edit_count; edit_count--)
            input[rand_r(&seed) % length] = rand_r(&seed) >> (rand_r(&seed) % 2 ? 4 : 28);
        if (pc_modex_decode(NAME, input, length, &modex) == 0) {
            accepted_count++;
            if (pc_modex_encode(&modex, &reencoded, &reencoded_size) != 0 ||
                reencoded_size != length || memcmp(reencoded, input, length) != 0)
                ck_abort_msg("round %d: the encoding differs from the input", round);
            free(reencoded);
        }
        free(input);
    }
    ck_assert_uint_gt(accepted_count, 1000);
}
END_TEST

/* Returns the entry that the peer has afterwards. It avoids ck_assert(), which is slow. */
static struct pc_peer_entry *insert_entry(uint64_t name, struct pc_bytes modex,
                                          struct pc_peer_entry *entry)
{
    struct pc_peer_entry *result = nullptr;

    if (pc_peers_insert(&peers, name, modex, entry, &result) < 0)
        ck_abort_msg("%s", pincache_last_error());
    return result;
}

START_TEST(peer_keeps_a_copy_of_its_first_modex)
{
    struct pc_peer_entry entry = {.module = &first_module}, other = {.module = &second_module};
    struct pc_peer_entry *result;
    struct pc_bytes encoded = {blob, size};
    struct pc_modex modex;

    ck_assert_int_eq(pc_peers_get_modex(&peers, NAME, &modex), -ENOENT);
    insert_entry(NAME, (struct pc_bytes){}, &entry);
    ck_assert_int_eq(pc_peers_get_modex(&peers, NAME, &modex), -ENOENT);
    insert_entry(NAME, encoded, &entry);
    insert_entry(NAME, encoded, &entry);
    blob[20]++;
    ck_assert_int_eq(pc_peers_insert(&peers, NAME, encoded, &other, &result), -EEXIST);
    memset(blob, 0, size);

    ck_assert_int_eq(pc_peers_get_modex(&peers, NAME, &modex), 0);
    ck_assert_str_eq(modex.hostname, "n1");
    ck_assert_uint_eq(modex.port_count, 2);
    ck_assert_mem_eq(modex.ports[0].bytes.data, "port", 4);
    ck_assert_uint_eq(modex.ports[0].methods[1].priority, 40);
    ck_assert_mem_eq(modex.ports[0].methods[0].bytes.data, "cm", 2);
    pc_peers_remove(&peers, NAME, &entry);
    ck_assert_ptr_null(peers.table);
}
END_TEST

static unsigned peer_count, max_depth;

static void visit_node(const void *, VISIT visit, int depth)
{
    peer_count += visit == postorder || visit == leaf;
    if ((unsigned)depth > max_depth)
        max_depth = depth;
}

/* Also updates `max_depth`. */
static unsigned count_peers(void)
{
    peer_count = 0;
    twalk(peers.table, visit_node);
    return peer_count;
}

START_TEST(peer_has_one_entry_per_module_and_is_freed_with_the_last)
{
    struct pc_peer_entry first = {.module = &first_module}, duplicate = first;
    struct pc_peer_entry second = {.module = &second_module};
    struct pc_bytes encoded = {blob, size};

    ck_assert_ptr_eq(insert_entry(NAME, encoded, &first), &first);
    ck_assert_ptr_eq(insert_entry(NAME, encoded, &duplicate), &first);
    ck_assert_ptr_eq(insert_entry(NAME, encoded, &second), &second);
    ck_assert_uint_eq(count_peers(), 1);

    pc_peers_remove(&peers, NAME, &first);
    ck_assert_ptr_eq(insert_entry(NAME, encoded, &duplicate), &duplicate);
    pc_peers_remove(&peers, NAME, &second);
    ck_assert_uint_eq(count_peers(), 1);
    pc_peers_remove(&peers, NAME, &duplicate);
    ck_assert_ptr_null(peers.table);
}
END_TEST

static void *insert_and_remove_entries(void *module)
{
    struct pc_peer_entry entries[2] = {{.module = module}, {.module = module}};

    for (uint64_t i = 0; i < 20000; i++) {
        if (insert_entry(i % 3, (struct pc_bytes){}, &entries[i % 2]) != &entries[i % 2])
            ck_abort_msg("an entry was found after its removal");
        pc_peers_remove(&peers, i % 3, &entries[i % 2]);
    }
    return nullptr;
}

START_TEST(threads_add_and_remove_the_same_peers)
{
    pthread_t threads[4];
    char modules[4];

    for (int i = 0; i < 4; i++)
        pthread_create(&threads[i], nullptr, insert_and_remove_entries, &modules[i]);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], nullptr);
    ck_assert_ptr_null(peers.table);
}
END_TEST

/* The names of four jobs, whose ranks are in the lower half. */
static uint64_t get_peer_name(uint64_t index)
{
    return index % 4 << 48 | index / 4;
}

START_TEST(lookups_stay_short_with_a_million_peers)
{
    constexpr unsigned PEER_COUNT = 1'000'000;
    struct pc_peer_entry *entries = calloc(PEER_COUNT, sizeof(*entries));

    for (unsigned i = 0; i < PEER_COUNT; i++)
        insert_entry(get_peer_name(i), (struct pc_bytes){}, &entries[i]);
    ck_assert_uint_eq(count_peers(), PEER_COUNT);
    ck_assert_uint_le(max_depth, 40);
    for (unsigned i = 0; i < PEER_COUNT; i++)
        pc_peers_remove(&peers, get_peer_name(i), &entries[i]);
    free(entries);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("proc");
    TCase *tcase = tcase_create("proc");

    tcase_set_timeout(tcase, 240);
    tcase_add_checked_fixture(tcase, create_fixture, destroy_fixture);
    tcase_add_test(tcase, encoding_is_independent_of_the_architecture);
    tcase_add_test(tcase, invalid_modex_error_names_the_peer);
    tcase_add_test(tcase, oversized_modex_is_not_encoded);
    tcase_add_test(tcase, decoded_modex_encodes_to_the_same_bytes);
    tcase_add_test(tcase, peer_keeps_a_copy_of_its_first_modex);
    tcase_add_test(tcase, peer_has_one_entry_per_module_and_is_freed_with_the_last);
    tcase_add_test(tcase, threads_add_and_remove_the_same_peers);
    tcase_add_test(tcase, lookups_stay_short_with_a_million_peers);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
