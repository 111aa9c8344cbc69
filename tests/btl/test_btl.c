#include "tests/btl/common.h"

int main(void)
{
    Suite *suite = suite_create("btl");

    add_message_tests(suite);
    add_handler_tests(suite);
    add_backlog_tests(suite);
    add_transfer_tests(suite);
    add_connection_tests(suite);
    add_resource_tests(suite);
    add_thread_tests(suite);
    return run_suite(suite);
}
