/* The VMA map against an array of flags, and its validator against corrupted maps. */
#undef NDEBUG                /* the validator is under test */
#include "monitor/vma_map.c" /* NOLINT(bugprone-suspicious-include): the map is static. */
#include "tests/support/suite.h"

#include <stdlib.h>

static constexpr uintptr_t ADDRESS_COUNT = 300;
static constexpr uintptr_t MAX_LENGTH = 20;
static constexpr int STEP_COUNT = 5000;

static struct pc_process process;
struct pc_process *pc_process = &process;

static void lock_and_reset_map(void) PC_ACQUIRES(PC_PROCESS_LOCK)
{
    pc_lock_acquire(PC_PROCESS_LOCK);
    pc_vma_map_reset();
}

START_TEST(random_updates_match_an_array_of_flags)
{
    unsigned expected[ADDRESS_COUNT + 1] = {}, seed = (unsigned)_i;

    lock_and_reset_map();
    for (int step = 0; step < STEP_COUNT; step++) {
        uintptr_t start = (uintptr_t)rand_r(&seed) % (ADDRESS_COUNT - MAX_LENGTH);
        struct pc_range range = {start, start + 1 + (uintptr_t)rand_r(&seed) % MAX_LENGTH};
        bool is_erase = step % 4 == 0;
        unsigned clear_flags = is_erase ? PC_VMA_ALL_FLAGS : rand_r(&seed) % 8U;
        unsigned set_flags = is_erase ? 0 : rand_r(&seed) % 8U;
        size_t watched_count = 0;

        if (is_erase)
            pc_vma_erase(range);
        else
            pc_vma_update(range, clear_flags, set_flags);
        for (uintptr_t address = range.start; address < range.end; address++)
            expected[address] = (expected[address] & ~clear_flags) | set_flags;
        for (uintptr_t address = 0; address < ADDRESS_COUNT; address++) {
            if (pc_vma_get_flags(address) != expected[address])
                ck_abort_msg("address %zu has the wrong flags after step %d", address, step);
            watched_count +=
                (expected[address] & PC_VMA_WATCHED) && expected[address + 1] != expected[address];
        }
        if (pc_vma_count_watched() != watched_count || !pc_vma_map_is_valid())
            ck_abort_msg("the map is invalid, or has unmerged entries, after step %d", step);
    }
    ck_assert(pc_vma_map_is_complete());
    pc_lock_release(PC_PROCESS_LOCK);
}
END_TEST

START_TEST(validator_detects_each_broken_invariant)
{
    lock_and_reset_map();
    pc_vma_update((struct pc_range){10, 20}, 0, PC_VMA_HOOKED);
    pc_vma_update((struct pc_range){20, 30}, 0, PC_VMA_PRIVATE);
    ck_assert(pc_vma_map_is_valid());

    struct pc_vma *first = find_first_vma(10, 11);
    switch (_i) {
    case 0: /* an entry without flags */
        first->flags = 0;
        break;
    case 1: /* adjacent entries with equal flags */
        first->flags = PC_VMA_PRIVATE;
        break;
    case 2: /* a wrong count of watched entries */
        first->flags |= PC_VMA_WATCHED;
        break;
    case 3: /* overlapping entries */
        pc_tree_resize(&map.tree, &first->node, 10, 21);
        break;
    case 4: /* a leaked entry */
        pc_tree_remove(&map.tree, &first->node);
        break;
    default: /* a corrupt tree */
        first->node.height++;
    }
    ck_assert(!pc_vma_map_is_valid());
    pc_lock_release(PC_PROCESS_LOCK);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("vma_map");
    TCase *tcase = tcase_create("vma_map");

    tcase_set_timeout(tcase, 60);
    tcase_add_loop_test(tcase, random_updates_match_an_array_of_flags, 0, 3);
    tcase_add_loop_test(tcase, validator_detects_each_broken_invariant, 0, 6);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
