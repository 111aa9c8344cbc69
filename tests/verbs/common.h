/* What the files of test_transport share, besides the node fixture. */
#ifndef TESTS_VERBS_COMMON_H
#define TESTS_VERBS_COMMON_H

#include "tests/support/node.h"
#include "tests/verbs/fake_device.h"

/*
 * Sets a PINCACHE_ variable for each word of `settings`, such as "VERBS_CONNECT=ud", and sets
 * FAKE_DEVICE to `device_modes`. open_node() applies the variables.
 */
void set_environment(const char *settings, const char *device_modes);

/* Returns `long_count` if TEST_LONG is set, and otherwise `default_count`. */
int select_iteration_count(int default_count, int long_count);

/* Submits a put or a get with `submit`, waits for it, and asserts that it succeeded. */
void assert_transfer_succeeds(typeof(pincache_btl_put) *submit, struct pincache_btl_endpoint *to,
                              struct registered_buffer local, struct registered_buffer remote,
                              size_t length);

/* Each test file adds its tests to `test_case`. */
void add_traffic_tests(TCase *test_case);
void add_fault_tests(TCase *test_case);
void add_outage_tests(TCase *test_case);
void add_port_tests(TCase *test_case);
void add_invalid_input_tests(TCase *test_case);
void add_validation_tests(TCase *test_case);

#endif
