/* Compares the tree, the index and the LRU structure with arrays. The loop index is the seed. */
#include "rcache/index.h"
#include "rcache/lru.h"
#include "tests/support/suite.h"

#include <stdlib.h>

constexpr int NODE_COUNT = 200;
constexpr int STEP_COUNT = 5000;
constexpr int VALUE_RANGE = 1000;
constexpr int PAGE_BYTES = 4096;

/* Whether a search of `tree` yields, in order, as many nodes as `ranges` has overlaps of `range`.
 */
static bool search_matches_array(const struct pc_tree *tree, const struct pc_range *ranges,
                                 struct pc_range range)
{
    uintptr_t previous_start = 0;
    int remaining_count = 0;

    for (int i = 0; i < NODE_COUNT; i++)
        remaining_count += ranges[i].start < range.end && ranges[i].end > range.start;
    for (const struct pc_tree_node *node = pc_tree_find_first(tree, range.start, range.end); node;
         node = pc_tree_find_next(node, range.start, range.end), remaining_count--) {
        if (node->start < previous_start || node->start >= range.end || node->end <= range.start)
            return false;
        previous_start = node->start;
    }
    return remaining_count == 0;
}

START_TEST(tree_stays_balanced_and_finds_every_overlap)
{
    struct pc_tree_node nodes[NODE_COUNT];
    struct pc_tree tree = {};
    struct pc_range ranges[NODE_COUNT] = {}; /* empty for a node that is not in the tree */
    unsigned seed = (unsigned)_i;

    for (int step = 0; step < STEP_COUNT; step++) {
        int i = rand_r(&seed) % NODE_COUNT;
        uintptr_t start =
            _i % 2 ? (uintptr_t)step % VALUE_RANGE : (uintptr_t)rand_r(&seed) % VALUE_RANGE;
        uintptr_t length = 1 + (uintptr_t)rand_r(&seed) % (i % 20 ? 10 : VALUE_RANGE);

        if (!ranges[i].end) {
            ranges[i] = (struct pc_range){start, start + length};
            nodes[i] = (struct pc_tree_node){.start = start, .end = start + length};
            pc_tree_insert(&tree, &nodes[i]);
        } else if (step % 4) {
            ranges[i] = (struct pc_range){};
            pc_tree_remove(&tree, &nodes[i]);
        } else {
            ranges[i].end = ranges[i].start + length;
            pc_tree_resize(&tree, &nodes[i], ranges[i].start, ranges[i].end);
        }
        start = (uintptr_t)rand_r(&seed) % VALUE_RANGE;
        if (!pc_tree_is_valid(&tree) ||
            !search_matches_array(&tree, ranges, (struct pc_range){start, start + length}))
            ck_abort_msg("the tree differs from the array after step %d", step);
    }
}
END_TEST

START_TEST(index_finds_buffered_nodes)
{
    struct pc_index_node nodes[NODE_COUNT];
    struct pc_index_bucket small_buckets[4] = {}, large_buckets[256] = {};
    struct pc_index index = {.buckets = small_buckets, .bucket_bits = 2};
    struct pc_range ranges[NODE_COUNT] = {};
    unsigned seed = (unsigned)_i;
    int buffered_removal_count = 0;

    for (int step = 0; step < STEP_COUNT; step++) {
        int i = rand_r(&seed) % NODE_COUNT;
        uintptr_t start = (uintptr_t)(rand_r(&seed) % (VALUE_RANGE * 4)) * PAGE_BYTES;
        uintptr_t length = (uintptr_t)(1 + rand_r(&seed) % (i % 50 ? 5 : 70)) * PAGE_BYTES;

        if (step == STEP_COUNT / 4)
            pc_index_replace_buckets(&index, large_buckets, 8);
        if (ranges[i].end) {
            buffered_removal_count += nodes[i].is_buffered;
            pc_index_remove(&index, &nodes[i]);
            ranges[i] = (struct pc_range){};
        } else {
            nodes[i].range = ranges[i] = (struct pc_range){start, start + length};
            pc_index_insert(&index, &nodes[i]);
        }

        /* Searches near the end of a node, not always from a page boundary. */
        i = rand_r(&seed) % NODE_COUNT;
        start = (ranges[i].end ? ranges[i].end - 1 : start) + (uintptr_t)(rand_r(&seed) % 3);
        struct pc_range range = {start, start + (step % 7 ? 1 : length)};
        pc_index_find_first(&index, range, nullptr, nullptr);
        if (!pc_index_is_valid(&index) || !search_matches_array(&index.tree, ranges, range))
            ck_abort_msg("the index differs from the array after step %d", step);
    }
    ck_assert_int_gt(buffered_removal_count, 0);
}
END_TEST

START_TEST(oldest_lru_node_has_the_smallest_time)
{
    struct pc_lru_node nodes[NODE_COUNT];
    bool is_present[NODE_COUNT] = {};
    unsigned seed = (unsigned)_i;
    size_t node_count = 0;
    struct pc_lru lru;

    pc_lru_init(&lru);
    for (int step = 0; step < STEP_COUNT; step++) {
        struct pc_lru_node *oldest = pc_lru_get_oldest(&lru);
        long i = oldest && step % 5 == 0 ? oldest - nodes : rand_r(&seed) % NODE_COUNT;

        for (int other = 0; other < NODE_COUNT; other++)
            if (is_present[other] &&
                (!oldest || !is_present[oldest - nodes] || nodes[other].time < oldest->time))
                ck_abort_msg("node %d is older than the result before step %d", other, step);
        if (!is_present[i]) {
            pc_lru_append(&lru, &nodes[i], (uint64_t)step);
            is_present[i] = true;
            node_count++;
        } else if (rand_r(&seed) % 2) {
            pc_lru_update_time(&lru, &nodes[i], nodes[i].time + rand_r(&seed) % VALUE_RANGE);
        } else {
            pc_lru_remove(&lru, &nodes[i]);
            is_present[i] = false;
            node_count--;
        }
        if (!pc_lru_is_valid(&lru, node_count))
            ck_abort_msg("the LRU structure is invalid after step %d", step);
    }
    ck_assert(!pc_lru_is_valid(&lru, node_count + 1));
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("structures");
    TCase *tcase = tcase_create("structures");

    tcase_set_timeout(tcase, 120);
    tcase_add_loop_test(tcase, tree_stays_balanced_and_finds_every_overlap, 0, 6);
    tcase_add_loop_test(tcase, index_finds_buffered_nodes, 0, 6);
    tcase_add_loop_test(tcase, oldest_lru_node_has_the_smallest_time, 0, 6);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
