/* The behaviour that is specific to the tcp transport, on loopback. */
#include "tests/btl/tcp/cases.h"

int main(void)
{
    Suite *suite = suite_create("tcp");

    setenv("PINCACHE_TRANSPORT", "tcp", 1);
    setenv("PINCACHE_TCP_PIN", "on", 0);
    add_connection_setup_tests(suite);
    add_disconnect_tests(suite);
    add_flow_control_tests(suite);
    add_invalid_input_tests(suite);
    add_key_tests(suite);
#ifndef __SANITIZE_THREAD__ /* it cannot shadow 4 GiB in time, nor start a thread after a fork */
    add_resource_limit_tests(suite);
#endif
    return run_suite(suite);
}
