/* The one-sided protocol, without Open MPI. */
#include "tests/osc/job.h"

int main(void)
{
    Suite *suite = suite_create("osc");

    add_reduction_case(suite);
    add_window_case(suite);
    add_epoch_case(suite);
    add_model_case(suite);
    return run_suite(suite);
}
