/* test_transparency [CACHE]: tests that loading pincache does not change how a program behaves. */
#include "tests/invalidation/fixture.h"

int main(int argc, char **argv)
{
    Suite *suite = suite_create("transparency");

    if (argc > 1)
        cache_name = argv[1];
    add_memory_call_cases(suite);
    add_lifecycle_cases(suite);
    return run_with_oracle(suite);
}
