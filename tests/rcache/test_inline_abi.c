/*
 * Tests what an application has compiled in: constants, and the inline code of <pincache/hit.h>.
 * This program is not linked with libpincache. It defines the library's side of the ABI itself, as
 * a later version of the library would.
 */
#include "config.h"
#include "tests/support/suite.h"

#include <pincache/rcache.h>

#include <stdio.h>

#if PINCACHE_VERSION < PINCACHE_MAKE_VERSION(0, 1, 0)
#error "The version macros must work in a preprocessor condition."
#endif

[[gnu::tls_model(
    "initial-exec")]] thread_local struct pincache_hit_thread pincache_hit_thread_state;

static struct pincache_region region, *slots[1] = {&region}, *undone_region;
static struct pincache_hit_counter counters[2];
static struct pincache_hit_head head;
static uint32_t status_word, pending_word;
static int slow_acquire_count, slow_release_count;
static char buffer[64];

int pincache_hit_acquire_slow(struct pincache *, void *, size_t, unsigned,
                              struct pincache_region *undo_region, struct pincache_region **out)
{
    slow_acquire_count++;
    undone_region = undo_region;
    *out = &region;
    return 0;
}

void pincache_hit_release_slow(struct pincache *, struct pincache_region *)
{
    slow_release_count++;
}

void pincache_hit_notify_release(struct pincache_region *)
{
    ck_abort_msg("release_mask is 0, so no release may notify the library");
}

static void acquire_and_release(void)
{
    struct pincache_region *result;

    ck_assert_int_eq(pincache_acquire((struct pincache *)&head, buffer, 1, 0, &result), 0);
    ck_assert_ptr_eq(result, &region);
    pincache_release((struct pincache *)&head, result);
}

/* Builds a cache with one region, and checks that it is acquired and released inline. */
static void set_up_cache(void)
{
    region = (struct pincache_region){
        .start = (uintptr_t)buffer, .length = sizeof(buffer), .counter_offset = sizeof(*counters)};
    head = (struct pincache_hit_head){.slots = slots,
                                      .status_word = &status_word,
                                      .pending_word = &pending_word,
                                      .pending_mask = 4};
    pincache_hit_thread_state =
        (struct pincache_hit_thread){.table = (char *)counters, .table_size = sizeof(counters)};
    status_word = PINCACHE_HIT_STATUS_READY;
    pending_word = 0;
    slow_acquire_count = slow_release_count = 0;
    acquire_and_release();
    ck_assert_int_eq(slow_acquire_count + slow_release_count, 0);
}

START_TEST(later_library_can_disable_the_inline_path)
{
    status_word = 0;
    pincache_hit_thread_state = (struct pincache_hit_thread){};
    acquire_and_release();
    ck_assert_int_eq(slow_acquire_count, 1);
    ck_assert_int_eq(slow_release_count, 1);
    ck_assert_ptr_null(undone_region);
}
END_TEST

START_TEST(any_other_status_bit_disables_inline_hits)
{
    for (int bit = 0; bit < 32; bit++) {
        status_word = PINCACHE_HIT_STATUS_READY ^ 1U << bit;
        acquire_and_release();
    }
    ck_assert_int_eq(slow_acquire_count, 32);
}
END_TEST

START_TEST(only_masked_pending_bits_disable_inline_hits)
{
    pending_word = ~head.pending_mask;
    acquire_and_release();
    ck_assert_int_eq(slow_acquire_count, 0);
    pending_word = head.pending_mask;
    acquire_and_release();
    ck_assert_int_eq(slow_acquire_count, 1);
}
END_TEST

START_TEST(version_macros_match_the_package)
{
    char version[32];

    snprintf(version, sizeof(version), "%d.%d.%d", PINCACHE_VERSION_MAJOR, PINCACHE_VERSION_MINOR,
             PINCACHE_VERSION_PATCH);
    ck_assert_str_eq(version, PACKAGE_VERSION);
}
END_TEST

START_TEST(access_rights_have_the_values_of_verbs)
{
    ck_assert_int_eq(PINCACHE_LOCAL_WRITE, 1);
    ck_assert_int_eq(PINCACHE_REMOTE_WRITE, 2);
    ck_assert_int_eq(PINCACHE_REMOTE_READ, 4);
    ck_assert_int_eq(PINCACHE_REMOTE_ATOMIC, 8);
}
END_TEST

int main(void)
{
    Suite *suite = suite_create("inline_abi");
    TCase *tcase = tcase_create("inline_abi");

    tcase_add_checked_fixture(tcase, set_up_cache, nullptr);
    tcase_add_test(tcase, later_library_can_disable_the_inline_path);
    tcase_add_test(tcase, any_other_status_bit_disables_inline_hits);
    tcase_add_test(tcase, only_masked_pending_bits_disable_inline_hits);
    tcase_add_test(tcase, version_macros_match_the_package);
    tcase_add_test(tcase, access_rights_have_the_values_of_verbs);
    suite_add_tcase(suite, tcase);
    return run_suite(suite);
}
