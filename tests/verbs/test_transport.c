/* Tests that are specific to the verbs transport. They need the guest's two Soft-RoCE devices. */
#include "tests/verbs/common.h"

#include <stdcountof.h>

static void use_one_device(void)
{
    set_environment("TRANSPORT=verbs VERBS_INCLUDE=rxe0", "");
}

int main(void)
{
    static void (*const add_tests[])(TCase *) = {add_traffic_tests,       add_fault_tests,
                                                 add_invalid_input_tests, add_validation_tests,
                                                 add_port_tests,          add_outage_tests};
    static const char *const case_names[] = {"traffic",    "faults", "invalid_input",
                                             "validation", "ports",  "outages"};

    if (!getenv("SOFTROCE_GUEST"))
        return skip_suite("it changes network interfaces, so it runs only under tests/softroce");
    Suite *suite = suite_create("verbs transport");
    for (size_t i = 0; i < countof(case_names); i++) {
        TCase *test_case = add_node_case(suite, case_names[i]);

        tcase_add_checked_fixture(test_case, use_one_device, nullptr);
        add_tests[i](test_case);
    }
    return run_suite(suite);
}
