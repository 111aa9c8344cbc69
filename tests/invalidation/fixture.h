/* The fixture of the Check suites in this directory. */
#ifndef TESTS_INVALIDATION_FIXTURE_H
#define TESTS_INVALIDATION_FIXTURE_H

#include "tests/invalidation/scenario_context.h"
#include "tests/support/resource_usage.h"
#include "tests/support/suite.h"

/* The name of the cache under test, and its instance once a test has opened it. */
extern const char *cache_name;
extern struct cache cache;

/* A registrar that pins nothing and never fails, but updates oracle_counters. */
extern const struct pincache_registrar counting_registrar;

void open_test_cache(struct cache *target_cache, const struct pincache_registrar *registrar);

/* Maps private anonymous memory at `address`, or anywhere if `address` is nullptr. */
char *map_anonymous(enum call_path path, char *address, size_t length);

/*
 * These write nothing on success, unlike Check's assertions, which makes them usable in long loops.
 * assert_registration_is_current() requires oracle_registrar. assert_cached() checks that a second
 * acquire of the range does not pin.
 */
#define assert_true(condition)                                                                     \
    ((condition) ? (void)0 : (void)ck_abort_msg("assertion failed: " #condition))
void acquire_and_release(const struct cache *target_cache, char *address, size_t length);
void assert_registration_is_current(const struct cache *target_cache, char *address, size_t length);
void assert_cached(char *address, size_t length);

/* Adds a test case whose timeout is long enough for a loaded machine. */
TCase *add_test_case(Suite *suite, const char *name);

/* Runs the suite, or skips it if the oracle or the cache is unavailable. */
int run_with_oracle(Suite *suite);

/* The test cases of test_transparency. */
void add_memory_call_cases(Suite *suite);
void add_lifecycle_cases(Suite *suite);

#endif
