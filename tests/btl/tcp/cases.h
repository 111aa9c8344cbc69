/* The test cases of test_tcp, one for each file. */
#ifndef TESTS_BTL_TCP_CASES_H
#define TESTS_BTL_TCP_CASES_H

#include "tests/btl/common.h"
#include "tests/btl/tcp/raw_peer.h"

void add_connection_setup_tests(Suite *suite);
void add_disconnect_tests(Suite *suite);
void add_flow_control_tests(Suite *suite);
void add_invalid_input_tests(Suite *suite);
void add_key_tests(Suite *suite);
void add_resource_limit_tests(Suite *suite);

#endif
